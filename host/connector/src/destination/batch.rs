//! The messages of one send, and the outcome of each.

use std::time::Duration;

use towline_message::Message;

use crate::{BatchMark, Status};

/// The messages of one send.
///
/// A link that hears about each message by itself calls [`Self::confirm`] as the answers come. If the send then fails or
/// times out, the node leaves those messages out of the next attempt.
pub struct Batch<'a> {
    messages: &'a [Message],
    confirmed: Vec<usize>,
    /// Identifies the batch. A destination with [`crate::ExactlyOnce`] commits it along with the messages.
    pub mark: &'a BatchMark,
    /// How long the node will wait for the send, for a link that passes a limit on to its server.
    pub time_limit: Duration,
}

impl<'a> Batch<'a> {
    /// A batch with nothing confirmed yet.
    pub fn new(messages: &'a [Message], mark: &'a BatchMark, time_limit: Duration) -> Self {
        Self { messages, confirmed: Vec::new(), mark, time_limit }
    }

    /// The messages, in the order in which they must arrive. There is at least one.
    pub fn messages(&self) -> &'a [Message] {
        self.messages
    }

    /// Records that the destination has the message at this index, whatever becomes of the others.
    pub fn confirm(&mut self, index: usize) {
        self.confirmed.push(index);
    }

    /// The messages that were passed to [`Self::confirm`].
    pub fn confirmed(&self) -> impl Iterator<Item = &'a Message> {
        self.confirmed.iter().filter_map(|index| self.messages.get(*index))
    }
}

/// What a destination said when it confirmed a batch. The mapping log shows it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Confirmation {
    /// The answer, in a few words.
    pub detail: String,
    /// Its status code, if the protocol has those. It is shown alone where `detail` could repeat a secret.
    pub status: Option<Status>,
}

impl Confirmation {
    /// A confirmation with no status code.
    pub fn new(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), status: None }
    }
}
