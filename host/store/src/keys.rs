//! Lets a search by correlation id pass over extents without reading them.
//!
//! The first such search notes a hash for each message that it reads, and those go with their extent. A queue that
//! nobody searches therefore spends no memory on this.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::Message;
use crate::reader::Loaded;

/// The hash of a correlation id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CorrelationKey(u32);

impl CorrelationKey {
    /// The key of this correlation id.
    pub fn of(correlation_id: &[u8]) -> Self {
        Self(xxh3_64(correlation_id) as u32)
    }
}

/// The keys of a range of a lane's messages.
#[derive(Debug)]
pub(crate) struct Keys {
    seqs: Range<u64>,
    sorted: Box<[CorrelationKey]>,
}

impl Keys {
    /// `records` are all the intact messages among `seqs`.
    pub fn of<'a>(seqs: Range<u64>, records: impl Iterator<Item = &'a Loaded>) -> Self {
        let id_of = |record: &Loaded| Message::new(record.body.clone(), 0, 0, 0).attributes().correlation_id;
        let mut keys = Vec::from_iter(records.filter_map(id_of).map(|id| CorrelationKey::of(&id)));
        keys.sort_unstable();
        keys.dedup();
        Self { seqs, sorted: keys.into() }
    }

    /// Whether it has the keys of all of these messages.
    pub fn covers(&self, seqs: &Range<u64>) -> bool {
        self.seqs.start <= seqs.start && seqs.end <= self.seqs.end
    }

    pub fn has(&self, key: CorrelationKey) -> bool {
        self.sorted.binary_search(&key).is_ok()
    }
}
