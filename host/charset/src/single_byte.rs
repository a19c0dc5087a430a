//! Code pages, in which each character is one byte.

use std::fmt;
use std::sync::OnceLock;

use encoding_rs::Encoding;
use oem_cp::code_table::DECODING_TABLE_CP_MAP;

use crate::ebcdic;
use crate::names::Names;

/// A code page. Its tables are built when it is first used.
pub struct SingleByte {
    pub(crate) names: Names,
    base: Base,
    /// The bytes that differ from the base.
    changes: &'static [(u8, Option<char>)],
    tables: OnceLock<Tables>,
}

/// Where a page's characters come from.
#[derive(Clone, Copy)]
pub(crate) enum Base {
    Ascii,
    /// A page as WHATWG defines it.
    Web(&'static Encoding),
    /// The ISO page that this Windows page extends. It has control codes from 0x80 to 0x9f.
    IsoOf(&'static Encoding),
    /// The DOS page of this number.
    Dos(u16),
    /// One of the pages in [`ebcdic`].
    Ebcdic(&'static [&'static str; 3]),
}

struct Tables {
    /// Each byte's character.
    characters: Vec<Option<char>>,
    /// Each character's byte, up to the page's highest character.
    bytes: Vec<Option<u8>>,
    utf8: Box<Utf8Table>,
}

/// Each byte's character in UTF-8, with the length of that in the last place.
pub(crate) type Utf8Table = [[u8; 4]; 256];

impl SingleByte {
    pub(crate) const fn new(
        name: &'static str,
        aliases: &'static str,
        ccsids: &'static [i32],
        base: Base,
        changes: &'static [(u8, Option<char>)],
    ) -> Self {
        Self { names: Names { name, aliases, ccsids }, base, changes, tables: OnceLock::new() }
    }

    pub(crate) fn encode(&self, text: &str) -> Result<Vec<u8>, char> {
        let tables = self.tables();
        let mut bytes = Vec::with_capacity(text.len());
        for character in text.chars() {
            bytes.push(tables.byte(character)?);
        }
        Ok(bytes)
    }

    pub(crate) fn length(&self, text: &str) -> Result<usize, char> {
        let tables = self.tables();
        text.chars().map(|character| tables.byte(character).map(|_| 1)).sum()
    }

    pub(crate) fn decode(&self, bytes: &[u8]) -> Option<String> {
        let tables = self.tables();
        let mut text = String::with_capacity(bytes.len());
        for byte in bytes {
            text.push(tables.characters[usize::from(*byte)]?);
        }
        Some(text)
    }

    /// The encoding that WHATWG has for this page, which may have more characters.
    pub(crate) fn web_encoding(&self) -> Option<&'static Encoding> {
        match self.base {
            Base::Ascii => Some(encoding_rs::UTF_8),
            Base::Web(encoding) | Base::IsoOf(encoding) => Some(encoding),
            Base::Dos(_) | Base::Ebcdic(_) => None,
        }
    }

    /// The table that input is read with.
    pub(crate) fn utf8_table(&self) -> &Utf8Table {
        &self.tables().utf8
    }

    fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| {
            let mut characters = Vec::from_iter((0..=u8::MAX).map(|byte| self.base.character(byte)));
            for (byte, character) in self.changes {
                characters[usize::from(*byte)] = *character;
            }
            Tables::new(characters)
        })
    }
}

impl Base {
    fn character(self, byte: u8) -> Option<char> {
        match self {
            Self::Ebcdic(rows) => match usize::from(byte).checked_sub(ebcdic::CONTROLS.len()) {
                None => Some(ebcdic::CONTROLS[usize::from(byte)].into()),
                Some(at) => rows.iter().flat_map(|row| row.chars()).nth(at).filter(|each| *each != '\0'),
            },
            _ if byte.is_ascii() => Some(byte.into()),
            Self::Ascii => None,
            Self::IsoOf(_) if byte <= 0x9f => Some(byte.into()),
            Self::Web(encoding) | Self::IsoOf(encoding) => {
                encoding.decode_without_bom_handling_and_without_replacement(&[byte])?.chars().next()
            }
            Self::Dos(number) => {
                // oem_cp gives a control code for some bytes that have no character.
                DECODING_TABLE_CP_MAP
                    .get(&number)?
                    .decode_char_checked(byte)
                    .filter(|each| !each.is_control())
            }
        }
    }
}

impl Tables {
    fn new(characters: Vec<Option<char>>) -> Self {
        let highest = characters.iter().flatten().max().map_or(0, |character| *character as usize);
        let mut bytes = vec![None; highest + 1];
        let mut utf8 = Box::new([[crate::decoding::MALFORMED, 0, 0, 1]; 256]);
        for (byte, character) in (0..=u8::MAX).zip(&characters) {
            let Some(character) = *character else { continue };
            bytes[character as usize] = Some(byte);
            // Mainframes end a line with NEL, which no other page that is read with this table has.
            let read_as = if character == '\u{85}' { '\n' } else { character };
            let entry = &mut utf8[usize::from(byte)];
            entry[3] = read_as.encode_utf8(entry).len() as u8;
        }
        Self { characters, bytes, utf8 }
    }

    fn byte(&self, character: char) -> Result<u8, char> {
        self.bytes.get(character as usize).copied().flatten().ok_or(character)
    }
}

impl PartialEq for SingleByte {
    fn eq(&self, other: &Self) -> bool {
        self.names.name == other.names.name
    }
}

impl Eq for SingleByte {}

impl fmt::Debug for SingleByte {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.names.name)
    }
}
