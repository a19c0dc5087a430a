//! The queue manager, as its node and operators use it.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_connector::queues::{Browse, Put, QueueCall, Reply};
use towline_connector::{Bytes, Rejection};
use towline_pipeline::{Commit, FileProgress, Pipeline};

use crate::channels::{ReceiverStatus, Senders};
use crate::config::QueueDefinitions;
use crate::directory::{CurrentDirectory, QueueListing};
use crate::local::LeaseGuard;
use crate::tools::{self, Chosen, LastRetry, Retried, Scope, Search};
use crate::triggers::Triggers;
use crate::writing::{self, PutTarget};

/// How many messages a browse shows, unless it asks for another number.
const DEFAULT_BROWSED: u32 = 100;

/// One node's queues, triggers and receiving channel ends.
pub struct QueueManager {
    pub(crate) node_name: String,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) directory: CurrentDirectory,
    pub(crate) senders: Senders,
    triggers: Arc<Triggers>,
    last_retry: LastRetry,
    stop: watch::Receiver<()>,
}

impl QueueManager {
    /// A queue manager with no queues yet. Triggers' processes are told of `config_file`, and run beside it. A change of
    /// `stop` ends every waiting get.
    pub fn new(
        pipeline: Arc<Pipeline>,
        node_name: &str,
        config_file: &Path,
        stop: watch::Receiver<()>,
    ) -> Arc<Self> {
        let directory = CurrentDirectory::default();
        Arc::new(Self {
            node_name: node_name.into(),
            senders: Senders::new(pipeline.clone(), directory.clone()),
            triggers: Arc::new(Triggers::new(pipeline.clone(), directory.clone(), node_name, config_file)),
            last_retry: LastRetry::default(),
            pipeline,
            directory,
            stop,
        })
    }

    /// Switches to these queues, keeping the leases and temporary queues of those that stay. The caller must have declared
    /// their [policies](QueueDefinitions::policies) to the store, and reconfigured the pipeline.
    pub fn reconfigure(&self, definitions: Arc<QueueDefinitions>) {
        self.directory.replace(definitions, &self.pipeline);
    }

    /// Starts the triggers, and the tasks that delete idle temporary queues. They all end once `stop` has changed.
    pub fn start(&self, stop: &watch::Receiver<()>) -> Vec<JoinHandle<()>> {
        let mut tasks = self.triggers.start(stop);
        for model in self.directory.get().models() {
            tasks.push(tokio::spawn(model.clone().sweep(stop.clone())));
        }
        tasks
    }

    /// Answers an application's call. A lease that it takes ends with `guard`, if there is one.
    pub async fn call(
        &self,
        name: &str,
        call: QueueCall,
        guard: Option<&mut LeaseGuard>,
    ) -> Result<Reply, Rejection> {
        let local = || self.directory.get().local(name);
        let model = || self.directory.get().model(name);
        let answer = match call {
            QueueCall::Browse(filter) => {
                let filter = Browse { max: filter.max.or(NonZeroU32::new(DEFAULT_BROWSED)), ..filter };
                return tools::browse(self.search(name, filter)?, self.last_retry.clone())
                    .await
                    .map(Reply::Json);
            }
            QueueCall::Get(get) => return local()?.get(get, guard, self.stop.clone()).await,
            QueueCall::End(lease, ending) => json!(local()?.end_lease(&lease, ending).await?),
            QueueCall::Close(consumer) => json!({"closed": local()?.consumers.close(&consumer)}),
            QueueCall::Open => json!({"queue": model()?.open()?}),
            QueueCall::Delete => json!({"purged": model()?.delete(name).await?}),
        };
        to_raw_value(&answer).map(Reply::Json).map_err(Rejection::unavailable)
    }

    /// Turns the body of a put into a commit, for the pipeline to admit.
    pub async fn prepare_put(&self, name: &str, put: Put, body: Bytes) -> Result<Commit, Rejection> {
        let target = PutTarget::for_application(&self.directory.get(), name)?;
        writing::prepare_put(&self.pipeline, target, put, body).await
    }

    /// Counts the messages that match a filter, with those in flight or under lease.
    pub async fn count(&self, name: &str, filter: Browse, scope: &Scope) -> Result<Chosen, Rejection> {
        tools::count(self.search_within(name, filter, scope).await?, self.last_retry.clone()).await
    }

    /// Deletes the messages that match a filter, and gives their number. Those in flight, in doubt or under lease stay.
    pub async fn purge(&self, name: &str, filter: Browse, scope: &Scope) -> Result<u64, Rejection> {
        tools::purge(&self.pipeline, self.search_within(name, filter, scope).await?).await
    }

    /// Sends the dead letters that match a filter on to where they were going. With `to`, it can also move a backlog.
    pub async fn retry(&self, name: &str, filter: Browse, scope: &Scope) -> Result<Retried, Rejection> {
        let search = self.search_within(name, filter, scope).await?;
        tools::retry(&self.pipeline, &self.directory, name, search, scope.to.clone(), &self.last_retry).await
    }

    /// Gives an [`ExportPage`](crate::ExportPage) of the messages that match a filter.
    pub async fn export(&self, name: &str, filter: Browse) -> Result<Box<RawValue>, Rejection> {
        tools::export(self.search(name, filter)?).await
    }

    /// Commits the next lines of an exported file to a queue or a transport.
    pub async fn import(&self, name: &str, progress: FileProgress, lines: &[u8]) -> Result<(), Rejection> {
        let target = PutTarget::for_operator(&self.directory.get(), name)?;
        tools::import(&self.pipeline, &target, progress, lines).await
    }

    /// The declared queues, and then those of the transports.
    pub fn list(&self) -> Vec<QueueListing> {
        self.directory.get().list(self.pipeline.store())
    }

    /// How many gets are waiting or under lease on a local queue.
    pub fn open_gets(&self, name: &str) -> usize {
        self.directory.get().local(name).map_or(0, |queue| queue.consumers.open_gets())
    }

    /// Every sender that is connected or has ever committed a batch, by channel.
    pub fn receivers(&self) -> Vec<ReceiverStatus> {
        self.senders.statuses()
    }

    /// Whether an operator has stopped the receiving end of a channel.
    pub fn is_channel_stopped(&self, channel: &str) -> bool {
        self.senders.is_stopped(channel)
    }

    /// Stops or starts the receiving end of a channel, now and after restarts.
    pub async fn set_channel_stopped(&self, channel: &str, is_stopped: bool) -> Result<(), Rejection> {
        self.senders.set_stopped(channel, is_stopped).await.map_err(Rejection::unavailable)
    }

    /// Each queue whose trigger failed when it last fired, with the cause.
    pub fn failing_triggers(&self) -> Vec<(String, String)> {
        self.triggers.failures()
    }

    /// Forgets those failures, once an operator has acknowledged them.
    pub fn forget_trigger_failures(&self) {
        self.triggers.forget_failures();
    }

    async fn search_within(&self, name: &str, filter: Browse, scope: &Scope) -> Result<Search, Rejection> {
        self.search(name, filter)?.within(scope, self.pipeline.logs().clone()).await
    }

    fn search(&self, name: &str, filter: Browse) -> Result<Search, Rejection> {
        Search::new(self.pipeline.store(), &self.directory.get(), name, filter)
    }
}
