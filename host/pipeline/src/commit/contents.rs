//! What goes into one commit, and what must follow its sync.

use std::sync::Arc;

use towline_connector::{Accepted, Position};
use towline_store::{IdRun, Messages, QueueId, Receipt, Store, Transaction};

use super::keys::{Outcome, Reservation};
use super::{FileProgress, MemoryLease, QueueWrite};
use crate::convert::{MapStates, Turn};
use crate::routing::RoutedMap;

/// A submission that is ready to be stored. Dropping it leaves no trace.
#[derive(Default)]
pub struct Commit {
    /// What the sender is told once it is synced.
    pub accepted: Accepted,
    pub(super) writes: Vec<QueueWrite<Arc<Messages>>>,
    /// The store's values that it sets or removes, such as a source's position.
    pub(super) values: Vec<(String, Option<Vec<u8>>)>,
    /// What its maps did, unless its messages came ready-made.
    pub(crate) map_effects: Option<MapEffects>,
    pub(crate) key: Option<Reservation>,
    /// Each record's share of the commit, if a map has made that.
    pub(crate) shares: Vec<Share>,
    /// True if each of those records has a caller of its own.
    pub(crate) is_group: bool,
    /// Where its events lie in their file, if they are a chunk of one.
    pub(crate) file: Option<FileProgress>,
    /// Its share of the node's memory, which it holds until it is committed or rejected.
    pub(crate) memory: Option<MemoryLease>,
    /// See [`towline_connector::Submission::will_retry`].
    pub(crate) will_retry: bool,
}

/// One record's part in a commit.
#[derive(Default)]
pub(crate) struct Share {
    /// What the record's sender is told, in a group.
    pub accepted: Accepted,
    /// The record's idempotency key, in a group whose members have their own.
    pub key: Option<Reservation>,
}

/// What mapping a submission has done, beside making messages.
pub(crate) struct MapEffects {
    pub map: Arc<RoutedMap>,
    /// How many events each of the converter's maps has filtered out. Later maps that filtered none may be missing.
    pub filtered: Vec<u64>,
    /// The source of each message that is to be delivered directly.
    pub sources: Vec<MessageSource>,
    pub states: MapStates,
}

/// The indexes of the map and the event that made a message.
pub(crate) struct MessageSource {
    pub mapper: usize,
    pub event: usize,
}

/// The store's key for a source's position.
pub fn position_key(key: &str) -> String {
    format!("position/{key}")
}

/// The store's key for the count of a map's `failed` or `filtered` events.
pub(crate) fn map_counter(map: &str, what: &str) -> String {
    format!("map/{map}/{what}")
}

impl Commit {
    /// A commit of these messages.
    pub fn of(writes: impl IntoIterator<Item = QueueWrite>) -> Self {
        Self { writes: writes.into_iter().map(QueueWrite::share).collect(), ..Self::default() }
    }

    /// True if any of its messages is for a transport with store and forward off.
    pub fn is_direct(&self) -> bool {
        self.writes.iter().any(|write| !write.is_stored() && !write.messages.is_empty())
    }

    /// The ids of its messages.
    pub fn ids(&self) -> impl Iterator<Item = IdRun> {
        self.writes.iter().flat_map(|write| write.messages.ids().0)
    }

    /// True if it has a write for this queue.
    pub fn writes_to(&self, queue: QueueId) -> bool {
        self.writes.iter().any(|write| write.queue == queue)
    }

    /// Makes it store a source's position. Every position reaches the store this way.
    pub(crate) fn at(mut self, position: Option<Position>) -> Self {
        if let Some(Position { key, value }) = position {
            self.set(position_key(&key), Some(value));
        }
        self
    }

    /// Makes it set one of the store's values, or with `None` remove it.
    pub(crate) fn set(&mut self, key: String, value: Option<Vec<u8>>) {
        self.values.push((key, value));
    }

    /// The memory that its messages and log lines take.
    pub(super) fn size(&self) -> usize {
        self.writes.iter().map(|write| write.messages.stored_size() as usize + write.log_size()).sum()
    }

    /// True if it is known to come again after being turned away for now. A file goes on from where it stopped.
    pub(super) fn comes_again(&self) -> bool {
        self.will_retry || self.file.is_some()
    }

    /// Adds all that is to be stored. `outcome` is what a retry with the same key will be told.
    pub(super) fn add_to(&self, transaction: &mut Transaction, outcome: &Outcome) {
        for write in self.writes.iter().filter(|write| write.is_stored()) {
            transaction.append(write.queue, write.messages.clone());
        }
        if let Some(MapEffects { map, filtered, states, .. }) = &self.map_effects {
            for (mapper, count) in map.converter.mappers.iter().zip(filtered).filter(|(_, count)| **count > 0)
            {
                transaction.add(map_counter(&mapper.name, "filtered"), *count);
            }
            states.add_to(&map.converter, transaction);
        }
        for (key, value) in &self.values {
            transaction.set(key, value.clone());
        }
        if let Some(key) = &self.key {
            key.add_to(transaction, outcome);
        }
        for (key, outcome) in self.keyed_shares() {
            key.add_to(transaction, &outcome);
        }
        if let Some(file) = &self.file {
            file.add_to(transaction);
        }
        if self.is_group {
            transaction.on_behalf_of(self.shares.len());
        }
    }

    fn keyed_shares(&self) -> impl Iterator<Item = (&Reservation, Outcome)> {
        self.shares.iter().filter_map(|share| Some((share.key.as_ref()?, share.accepted.clone().into())))
    }

    /// Offers the store a transaction to which it has been added.
    pub(super) fn offer(&mut self, mut transaction: Transaction, store: &Store) -> Receipt {
        let Some(MapEffects { states, .. }) =
            self.map_effects.as_mut().filter(|effects| effects.states.turn == Turn::Short)
        else {
            return store.commit(transaction);
        };
        // A replay needs the log in the order in which the map saw the events, and callers wake in any order.
        let logged = Vec::from_iter(self.writes.iter_mut().filter_map(QueueWrite::take_lines));
        if !logged.is_empty() {
            transaction.then(move || logged.iter().for_each(|(log, lines)| log.write(lines)));
        }
        states.offer_and_release(transaction, store)
    }

    /// Does what may happen only once it is synced.
    pub(super) fn after_sync(&mut self) {
        self.write_logs();
        if let Some(effects) = &mut self.map_effects {
            effects.states.keep();
            effects.map.streak.end();
        }
        if let Some(key) = &self.key {
            key.remember(self.accepted.clone().into());
        }
        for (key, outcome) in self.keyed_shares() {
            key.remember(outcome);
        }
    }

    pub(super) fn write_logs(&self) {
        for write in &self.writes {
            write.write_log();
        }
    }

    /// Counts its messages as `refused` in their queues' ledgers.
    pub(super) fn count_rejected(&self, store: &Store) {
        let mut transaction = Transaction::default();
        for write in &self.writes {
            transaction.count_refused(write.queue, write.messages.len() as u64);
        }
        store.commit_later(transaction);
    }

    /// The same for a rejection that will pass. That does not count if the submission comes again.
    pub(super) fn count_rejected_for_now(&self, store: &Store) {
        if !self.comes_again() {
            self.count_rejected(store);
        }
    }
}
