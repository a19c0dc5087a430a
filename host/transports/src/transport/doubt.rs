//! Keeps a transport's [`Books`] in the store. Each change to them is synced together with what it means
//! for the messages: those in an open batch are pinned.

use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_store::{
    Batch, CommitError, IdRuns, Members, Pick, Pinned, QueueId, Reader, Reason, Selection, Store, Transaction,
};

use crate::engine::{Books, Mismatch, Seat, Settlement};
use crate::{Arrived, Mark, OnDoubt, Record, Stamp};

#[derive(Debug, thiserror::Error)]
pub(super) enum Unsettled {
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("cannot record a batch: {0}")]
    Store(#[from] CommitError),
}

pub(super) struct Doubt {
    policy: OnDoubt,
    store: Arc<Store>,
    queue: QueueId,
    transport: String,
    /// As they were last synced.
    books: Mutex<Books>,
    /// Held from reading the books until their change is synced.
    turn: tokio::sync::Mutex<()>,
}

impl Doubt {
    pub fn new(policy: OnDoubt, store: Arc<Store>, queue: QueueId, transport: &str) -> io::Result<Self> {
        let books = match store.value(&key(transport)).map(|value| postcard::from_bytes(&value)) {
            None => Books::default(),
            Some(Ok(books)) => books,
            Some(Err(_)) => Books::lost(pinned(&store, queue)?),
        };
        let turn = tokio::sync::Mutex::default();
        Ok(Self { policy, store, queue, transport: transport.into(), books: Mutex::new(books), turn })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Books) -> T) -> T {
        read(&self.books.lock())
    }

    pub fn mark(&self, stamp: Stamp) -> Mark {
        Mark { store: self.store.id(), transport: self.transport.clone(), stamp }
    }

    pub async fn before_send(&self, address: &str, batch: &Batch, wrap: u64) -> Result<Stamp, CommitError> {
        if self.policy == OnDoubt::Resend {
            return Ok(Stamp::default());
        }
        self.change(|books, change| {
            change.pin(batch, true);
            Ok(books.open(address, batch.positions().iter().copied().collect(), fastrand::u32(..), wrap))
        })
        .await
    }

    pub async fn arrived(&self, address: &str, batch: Batch) -> Result<(), CommitError> {
        if self.policy == OnDoubt::Resend {
            self.forget(batch);
            return Ok(());
        }
        self.change(|books, change| {
            change.remove(batch, Reason::Delivered);
            books.confirm(address);
            Ok(())
        })
        .await
    }

    /// Removes a batch that is not in the books.
    pub fn forget(&self, batch: Batch) {
        let mut change = Transaction::default();
        change.remove(batch, Reason::Delivered);
        self.store.commit_later(change);
    }

    /// `batches` are all that were open at the address.
    pub async fn did_not_arrive(&self, address: &str, batches: &[&Batch]) -> Result<(), CommitError> {
        if self.policy == OnDoubt::Resend {
            return Ok(());
        }
        self.change(|books, change| {
            batches.iter().for_each(|batch| _ = change.pin(batch, false));
            books.cancel(address);
            Ok(())
        })
        .await
    }

    /// Settles what is in doubt with the receiver that has just been reached. Gives the ids that had arrived.
    pub async fn settle(
        &self,
        reader: &mut Reader,
        (seat, address): (&Seat, &str),
        record: Option<Record>,
    ) -> Result<IdRuns, Unsettled> {
        let mut returning = Vec::new();
        self.change(|books, change| {
            let settlement = match self.policy {
                OnDoubt::Ask | OnDoubt::Hold if books.are_lost() => return Err(Mismatch::Damaged.into()),
                // Anything open is from a time when the transport had other settings.
                OnDoubt::Resend if books.accounts(seat).all(|account| account.open.is_empty()) => {
                    Settlement::default()
                }
                OnDoubt::Resend => books.resolve(seat, None, Arrived::None),
                OnDoubt::Ask | OnDoubt::Hold => books.settle(seat, address, record)?,
            };
            Ok(self.carry_out(reader, &settlement, change, &mut returning)?)
        })
        .await
    }

    /// Takes an operator's word. Gives how many messages were in doubt, and their ids if they had arrived.
    pub async fn resolve(
        &self,
        reader: &mut Reader,
        (seat, connected): (&Seat, Option<&str>),
        arrived: Arrived,
    ) -> Result<(u64, IdRuns), CommitError> {
        let mut returning = Vec::new();
        self.change(|books, change| {
            let settlement = books.resolve(seat, connected, arrived);
            let count = settlement.arrived.iter().chain(&settlement.returned).map(|each| each.count()).sum();
            Ok((count, self.carry_out(reader, &settlement, change, &mut returning)?))
        })
        .await
    }

    pub async fn reset(&self, seat: &Seat, connected: bool, next: NonZeroU64) -> Result<(), CommitError> {
        self.change(|books, _| {
            books.reset(seat, connected, next);
            Ok(())
        })
        .await
    }

    /// `returning` keeps its batches claimed until they are unpinned, and then announces them by giving them back.
    fn carry_out(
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
        returning.iter().for_each(|batch| _ = change.pin(batch, false));
        Ok(ids)
    }

    async fn change<T, E: From<CommitError>>(
        &self,
        edit: impl FnOnce(&mut Books, &mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let _turn = self.turn.lock().await;
        let (mut books, mut change) = (self.books.lock().clone(), Transaction::default());
        let value = edit(&mut books, &mut change)?;
        if books != *self.books.lock() {
            change.set(key(&self.transport), postcard::to_stdvec(&books).ok());
            self.store.commit(change).await?;
            *self.books.lock() = books;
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

fn key(transport: &str) -> String {
    format!("transport/{transport}/books")
}
