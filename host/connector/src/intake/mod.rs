//! The handle through which a listener gives records to its node.

mod metadata;
mod record;
mod rejection;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_message::MessageId;
use towline_settings::SettingsError;

pub use self::metadata::{Describer, Metadata, named_values};
pub use self::record::{FRAGMENT_MARK, IdempotencyKey, Record};
pub use self::rejection::{Rejection, RejectionKind};

/// Takes records from one listener. Every success here means that the change is synced to disk.
#[async_trait]
pub trait Intake: Send + Sync {
    /// Accepts all of a record's events or none of them. With store and forward off, success means delivered.
    async fn submit(&self, submission: Submission) -> Result<Accepted, Rejection>;

    /// Like [`Self::submit`], for a record whose metadata is to be made only if its map needs it.
    async fn submit_described(
        &self,
        mut submission: Submission,
        describer: Describer<'_>,
    ) -> Result<Accepted, Rejection> {
        submission.record.metadata = describer.metadata(0);
        self.submit(submission).await
    }

    /// Accepts several records and a position with one sync, if none is bad and there is room at once.
    /// If it gives false, nothing has happened. It ignores their keys.
    async fn try_submit_all(&self, target: &Target, records: &[Record], position: Option<Position>) -> bool;

    /// Keeps a bad record on the dead-letter queue, for a listener that cannot tell its sender.
    async fn dead_letter(&self, letter: DeadLetter<'_>) -> Result<(), Rejection>;

    /// Records that the source has skipped or lost messages. This is a problem of the node until an operator acknowledges it.
    async fn record_gap(&self, gap: Gap<'_>) -> Result<(), Rejection>;

    /// The position that is stored under `key`, once the commits in progress have ended.
    async fn position(&self, key: &str) -> Option<Vec<u8>>;

    /// Stores a position with no record.
    async fn save_position(&self, position: Position) -> Result<(), Rejection>;

    /// True if records for `target` can be delivered while their caller waits, because store and forward is off.
    fn is_direct(&self, target: &Target) -> bool;

    /// Says why a record for `target` would probably find no room, if it would.
    fn lack_of_room(&self, target: &Target) -> Option<String>;

    /// Counts and logs a caller that was turned away, with what it sent and the map that it named.
    fn log_rejection(&self, caller: &str, map: Option<&str>, body: &[u8], reason: &str);

    /// Shows in `status` why the listener can take nothing at present. `None` ends that.
    fn set_problem(&self, problem: Option<String>);
}

/// Where records go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// To the map or router of this name, as events.
    Map(String),
    /// To the transport of this name, as ready payloads.
    Transport(String),
}

impl Target {
    /// Reads a listener's `map` and `transport` settings, of which exactly one must be given.
    pub fn one_of(map: Option<&str>, transport: Option<&str>) -> Result<Self, SettingsError> {
        match (map, transport) {
            (Some(map), None) => Ok(Self::Map(map.into())),
            (None, Some(transport)) => Ok(Self::Transport(transport.into())),
            _ => Err(SettingsError::new("give either `map` or `transport`")),
        }
    }

    /// The name of the map or router, if it is one.
    pub fn map(&self) -> Option<&str> {
        if let Self::Map(name) = self { Some(name) } else { None }
    }
}

/// The most that a position from a plugin or an operator may have. The store repeats each position in each of its segments.
pub const MAX_POSITION_BYTES: usize = 64 * 1024;

/// How far a source has got. The node stores it in the same commit as the records that lead up to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Position {
    /// Names the source among all of the node's. It starts with the protocol, as in `kafka/…`.
    pub key: String,
    /// The place, in the source's own encoding.
    pub value: Vec<u8>,
}

/// A record, with the map or transport that it is for.
#[derive(Debug, Clone)]
pub struct Submission {
    /// Where it goes.
    pub target: Target,
    /// What was received.
    pub record: Record,
    /// The source's position after it.
    pub position: Option<Position>,
    /// True if the listener will offer it again until there is room, so that a wait does not count as refused.
    pub will_retry: bool,
}

impl Submission {
    /// A submission with no position, which is offered once.
    pub fn new(target: Target, record: Record) -> Self {
        Self { target, record, position: None, will_retry: false }
    }
}

/// A bad record, with what an operator needs to find its cause and retry it.
#[derive(Debug, Clone)]
pub struct DeadLetter<'a> {
    /// Where it was meant to go.
    pub target: &'a Target,
    /// What was received.
    pub record: &'a Record,
    /// Where the listener got it, such as a peer's address or a topic and offset.
    pub source: &'a str,
    /// What is wrong with it.
    pub reason: &'a str,
    /// The source's position after it.
    pub position: Option<Position>,
}

/// Messages that a source has skipped or lost before the node could take them.
#[derive(Debug, Clone)]
pub struct Gap<'a> {
    /// How many, if that is known.
    pub messages: Option<u64>,
    /// What happened.
    pub detail: &'a str,
    /// The source's position after the gap.
    pub position: Option<Position>,
}

/// A submission that was accepted.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    /// How many events it held.
    pub accepted: u64,
    /// How many times a condition or a plugin filtered one of them out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub filtered: u64,
    /// The id of its first message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_id: Option<MessageId>,
    /// Whether it had been accepted before, under the same key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
    /// Whether its destination has it already, because store and forward is off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delivered: bool,
    /// For a map with `outputs`, those of the reply to each event.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Box<RawValue>>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
