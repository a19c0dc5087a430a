//! A message between queues: on its way in from a caller or a channel, or on its way to a dead-letter queue.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use towline_settings::Period;
use towline_store::{
    Attributes, Batch, CommitError, Content, Draft, MAX_PRIORITY, Message, MessageId, Messages, QueueId,
    Reason, Store, Transaction,
};

use crate::{DEAD_LETTER_QUEUE, SECRET_MARK};

/// What the headers that tell a dead letter's story start with.
pub const DEAD_LETTER_HEADER: &str = "dead-letter-";

/// A message that is on no queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parcel<'a> {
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

impl<'a> Parcel<'a> {
    /// One of priority 0, with no expiry and no attributes.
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

    /// A copy of a queued one, but for its expiry.
    pub fn of(message: &'a Message) -> Self {
        let parcel = Self::new(message.id(), message.event_time_us(), message.content(), message.payload());
        Self { priority: message.priority(), attributes: message.attributes(), ..parcel }
    }

    /// Adds it to `messages`.
    #[inline]
    pub fn add_to(&self, messages: &mut Messages) {
        let Self { id, event_time_us, content, priority, expiry, .. } = *self;
        let attributes = Some(&self.attributes).filter(|attributes| **attributes != Attributes::default());
        messages.push(&Draft { id, event_time_us, content, priority, expiry, attributes }, self.payload);
    }

    /// The same with where, when and why, and with no expiry.
    #[must_use]
    pub fn into_dead_letter(mut self, origin: &str, reason: &str) -> Self {
        let story =
            [("origin", origin.into()), ("time", Timestamp::now().to_string()), ("reason", reason.into())];
        self.attributes
            .headers
            .extend(story.map(|(name, value)| (format!("{DEAD_LETTER_HEADER}{name}"), value)));
        Self { expiry: None, ..self }
    }

    /// Takes `priority`, `expiry` and `correlation_id` from the headers, which is how a map or a plugin gives them.
    pub fn lift_headers(&mut self) -> Result<(), String> {
        for (name, value) in std::mem::take(&mut self.attributes.headers) {
            let problem = |problem: &str| format!("attribute `{name}`: {problem}");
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

    /// The reverse, for a destination that takes those as extended attributes.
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

/// Where and why a message is to be moved aside.
pub struct Removal<'a> {
    /// The transport or queue that it leaves.
    pub origin: &'a str,
    /// Its backout queue. If that is full, it goes to the dead-letter queue.
    pub backout_queue: &'a str,
    /// Why.
    pub reason: &'a str,
    /// Whether it has turned out to have a secret in it.
    pub is_secret: bool,
}

impl<'a> Removal<'a> {
    /// The messages as dead letters, and the first queue that has room for them.
    pub fn shelter(&self, store: &Store, messages: &[Message]) -> Option<(&'a str, Messages)> {
        let mut letters = Messages::default();
        for message in messages {
            let mut letter = Parcel::of(message).into_dead_letter(self.origin, self.reason);
            letter.attributes.headers.extend(self.is_secret.then(|| (SECRET_MARK.into(), String::new())));
            letter.add_to(&mut letters);
        }
        let has_room = |name: &&str| store.room(QueueId::of(name)).takes(&letters);
        [self.backout_queue, DEAD_LETTER_QUEUE].into_iter().find(has_room).map(|name| (name, letters))
    }

    /// Moves the messages, and gives the queue that took them.
    pub async fn carry_out(&self, store: &Store, batch: Batch) -> Result<&'a str, CommitError> {
        let full = || CommitError::QueueFull { queue: DEAD_LETTER_QUEUE.into() };
        let (name, letters) = self.shelter(store, batch.messages()).ok_or_else(full)?;
        let mut change = Transaction::default();
        change.remove(batch, Reason::DeadLettered).append(QueueId::of(name), Arc::new(letters));
        store.commit(change).await.map(|()| name)
    }
}
