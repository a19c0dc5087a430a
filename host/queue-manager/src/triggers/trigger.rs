//! Watches one local queue, and fires whenever its trigger's condition holds.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use towline_connector::Envelope;
use towline_store::{Content, Ledger, Store, Transaction};

use super::Triggers;
use super::process::{Process, ProcessError};
use crate::config::{TriggerKind, TriggerSettings};
use crate::local::Queue;
use crate::writing::MultiQueueWrite;

/// The wait after an initiation queue has not taken a trigger message, and the first wait after a process has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// The most trigger messages in one commit.
const MAX_AT_ONCE: u64 = 1000;

pub(super) struct Trigger {
    pub shared: Arc<Triggers>,
    pub queue: Arc<Queue>,
    pub settings: TriggerSettings,
    /// Without a process, it writes to its initiation queue.
    pub process: Option<Arc<Process>>,
    pub stop: watch::Receiver<()>,
}

impl Trigger {
    /// Fires until `stop` changes, and then waits for its processes to be ended.
    pub async fn run(self: Arc<Self>) {
        let mut running = JoinSet::new();
        let mut stop = self.stop.clone();
        let watch = async {
            match self.settings.kind {
                TriggerKind::Every => self.fire_for_each(&mut running).await,
                TriggerKind::First | TriggerKind::Depth => self.fire_at_depth(&mut running).await,
            }
        };
        tokio::select! {
            () = watch => {}
            _ = stop.changed() => {}
        }
        running.join_all().await;
    }

    fn store(&self) -> &Store {
        self.shared.pipeline.store()
    }

    fn ledger(&self) -> Ledger {
        self.store().status(self.queue.id).ledger
    }

    /// How many messages have ever left the queue.
    fn departed(&self) -> u64 {
        let ledger = self.ledger();
        ledger.accepted - ledger.queued
    }

    /// Fires once for each message. The store counts the firings, so that a restart makes up for those that it cut short.
    async fn fire_for_each(self: &Arc<Self>, running: &mut JoinSet<()>) {
        let store = self.store();
        let key = format!("trigger/{}/fired", self.queue.name);
        let count = |firings| {
            let mut transaction = Transaction::default();
            transaction.add(&key, firings);
            transaction
        };
        let mut arrivals = store.arrivals(self.queue.id);
        // Messages that came and went while there was no trigger are owed no firing.
        let mut fired = store.counter(&key).max(self.departed());
        store.commit_later(count(fired - store.counter(&key)));
        loop {
            while running.try_join_next().is_some() {}
            let owed = self.ledger().accepted.saturating_sub(fired);
            match &self.process {
                _ if owed == 0 => _ = arrivals.changed().await,
                Some(process) if running.len() >= process.max_running() => _ = running.join_next().await,
                Some(process) => {
                    running.spawn(self.clone().run_for_message(process.clone(), count(1)));
                    fired += 1;
                }
                None => fired += self.write_trigger_messages(owed.min(MAX_AT_ONCE), count).await,
            }
        }
    }

    /// Fires when the queue reaches its depth, and again only once that firing has had its effect or its `interval`.
    async fn fire_at_depth(self: &Arc<Self>, running: &mut JoinSet<()>) {
        let depth = self.settings.depth.map_or(1, u64::from);
        let interval = self.settings.interval.unless_zero().unwrap_or(Duration::MAX);
        let consumers = &self.queue.consumers;
        let mut arrivals = self.store().arrivals(self.queue.id);
        let mut departures = self.store().departures(self.queue.id);
        let mut ended_gets = consumers.ended_gets();
        loop {
            while self.ledger().queued < depth {
                _ = arrivals.changed().await;
            }
            let departed = self.departed();
            let accepted = self.ledger().accepted;
            if let Some(process) = self.process.clone() {
                // As a task of its own, the process is ended in good order even if this future is dropped.
                let trigger = self.clone();
                running.spawn(async move { _ = trigger.run_process(&process).await });
                while running.join_next().await.is_some() {}
                // The process may have taken some messages and left others, or more may have come as it ended.
                if self.departed() > departed {
                    continue;
                }
            } else {
                while self.write_trigger_messages(1, |_| Transaction::default()).await == 0 {}
            }
            // Between two looks the queue can fall below the depth and rise again. That shows as the earlier messages
            // having gone, with no consumer left to see to the rest.
            let has_been_served = || self.departed() + depth > accepted && consumers.open_gets() == 0;
            while self.ledger().queued >= depth && !has_been_served() {
                tokio::select! {
                    _ = departures.changed() => {}
                    _ = ended_gets.changed() => {}
                    () = sleep(interval) => if consumers.open_gets() == 0 { break },
                }
            }
        }
    }

