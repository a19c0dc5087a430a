//! Watches a local queue, and starts a process or writes a trigger message when its condition holds.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use towline_store::{Content, Ledger, QueueId, Transaction};
use towline_transports::{Consignment, Parcel};

use super::consignment::Parts;
use super::local::Local;
use super::process::{Failed, Process};
use crate::Node;
use crate::config::{LocalQueue, QueueSettings, TriggerKind, TriggerSettings};

/// The wait after an initiation queue has refused a trigger message, and the first after a process has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const MAX_AT_ONCE: u64 = 1000;

struct Trigger {
    node: Arc<Node>,
    queue: String,
    id: QueueId,
    local: Arc<Local>,
    settings: TriggerSettings,
    process: Option<Arc<Process>>,
    stop: watch::Receiver<()>,
}

pub(super) fn start_all(node: &Arc<Node>, stop: &watch::Receiver<()>) -> Vec<JoinHandle<()>> {
    let plan = node.plan();
    let home = node.project.path.parent().unwrap_or(Path::new(""));
    let processes: HashMap<&String, Arc<Process>> = plan
        .config
        .processes
        .iter()
        .map(|(name, settings)| (name, Arc::new(Process::new(name, settings, home))))
        .collect();
    let start = |(name, queue): (&String, &QueueSettings)| {
        let QueueSettings::Local(LocalQueue { trigger: Some(settings), .. }) = queue else { return None };
        let process = settings.process.as_ref().map(|name| processes[name].clone());
        let (id, local, stop) = (QueueId::of(name), plan.directory.local(name).ok()?, stop.clone());
        let trigger = Trigger {
            node: node.clone(),
            queue: name.clone(),
            id,
            local,
            settings: settings.clone(),
            process,
            stop,
        };
        Some(tokio::spawn(Arc::new(trigger).run()))
    };
    plan.config.queues.0.iter().filter_map(start).collect()
}

