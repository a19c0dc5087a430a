//! Admits transactions, and commits them in groups that share one sync.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::catalog::LaneId;
use crate::clock::Timeline;
use crate::entry::Record;
use crate::group::Group;
use crate::log::{Log, SPARES};
use crate::op::Op;
use crate::recovery::recover;
use crate::segment::SegmentId;
use crate::shared::Shared;
use crate::{
    Clock, CommitError, CorrelationKey, Disk, IdRuns, Layout, MAX_PRIORITY, OpenError, Overflow, Pick,
    QueueId, Reader, Reason, Selection, Transaction,
};

/// A group takes no further transactions once its messages reach this size.
const MAX_GROUP_BYTES: u64 = 2 << 20;
const LANES: usize = MAX_PRIORITY as usize + 1;

/// Messages that the store itself took off a queue: expired, evicted or damaged.
#[derive(Debug)]
pub struct Loss {
    /// The queue.
    pub queue: QueueId,
    /// Why they left.
    pub reason: Reason,
    /// How many left.
    pub count: u64,
    /// Their ids, unless those were lost to damage too.
    pub ids: IdRuns,
}

/// A function that is called with each [`Loss`] once it is committed, on the writer's thread.
pub type LossObserver = Box<dyn Fn(&Loss) + Send>;

/// A transaction on its way to the writer.
pub(crate) struct Pending {
    pub transaction: Transaction,
    /// Where the outcome goes. With nobody waiting for it, a transaction that fails is tried again.
    pub reply: Option<oneshot::Sender<Result<(), CommitError>>>,
}

impl Pending {
    /// Joins the end of `waiting`. Transactions that nobody waits for are merged, so that counting costs no more
    /// memory however long the disk fails.
    pub fn join(self, waiting: &mut VecDeque<Self>) {
        match waiting.back_mut() {
            Some(last) if last.reply.is_none() && self.reply.is_none() => {
                last.transaction.absorb(self.transaction)
            }
            _ => waiting.push_back(self),
        }
    }

    /// How many callers wait for its outcome.
    pub fn callers(&self) -> usize {
        usize::from(self.reply.is_some()) + self.transaction.further_callers
    }

    pub fn end(mut self, result: Result<(), CommitError>) {
        if let Some(sequel) = self.transaction.sequel.take().filter(|_| result.is_ok()) {
            sequel();
        }
        for chain in &self.transaction.chains {
            chain.note_end(result.is_ok());
        }
        // Claims are given back first, so that whoever is told finds them there.
        drop(self.transaction);
        if let Some(reply) = self.reply {
            _ = reply.send(result);
        }
    }
}

/// A number of messages and their stored size.
#[derive(Clone, Copy, Default)]
struct Amount {
    count: u64,
    bytes: u64,
}

/// What the transactions admitted to a group so far will do.
#[derive(Default)]
struct Admissions {
    admitted: Vec<Pending>,
    added: BTreeMap<QueueId, Amount>,
    evicted: BTreeMap<QueueId, Amount>,
    evictions: Transaction,
    losses: Vec<Loss>,
    bytes: u64,
}

pub(crate) struct Writer {
    pub shared: Arc<Shared>,
    pub log: Log,
    pub reader: Reader,
    pub observer: LossObserver,
    /// Whether anything has been committed since space was last reclaimed.
    pub changed: bool,
    /// Why there are too few spares.
    pub shortage: Option<CommitError>,
    /// Why the last commit failed.
    pub failure: Option<String>,
    /// Whether the directory is no longer ours, so that nothing more may be written.
    pub is_halted: bool,
}

impl Writer {
    pub fn open(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        layout: Layout,
        observer: LossObserver,
    ) -> Result<Self, OpenError> {
        let files = disk.list()?;
        let recovered = recover(&*disk, &files)?;
        let shared = Arc::new(Shared {
            disk,
            time: Timeline::resume(clock, recovered.catalog.stamp, recovered.catalog.boot.as_ref()),
            catalog: Mutex::new(recovered.catalog),
            discarded: Mutex::default(),
            fault: Mutex::default(),
            last_round: Mutex::new(Instant::now()),
        });
        let mut log = Log::new(shared.clone(), layout, &files, recovered.segments, recovered.base);
        if let Some(end) = recovered.resume_at {
            log.resume(end)?;
        }
        let reader = Reader::new(shared.clone());
        let mut writer = Self {
            shared,
            log,
            reader,
            observer,
            changed: true,
            shortage: None,
            failure: None,
            is_halted: false,
        };
        writer.reclaim_space();
        if recovered.has_new_damage {
            // If the disk fails now, the first commit that succeeds stores the record.
            _ = writer.commit(&[], |_| {});
        }
        writer.discard_unplaced();
        Ok(writer)
    }

