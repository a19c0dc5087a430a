//! Lets a search by correlation id pass over extents without reading them.
//!
//! An extent has a hash of each of its messages' correlation ids. The writer notes those of a queue that may be searched.
//! They are not stored, so after a start the first search notes those of the messages that it reads.

use std::ops::Range;

use towline_message::layout::correlation_id_of;
use xxhash_rust::xxh3::xxh3_64;

/// The hash of a correlation id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CorrelationKey(u32);

impl CorrelationKey {
    /// The key of this correlation id.
    pub fn of(correlation_id: &[u8]) -> Self {
        Self(xxh3_64(correlation_id) as u32)
    }

    pub(crate) fn in_message(body: &[u8]) -> Option<Self> {
        correlation_id_of(body).map(Self::of)
    }
}

/// The keys of a range of a lane's messages.
#[derive(Debug, Clone)]
pub(crate) struct Keys {
    seqs: Range<u64>,
    sorted: Vec<CorrelationKey>,
}

impl Keys {
    /// `keys` are those of all the intact messages among `seqs`.
    pub fn new(seqs: Range<u64>, keys: impl Iterator<Item = CorrelationKey>) -> Self {
        let mut sorted = Vec::from_iter(keys);
        sorted.sort_unstable();
        sorted.dedup();
        sorted.shrink_to_fit();
        Self { seqs, sorted }
    }

    /// Takes in the keys of later messages, unless there would be a gap before those.
    pub fn append(&mut self, later: Self) {
        if self.seqs.end == later.seqs.start {
            self.seqs.end = later.seqs.end;
            self.sorted.reserve_exact(later.sorted.len());
            self.sorted.extend(later.sorted);
            // A stable sort merges the two sorted runs in linear time.
            self.sorted.sort();
        }
    }

    /// Whether it has the keys of all of these messages.
    pub fn covers(&self, seqs: &Range<u64>) -> bool {
        self.seqs.start <= seqs.start && seqs.end <= self.seqs.end
    }

    pub fn has(&self, key: CorrelationKey) -> bool {
        self.sorted.binary_search(&key).is_ok()
    }
}
