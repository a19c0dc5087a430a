//! A message between queues: on its way in from a caller or a channel, or on its way to a dead-letter queue.

use std::time::Duration;

use jiff::Timestamp;
use towline_message::{Attributes, Content, Draft, MAX_PRIORITY, Message, MessageId, Messages};
use towline_settings::Period;

use crate::Unfit;

/// The queue that takes what nothing else will. It exists without being declared.
pub const DEAD_LETTER_QUEUE: &str = "DEAD.LETTER";
/// The prefix of the headers that say where, when and why a message became a dead letter.
pub const DEAD_LETTER_HEADER: &str = "dead-letter-";

/// A payload with its message fields, while it is on no queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// Its id, which it keeps from queue to queue and from node to node.
    pub id: MessageId,
    /// When its event happened, in microseconds since 1970.
    pub event_time_us: i64,
    /// What its payload is.
    pub content: Content,
    /// From 0 to 9.
    pub priority: u8,
    /// How long it has left.
    pub expiry: Option<Duration>,
    /// Its correlation id, target and headers.
    pub attributes: Attributes,
    /// The bytes to deliver.
    pub payload: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// A message of priority 0, with no expiry and no attributes.
    #[inline]
    pub fn new(id: MessageId, event_time_us: i64, content: Content, payload: &'a [u8]) -> Self {
        Self {
            id,
            event_time_us,
            content,
            priority: 0,
            expiry: None,
            attributes: Attributes::default(),
            payload,
        }
    }

    /// A copy of a queued message, without its expiry.
    pub fn of(message: &'a Message) -> Self {
        let envelope = Self::new(message.id(), message.event_time_us(), message.content(), message.payload());
        Self { priority: message.priority(), attributes: message.attributes(), ..envelope }
    }

    /// Adds it to `messages`.
    #[inline]
    pub fn add_to(&self, messages: &mut Messages) {
        let Self { id, event_time_us, content, priority, expiry, .. } = *self;
        let attributes = Some(&self.attributes).filter(|attributes| **attributes != Attributes::default());
        messages.push(&Draft { id, event_time_us, content, priority, expiry, attributes }, self.payload);
    }

    /// Adds the headers that say where, when and why it became a dead letter, and removes its expiry.
    #[must_use]
    pub fn into_dead_letter(mut self, origin: &str, reason: &str) -> Self {
        let facts =
            [("origin", origin.into()), ("time", Timestamp::now().to_string()), ("reason", reason.into())];
        self.attributes
            .headers
            .extend(facts.map(|(name, value)| (format!("{DEAD_LETTER_HEADER}{name}"), value)));
        Self { expiry: None, ..self }
    }

    /// Takes `priority`, `expiry` and `correlation_id` from the headers, which is how a map or a plugin gives them.
    pub fn lift_headers(&mut self) -> Result<(), Unfit> {
        for (name, value) in std::mem::take(&mut self.attributes.headers) {
            let problem = |problem: &str| Unfit::new(format!("attribute `{name}`: {problem}"));
            match name.as_str() {
                "priority" => {
                    let priority = value.parse().ok().filter(|priority| *priority <= MAX_PRIORITY);
                    self.priority = priority.ok_or_else(|| problem("expected a number from 0 to 9"))?;
                }
                "expiry" if value == "unlimited" => self.expiry = None,
                "expiry" => self.expiry = Period::try_from(value).map_err(problem)?.unless_zero(),
                "correlation_id" => self.attributes.correlation_id = Some(value.into()),
                _ => self.attributes.headers.push((name, value)),
            }
        }
        Ok(())
    }

    /// Puts `priority`, `expiry` and `correlation_id` into the headers, for a destination that takes them as attributes.
    pub fn lower_to_headers(&mut self) {
        let fields = [
            ("priority", (self.priority > 0).then(|| self.priority.to_string())),
            ("expiry", self.expiry.map(|expiry| Period(expiry).to_string())),
            (
                "correlation_id",
                self.attributes.correlation_id.as_ref().map(|id| String::from_utf8_lossy(id).into()),
            ),
        ];
        self.attributes
            .headers
            .extend(fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    }
}
