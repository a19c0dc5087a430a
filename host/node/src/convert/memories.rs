//! What the maps of one submission remember, held from its first event until its commit. So sequence numbers
//! follow the order of the queue, and a submission that is turned away leaves no trace.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};
use towline_mapping::Memory;
use towline_store::{QueueId, Store, Transaction};

use super::{Converter, Mapper};

/// The memories of a converter's maps, by their numbers. Most maps have none.
#[derive(Default)]
pub struct Memories(Vec<(usize, OwnedMutexGuard<Memory>)>);

fn sequence_key(mapper: &Mapper) -> String {
    format!("map/{}/sequence", mapper.name)
}

impl Mapper {
    /// Goes on from the sequence number that the store has.
    pub(crate) fn recall(&self, store: &Store) {
        let stored = store
            .value(&sequence_key(self))
            .and_then(|value| value.try_into().ok())
            .map_or(0, u64::from_le_bytes);
        if let Some(Ok(mut memory)) = self.memory.as_ref().map(|memory| memory.try_lock())
            && memory.sequence() < stored
        {
            *memory = Memory::new(stored);
        }
    }
}

impl Memories {
    /// Waits until no other submission has them, and tells them what their transports have lost.
    pub(crate) async fn lock(converter: &Converter, store: &Store) -> Self {
        let mut wanted: Vec<_> = converter
            .mappers
            .iter()
            .enumerate()
            .filter_map(|(index, mapper)| Some((&mapper.name, index, mapper.memory.clone()?)))
            .collect();
        // Routers share maps, so all take them in one order.
        wanted.sort_by_key(|(name, ..)| *name);
        let mut held = Vec::new();
        for (_, index, memory) in wanted {
            let mut memory = memory.lock_owned().await;
            memory.roll_back();
            let mapper = &converter.mappers[index];
            if mapper.map.trigger.remembers() {
                memory.observe(mapper.outlets.iter().map(|outlet| {
                    let ledger = store.status(QueueId::of(&outlet.transport)).ledger;
                    (ledger.accepted, ledger.queued, ledger.delivered)
                }));
            }
            held.push((index, memory));
        }
        Self(held)
    }

    /// Fresh ones, apart from those of the maps themselves.
    pub fn blank(converter: &Converter) -> Self {
        let remembering = converter.mappers.iter().enumerate().filter(|(_, mapper)| mapper.memory.is_some());
        Self(
            remembering
                .filter_map(|(index, _)| Some((index, Arc::new(Mutex::default()).try_lock_owned().ok()?)))
                .collect(),
        )
    }

    pub(super) fn of(&mut self, mapper: usize) -> Option<&mut Memory> {
        self.0.iter_mut().find(|(index, _)| *index == mapper).map(|(_, memory)| &mut **memory)
    }

    /// What they have seen has not been accepted.
    pub(crate) fn roll_back(&mut self) {
        for (_, memory) in &mut self.0 {
            memory.roll_back();
        }
    }

    /// What they have seen may or may not be delivered. Says whether any of it has taken a sequence number.
    pub(crate) fn keep_in_doubt(&mut self) -> bool {
        let mut is_numbered = false;
        for (_, memory) in &mut self.0 {
            is_numbered |= memory.keep_in_doubt();
        }
        is_numbered
    }

    pub(crate) fn add_to(&self, converter: &Converter, change: &mut Transaction) {
        for (index, memory) in self.0.iter().filter(|(_, memory)| memory.sequence() > 0) {
            change
                .set(sequence_key(&converter.mappers[*index]), Some(memory.sequence().to_le_bytes().into()));
        }
    }

    /// What they have seen has been accepted.
    pub fn keep(&mut self) {
        self.0.iter_mut().for_each(|(_, memory)| memory.keep());
    }
}
