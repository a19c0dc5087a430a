//! The submissions whose changes a map's state has taken on ahead of their sync, and how to undo each.

use std::collections::VecDeque;
use std::sync::Arc;

use towline_mapping::{MapState, Undo};
use towline_store::{Chain, Store, Transaction};

#[derive(Default)]
pub(crate) struct Unsynced {
    /// Their transactions, and those of all earlier submissions since the last failure.
    pub chain: Arc<Chain>,
    /// How many transactions the chain has.
    length: u64,
    /// For each submission that changed anything, how many transactions come before its own.
    undos: VecDeque<(u64, Undo)>,
}

impl Unsynced {
    /// Keeps the changes of a submission whose transaction has just joined the chain.
    pub fn add(&mut self, state: &mut MapState) {
        self.undos.extend(state.keep_for_now().map(|undo| (self.length, undo)));
        self.length += 1;
    }

    /// Whether `on_change` has remembered anything that may not be in the store.
    pub fn has_changes_sent(&mut self) -> bool {
        self.forget_committed();
        self.undos.iter().any(|(_, undo)| undo.has_changes_sent())
    }

    fn forget_committed(&mut self) {
        let committed = self.chain.committed();
        while self.undos.pop_front_if(|(before, _)| *before < committed).is_some() {}
    }

    /// Waits for the outcome of each, and undoes those that have failed. The state is then as the store has it.
    pub async fn settle(&mut self, state: &mut MapState, store: &Store) {
        if self.chain.committed() < self.length {
            // Transactions end in the order in which they were offered.
            _ = store.commit(Transaction::default()).await;
        }
        self.forget_committed();
        if !self.undos.is_empty() || self.chain.is_broken() {
            for (_, undo) in std::mem::take(self).undos.into_iter().rev() {
                state.undo(undo);
            }
        }
    }
}
