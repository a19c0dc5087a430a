//! Why a node has not accepted a submission or a call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::suggest;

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
    /// Mend the plugin, which has crashed or passed a limit, and then send it again.
    PluginFailed,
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

    /// A rejection that may not happen on a later try.
    pub fn unavailable(cause: impl ToString) -> Self {
        Self::new(RejectionKind::Unavailable, cause)
    }

    /// A rejection of a name that is not among those `known`. `what` is its kind, such as `map`.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a String>) -> Self {
        let help = suggest(name, known.into_iter().map(String::as_str));
        Self::new(RejectionKind::Unknown, format!("there is no {what} `{name}`; {help}"))
    }
}
