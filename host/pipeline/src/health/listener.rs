//! What `status` shows of a listener.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::RejectionStreak;

/// A listener's address, problem and counts. The counts last through reloads, until the node stops.
#[derive(Default)]
pub struct ListenerState {
    /// The listener's name.
    pub name: String,
    /// Where it listens.
    pub address: Mutex<String>,
    /// How many events or messages it has accepted.
    pub accepted: AtomicU64,
    /// How many submissions it has turned away.
    pub rejected: AtomicU64,
    /// Those of them since it last accepted one.
    pub streak: RejectionStreak,
    /// Why it can take nothing at present.
    pub problem: Mutex<Option<String>>,
    /// The count of accepted events when it was last seen to change, and that time.
    last_change: Mutex<Option<(u64, Instant)>>,
}

impl ListenerState {
    /// The state of a listener that has not started yet.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Counts the events or messages of a submission that was accepted.
    pub fn count_accepted(&self, events: u64) {
        self.accepted.fetch_add(events, Ordering::Relaxed);
        self.streak.end();
    }

    /// How long the count of accepted events has been seen to stand still. The node's monitor asks often, which spares
    /// each submission a look at the clock.
    pub fn silence(&self) -> Duration {
        let accepted = self.accepted.load(Ordering::Relaxed);
        let mut last_change = self.last_change.lock();
        last_change.take_if(|(count, _)| *count != accepted);
        last_change.get_or_insert_with(|| (accepted, Instant::now())).1.elapsed()
    }

    pub(crate) fn count_rejected(&self, reason: &str) {
        self.rejected.fetch_add(1, Ordering::Relaxed);
        self.streak.add(reason);
    }
}
