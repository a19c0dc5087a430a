//! One message and its attempts, as a search gives them.

use std::borrow::Cow;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_connector::Charset;
use towline_connector::content_type::charset_named;
use towline_message::MessageId;

use crate::{Fate, Lineage};

/// An entry keeps this many attempts. Beyond that, those in the middle are dropped.
const MAX_ATTEMPTS: usize = 100;

/// Where a message stands, as far as the log knows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageStatus {
    /// Accepted, and not yet sent.
    #[default]
    Queued,
    /// Still queued, after an attempt that failed.
    Failed,
    /// A condition or a plugin made no payload of its event.
    Filtered,
    /// A listener did not accept it.
    Refused,
    /// It has left the queue.
    #[serde(untagged)]
    Ended(Fate),
}

impl MessageStatus {
    /// The statuses that a search can ask for, as a list for the user.
    pub const NAMES: &str = "queued, failed, delivered, dead_lettered, expired, evicted, purged, moved, withdrawn, filtered or refused";

    pub(crate) fn after(outcome: Fate) -> Self {
        match outcome {
            Fate::Failed(_) | Fate::BackedOut => Self::Failed,
            Fate::Retried | Fate::Leased | Fate::Released => Self::Queued,
            fate => Self::Ended(fate),
        }
    }
}

/// The text is not the name of a [`MessageStatus`].
#[derive(Debug, thiserror::Error)]
#[error("expected {}", MessageStatus::NAMES)]
pub struct UnknownStatus;

impl FromStr for MessageStatus {
    type Err = UnknownStatus;

    fn from_str(text: &str) -> Result<Self, UnknownStatus> {
        match serde_json::from_value(text.replace('-', "_").into()) {
            Ok(status @ Self::Ended(fate)) if Self::after(fate) != status => Err(UnknownStatus),
            status => status.or(Err(UnknownStatus)),
        }
    }
}

/// One attempt at the batch that a message was in.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LoggedAttempt {
    /// When it ended.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// How.
    pub outcome: Fate,
    /// The destination's reply, or the reason.
    pub detail: String,
    /// How many more followed with the same result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: u64,
    /// When the last of those ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
}

impl LoggedAttempt {
    /// Counts `next` as a repeat, if it is one.
    pub(crate) fn absorb(&mut self, next: &Self) -> bool {
        let is_repeat = self.outcome == next.outcome && self.detail == next.detail;
        if is_repeat {
            self.repeats += next.repeats + 1;
            self.until = Some(next.until.unwrap_or(next.time));
        }
        is_repeat
    }
}

/// The plugin that made a message.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LoggedPlugin {
    /// Its file.
    pub file: String,
    /// The transform.
    pub transform: String,
    /// The file's hash.
    pub sha256: String,
    /// The steps that ran before it, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_steps: Vec<LoggedPlugin>,
}

/// Why something was not accepted.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LoggedRefusal {
    /// The listener.
    pub listener: String,
    /// Who or what sent it.
    pub caller: String,
    /// What was wrong.
    pub reason: String,
}

