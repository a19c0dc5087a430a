//! Segment files: their names, and their 24-byte header.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | `TOWLINEQ` |
//! | 4 | format version |
//! | 4 | the version with every bit flipped, which tells damage from a newer format |
//! | 8 | the size that was reserved for the file |

use serde::{Deserialize, Serialize};
use towline_message::layout::field;

pub(crate) const FORMAT_VERSION: u32 = 2;
pub(crate) const HEADER_SIZE: usize = 24;
const MAGIC: [u8; 8] = *b"TOWLINEQ";

/// Names a segment. The random salt seeds its checksums, so that neither what a reused file held
/// before nor anything inside a payload can pass for an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SegmentId {
    pub number: u64,
    pub salt: u64,
}

impl SegmentId {
    pub fn file_name(self) -> String {
        format!("{:020}-{:016x}.seg", self.number, self.salt)
    }

    pub fn from_file_name(name: &str) -> Option<Self> {
        let (number, salt) = name.strip_suffix(".seg")?.split_once('-')?;
        let id = Self { number: number.parse().ok()?, salt: u64::from_str_radix(salt, 16).ok()? };
        (id.file_name() == name).then_some(id)
    }
}

pub(crate) struct Header {
    pub version: u32,
    pub reserved: u64,
}

impl Header {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&MAGIC);
        out.extend_from_slice(&self.version.to_le_bytes());
        out.extend_from_slice(&(!self.version).to_le_bytes());
        out.extend_from_slice(&self.reserved.to_le_bytes());
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let version = u32::from_le_bytes(field(bytes, 8)?);
        let valid = field(bytes, 0)? == MAGIC && u32::from_le_bytes(field(bytes, 12)?) == !version;
        valid.then_some(Self { version, reserved: u64::from_le_bytes(field(bytes, 16)?) })
    }
}