    /// Runs the process until it succeeds, or fails with no message left for it. It then commits `done`, unless the node has
    /// cut it short.
    async fn run_for_message(self: Arc<Self>, process: Arc<Process>, done: Transaction) {
        let mut stop = self.stop.clone();
        let mut pause = RETRY_INTERVAL;
        while let Err(error) = self.run_process(&process).await {
            if matches!(error, ProcessError::Stopping) || timeout(pause, stop.changed()).await.is_ok() {
                return;
            }
            if self.ledger().queued == 0 {
                break;
            }
            pause = (2 * pause).min(LONGEST_RETRY_INTERVAL);
        }
        self.store().commit_later(done);
    }

    /// Runs the process once, as soon as it has a free slot.
    async fn run_process(&self, process: &Process) -> Result<(), ProcessError> {
        let queue = &self.queue.name;
        let mut stop = self.stop.clone();
        let _slot = tokio::select! {
            biased;
            _ = stop.changed() => return Err(ProcessError::Stopping),
            slot = process.slots.acquire() => slot,
        };
        let config = std::path::absolute(&self.shared.config_file).unwrap_or_default();
        let variables = [
            ("TOWLINE_NODE", self.shared.node_name.clone()),
            ("TOWLINE_CONFIG", config.display().to_string()),
            ("TOWLINE_QUEUE", queue.clone()),
            ("TOWLINE_DEPTH", self.ledger().queued.to_string()),
            ("TOWLINE_TRIGGER_DATA", self.settings.data.clone().unwrap_or_default()),
        ];
        let result = process.run(&variables, stop).await;
        let failure = result.as_ref().err().map(|error| format!("process {}: {error}", process.name));
        if let Some(failure) = &failure {
            tracing::warn!("queue {queue}: {failure}");
        }
        self.shared.set_failure(queue, failure);
        result
    }

    /// Writes up to `wanted` trigger messages, along with what `count` makes of their number, and gives that number.
    /// If it can write none, it first waits for the retry interval.
    async fn write_trigger_messages(&self, wanted: u64, count: impl Fn(u64) -> Transaction) -> u64 {
        let Triggers { pipeline, directory, node_name, .. } = &*self.shared;
        let queue = &self.queue.name;
        let initiation_queue = self.settings.initiation_queue.as_deref().unwrap_or_default();
        let time = Timestamp::now();
        let payload = json!({
            "queue": queue, "node": node_name, "type": self.settings.kind, "depth": self.ledger().queued,
            "data": self.settings.data, "time": time,
        });
        let payload = payload.to_string();
        let mut ids = pipeline.ids().series();
        let mut write = MultiQueueWrite::new(pipeline.clone(), directory.get(), 0);
        for _ in 0..wanted {
            let mut envelope =
                Envelope::new(ids.take(), time.as_microsecond(), Content::Json, payload.as_bytes());
            if write.add(initiation_queue, &mut envelope).is_err() {
                break;
            }
        }
        let written = write.messages();
        if written > 0 && write.commit(count(written)).await.is_ok() {
            self.shared.set_failure(queue, None);
            return written;
        }
        self.shared.set_failure(queue, Some(format!("queue {initiation_queue} cannot take its message")));
        sleep(RETRY_INTERVAL).await;
        0
    }
}
