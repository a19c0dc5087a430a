//! Past losses and gaps. Each is counted in the store, and is a problem until an operator acknowledges that count.

use std::sync::atomic::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::mask;
use towline_store::{CommitError, Transaction};
use towline_transports::Rejection;

use crate::Node;
use crate::config::EVENT_QUEUE;
use crate::intake::{KEYS_QUEUE, unavailable};
use crate::queues::EventKind;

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
    /// A log has lost lines.
    LogGap,
    /// A part of the node has crashed, and has been restarted.
    Crash,
}

/// One loss that no ledger shows.
pub(crate) struct Incident<'a> {
    pub kind: IncidentKind,
    /// The name of the listener, the transport or the node.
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
    /// The queue, transport, listener or node.
    pub source: String,
    /// How many messages, for the kinds that a ledger counts. For the others, how many times.
    pub count: u64,
    /// How many of those came after the last `status --acknowledge`.
    pub unacknowledged: u64,
    /// What happened the last time.
    pub detail: Option<String>,
}

impl IncidentKind {
    pub(super) fn word(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

impl Incident<'_> {
    fn add_to(&self, change: &mut Transaction) {
        let key = format!("{COUNT_PREFIX}{}/{}", self.kind.word(), self.source);
        let mut detail: String = mask(self.detail).chars().take(MAX_DETAIL_CHARACTERS).collect();
        detail.extend(self.messages.map(|count| format!(" ({count} message(s))")));
        change.add(&key, 1).set(key, Some(detail.into()));
    }
}

impl IncidentReport {
    /// What to tell an operator of the unacknowledged ones.
    pub(super) fn describe(&self) -> String {
        let Self { source, unacknowledged: count, .. } = self;
        let detail = self.detail.as_deref().unwrap_or_default();
        let what = match self.kind {
            IncidentKind::Expired => return format!("{source} has lost {count} message(s), which expired"),
            IncidentKind::Evicted => {
                return format!("{source} has lost {count} message(s), which were evicted");
            }
            IncidentKind::Damaged => {
                return format!("{source} has lost {count} message(s), which were damaged");
            }
            IncidentKind::Gap => format!("listener {source} has had a gap: {detail}"),
            IncidentKind::FileFailed => format!("listener {source} has had a file that failed: {detail}"),
            _ => detail.to_owned(),
        };
        if *count > 1 { format!("{what}; this is the latest of {count}") } else { what }
    }
}

fn acknowledged_key(kind: IncidentKind, source: &str) -> String {
    format!("{ACKNOWLEDGED_PREFIX}{}/{source}", kind.word())
}

impl Node {
    /// Commits a listener's incident along with `change`, and raises its event.
    pub(crate) async fn record_incident(
        &self,
        incident: Incident<'_>,
        mut change: Transaction,
    ) -> Result<(), CommitError> {
        incident.add_to(&mut change);
        self.store.commit(change).await?;
        let Incident { kind, source, messages, detail } = incident;
        tracing::warn!("listener {source}: {detail}");
        let event = if kind == IncidentKind::FileFailed { EventKind::FileFailed } else { EventKind::Gap };
        self.events.record(event, source, messages, Some(detail.into()));
        Ok(())
    }

    /// Records one of the node's own incidents, as soon as the disk lets it.
    pub(crate) fn note_incident(&self, kind: IncidentKind, source: &str, detail: &str) {
        let mut change = Transaction::default();
        Incident { kind, source, messages: None, detail }.add_to(&mut change);
        self.store.commit_later(change);
    }

    /// Records what the transports and the logs have found since the last call.
    pub(crate) fn note_findings(&self) {
        for (name, route) in &self.plan().routes {
            let status = route.transport.status().borrow().clone();
            if route.noted_losses.fetch_max(status.possible_losses, Ordering::Relaxed)
                < status.possible_losses
            {
                let cause = status.last_possible_loss.unwrap_or_default();
                let detail = format!("transport {name} may have lost messages: {cause}");
                self.note_incident(IncidentKind::PossibleLoss, name, &detail);
            }
        }
        for log in self.shelf.all() {
            if let Some(cause) = log.take_new_gap() {
                let detail = format!("the mapping log of {} has a gap: {cause}", log.name());
                self.note_incident(IncidentKind::LogGap, log.name(), &detail);
            }
        }
        for finding in self.shelf.disk.inventory.take_findings() {
            tracing::error!("{finding}");
            self.note_incident(IncidentKind::LogGap, &self.project.name, &finding);
        }
    }

    pub(super) fn incidents(&self) -> Vec<IncidentReport> {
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
            // The node's own queues keep only their newest messages, by design.
            if ![EVENT_QUEUE, KEYS_QUEUE].contains(&queue.name.as_str()) {
                add(IncidentKind::Expired, &queue.name, queue.ledger.expired, None);
                add(IncidentKind::Evicted, &queue.name, queue.ledger.evicted, None);
            }
            add(IncidentKind::Damaged, &queue.name, queue.ledger.damaged, None);
        }
        let damage = self.store.file_damage();
        add(IncidentKind::QueueFileDamaged, &self.project.name, damage.times, Some(damage.latest));
        for (key, detail) in self.store.values(COUNT_PREFIX) {
            if let Some((word, source)) = key[COUNT_PREFIX.len()..].split_once('/')
                && let Ok(kind) = serde_json::from_value(word.into())
            {
                add(kind, source, self.store.counter(&key), Some(String::from_utf8_lossy(&detail).into()));
            }
        }
        reports
    }

    /// Clears the problems that tell of the past, and gives them. Any that go on come back.
    pub(crate) async fn acknowledge(&self) -> Result<Vec<String>, Rejection> {
        self.catch_up().await;
        let mut change = Transaction::default();
        let mut cleared = Vec::new();
        for report in self.incidents().iter().filter(|report| report.unacknowledged > 0) {
            change
                .set(acknowledged_key(report.kind, &report.source), Some(report.count.to_le_bytes().into()));
            cleared.push(report.describe());
        }
        self.store.commit(change).await.map_err(unavailable)?;
        cleared.extend(self.forget_failures());
        Ok(cleared)
    }
}
