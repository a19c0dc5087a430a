//! What `status` shows of a listener.

use std::sync::atomic::{AtomicU64, Ordering};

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

    pub(crate) fn count_rejected(&self, reason: &str) {
        self.rejected.fetch_add(1, Ordering::Relaxed);
        self.streak.add(reason);
    }
}
