//! A batch's messages, to and from the bytes that its segments carry.

use std::time::Duration;

use bytes::Buf;
use towline_connector::channel::Terms;
use towline_connector::{Attributes, BatchStamp, Content, Envelope, MAX_PRIORITY, Message, MessageId};
use towline_settings::MAX_TIME;

use super::ProtocolError;
use super::frame::{Control, SEGMENT_SIZE, write_segments};

/// The size of the fixed fields that come before a message's attributes and payload.
const HEAD_SIZE: u64 = 42;
/// Decoded attributes can take many times their encoded size.
const MAX_ATTRIBUTE_BYTES: usize = 1 << 20;
/// A batch holds no more than this, unless it is one message.
pub const MAX_BATCH_BYTES: u64 = 8 << 20;

/// What a message counts for against `max_message_length`.
pub fn message_length(message: &Message) -> u64 {
    (message.encoded_attributes().len() + message.payload().len()) as u64
}

/// True if the terms allow a batch of so many messages and bytes.
pub fn is_allowed(terms: Terms, messages: u32, bytes: u64) -> bool {
    let limit = if messages == 1 { terms.max_message_length + HEAD_SIZE } else { MAX_BATCH_BYTES };
    (1..=terms.batch_size).contains(&messages) && bytes <= limit
}

/// How many of the first messages make a batch that the terms allow.
pub fn count_allowed(terms: Terms, messages: &[Message]) -> usize {
    let mut bytes = 0;
    for (index, message) in messages.iter().enumerate() {
        let length = message_length(message);
        bytes += HEAD_SIZE + length;
        if message.encoded_attributes().len() > MAX_ATTRIBUTE_BYTES
            || length > terms.max_message_length
            || !is_allowed(terms, index as u32 + 1, bytes)
        {
            return index;
        }
    }
    messages.len()
}

/// The bytes of a batch's frames, and how many frames there are.
pub(super) fn encode(messages: &[Message], stamp: Option<BatchStamp>) -> (Vec<u8>, u64) {
    let bytes = messages.iter().map(|message| HEAD_SIZE + message_length(message)).sum();
    let mut content = Vec::with_capacity(bytes as usize);
    for message in messages {
        let attributes = message.encoded_attributes();
        let payload = message.payload();
        // 0 means no expiry, so a message that has just run out travels with 1 ms and expires on arrival.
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
    (frames, 1 + bytes.div_ceil(SEGMENT_SIZE as u64))
}

/// Takes the first message off what is left of a batch.
pub fn decode_next<'a>(rest: &mut &'a [u8], terms: Terms) -> Result<Envelope<'a>, ProtocolError> {
    const CUT_SHORT: ProtocolError = ProtocolError::Batch("a message is cut short");
    let mut head = rest.split_off(..HEAD_SIZE as usize).ok_or(CUT_SHORT)?;
    let id = MessageId(head.get_u128_le());
    let event_time_us = head.get_i64_le();
    let left_ms = head.get_u64_le();
    let priority = head.get_u8();
    let Some(content) = Content::from_number(head.get_u8()).filter(|_| priority <= MAX_PRIORITY) else {
        return Err(ProtocolError::Batch("a priority or a kind is unknown"));
    };
    let attributes_length = head.get_u32_le();
    let payload_length = head.get_u32_le();
    if u64::from(attributes_length) + u64::from(payload_length) > terms.max_message_length {
        return Err(ProtocolError::Batch("a message is longer than was agreed"));
    }
    let attributes = match rest.split_off(..attributes_length as usize).ok_or(CUT_SHORT)? {
        [] => Attributes::default(),
        encoded if encoded.len() > MAX_ATTRIBUTE_BYTES => {
            return Err(ProtocolError::Batch("attributes are too long"));
        }
        encoded => {
            postcard::from_bytes(encoded).or(Err(ProtocolError::Batch("attributes cannot be read")))?
        }
    };
    let payload = rest.split_off(..payload_length as usize).ok_or(CUT_SHORT)?;
    let expiry = (left_ms > 0).then(|| Duration::from_millis(left_ms).min(MAX_TIME));
    Ok(Envelope { id, event_time_us, content, priority, expiry, attributes, payload })
}
