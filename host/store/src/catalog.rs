//! What the store holds, as far as it has been synced. Only [`Catalog::apply`] changes the stored part,
//! in the same way while running and when recovering.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::{Boot, Stamp, millis};
use crate::index::{Block, Extent, Index};
use crate::op::{Commit, Op, Seqs};
use crate::segment::SegmentId;
use crate::{Ledger, Reason};

/// Identifies a queue. It is a hash of the name, so a message finds its queue with no table to lose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub(crate) u64);

impl QueueId {
    /// The id of the queue called `name`.
    pub fn of(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LaneId {
    pub queue: QueueId,
    pub priority: u8,
}

/// What a full queue does with new messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    /// Rejects the new messages.
    Refuse,
    /// Evicts its oldest messages, lowest priority first. Claimed and pinned ones are spared, and may
    /// keep the queue over its limit for as long as that lasts.
    DeleteOldest,
}

/// A queue's limits. They are not stored, and apply also to messages accepted under earlier ones.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// The most that its messages' stored sizes may add up to.
    pub max_bytes: u64,
    /// The most messages that it may hold.
    pub max_depth: u64,
    /// What happens at either limit.
    pub on_overflow: Overflow,
    /// How long a message may stay.
    pub ttl: Option<Duration>,
    /// Whether its messages may be sought by correlation id, so that a hash of each id is worth its memory.
    pub is_searched: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_bytes: u64::MAX,
            max_depth: u64::MAX,
            on_overflow: Overflow::Refuse,
            ttl: None,
            is_searched: false,
        }
    }
}

impl Policy {
    /// When a message expires, given its acceptance and the moment of its own expiry.
    pub(crate) fn deadline_ms(&self, accepted_ms: u64, expires_ms: Option<u64>) -> u64 {
        let by_ttl = self.ttl.map_or(u64::MAX, |ttl| accepted_ms.saturating_add(millis(ttl)));
        by_ttl.min(expires_ms.unwrap_or(u64::MAX))
    }
}

/// A queue at one moment.
#[derive(Debug, Clone, Default)]
pub struct QueueStatus {
    /// Its name.
    pub name: String,
    /// Its counts.
    pub ledger: Ledger,
    /// The stored size of its messages.
    pub bytes: u64,
}

/// The messages of one priority in a queue, first in and first out.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Lane {
    pub next_seq: u64,
    pub live: RoaringTreemap,
    pub pinned: RoaringTreemap,
    pub backouts: BTreeMap<u64, u32>,
    /// The live messages that nobody has claimed.
    #[serde(skip)]
    pub unclaimed: RoaringTreemap,
    #[serde(skip)]
    pub index: Index,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    pub name: String,
    pub ledger: Ledger,
    pub bytes: u64,
    pub lanes: BTreeMap<u8, Lane>,
    #[serde(skip)]
    pub policy: Policy,
    /// Signals that there may be more to claim.
    #[serde(skip)]
    pub arrivals: watch::Sender<()>,
    /// How many times claimed messages have been given back.
    #[serde(skip)]
    pub returns: u64,
    /// Signals that there may be more room.
    #[serde(skip)]
    pub departures: watch::Sender<()>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub store_id: u128,
    pub stamp: Stamp,
    pub queues: BTreeMap<QueueId, Queue>,
    pub values: BTreeMap<String, Vec<u8>>,
    pub counters: BTreeMap<String, u64>,
    pub boot: Option<Boot>,
    pub file_damage: FileDamage,
}

/// Damage to the newest queue file. What it has cost cannot always be counted, since that file held the counts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileDamage {
    /// How often damage has been found.
    pub times: u64,
    /// What was found last.
    pub latest: String,
}

impl FileDamage {
    /// Logs and counts a finding. The count is stored with the next segment's summary.
    pub(crate) fn add(&mut self, finding: String) {
        tracing::error!("{finding}");
        self.times += 1;
        self.latest = finding;
    }
}

impl Catalog {
    pub fn queue(&mut self, id: QueueId) -> &mut Queue {
        self.queues.entry(id).or_default()
    }

    pub fn lane(&mut self, id: LaneId) -> &mut Lane {
        self.queue(id.queue).lanes.entry(id.priority).or_default()
    }

    pub fn lanes(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.queues.iter().flat_map(|(&queue, entry)| {
            entry.lanes.iter().map(move |(&priority, lane)| (LaneId { queue, priority }, lane))
        })
    }

