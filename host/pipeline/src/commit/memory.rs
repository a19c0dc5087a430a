//! The memory that submissions take between being read and being committed.
//!
//! Each submission has a limit of its own, and all of a node's draw on one pool. When the pool is empty, one submission
//! at a time may overdraw it. That one never waits for the others, so they cannot deadlock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use towline_connector::{Rejection, RejectionKind};
use towline_settings::Size;

const LIMIT_BYTES: usize = 256_000_000;
/// A body that is large in itself may become this many times its size, if that is more than the limit.
const LIMIT_GROWTH: usize = 6;
const HIGHEST_LIMIT_BYTES: usize = 600_000_000;
const POOL_BYTES: usize = 64_000_000;
/// Memory is drawn in steps of this size. The first is free, so that large submissions keep no small one out.
const STEP_BYTES: usize = 256 * 1024;
/// A submission that grows past this on one of the runtime's threads starts again on a thread of its own.
const MAX_INLINE_BYTES: usize = 8_000_000;
const MAX_WAIT: Duration = Duration::from_secs(30);
/// After waiting this long for memory, a submission takes it from those that are only waiting for room in a queue.
const SHORTAGE_AFTER: Duration = Duration::from_secs(2);

/// The memory that one node's submissions share.
#[derive(Default)]
pub(crate) struct MemoryPool {
    usage: Mutex<Usage>,
    released: Condvar,
    shortage: Notify,
}

#[derive(Default)]
struct Usage {
    drawn: usize,
    is_overdrawn: bool,
}

/// One submission's share of the memory. Dropping it gives the share back.
pub struct MemoryLease {
    pool: Arc<MemoryPool>,
    limit: usize,
    /// How much the submission may take before it must draw more.
    covered: usize,
    drawn: usize,
    has_overdraft: bool,
    may_block: bool,
    is_outgrown: bool,
}

impl MemoryPool {
    /// A lease for work on one of the runtime's threads, which must not wait. See [`MemoryLease::is_outgrown`].
    pub fn lease_inline(self: &Arc<Self>) -> MemoryLease {
        MemoryLease {
            pool: self.clone(),
            limit: LIMIT_BYTES,
            covered: STEP_BYTES,
            drawn: 0,
            has_overdraft: false,
            may_block: false,
            is_outgrown: false,
        }
    }

    /// A lease for work on a thread of its own, on a body of this size. It blocks until there is memory to begin.
    pub fn lease_blocking(self: &Arc<Self>, body_size: usize) -> Result<MemoryLease, Rejection> {
        let mut lease = self.lease_inline();
        lease.limit = (LIMIT_GROWTH * body_size).clamp(LIMIT_BYTES, HIGHEST_LIMIT_BYTES);
        lease.may_block = true;
        // Scratch buffers are not counted, so only a few large bodies may be worked on at once.
        lease.cover(lease.limit.min(3 * body_size))?;
        Ok(lease)
    }
}

impl MemoryLease {
    /// Lets the submission take `total` bytes, or says why it cannot.
    #[inline]
    pub fn cover(&mut self, total: usize) -> Result<(), Rejection> {
        if total <= self.covered { Ok(()) } else { self.draw(total) }
    }

    /// True if inline work has failed only because it needs a thread of its own.
    pub(crate) fn is_outgrown(&self) -> bool {
        self.is_outgrown
    }

    /// Ends when another submission has long been waiting for memory that this one holds.
    pub(super) async fn wanted(&self) {
        if self.holds_any() { self.pool.shortage.notified().await } else { std::future::pending().await }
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
        let mut usage = self.pool.usage.lock();
        while usage.drawn + more > POOL_BYTES || (!self.may_block && total > MAX_INLINE_BYTES) {
            if !self.may_block || began.elapsed() > MAX_WAIT {
                self.is_outgrown = !self.may_block;
                return Err(Rejection::unavailable("too much is being sent at once"));
            }
            if !usage.is_overdrawn {
                usage.is_overdrawn = true;
                usage.drawn -= std::mem::take(&mut self.drawn);
                self.has_overdraft = true;
                self.covered = self.limit;
                self.pool.released.notify_all();
                return Ok(());
            }
            if began.elapsed() >= SHORTAGE_AFTER {
                self.pool.shortage.notify_waiters();
            }
            self.pool.released.wait_for(&mut usage, SHORTAGE_AFTER);
        }
        usage.drawn += more;
        self.drawn += more;
        self.covered = self.limit.min(self.covered + more);
        Ok(())
    }

    fn holds_any(&self) -> bool {
        self.drawn > 0 || self.has_overdraft
    }
}

impl Drop for MemoryLease {
    fn drop(&mut self) {
        if self.holds_any() {
            let mut usage = self.pool.usage.lock();
            usage.drawn -= self.drawn;
            usage.is_overdrawn &= !self.has_overdraft;
            self.pool.released.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pool_holds_back_only_its_own_large_submissions_until_it_is_released() {
        let pool = Arc::<MemoryPool>::default();
        let large = pool.lease_blocking(POOL_BYTES / 3).unwrap();
        let mut small = pool.lease_inline();
        small.cover(STEP_BYTES).unwrap();
        assert!(small.cover(MAX_INLINE_BYTES).is_err() && small.is_outgrown());
        Arc::<MemoryPool>::default().lease_inline().cover(MAX_INLINE_BYTES).unwrap();
        drop(large);
        pool.lease_inline().cover(MAX_INLINE_BYTES).unwrap();
    }
}
