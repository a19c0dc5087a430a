//! What a listener hands to its node, and what it hears back.

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use towline_queue::{Content, MessageId};

use crate::Put;

/// The node, as a way in for events.
#[async_trait]
pub trait Intake: Send + Sync {
    /// Accepts all of a submission or none of it. Success means that it is synced, or delivered.
    async fn accept(&self, submission: Submission) -> Result<Accepted, Rejection>;
}

/// Who a submission is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// Events, for the map of this name.
    Map(String),
    /// One ready payload, for the transport of this name.
    Transport(String, Content),
    /// Messages, for the queue of this name.
    Queue(String, Box<Put>),
}

/// What a caller sent.
#[derive(Debug, Clone)]
pub struct Submission {
    /// Who it is for.
    pub target: Target,
    /// The events or the payload.
    pub body: Bytes,
    /// What a plugin may see of how it was sent.
    pub headers: Vec<(String, String)>,
    /// The caller's name for this submission, which makes sending it again harmless.
    pub idempotency_key: Option<Vec<u8>>,
    /// Whether the source knows that this is no retry. Its key is then remembered, but not looked up.
    pub is_first_delivery: bool,
}

/// A submission that was accepted.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Accepted {
    /// How many events it held.
    pub accepted: u64,
    /// How many times a plugin filtered one of them out.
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
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What a caller can do about a rejection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Try again later.
    Unavailable,
}

/// A submission that was not accepted.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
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
