//! What a listener hands to its node, and what it hears back.

use async_trait::async_trait;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_settings::SettingsError;
use towline_store::{Content, MessageId};

use crate::Put;

/// The header of a dead letter that could not be read as a message, such as the start of a frame, and so must not be
/// retried as one.
pub const FRAGMENT_MARK: &str = "fragment";

/// Where a source has got to: a key that names the source, and a value of its own. The node stores it in the same commit
/// as the messages that lead up to it.
pub type Position = (String, Vec<u8>);

/// The node, as a way in for events.
#[async_trait]
pub trait Intake: Send + Sync {
    /// Accepts all of a submission or none of it. Success means that it is synced, or delivered.
    async fn accept(&self, submission: Submission) -> Result<Accepted, Rejection> {
        self.accept_at(submission, None).await
    }

    /// [`Self::accept`], with the source's position after the submission.
    async fn accept_at(
        &self,
        submission: Submission,
        position: Option<Position>,
    ) -> Result<Accepted, Rejection>;

    /// Whether a submission for `target` can be delivered while its caller waits, with store and forward off.
    fn is_direct(&self, target: &Target) -> bool;

    /// Why a submission for `target` would probably find no room, if it would.
    fn lack_of_room(&self, target: &Target) -> Option<String>;

    /// Accepts several bodies with one sync, if that can be done at once. If not, nothing has happened.
    async fn accept_together(&self, target: &Target, bodies: &[Sent]) -> bool {
        self.accept_together_at(target, bodies, None).await
    }

    /// [`Self::accept_together`], with the source's position after the last body.
    async fn accept_together_at(&self, target: &Target, bodies: &[Sent], position: Option<Position>) -> bool;

    /// Keeps a bad message whose sender cannot be told. The letter's origin is the listener, and `source` says where the
    /// listener got it.
    async fn dead_letter(
        &self,
        target: &Target,
        sent: &Sent,
        source: &str,
        reason: &str,
    ) -> Result<(), Rejection> {
        self.dead_letter_at(target, sent, source, reason, None).await
    }

    /// [`Self::dead_letter`], with the source's position after the message.
    async fn dead_letter_at(
        &self,
        target: &Target,
        sent: &Sent,
        source: &str,
        reason: &str,
        position: Option<Position>,
    ) -> Result<(), Rejection>;

    /// The position that is stored under `key`, once the commits in progress have ended.
    async fn position(&self, key: &str) -> Option<Vec<u8>>;

    /// Stores a position that no message leads up to. Success means that it is synced.
    async fn save_position(&self, position: Position) -> Result<(), Rejection>;

    /// Records that a caller has been turned away, with whatever it sent, and for which map.
    fn refused(&self, caller: &str, map: Option<&str>, body: &[u8], reason: &str);

    /// Says why the listener can take nothing at present, or that it can again.
    fn report(&self, trouble: Option<String>);

    /// Records that the source has skipped or lost messages, with their number if that is known. Success means that
    /// the record is synced, with the position after the gap. The gap is one of the node's problems until an operator
    /// acknowledges it.
    async fn record_gap(
        &self,
        messages: Option<u64>,
        detail: &str,
        position: Option<Position>,
    ) -> Result<(), Rejection>;
}

/// Who a submission is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// Events, for the map or router of this name.
    Map(String),
    /// One ready payload, for the transport of this name.
    Transport(String, Content),
    /// Messages, for the queue of this name.
    Queue(String, Box<Put>),
}

impl Target {
    /// The map or router, if it is one.
    pub fn map(&self) -> Option<&str> {
        if let Self::Map(name) = self { Some(name) } else { None }
    }

    /// What a listener's `map` or `transport` setting says.
    pub(crate) fn one_of(map: &Option<String>, transport: &Option<String>) -> Result<Self, SettingsError> {
        match (map, transport) {
            (Some(map), None) => Ok(Self::Map(map.clone())),
            (None, Some(transport)) => Ok(Self::Transport(transport.clone(), Content::Text)),
            _ => Err(SettingsError::new("give either `map` or `transport`")),
        }
    }
}

/// What a caller sent.
#[derive(Debug, Clone, Default)]
pub struct Sent {
    /// The events or the payload.
    pub body: Bytes,
    /// What a plugin may see of how it was sent.
    pub headers: Vec<(String, String)>,
    /// What its listener adds to each event, such as its topic, as members of a JSON object.
    pub members: Option<String>,
}

impl From<Bytes> for Sent {
    fn from(body: Bytes) -> Self {
        Self { body, ..Self::default() }
    }
}

/// That, for the node to accept.
#[derive(Debug, Clone)]
pub struct Submission {
    /// Who it is for.
    pub target: Target,
    /// What it is.
    pub sent: Sent,
    /// The caller's name for this submission, which makes sending it again harmless.
    pub idempotency_key: Option<Vec<u8>>,
    /// Whether the source knows that this is no retry. Its key is then remembered, but not looked up.
    pub is_first_delivery: bool,
    /// Whether the listener keeps it and offers it again until there is room, so that a wait is not counted as refused.
    pub will_retry: bool,
}

impl Submission {
    /// One with no key.
    pub fn new(target: Target, sent: impl Into<Sent>) -> Self {
        Self { target, sent: sent.into(), idempotency_key: None, is_first_delivery: true, will_retry: false }
    }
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

/// What a caller can do about a rejection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RejectionKind {
    /// Name a map, transport or queue that exists.
    Unknown,
    /// Mend the syntax.
    Malformed,
    /// Mend the content.
    Invalid,
    /// Start again, since another consumer has the queue or the lease has ended.
    Conflict,
    /// Send less at once.
    TooLarge,
    /// Nothing: it was delivered, but its reply does not have the map's outputs.
    BadReply,
    /// Try again later.
    Unavailable,
}

/// A submission that was not accepted.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{error}")]
pub struct Rejection {
    /// What the caller can do.
    pub kind: RejectionKind,
    /// What is wrong, in full.
    pub error: String,
    /// The line at fault, if one is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The field at fault, if one is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Rejection {
    /// A rejection that is about no one line.
    pub fn new(kind: RejectionKind, error: impl ToString) -> Self {
        Self { kind, error: error.to_string(), line: None, field: None }
    }
}
