//! Writes items in Python's pickle format, protocol 4. Pickles only ever go from the node to its worker.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use towline_plugin::wire::{Item, Items, kind};

use crate::Fault;
use crate::script::{self, DECIMAL, INT64};

/// The opcodes, under the names that Python's `pickletools` gives them.
mod op {
    pub const PROTO: u8 = 0x80;
    pub const STOP: u8 = b'.';
    pub const MARK: u8 = b'(';
    pub const NONE: u8 = b'N';
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const BININT: u8 = b'J';
    pub const LONG1: u8 = 0x8a;
    pub const BINFLOAT: u8 = b'G';
    pub const BINUNICODE: u8 = b'X';
    pub const BINBYTES: u8 = b'B';
    pub const TUPLE: u8 = b't';
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE2: u8 = 0x86;
    pub const LIST: u8 = b'l';
    pub const DICT: u8 = b'd';
    pub const EMPTY_DICT: u8 = b'}';
    pub const SETITEM: u8 = b's';
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const NEWOBJ: u8 = 0x81;
    pub const BUILD: u8 = b'b';
    pub const MEMOIZE: u8 = 0x94;
    pub const LONG_BINGET: u8 = b'j';
}

/// The objects that a pickle refers to by module and name.
#[derive(Clone, Copy)]
enum Global {
    Decimal,
    Timestamp,
    Utc,
}

pub(super) struct Pickler<'o, 'a> {
    out: &'o mut Vec<u8>,
    /// How many objects are in the reader's memo.
    memos: u32,
    /// The place in the memo of each key so far, so that Python makes and hashes its string only once.
    keys: HashMap<&'a [u8], u32>,
    globals: [Option<u32>; 3],
    fault: Option<Fault>,
}

impl<'o, 'a> Pickler<'o, 'a> {
    pub fn new(out: &'o mut Vec<u8>) -> Self {
        out.extend_from_slice(&[op::PROTO, 4]);
        Self { out, memos: 0, keys: HashMap::new(), globals: [None; 3], fault: None }
    }

    /// Ends the pickle. It fails if a value had no form in Python.
    pub fn finish(self) -> Result<(), Fault> {
        self.out.push(op::STOP);
        self.fault.map_or(Ok(()), Err)
    }

    pub fn value(&mut self, item: Item<'a>) {
        match item.kind {
            kind::TEXT => self.text(item.data),
            kind::BYTES => self.bytes(item.data),
            kind::BOOL => self.out.push(if item.data == [1] { op::NEWTRUE } else { op::NEWFALSE }),
            kind::INT | INT64 => self.integer(i64::from_le_bytes(script::number(item)).into()),
            kind::UINT => self.integer(u64::from_le_bytes(script::number(item)).into()),
            kind::FLOAT => self.put(op::BINFLOAT, &u64::from_le_bytes(script::number(item)).to_be_bytes()),
            kind::TIME => self.time(item),
            DECIMAL => {
                self.global(Global::Decimal);
                self.text(item.data);
                self.out.extend_from_slice(&[op::TUPLE1, op::NEWOBJ]);
            }
            kind::LIST | kind::MAP => {
                self.out.push(op::MARK);
                for member in Items(item.data) {
                    if item.kind == kind::MAP {
                        self.key(member.name);
                    }
                    self.value(member);
                }
                self.out.push(if item.kind == kind::MAP { op::DICT } else { op::LIST });
            }
            _ => self.none(),
        }
    }

    pub fn none(&mut self) {
        self.out.push(op::NONE);
    }

    pub fn text(&mut self, text: &[u8]) {
        self.put(op::BINUNICODE, &(text.len() as u32).to_le_bytes());
        self.out.extend_from_slice(text);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.put(op::BINBYTES, &(bytes.len() as u32).to_le_bytes());
        self.out.extend_from_slice(bytes);
    }

    /// Writes an integer of up to 64 bits and a sign.
    pub fn integer(&mut self, number: i128) {
        if let Ok(small) = i32::try_from(number) {
            return self.put(op::BININT, &small.to_le_bytes());
        }
        self.put(op::LONG1, &[9]);
        self.out.extend_from_slice(&number.to_le_bytes()[..9]);
    }

    pub fn tuple(&mut self, put_members: impl FnOnce(&mut Self)) {
        self.out.push(op::MARK);
        put_members(self);
        self.out.push(op::TUPLE);
    }

    /// Has the reader keep the last object, and gives its place for [`Self::recall`].
    pub fn remember(&mut self) -> u32 {
        self.out.push(op::MEMOIZE);
        self.memos += 1;
        self.memos - 1
    }

    pub fn recall(&mut self, memo: u32) {
        self.put(op::LONG_BINGET, &memo.to_le_bytes());
    }

    fn key(&mut self, name: &'a [u8]) {
        if let Some(memo) = self.keys.get(name) {
            return self.recall(*memo);
        }
        self.text(name);
        let memo = self.remember();
        self.keys.insert(name, memo);
    }

    fn global(&mut self, global: Global) {
        if let Some(memo) = self.globals[global as usize] {
            return self.recall(memo);
        }
        let (module, name) = match global {
            Global::Decimal => ("decimal", "Decimal"),
            Global::Timestamp => ("towline", "Timestamp"),
            Global::Utc => ("datetime", "timezone.utc"),
        };
        self.text(module.as_bytes());
        self.text(name.as_bytes());
        self.out.push(op::STACK_GLOBAL);
        self.globals[global as usize] = Some(self.remember());
    }

    /// Writes a `towline.Timestamp`, from the ten bytes in which `datetime` pickles itself, and gives it its exact text.
    fn time(&mut self, item: Item) {
        let (seconds, nanoseconds, text) = script::time(item);
        let time = Timestamp::from_second(seconds).map(|time| Offset::UTC.to_datetime(time));
        let Some(time) = time.ok().filter(|time| time.year() >= 1) else {
            self.fault =
                Some(Fault::Rejected("it has a time before the year 1, which Python cannot hold".into()));
            return self.none();
        };
        let mut state = [0; 10];
        state[6..].copy_from_slice(&(nanoseconds / 1000).to_be_bytes());
        state[..2].copy_from_slice(&time.year().to_be_bytes());
        let parts = [time.month(), time.day(), time.hour(), time.minute(), time.second()];
        state[2..7].copy_from_slice(&parts.map(i8::cast_unsigned));
        self.global(Global::Timestamp);
        self.bytes(&state);
        self.global(Global::Utc);
        self.out.extend_from_slice(&[op::TUPLE2, op::NEWOBJ, op::NONE, op::EMPTY_DICT]);
        self.key(b"_text");
        self.text(text);
        self.out.extend_from_slice(&[op::SETITEM, op::TUPLE2, op::BUILD]);
    }

    #[inline]
    fn put(&mut self, opcode: u8, argument: &[u8]) {
        self.out.push(opcode);
        self.out.extend_from_slice(argument);
    }
}
