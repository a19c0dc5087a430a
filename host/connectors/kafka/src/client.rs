//! Runs the calls of librdkafka that block, so that they hold up neither the runtime nor a stopping node.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use tokio::sync::oneshot;
use towline_connector::{Failure, FailureKind};

use crate::errors::{failure, library_failure};

/// A request for metadata cannot be cancelled, so it is repeated with this short time limit.
const METADATA_LIMIT: Duration = Duration::from_millis(500);

/// A producer or a consumer. Ending one blocks, so that is left to a thread of its own.
pub(crate) struct Client<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync + 'static> Client<T> {
    pub fn new(client: KafkaResult<T>) -> Result<Self, Failure> {
        client.map(|client| Self(Some(Arc::new(client)))).map_err(library_failure)
    }

    /// Waits for the cluster to describe a topic, and gives its number of partitions.
    pub async fn partitions(
        &self,
        topic: &str,
        describe: fn(&T, &str, Duration) -> KafkaResult<Metadata>,
    ) -> Result<usize, Failure> {
        loop {
            let client = self.clone();
            let name = topic.to_owned();
            let ask = move || {
                let metadata = describe(&client, &name, METADATA_LIMIT).ok()?;
                let topic = metadata.topics().first()?;
                Some(topic.error().map_or(Ok(topic.partitions().len()), |code| Err(failure(code.into()))))
            };
            if let Ok(Some(answer)) = tokio::task::spawn_blocking(ask).await {
                let named = |failure: Failure| Failure {
                    message: format!("{topic}: {}", failure.message),
                    ..failure
                };
                return answer.map_err(|failure| named(failure.before_sending()));
            }
        }
    }

    /// Makes a call that blocks. If the future is dropped, the call still runs to its own time limit.
    pub async fn ask<A: Send + 'static>(
        &self,
        call: impl FnOnce(&T) -> KafkaResult<A> + Send + 'static,
    ) -> Result<A, Failure> {
        let client = self.clone();
        let (answer, answered) = oneshot::channel();
        // A stopping node would wait for a call on the runtime's own threads.
        let thread = std::thread::Builder::new().spawn(move || _ = answer.send(call(&client)));
        thread.map_err(|error| Failure::new(FailureKind::NotNow, error))?;
        answered.await.map_err(|_| failure(Code::Fail))?.map_err(library_failure)
    }

    /// Ends the client once its clones have gone, and waits for that.
    pub async fn close(mut self) {
        let client = self.0.take();
        let (done, ended) = oneshot::channel::<()>();
        let close = move || {
            // A call that is still in progress has the client too.
            while client.as_ref().is_some_and(|client| Arc::strong_count(client) > 1) {
                std::thread::sleep(Duration::from_millis(10));
            }
            drop((client, done));
        };
        _ = std::thread::Builder::new().spawn(close);
        _ = ended.await;
    }
}

impl<T: Send + Sync + 'static> Clone for Client<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().expect("it is there until it is dropped")
    }
}

impl<T: Send + Sync + 'static> Drop for Client<T> {
    fn drop(&mut self) {
        if let Some(client) = self.0.take().and_then(Arc::into_inner) {
            _ = std::thread::Builder::new().spawn(move || drop(client));
        }
    }
}
