//! Finishes work whose caller has hung up.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;

/// No limit on connections bounds work whose callers have gone, and it piles up while the disk hangs.
const MAX_BYTES: usize = 64_000_000;
/// About the memory that a task takes beside its messages.
const TASK_BYTES: usize = 4096;

/// The work that goes on with no caller.
#[derive(Default)]
pub(super) struct AbandonedWork {
    bytes: Arc<AtomicUsize>,
}

impl AbandonedWork {
    /// Runs `work`, which holds `bytes` of memory, to its end even if the returned future is dropped.
    /// Only then does the work get a task of its own, so the usual case has no hand-over.
    pub fn run_to_end<F>(&self, bytes: usize, work: F) -> impl Future<Output = F::Output>
    where
        F: Future + Unpin + Send + 'static,
    {
        RunToEnd { work: Some(work), bytes: bytes + TASK_BYTES, total: &self.bytes }
    }

    /// True if there is so much of it that no more work may start.
    pub fn is_backed_up(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > MAX_BYTES
    }
}

struct RunToEnd<'a, F: Future + Unpin + Send + 'static> {
    /// This is `None` once the work has ended.
    work: Option<F>,
    bytes: usize,
    total: &'a Arc<AtomicUsize>,
}

impl<F: Future + Unpin + Send> Future for RunToEnd<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let output = ready!(Pin::new(work).poll(context));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<F: Future + Unpin + Send> Drop for RunToEnd<'_, F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && let Ok(runtime) = Handle::try_current()
        {
            let bytes = self.bytes;
            let total = self.total.clone();
            total.fetch_add(bytes, Ordering::Relaxed);
            runtime.spawn(async move {
                work.await;
                total.fetch_sub(bytes, Ordering::Relaxed);
            });
        }
    }
}
