//! The changes that a commit can make. These types are part of the stored format: add variants at the
//! end, and change none.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::catalog::LaneId;
use crate::clock::{Boot, Stamp};
use crate::index::Block;
use crate::{QueueId, Reason};

/// Ends a group of transactions, and makes the messages before it count.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Commit {
    /// Where in the segment the group starts.
    pub start: u64,
    pub stamp: Stamp,
    pub ops: Vec<Op>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Op {
    /// These messages now lie in this segment. Those that the lane has not seen before are accepted.
    Place {
        lane: LaneId,
        block: Block,
    },
    Remove {
        lane: LaneId,
        seqs: Seqs,
        bytes: u64,
        reason: Reason,
    },
    BackOut {
        lane: LaneId,
        seqs: Seqs,
    },
    Pin {
        lane: LaneId,
        seqs: Seqs,
        pinned: bool,
    },
    /// Counts messages that were never stored: rejected, or delivered while their sender waited.
    Count {
        queue: QueueId,
        refused: u64,
        passed: u64,
    },
    Name {
        queue: QueueId,
        name: String,
    },
    Set {
        key: String,
        value: Option<Vec<u8>>,
    },
    Add {
        key: String,
        amount: u64,
    },
    /// Comes with the first commit of each boot.
    Boot(Boot),
}

impl Op {
    /// Merges a `later` operation into this one, if both are about the same count or value. Returns true if it did.
    pub fn merge(&mut self, later: &Self) -> bool {
        match (self, later) {
            (
                Self::Count { queue, refused, passed },
                Self::Count { queue: other, refused: more_refused, passed: more_passed },
            ) if queue == other => {
                *refused += more_refused;
                *passed += more_passed;
            }
            (Self::Add { key, amount }, Self::Add { key: other, amount: more }) if key == other => {
                *amount += more
            }
            (Self::Set { key, value }, Self::Set { key: other, value: newer }) if key == other => {
                value.clone_from(newer)
            }
            _ => return false,
        }
        true
    }
}

/// Sequence numbers of one lane, kept as runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Seqs(pub Vec<Range<u64>>);

impl Seqs {
    pub fn push(&mut self, seq: u64) {
        match self.0.last_mut() {
            Some(run) if run.end == seq => run.end += 1,
            _ => self.0.push(seq..seq + 1),
        }
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub fn count(&self) -> u64 {
        self.runs().map(|run| run.end - run.start).sum()
    }
}
