//! Tells a way in that refuses everything from one that has had the odd bad event.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// So many refusals with nothing accepted between them are a problem.
const LIMIT: u64 = 3;

/// A listener's or a map's refusals since it last accepted anything.
#[derive(Default)]
pub(crate) struct RefusalRun {
    length: AtomicU64,
    last_reason: Mutex<String>,
}

impl RefusalRun {
    pub fn add(&self, reason: &str) {
        reason.clone_into(&mut self.last_reason.lock());
        self.length.fetch_add(1, Ordering::Relaxed);
    }

    pub fn end(&self) {
        self.length.store(0, Ordering::Relaxed);
    }

    /// What to tell an operator, once the run is long enough.
    pub(super) fn problem(&self) -> Option<String> {
        let length = self.length.load(Ordering::Relaxed);
        (length >= LIMIT)
            .then(|| format!("has refused {length} submissions in a row: {}", self.last_reason.lock()))
    }
}
