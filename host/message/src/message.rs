//! Messages, and the part of their byte layout that does not depend on where they are queued:
//!
//! | Bytes | Field |
//! |---|---|
//! | 16 | id |
//! | 8 | event time, in microseconds since 1970 |
//! | 1 | flags: bits 0-1 the [`Content`], bit 2 "has an expiry", bit 3 "has attributes" |
//! | 8, if flagged | expiry, in milliseconds from acceptance |
//! | 4 + n, if flagged | the length of the [`Attributes`], then their postcard encoding |
//! | the rest | payload |

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{IdRuns, MessageId};

/// Priorities run from 0 to this. Higher ones leave first.
pub const MAX_PRIORITY: u8 = 9;

/// What the store adds to each message, which counts against a queue's `max_bytes`.
pub const MESSAGE_OVERHEAD: usize = 37;

const FLAGS_AT: usize = 24;
const FIXED_SIZE: usize = 25;
const CONTENT_MASK: u8 = 0b0011;
const HAS_EXPIRY: u8 = 0b0100;
const HAS_ATTRIBUTES: u8 = 0b1000;

/// What a payload is, so that a destination can label it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// Any bytes.
    Bytes = 0,
    /// UTF-8 text.
    Text = 1,
    /// One JSON value.
    Json = 2,
    /// Typed name-value pairs, for destinations that take fields rather than bytes.
    Fields = 3,
}

impl Content {
    /// The kind whose number this is.
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Bytes, Self::Text, Self::Json, Self::Fields].get(usize::from(number)).copied()
    }
}

/// The optional parts of a message, which most messages lack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    /// Ties a reply to its request.
    pub correlation_id: Option<Vec<u8>>,
    /// Where at the destination the message goes, when the message decides that.
    pub target: Option<String>,
    /// Names and values, in order.
    pub headers: Vec<(String, String)>,
}

/// Everything about a new message but its payload.
#[derive(Debug, Clone, Copy)]
pub struct Draft<'a> {
    /// Its id.
    pub id: MessageId,
    /// When its event happened, in microseconds since 1970.
    pub event_time_us: i64,
    /// What its payload is.
    pub content: Content,
    /// Its lane. Anything above [`MAX_PRIORITY`] counts as that.
    pub priority: u8,
    /// How long after acceptance it expires, whatever its queue's TTL.
    pub expiry: Option<Duration>,
    /// Its correlation id, target and headers.
    pub attributes: Option<&'a Attributes>,
}

impl Draft<'_> {
    /// A message of priority 0 with no expiry and no attributes.
    pub fn new(id: MessageId, event_time_us: i64, content: Content) -> Self {
        Self { id, event_time_us, content, priority: 0, expiry: None, attributes: None }
    }
}

/// New messages, laid out in one buffer as they will be stored.
#[derive(Debug, Default)]
pub struct Messages {
    buffer: Vec<u8>,
    items: Vec<(Range<usize>, u8)>,
}

impl Messages {
    /// Makes room for about `bytes` of messages.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { buffer: Vec::with_capacity(bytes), items: Vec::new() }
    }

    /// Adds a message.
    #[inline]
    pub fn push(&mut self, draft: &Draft, payload: &[u8]) {
        let start = self.buffer.len();
        let expiry_flag = draft.expiry.map_or(0, |_| HAS_EXPIRY);
        let attributes_flag = draft.attributes.map_or(0, |_| HAS_ATTRIBUTES);
        self.buffer.extend_from_slice(&draft.id.0.to_le_bytes());
        self.buffer.extend_from_slice(&draft.event_time_us.to_le_bytes());
        self.buffer.push(draft.content as u8 | expiry_flag | attributes_flag);
        if let Some(expiry) = draft.expiry {
            let millis = u64::try_from(expiry.as_millis()).unwrap_or(u64::MAX);
            self.buffer.extend_from_slice(&millis.to_le_bytes());
        }
        if let Some(attributes) = draft.attributes {
            let encoded = postcard::to_stdvec(attributes).expect("text and bytes always encode");
            self.buffer.extend_from_slice(&(encoded.len() as u32).to_le_bytes());
            self.buffer.extend_from_slice(&encoded);
        }
        self.buffer.extend_from_slice(payload);
        self.items.push((start..self.buffer.len(), draft.priority.min(MAX_PRIORITY)));
    }

    /// Takes back the message that was added last.
    pub fn pop(&mut self) {
        if let Some((range, _)) = self.items.pop() {
            self.buffer.truncate(range.start);
        }
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The bytes that the messages take of a queue's `max_bytes`.
    pub fn stored_size(&self) -> u64 {
        (self.buffer.len() + self.items.len() * MESSAGE_OVERHEAD) as u64
    }

    /// Their ids.
    pub fn ids(&self) -> IdRuns {
        self.iter().map(|(_, body)| id_of(body)).collect()
    }

    /// The messages as a destination takes them, for delivery without a queue.
    pub fn unqueued(&self) -> Vec<Message> {
        self.iter()
            .map(|(priority, body)| Message::new(Bytes::copy_from_slice(body), priority, 0, 0))
            .collect()
    }

    /// Each one's priority and bytes.
    pub fn iter(&self) -> impl Iterator<Item = (u8, &[u8])> {
        self.items.iter().map(|(range, priority)| (*priority, &self.buffer[range.clone()]))
    }
}

