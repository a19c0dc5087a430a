//! Finds values in AMQP's type encoding, without copying them and without recursion.
//!
//! The library's decoder fails on some valid values, such as RabbitMQ's arrays of maps. Every value states its own size,
//! so this one can step over whatever the listener does not need.

const DESCRIBED: u8 = 0x00;
pub(crate) const NULL: u8 = 0x40;

/// Why some bytes cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("it ends in the middle of a value")]
    CutShort,
    #[error("it has a value of the unknown or misplaced type {0:#04x}")]
    Type(u8),
    #[error("it has an unknown section")]
    Section,
    #[error("it has more than one body")]
    SecondBody,
    #[error("it has the vendor's own message format {0:#x}")]
    Format(u32),
    #[error("it has a string that is not UTF-8")]
    NotUtf8,
    #[error("its values are nested too deeply")]
    TooDeep,
    #[error("its values would be too large as JSON")]
    TooLarge,
}

/// The code of a described type, and the name that can stand for it.
pub(crate) type Described = (u64, &'static str);

/// What a described value is.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Descriptor<'a> {
    Code(u64),
    Name(&'a [u8]),
    Other,
}

/// One encoded value.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Item<'a> {
    pub descriptor: Option<Descriptor<'a>>,
    /// Its format code.
    pub code: u8,
    /// Its bytes, without the code and the size.
    pub data: &'a [u8],
}

/// The elements of a list or an array, or a map's keys and values in turn.
pub(crate) struct Elements<'a> {
    rest: &'a [u8],
    count: u64,
    /// The descriptor and format code that an array's elements share.
    constructor: Option<(Option<Descriptor<'a>>, u8)>,
}

fn take<'a>(bytes: &mut &'a [u8], count: u64) -> Result<&'a [u8], DecodeError> {
    let count = usize::try_from(count).map_err(|_| DecodeError::CutShort)?;
    bytes.split_off(..count).ok_or(DecodeError::CutShort)
}

/// A big-endian number of up to 8 bytes.
pub(crate) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// The high half of a format code gives the value's width, or that of its size.
fn read_data<'a>(bytes: &mut &'a [u8], code: u8) -> Result<&'a [u8], DecodeError> {
    let size = match code >> 4 {
        0x4 => 0,
        width @ 0x5..=0x9 => 1 << (width - 5),
        0xa | 0xc | 0xe => number(take(bytes, 1)?),
        0xb | 0xd | 0xf => number(take(bytes, 4)?),
        _ => return Err(DecodeError::Type(code)),
    };
    take(bytes, size)
}

/// Gives a value's outermost descriptor, and its format code.
fn read_constructor<'a>(bytes: &mut &'a [u8]) -> Result<(Option<Descriptor<'a>>, u8), DecodeError> {
    let mut descriptor = None;
    loop {
        let code = take(bytes, 1)?[0];
        if code != DESCRIBED {
            return Ok((descriptor, code));
        }
        let code = take(bytes, 1)?[0];
        let item = Item { descriptor: None, code, data: read_data(bytes, code)? };
        let named = item.text().map_or(Descriptor::Other, Descriptor::Name);
        descriptor.get_or_insert(item.unsigned().map_or(named, Descriptor::Code));
    }
}

impl<'a> Item<'a> {
    /// Takes the first value off `bytes`.
    pub fn read(bytes: &mut &'a [u8]) -> Result<Self, DecodeError> {
        let (descriptor, code) = read_constructor(bytes)?;
        Ok(Self { descriptor, code, data: read_data(bytes, code)? })
    }

    /// True if its descriptor is this type's code or name.
    pub fn is(&self, described: Described) -> bool {
        let (code, name) = described;
        match self.descriptor {
            Some(Descriptor::Code(own)) => own == code,
            Some(Descriptor::Name(own)) => own == name.as_bytes(),
            _ => false,
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.code {
            0x41 => Some(true),
            0x42 | 0x56 => Some(number(self.data) != 0),
            _ => None,
        }
    }

    pub fn unsigned(&self) -> Option<u64> {
        matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80).then(|| number(self.data))
    }

    pub fn signed(&self) -> Option<i64> {
        matches!(self.code, 0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81).then(|| {
            let unused_bits = 64 - 8 * self.data.len();
            (number(self.data) << unused_bits).cast_signed() >> unused_bits
        })
    }

    /// The bytes of a string or a symbol.
    pub fn text(&self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa1 | 0xb1 | 0xa3 | 0xb3).then_some(self.data)
    }

    pub fn binary(&self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa0 | 0xb0).then_some(self.data)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.code, 0xc1 | 0xd1)
    }

    /// The elements of a list, a map or an array. A null counts as empty.
    pub fn elements(&self) -> Result<Elements<'a>, DecodeError> {
        let mut rest = self.data;
        let count = match self.code {
            NULL | 0x45 => 0,
            0xc0 | 0xc1 | 0xe0 => number(take(&mut rest, 1)?),
            0xd0 | 0xd1 | 0xf0 => number(take(&mut rest, 4)?),
            other => return Err(DecodeError::Type(other)),
        };
        let is_array = matches!(self.code, 0xe0 | 0xf0);
        let constructor = (is_array && count > 0).then(|| read_constructor(&mut rest)).transpose()?;
        Ok(Elements { rest, count, constructor })
    }

    /// A list's element, if it has one there that can be read.
    pub fn field(&self, index: usize) -> Option<Self> {
        self.elements().ok()?.nth(index)?.ok()
    }

    /// A map's value under a string or a symbol.
    pub fn get(&self, wanted: &str) -> Option<Self> {
        let mut elements = self.elements().ok().filter(|_| self.is_map())?;
        while let Some((key, value)) = elements.next_pair().ok()? {
            if key.text() == Some(wanted.as_bytes()) {
                return Some(value);
            }
        }
        None
    }
}

impl<'a> Elements<'a> {
    /// A map's next key and value.
    pub fn next_pair(&mut self) -> Result<Option<(Item<'a>, Item<'a>)>, DecodeError> {
        let Some(key) = self.next().transpose()? else { return Ok(None) };
        Ok(Some((key, self.next().ok_or(DecodeError::CutShort)??)))
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Result<Item<'a>, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        let item = match self.constructor {
            Some((descriptor, code)) => {
                read_data(&mut self.rest, code).map(|data| Item { descriptor, code, data })
            }
            None => Item::read(&mut self.rest),
        };
        if item.is_err() {
            self.count = 0;
        }
        Some(item)
    }
}
