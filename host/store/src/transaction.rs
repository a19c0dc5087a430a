//! Changes that take effect together or not at all.

use std::sync::Arc;

use crate::op::Op;
use crate::{Batch, Chain, Messages, QueueId, Reason};

/// Appends to and removes from any queues, and updates the caller's own small pieces of state.
#[derive(Default)]
pub struct Transaction {
    pub(crate) appends: Vec<(QueueId, Arc<Messages>)>,
    pub(crate) ops: Vec<Op>,
    /// The batches that stay claimed until the transaction has ended.
    pub(crate) held: Vec<Batch>,
    pub(crate) chains: Vec<Arc<Chain>>,
    pub(crate) sequel: Option<Box<dyn FnOnce() + Send + Sync>>,
    /// How many callers wait for it beside one.
    pub(crate) further_callers: usize,
}

impl Transaction {
    /// Adds messages to the end of a queue.
    pub fn append(&mut self, queue: QueueId, messages: Arc<Messages>) -> &mut Self {
        if !messages.is_empty() {
            self.appends.push((queue, messages));
        }
        self
    }

    /// Takes messages off their queue.
    pub fn remove(&mut self, batch: Batch, reason: Reason) -> &mut Self {
        let parts = batch.by_lane().into_iter();
        self.ops.extend(parts.map(|part| Op::Remove {
            lane: part.lane,
            seqs: part.seqs,
            bytes: part.bytes,
            reason,
        }));
        self.hold(batch)
    }

    /// Gives messages back, each with one more backout to its count.
    pub fn back_out(&mut self, batch: Batch) -> &mut Self {
        self.ops
            .extend(batch.by_lane().into_iter().map(|part| Op::BackOut { lane: part.lane, seqs: part.seqs }));
        self.hold(batch)
    }

    /// Pins or unpins messages. Pinned ones, such as the members of a batch in doubt, neither expire nor
    /// are evicted, even after a restart, and only a [`Selection`](crate::Selection) that asks for them
    /// finds them. The caller keeps the batch until the transaction has ended.
    pub fn pin(&mut self, batch: &Batch, pinned: bool) -> &mut Self {
        self.ops.extend(batch.by_lane().into_iter().map(|part| Op::Pin {
            lane: part.lane,
            seqs: part.seqs,
            pinned,
        }));
        self
    }

    /// Counts messages that were rejected, in the ledger's `refused`.
    pub fn count_refused(&mut self, queue: QueueId, count: u64) -> &mut Self {
        self.ops.push(Op::Count { queue, refused: count, passed: 0 });
        self
    }

    /// Counts messages that were delivered without being stored.
    pub fn count_passed(&mut self, queue: QueueId, count: u64) -> &mut Self {
        self.ops.push(Op::Count { queue, refused: 0, passed: count });
        self
    }

    /// Sets or deletes a value. Every segment repeats all values, so keep them few and small.
    pub fn set(&mut self, key: impl Into<String>, value: Option<Vec<u8>>) -> &mut Self {
        self.ops.push(Op::Set { key: key.into(), value });
        self
    }

    /// Adds to a counter.
    pub fn add(&mut self, key: impl Into<String>, amount: u64) -> &mut Self {
        self.ops.push(Op::Add { key: key.into(), amount });
        self
    }

    /// Makes it the next of a chain. It is not for [`crate::Store::commit_later`].
    pub fn follow(&mut self, chain: Arc<Chain>) -> &mut Self {
        self.chains.push(chain);
        self
    }

    /// Has `sequel` run if it is committed, in the order of the commits. The next sync waits for that.
    /// It is not for [`crate::Store::commit_later`].
    pub fn then(&mut self, sequel: impl FnOnce() + Send + Sync + 'static) -> &mut Self {
        self.sequel = Some(Box::new(sequel));
        self
    }

    /// Says that so many callers wait for it. On a slow disk, the next sync then waits a little for as many to return.
    pub fn on_behalf_of(&mut self, callers: usize) -> &mut Self {
        self.further_callers = callers.saturating_sub(1);
        self
    }

    /// Takes on the changes of a `later` transaction. Counts of one thing are summed, and a value keeps its last change.
    pub(crate) fn absorb(&mut self, later: Self) {
        self.appends.extend(later.appends);
        self.held.extend(later.held);
        for op in later.ops {
            let can_merge = matches!(op, Op::Count { .. } | Op::Add { .. } | Op::Set { .. });
            if !(can_merge && self.ops.iter_mut().rev().any(|earlier| earlier.merge(&op))) {
                self.ops.push(op);
            }
        }
    }

    fn hold(&mut self, mut batch: Batch) -> &mut Self {
        batch.messages = Vec::new();
        self.held.push(batch);
        self
    }
}
