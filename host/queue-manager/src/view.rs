//! A message as applications see it, in JSON.

use std::borrow::Cow;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::DEAD_LETTER_HEADER;
use towline_connector::content_type::charset_named;
use towline_connector::pattern::has_secret;
use towline_settings::Period;
use towline_store::{Attributes, Content, Message, MessageId};

/// An answer takes no further messages once its messages come to this size.
pub(crate) const MAX_PAGE_BYTES: u64 = 4 << 20;

/// These headers have the names of IBM MQ's attributes, so they keep their meaning on the way there.
pub(crate) const REPLY_TO: &str = "reply_to_queue";
pub(crate) const PERSISTENCE: &str = "persistence";
pub(crate) const NON_PERSISTENT: &str = "non_persistent";

/// What a get or a browse gives.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Page<'a> {
    /// What to commit or back out, unless the messages are none or already committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    /// Where the next browse goes on, if there may be more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The messages, in the order in which they leave.
    pub messages: Vec<MessageView<'a>>,
}

/// A message. A put takes the same form, and ignores `id`, `time`, `backouts` and `dead_letter`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "`Put` describes those that are not plain")]
pub struct MessageView<'a> {
    pub id: Option<MessageId>,
    #[schemars(with = "Option<String>")]
    pub time: Option<Timestamp>,
    pub priority: Option<u8>,
    pub backouts: u32,
    pub content: Option<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub headers: IndexMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<DeadLetterView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
    /// In a browse, the payload as text, if its headers name another encoding than UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_text: Option<String>,
    /// In a browse, all that is shown of a payload with a secret in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_size: Option<usize>,
}

/// How a message last came to be moved aside.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetterView {
    /// Why.
    pub reason: String,
    /// From which listener, transport, queue or channel.
    pub origin: String,
    /// Where its listener got it, such as a topic or a caller's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// When.
    pub time: String,
    /// The map that could not take it, if it is an input as it came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub map: Option<String>,
    /// The queue that it was meant for, if it named one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// In a browse, true if the node's latest retry had sent it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed_again: bool,
}

impl<'a> MessageView<'a> {
    /// A message as its consumer gets it. On a temporary queue its target only names that queue, and is left out.
    pub(crate) fn of(message: &'a Message, is_temporary: bool) -> Self {
        let Attributes { correlation_id, target, headers } = message.attributes();
        let text = str::from_utf8(message.payload()).ok().filter(|_| message.content() != Content::Bytes);

        let mut view = Self {
            id: Some(message.id()),
            time: Timestamp::from_microsecond(message.event_time_us()).ok(),
            priority: Some(message.priority()),
            backouts: message.backouts(),
            content: Some(message.content()),
            correlation_id: correlation_id.map(|id| String::from_utf8_lossy(&id).into()),
            expiry: time_left(message).map(Period),
            target: target.filter(|_| !is_temporary),
            payload: text.map(Cow::Borrowed),
            payload_base64: text.is_none().then(|| BASE64_STANDARD.encode(message.payload())),
            ..Self::default()
        };
        for (name, value) in headers {
            match name.as_str() {
                REPLY_TO => view.reply_to = Some(value),
                PERSISTENCE if value == NON_PERSISTENT => view.persistent = Some(false),
                "dead-letter-reason" => view.dead_letter.get_or_insert_default().reason = value,
                "dead-letter-source" => view.dead_letter.get_or_insert_default().source = Some(value),
                "dead-letter-origin" => view.dead_letter.get_or_insert_default().origin = value,
                "dead-letter-time" => view.dead_letter.get_or_insert_default().time = value,
                "dead-letter-map" => view.dead_letter.get_or_insert_default().map = Some(value),
                _ if name.starts_with(DEAD_LETTER_HEADER) => {}
                _ => _ = view.headers.insert(name, value),
            }
        }
        if let Some(dead_letter) = &mut view.dead_letter {
            dead_letter.queue = view.target.take();
        }
        view
    }

    /// A message as a browse shows it: decoded if that helps, and with anything that could hold a secret left out.
    pub(crate) fn browsed(message: &'a Message, is_temporary: bool) -> Self {
        let view = Self::of(message, is_temporary);
        let headers = message.attributes().headers;
        if has_secret(&headers) {
            // Only the fields that are listed here are known to be safe.
            return Self {
                id: view.id,
                time: view.time,
                priority: view.priority,
                backouts: view.backouts,
                content: view.content,
                expiry: view.expiry,
                persistent: view.persistent,
                target: view.target,
                dead_letter: view.dead_letter,
                secret_size: Some(message.payload().len()),
                ..Self::default()
            };
        }
        let charset = charset_named(&headers).filter(|_| view.payload.is_none());
        Self {
            payload_text: charset.and_then(|charset| charset.decode(message.payload())).map(Into::into),
            ..view
        }
    }

    /// Its payload's bytes.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match (&self.payload, &self.payload_base64) {
            (Some(text), _) => text.as_bytes().into(),
            (None, encoded) => {
                BASE64_STANDARD.decode(encoded.as_deref().unwrap_or_default()).unwrap_or_default().into()
            }
        }
    }
}

/// How long a message has before it expires. It is never 0, which would mean that it does not expire.
pub(crate) fn time_left(message: &Message) -> Option<Duration> {
    message.expiry().map(|expiry| expiry.saturating_sub(message.age()).max(Duration::from_millis(1)))
}
