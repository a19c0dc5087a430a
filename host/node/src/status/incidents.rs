//! Losses that no ledger shows. The store counts them, so that they outlast a restart.

use towline_queue::{CommitError, Transaction};

use crate::Node;
use crate::queues::EventKind;

/// What has gone wrong.
#[derive(Debug, Clone, Copy)]
pub(crate) enum IncidentKind {
    /// A listener's source has skipped or lost messages.
    Gap,
    /// A listener has put a file aside as failed.
    FileFailed,
}

/// One loss.
pub(crate) struct Incident<'a> {
    pub kind: IncidentKind,
    /// The listener's name.
    pub source: &'a str,
    /// How many messages it has cost, if that is known.
    pub messages: Option<u64>,
    pub detail: &'a str,
}

impl Node {
    /// Commits an incident along with `change`, and raises its event.
    pub(crate) async fn record_incident(
        &self,
        Incident { kind, source, messages, detail }: Incident<'_>,
        mut change: Transaction,
    ) -> Result<(), CommitError> {
        let (word, event) = match kind {
            IncidentKind::Gap => ("gap", EventKind::Gap),
            IncidentKind::FileFailed => ("file_failed", EventKind::FileFailed),
        };
        let key = format!("incident/{word}/{source}");
        change
            .add(&key, 1)
            .add(format!("{key}/messages"), messages.unwrap_or(0))
            .set(key, Some(detail.into()));
        self.store.commit(change).await?;
        tracing::warn!("listener {source}: {detail}");
        self.events.record(event, source, messages, Some(detail.into()));
        Ok(())
    }
}
