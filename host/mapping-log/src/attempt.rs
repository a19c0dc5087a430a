//! What happens to messages after they are accepted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::FailureKind;
use towline_message::IdRuns;

/// What became of some messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// The destination confirmed them.
    Delivered,
    /// They were moved aside.
    DeadLettered,
    /// They outlived their time.
    Expired,
    /// They made room for newer ones.
    Evicted,
    /// An operator removed them.
    Purged,
    /// An operator sent them to another queue.
    Moved,
    /// Their bytes on disk were damaged.
    Damaged,
    /// Their sender was told that they could not be delivered, since store and forward is off.
    Withdrawn,
    /// An operator put them back on the queue.
    Retried,
    /// A consumer of a local queue got them under a lease.
    Leased,
    /// A consumer backed the messages out, or let their lease run out.
    BackedOut,
    /// A consumer gave the messages back untouched.
    Released,
    /// They were sent and not confirmed.
    #[serde(untagged)]
    Failed(FailureKind),
}

/// An attempt to deliver a batch, or anything else that changed its messages' status.
#[derive(Debug)]
pub struct Attempt<'a> {
    /// The messages.
    pub ids: &'a IdRuns,
    /// The outcome.
    pub fate: Fate,
    /// The destination's reply, or the reason.
    pub detail: &'a str,
}
