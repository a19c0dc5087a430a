//! Drives the writer by hand, with no thread, so that every run is the same.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::simulated::{SimulatedClock, SimulatedDisk};
use crate::writer::{Pending, Writer};
use crate::*;

pub const SMALL: Layout = Layout { segment_size: 16 * 1024, max_garbage: 48 * 1024 };

pub struct Rig {
    pub disk: SimulatedDisk,
    pub clock: Arc<SimulatedClock>,
    pub writer: Writer,
    pub reader: Reader,
    policies: Vec<(QueueId, Policy)>,
}

pub fn queue(name: &str) -> QueueId {
    QueueId::of(name)
}

/// A payload that says which message it belongs to.
pub fn payload(number: u128) -> Vec<u8> {
    format!("message {number:06} {}", "x".repeat(50)).into_bytes()
}

pub fn messages(numbers: Range<u128>) -> Arc<Messages> {
    let mut messages = Messages::default();
    for number in numbers {
        messages.push(&Draft::new(MessageId(number), 0, Content::Text), &payload(number));
    }
    Arc::new(messages)
}

pub fn transaction(build: impl FnOnce(&mut Transaction) -> &mut Transaction) -> Transaction {
    let mut transaction = Transaction::default();
    build(&mut transaction);
    transaction
}

pub fn numbers(batch: &Batch) -> Vec<u128> {
    let check = |message: &Message| assert_eq!(message.payload(), payload(message.id().0));
    batch.messages().iter().inspect(|message| check(message)).map(|message| message.id().0).collect()
}

impl Rig {
    pub fn new(layout: Layout) -> Self {
        Self::open(SimulatedDisk::default(), Arc::default(), layout, &[]).unwrap()
    }

    pub fn open(
        disk: SimulatedDisk,
        clock: Arc<SimulatedClock>,
        layout: Layout,
        policies: &[(QueueId, Policy)],
    ) -> Result<Self, OpenError> {
        let writer = Writer::open(Arc::new(disk.clone()), clock.clone(), layout, Box::new(|_| {}))?;
        let mut rig =
            Self { disk, clock, reader: Reader::new(writer.shared.clone()), writer, policies: Vec::new() };
        for (queue, policy) in policies.iter() {
            rig.limit(*queue, *policy);
        }
        Ok(rig)
    }

    pub fn limit(&mut self, queue: QueueId, policy: Policy) {
        self.writer.shared.catalog.lock().queue(queue).policy = policy;
        self.policies.push((queue, policy));
    }

    /// Closes the store, lets `meanwhile` at its files, and opens it again.
    pub fn restart_after(self, meanwhile: impl FnOnce(&SimulatedDisk)) -> Self {
        let layout = self.writer.log.layout;
        self.writer.close();
        meanwhile(&self.disk);
        Self::open(self.disk, self.clock, layout, &self.policies).unwrap()
    }

    pub fn restart(self) -> Self {
        self.restart_after(|_| {})
    }

    /// Loses everything unsynced, and opens the store again.
    pub fn cut_power(self) -> Self {
        self.disk.cut_power(&mut fastrand::Rng::with_seed(0), 0.0);
        Self::open(self.disk, self.clock, self.writer.log.layout, &self.policies).unwrap()
    }

    pub fn commit_all(&mut self, transactions: Vec<Transaction>) -> Vec<Result<(), CommitError>> {
        let mut waiting = VecDeque::new();
        let mut receipts = Vec::new();
        for transaction in transactions {
            let (reply, receipt) = oneshot::channel();
            waiting.push_back(Pending { transaction, reply: Some(reply) });
            receipts.push(receipt);
        }
        while !waiting.is_empty() {
            self.writer.commit_group(&mut waiting, |_| {});
        }
        receipts.into_iter().map(|mut receipt| receipt.try_recv().unwrap()).collect()
    }

    pub fn commit(
        &mut self,
        build: impl FnOnce(&mut Transaction) -> &mut Transaction,
    ) -> Result<(), CommitError> {
        self.commit_all(vec![transaction(build)]).remove(0)
    }

    pub fn put(&mut self, queue: QueueId, numbers: Range<u128>) -> Result<(), CommitError> {
        self.commit(|change| change.append(queue, messages(numbers)))
    }

    pub fn claim(&mut self, queue: QueueId, count: usize) -> Batch {
        self.reader.claim(queue, Selection::default(), count, u64::MAX).unwrap()
    }

    pub fn deliver(&mut self, queue: QueueId, count: usize) -> Vec<u128> {
        let batch = self.claim(queue, count);
        let numbers = numbers(&batch);
        self.commit(|change| change.remove(batch, Reason::Delivered)).unwrap();
        numbers
    }

    /// Does upkeep until there is none left.
    pub fn settle(&mut self) -> io::Result<()> {
        for _ in 0..10_000 {
            if !self.writer.upkeep()? {
                return Ok(());
            }
        }
        panic!("upkeep never ends");
    }

    /// The queue's ledger, checked for balance.
    pub fn ledger(&self, queue: QueueId) -> Ledger {
        let ledger = self.writer.shared.catalog.lock().queue(queue).ledger;
        let Ledger {
            accepted,
            delivered,
            queued,
            dead_lettered,
            expired,
            evicted,
            purged,
            damaged,
            moved,
            ..
        } = ledger;
        assert_eq!(
            accepted,
            delivered + queued + dead_lettered + expired + evicted + purged + damaged + moved
        );
        ledger
    }
}