    pub fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.queues.values_mut().flat_map(|queue| queue.lanes.values_mut())
    }

    pub fn extents(&self) -> impl Iterator<Item = (LaneId, &Extent)> {
        self.lanes().flat_map(|(id, lane)| lane.index.iter().map(move |extent| (id, extent)))
    }

    pub fn apply(&mut self, segment: SegmentId, commit: &Commit) {
        self.stamp = commit.stamp;
        for op in &commit.ops {
            match op {
                Op::Place { lane, block } => self.queue(lane.queue).place(lane.priority, segment, block),
                Op::Remove { lane, seqs, bytes, reason } => {
                    self.queue(lane.queue).remove(lane.priority, seqs, *bytes, *reason);
                }
                Op::BackOut { lane, seqs } => self.lane(*lane).back_out(seqs),
                Op::Pin { lane, seqs, pinned } => self.lane(*lane).pin(seqs, *pinned),
                Op::Count { queue, refused, passed } => {
                    let ledger = &mut self.queue(*queue).ledger;
                    ledger.refused += refused;
                    ledger.enter(*passed);
                    ledger.leave(*passed, Reason::Delivered);
                }
                Op::Name { queue, name } => self.queue(*queue).name.clone_from(name),
                Op::Set { key, value: Some(value) } => _ = self.values.insert(key.clone(), value.clone()),
                Op::Set { key, value: None } => _ = self.values.remove(key),
                Op::Add { key, amount } => *self.counters.entry(key.clone()).or_default() += amount,
                Op::Boot(boot) => self.boot = Some(boot.clone()),
            }
        }
    }
}

impl Queue {
    pub fn status(&self) -> QueueStatus {
        QueueStatus { name: self.name.clone(), ledger: self.ledger, bytes: self.bytes }
    }

    /// Accepts a lane's messages up to `next_seq`. Any whose bytes are lost are counted as damaged when they are read.
    pub fn accept_up_to(&mut self, priority: u8, next_seq: u64, bytes: u64) {
        let lane = self.lanes.entry(priority).or_default();
        if next_seq > lane.next_seq {
            let new = lane.next_seq..next_seq;
            self.ledger.enter(lane.live.insert_range(new.clone()));
            self.bytes += bytes;
            lane.unclaimed.insert_range(new);
            lane.next_seq = next_seq;
            self.arrivals.send_replace(());
        }
    }

    fn place(&mut self, priority: u8, segment: SegmentId, block: &Block) {
        self.accept_up_to(priority, block.seqs.end, block.bytes);
        let lane = self.lanes.entry(priority).or_default();
        lane.index.place(segment, block);
        lane.index.recount(&block.seqs, &lane.live);
    }

    /// The one place where messages leave a queue.
    fn remove(&mut self, priority: u8, seqs: &Seqs, bytes: u64, reason: Reason) {
        let lane = self.lanes.entry(priority).or_default();
        for run in seqs.runs() {
            self.ledger.leave(lane.live.remove_range(run.clone()), reason);
            lane.unclaimed.remove_range(run.clone());
            lane.pinned.remove_range(run.clone());
            lane.backouts.extract_if(run.clone(), |_, _| true).for_each(drop);
            lane.index.recount(&run, &lane.live);
        }
        // The size of a damaged message is a guess, which must not outlast the backlog.
        self.bytes = if self.ledger.queued == 0 { 0 } else { self.bytes.saturating_sub(bytes) };
        self.departures.send_replace(());
    }
}

impl Lane {
    fn back_out(&mut self, seqs: &Seqs) {
        for seq in seqs.runs().flatten().filter(|seq| self.live.contains(*seq)) {
            let count = self.backouts.entry(seq).or_default();
            *count = count.saturating_add(1);
        }
    }

    fn pin(&mut self, seqs: &Seqs, pinned: bool) {
        for run in seqs.runs() {
            if pinned {
                self.pinned.insert_range(run);
            } else {
                self.pinned.remove_range(run);
            }
        }
    }

    pub fn unclaimed_in(&self, seqs: Range<u64>) -> impl Iterator<Item = u64> {
        let mut unclaimed = self.unclaimed.iter();
        unclaimed.advance_to(seqs.start);
        unclaimed.take_while(move |seq| *seq < seqs.end)
    }

    pub fn claim(&mut self, seqs: &Seqs) {
        for run in seqs.runs() {
            self.unclaimed.remove_range(run);
        }
    }
}
