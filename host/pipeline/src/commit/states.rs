//! Commits the state of each map with its events. Its numbers are among the store's values, and its keys are in a
//! [`StateQueue`].

use std::sync::Arc;

use towline_connector::Rejection;
use towline_mapping::Numbers;
use towline_store::{CommitError, QueueId, Receipt, Store, Transaction};

use super::state_queue::{Blocks, StateQueue};
use crate::convert::{Converter, MapStates, Mapper, SharedState, StoredKeys, Turn};

/// The store's key for a map's `sequence` or `ordinal`.
fn number_key(mapper: &Mapper, name: &str) -> String {
    ["map/", &mapper.name, "/", name].concat()
}

impl Mapper {
    /// Makes the map go on from the numbers that the store has.
    pub(crate) fn restore_numbers(&self, store: &Store) {
        // A state that is locked has been carried over by a reload, and so is up to date.
        if let Some(Ok(mut shared)) = self.state.as_ref().map(|state| state.try_lock()) {
            let stored = |name| store.value(&number_key(self, name)).and_then(|value| value.try_into().ok());
            let [sequence, ordinal] =
                ["sequence", "ordinal"].map(|name| stored(name).map_or(0, u64::from_le_bytes));
            shared.state.restore(Numbers { sequence, ordinal });
        }
    }
}

impl MapStates {
    /// Waits until no other submission holds the states, and tells each the time and what its map's transports have lost.
    pub async fn lock(converter: &Converter, store: &Arc<Store>, turn: Turn) -> Result<Self, Rejection> {
        let mut wanted = Vec::new();
        for (index, mapper) in converter.mappers.iter().enumerate() {
            wanted.extend(mapper.state.as_ref().map(|state| (index, mapper, state)));
        }
        // Routers share maps, so all submissions must lock them in one order.
        wanted.sort_by_key(|&(_, mapper, _)| &mapper.name);
        let mut held = Vec::new();
        for (index, mapper, state) in wanted {
            let mut shared = state.clone().lock_owned().await;
            shared.state.roll_back();
            let is_ready = !mapper.map.trigger.remembers() || StateQueue::is_ready(mapper, &shared, store);
            if turn == Turn::Whole || !is_ready || shared.unsynced.chain.is_broken() {
                let SharedState { state, unsynced, .. } = &mut *shared;
                unsynced.settle(state, store).await;
            }
            if !is_ready {
                shared = StateQueue::make_ready(mapper, shared, store).await?;
            }
            // The chain is looked at before the ledgers, so that a commit in between cannot be missed by both.
            let is_behind = shared.unsynced.has_changes_sent();
            if mapper.map.trigger.remembers() {
                let ledgers = mapper.transports.iter().map(|transport| {
                    let ledger = store.status(QueueId::of(&transport.name)).ledger;
                    (transport.name.as_str(), ledger.accepted, ledger.queued, ledger.delivered)
                });
                shared.state.observe(store.time(), ledgers, is_behind);
            } else if shared.keys != StoredKeys::Unread {
                shared.forget_keys();
            }
            held.push((index, shared));
        }
        Ok(Self { locked: held, turn })
    }

    /// Ends a short turn, by offering the store a transaction that has the states' changes.
    pub(super) fn offer_and_release(&mut self, mut transaction: Transaction, store: &Store) -> Receipt {
        for (_, shared) in &mut self.locked {
            let SharedState { state, unsynced, .. } = &mut **shared;
            transaction.follow(unsynced.chain.clone());
            unsynced.add(state);
        }
        let receipt = store.commit(transaction);
        self.locked.clear();
        receipt
    }

    /// Adds each map's last numbers, and the changes to its keys, to a transaction.
    pub(super) fn add_to(&self, converter: &Converter, transaction: &mut Transaction) {
        self.add_numbers_to(converter, transaction);
        for (index, shared) in &self.locked {
            let mut blocks = Blocks::default();
            shared.state.write_changes(|block| blocks.push(block));
            blocks.add_to(transaction, &converter.mappers[*index]);
        }
    }

    /// Whether any key has changed.
    pub(super) fn has_changes(&self) -> bool {
        self.locked.iter().any(|(_, shared)| shared.state.changes_memory() > 0)
    }

    /// Syncs that the events so far may or may not be delivered. See [`towline_mapping::MapState::keep_in_doubt`].
    pub(super) async fn sync_in_doubt(
        &mut self,
        converter: &Converter,
        store: &Store,
    ) -> Result<(), CommitError> {
        let mut transaction = Transaction::default();
        self.add_numbers_to(converter, &mut transaction);
        let mut needs_sync = false;
        for (index, shared) in &mut self.locked {
            let mut blocks = Blocks::default();
            needs_sync |= shared.state.keep_in_doubt(|block| blocks.push(block));
            needs_sync |= !blocks.is_empty();
            blocks.add_to(&mut transaction, &converter.mappers[*index]);
        }
        if needs_sync { store.commit(transaction).await } else { Ok(()) }
    }

    /// Keeps the changes of events that have been delivered, and commits a transaction that has those changes.
    /// If that fails, the maps store all of their keys before they take another event.
    pub(super) async fn keep_delivered(&mut self, transaction: Transaction, store: &Store) {
        let mut changed = Vec::new();
        for (_, shared) in &mut self.locked {
            let has_changes = shared.state.changes_memory() > 0;
            shared.state.keep();
            if has_changes {
                // The caller may hang up before the outcome is known.
                shared.keys = StoredKeys::Stale;
                changed.push(shared);
            }
        }
        if store.commit(transaction).await.is_ok() {
            for shared in changed {
                shared.keys = StoredKeys::Same;
            }
        }
    }

    fn add_numbers_to(&self, converter: &Converter, transaction: &mut Transaction) {
        for (index, shared) in &self.locked {
            let Numbers { sequence, ordinal } = shared.state.numbers();
            for (name, number) in
                [("sequence", sequence), ("ordinal", ordinal)].into_iter().filter(|(_, number)| *number > 0)
            {
                transaction
                    .set(number_key(&converter.mappers[*index], name), Some(number.to_le_bytes().into()));
            }
        }
    }
}
