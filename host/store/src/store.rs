//! The store's handle, and the thread that runs its writer.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::mailbox::Mailbox;
use crate::op::Op;
use crate::shared::Shared;
use crate::writer::{Pending, Writer};
use crate::{
    Bookmark, Clock, CommitError, Disk, FileDamage, Layout, LossObserver, Messages, OpenError, Policy,
    QueueId, QueueStatus, Reader, Snapshot, Transaction,
};

/// How long a transaction that nobody waits for may wait for a sync to share.
const LINGER: Duration = Duration::from_millis(10);
const UPKEEP_INTERVAL: Duration = Duration::from_millis(250);
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);
/// A round of the writer's work that takes longer than this counts as a fault of the disk.
const STALL_LIMIT: Duration = Duration::from_secs(10);

/// An open store, shared by every thread that uses it.
pub struct Store {
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// Free space in a queue.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    /// How many more messages fit.
    pub messages: u64,
    /// How many more stored bytes fit.
    pub bytes: u64,
}

impl Room {
    /// Whether all of `messages` fit.
    pub fn takes(self, messages: &Messages) -> bool {
        messages.len() as u64 <= self.messages && messages.stored_size() <= self.bytes
    }
}

/// The outcome of a transaction. Dropping it does not stop the transaction.
pub struct Receipt(oneshot::Receiver<Result<(), CommitError>>);

impl Future for Receipt {
    type Output = Result<(), CommitError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|result| result.unwrap_or(Err(CommitError::Closed)))
    }
}

impl Store {
    /// Recovers the store on `disk`, or starts an empty one.
    pub fn open(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        layout: Layout,
        observer: LossObserver,
    ) -> Result<Self, OpenError> {
        let writer = Writer::open(disk, clock, layout, observer)?;
        let shared = writer.shared.clone();
        let mailbox = Arc::new(Mailbox::default());
        let thread = std::thread::Builder::new().name("store".into()).spawn({
            let mailbox = mailbox.clone();
            move || run(writer, &mailbox)
        })?;
        Ok(Self { shared, mailbox, thread: Mutex::new(Some(thread)) })
    }

    /// A random number that tells this store from every other.
    pub fn id(&self) -> u128 {
        self.shared.catalog.lock().store_id
    }

    /// Store time, from which ages are taken. It never goes back, and setting the machine's date does not move it.
    pub fn time(&self) -> Duration {
        Duration::from_millis(self.shared.time.now_ms())
    }

    /// Makes a queue if it is new, and sets its limits.
    pub fn declare(&self, name: &str, policy: Policy) -> QueueId {
        let id = QueueId::of(name);
        let mut catalog = self.shared.catalog.lock();
        let queue = catalog.queue(id);
        queue.policy = policy;
        for lane in queue.lanes.values_mut() {
            lane.index.forget_sweeps();
        }
        if queue.name != name {
            queue.name = name.to_owned();
            drop(catalog);
            let ops = vec![Op::Name { queue: id, name: name.to_owned() }];
            self.commit_later(Transaction { ops, ..Transaction::default() });
        }
        id
    }

    /// Commits a transaction as soon as possible, after all that came before it.
    pub fn commit(&self, transaction: Transaction) -> Receipt {
        let (reply, receipt) = oneshot::channel();
        self.mailbox.post(Pending { transaction, reply: Some(reply) }, Duration::ZERO);
        Receipt(receipt)
    }

    /// Commits a transaction with the next sync, or within 10 ms, and keeps trying if the disk fails.
    /// It suits removals and counts, where a crash costs no more than a duplicate. It must not append.
    pub fn commit_later(&self, transaction: Transaction) {
        self.mailbox.post(Pending { transaction, reply: None }, LINGER);
    }

    /// Brings the ledgers up to date: removes what has expired, and commits what was left for later.
    pub fn settle(&self) -> Receipt {
        self.mailbox.ask_for_expiry();
        self.commit(Transaction::default())
    }

    /// The files that hold all that has been committed so far, and nothing of any later commit.
    pub async fn snapshot(&self) -> Result<Snapshot, CommitError> {
        self.settle().await?;
        let (reply, snapshot) = oneshot::channel();
        self.mailbox.ask_for_snapshot(reply);
        // The writer looks for requests after each round of commits.
        self.commit(Transaction::default()).await?;
        snapshot.await.or(Err(CommitError::Closed))
    }

    /// A reader, for one consumer.
    pub fn reader(&self) -> Reader {
        Reader::new(self.shared.clone())
    }

    /// A queue's counts.
    pub fn status(&self, queue: QueueId) -> QueueStatus {
        self.shared.catalog.lock().queue(queue).status()
    }

    /// Every queue's counts at one moment, including queues that were declared only in earlier runs.
    pub fn statuses(&self) -> Vec<QueueStatus> {
        self.shared.catalog.lock().queues.values().map(|queue| queue.status()).collect()
    }

    /// What a queue could take now without refusing or evicting anything.
    pub fn room(&self, queue: QueueId) -> Room {
        let mut catalog = self.shared.catalog.lock();
        let queue = catalog.queue(queue);
        Room {
            messages: queue.policy.max_depth.saturating_sub(queue.ledger.queued),
            bytes: queue.policy.max_bytes.saturating_sub(queue.bytes),
        }
    }

