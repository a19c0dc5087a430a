//! Messages that a consumer has been given and has not yet committed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::AbortHandle;
use towline_connector::queues::Ending;
use towline_connector::{Rejection, RejectionKind};
use towline_delivery::DeadLetterMove;
use towline_mapping_log::Fate;
use towline_pipeline::EventKind;
use towline_store::{Batch, CommitError, Message, Reason, Transaction};

use super::Queue;
use super::consumers::OpenGet;

/// These two bound what one queue's leases keep in memory.
const MAX_LEASES: usize = 10_000;
const MAX_LEASED_BYTES: u64 = 256_000_000;

/// One queue's leases, by id. Dropping a lease releases its messages.
pub(super) type Leases = Arc<Mutex<HashMap<String, Lease>>>;

pub(super) struct Lease {
    batch: Batch,
    bytes: u64,
    timer: AbortHandle,
    _get: OpenGet,
}

/// What the end of a lease did.
#[derive(Serialize)]
pub struct EndedLease {
    messages: usize,
    /// The queue that a poison message was moved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    moved_to: Option<String>,
}

/// Releases its caller's last lease when it is dropped, so that a command which is killed holds no messages back.
#[derive(Default)]
pub struct LeaseGuard(Option<(Leases, String)>);

impl LeaseGuard {
    pub(super) fn hold(&mut self, queue: &Queue, lease: &str) {
        *self = Self(Some((queue.leases.clone(), lease.into())));
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        if let Some(lease) = self.0.take().and_then(|(leases, id)| leases.lock().remove(&id)) {
            lease.timer.abort();
        }
    }
}

impl Queue {
    pub(super) fn check_lease_limits(&self) -> Result<(), Rejection> {
        let leases = self.leases.lock();
        if leases.len() < MAX_LEASES
            && leases.values().map(|lease| lease.bytes).sum::<u64>() < MAX_LEASED_BYTES
        {
            return Ok(());
        }
        let problem =
            format!("queue {} has 10,000 leases or 256MB under lease; commit some first", self.name);
        Err(Rejection::unavailable(problem))
    }

    /// Puts a batch under lease for this long, and gives the lease's id.
    pub(super) fn grant_lease(self: &Arc<Self>, batch: Batch, get: OpenGet, time: Duration) -> String {
        let id = self.pipeline.ids().series().take().to_string();
        let bytes = batch.messages().iter().map(Message::stored_size).sum();
        // The lock comes first, so that the timer cannot look for the lease before it is there.
        let mut leases = self.leases.lock();
        let timer = tokio::spawn(self.clone().expire_lease(id.clone(), time)).abort_handle();
        leases.insert(id.clone(), Lease { batch, bytes, timer, _get: get });
        id
    }

    async fn expire_lease(self: Arc<Self>, id: String, time: Duration) {
        tokio::time::sleep(time).await;
        let Some(lease) = self.leases.lock().remove(&id) else { return };
        // If the backout cannot be counted, the messages still go back.
        _ = self.back_out(lease.batch, "its lease ran out").await;
    }

    pub async fn end_lease(&self, id: &str, ending: Ending) -> Result<EndedLease, Rejection> {
        let Some(Lease { batch, timer, _get, .. }) = self.leases.lock().remove(id) else {
            let problem =
                "there is no such lease: it has been ended, has run out, or is from before a restart";
            return Err(Rejection::new(RejectionKind::Conflict, problem));
        };
        timer.abort();
        let messages = batch.len();
        let moved_to = match ending {
            Ending::Commit => self.consume(batch, "its lease was committed").await.map(|()| None),
            Ending::Backout => self.back_out(batch, "by its consumer").await,
            Ending::Release => {
                self.recorder(&batch)(Fate::Released, "by its consumer");
                Ok(None)
            }
        };
        Ok(EndedLease { messages, moved_to: moved_to.map_err(Rejection::unavailable)? })
    }

    /// Takes messages off the queue as delivered.
    pub(super) async fn consume(&self, batch: Batch, detail: &str) -> Result<(), CommitError> {
        let record = self.recorder(&batch);
        let mut transaction = Transaction::default();
        transaction.remove(batch, Reason::Delivered);
        self.pipeline.store().commit(transaction).await.map(|()| record(Fate::Delivered, detail))
    }

    /// Counts a backout against each message. A lone one that reaches the threshold is moved, and this gives its new queue.
    async fn back_out(&self, batch: Batch, detail: &str) -> Result<Option<String>, CommitError> {
        let store = self.pipeline.store();
        // The log line comes first, since another get can have the messages as soon as the backout is committed.
        self.recorder(&batch)(Fate::BackedOut, detail);
        if let [message] = batch.messages()
            && let Some(threshold) = self.backout_threshold
            && let backouts = u64::from(message.backouts()) + 1
            && backouts >= threshold
        {
            let id = message.id();
            let reason = format!("it was backed out {backouts} time(s)");
            let letter = DeadLetterMove {
                origin: &self.name,
                backout_queue: &self.backout_queue,
                reason: &reason,
                is_secret: false,
                logs: Some(self.pipeline.logs()),
            };
            if letter.prepare(store, batch.messages()).is_some() {
                let record = self.recorder(&batch);
                let queue = letter.commit(store, batch).await?;
                record(Fate::DeadLettered, &format!("moved to {queue}: {reason}"));
                let detail = format!("message {id} moved to {queue}: {reason}");
                tracing::warn!("queue {}: {detail}", self.name);
                self.pipeline.events().record(EventKind::DeadLettered, &self.name, Some(1), Some(detail));
                return Ok(Some(queue.into()));
            }
            if backouts == threshold {
                tracing::warn!(
                    "queue {}: message {id} stays, as its backout queue and the dead-letter queue are full",
                    self.name
                );
            }
        }
        let mut transaction = Transaction::default();
        transaction.back_out(batch);
        store.commit(transaction).await.map(|()| None)
    }
}
