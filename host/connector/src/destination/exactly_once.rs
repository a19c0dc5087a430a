//! Exactly-once delivery: the destination commits each batch's mark with its messages, and tells the node which came last.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::Failure;

/// A link whose destination remembers the last batch that it committed.
#[async_trait]
pub trait ExactlyOnce: Send {
    /// Gives what the destination has committed for the store and the transport in `mark`. The node asks once, before any
    /// send. No batch from an earlier link may be committed after the answer.
    async fn last_commit(&mut self, mark: &BatchMark, time_limit: Duration) -> Result<LastCommit, Failure>;
}

/// The id of one attempt to send a batch. The default means "none yet".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitOfWork {
    /// Counts from 1, and is never used again by the same store and transport.
    pub number: u64,
    /// Random, so that a cloned machine's unit with the same number is not taken for this one.
    pub id: u32,
}

impl fmt::Display for UnitOfWork {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{:08x}", self.number, self.id)
    }
}

/// Tells a batch from every other, from any node. Under [`crate::OnDoubt::Resend`] it names only the sender.
#[derive(Debug, Clone, Default)]
pub struct BatchMark {
    /// The random id of the sending node's store.
    pub store: u128,
    /// The transport's name.
    pub transport: String,
    /// The batch's place among that transport's.
    pub stamp: BatchStamp,
}

/// A batch's place among those sent to one receiver.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchStamp {
    /// This batch.
    pub unit: UnitOfWork,
    /// The batch that must have been committed just before it.
    pub previous: UnitOfWork,
    /// The sequence number of its last message.
    pub sequence: u64,
}

/// What a destination has committed for one store and transport.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LastCommit {
    /// The id of the store that has the record, or 0 if every address leads to the same one.
    pub receiver_store: u128,
    /// True if the record has a unit's id, and is never lost. Otherwise it has only the number, and may be cleared.
    pub keeps_ids: bool,
    /// The last batch.
    pub unit: UnitOfWork,
}
