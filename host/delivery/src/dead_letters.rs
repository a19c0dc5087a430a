//! Moves messages from their queue to its backout queue, or to the dead-letter queue.

use std::sync::Arc;

use towline_connector::pattern::SECRET_MARK;
use towline_connector::{DEAD_LETTER_QUEUE, Envelope};
use towline_mapping_log::MappingLogs;
use towline_store::{Batch, CommitError, Message, Messages, QueueId, Reason, Store, Transaction};

/// Where messages are to be moved, and why.
pub struct DeadLetterMove<'a> {
    /// The transport or queue that they leave.
    pub origin: &'a str,
    /// Its backout queue. If that is full, they go to the dead-letter queue.
    pub backout_queue: &'a str,
    /// Why they are moved.
    pub reason: &'a str,
    /// True if they have turned out to hold a secret.
    pub is_secret: bool,
    /// The logs, for a queue that logs what is put on it.
    pub logs: Option<&'a MappingLogs>,
}

impl<'a> DeadLetterMove<'a> {
    /// Gives the first queue that has room for the messages, and the messages as dead letters.
    pub fn prepare(&self, store: &Store, messages: &[Message]) -> Option<(&'a str, Messages)> {
        let mut letters = Messages::default();
        for message in messages {
            let mut letter = Envelope::of(message).into_dead_letter(self.origin, self.reason);
            if self.is_secret {
                letter.attributes.headers.push((SECRET_MARK.into(), String::new()));
            }
            letter.add_to(&mut letters);
        }
        let has_room = |name: &&str| store.room(QueueId::of(name)).takes(&letters);
        [self.backout_queue, DEAD_LETTER_QUEUE].into_iter().find(has_room).map(|name| (name, letters))
    }

    /// Moves the messages in one commit, and gives the queue that took them.
    pub async fn commit(&self, store: &Store, batch: Batch) -> Result<&'a str, CommitError> {
        let full = || CommitError::QueueFull { queue: DEAD_LETTER_QUEUE.into() };
        let (name, letters) = self.prepare(store, batch.messages()).ok_or_else(full)?;
        let letters = Arc::new(letters);
        let mut change = Transaction::default();
        change.remove(batch, Reason::DeadLettered).append(QueueId::of(name), letters.clone());
        store.commit(change).await?;
        if let Some(logs) = self.logs {
            logs.record_put(QueueId::of(name), &letters);
        }
        Ok(name)
    }
}
