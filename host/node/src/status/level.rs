//! How full a queue is, and what that means for new messages.

use std::time::Duration;

use towline_pipeline::{EVENT_QUEUE, OnOverflow};
use towline_store::{QueueId, QueueStatus};

use super::{Monitor, WhenFull};
use crate::config::Config;

/// A queue is a problem from this share of its `max_storage` or its `max_depth` on.
pub(super) const NEARLY_FULL: f64 = 0.8;
/// A queue that is nearly full counts as full for this long after something did not fit, since callers come in bursts.
const OVERFLOW_MEMORY: Duration = Duration::from_secs(60);

pub(super) struct Level {
    /// The share of its room that it uses.
    pub used: f64,
    pub when_full: WhenFull,
    pub is_full: bool,
}

impl Monitor {
    pub(super) fn level(&self, queue: &QueueStatus, config: &Config) -> Level {
        let id = QueueId::of(&queue.name);
        let depth = queue.ledger.queued;
        let capacity = self.parts.store.capacity(id);
        let share = |used: u64, limit: u64| used as f64 / limit.max(1) as f64;
        let used = share(queue.bytes, capacity.bytes).max(share(depth, capacity.messages));
        let lacks_room =
            depth >= capacity.messages || queue.bytes + queue.bytes / depth.max(1) > capacity.bytes;
        let has_overflowed =
            self.parts.events.since_overflow(id).is_some_and(|since| since < OVERFLOW_MEMORY);
        let when_full = match config.transports.get(&queue.name).map(|transport| transport.on_overflow) {
            Some(OnOverflow::DeleteOldest) => WhenFull::Evicts,
            Some(OnOverflow::Block) => WhenFull::Blocks,
            None if queue.name == EVENT_QUEUE => WhenFull::Evicts,
            Some(OnOverflow::DiscardNew) | None => WhenFull::Refuses,
        };
        Level { used, when_full, is_full: lacks_room || (has_overflowed && used >= NEARLY_FULL) }
    }
}
