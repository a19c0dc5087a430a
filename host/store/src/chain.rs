//! Transactions that build on each other, and are offered without waiting for each other's syncs.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// A series of transactions, of which a first part is committed. Once one has failed, so do all that follow it.
/// See [`crate::Transaction::follow`].
#[derive(Debug, Default)]
pub struct Chain {
    committed: AtomicU64,
    is_broken: AtomicBool,
}

impl Chain {
    /// How many have been committed. The queues' ledgers show at least those.
    pub fn committed(&self) -> u64 {
        self.committed.load(Ordering::Acquire)
    }

    /// Whether one has failed. Those before it may still be on their way to the disk.
    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::Acquire)
    }

    pub(crate) fn note_end(&self, is_committed: bool) {
        if is_committed {
            self.committed.fetch_add(1, Ordering::Release);
        } else {
            self.is_broken.store(true, Ordering::Release);
        }
    }
}
