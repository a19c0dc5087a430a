//! The `queue` listener: a local queue's messages become events, in the commit that takes them off it.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::timeout;
use towline_connector::pattern::{has_secret, is_placeholder_header};
use towline_connector::{
    Bytes, Describer, Intake, Listener, ListenerContext, ListenerInfo, ListenerSettings, Listening,
    NodeHandle, Record, Rejection, RejectionKind, Target, Trace, Validation, async_trait, named_values,
};
use towline_delivery::DeadLetterMove;
use towline_mapping::InputFormat;
use towline_mapping_log::Fate;
use towline_pipeline::{EVENT_QUEUE, EventKind, ListenerIntake, Rejected};
use towline_settings::SettingsError;
use towline_store::{Attributes, Batch, Message, Reason, Selection, Transaction};

use crate::handle::ListenerHandle;
use crate::local::Queue;

const MAX_BATCH: usize = 5000;
const MAX_BATCH_BYTES: u64 = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Takes the messages of one of this node's queues as events, exactly once. With NODE.EVENTS, the node's own events feed a map.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueueListenerSettings {
    /// The local queue. A message that the map refuses moves to that queue's backout queue.
    name: String,
    /// The map or router that the events are for.
    map: String,
}

impl ListenerSettings for QueueListenerSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError> {
        let defined = context.defined;
        defined.check_queue(&self.name).map_err(|error| SettingsError::new(error.message()).under("name"))?;
        if !defined.consumable_queues.contains(&self.name) {
            let problem = "this must be a local queue, with another queue for what the map refuses";
            return Err(SettingsError::new(problem).under("name"));
        }
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Listener for QueueListenerSettings {
    fn info(&self) -> ListenerInfo {
        let target = Some(Target::Map(self.map.clone()));
        ListenerInfo { target, needs_store_and_forward: true, ..ListenerInfo::default() }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        // This listener removes messages in the commit that stores their events, which the connector contract cannot do.
        let handle: &dyn Any = &*node.queues;
        let handle: &ListenerHandle =
            handle.downcast_ref().ok_or_else(|| io::Error::other("it needs the node's own queue manager"))?;
        let queue = handle.manager.directory.get().local(&self.name).map_err(io::Error::other)?;
        let feeder = Feeder { queue, map: self.map.clone(), intake: handle.intake.clone() };
        Ok(Listening { address: self.address(), task: tokio::spawn(feeder.run(node.stop)) })
    }

    async fn validate(&self, _is_running: bool) -> Vec<Validation> {
        let mut trace = Trace::for_validation();
        trace.begin("queue");
        trace.pass("it is a queue of this node, so there is nothing to connect to");
        vec![trace.finish(&self.address(), Ok(()))]
    }
}

impl QueueListenerSettings {
    fn address(&self) -> String {
        format!("queue {}", self.name)
    }
}

/// Feeds one queue to one map.
struct Feeder {
    queue: Arc<Queue>,
    map: String,
    intake: Arc<ListenerIntake>,
}

impl Feeder {
    async fn run(self, mut stop: watch::Receiver<()>) {
        let store = self.intake.pipeline.store();
        let mut reader = store.reader();
        let mut arrivals = store.arrivals(self.queue.id);
        let mut limit = MAX_BATCH;
        let mut problem = None;
        while !stop.has_changed().unwrap_or(true) {
            arrivals.mark_unchanged();
            let claimed =
                block_in_place(|| reader.claim(self.queue.id, Selection::default(), limit, MAX_BATCH_BYTES));
            let count = claimed.as_ref().map_or(1, Batch::len);
            let result = match claimed {
                Ok(batch) if batch.is_empty() => tokio::select! {
                    _ = arrivals.changed() => continue,
                    _ = stop.changed() => return,
                },
                Ok(batch) => self.feed(batch).await,
                Err(error) => Err(Rejection::unavailable(error)),
            };
            // Halving finds a bad message, or the number that the map's queues have room for.
            limit = if result.is_ok() { (2 * limit).min(MAX_BATCH) } else { count.div_ceil(2) };
            match result {
                Ok(()) => {
                    if problem.take().is_some() {
                        self.intake.set_problem(None);
                    }
                }
                Err(_) if count > 1 => {}
                Err(Rejection { error, .. }) => {
                    if problem.as_ref() != Some(&error) {
                        tracing::warn!("listener {}: it is waiting, as {error}", self.intake.state.name);
                        problem = Some(error);
                        self.intake.set_problem(problem.clone());
                    }
                    if timeout(RETRY_INTERVAL, stop.changed()).await.is_ok() {
                        return;
                    }
                }
            }
        }
    }

