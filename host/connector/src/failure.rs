//! The five ways in which a send can go unconfirmed. A connector sorts its errors into them, and the node does the rest.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::mask;

/// What a failure means for the messages and the link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The destination cannot be reached, and has received nothing.
    LinkDown,
    /// The destination is there, but busy or full.
    NotNow,
    /// No message will get through until someone mends the settings, here or there.
    Misconfigured,
    /// The destination will not take one of these messages.
    Refused,
    /// The messages may or may not have arrived.
    InDoubt,
}

/// Why a connection or a send failed.
#[derive(Debug, Clone)]
pub struct Failure {
    /// What it means.
    pub kind: FailureKind,
    /// What happened.
    pub message: String,
    /// The status code of the answer, if there was one. It is shown alone where `message` could repeat a secret.
    pub status: Option<Status>,
    /// Its likely cause, or what to do.
    pub hint: Option<&'static str>,
    /// How long the destination asked us to wait.
    pub retry_after: Option<Duration>,
    /// Whether we, or the destination, gave up waiting. The batch is then halved, or given more time.
    pub timed_out: bool,
    /// Whether the destination ran out of something that a smaller batch needs less of. The batch is then halved.
    pub may_be_too_large: bool,
    /// Whether the link cannot be used again, although the destination only said "not now".
    pub ends_link: bool,
    /// Whether the send failed with no reason given, as with a reset or HTTP 500. The fault may be the server's, or a message's.
    pub is_unexplained: bool,
    /// Whether the server turned down the login. It is then tried seldom, since failed logins can lock an account.
    pub is_bad_login: bool,
    /// How much of the batch would have gone through, if the destination can tell.
    pub shortfall: Option<Shortfall>,
}

/// The code with which a destination answered, such as `HTTP 503`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status {
    /// The protocol's name.
    pub protocol: &'static str,
    /// The code.
    pub code: u16,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.protocol, self.code)
    }
}

/// Why a destination can never take a payload, a header or an attribute.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(String);

impl Unfit {
    /// Takes the reason as the user should read it.
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string())
    }
}

impl From<Unfit> for Failure {
    fn from(unfit: Unfit) -> Self {
        Self::new(FailureKind::Refused, unfit)
    }
}

/// How many of a failed batch's first messages the destination would have taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortfall {
    /// In this attempt.
    Now(usize),
    /// In any attempt, because it limits the size of a batch.
    Always(usize),
}

impl Failure {
    /// A failure with no hint.
    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: mask(&message.to_string()).into_owned(),
            status: None,
            hint: None,
            retry_after: None,
            timed_out: false,
            may_be_too_large: false,
            ends_link: false,
            is_unexplained: kind == FailureKind::InDoubt,
            is_bad_login: false,
            shortfall: None,
        }
    }

    /// The failure of a login that the server has turned down.
    pub fn bad_login(message: impl fmt::Display) -> Self {
        Self { is_bad_login: true, ..Self::new(FailureKind::Misconfigured, message) }
    }

    /// Adds the likely cause.
    #[must_use]
    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// Blames the message at this index of the batch, and none before it.
    #[must_use]
    pub fn at_message(self, index: usize) -> Self {
        Self { shortfall: Some(Shortfall::Now(index)), ..self }
    }

    /// Removes any doubt, for a link that broke before a message was on its way.
    #[must_use]
    pub fn before_sending(self) -> Self {
        Self {
            kind: if self.kind == FailureKind::InDoubt { FailureKind::LinkDown } else { self.kind },
            is_unexplained: false,
            ..self
        }
    }

    /// The failure of a connection that was not made in time. [`crate::Trace::timed_out`] adds the likely cause.
    pub fn connection_timeout(limit: Duration) -> Self {
        Self {
            timed_out: true,
            ..Self::new(FailureKind::LinkDown, format!("no connection within {limit:?}"))
        }
    }

    /// The failure of a call that was not answered in time.
    pub fn execution_timeout(limit: Duration) -> Self {
        let failure = Self::new(FailureKind::InDoubt, format!("no answer within {limit:?}"));
        Self {
            timed_out: true,
            ..failure.hint("the destination is hung, or needs a longer `timeouts.execution`")
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, " ({hint})"))
    }
}

impl std::error::Error for Failure {}

/// The start of what a peer said, fit for one line of a log or a terminal.
pub fn excerpt(bytes: &[u8]) -> String {
    // Masking comes before the cut, which could leave half of a secret.
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]);
    let text = mask(&text);
    text[..text.floor_char_boundary(300)]
        .trim()
        .chars()
        .map(|each| if each.is_control() { ' ' } else { each })
        .collect()
}
