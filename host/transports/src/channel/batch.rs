//! A batch's messages, to and from the bytes that its segments carry.

use std::time::Duration;

use bytes::Buf;
use towline_settings::MAX_TIME;
use towline_store::{Attributes, Content, MAX_PRIORITY, Message, MessageId};

use super::frame::{Breach, Control, SEGMENT_SIZE, Terms, write_segments};
use crate::{Parcel, Stamp};

/// What comes before a message's attributes and payload.
const HEAD_SIZE: u64 = 42;
/// Decoded attributes can take many times their encoded size.
const MAX_ATTRIBUTE_BYTES: usize = 1 << 20;
/// A batch holds no more than this, unless it is one message.
pub(super) const MAX_BATCH_BYTES: u64 = 8 << 20;

/// What a message counts for against `max_message_length`.
pub(super) fn length(message: &Message) -> u64 {
    (message.encoded_attributes().len() + message.payload().len()) as u64
}

/// Whether the terms allow a batch of so many messages and bytes.
pub(super) fn is_allowed(terms: Terms, messages: u32, bytes: u64) -> bool {
    let limit = if messages == 1 { terms.max_message_length + HEAD_SIZE } else { MAX_BATCH_BYTES };
    (1..=terms.batch_size).contains(&messages) && bytes <= limit
}

/// How many of the first messages make a batch that the terms allow.
pub(super) fn fitting(terms: Terms, messages: &[Message]) -> usize {
    let (mut count, mut bytes) = (0, 0);
    let fits = |message: &&Message| {
        (count, bytes) = (count + 1, bytes + HEAD_SIZE + length(message));
        let has_usable_attributes = message.encoded_attributes().len() <= MAX_ATTRIBUTE_BYTES;
        has_usable_attributes
            && length(message) <= terms.max_message_length
            && is_allowed(terms, count, bytes)
    };
    messages.iter().take_while(fits).count()
}

/// The frames of a batch, and how many of them are segments.
pub(super) fn encode(messages: &[Message], stamp: Option<Stamp>) -> (Vec<u8>, u64) {
    let bytes = messages.iter().map(|message| HEAD_SIZE + length(message)).sum();
    let mut content = Vec::with_capacity(bytes as usize);
    for message in messages {
        let (attributes, payload) = (message.encoded_attributes(), message.payload());
        // One that has just run out still travels, and expires on arrival.
        let left_ms =
            message.expiry().map_or(0, |expiry| expiry.saturating_sub(message.age()).as_millis().max(1));
        content.extend_from_slice(&message.id().0.to_le_bytes());
        content.extend_from_slice(&message.event_time_us().to_le_bytes());
        content.extend_from_slice(&(left_ms as u64).to_le_bytes());
        content.extend_from_slice(&[message.priority(), message.content() as u8]);
        content.extend_from_slice(&(attributes.len() as u32).to_le_bytes());
        content.extend_from_slice(&(payload.len() as u32).to_le_bytes());
        content.extend_from_slice(attributes);
        content.extend_from_slice(payload);
    }
    let mut frames = Vec::new();
    Control::Batch { stamp, messages: messages.len() as u32, bytes }.write(&mut frames);
    write_segments(&content, &mut frames);
    (frames, bytes.div_ceil(SEGMENT_SIZE as u64))
}

/// Takes the first message off a batch's content.
pub(super) fn decode_one<'a>(content: &mut &'a [u8], terms: Terms) -> Result<Parcel<'a>, Breach> {
    const CUT_SHORT: Breach = Breach::Batch("a message is cut short");
    let mut head = content.split_off(..HEAD_SIZE as usize).ok_or(CUT_SHORT)?;
    let (id, event_time_us, left_ms) = (MessageId(head.get_u128_le()), head.get_i64_le(), head.get_u64_le());
    let (priority, kind) = (head.get_u8(), Content::from_number(head.get_u8()));
    let kind =
        kind.filter(|_| priority <= MAX_PRIORITY).ok_or(Breach::Batch("a priority or a kind is unknown"))?;
    let (attributes, payload) = (head.get_u32_le(), head.get_u32_le());
    if u64::from(attributes) + u64::from(payload) > terms.max_message_length {
        return Err(Breach::Batch("a message is longer than was agreed"));
    }
    let attributes = match content.split_off(..attributes as usize).ok_or(CUT_SHORT)? {
        [] => Attributes::default(),
        encoded if encoded.len() > MAX_ATTRIBUTE_BYTES => {
            return Err(Breach::Batch("attributes are too long"));
        }
        encoded => postcard::from_bytes(encoded).or(Err(Breach::Batch("attributes cannot be read")))?,
    };
    let payload = content.split_off(..payload as usize).ok_or(CUT_SHORT)?;
    let expiry = (left_ms > 0).then(|| Duration::from_millis(left_ms).min(MAX_TIME));
    Ok(Parcel { id, event_time_us, content: kind, priority, expiry, attributes, payload })
}
