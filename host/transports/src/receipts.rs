//! A broker answers each message of a batch by itself, but an outcome covers the whole batch. This remembers
//! which of a failed batch's messages were confirmed, so that they are passed over when it goes again.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_store::{Message, MessageId};

/// Those of messages that have left the queue in another way would pile up. Forgetting only costs duplicates.
const MAX_RECEIPTS: usize = 100_000;

#[derive(Clone, Default)]
pub(crate) struct Receipts(Arc<Mutex<HashSet<MessageId>>>);

/// One attempt at a batch. What it has had confirmed is remembered when it is dropped, as at a timeout.
pub(crate) struct Tally<'a> {
    receipts: Receipts,
    batch: &'a [Message],
    /// The messages that still have to go.
    pub due: Vec<&'a Message>,
    confirmed: Vec<MessageId>,
}

impl Receipts {
    pub fn begin<'a>(&self, batch: &'a [Message]) -> Tally<'a> {
        let known = self.0.lock();
        let due = batch.iter().filter(|message| !known.contains(&message.id())).collect();
        Tally { receipts: self.clone(), batch, due, confirmed: Vec::new() }
    }
}

impl Tally<'_> {
    /// Says in a failure that it began with the message at this index of `due`.
    #[cfg(any(feature = "amqp", feature = "kafka", feature = "mqtt"))]
    pub fn blame(&self, index: usize, failure: crate::Failure) -> crate::Failure {
        let before = self.batch.iter().take_while(|message| message.id() != self.due[index].id()).count();
        crate::Failure { shortfall: Some(crate::Shortfall::Now(before)), ..failure }
    }

    /// Notes that the broker has the message at this index of `due`.
    pub fn confirm(&mut self, index: usize) {
        self.confirmed.push(self.due[index].id());
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        let mut known = self.receipts.0.lock();
        if self.confirmed.len() < self.due.len() {
            if known.len() > MAX_RECEIPTS {
                known.clear();
            }
            known.extend(&self.confirmed);
        } else if self.due.len() < self.batch.len() {
            self.batch.iter().for_each(|message| _ = known.remove(&message.id()));
        }
    }
}
