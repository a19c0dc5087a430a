//! A node's report on itself.

mod history;
mod incidents;
mod problems;
mod refusal_run;
mod watch;

use std::sync::atomic::Ordering;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::timeout;
use towline_settings::mask;
use towline_store::{Ledger, QueueId, QueueStatus, Reader};
use towline_transports::{ReceiverStatus, TransportStatus};

pub(crate) use self::history::{Charts, History};
pub(crate) use self::incidents::Incident;
pub use self::incidents::{IncidentKind, IncidentReport};
pub(crate) use self::problems::Problem;
pub(crate) use self::refusal_run::RefusalRun;
use crate::Node;
use crate::intake::{KEYS_QUEUE, counter};
use crate::plan::Plan;

/// One minute's growth says nothing of when a queue will be full beyond this.
const HORIZON_SECONDS: f64 = 30.0 * 86_400.0;
const CATCH_UP_LIMIT: Duration = Duration::from_secs(1);

/// A node at one moment.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Its name.
    pub node: String,
    /// Whether it is running, rather than opened just for this command.
    pub running: bool,
    /// What needs an operator, each in a few words.
    pub problems: Vec<String>,
    /// Its past losses and gaps, acknowledged or not.
    pub incidents: Vec<IncidentReport>,
    /// Its console's address.
    pub console: Option<String>,
    /// How much room its disk has.
    pub disk_free_bytes: Option<u64>,
    /// Its listeners.
    pub listeners: IndexMap<String, ListenerReport>,
    /// Its transports.
    pub transports: IndexMap<String, TransportReport>,
    /// Its local queues, and any backlog whose transport or queue has left the configuration.
    pub queues: IndexMap<String, QueueReport>,
    /// Those who send to it over channels.
    pub receivers: Vec<ReceiverStatus>,
    /// Its maps.
    pub maps: IndexMap<String, MapReport>,
}

/// A transport and its queue.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TransportReport {
    /// The transport.
    #[serde(flatten)]
    pub status: TransportStatus,
    /// Its queue.
    #[serde(flatten)]
    pub queue: QueueReport,
    /// How many records its mapping log has failed to write since the node started, if it has a log.
    pub mapping_log_gaps: Option<u64>,
}

/// A queue.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct QueueReport {
    /// Whether the configuration names it.
    pub declared: bool,
    /// How many messages it holds.
    pub depth: u64,
    /// What they count for against `max_storage`.
    pub stored_bytes: u64,
    /// How long the oldest has waited.
    pub oldest_age_seconds: Option<f64>,
    /// Its `max_storage`, if the configuration names it.
    pub max_storage: Option<u64>,
    /// Its traffic, if the node is running.
    pub rates: Option<Rates>,
    /// When it or the disk will be full, if it goes on growing as in the last minute.
    pub full_in_seconds: Option<f64>,
    /// When it will be empty, if it goes on shrinking as it is.
    pub empty_in_seconds: Option<f64>,
    /// When the first of its messages will expire.
    pub first_expiry_in_seconds: Option<f64>,
    /// How many gets are waiting, or have messages under lease.
    pub open_gets: usize,
    /// What became of every message.
    pub ledger: Ledger,
}

/// Messages a second, over the last ten seconds.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Rates {
    /// Into a queue.
    pub accepted: f64,
    /// Out of it, to its destination or its consumers.
    pub delivered: f64,
}

/// A listener. Its counts are since the node started.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListenerReport {
    /// Its protocol, as under `from`.
    pub kind: String,
    /// Where it listens, if it has started.
    pub address: Option<String>,
    /// The map, router or transport that it feeds, unless each caller chooses.
    pub to: Option<String>,
    /// How many events or messages it has accepted.
    pub accepted: u64,
    /// How many times it has turned something away.
    pub refused: u64,
    /// Why it can take nothing at present.
    pub trouble: Option<String>,
}

/// A map or a router.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MapReport {
    /// Where its payloads go.
    pub transports: Vec<String>,
    /// How many bad events it has turned away. Only the first in a request is counted.
    pub failed: u64,
    /// How many times a condition or a plugin has filtered one of its events out.
    pub filtered: u64,
}

impl Node {
    /// Says whether the logs' threads caught up in time.
    pub(crate) async fn flush_logs(&self) -> bool {
        let shelf = self.shelf.clone();
        timeout(CATCH_UP_LIMIT, spawn_blocking(move || shelf.flush())).await.is_ok()
    }

    /// Recent deliveries are counted once committed, but a hung disk must not hide a report.
    pub(crate) async fn catch_up(&self) {
        self.flush_logs().await;
        self.note_findings();
        _ = timeout(CATCH_UP_LIMIT, self.store.settle()).await;
    }