    /// What a queue could take if it were empty.
    pub fn capacity(&self, queue: QueueId) -> Room {
        let policy = self.shared.catalog.lock().queue(queue).policy;
        Room { messages: policy.max_depth, bytes: policy.max_bytes }
    }

    /// Why no queue can take new messages, if the disk is full, hangs, or failed the last write.
    pub fn fault(&self) -> Option<String> {
        if self.shared.last_round.lock().elapsed() > STALL_LIMIT {
            return Some(format!(
                "the queue cannot be written: its disk has not answered for over {STALL_LIMIT:?}"
            ));
        }
        self.shared.fault.lock().clone()
    }

    /// The damage that has been found in its newest file, since it was made.
    pub fn file_damage(&self) -> FileDamage {
        self.shared.catalog.lock().file_damage.clone()
    }

    /// Whether its writer has ended, by [`Self::close`] or by a panic.
    pub fn has_ended(&self) -> bool {
        self.thread.lock().as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// How long until the first of a queue's messages expires, given the age of its oldest. With expiries of the
    /// messages' own, it can be early.
    pub fn first_expiry(&self, queue: QueueId, oldest_age: Duration) -> Option<Duration> {
        let now_ms = self.shared.time.now_ms();
        let mut catalog = self.shared.catalog.lock();
        let queue = catalog.queue(queue);
        let extents = queue.lanes.values().flat_map(|lane| lane.index.iter());
        let own = extents.filter_map(|extent| Some(extent.block.expires_ms?.max(extent.fresh_until_ms)));
        let own = own.filter(|time_ms| *time_ms < u64::MAX).min();
        let by_ttl = queue.policy.ttl.map(|ttl| ttl.saturating_sub(oldest_age));
        by_ttl
            .into_iter()
            .chain(own.map(|time_ms| Duration::from_millis(time_ms.saturating_sub(now_ms))))
            .min()
    }

    /// Whether a queue has messages that nobody has claimed.
    pub fn has_unclaimed(&self, queue: QueueId) -> bool {
        self.shared.catalog.lock().queue(queue).lanes.values().any(|lane| !lane.unclaimed.is_empty())
    }

    /// The bookmark between a queue's present messages and all later ones.
    pub fn end(&self, queue: QueueId) -> Bookmark {
        let mut end = Bookmark::default();
        for (&priority, lane) in &self.shared.catalog.lock().queue(queue).lanes {
            end.0[usize::from(priority)] = lane.next_seq;
        }
        end
    }

    /// A count that grows whenever claimed messages are given back. Until it does, nothing new lies before
    /// [`Self::end`].
    pub fn returns(&self, queue: QueueId) -> u64 {
        self.shared.catalog.lock().queue(queue).returns
    }

    /// Changes whenever a queue may have more to claim.
    pub fn arrivals(&self, queue: QueueId) -> watch::Receiver<()> {
        self.shared.catalog.lock().queue(queue).arrivals.subscribe()
    }

    /// Changes whenever messages have left a queue.
    pub fn departures(&self, queue: QueueId) -> watch::Receiver<()> {
        self.shared.catalog.lock().queue(queue).departures.subscribe()
    }

    /// See [`Transaction::set`].
    pub fn value(&self, key: &str) -> Option<Vec<u8>> {
        self.shared.catalog.lock().values.get(key).cloned()
    }

    /// The values whose keys start with `prefix`, with those keys.
    pub fn values(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        let catalog = self.shared.catalog.lock();
        let matching =
            catalog.values.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        matching.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// See [`Transaction::add`].
    pub fn counter(&self, key: &str) -> u64 {
        self.shared.catalog.lock().counters.get(key).copied().unwrap_or(0)
    }

    /// Commits what is waiting, and stops the writer. Later transactions fail.
    pub fn close(&self) {
        self.mailbox.close();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            _ = thread.join();
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}

fn run(mut writer: Writer, mailbox: &Mailbox) {
    let mut waiting = VecDeque::new();
    let mut next_upkeep = Instant::now() + UPKEEP_INTERVAL;
    let mut next_inspection = Instant::now();
    loop {
        let closing = mailbox.collect(next_upkeep, &mut waiting);
        let base = writer.log.base;
        let now = Instant::now();
        *writer.shared.last_round.lock() = now;
        if next_inspection <= now {
            // A failure here is the disk's, which the next commit or read reports.
            _ = writer.inspect_files();
            next_inspection = now + INSPECTION_INTERVAL;
        }
        if mailbox.take_expiry_request() {
            _ = writer.expire_all();
        }
        let mut to_retry = Vec::new();
        while !waiting.is_empty() {
            let began = Instant::now();
            to_retry.extend(
                writer.commit_group(&mut waiting, |answers| mailbox.expect(answers, began.elapsed())),
            );
        }
        for pending in to_retry {
            pending.join(&mut waiting);
        }
        for reply in mailbox.take_snapshot_requests() {
            _ = reply.send(writer.log.snapshot());
        }
        if closing {
            return writer.close();
        }
        if writer.log.base != base || next_upkeep <= Instant::now() {
            // Write failures are reported where they happen, and the next round tries again.
            let more = writer.upkeep().unwrap_or(false);
            next_upkeep = Instant::now() + if more { Duration::ZERO } else { UPKEEP_INTERVAL };
        }
        if mailbox.is_quiet() {
            writer.log.seal();
        }
    }
}
