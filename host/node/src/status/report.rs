//! The shape of `towline status --json`.

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_delivery::TransportStatus;
use towline_pipeline::IncidentReport;
use towline_queue_manager::ReceiverStatus;
use towline_store::Ledger;

use super::Problem;

/// A node at one moment.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Its name.
    pub node: String,
    /// The version of Towline that it runs.
    pub version: String,
    /// The hash of the configuration that it runs on, as `towline config --hash` gives that of the files.
    pub config_hash: String,
    /// The name of its machine's time zone, if that has one.
    pub time_zone: Option<String>,
    /// When this was reported.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// Whether it is running, rather than opened just for this command.
    pub running: bool,
    /// What needs an operator, each in a few words.
    pub problems: Vec<String>,
    /// Each of `problems`, with its kind and its source.
    pub problem_details: Vec<Problem>,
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
    /// The channels whose receiving end an operator has stopped.
    pub stopped_channels: Vec<String>,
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
    /// False if store and forward is off.
    pub stores: bool,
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
    /// Its `max_depth`, if it has one.
    pub max_depth: Option<u64>,
    /// How much of its room it uses, from 0 to 1, by the nearer of those two limits.
    pub used: f64,
    /// What it does with new messages when it is full.
    pub when_full: WhenFull,
    /// Whether it does that now.
    pub is_full: bool,
    /// What it has turned away or dropped in the last minute, if the node is running.
    pub last_minute: Losses,
    /// Whether it is DEAD.LETTER or another backout queue.
    pub takes_dead_letters: bool,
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

/// What a full queue does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    /// It turns new messages away.
    #[default]
    Refuses,
    /// It drops its oldest messages to make room.
    Evicts,
    /// It makes callers wait for room.
    Blocks,
}

impl WhenFull {
    /// What a full queue does, in words that can follow its name.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Refuses => "refuses new messages",
            Self::Evicts => "drops its oldest messages",
            Self::Blocks => "makes callers wait",
        }
    }
}

/// How many messages a queue has not taken or not kept, in some time.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "each is the ledger's count of the same name")]
pub struct Losses {
    pub refused: u64,
    pub evicted: u64,
    pub expired: u64,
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
