//! Store time, from which ages are taken. It follows the machine's uptime and never its date, since a wrong date
//! would expire messages that are seconds old. So it runs on while the store is closed, but not across a reboot.

use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A machine's uptime.
pub trait Clock: Send + Sync {
    /// Time since the machine booted. It never goes back.
    fn uptime(&self) -> Duration;
    /// Tells this boot from every other, if the machine can.
    fn boot_id(&self) -> Option<String>;
}

/// The operating system's clock.
pub struct SystemClock;

impl Clock for SystemClock {
    fn uptime(&self) -> Duration {
        clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
    }

    fn boot_id(&self) -> Option<String> {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    }
}

/// The store time of a commit.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub store_ms: u64,
    /// Format 1 kept the date here.
    unused: u64,
}

/// How store time relates to uptime during one boot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Boot {
    id: Option<String>,
    /// Store time less uptime.
    offset_ms: i64,
}

pub(crate) struct Timeline {
    clock: Arc<dyn Clock>,
    opened_ms: u64,
    pub boot: Boot,
}

impl Timeline {
    /// Goes on from the `last` commit, which was made during `last_boot`.
    pub fn resume(clock: Arc<dyn Clock>, last: Stamp, last_boot: Option<&Boot>) -> Self {
        let id = clock.boot_id();
        let uptime_ms = millis(clock.uptime());
        let without_gap_ms = (last.store_ms as i64).saturating_sub_unsigned(uptime_ms);
        let offset_ms = match last_boot {
            Some(boot) if id.is_some() && boot.id == id => boot.offset_ms.max(without_gap_ms),
            _ => without_gap_ms,
        };
        Self { clock, opened_ms: uptime_ms.saturating_add_signed(offset_ms), boot: Boot { id, offset_ms } }
    }

    pub fn open_for_ms(&self) -> u64 {
        self.now_ms() - self.opened_ms
    }

    pub fn now_ms(&self) -> u64 {
        millis(self.clock.uptime()).saturating_add_signed(self.boot.offset_ms)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { store_ms: self.now_ms(), unused: 0 }
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