impl Trigger {
    async fn run(self: Arc<Self>) {
        let (mut running, mut stop) = (JoinSet::new(), self.stop.clone());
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

    fn ledger(&self) -> Ledger {
        self.node.store.status(self.id).ledger
    }

    /// How many messages have left the queue.
    fn gone(&self) -> u64 {
        let ledger = self.ledger();
        ledger.accepted - ledger.queued
    }

    /// The store counts the firings, so that a restart makes up for those that it cut short.
    async fn fire_for_each(self: &Arc<Self>, running: &mut JoinSet<()>) {
        let (store, key) = (&self.node.store, format!("trigger/{}/fired", self.queue));
        let count = |firings| {
            let mut change = Transaction::default();
            change.add(&key, firings);
            change
        };
        let mut arrivals = store.arrivals(self.id);
        // Messages that came and went while there was no trigger are owed nothing.
        let mut fired = store.counter(&key).max(self.gone());
        store.commit_later(count(fired - store.counter(&key)));
        loop {
            while running.try_join_next().is_some() {}
            fired += match (self.ledger().accepted.saturating_sub(fired).min(MAX_AT_ONCE), &self.process) {
                (0, _) => arrivals.changed().await.map_or(0, |()| 0),
                (_, Some(process)) if running.len() >= process.max_running() => {
                    running.join_next().await.map_or(0, |_| 0)
                }
                (_, Some(process)) => {
                    running.spawn(self.clone().run_for_message(process.clone(), count(1)));
                    1
                }
                (owed, None) => self.initiate(owed, count).await,
            };
        }
    }

    async fn fire_at_depth(self: &Arc<Self>, running: &mut JoinSet<()>) {
        let (store, depth) = (&self.node.store, self.settings.depth.map_or(1, u64::from));
        let (mut arrivals, mut departures) = (store.arrivals(self.id), store.departures(self.id));
        let mut ended_gets = self.local.ended_gets();
        loop {
            while self.ledger().queued < depth {
                _ = arrivals.changed().await;
            }
            let (gone, accepted) = (self.gone(), self.ledger().accepted);
            match &self.process {
                Some(process) => {
                    let (trigger, process) = (self.clone(), process.clone());
                    running.spawn(async move { _ = trigger.run_process(&process).await });
                    while running.join_next().await.is_some() {}
                    // It took some and left some, or more came as it ended.
                    if self.gone() > gone {
                        continue;
                    }
                }
                None => while self.initiate(1, |_| Transaction::default()).await == 0 {},
            }
            // Between two looks the queue can fall below the depth and rise again, which shows as all that was
            // there having gone, with no consumer left to see to the rest.
            let has_been_served = || self.gone() + depth > accepted && self.local.open_gets() == 0;
            while self.ledger().queued >= depth && !has_been_served() {
                let interval = self.settings.interval.unless_zero().unwrap_or(Duration::MAX);
                tokio::select! {
                    _ = departures.changed() => {}
                    _ = ended_gets.changed() => {}
                    () = sleep(interval) => if self.local.open_gets() == 0 { break },
                }
            }
        }
    }

    /// Runs the process until it succeeds, or fails with no message left for it. `done` is committed unless the
    /// node cuts that short.
    async fn run_for_message(self: Arc<Self>, process: Arc<Process>, done: Transaction) {
        let mut stop = self.stop.clone();
        let mut pause = RETRY_INTERVAL;
        while let Err(failed) = self.run_process(&process).await {
            if matches!(failed, Failed::Stopping) || timeout(pause, stop.changed()).await.is_ok() {
                return;
            } else if self.ledger().queued == 0 {
                break;
            }
            pause = (2 * pause).min(LONGEST_RETRY_INTERVAL);
        }
        self.node.store.commit_later(done);
    }

    /// Runs the process once, as soon as it has a free slot.
    async fn run_process(&self, process: &Process) -> Result<(), Failed> {
        let Self { node, queue, settings, .. } = self;
        let mut stop = self.stop.clone();
        let _slot = tokio::select! {
            biased;
            _ = stop.changed() => return Err(Failed::Stopping),
            slot = process.slots.acquire() => slot,
        };
        let config = std::path::absolute(&node.project.path).unwrap_or_default();
        let variables = [
            ("TOWLINE_NODE", node.project.name.clone()),
            ("TOWLINE_CONFIG", config.display().to_string()),
            ("TOWLINE_QUEUE", queue.clone()),
            ("TOWLINE_DEPTH", self.ledger().queued.to_string()),
            ("TOWLINE_TRIGGER_DATA", settings.data.clone().unwrap_or_default()),
        ];
        let result = process.run(&variables, stop).await;
        if let Err(failed) = &result {
            let failure = format!("process {}: {failed}", process.name);
            tracing::warn!("queue {queue}: {failure}");
            node.failing_triggers.lock().insert(queue.clone(), failure);
        } else {
            node.failing_triggers.lock().shift_remove(queue);
        }
        result
    }

    /// Writes up to `wanted` trigger messages, and gives how many. If none, it has waited.
    async fn initiate(&self, wanted: u64, count: impl Fn(u64) -> Transaction) -> u64 {
        let Self { node, queue, settings, .. } = self;
        let (time, target) = (Timestamp::now(), settings.initiation_queue.as_deref().unwrap_or_default());
        let payload = json!({
            "queue": queue, "node": node.project.name, "type": settings.kind, "depth": self.ledger().queued,
            "data": settings.data, "time": time,
        });
        let (payload, mut ids, mut parts) =
            (payload.to_string(), node.ids.series(), Box::new(Parts::new(node, 0)));
        let mut parcel = || Parcel::new(ids.take(), time.as_microsecond(), Content::Json, payload.as_bytes());
        let written = (0..wanted).take_while(|_| parts.add(target, &mut parcel()).is_ok()).count() as u64;
        if written > 0 && parts.commit(count(written)).await.is_ok() {
            node.failing_triggers.lock().shift_remove(queue);
            return written;
        }
        node.failing_triggers.lock().insert(queue.clone(), format!("queue {target} cannot take its message"));
        sleep(RETRY_INTERVAL).await;
        0
    }
}
