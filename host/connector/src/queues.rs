//! The node's queue manager, as listeners see it.

use std::any::Any;
use std::num::NonZeroU32;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_message::{Content, MessageId};
use towline_settings::Period;

use crate::{Accepted, Record, Rejection, RejectionKind};

/// Parts a temporary queue's name from its model's. No declared name has it.
pub const TEMPORARY_MARK: char = '~';

/// The declared queue that a name stands for: itself, or a temporary queue's model.
pub fn definition_of(queue: &str) -> &str {
    queue.split_once(TEMPORARY_MARK).map_or(queue, |(model, _)| model)
}

/// A node's queues, as one listener reaches them.
#[async_trait]
pub trait QueueManager: Any + Send + Sync {
    /// Puts the messages in a record's body on a queue. Success means that they are synced.
    async fn put(&self, queue: &str, put: Put, record: Record) -> Result<Accepted, Rejection>;

    /// Answers an application's call on a queue.
    async fn call(&self, queue: &str, call: QueueCall) -> Result<Reply, Rejection>;
}

/// Why a message cannot be put on a queue.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    /// The queue of this name has no room now.
    #[error("queue {0} is full")]
    Full(String),
    /// Waiting for room would not help.
    #[error("{0}")]
    Unfit(String),
}

/// What a put's body is, and what all of its messages have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Put {
    /// How the body holds its messages.
    pub format: Format,
    /// What the payloads are, as long as they are UTF-8.
    pub content: Option<Content>,
    /// From 0 to 9. Higher ones leave first.
    pub priority: Option<u8>,
    /// Ties a reply to its request.
    pub correlation_id: Option<String>,
    /// After this long they are dropped.
    pub expiry: Option<Period>,
    /// The queue for replies.
    pub reply_to: Option<String>,
    /// With `false`, a `fast` channel may lose them.
    pub persistent: Option<bool>,
    /// The queue at the far end, through a remote queue that names none.
    pub target: Option<String>,
}

/// How a body holds its messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// It is one payload.
    #[default]
    Single,
    /// It has a payload on each line.
    Lines,
    /// It has a JSON object for each message.
    Messages,
}

/// What an application asks of a queue, other than a put.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueCall {
    /// Shows messages, and leaves them where they are.
    Browse(Browse),
    /// Takes messages under a lease.
    Get(Get),
    /// Ends the lease of this id.
    End(String, Ending),
    /// Gives up the exclusive use that this consumer has.
    Close(String),
    /// Makes a temporary queue from a model.
    Open,
    /// Deletes a temporary queue, with its messages.
    Delete,
}

/// The answer to a [`QueueCall`].
pub enum Reply {
    /// The usual kind.
    Json(Box<RawValue>),
    /// Bare payloads, for a get that asked for those.
    Payloads {
        /// What to commit or back out, unless they are already committed.
        lease: Option<String>,
        /// What the body is.
        content: Content,
        /// One payload, or one on each line.
        body: Vec<u8>,
    },
    /// Such a get found no message.
    Nothing,
}

impl Reply {
    /// For a caller that takes nothing but JSON.
    pub fn into_json(self) -> Result<Box<RawValue>, Rejection> {
        let Self::Json(json) = self else {
            return Err(Rejection::new(RejectionKind::Invalid, "only JSON can be given here"));
        };
        Ok(json)
    }
}

/// How a lease ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Its messages leave the queue.
    Commit,
    /// They go back, each with one more backout to its count.
    Backout,
    /// They go back, with nothing counted against them.
    Release,
}

/// Which messages to show.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Browse {
    /// The most to show.
    pub max: Option<NonZeroU32>,
    /// Only those with this correlation id.
    pub correlation_id: Option<String>,
    /// Only those of this priority.
    pub priority: Option<u8>,
    /// Only the one with this id.
    pub id: Option<MessageId>,
    /// Only those with this text in their payload, or in the reason why they were moved aside.
    pub grep: Option<String>,
    /// Only dead letters whose origin starts with this word, such as a transport's name.
    pub origin: Option<String>,
    /// Only those that have been on the queue for this long.
    pub older_than: Option<Period>,
    /// Only those past this cursor, which an earlier browse gave.
    pub after: Option<String>,
}

/// Which messages to take, and how.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Get {
    /// How the answer is to hold them. Without this, as JSON.
    pub format: Option<Format>,
    /// The most to take.
    pub max: Option<NonZeroU32>,
    /// Only those with this correlation id.
    pub correlation_id: Option<String>,
    /// Only those of this priority.
    pub priority: Option<u8>,
    /// How long to wait for the first.
    pub wait: Period,
    /// How long the caller has to commit. With 0 they are committed before they are given.
    pub lease: Option<Period>,
    /// A lease to commit first.
    pub commit: Option<String>,
    /// Keep other consumers off the queue.
    pub exclusive: bool,
    /// The caller's name, under which exclusive use lasts from one get to the next.
    pub consumer: Option<String>,
}
