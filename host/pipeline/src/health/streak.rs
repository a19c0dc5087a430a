//! Tells a listener or a map that rejects everything from one that has had the odd bad event.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// This many rejections with nothing accepted between them are a problem.
const LIMIT: u64 = 3;

/// A listener's or a map's rejections since it last accepted anything.
#[derive(Default)]
pub struct RejectionStreak {
    length: AtomicU64,
    last_reason: Mutex<String>,
}

impl RejectionStreak {
    pub(crate) fn add(&self, reason: &str) {
        reason.clone_into(&mut self.last_reason.lock());
        self.length.fetch_add(1, Ordering::Relaxed);
    }

    /// Starts the count again.
    pub fn end(&self) {
        self.length.store(0, Ordering::Relaxed);
    }

    /// What to tell an operator, once the streak is long enough.
    pub fn problem(&self) -> Option<String> {
        let length = self.length.load(Ordering::Relaxed);
        (length >= LIMIT)
            .then(|| format!("has refused {length} submissions in a row: {}", self.last_reason.lock()))
    }
}
