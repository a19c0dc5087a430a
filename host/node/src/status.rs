//! A node's report on itself.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use towline_queue::{Ledger, QueueId};
use towline_transports::{ReceiverStatus, TransportStatus};

use crate::Node;
use crate::intake::{KEYS_QUEUE, counter};

/// A node at one moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// Its name.
    pub node: String,
    /// Whether it is running, rather than opened just for this command.
    pub running: bool,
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
#[derive(Debug, Serialize, Deserialize)]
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
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct QueueReport {
    /// Whether the configuration names it.
    pub declared: bool,
    /// How many messages it holds.
    pub depth: u64,
    /// What they count for against `max_storage`.
    pub stored_bytes: u64,
    /// How long the oldest has waited.
    pub oldest_age_seconds: Option<f64>,
    /// How many gets are waiting, or have messages under lease.
    pub open_gets: usize,
    /// What became of every message.
    pub ledger: Ledger,
}

/// A map.
#[derive(Debug, Serialize, Deserialize)]
pub struct MapReport {
    /// How many bad events it has turned away. Only the first in a request is counted.
    pub failed: u64,
    /// How many times a condition or a plugin has filtered one of its events out.
    pub filtered: u64,
}

impl Node {
    /// Recent deliveries are counted once committed, but a hung disk must not hide a report.
    pub(crate) async fn catch_up(&self) {
        _ = tokio::time::timeout(std::time::Duration::from_secs(1), self.store.settle()).await;
    }

    /// Reports on every transport, queue and map.
    pub async fn status(&self) -> Status {
        self.catch_up().await;
        let local: HashSet<&String> = self.directory.settings.policies().map(|(name, _)| name).collect();
        let mut reader = self.store.reader();
        let mut queues: IndexMap<String, QueueReport> = IndexMap::new();
        for queue in self.store.statuses().into_iter().filter(|queue| queue.name != KEYS_QUEUE) {
            let oldest_age = reader.oldest_age(QueueId::of(&queue.name)).unwrap_or_default();
            let report = QueueReport {
                declared: self.routes.contains_key(&queue.name) || local.contains(&queue.name),
                open_gets: self.directory.open_gets(&queue.name),
                depth: queue.ledger.queued,
                stored_bytes: queue.bytes,
                oldest_age_seconds: oldest_age.map(|age| age.as_secs_f64()),
                ledger: queue.ledger,
            };
            queues.insert(queue.name, report);
        }
        let transports = self.routes.iter().map(|(name, route)| {
            let report = TransportReport {
                status: route.transport.status().borrow().clone(),
                queue: queues.swap_remove(name).unwrap_or_default(),
                mapping_log_gaps: route.log.as_ref().map(|log| log.gaps()),
            };
            (name.clone(), report)
        });
        let transports = transports.collect();
        queues.retain(|_, queue| queue.declared || queue.depth > 0);
        queues.sort_keys();
        let count = |map: &str, what| self.store.counter(&counter(map, what));
        let report = |map: &String| {
            (map.clone(), MapReport { failed: count(map, "failed"), filtered: count(map, "filtered") })
        };
        let maps = self.map_names.iter().map(report);
        Status {
            node: self.name.clone(),
            running: self.running.load(std::sync::atomic::Ordering::Relaxed),
            transports,
            queues,
            receivers: self.receivers.statuses(),
            maps: maps.collect(),
        }
    }
}
