//! Remembers which messages of a failed batch were confirmed, so that they are left out when it is sent again.

use std::collections::HashSet;

use parking_lot::Mutex;
use towline_connector::{Message, MessageId};

/// The ids of messages that leave the queue in another way would pile up. Forgetting them only costs duplicates.
const MAX_IDS: usize = 100_000;

#[derive(Default)]
pub(super) struct ConfirmedIds(Mutex<HashSet<MessageId>>);

impl ConfirmedIds {
    /// The indexes of the messages that still have to go, or `None` if all of them do.
    pub fn unconfirmed(&self, messages: &[Message]) -> Option<Vec<usize>> {
        let ids = self.0.lock();
        if ids.is_empty() {
            return None;
        }
        let indexes =
            Vec::from_iter((0..messages.len()).filter(|index| !ids.contains(&messages[*index].id())));
        (indexes.len() < messages.len()).then_some(indexes)
    }

    pub fn remember<'a>(&self, messages: impl Iterator<Item = &'a Message>) {
        let mut ids = self.0.lock();
        if ids.len() > MAX_IDS {
            ids.clear();
        }
        ids.extend(messages.map(Message::id));
    }

    pub fn forget(&self, messages: &[Message]) {
        let mut ids = self.0.lock();
        for message in messages {
            ids.remove(&message.id());
        }
    }
}
