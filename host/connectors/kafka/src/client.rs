//! Runs the calls of librdkafka that block, so that they hold up neither the runtime nor a stopping node.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafka;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use towline_connector::{Failure, FailureKind};

use crate::errors::{failure, library_failure};

/// A request for metadata cannot be cancelled, so it is repeated with this short time limit.
const METADATA_LIMIT: Duration = Duration::from_millis(500);

/// What a producer and a consumer have in common.
pub(crate) trait Native: Send + Sync + 'static {
    fn native(&self) -> *mut RDKafka;
    fn describe(&self, topic: &str, limit: Duration) -> KafkaResult<Metadata>;
}

impl<C: ProducerContext + 'static> Native for ThreadedProducer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }

    fn describe(&self, topic: &str, limit: Duration) -> KafkaResult<Metadata> {
        self.client().fetch_metadata(Some(topic), limit)
    }
}

impl<C: ConsumerContext + 'static> Native for StreamConsumer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }

    fn describe(&self, topic: &str, limit: Duration) -> KafkaResult<Metadata> {
        self.fetch_metadata(Some(topic), limit)
    }
}

/// A producer or a consumer. Ending one blocks, so that is left to a thread of its own.
pub(crate) struct Client<T: Native> {
    inner: Option<Arc<T>>,
    /// A task that ends with the client.
    companion: Option<Arc<JoinSet<()>>>,
}

/// A client that may have ended.
pub(crate) struct WeakClient<T>(Weak<T>);

impl<T: Native> WeakClient<T> {
    pub fn upgrade(&self) -> Option<Client<T>> {
        Some(Client { inner: Some(self.0.upgrade()?), companion: None })
    }
}

impl<T: Native> Client<T> {
    pub fn new(client: KafkaResult<T>) -> Result<Self, Failure> {
        client.map(|client| Self { inner: Some(Arc::new(client)), companion: None }).map_err(library_failure)
    }

    /// Runs a task for as long as the client lives.
    pub fn accompany<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        task: impl FnOnce(WeakClient<T>) -> F,
    ) {
        let mut tasks = JoinSet::new();
        tasks.spawn(task(WeakClient(self.inner.as_ref().map_or_else(Weak::new, Arc::downgrade))));
        self.companion = Some(Arc::new(tasks));
    }

    /// Waits for the cluster to describe a topic, and gives its number of partitions.
    pub async fn partitions(&self, topic: &str) -> Result<usize, Failure> {
        loop {
            let client = self.clone();
            let name = topic.to_owned();
            let ask = move || {
                let metadata = client.describe(&name, METADATA_LIMIT).ok()?;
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
        let client = self.inner.take();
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

impl<T: Native> Clone for Client<T> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), companion: self.companion.clone() }
    }
}

impl<T: Native> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.inner.as_deref().expect("it is there until it is dropped")
    }
}

impl<T: Native> Drop for Client<T> {
    fn drop(&mut self) {
        if let Some(client) = self.inner.take().and_then(Arc::into_inner) {
            _ = std::thread::Builder::new().spawn(move || drop(client));
        }
    }
}
