//! The shape of `towline status --json`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_delivery::TransportStatus;
use towline_pipeline::IncidentReport;
use towline_queue_manager::ReceiverStatus;
use towline_store::Ledger;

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
