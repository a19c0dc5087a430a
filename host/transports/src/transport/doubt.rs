//! Exactly once. Before a batch is sent, its number is synced and its members are pinned. The destination
//! commits that number with the data, so after any failure its number says whether the pinned ones arrived.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towline_queue::{Batch, CommitError, IdRuns, QueueId, Reader, Reason, Selection, Store, Transaction};

use crate::{Mark, OnDoubt};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Numbers {
    /// The last batch that was sent. Any pinned messages are its members.
    sent: u64,
    /// The last that the destination is known to have.
    confirmed: u64,
    /// An operator has said to go on from whatever number the destination has.
    adopt: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unsettled {
    #[error(
        "the destination has batch {theirs}, but this node has sent only {ours}: its data was restored or cloned"
    )]
    Ahead { theirs: u64, ours: u64 },
    #[error("{count} message(s) are in doubt, and the destination cannot say whether they arrived")]
    Unknown { count: usize },
    #[error("cannot record a batch: {0}")]
    Store(#[from] CommitError),
}

pub(super) struct Doubt {
    pub policy: OnDoubt,
    store: Arc<Store>,
    queue: QueueId,
    transport: String,
    numbers: Numbers,
}

impl Doubt {
    pub fn new(policy: OnDoubt, store: Arc<Store>, queue: QueueId, transport: &str) -> Self {
        let numbers = store
            .value(&key(transport))
            .and_then(|value| serde_json::from_slice(&value).ok())
            .unwrap_or_default();
        Self { policy, store, queue, transport: transport.into(), numbers }
    }

    /// The mark of the last batch that was sent.
    pub fn mark(&self) -> Mark {
        Mark { store: self.store.id(), transport: self.transport.clone(), batch: self.numbers.sent }
    }

    pub async fn before_send(&mut self, batch: &Batch) -> Result<(), CommitError> {
        if self.policy == OnDoubt::Resend {
            return Ok(());
        }
        let mut change = Transaction::default();
        change.pin(batch, true);
        self.save(change, Numbers { sent: self.numbers.sent + 1, ..self.numbers }).await
    }

    pub async fn arrived(&mut self, batch: Batch) -> Result<(), CommitError> {
        let mut change = Transaction::default();
        change.remove(batch, Reason::Delivered);
        if self.policy == OnDoubt::Resend {
            self.store.commit_later(change);
            return Ok(());
        }
        self.save(change, Numbers { confirmed: self.numbers.sent, ..self.numbers }).await
    }

    pub async fn did_not_arrive(&mut self, batch: &Batch) -> Result<(), CommitError> {
        if self.policy == OnDoubt::Resend {
            return Ok(());
        }
        let mut change = Transaction::default();
        change.pin(batch, false);
        self.store.commit(change).await
    }

    /// Settles any batch in doubt, given the destination's number. Gives its ids if it had arrived.
    pub async fn settle(
        &mut self,
        reader: &mut Reader,
        theirs: Option<u64>,
    ) -> Result<Option<IdRuns>, Unsettled> {
        let (pinned, Numbers { sent, confirmed, adopt }) = (self.pinned(reader)?, self.numbers);
        let arrived = match theirs {
            Some(theirs) if theirs > sent && !adopt => return Err(Unsettled::Ahead { theirs, ours: sent }),
            _ if pinned.is_empty() || self.policy == OnDoubt::Resend => false,
            Some(theirs) if theirs == sent => true,
            Some(theirs) if theirs == confirmed => false,
            // Its record has been cleared, or this is another destination. Neither means "nothing sent".
            _ => return Err(Unsettled::Unknown { count: pinned.len() }),
        };
        let confirmed = theirs.unwrap_or(confirmed);
        Ok(self.end(pinned, arrived, Numbers { sent: sent.max(confirmed), confirmed, adopt: false }).await?)
    }

    /// Takes an operator's word for whether the batch in doubt arrived. Gives its ids if it had.
    pub async fn resolve(
        &mut self,
        reader: &mut Reader,
        arrived: bool,
    ) -> Result<Option<IdRuns>, CommitError> {
        let pinned = self.pinned(reader)?;
        self.end(pinned, arrived, Numbers { adopt: true, ..self.numbers }).await
    }

    async fn end(
        &mut self,
        pinned: Batch,
        arrived: bool,
        numbers: Numbers,
    ) -> Result<Option<IdRuns>, CommitError> {
        if pinned.is_empty() && numbers == self.numbers {
            return Ok(None);
        }
        let (mut change, ids) = (Transaction::default(), pinned.ids());
        if arrived {
            change.remove(pinned, Reason::Delivered);
            return self.save(change, numbers).await.map(|()| Some(ids));
        }
        change.pin(&pinned, false);
        self.save(change, numbers).await.map(|()| None)
    }

    fn pinned(&self, reader: &mut Reader) -> Result<Batch, CommitError> {
        let count = self.store.pinned(self.queue) as usize;
        // Starting past every message makes an empty batch with no reading.
        let after = if count == 0 { self.store.end(self.queue) } else { Default::default() };
        Ok(reader.claim(
            self.queue,
            Selection { pinned: true, after, ..Selection::default() },
            count,
            u64::MAX,
        )?)
    }

    async fn save(&mut self, mut change: Transaction, numbers: Numbers) -> Result<(), CommitError> {
        change.set(key(&self.transport), serde_json::to_vec(&numbers).ok());
        self.store.commit(change).await?;
        self.numbers = numbers;
        Ok(())
    }
}

fn key(transport: &str) -> String {
    format!("transport/{transport}/batches")
}
