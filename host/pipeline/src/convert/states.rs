//! What maps remember between events, for `$sequence`, `previous` and `on_change`.
//!
//! A submission locks that state from its first event at least until its commit has its place in the store's order.
//! Events therefore follow each other in the order of the queue, and a rejected submission leaves no trace.

use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};
use towline_mapping::{Map, MapState};

use super::Converter;
use super::unsynced::Unsynced;

/// How long a submission holds its maps' states.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    /// From the end of all earlier commits to the end of its own, which can be tried again as it is.
    #[default]
    Whole,
    /// Until its commit is offered to the store, so that many share a sync. That commit fails if one before it does.
    /// After any failure, the submission must be mapped again.
    Short,
}

/// A map's state, which its submissions take turns at and a reload carries over.
#[derive(Default)]
pub(crate) struct SharedState {
    pub state: MapState,
    pub keys: StoredKeys,
    pub unsynced: Unsynced,
    /// The version of the map that the keys were last made ready for.
    pub ready_for: Weak<Map>,
}

impl SharedState {
    /// Drops the keys from memory.
    pub fn forget_keys(&mut self) {
        self.state.forget_keys();
        self.keys = StoredKeys::Unread;
    }
}

/// How the keys that the store has for a map compare with those in memory.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoredKeys {
    /// They have not been read yet.
    #[default]
    Unread,
    Same,
    /// They may be out of date, and must be replaced before the map takes another event.
    Stale,
}

/// The locked states of a converter's maps, each with its map's index. Most maps have none.
#[derive(Default)]
pub(crate) struct MapStates {
    pub locked: Vec<(usize, OwnedMutexGuard<SharedState>)>,
    pub turn: Turn,
}

impl MapStates {
    /// Fresh states, which leave those of the maps themselves alone.
    pub(super) fn blank(converter: &Converter) -> Self {
        let stateful = converter.mappers.iter().enumerate().filter(|(_, mapper)| mapper.state.is_some());
        let fresh = || Arc::new(Mutex::default()).try_lock_owned().ok();
        Self {
            locked: stateful.filter_map(|(index, _)| Some((index, fresh()?))).collect(),
            turn: Turn::Whole,
        }
    }

    #[inline]
    pub(super) fn of(&mut self, mapper: usize) -> Option<&mut MapState> {
        self.locked.iter_mut().find(|(index, _)| *index == mapper).map(|(_, shared)| &mut shared.state)
    }

    /// Each of the states.
    pub fn each(&mut self) -> impl Iterator<Item = &mut MapState> {
        self.locked.iter_mut().map(|(_, shared)| &mut shared.state)
    }

    /// Keeps states that no store has within their limits. The others are trimmed as they are locked.
    pub(super) fn trim_blank(&mut self, converter: &Converter) {
        for (index, shared) in &mut self.locked {
            if shared.keys == StoredKeys::Unread && shared.state.is_overfull() {
                shared.state.trim(&converter.mappers[*index].map.trigger);
            }
        }
    }

    /// Notes that the events so far have been accepted.
    pub fn keep(&mut self) {
        for state in self.each() {
            state.keep();
        }
    }

    /// Forgets the events since the last [`Self::keep`].
    pub fn roll_back(&mut self) {
        for state in self.each() {
            state.roll_back();
        }
    }
}