    /// Commits a group from the front of `waiting`, and answers each transaction in it. Gives back those
    /// that failed with nobody to tell. Before any answer, `synced` hears how many callers wait.
    pub fn commit_group(
        &mut self,
        waiting: &mut VecDeque<Pending>,
        synced: impl FnOnce(usize),
    ) -> Vec<Pending> {
        if self.log.spares() < SPARES && self.shortage.is_none() && !self.is_halted {
            self.reclaim_space();
        }
        let mut admissions = Admissions::default();
        let full_at = MAX_GROUP_BYTES.min(self.log.layout.segment_size / 4);
        while let Some(pending) = waiting.pop_front_if(|_| admissions.bytes <= full_at) {
            match self.admit(&pending.transaction, &mut admissions) {
                Ok(true) => admissions.admitted.push(pending),
                Ok(false) => {
                    waiting.push_front(pending);
                    break;
                }
                Err(error) => pending.end(Err(error)),
            }
        }
        if admissions.admitted.is_empty() {
            return Vec::new();
        }

        let result = self.write(&admissions).map_err(CommitError::from);
        drop(admissions.evictions);
        if result.is_ok() {
            admissions.losses.iter().for_each(&self.observer);
            synced(admissions.admitted.iter().map(Pending::callers).sum());
        }
        let (to_retry, ended): (Vec<_>, Vec<_>) =
            admissions.admitted.into_iter().partition(|pending| result.is_err() && pending.reply.is_none());
        for pending in ended {
            pending.end(result.clone());
        }
        to_retry
    }

    /// Commits one group, and reports when the disk starts and stops failing.
    pub fn commit(&mut self, ops: &[Op], fill: impl Fn(&mut Group)) -> io::Result<(SegmentId, u64)> {
        if self.is_halted || !self.log.has_head() {
            self.check_directory()?;
        }
        let boot = &self.shared.time.boot;
        let result = if self.shared.catalog.lock().boot.as_ref() == Some(boot) {
            self.log.commit(ops, fill)
        } else {
            self.log.commit(&[ops, &[Op::Boot(boot.clone())]].concat(), fill)
        };
        match (&result, self.failure.is_some()) {
            (Err(error), false) => tracing::error!("cannot write the queue, so nothing is accepted: {error}"),
            (Ok(_), true) => tracing::info!("the queue can be written again"),
            _ => {}
        }
        self.failure = result.as_ref().err().map(|error| format!("the queue cannot be written: {error}"));
        self.publish_fault();
        self.changed = true;
        result
    }

    pub fn publish_fault(&self) {
        *self.shared.fault.lock() =
            self.failure.clone().or_else(|| self.shortage.as_ref().map(ToString::to_string));
    }

    /// Admits a transaction to the group. Returns false if it must wait for the next group.
    fn admit(&mut self, transaction: &Transaction, admissions: &mut Admissions) -> Result<bool, CommitError> {
        if transaction.chains.iter().any(|chain| chain.is_broken()) {
            return Err(CommitError::ChainBroken);
        }
        let mut amounts: Vec<(QueueId, Amount)> = Vec::with_capacity(transaction.appends.len());
        for (queue, messages) in &transaction.appends {
            let amount = Amount { count: messages.len() as u64, bytes: messages.stored_size() };
            match amounts.iter_mut().find(|(other, _)| other == queue) {
                Some((_, sum)) => sum.add(amount),
                None => amounts.push((*queue, amount)),
            }
        }
        // A move between queues frees as much as it takes, so it may use the reserve that new messages must leave.
        let spares_needed = if transaction.held.is_empty() { SPARES } else { 1 };
        if !amounts.is_empty() && self.log.spares() < spares_needed {
            return Err(self.shortage.clone().unwrap_or(CommitError::DiskFull));
        }
        let mut evictions = Vec::new();
        for (queue, amount) in &amounts {
            let excess = self.excess(*queue, *amount, admissions)?;
            if excess.count == 0 && excess.bytes == 0 {
                continue;
            }
            let mut freed = Amount::default();
            let selection = Selection { lowest_first: true, ..Selection::default() };
            let oldest = self.reader.scan(*queue, selection, |_, message| {
                freed.add(Amount { count: 1, bytes: message.stored_size() });
                if freed.covers(excess) { Pick::TakeLast } else { Pick::Take }
            })?;
            let ran_short = !freed.covers(excess) || oldest.positions().iter().any(|at| at.priority > 0);
            if ran_short && admissions.added.contains_key(queue) {
                // The next message to evict may be one that this group has yet to write.
                return Ok(false);
            }
            evictions.push((*queue, freed, oldest));
        }
        for (queue, freed, oldest) in evictions.into_iter().filter(|(.., oldest)| !oldest.is_empty()) {
            admissions.evicted.entry(queue).or_default().add(freed);
            admissions.losses.push(Loss {
                queue,
                reason: Reason::Evicted,
                count: freed.count,
                ids: oldest.ids(),
            });
            admissions.evictions.remove(oldest, Reason::Evicted);
        }
        for (queue, amount) in amounts {
            admissions.added.entry(queue).or_default().add(amount);
            admissions.bytes += amount.bytes;
        }
        Ok(true)
    }

