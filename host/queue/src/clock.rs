//! Store time, from which ages are taken: it follows the monotonic clock while the store is open,
//! and gains the wall time that passed, if any, while it was closed.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// The two clocks of a machine.
pub trait Clock: Send + Sync {
    /// Time since some fixed moment. It never goes back.
    fn monotonic(&self) -> Duration;
    /// Time since 1970. It may jump either way.
    fn wall(&self) -> Duration;
}

/// The operating system's clocks.
pub struct SystemClock(Instant);

impl Default for SystemClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn monotonic(&self) -> Duration {
        self.0.elapsed()
    }

    fn wall(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}

/// One moment in both store time and wall time.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub store_ms: u64,
    pub wall_ms: u64,
}

pub(crate) struct Timeline {
    clock: Arc<dyn Clock>,
    opened: Duration,
    opened_store_ms: u64,
}

impl Timeline {
    pub fn resume(clock: Arc<dyn Clock>, last: Stamp) -> Self {
        let closed_for_ms = millis(clock.wall()).saturating_sub(last.wall_ms);
        Self { opened: clock.monotonic(), opened_store_ms: last.store_ms + closed_for_ms, clock }
    }

    pub fn open_for(&self) -> Duration {
        self.clock.monotonic().saturating_sub(self.opened)
    }

    pub fn now_ms(&self) -> u64 {
        self.opened_store_ms + millis(self.open_for())
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { store_ms: self.now_ms(), wall_ms: millis(self.clock.wall()) }
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
