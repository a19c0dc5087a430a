//! What a client's sessions fetch once for all of them, such as a token.

use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard};
use towline_connector::Failure;

/// Sessions that start together share a failure for this long, so that 64 of them make one failed login.
const SHARED_FOR: Duration = Duration::from_secs(1);

/// A value that one session at a time may fetch.
pub(super) struct Shared<T>(Mutex<Slot<T>>);

pub(super) struct Slot<T> {
    pub value: Option<T>,
    failure: Option<(Instant, Failure)>,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::new(Slot { value: None, failure: None }))
    }
}

impl<T> Shared<T> {
    pub async fn lock(&self) -> MutexGuard<'_, Slot<T>> {
        self.0.lock().await
    }
}

impl<T> Slot<T> {
    /// Fails if another session has only just failed.
    pub fn check(&self) -> Result<(), Failure> {
        let recent = self.failure.as_ref().filter(|(time, _)| time.elapsed() < SHARED_FOR);
        recent.map_or(Ok(()), |(_, failure)| Err(failure.clone()))
    }

    pub fn fail(&mut self, failure: &Failure) {
        self.failure = Some((Instant::now(), failure.clone()));
    }

    /// Fetches the value anew. If that fails, the old one stays.
    pub async fn fill(&mut self, fetch: impl Future<Output = Result<T, Failure>>) -> Result<&T, Failure> {
        self.check()?;
        let value = fetch.await.inspect_err(|failure| self.fail(failure))?;
        Ok(self.value.insert(value))
    }
}
