//! What an application can ask of a queue, and the answers. The doc comments of these types are also the HTTP API's.

use std::num::NonZeroU32;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_message::{Content, MessageId};
use towline_settings::Period;

use crate::{Rejection, RejectionKind};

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
    /// A JSON document, which is the answer to most calls.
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
    /// A get that asked for bare payloads found no message.
    Nothing,
}

impl Reply {
    /// Gives the JSON document, and rejects any other kind of answer.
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
    /// Only those with this text, in any case, in their payload or in the reason why they were moved aside.
    pub grep: Option<String>,
    /// Makes `grep` mind case, and the spaces around its text.
    pub exact: bool,
    /// Only dead letters of this group, as a count names it.
    pub reason: Option<String>,
    /// Only those whose `time` is this or later, in RFC 3339.
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// Only those whose `time` is this or earlier.
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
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

/// The query that ends a lease.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lease {
    /// What the get gave.
    pub lease: String,
}

/// The query that gives up exclusive use.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Consumer {
    /// The name that the gets gave.
    pub consumer: String,
}
