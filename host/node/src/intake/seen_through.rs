//! Work that must reach its end even if its caller hangs up.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;

/// Runs `work` in the caller's task. Only if that is dropped does it get one of its own, which is slower.
pub(super) fn seen_through<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    SeenThrough(Some(Box::pin(work)))
}

struct SeenThrough<T: Send + 'static>(Option<Pin<Box<dyn Future<Output = T> + Send>>>);

impl<T: Send> Future for SeenThrough<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        let output = ready!(self.0.as_mut().map_or(Poll::Pending, |work| work.as_mut().poll(context)));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for SeenThrough<T> {
    fn drop(&mut self) {
        if let (Some(work), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(work);
        }
    }
}
