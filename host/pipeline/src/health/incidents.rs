//! Past losses and gaps. Each is counted in the store, and is a problem until an operator acknowledges that count.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::Rejection;
use towline_settings::mask;
use towline_store::{Store, Transaction};

use super::{EVENT_QUEUE, is_hidden_queue};

/// A count and its latest detail are stored under `incident/KIND/SOURCE`.
const COUNT_PREFIX: &str = "incident/";
const ACKNOWLEDGED_PREFIX: &str = "acknowledged/";
const MAX_DETAIL_CHARACTERS: usize = 500;

/// What has been lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    /// Messages of a queue have outlived their time.
    Expired,
    /// Messages of a queue have made room for newer ones.
    Evicted,
    /// Messages of a queue have been lost to damage.
    Damaged,
    /// The newest queue file has been removed, cut short or damaged.
    QueueFileDamaged,
    /// The folder of the queues has been emptied or replaced.
    QueuesReplaced,
    /// A listener's source has skipped or lost messages.
    Gap,
    /// A listener has put a file aside as failed.
    FileFailed,
    /// Messages that a transport sent with no confirmation may not have arrived.
    PossibleLoss,
    /// A map's `previous` has forgotten keys, as it had too many.
    KeysForgotten,
    /// A log has lost lines.
    LogGap,
    /// A part of the node has crashed, and has been restarted.
    Crash,
}

/// One loss that no queue's ledger shows.
pub(crate) struct Incident<'a> {
    pub kind: IncidentKind,
    /// The name of the listener, the transport, the map or the node.
    pub source: &'a str,
    /// How many messages it has cost, if that is known.
    pub messages: Option<u64>,
    pub detail: &'a str,
}

/// The incidents of one kind at one source, since the data directory was made.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct IncidentReport {
    /// What has been lost.
    pub kind: IncidentKind,
    /// The queue, transport, listener, map or node.
    pub source: String,
    /// How many messages, for the kinds that a ledger counts. For the others, how many times.
    pub count: u64,
    /// How many of those came after the last `status --acknowledge`.
    pub unacknowledged: u64,
    /// What happened the last time.
    pub detail: Option<String>,
}

impl IncidentKind {
    /// Its name in JSON, and in the store's keys.
    pub fn word(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

impl Incident<'_> {
    /// The transaction that counts it and keeps its detail.
    pub fn transaction(&self) -> Transaction {
        let key = format!("{COUNT_PREFIX}{}/{}", self.kind.word(), self.source);
        let mut detail: String = mask(self.detail).chars().take(MAX_DETAIL_CHARACTERS).collect();
        detail.extend(self.messages.map(|count| format!(" ({count} message(s))")));
        let mut transaction = Transaction::default();
        transaction.add(&key, 1).set(key, Some(detail.into()));
        transaction
    }
}

impl IncidentReport {
    /// What to tell an operator of the unacknowledged incidents.
    pub fn describe(&self) -> String {
        let Self { source, unacknowledged: count, .. } = self;
        let detail = self.detail.as_deref().unwrap_or_default();
        let lost = |how: &str| format!("{source} has lost {count} message(s), which {how}");
        let latest = match self.kind {
            IncidentKind::Expired => return lost("expired"),
            IncidentKind::Evicted => return lost("were evicted"),
            IncidentKind::Damaged => return lost("were damaged"),
            IncidentKind::Gap => format!("listener {source} has had a gap: {detail}"),
            IncidentKind::FileFailed => format!("listener {source} has had a file that failed: {detail}"),
            _ => detail.to_owned(),
        };
        if *count > 1 { format!("{latest}; this is the latest of {count}") } else { latest }
    }
}

/// The incidents of one node.
pub struct Incidents {
    node: String,
    store: Arc<Store>,
}

impl Incidents {
    pub(crate) fn new(node: &str, store: Arc<Store>) -> Self {
        Self { node: node.into(), store }
    }

    /// Records an incident as soon as the disk allows. It does not wait for that.
    pub fn note(&self, kind: IncidentKind, source: &str, detail: &str) {
        self.store.commit_later(Incident { kind, source, messages: None, detail }.transaction());
    }

    /// All incidents by kind and source, with the losses that the queues' ledgers count.
    pub fn reports(&self) -> Vec<IncidentReport> {
        let mut reports = Vec::new();
        let mut add = |kind: IncidentKind, source: &str, count: u64, detail: Option<String>| {
            if count > 0 {
                let stored = self.store.value(&acknowledged_key(kind, source));
                let acknowledged =
                    stored.and_then(|value| value.try_into().ok()).map_or(0, u64::from_le_bytes);
                let unacknowledged = count.saturating_sub(acknowledged);
                reports.push(IncidentReport { kind, source: source.into(), count, unacknowledged, detail });
            }
        };
        for queue in self.store.statuses() {
            // The node's own queues are meant to keep only their newest messages.
            if queue.name != EVENT_QUEUE && !is_hidden_queue(&queue.name) {
                add(IncidentKind::Expired, &queue.name, queue.ledger.expired, None);
                add(IncidentKind::Evicted, &queue.name, queue.ledger.evicted, None);
            }
            add(IncidentKind::Damaged, &queue.name, queue.ledger.damaged, None);
        }
        let damage = self.store.file_damage();
        add(IncidentKind::QueueFileDamaged, &self.node, damage.times, Some(damage.latest));
        for (key, detail) in self.store.values(COUNT_PREFIX) {
            if let Some((word, source)) = key[COUNT_PREFIX.len()..].split_once('/')
                && let Ok(kind) = serde_json::from_value(word.into())
            {
                add(kind, source, self.store.counter(&key), Some(String::from_utf8_lossy(&detail).into()));
            }
        }
        reports
    }

    /// Acknowledges all incidents so far, and describes those that were problems until now.
    pub async fn acknowledge(&self) -> Result<Vec<String>, Rejection> {
        let mut transaction = Transaction::default();
        let mut cleared = Vec::new();
        for report in self.reports().iter().filter(|report| report.unacknowledged > 0) {
            let key = acknowledged_key(report.kind, &report.source);
            transaction.set(key, Some(report.count.to_le_bytes().into()));
            cleared.push(report.describe());
        }
        self.store.commit(transaction).await.map_err(Rejection::unavailable)?;
        Ok(cleared)
    }
}

fn acknowledged_key(kind: IncidentKind, source: &str) -> String {
    format!("{ACKNOWLEDGED_PREFIX}{}/{source}", kind.word())
}
