//! The memory that submissions take between being read and being committed.
//!
//! Each submission has a limit of its own, and all of them draw on one pool. When the pool is empty, one submission
//! at a time may go on without it. That one never waits for the others, so they cannot deadlock.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use towline_settings::Size;
use towline_transports::{Rejection, RejectionKind};

use super::unavailable;

const LIMIT_BYTES: usize = 256_000_000;
/// A body that is large in itself may become this many times its size, if that is more than the limit.
const LIMIT_GROWTH: usize = 6;
const HIGHEST_LIMIT_BYTES: usize = 600_000_000;
const POOL_BYTES: usize = 64_000_000;
/// Memory is drawn in steps of this size. The first is free, so that large submissions keep no small one out.
const STEP_BYTES: usize = 256 * 1024;
/// A submission that grows past this on one of the runtime's threads starts again on a thread of its own.
const MAX_INLINE_COST: usize = 8_000_000;
const PATIENCE: Duration = Duration::from_secs(30);
/// After waiting this long for memory, a submission takes it from those that are only waiting for room in a queue.
const SHORTAGE_AFTER: Duration = Duration::from_secs(2);

struct Pool {
    drawn: usize,
    is_overdrawn: bool,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { drawn: 0, is_overdrawn: false });
static RELEASED: Condvar = Condvar::new();
static SHORTAGE: Notify = Notify::const_new();

/// One submission's share of the memory. Dropping it gives the share back.
#[derive(Default)]
pub(crate) struct Cost {
    limit: usize,
    /// How much the submission may take before it must draw more.
    covered: usize,
    drawn: usize,
    has_overdraft: bool,
    may_block: bool,
    is_outgrown: bool,
}

impl Cost {
    /// For work on one of the runtime's threads, which must not wait. See [`Self::is_outgrown`].
    pub fn inline() -> Self {
        Self {
            limit: LIMIT_BYTES,
            covered: STEP_BYTES,
            drawn: 0,
            has_overdraft: false,
            may_block: false,
            is_outgrown: false,
        }
    }

    /// For work on a thread of its own, on a body of this size. It waits until there is memory to begin.
    pub fn blocking(body_size: usize) -> Result<Self, Rejection> {
        let mut cost = Self::inline();
        cost.limit = (LIMIT_GROWTH * body_size).clamp(LIMIT_BYTES, HIGHEST_LIMIT_BYTES);
        cost.may_block = true;
        // Scratch buffers are not counted, so few large bodies may be worked on at once.
        cost.cover(cost.limit.min(3 * body_size))?;
        Ok(cost)
    }

    /// Whether inline work failed only because it needs a thread of its own.
    pub fn is_outgrown(&self) -> bool {
        self.is_outgrown
    }

    /// Lets the submission take `total` bytes, or says why it cannot.
    #[inline]
    pub fn cover(&mut self, total: usize) -> Result<(), Rejection> {
        if total <= self.covered { Ok(()) } else { self.draw(total) }
    }

    #[cold]
    fn draw(&mut self, total: usize) -> Result<(), Rejection> {
        if total > self.limit {
            let limit: Size = Size(self.limit as u64);
            let error =
                format!("its messages and log lines would take over {limit} of memory; send less at once");
            return Err(Rejection::new(RejectionKind::TooLarge, error));
        }
        let more = (total - self.covered).next_multiple_of(STEP_BYTES);
        let began = Instant::now();
        let mut pool = POOL.lock();
        while pool.drawn + more > POOL_BYTES || (!self.may_block && total > MAX_INLINE_COST) {
            if !self.may_block || began.elapsed() > PATIENCE {
                self.is_outgrown = !self.may_block;
                return Err(unavailable("too much is being sent at once"));
            }
            if !pool.is_overdrawn {
                pool.is_overdrawn = true;
                self.has_overdraft = true;
                self.covered = self.limit;
                pool.drawn -= std::mem::take(&mut self.drawn);
                RELEASED.notify_all();
                return Ok(());
            }
            if began.elapsed() >= SHORTAGE_AFTER {
                SHORTAGE.notify_waiters();
            }
            RELEASED.wait_for(&mut pool, SHORTAGE_AFTER);
        }
        pool.drawn += more;
        self.drawn += more;
        self.covered = self.limit.min(self.covered + more);
        Ok(())
    }

    /// Ends when another submission has long been waiting for memory that this one holds.
    pub async fn wanted(&self) {
        if self.holds_any() { SHORTAGE.notified().await } else { std::future::pending().await }
    }

    fn holds_any(&self) -> bool {
        self.drawn > 0 || self.has_overdraft
    }
}

impl Drop for Cost {
    fn drop(&mut self) {
        if self.holds_any() {
            let mut pool = POOL.lock();
            pool.drawn -= self.drawn;
            pool.is_overdrawn &= !self.has_overdraft;
            RELEASED.notify_all();
        }
    }
}