/// A message read from a queue.
#[derive(Debug, Clone)]
pub struct Message {
    body: Bytes,
    priority: u8,
    age_ms: u64,
    backouts: u32,
}

impl Message {
    /// Wraps stored bytes, which must have passed [`is_whole`].
    #[inline]
    pub fn new(body: Bytes, priority: u8, age_ms: u64, backouts: u32) -> Self {
        Self { body, priority, age_ms, backouts }
    }

    /// Its bytes as they are stored.
    pub fn into_body(self) -> Bytes {
        self.body
    }

    /// A copy that keeps no other message's bytes in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { body: Bytes::copy_from_slice(&self.body), ..*self }
    }

    /// Its id.
    pub fn id(&self) -> MessageId {
        id_of(&self.body)
    }

    /// When its event happened, in microseconds since 1970.
    pub fn event_time_us(&self) -> i64 {
        i64::from_le_bytes(field(&self.body, 16).unwrap_or_default())
    }

    /// What its payload is.
    pub fn content(&self) -> Content {
        Content::from_number(self.body[FLAGS_AT] & CONTENT_MASK).unwrap_or(Content::Bytes)
    }

    /// Its lane.
    pub fn priority(&self) -> u8 {
        self.priority
    }

    /// How long after acceptance it expires.
    pub fn expiry(&self) -> Option<Duration> {
        expiry_ms(&self.body).map(Duration::from_millis)
    }

    /// Its correlation id, target and headers.
    pub fn attributes(&self) -> Attributes {
        postcard::from_bytes(self.encoded_attributes()).unwrap_or_default()
    }

    /// The postcard encoding of its [`Attributes`], or nothing if it has none.
    pub fn encoded_attributes(&self) -> &[u8] {
        &self.body[attributes_range(&self.body).unwrap_or_default()]
    }

    /// The bytes to deliver.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.body[attributes_range(&self.body).unwrap_or_default().end..]
    }

    /// How long it had been queued when it was read.
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.age_ms)
    }

    /// How many times it has been backed out.
    pub fn backouts(&self) -> u32 {
        self.backouts
    }

    /// The bytes that the message takes of its queue's `max_bytes`.
    pub fn stored_size(&self) -> u64 {
        (self.body.len() + MESSAGE_OVERHEAD) as u64
    }
}

/// The `N` bytes at an offset, if there are that many.
#[inline]
pub fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Whether the bytes are long enough for the fields that their flags announce.
#[inline]
pub fn is_whole(body: &[u8]) -> bool {
    attributes_range(body).is_some()
}

/// A stored message's id.
#[inline]
pub fn id_of(body: &[u8]) -> MessageId {
    MessageId(u128::from_le_bytes(field(body, 0).unwrap_or_default()))
}

/// A stored message's expiry in milliseconds, if it has one.
#[inline]
pub fn expiry_ms(body: &[u8]) -> Option<u64> {
    if body.get(FLAGS_AT)? & HAS_EXPIRY == 0 {
        return None;
    }
    field(body, FIXED_SIZE).map(u64::from_le_bytes)
}

/// The correlation id of a laid-out message. It is the first of the attributes, so the others need not be read.
pub fn correlation_id_of(body: &[u8]) -> Option<&[u8]> {
    postcard::from_bytes(body.get(attributes_range(body)?)?).ok()?
}

/// Where the encoded attributes lie. The payload follows them.
#[inline]
fn attributes_range(body: &[u8]) -> Option<Range<usize>> {
    let flags = *body.get(FLAGS_AT)?;
    let at = FIXED_SIZE + if flags & HAS_EXPIRY == 0 { 0 } else { 8 };
    let range = match flags & HAS_ATTRIBUTES {
        0 => at..at,
        _ => at + 4..at + 4 + u32::from_le_bytes(field(body, at)?) as usize,
    };
    (range.end <= body.len()).then_some(range)
}
