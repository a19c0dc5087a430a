//! The account of every message that a queue has accepted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a message left its queue. The stored format has these by their order, so new ones go at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// Its destination or consumer confirmed it.
    Delivered,
    /// It was moved to a backout or dead-letter queue.
    DeadLettered,
    /// It outlived the queue's TTL or its own expiry.
    Expired,
    /// It made room for a newer message.
    Evicted,
    /// An operator removed it.
    Purged,
    /// Its bytes on disk failed their checksum.
    Damaged,
    /// An operator sent it to another queue.
    Moved,
}

/// A queue's counts since it was made. `accepted` is the sum of all the others but `refused`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ledger {
    /// Messages that entered the queue.
    pub accepted: u64,
    /// See [`Reason::Delivered`].
    pub delivered: u64,
    /// Messages that are still there.
    pub queued: u64,
    /// See [`Reason::DeadLettered`].
    pub dead_lettered: u64,
    /// See [`Reason::Expired`].
    pub expired: u64,
    /// See [`Reason::Evicted`].
    pub evicted: u64,
    /// See [`Reason::Purged`].
    pub purged: u64,
    /// See [`Reason::Damaged`].
    pub damaged: u64,
    /// Messages that were offered and never accepted.
    pub refused: u64,
    /// See [`Reason::Moved`].
    pub moved: u64,
}

impl Ledger {
    pub(crate) fn enter(&mut self, count: u64) {
        self.accepted += count;
        self.queued += count;
    }

    pub(crate) fn leave(&mut self, count: u64, reason: Reason) {
        self.queued -= count;
        *match reason {
            Reason::Delivered => &mut self.delivered,
            Reason::DeadLettered => &mut self.dead_lettered,
            Reason::Expired => &mut self.expired,
            Reason::Evicted => &mut self.evicted,
            Reason::Purged => &mut self.purged,
            Reason::Damaged => &mut self.damaged,
            Reason::Moved => &mut self.moved,
        } += count;
    }
}
