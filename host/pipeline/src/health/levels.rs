//! Raises an event when a queue becomes half full, or full.

use std::collections::HashSet;

use towline_store::{QueueId, Store};

use super::{EventKind, Events};

/// A queue must fall below this share of its limit before it can raise either event again.
const RESET_SHARE: f64 = 0.4;

/// The queues that are known to be half full, and those known to be full.
#[derive(Default)]
pub struct QueueLevels {
    half_full: HashSet<QueueId>,
    full: HashSet<QueueId>,
}

impl QueueLevels {
    /// Records an event for each watched queue that has reached a level since the last check.
    pub fn check(&mut self, events: &Events, store: &Store) {
        let overflowed = std::mem::take(&mut *events.overflowed.lock());
        let watched = events.watched.lock().clone();
        for (&queue, name) in &*watched {
            let share = used_share(store, queue);
            let record = |kind| {
                events.record(kind, name, None, Some(format!("{:.0}% of its limit is used", share * 100.0)));
            };
            if share < RESET_SHARE {
                self.half_full.remove(&queue);
                self.full.remove(&queue);
            } else if share >= 0.5 {
                if self.half_full.insert(queue) {
                    record(EventKind::HalfFull);
                }
                if (share >= 1.0 || overflowed.contains(&queue)) && self.full.insert(queue) {
                    record(EventKind::Full);
                }
            }
        }
    }
}

/// How much of its limit on bytes or on messages a queue uses, whichever is more.
fn used_share(store: &Store, queue: QueueId) -> f64 {
    let room = store.room(queue);
    let capacity = store.capacity(queue);
    let share = |room: u64, capacity: u64| capacity.saturating_sub(room) as f64 / capacity.max(1) as f64;
    share(room.bytes, capacity.bytes).max(share(room.messages, capacity.messages))
}
