//! The messages of a listener's open unit of work, as records for the node.

use std::collections::VecDeque;

use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{Content, IdempotencyKey, Metadata, Received, Record, Unfit};

use crate::call::MqMessage;
use crate::decode::{Decoded, decode};
use crate::metadata::describe;
use crate::repeats::Mark;
use crate::subscription::Input;
use crate::text::{declare_utf8, map_as_json};

/// A message that is not yet stored.
pub(crate) struct Waiting {
    pub message: MqMessage,
    pub mark: Mark,
    /// True if it is a request that the listener answers.
    pub is_answered: bool,
    pub was_rejected: bool,
    /// True if it has gone to another queue, within the unit of work.
    pub is_moved: bool,
}

impl Waiting {
    /// Whether it is passed over if it comes again. A backout undoes a move and a reply, so those must be made again.
    pub fn is_done_once_stored(&self) -> bool {
        !self.is_moved && !self.is_answered
    }

    fn record(&self, Input { queue, is_for_map, .. }: &Input) -> Result<Record, Unfit> {
        let Decoded { mut payload, content, details } = decode(&self.message)?;
        let mut headers =
            Vec::from_iter(details.properties.iter().map(|each| (each.name.clone(), each.value.clone())));
        if content == Content::Text {
            let is_map_message = *is_for_map && details.class.as_deref() == Some("map");
            let kind = if is_map_message { "application/json" } else { "text/plain" };
            headers.push((CONTENT_TYPE.into(), format!("{kind}; charset=utf-8")));
            payload = if is_map_message {
                map_as_json(&payload)
                    .ok_or_else(|| Unfit::new("it is a JMS map message whose text is malformed"))?
            } else {
                declare_utf8(payload)
            };
        }
        // With a key, a request that comes again gets the same answer and is not carried out twice.
        let key = (self.is_answered && self.mark.is_unique).then(|| IdempotencyKey {
            bytes: self.mark.fingerprint.to_be_bytes().into(),
            is_first_delivery: self.message.descriptor.backout_count == 0,
        });
        let (queue, descriptor) = (queue.clone(), self.message.descriptor.clone());
        let metadata = Metadata::on_demand("wmq", move || describe(queue.as_deref(), &descriptor, &details));
        Ok(Record {
            content,
            headers,
            metadata,
            key,
            was_rejected: self.was_rejected,
            ..Record::new(payload)
        })
    }
}

/// Decodes the first messages, up to one that cannot be decoded. That one comes alone, in its turn.
pub(crate) fn read(waiting: &VecDeque<Waiting>, input: &Input) -> Received {
    let mut records = Vec::new();
    for each in waiting {
        match each.record(input) {
            Ok(record) => records.push(record),
            Err(unfit) if records.is_empty() => {
                let record =
                    Record { was_rejected: each.was_rejected, ..Record::new(each.message.body.clone()) };
                return Received::Undecodable { record, reason: unfit.to_string() };
            }
            Err(_) => break,
        }
    }
    Received::Records(records)
}