    /// How much must be evicted for `amount` to fit.
    fn excess(&self, id: QueueId, amount: Amount, admissions: &Admissions) -> Result<Amount, CommitError> {
        let mut catalog = self.shared.catalog.lock();
        let queue = catalog.queue(id);
        let policy = queue.policy;
        if amount.bytes > policy.max_bytes || amount.count > policy.max_depth {
            return Err(CommitError::TooLarge {
                queue: queue.name.clone(),
                messages: amount.count,
                bytes: amount.bytes,
            });
        }
        let [added, evicted] = [&admissions.added, &admissions.evicted]
            .map(|amounts| amounts.get(&id).copied().unwrap_or_default());
        let count = (queue.ledger.queued + added.count + amount.count).saturating_sub(evicted.count);
        let bytes = (queue.bytes + added.bytes + amount.bytes).saturating_sub(evicted.bytes);
        if policy.on_overflow == Overflow::Refuse && (count > policy.max_depth || bytes > policy.max_bytes) {
            return Err(CommitError::QueueFull { queue: queue.name.clone() });
        }
        Ok(Amount {
            count: count.saturating_sub(policy.max_depth),
            bytes: bytes.saturating_sub(policy.max_bytes),
        })
    }

    fn write(&mut self, admissions: &Admissions) -> io::Result<()> {
        let transactions = || admissions.admitted.iter().map(|pending| &pending.transaction);
        let mut ops: Vec<Op> =
            transactions().chain([&admissions.evictions]).flat_map(|each| each.ops.clone()).collect();
        ops.dedup_by(|later, earlier| earlier.merge(later));
        if ops.is_empty() && admissions.added.is_empty() {
            return Ok(());
        }
        let mut first_seqs = BTreeMap::new();
        for &queue in admissions.added.keys() {
            let seqs = first_seqs.entry(queue).or_insert([0; LANES]);
            for (&priority, lane) in &self.shared.catalog.lock().queue(queue).lanes {
                seqs[usize::from(priority)] = lane.next_seq;
            }
        }
        let accepted_ms = self.shared.time.now_ms();
        self.commit(&ops, |group| {
            let mut next_seqs = first_seqs.clone();
            for (queue, messages) in transactions().flat_map(|transaction| &transaction.appends) {
                let next_seqs = next_seqs.entry(*queue).or_default();
                for (priority, body) in messages.iter() {
                    let seq = next_seqs[usize::from(priority)];
                    next_seqs[usize::from(priority)] += 1;
                    group.add(
                        Record { lane: LaneId { queue: *queue, priority }, seq, accepted_ms, body },
                        seq..seq + 1,
                    );
                }
            }
        })?;
        for (queue, first_seqs) in first_seqs {
            self.note_keys(queue, first_seqs, admissions);
        }
        Ok(())
    }

    /// Notes the correlation ids that a group has added to a queue, if that may be searched.
    fn note_keys(&self, queue: QueueId, first_seqs: [u64; LANES], admissions: &Admissions) {
        if !self.shared.catalog.lock().queue(queue).policy.is_searched {
            return;
        }
        let mut keys: [Vec<_>; LANES] = Default::default();
        let appends = admissions.admitted.iter().flat_map(|pending| &pending.transaction.appends);
        for (priority, body) in
            appends.filter(|(to, _)| *to == queue).flat_map(|(_, messages)| messages.iter())
        {
            keys[usize::from(priority)].push(CorrelationKey::in_message(body));
        }
        let mut catalog = self.shared.catalog.lock();
        for (&priority, lane) in &mut catalog.queue(queue).lanes {
            lane.index.note_keys(first_seqs[usize::from(priority)], &keys[usize::from(priority)]);
        }
    }
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }

    fn covers(self, other: Self) -> bool {
        self.count >= other.count && self.bytes >= other.bytes
    }
}
