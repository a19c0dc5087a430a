//! Sizes the groups in which a map takes its callers' records.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;

const MAX_BYTES: usize = 128 * 1024;
/// A group's events go through a plugin one after another, where separate requests would use several cores. So a group
/// holds about this much work, and a slow plugin gets none.
const PLUGIN_TIME: Duration = Duration::from_millis(5);
/// A group grows for this long at most while the one before it is in a plugin, since each call has a fixed cost.
const MAX_WAIT: Duration = Duration::from_millis(1);

pub(crate) struct GroupLimit {
    bytes: AtomicUsize,
    turn: Mutex<()>,
}

impl GroupLimit {
    /// A map with a plugin takes no group until it has been timed.
    pub fn new(has_plugin: bool) -> Self {
        Self { bytes: AtomicUsize::new(if has_plugin { 0 } else { MAX_BYTES }), turn: Mutex::default() }
    }

    /// The most input that a group may have.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Waits briefly for the previous group to leave the plugins. The next group then waits for the guard that this gives.
    pub async fn wait_for_turn(&self) -> Option<MutexGuard<'_, ()>> {
        timeout(MAX_WAIT, self.turn.lock()).await.ok()
    }

    /// Notes how long a map with a plugin has taken over so much input.
    pub fn note(&self, bytes: usize, took: Duration) {
        let in_time = bytes as f64 * PLUGIN_TIME.div_duration_f64(took);
        self.bytes.store(MAX_BYTES.min(in_time as usize), Ordering::Relaxed);
    }
}
