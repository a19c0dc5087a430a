//! Keeps a transport's [`Journal`] in the store. Each change to it is synced in one commit with what it means
//! for the messages: those in an open batch are pinned, so that they neither expire nor are evicted.

use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_connector::{BatchMark, BatchStamp, LastCommit, OnDoubt};
use towline_store::{
    Batch, CommitError, IdRuns, Members, Pick, Pinned, QueueId, Reader, Reason, Selection, Store, Transaction,
};

use crate::Arrived;
use crate::engine::{Journal, Mismatch, Scope, Settlement};

#[derive(Debug, thiserror::Error)]
pub(super) enum SettleError {
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("cannot record a batch: {0}")]
    Store(#[from] CommitError),
}

pub(super) struct StoredJournal {
    policy: OnDoubt,
    store: Arc<Store>,
    queue: QueueId,
    transport: String,
    /// The journal as it was last synced.
    journal: Mutex<Journal>,
    /// Held from reading the journal until its change is synced.
    write_lock: tokio::sync::Mutex<()>,
}

impl StoredJournal {
    pub fn new(policy: OnDoubt, store: Arc<Store>, queue: QueueId, transport: &str) -> io::Result<Self> {
        let journal = match store.value(&key(transport)).map(|value| postcard::from_bytes(&value)) {
            None => Journal::default(),
            Some(Ok(journal)) => journal,
            Some(Err(_)) => Journal::lost(pinned(&store, queue)?),
        };
        let write_lock = tokio::sync::Mutex::default();
        Ok(Self {
            policy,
            store,
            queue,
            transport: transport.into(),
            journal: Mutex::new(journal),
            write_lock,
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Journal) -> T) -> T {
        read(&self.journal.lock())
    }

    pub fn mark(&self, stamp: BatchStamp) -> BatchMark {
        BatchMark { store: self.store.id(), transport: self.transport.clone(), stamp }
    }

    /// Syncs the journal's entry for a batch, and gives its stamp.
    pub async fn before_send(
        &self,
        address: &str,
        batch: &Batch,
        wrap: u64,
    ) -> Result<BatchStamp, CommitError> {
        if self.policy == OnDoubt::Resend {
            return Ok(BatchStamp::default());
        }
        self.change(|journal, change| {
            change.pin(batch, true);
            Ok(journal.open(address, batch.positions().iter().copied().collect(), fastrand::u32(..), wrap))
        })
        .await
    }

    pub async fn arrived(&self, address: &str, batch: Batch) -> Result<(), CommitError> {
        if self.policy == OnDoubt::Resend {
            self.remove_delivered(batch);
            return Ok(());
        }
        self.change(|journal, change| {
            change.remove(batch, Reason::Delivered);
            journal.confirm(address);
            Ok(())
        })
        .await
    }

    /// Removes a batch that is not in the journal.
    pub fn remove_delivered(&self, batch: Batch) {
        let mut change = Transaction::default();
        change.remove(batch, Reason::Delivered);
        self.store.commit_later(change);
    }

    /// Closes `batches`, which are all that were open at the address, and leaves their messages queued.
    pub async fn did_not_arrive(&self, address: &str, batches: &[&Batch]) -> Result<(), CommitError> {
        if self.policy == OnDoubt::Resend {
            return Ok(());
        }
        self.change(|journal, change| {
            for batch in batches {
                change.pin(batch, false);
            }
            journal.cancel(address);
            Ok(())
        })
        .await
    }

    /// Settles what is in doubt with the receiver that has just been reached. Gives the ids that had arrived.
    pub async fn settle(
        &self,
        reader: &mut Reader,
        scope: &Scope,
        address: &str,
        record: Option<LastCommit>,
    ) -> Result<IdRuns, SettleError> {
        let mut returning = Vec::new();
        self.change(|journal, change| {
            let settlement = match self.policy {
                OnDoubt::Ask | OnDoubt::Hold if journal.is_lost() => return Err(Mismatch::Damaged.into()),
                // Anything open is from a time when the transport had other settings.
                OnDoubt::Resend if journal.receivers(scope).all(|receiver| receiver.open.is_empty()) => {
                    Settlement::default()
                }
                OnDoubt::Resend => journal.resolve(scope, None, Arrived::None),
                OnDoubt::Ask | OnDoubt::Hold => journal.settle(scope, address, record)?,
            };
            Ok(self.apply(reader, &settlement, change, &mut returning)?)
        })
        .await
    }

    /// Closes the open batches as an operator says. Gives how many messages were in doubt, and their ids if they had arrived.
    pub async fn resolve(
        &self,
        reader: &mut Reader,
        scope: &Scope,
        connected: Option<&str>,
        arrived: Arrived,
    ) -> Result<(u64, IdRuns), CommitError> {
        let mut returning = Vec::new();
        self.change(|journal, change| {
            let settlement = journal.resolve(scope, connected, arrived);
            let count = settlement.arrived.iter().chain(&settlement.returned).map(|each| each.count()).sum();
            Ok((count, self.apply(reader, &settlement, change, &mut returning)?))
        })
        .await
    }

    pub async fn reset(&self, scope: &Scope, connected: bool, next: NonZeroU64) -> Result<(), CommitError> {
        self.change(|journal, _| {
            journal.reset(scope, connected, next);
            Ok(())
        })
        .await
    }

    /// Adds a settlement to `change`. `returning` keeps the batches that did not arrive claimed until the commit has
    /// unpinned them. Dropping it then wakes the queue's readers.
    fn apply(
        &self,
        reader: &mut Reader,
        settlement: &Settlement,
        change: &mut Transaction,
        returning: &mut Vec<Batch>,
    ) -> Result<IdRuns, CommitError> {
        let mut ids = IdRuns::default();
        for members in &settlement.arrived {
            for batch in reader.claim_pinned(self.queue, members)? {
                ids.0.extend(batch.ids().0);
                change.remove(batch, Reason::Delivered);
            }
        }
        for members in &settlement.returned {
            returning.extend(reader.claim_pinned(self.queue, members)?);
        }
        for batch in returning.iter() {
            change.pin(batch, false);
        }
        Ok(ids)
    }

    async fn change<T, E: From<CommitError>>(
        &self,
        edit: impl FnOnce(&mut Journal, &mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let _guard = self.write_lock.lock().await;
        let mut journal = self.journal.lock().clone();
        let mut change = Transaction::default();
        let value = edit(&mut journal, &mut change)?;
        if journal != *self.journal.lock() {
            change.set(key(&self.transport), postcard::to_stdvec(&journal).ok());
            self.store.commit(change).await?;
            *self.journal.lock() = journal;
        }
        Ok(value)
    }
}

fn pinned(store: &Store, queue: QueueId) -> io::Result<Members> {
    let mut positions = Vec::new();
    store.reader().scan(
        queue,
        Selection { pinned: Pinned::Only, ..Selection::default() },
        |position, _| {
            positions.push(position);
            Pick::Skip
        },
    )?;
    Ok(positions.into_iter().collect())
}

/// The last word is part of the stored format.
fn key(transport: &str) -> String {
    format!("transport/{transport}/books")
}
