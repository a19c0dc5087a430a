//! Watches a local queue, and starts a process or writes a trigger message when its condition holds.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use towline_queue::{Content, Ledger, QueueId, Transaction};
use towline_transports::{Consignment, Parcel};

use super::consignment::Parts;
use super::local::Local;
use super::process::{Failed, Process};
use crate::Node;
use crate::config::{LocalQueue, QueueSettings, TriggerKind, TriggerSettings};

/// The wait after an initiation queue has refused a trigger message.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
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
                (_, Some(process)) => self.start(process, running, count(1)).await.map_or(0, |()| 1),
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
                    self.start(process, running, Transaction::default()).await;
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

    /// Starts the process once it has a free slot. `done` is committed unless the node cuts it short.
    async fn start(
        self: &Arc<Self>,
        process: &Arc<Process>,
        running: &mut JoinSet<()>,
        done: Transaction,
    ) -> Option<()> {
        let slot = process.slots.clone().acquire_owned().await.ok()?;
        let (trigger, process) = (self.clone(), process.clone());
        running.spawn(async move {
            let Self { node, queue, settings, stop, .. } = &*trigger;
            let config = std::path::absolute(&node.project.path).unwrap_or_default();
            let variables = [
                ("TOWLINE_NODE", node.project.name.clone()),
                ("TOWLINE_CONFIG", config.display().to_string()),
                ("TOWLINE_QUEUE", queue.clone()),
                ("TOWLINE_DEPTH", trigger.ledger().queued.to_string()),
                ("TOWLINE_TRIGGER_DATA", settings.data.clone().unwrap_or_default()),
            ];
            let result = process.run(&variables, stop.clone()).await;
            if !matches!(result, Err(Failed::Stopping)) {
                node.store.commit_later(done);
            }
            result
                .unwrap_or_else(|failed| tracing::warn!("queue {queue}: process {}: {failed}", process.name));
            drop(slot);
        });
        Some(())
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
            return written;
        }
        // The event queue tells of a full queue, and the node's log of a failing disk.
        sleep(RETRY_INTERVAL).await;
        0
    }
}
