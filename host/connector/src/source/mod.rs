//! The contract for taking records from a broker or a machine.
//!
//! A source only receives and acknowledges. One driver calls it, so every source has the same reconnection, back-pressure
//! and dead letters, and none can acknowledge a record before its sync.

mod context;
mod driver;
#[cfg(test)]
mod tests;
mod writer;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_settings::SettingsError;

pub use self::context::{Concern, SourceContext};
pub use self::driver::as_listener;
use crate::{
    Accepted, ClientId, Code, Failure, ListenerContext, Position, Record, Rejection, Tag, Target, Trace,
};

/// The settings under a listener's `from`. Their doc comments become the reference and the editor's help.
pub trait SourceSettings: DeserializeOwned + JsonSchema {
    /// Checks the settings and reads the files that they name. It connects to nothing.
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError>;
}

/// A place that records can be taken from.
#[async_trait]
pub trait Source: Send + Sync {
    /// Its addresses in order of preference, as operators should see them. There is at least one.
    fn addresses(&self) -> Vec<String>;

    /// Where its records go.
    fn target(&self) -> Target;

    /// Connects to the address at this index, and resumes at the position that `context` has stored.
    async fn open(&self, address: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure>;

    /// For `validate`: connects and logs in, without taking a record or disturbing an open subscription.
    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure>;

    /// For `towline tags`: the tags at or below `under`, or else all of them.
    async fn list_tags(&self, _under: Option<&str>) -> Result<Vec<Tag>, Failure> {
        Err(Tag::unlisted())
    }

    /// True if each record is JSON of its own making.
    fn makes_json(&self) -> bool {
        false
    }

    /// Set if it connects under a fixed id that no other connection may use.
    fn client_id(&self) -> Option<ClientId> {
        None
    }

    /// The file of code that it runs, if it is given one.
    fn code(&self) -> Option<&dyn Code> {
        None
    }

    /// The key of its position, if operators may see and set that. The first line of the position's value must then be
    /// JSON, and be enough by itself.
    fn position_key(&self) -> Option<&str> {
        None
    }

    /// Set if all of its addresses lead to one queue that they do not name. Reports then name it.
    fn queue_name(&self) -> Option<&str> {
        None
    }
}

/// An open connection to a source.
///
/// The records of the last [`Self::receive`] are "pending" until they are acknowledged or revoked, and the driver asks for
/// no more until then. After an error, and when the node stops, it calls [`Self::close`]. If [`Self::keep_alive`] fails
/// during a commit, that commit is still acknowledged first.
#[async_trait]
pub trait Subscription: Send {
    /// Waits for the next records. The driver drops the future only to close the subscription.
    async fn receive(&mut self) -> Result<Received, Failure>;

    /// Tells the source that the first `count` pending records are synced. `count` is at least 1.
    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure>;

    /// The position after the first `count` pending records, for a source that can replay. It is committed with them.
    fn position_after(&self, _count: usize) -> Option<Position> {
        None
    }

    /// Runs while the node stores pending records, for a protocol that must go on reading or sending heartbeats.
    /// The driver drops the future after each commit, which must lose nothing.
    async fn keep_alive(&mut self) -> Result<Revoked, Failure> {
        std::future::pending().await
    }

    /// Hears the node's answer to the first pending record, if that was offered alone. Its acknowledgement follows.
    fn on_answer(&mut self, _answer: Result<Accepted, Rejection>) {}

    /// Hears that the node is full. The source can then take its pending records back, rather than have them wait here.
    fn on_full(&mut self) -> Option<Revoked> {
        None
    }

    /// Hears that the node will never accept the first pending record, and decides what becomes of it.
    async fn on_bad_record(&mut self, _reason: &str) -> Result<BadRecord, Failure> {
        Ok(BadRecord::DeadLetter)
    }

    /// Gives up the unacknowledged records that the source will never send again. The driver asks once, before it closes,
    /// and stores them or records a gap.
    fn take_unrepeatable(&mut self) -> Vec<Record> {
        Vec::new()
    }

    /// Ends the connection. `has_failed` says that a call has failed, so that a farewell may get no answer.
    async fn close(self: Box<Self>, _has_failed: bool) {}
}

/// What a subscription has received.
#[derive(Debug)]
pub enum Received {
    /// Records in order. With none, the source is well and has nothing new.
    ///
    /// They share a sync, except that a record with a key is committed alone. The dead letter of a bad one names any
    /// `name`, `topic`, `partition` and `offset` in its metadata.
    Records(Vec<Record>),
    /// One message that cannot be decoded. It is pending like a record, and is treated as a bad one.
    Undecodable {
        /// The message as it came.
        record: Record,
        /// What is wrong with it.
        reason: String,
    },
}

/// Says that the source has taken its pending records back and will send them again, here or to another node.
#[derive(Debug)]
pub struct Revoked;

/// What becomes of a record that the node will never accept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadRecord {
    /// The node keeps it on its dead-letter queue, and then acknowledges it.
    DeadLetter,
    /// The source has moved it to a queue of its own, so the node only acknowledges it.
    Moved,
    /// The source has taken all pending records back, and will send them again.
    Revoked,
}

/// Where a listener starts when it has no position yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each setting that takes these explains them for its protocol")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}