    /// Reports on every listener, transport, queue and map.
    pub async fn status(&self) -> Status {
        self.catch_up().await;
        // The report reads each queue's oldest message from disk.
        block_in_place(|| self.report())
    }

    fn report(&self) -> Status {
        let plan = self.plan();
        let disk_free_bytes = self.shelf.disk.measure();
        let declared = plan.declared_queues();
        let (mut reader, mut queues) = (self.store.reader(), IndexMap::new());
        for queue in self.store.statuses().into_iter().filter(|queue| queue.name != KEYS_QUEUE) {
            let report =
                self.report_queue(&queue, declared.contains(&queue.name), &mut reader, disk_free_bytes);
            queues.insert(
                queue.name.clone(),
                QueueReport { open_gets: plan.directory.open_gets(&queue.name), ..report },
            );
        }
        let transports = plan.routes.iter().map(|(name, route)| {
            let (status, mut queue) =
                (route.transport.status().borrow().clone(), queues.swap_remove(name).unwrap_or_default());
            // A queue that is being delivered has bursts, which say nothing of its future.
            if !status.storing_and_forwarding {
                (queue.full_in_seconds, queue.empty_in_seconds) = (None, None);
            }
            (
                name.clone(),
                TransportReport { status, queue, mapping_log_gaps: route.log.as_ref().map(|log| log.gaps()) },
            )
        });
        let transports = transports.collect();
        queues.retain(|_, queue| queue.declared || queue.depth > 0);
        queues.sort_keys();
        Status {
            node: self.project.name.clone(),
            running: self.running.load(Ordering::Relaxed),
            problems: self.problems().into_iter().map(|problem| problem.text).collect(),
            incidents: self.incidents(),
            console: self.console.lock().as_ref().map(|door| door.address.clone()),
            disk_free_bytes,
            listeners: self.report_listeners(&plan),
            transports,
            queues,
            receivers: self.receivers.statuses(),
            maps: self.report_maps(&plan),
        }
    }

    fn report_queue(
        &self,
        queue: &QueueStatus,
        declared: bool,
        reader: &mut Reader,
        disk_free: Option<u64>,
    ) -> QueueReport {
        let id = QueueId::of(&queue.name);
        let (oldest_age, mut room) = (reader.oldest_age(id).unwrap_or_default(), self.store.room(id));
        room.bytes = room.bytes.min(disk_free.unwrap_or(u64::MAX));
        let trend = self.history.trend(queue, room).unwrap_or_default();
        QueueReport {
            declared,
            depth: queue.ledger.queued,
            stored_bytes: queue.bytes,
            oldest_age_seconds: oldest_age.map(|age| age.as_secs_f64()),
            max_storage: declared.then(|| self.store.capacity(id).bytes),
            rates: trend.rates,
            full_in_seconds: trend
                .full_in
                .filter(|seconds| *seconds < HORIZON_SECONDS && queue.name != crate::config::EVENT_QUEUE),
            empty_in_seconds: trend.empty_in,
            first_expiry_in_seconds: oldest_age
                .and_then(|age| self.store.first_expiry(id, age))
                .map(|time| time.as_secs_f64()),
            open_gets: 0,
            ledger: queue.ledger,
        }
    }

    fn report_listeners(&self, plan: &Plan) -> IndexMap<String, ListenerReport> {
        let states = self.listeners.lock();
        let reports = plan.config.outline.listeners.iter().map(|(name, way)| {
            let state = states.get(name);
            let report = ListenerReport {
                kind: way.kind.clone(),
                address: state.map(|state| mask(&state.address.lock()).into()),
                to: way.to.clone(),
                accepted: state.map_or(0, |state| state.accepted.load(Ordering::Relaxed)),
                refused: state.map_or(0, |state| state.refused.load(Ordering::Relaxed)),
                trouble: state.and_then(|state| Some(mask(state.trouble.lock().as_ref()?).into())),
            };
            (name.clone(), report)
        });
        reports.collect()
    }

    fn report_maps(&self, plan: &Plan) -> IndexMap<String, MapReport> {
        let reports = plan.config.entrances.iter().map(|(name, entrance)| {
            let transports: indexmap::IndexSet<_> =
                entrance.maps.iter().flat_map(|map| map.transports.clone()).collect();
            let [failed, filtered] =
                ["failed", "filtered"].map(|what| self.store.counter(&counter(name, what)));
            (name.clone(), MapReport { transports: transports.into_iter().collect(), failed, filtered })
        });
        reports.collect()
    }
}