/// One message's story.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// When it came in.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// Its transport or its local queue, unless it was refused.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub transport: String,
    /// Its map, unless it was posted as a ready payload.
    pub map: Option<String>,
    /// The plugin that made it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<LoggedPlugin>,
    /// Its id.
    pub id: MessageId,
    /// For a replay, the id of the first message that was made of its event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay_of: Option<MessageId>,
    /// For a replay, when its event first came in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub first_time: Option<Timestamp>,
    /// The id under which the log keeps the request, message or file that its event came in, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<MessageId>,
    /// How many events of that came before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<u64>,
    /// Where it stands.
    #[serde(default)]
    pub status: MessageStatus,
    /// Why it was refused, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<LoggedRefusal>,
    /// Its event, or the start of that as a string.
    pub input: Option<Box<RawValue>>,
    /// The event's full size, if not all of it was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_size: Option<u64>,
    /// The values that its map read from `previous`, or the start of those as a string. A key's first event has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Box<RawValue>>,
    /// Their full size, if not all of them were kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_size: Option<u64>,
    /// Whether secrets have been left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masked: bool,
    /// The event's number, if its map numbers them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// Its number among the events that its map's `previous` or `on_change` has seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordinal: Option<u64>,
    /// Whether its plugin made an earlier payload of the same event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub further: bool,
    /// Its payload, if that is UTF-8 text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
    /// Its payload, if not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
    /// That as text, if its encoding is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_text: Option<String>,
    /// The payload's full size, if not all of it was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_size: Option<u64>,
    /// Its headers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
    /// What happened to it, in order.
    #[serde(default)]
    pub attempts: Vec<LoggedAttempt>,
    /// How many attempts are left out after the first 50, since there were too many to show.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts_left_out: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Entry {
    /// How many attempts come before any that are left out.
    pub const FIRST_ATTEMPTS: usize = MAX_ATTEMPTS / 2;

    /// Whether it was still on its queue when the log was read.
    pub fn is_queued(&self) -> bool {
        matches!(self.status, MessageStatus::Queued | MessageStatus::Failed)
    }

    /// Where its event came from, as a replay of it must say.
    pub fn lineage(&self) -> Lineage {
        let first = (self.replay_of.unwrap_or(self.id), self.first_time.unwrap_or(self.time));
        Lineage { original: self.original.zip(self.event), replay_of: Some(first) }
    }

    /// Whether the log has all that its map read, with nothing masked or shortened.
    pub fn has_whole_input(&self) -> bool {
        !self.masked && self.input_size.is_none() && self.previous_size.is_none()
    }

    /// As much of its payload as was kept.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match (&self.payload, &self.payload_base64) {
            (Some(text), _) => text.as_bytes().into(),
            (None, encoded) => {
                BASE64_STANDARD.decode(encoded.as_deref().unwrap_or_default()).unwrap_or_default().into()
            }
        }
    }

    /// The payload as text, if its encoding is known.
    pub fn text(&self) -> Option<&str> {
        self.payload_text.as_deref().or(self.payload.as_deref())
    }

    /// The destination's last reply, or the reason why a listener rejected the submission.
    pub fn detail(&self) -> Option<&str> {
        let reason = self.refusal.as_ref().map(|refusal| &refusal.reason);
        reason.or(self.attempts.last().map(|attempt| &attempt.detail)).map(String::as_str)
    }

    /// Fills in `payload_text`. `assumed` is for a payload that is not UTF-8 and names no encoding.
    pub(crate) fn decode(&mut self, assumed: Option<Charset>) {
        let charset = charset_named(&self.headers).or(assumed.filter(|_| self.payload_base64.is_some()));
        if let Some(charset) = charset.filter(|charset| *charset != Charset::Utf8 && !self.masked) {
            let bytes = self.bytes();
            let is_cut = self.payload_size.is_some();
            let text = if is_cut { charset.decode_start(&bytes) } else { charset.decode(&bytes) };
            self.payload_text = text.map(Into::into);
        }
    }

    pub(crate) fn add_attempt(&mut self, attempt: &LoggedAttempt) {
        if !self.attempts.last_mut().is_some_and(|last| last.absorb(attempt)) {
            // A retry is logged after its commit, by when the message may have been sent.
            let is_later =
                |other: &&LoggedAttempt| attempt.outcome == Fate::Retried && other.time > attempt.time;
            let later = self.attempts.iter().rev().take_while(is_later).count();
            self.attempts.insert(self.attempts.len() - later, attempt.clone());
        }
        if self.attempts.len() > MAX_ATTEMPTS {
            self.attempts_left_out += 1 + self.attempts.remove(Self::FIRST_ATTEMPTS).repeats;
        }
        self.status = self.attempts.last().map_or(self.status, |last| MessageStatus::after(last.outcome));
    }
}
