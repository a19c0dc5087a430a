//! Work that must reach its end even if its caller hangs up.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;

/// No limit on connections bounds work whose callers have gone, and it piles up while the disk hangs.
const MAX_ABANDONED_BYTES: usize = 64_000_000;
/// About what a task takes beside its messages.
const TASK_BYTES: usize = 4096;

static ABANDONED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Runs `work`, which holds `bytes` of memory, in the caller's task. Only if that task is dropped does the work get
/// one of its own, which is slower.
pub(super) fn seen_through<T: Send + 'static>(
    bytes: usize,
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    SeenThrough { work: Some(Box::pin(work)), bytes: bytes + TASK_BYTES }
}

/// Whether so much work has been left by its callers that no more may start.
pub(super) fn is_backed_up() -> bool {
    ABANDONED_BYTES.load(Ordering::Relaxed) > MAX_ABANDONED_BYTES
}

struct SeenThrough<T: Send + 'static> {
    work: Option<Pin<Box<dyn Future<Output = T> + Send>>>,
    bytes: usize,
}

impl<T: Send> Future for SeenThrough<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        let output = ready!(self.work.as_mut().map_or(Poll::Pending, |work| work.as_mut().poll(context)));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for SeenThrough<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && let Ok(runtime) = Handle::try_current()
        {
            let bytes = self.bytes;
            ABANDONED_BYTES.fetch_add(bytes, Ordering::Relaxed);
            runtime.spawn(async move {
                work.await;
                ABANDONED_BYTES.fetch_sub(bytes, Ordering::Relaxed);
            });
        }
    }
}
