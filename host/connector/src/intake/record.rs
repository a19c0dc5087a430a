//! What a listener has received, before any map has read it.

use bytes::Bytes;
use towline_message::Content;

use super::Metadata;

/// The header of a dead letter that is not a whole message, such as the start of a frame, and so must not be retried as one.
pub const FRAGMENT_MARK: &str = "fragment";

/// One request body, frame or broker message. It holds a map's events, or one ready payload.
#[derive(Debug, Clone)]
pub struct Record {
    /// Its bytes.
    pub body: Bytes,
    /// What the body is, where it goes to a transport as a ready payload.
    pub content: Content,
    /// The headers that it came with, which a plugin can see.
    pub headers: Vec<(String, String)>,
    /// Where it came from.
    pub metadata: Metadata,
    /// Its sender's name for it, which makes sending it again harmless.
    pub key: Option<IdempotencyKey>,
    /// True if the node has rejected it before, and its source offers it again. It then counts only once.
    pub was_rejected: bool,
}

impl Record {
    /// A record of text, with nothing beside its body.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self {
            body: body.into(),
            content: Content::Text,
            headers: Vec::new(),
            metadata: Metadata::default(),
            key: None,
            was_rejected: false,
        }
    }
}

/// A name by which the node recognises a record that it has accepted before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IdempotencyKey {
    /// The name.
    pub bytes: Vec<u8>,
    /// True if the source knows that this is no retry. The key is then remembered, but not looked up.
    pub is_first_delivery: bool,
}
