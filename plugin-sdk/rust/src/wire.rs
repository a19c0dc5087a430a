//! The byte contract, which the node and this crate share. Everything in it is an item:
//! a kind (1 byte), the name's length (4), the data's length (4), the name, and the data.

/// The version of the contract.
pub const CONTRACT: u32 = 1;
const HEADER_SIZE: usize = 9;

/// The kinds of item.
pub mod kind {
    pub const NULL: u8 = 0;
    pub const BOOL: u8 = 1;
    pub const INT: u8 = 2;
    pub const UINT: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const TEXT: u8 = 5;
    pub const BYTES: u8 = 6;
    pub const TIME: u8 = 7;
    pub const LIST: u8 = 8;
    pub const MAP: u8 = 9;
    pub const JSON: u8 = 10;
    pub const DESCRIBE: u8 = 16;
    pub const OPEN: u8 = 17;
    pub const EVENT: u8 = 18;
    pub const OPEN_DESTINATION: u8 = 19;
    pub const SEND: u8 = 20;
    pub const OPEN_SOURCE: u8 = 21;
    pub const POLL: u8 = 22;
    pub const ACKNOWLEDGE: u8 = 23;
    pub const CLOSE: u8 = 24;
    pub const HEADER: u8 = 32;
    pub const LOG: u8 = 33;
    pub const ERROR: u8 = 34;
    pub const PANIC: u8 = 35;
    pub const STACK: u8 = 36;
    pub const DESTINATION: u8 = 37;
    pub const SOURCE: u8 = 38;
    pub const CONFIRMED: u8 = 39;
    pub const POSITION: u8 = 40;
}

/// The names of a connector's error items, which say what the error means.
pub mod outcome {
    pub const REFUSED: &str = "refused";
    pub const NOT_NOW: &str = "not_now";
    pub const MISCONFIGURED: &str = "misconfigured";
    pub const LINK_DOWN: &str = "link_down";
}

/// The environment variable that tells a library that it runs in a worker, whose standard error is the node's log.
pub const WORKER_VARIABLE: &str = "TOWLINE_WORKER";

#[derive(Debug, Clone, Copy, Default)]
pub struct Item<'a> {
    pub kind: u8,
    pub name: &'a [u8],
    pub data: &'a [u8],
}

/// The items in some bytes. What is left when it ends is not an item.
#[derive(Debug, Clone, Copy, Default)]
pub struct Items<'a>(pub &'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        let (&[kind, ref lengths @ ..], rest) = self.0.split_first_chunk::<HEADER_SIZE>()?;
        let lengths = u64::from_le_bytes(*lengths);
        let (name, rest) = rest.split_at_checked(lengths as u32 as usize)?;
        let (data, rest) = rest.split_at_checked((lengths >> 32) as usize)?;
        self.0 = rest;
        Some(Item { kind, name, data })
    }
}

#[inline(always)]
pub fn put(out: &mut Vec<u8>, kind: u8, name: &[u8], data: &[u8]) {
    // Built as one number, the header takes two stores rather than nine.
    let header = u128::from(kind) | u128::from(name.len() as u32) << 8 | u128::from(data.len() as u32) << 40;
    out.extend_from_slice(&header.to_le_bytes()[..HEADER_SIZE]);
    // Most items have no name, and in WASM even an empty copy is a call to the host.
    if !name.is_empty() {
        out.extend_from_slice(name);
    }
    out.extend_from_slice(data);
}

/// Adds an item whose data `fill` writes.
#[inline(always)]
pub fn put_with(out: &mut Vec<u8>, kind: u8, name: &[u8], fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    put(out, kind, name, &[]);
    let data_start = out.len();
    fill(out);
    let size = out.len() - data_start;
    if let Some(header) = out[start..].first_chunk_mut() {
        set_header(header, kind, size);
    }
}

/// Sets an item's kind and the length of its data.
#[inline(always)]
pub fn set_header(header: &mut [u8; HEADER_SIZE], kind: u8, size: usize) {
    header[0] = kind;
    header[5..].copy_from_slice(&(size as u32).to_le_bytes());
}
