//! Runs the handlers that read files or call plugins.

use std::time::Duration;

use tokio::sync::Semaphore;
use towline_connector::Rejection;

const PERMIT_LIMIT: Duration = Duration::from_secs(10);

/// Runs work on one of a few threads, so that a share that hangs cannot take them all.
pub(crate) async fn on_few_threads<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Rejection> + Send + 'static,
) -> Result<T, Rejection> {
    static THREADS: Semaphore = Semaphore::const_new(8);
    let permit = tokio::time::timeout(PERMIT_LIMIT, THREADS.acquire()).await;
    let permit = permit
        .map_err(|_| Rejection::unavailable("earlier requests are still reading the logs or staging"))?;
    let work = move || {
        let _permit = permit;
        work()
    };
    tokio::task::spawn_blocking(work).await.map_err(Rejection::unavailable)?
}
