//! Decides where each partition is read from. It does no I/O.
//!
//! The node stores its offsets with its events, and also commits them to the group, for the other members. Each commit's
//! metadata names the topic's id and an epoch. An operator's reset has no such metadata, so it starts a new epoch, and
//! offsets that nodes have stored from before it no longer count.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_connector::Position;

const METADATA_PREFIX: &str = "towline ";

/// The next offset to read in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NextOffset {
    pub offset: i64,
    pub epoch: u32,
}

/// What a group has committed for a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Committed {
    pub offset: i64,
    /// The topic's id and the epoch, if a node made the commit.
    pub origin: Option<(u128, u32)>,
}

/// A node's own offsets in one topic.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offsets {
    pub topic_id: u128,
    pub partitions: BTreeMap<i32, NextOffset>,
}

impl NextOffset {
    /// An offset that starts a new epoch.
    pub fn first(offset: i64) -> Self {
        Self { offset, epoch: fastrand::u32(..) }
    }
}

impl Committed {
    pub fn new(offset: i64, metadata: &str) -> Self {
        let origin = metadata.strip_prefix(METADATA_PREFIX).and_then(|rest| {
            let (id, epoch) = rest.split_once(' ')?;
            Some((u128::from_str_radix(id, 16).ok()?, epoch.parse().ok()?))
        });
        Self { offset, origin }
    }
}

/// Compares two topic ids. A cluster that has no ids gives 0, and gains them when it is upgraded.
pub(crate) fn is_same_topic(one: u128, other: u128) -> bool {
    one == other || one == 0 || other == 0
}

impl Offsets {
    pub fn position(&self, key: &str) -> Position {
        Position { key: key.into(), value: postcard::to_stdvec(self).unwrap_or_default() }
    }

    /// The metadata of a commit to the group.
    pub fn metadata(&self, next: NextOffset) -> String {
        format!("{METADATA_PREFIX}{:x} {}", self.topic_id, next.epoch)
    }

    /// What the group holds once `next` is committed.
    pub fn committed(&self, next: NextOffset) -> Committed {
        Committed { offset: next.offset, origin: Some((self.topic_id, next.epoch)) }
    }

    /// Settles where a partition that has just been assigned is read from.
    pub fn take_over(&mut self, partition: i32, committed: Option<Committed>) {
        let own = self.partitions.get(&partition).copied();
        let next = match committed {
            Some(Committed { offset, origin: None }) => NextOffset::first(offset),
            Some(Committed { offset, origin: Some((id, epoch)) }) if is_same_topic(id, self.topic_id) => {
                let own = own.filter(|own| own.epoch == epoch).map_or(offset, |own| own.offset);
                NextOffset { offset: offset.max(own), epoch }
            }
            // The group's offset has expired, or is of an earlier topic. A partition that is new to us starts at 0.
            _ => own.unwrap_or(NextOffset::first(0)),
        };
        self.partitions.insert(partition, next);
    }

    pub fn advance(&mut self, partition: i32, offset: i64) {
        if let Some(next) = self.partitions.get_mut(&partition) {
            next.offset = offset;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_resumes_at_the_furthest_offset_of_its_topic_and_epoch() {
        let resumes_at = |partition, committed: Option<(i64, &str)>| {
            let mut offsets =
                Offsets { topic_id: 0xab, partitions: [(0, NextOffset { offset: 50, epoch: 7 })].into() };
            offsets
                .take_over(partition, committed.map(|(offset, metadata)| Committed::new(offset, metadata)));
            offsets.partitions[&partition].offset
        };
        assert_eq!(resumes_at(0, Some((40, "towline ab 7"))), 50);
        assert_eq!(resumes_at(0, Some((60, "towline ab 7"))), 60);
        assert_eq!(resumes_at(0, Some((10, ""))), 10);
        assert_eq!(resumes_at(0, Some((20, "towline ab 8"))), 20);
        assert_eq!(resumes_at(0, Some((900, "towline cd 7"))), 50);
        assert_eq!(resumes_at(0, None), 50);
        assert_eq!(resumes_at(1, Some((900, "towline cd 7"))), 0);
        assert_eq!(resumes_at(1, None), 0);
    }
}