    /// Takes a batch off the queue, as events or, if it is one bad message, as a dead letter.
    async fn feed(&self, batch: Batch) -> Result<(), Rejection> {
        let pipeline = &self.intake.pipeline;
        let record = |message: &Message| Record::new(Bytes::copy_from_slice(message.payload()));
        let records = batch.messages().iter().map(record).collect();
        let format = self.intake.format.or((self.queue.name == EVENT_QUEUE).then_some(InputFormat::Json));
        let messages = batch.messages();
        let describe = |index| metadata_of(&self.queue.name, &messages[index]);
        let describer = Describer { source: "queue", describe: &describe };
        let target = Target::Map(self.map.clone());
        let commit = match pipeline.prepare(&target, records, format, Some(describer)).await {
            Ok(commit) => commit,
            Err(rejection) if batch.len() > 1 || rejection.kind == RejectionKind::Unavailable => {
                return Err(rejection);
            }
            Err(rejection) => return self.move_aside(batch, &rejection).await,
        };
        if commit.is_direct() {
            return Err(Rejection::unavailable("its transport has store and forward off"));
        }
        let events = commit.accepted.accepted;
        let record = self.queue.recorder(&batch);
        let mut transaction = Transaction::default();
        transaction.remove(batch, Reason::Delivered);
        pipeline.commit_now(commit, transaction).await.map_err(Rejection::unavailable)?;
        record(Fate::Delivered, &format!("to map {}", self.map));
        self.intake.state.count_accepted(events);
        Ok(())
    }

    async fn move_aside(&self, batch: Batch, rejection: &Rejection) -> Result<(), Rejection> {
        let pipeline = &self.intake.pipeline;
        let queue = &self.queue.name;
        let Some(message) = batch.messages().first().cloned() else { return Ok(()) };
        let reason = format!("map {}: {rejection}", self.map);
        let letter = DeadLetterMove {
            origin: queue,
            backout_queue: &self.queue.backout_queue,
            reason: &reason,
            is_secret: pipeline.routing().may_be_secret(Some(&self.map)),
            logs: Some(pipeline.logs()),
        };
        let record = self.queue.recorder(&batch);
        let moved_to = letter.commit(pipeline.store(), batch).await.map_err(Rejection::unavailable)?;
        record(Fate::DeadLettered, &format!("moved to {moved_to}: {reason}"));
        let detail = format!("message {} moved to {moved_to}: {reason}", message.id());
        pipeline.count_failed(&self.map, rejection);
        self.intake.log_rejected(Rejected {
            id: message.id(),
            caller: queue,
            map: Some(&self.map),
            body: message.payload(),
            is_secret: has_secret(&message.attributes().headers),
            reason: &detail,
        });
        tracing::warn!("listener {}: {detail}", self.intake.state.name);
        // An event about an event would come straight back to this listener.
        if queue != EVENT_QUEUE {
            pipeline.events().record(EventKind::DeadLettered, queue, Some(1), Some(detail));
        }
        Ok(())
    }
}

fn metadata_of(queue: &str, message: &Message) -> Value {
    let Attributes { correlation_id, mut headers, .. } = message.attributes();
    headers.retain(|(name, _)| !is_placeholder_header(name));
    json!({
        "name": queue,
        "message_id": message.id(),
        "time": Timestamp::from_microsecond(message.event_time_us()).ok(),
        "priority": message.priority(),
        "correlation_id": correlation_id.as_deref().map(String::from_utf8_lossy),
        "headers": named_values(headers),
    })
}
