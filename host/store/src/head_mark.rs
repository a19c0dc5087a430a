//! Which segment is the newest, and how far it is known to be synced. Being a file of its own, the mark shows when
//! that segment has been removed or has lost acknowledged bytes. It is written after a sync and is not synced itself,
//! so it can be behind the log but never ahead.
//!
//! The file holds the segment's number (8), its salt (8), the synced length (8) and their XXH3 (8).

use towline_message::layout::field;
use xxhash_rust::xxh3::xxh3_64;

use crate::segment::SegmentId;

pub(crate) const FILE_NAME: &str = "head";

#[derive(Clone, Copy)]
pub(crate) struct HeadMark {
    pub segment: SegmentId,
    pub synced_to: u64,
}

impl HeadMark {
    pub fn encode(self) -> Vec<u8> {
        let mut bytes =
            [self.segment.number, self.segment.salt, self.synced_to].map(u64::to_le_bytes).concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let word = |index: usize| field(bytes, 8 * index).map(u64::from_le_bytes);
        let mark = Self { segment: SegmentId { number: word(0)?, salt: word(1)? }, synced_to: word(2)? };
        (word(3)? == xxh3_64(&bytes[..24])).then_some(mark)
    }
}
