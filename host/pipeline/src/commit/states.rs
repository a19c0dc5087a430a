//! Commits the state of each map with its events. Its `$sequence` is one of the store's values, and its keys are in a
//! [`StateQueue`].

use std::sync::Arc;

use towline_connector::Rejection;
use towline_store::{CommitError, QueueId, Store, Transaction};

use super::state_queue::{Blocks, StateQueue};
use crate::convert::{Converter, MapStates, Mapper, StoredKeys};

fn sequence_key(mapper: &Mapper) -> String {
    format!("map/{}/sequence", mapper.name)
}

impl Mapper {
    /// Makes the map go on from the sequence number that the store has.
    pub(crate) fn restore_sequence(&self, store: &Store) {
        // A state that is locked has been carried over by a reload, and so is up to date.
        if let Some(Ok(mut shared)) = self.state.as_ref().map(|state| state.try_lock()) {
            let stored = store.value(&sequence_key(self)).and_then(|value| value.try_into().ok());
            shared.state.restore_sequence(stored.map_or(0, u64::from_le_bytes));
        }
    }
}

impl MapStates {
    /// Waits until no other submission holds the states, and tells each the time and what its map's transports have lost.
    pub async fn lock(converter: &Converter, store: &Arc<Store>) -> Result<Self, Rejection> {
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
            if mapper.map.trigger.remembers() {
                shared = StateQueue::make_ready(mapper, shared, store).await?;
                let ledgers = mapper.transports.iter().map(|transport| {
                    let ledger = store.status(QueueId::of(&transport.name)).ledger;
                    (transport.name.as_str(), ledger.accepted, ledger.queued, ledger.delivered)
                });
                shared.state.observe(store.time(), ledgers);
            } else if shared.keys != StoredKeys::Unread {
                shared.forget_keys();
            }
            held.push((index, shared));
        }
        Ok(Self(held))
    }

    /// Adds each map's last sequence number, and the changes to its keys, to a transaction.
    pub(super) fn add_to(&self, converter: &Converter, transaction: &mut Transaction) {
        self.add_sequences_to(converter, transaction);
        for (index, shared) in &self.0 {
            let mut blocks = Blocks::default();
            shared.state.write_changes(|block| blocks.push(block));
            blocks.add_to(transaction, &converter.mappers[*index]);
        }
    }

    /// Whether any key has changed.
    pub(super) fn has_changes(&self) -> bool {
        self.0.iter().any(|(_, shared)| shared.state.changes_memory() > 0)
    }

    /// Syncs that the events so far may or may not be delivered. See [`towline_mapping::MapState::keep_in_doubt`].
    pub(super) async fn sync_in_doubt(
        &mut self,
        converter: &Converter,
        store: &Store,
    ) -> Result<(), CommitError> {
        let mut transaction = Transaction::default();
        self.add_sequences_to(converter, &mut transaction);
        let mut needs_sync = false;
        for (index, shared) in &mut self.0 {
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
        for (_, shared) in &mut self.0 {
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

    fn add_sequences_to(&self, converter: &Converter, transaction: &mut Transaction) {
        for (index, shared) in self.0.iter().filter(|(_, shared)| shared.state.sequence() > 0) {
            let key = sequence_key(&converter.mappers[*index]);
            transaction.set(key, Some(shared.state.sequence().to_le_bytes().into()));
        }
    }
}
