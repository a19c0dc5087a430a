//! Makes a request's body from a batch.

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use towline_connector::content_type::{CONTENT_TYPE, charset_of, pair_text, pairs};
use towline_connector::{Charset, Content, Message, MessageId, Unfit, lines};
use towline_net::http::client::Outgoing;
use xxhash_rust::xxh3::xxh3_128;

/// What a request's body holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum BodyFormat {
    /// One payload.
    #[default]
    Single,
    /// A batch, with a payload on each line.
    Lines,
    /// A batch of JSON payloads, as a JSON array.
    Array,
}

impl BodyFormat {
    /// Refuses a payload that would break the body around it.
    pub fn check_payload(self, payload: &[u8], charset: Charset) -> Result<(), Unfit> {
        match self {
            Self::Single => Ok(()),
            Self::Lines => lines::check(payload, charset),
            Self::Array => match serde_json::from_slice::<IgnoredAny>(payload) {
                Ok(_) => Ok(()),
                Err(_) => Err(Unfit::new("the payload is not JSON, and the transport sends a JSON array")),
            },
        }
    }

    /// The request for a batch. Only a message that goes alone brings its own headers.
    pub fn request(self, messages: &[Message]) -> Result<Outgoing, Unfit> {
        let (body, headers) = match (self, messages) {
            (Self::Single, [message]) if message.content() == Content::Fields => {
                (form(message.payload())?, message.attributes().headers)
            }
            (Self::Single, [message]) => (message.payload().into(), message.attributes().headers),
            (Self::Single | Self::Lines, _) => (lines::join(messages.iter()), shared_content_type(messages)),
            (Self::Array, _) => (array(messages), Vec::new()),
        };
        Ok(Outgoing {
            body,
            count: messages.len(),
            content_type: self.content_type(messages),
            headers,
            key: idempotency_key(messages),
        })
    }

    fn content_type(self, messages: &[Message]) -> &'static str {
        let all = |kinds: &[Content]| messages.iter().all(|message| kinds.contains(&message.content()));
        match self {
            Self::Array => "application/json",
            Self::Single if all(&[Content::Json]) => "application/json",
            Self::Single if all(&[Content::Fields]) => "application/x-www-form-urlencoded",
            Self::Lines if all(&[Content::Json, Content::Fields]) => "application/x-ndjson",
            _ if all(&[Content::Json, Content::Text]) => "text/plain; charset=utf-8",
            _ => "application/octet-stream",
        }
    }
}

fn form(payload: &[u8]) -> Result<Vec<u8>, Unfit> {
    let pairs: Vec<(String, String)> =
        pairs(payload)?.into_iter().map(|(name, value)| (name, pair_text(value))).collect();
    serde_urlencoded::to_string(pairs).map(Into::into).map_err(Unfit::new)
}

fn array(messages: &[Message]) -> Vec<u8> {
    let payloads: Vec<&[u8]> = messages.iter().map(Message::payload).collect();
    [b"[", &payloads.join(&b',')[..], b"]"].concat()
}

/// The header that names the encoding of the lines, if all have the same one and it is not UTF-8.
fn shared_content_type(messages: &[Message]) -> Vec<(String, String)> {
    let charset = messages.first().map(charset_of).filter(|charset| *charset != Charset::Utf8);
    let shared = charset.filter(|charset| messages.iter().all(|message| charset_of(message) == *charset));
    shared
        .map(|charset| (CONTENT_TYPE.into(), format!("text/plain; charset={}", charset.name())))
        .into_iter()
        .collect()
}

/// A lone message's id, or a hash of all the ids in the request.
fn idempotency_key(messages: &[Message]) -> MessageId {
    match messages {
        [message] => message.id(),
        _ => MessageId(xxh3_128(
            messages.iter().map(|message| message.id().0.to_le_bytes()).collect::<Vec<_>>().as_flattened(),
        )),
    }
}
