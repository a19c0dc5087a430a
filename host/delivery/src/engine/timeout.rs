//! Lengthens the execution timeout for a destination that has shown that it is slow.

use std::time::Duration;

/// The timeout grows to at most this many times the setting.
const MAX_FACTOR: u32 = 16;

/// A longer timeout is kept for this long after it was last needed. Each timeout can cost a duplicate, so one quick
/// answer must not shorten it.
const KEPT_FOR: Duration = Duration::from_secs(3600);

pub(super) struct AdaptiveTimeout {
    setting: Duration,
    /// What the setting is multiplied by for the next batch.
    factor: u32,
    /// What `factor` returns to when a batch is confirmed.
    remembered: u32,
    needed_at: Duration,
    /// True if a batch has timed out since the last was confirmed.
    has_timed_out: bool,
}

impl AdaptiveTimeout {
    pub fn new(setting: Duration) -> Self {
        Self { setting, factor: 1, remembered: 1, needed_at: Duration::ZERO, has_timed_out: false }
    }

    pub fn limit(&self) -> Duration {
        self.setting.saturating_mul(self.factor)
    }

    /// A batch of several messages is halved first, and gets more time only if that was not enough.
    pub fn timed_out(&mut self, messages: usize) {
        if messages == 1 || self.has_timed_out {
            self.factor = (self.factor * 2).min(MAX_FACTOR);
        }
        self.has_timed_out = true;
    }

    pub fn confirmed(&mut self, now: Duration, took: Duration) {
        self.has_timed_out = false;
        // A repeat is often answered at once, so a timeout counts for one doubling however quick this answer was.
        let mut needed = if self.factor > self.remembered { self.remembered * 2 } else { 1 };
        while needed < self.factor && took > (self.setting * needed).mul_f64(0.75) {
            needed *= 2;
        }
        if needed >= self.remembered || now >= self.needed_at + KEPT_FOR {
            self.remembered = needed;
            self.needed_at = now;
        }
        self.factor = self.remembered;
    }
}
