//! Claimed messages, and positions in a queue.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::catalog::LaneId;
use crate::op::Seqs;
use crate::shared::Shared;
use crate::{IdRuns, MAX_PRIORITY, Message, QueueId};

/// A message's place in its queue. It never changes and is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// Its lane.
    pub priority: u8,
    /// Its number in that lane.
    pub seq: u64,
}

/// A position in each of a queue's lanes. The default lies before every message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark(pub(crate) [u64; MAX_PRIORITY as usize + 1]);

impl Bookmark {
    /// The bookmark that has passed every message but `position` and what follows it in its lane.
    pub fn lane_from(position: Position) -> Self {
        Self(std::array::from_fn(|lane| {
            if lane == usize::from(position.priority) { position.seq } else { u64::MAX }
        }))
    }

    /// The bookmark just past `position`, in the order in which messages leave.
    pub fn past(position: Position) -> Self {
        let mut bookmark = Self::lane_from(Position { seq: position.seq.saturating_add(1), ..position });
        for lower in bookmark.0.iter_mut().take(position.priority.into()) {
            *lower = 0;
        }
        bookmark
    }

    /// The later of two bookmarks, in each lane.
    #[must_use]
    pub fn later(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].max(other.0[lane])))
    }

    /// Moves the bookmark past `position`, in that lane.
    pub fn pass(&mut self, position: Position) {
        if let Some(line) = self.0.get_mut(usize::from(position.priority)) {
            *line = (*line).max(position.seq + 1);
        }
    }

    /// Whether `position` lies before the bookmark.
    pub fn has_passed(&self, position: Position) -> bool {
        self.0.get(usize::from(position.priority)).is_some_and(|line| position.seq < *line)
    }
}

/// The positions of some messages, kept as runs so that they can be stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members(pub(crate) Vec<(u8, Range<u64>)>);

impl Members {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|(_, seqs)| seqs.end - seqs.start).sum()
    }

    /// The position of each message.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.0
            .iter()
            .flat_map(|(priority, seqs)| seqs.clone().map(|seq| Position { priority: *priority, seq }))
    }
}

impl FromIterator<Position> for Members {
    fn from_iter<I: IntoIterator<Item = Position>>(positions: I) -> Self {
        let mut runs: Vec<(u8, Range<u64>)> = Vec::new();
        for Position { priority, seq } in positions {
            match runs.last_mut() {
                Some((lane, run)) if *lane == priority && run.end == seq => run.end += 1,
                _ => runs.push((priority, seq..seq + 1)),
            }
        }
        Self(runs)
    }
}

/// Messages that one consumer has to itself. They neither expire nor are evicted meanwhile, and
/// dropping the batch gives back those that were not removed.
pub struct Batch {
    shared: Arc<Shared>,
    pub(crate) queue: QueueId,
    pub(crate) messages: Vec<Message>,
    pub(crate) positions: Vec<Position>,
}

/// The part of a batch that lies in one lane.
pub(crate) struct LanePart {
    pub lane: LaneId,
    pub seqs: Seqs,
    pub bytes: u64,
}

impl Batch {
    pub(crate) fn new(shared: Arc<Shared>, queue: QueueId) -> Self {
        Self { shared, queue, messages: Vec::new(), positions: Vec::new() }
    }

    /// The messages, in the order in which they should leave.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The messages' positions, in the same order.
    pub fn positions(&self) -> &[Position] {
        &self.positions
    }

    /// Their ids.
    pub fn ids(&self) -> IdRuns {
        self.messages.iter().map(Message::id).collect()
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub(crate) fn by_lane(&self) -> Vec<LanePart> {
        let mut sizes = self.messages.iter().map(Message::stored_size);
        let lanes = self.positions.chunk_by(|a, b| a.priority == b.priority);
        lanes
            .map(|positions| {
                let mut seqs = Seqs::default();
                for position in positions.iter() {
                    seqs.push(position.seq);
                }
                let lane = LaneId { queue: self.queue, priority: positions[0].priority };
                LanePart { lane, seqs, bytes: sizes.by_ref().take(positions.len()).sum() }
            })
            .collect()
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        for part in self.by_lane() {
            let mut catalog = self.shared.catalog.lock();
            let lane = catalog.lane(part.lane);
            // A batch is removed whole or not at all, so checking the first message of each run is enough.
            let queued = part.seqs.runs().filter(|run| lane.live.contains(run.start));
            if queued.map(|run| lane.unclaimed.insert_range(run)).sum::<u64>() > 0 {
                let queue = catalog.queue(self.queue);
                queue.returns += 1;
                queue.arrivals.send_replace(());
            }
        }
    }
}
