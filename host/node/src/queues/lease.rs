//! Messages that a consumer has been given and has not yet committed.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::task::AbortHandle;
use towline_store::{Batch, CommitError, Reason, Transaction};
use towline_transports::{Ending, Rejection, RejectionKind, Removal};

use super::EventKind;
use super::local::{Local, Visit};
use crate::Node;
use crate::intake::unavailable;

/// What one queue's leases may keep in memory.
const MAX_LEASES: usize = 10_000;
const MAX_LEASED_BYTES: u64 = 256_000_000;

pub(super) struct Lease {
    batch: Batch,
    bytes: u64,
    timer: AbortHandle,
    _visit: Visit,
}

/// What the end of a lease did.
#[derive(Serialize)]
pub(super) struct Ended {
    messages: usize,
    /// The queue that a poison message was moved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    moved_to: Option<String>,
}

/// Releases a lease by being dropped, so that a command which is killed holds no messages back.
#[derive(Default)]
pub(crate) struct Tether(Option<(Arc<Local>, String)>);

impl Tether {
    pub(super) fn hold(&mut self, local: &Arc<Local>, lease: &str) {
        *self = Self(Some((local.clone(), lease.into())));
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        if let Some(lease) = self.0.take().and_then(|(local, id)| local.leases.lock().remove(&id)) {
            lease.timer.abort();
        }
    }
}

impl Local {
    pub(super) fn check_lease_limits(&self) -> Result<(), Rejection> {
        let leases = self.leases.lock();
        match leases.len() < MAX_LEASES
            && leases.values().map(|lease| lease.bytes).sum::<u64>() < MAX_LEASED_BYTES
        {
            true => Ok(()),
            false => Err(unavailable(format!(
                "queue {} has 10,000 leases or 256MB under lease; commit some first",
                self.name
            ))),
        }
    }
}

impl Node {
    /// Gives the lease's id.
    pub(super) fn grant_lease(
        self: &Arc<Self>,
        local: &Arc<Local>,
        batch: Batch,
        visit: Visit,
        time: Duration,
    ) -> String {
        let id = self.ids.series().take().to_string();
        let bytes = batch.messages().iter().map(|message| message.stored_size()).sum();
        // The timer must not look for the lease before it is there.
        let mut leases = local.leases.lock();
        let timer = tokio::spawn(self.clone().run_out(local.clone(), id.clone(), time)).abort_handle();
        leases.insert(id.clone(), Lease { batch, bytes, timer, _visit: visit });
        id
    }

    async fn run_out(self: Arc<Self>, local: Arc<Local>, id: String, time: Duration) {
        tokio::time::sleep(time).await;
        let Some(lease) = local.leases.lock().remove(&id) else { return };
        // If the backout cannot be counted, the messages still go back.
        _ = self.back_out(&local, lease.batch).await;
    }

    pub(super) async fn end_lease(
        &self,
        local: &Local,
        id: &str,
        ending: Ending,
    ) -> Result<Ended, Rejection> {
        let Some(Lease { batch, timer, _visit, .. }) = local.leases.lock().remove(id) else {
            let problem =
                "there is no such lease: it has been ended, has run out, or is from before a restart";
            return Err(Rejection::new(RejectionKind::Conflict, problem));
        };
        timer.abort();
        let messages = batch.len();
        let moved_to = match ending {
            Ending::Commit => self.consume(batch).await.map(|()| None),
            Ending::Backout => self.back_out(local, batch).await,
            Ending::Release => Ok(None),
        };
        Ok(Ended { messages, moved_to: moved_to.map_err(unavailable)? })
    }

    pub(super) async fn consume(&self, batch: Batch) -> Result<(), CommitError> {
        let mut change = Transaction::default();
        change.remove(batch, Reason::Delivered);
        self.store.commit(change).await
    }

    /// Gives the queue that the message was moved to, if it was poison.
    async fn back_out(&self, local: &Local, batch: Batch) -> Result<Option<String>, CommitError> {
        if let ([message], Some((threshold, backout_queue))) = (batch.messages(), &local.backout)
            && let backouts = u64::from(message.backouts()) + 1
            && backouts >= *threshold
        {
            let (id, reason) = (message.id(), format!("it was backed out {backouts} time(s)"));
            let removal = Removal { origin: &local.name, backout_queue, reason: &reason, is_secret: false };
            if removal.shelter(&self.store, batch.messages()).is_some() {
                let queue = removal.carry_out(&self.store, batch).await?;
                let detail = format!("message {id} moved to {queue}: {reason}");
                tracing::warn!("queue {}: {detail}", local.name);
                self.events.record(EventKind::DeadLettered, &local.name, Some(1), Some(detail));
                return Ok(Some(queue.into()));
            }
            if backouts == *threshold {
                tracing::warn!(
                    "queue {}: message {id} stays, as its backout queue and the dead-letter queue are full",
                    local.name
                );
            }
        }
        let mut change = Transaction::default();
        change.back_out(batch);
        self.store.commit(change).await.map(|()| None)
    }
}
