//! What maps remember between events, for `$sequence` and `on_change`.
//!
//! A submission locks that state from its first event until its commit. Sequence numbers therefore follow the order of
//! the queue, and a rejected submission leaves no trace.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};
use towline_mapping::MapState;
use towline_store::{QueueId, Store, Transaction};

use super::{Converter, Mapper};

/// The locked states of a converter's maps, each with its map's index. Most maps have none.
#[derive(Default)]
pub(crate) struct MapStates(Vec<(usize, OwnedMutexGuard<MapState>)>);

fn sequence_key(mapper: &Mapper) -> String {
    format!("map/{}/sequence", mapper.name)
}

impl Mapper {
    /// Makes the map go on from the sequence number that the store has.
    pub(crate) fn restore_sequence(&self, store: &Store) {
        let stored = store.value(&sequence_key(self)).and_then(|value| value.try_into().ok());
        let stored = stored.map_or(0, u64::from_le_bytes);
        // A state that is locked has been carried over by a reload, and so is up to date.
        if let Some(Ok(mut state)) = self.state.as_ref().map(|state| state.try_lock())
            && state.sequence() < stored
        {
            *state = MapState::new(stored);
        }
    }
}

impl MapStates {
    /// Waits until no other submission holds the states, and tells each what its map's transports have lost.
    pub async fn lock(converter: &Converter, store: &Store) -> Self {
        let mut wanted = Vec::new();
        for (index, mapper) in converter.mappers.iter().enumerate() {
            wanted.extend(mapper.state.as_ref().map(|state| (index, mapper, state)));
        }
        // Routers share maps, so all submissions must lock them in one order.
        wanted.sort_by_key(|&(_, mapper, _)| &mapper.name);
        let mut held = Vec::new();
        for (index, mapper, state) in wanted {
            let mut state = state.clone().lock_owned().await;
            state.roll_back();
            if mapper.map.trigger.remembers() {
                state.observe(mapper.transports.iter().map(|transport| {
                    let ledger = store.status(QueueId::of(&transport.name)).ledger;
                    (ledger.accepted, ledger.queued, ledger.delivered)
                }));
            }
            held.push((index, state));
        }
        Self(held)
    }

    /// Fresh states, which leave those of the maps themselves alone.
    pub(super) fn blank(converter: &Converter) -> Self {
        let stateful = converter.mappers.iter().enumerate().filter(|(_, mapper)| mapper.state.is_some());
        let fresh = || Arc::new(Mutex::default()).try_lock_owned().ok();
        Self(stateful.filter_map(|(index, _)| Some((index, fresh()?))).collect())
    }

    pub(super) fn of(&mut self, mapper: usize) -> Option<&mut MapState> {
        self.0.iter_mut().find(|(index, _)| *index == mapper).map(|(_, state)| &mut **state)
    }

    /// Notes that the events so far have been accepted.
    pub fn keep(&mut self) {
        for (_, state) in &mut self.0 {
            state.keep();
        }
    }

    /// Forgets the events since the last [`Self::keep`].
    pub fn roll_back(&mut self) {
        for (_, state) in &mut self.0 {
            state.roll_back();
        }
    }

    /// Notes that the events so far may or may not be delivered, and says whether any has taken a sequence number.
    pub fn keep_in_doubt(&mut self) -> bool {
        let mut is_numbered = false;
        for (_, state) in &mut self.0 {
            is_numbered |= state.keep_in_doubt();
        }
        is_numbered
    }

    /// Adds each map's last sequence number to a transaction.
    pub fn add_to(&self, converter: &Converter, transaction: &mut Transaction) {
        for (index, state) in self.0.iter().filter(|(_, state)| state.sequence() > 0) {
            let key = sequence_key(&converter.mappers[*index]);
            transaction.set(key, Some(state.sequence().to_le_bytes().into()));
        }
    }
}
