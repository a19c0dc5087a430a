//! The writer's work between transactions: expiry, compaction, and recording store time.

use std::collections::BTreeMap;
use std::io;

use crate::catalog::LaneId;
use crate::entry::Record;
use crate::index::Extent;
use crate::log::SPARES;
use crate::op::Op;
use crate::segment::SegmentId;
use crate::shared::Discarded;
use crate::writer::Writer;
use crate::{CommitError, Loss, Reason};

/// This limit and the next bound one step, so that transactions never wait long behind upkeep.
const MAX_SWEPT_EXTENTS: usize = 64;
const MAX_MOVED_BYTES: u64 = 2 << 20;
/// Store time is recorded this often even with nothing to commit, since ages go on from there after a power cut.
const STAMP_INTERVAL_MS: u64 = 60_000;
/// A store that was open for less than this is not written just to record the time.
const MIN_OPEN_MS: u64 = 1000;

/// What is still queued in one segment.
#[derive(Default)]
pub(crate) struct Usage {
    bytes: u64,
    has_removed_messages: bool,
}

impl Writer {
    /// Takes one step of each kind of upkeep. Returns true if there is more to do at once.
    pub fn upkeep(&mut self) -> io::Result<bool> {
        self.check_directory()?;
        let more_expired = self.sweep_expired()?;
        self.remove_discarded()?;
        self.record_time(STAMP_INTERVAL_MS)?;
        self.changed |= self.log.forget_snapshots();
        if !std::mem::take(&mut self.changed) && self.shortage.is_none() {
            return Ok(more_expired);
        }
        if self.log.is_oversized(self.log.base) {
            self.log.roll()?;
        }
        let usage = self.reclaim_space();
        let compacted = match self.choose_victim(&usage) {
            Some(victim) => self.compact(victim)?,
            None => false,
        };
        Ok(more_expired || compacted)
    }

    /// Removes all that has expired, however long that takes.
    pub fn expire_all(&mut self) -> io::Result<()> {
        loop {
            let more = self.sweep_expired()?;
            self.remove_discarded()?;
            if !more {
                return Ok(());
            }
        }
    }

    /// Leaves the files so that the next start finds everything counted and the ages true.
    pub fn close(mut self) {
        if self.check_directory().is_err() {
            return;
        }
        _ = self.remove_discarded().and_then(|()| self.record_time(MIN_OPEN_MS));
        _ = self.log.mark_stop();
        self.reclaim_space();
    }

    /// Frees the segments that hold nothing queued, and replenishes the spares.
    pub fn reclaim_space(&mut self) -> BTreeMap<SegmentId, Usage> {
        let mut usage: BTreeMap<SegmentId, Usage> = BTreeMap::new();
        for (_, extent) in self.shared.catalog.lock().extents() {
            let usage = usage.entry(extent.segment).or_default();
            usage.bytes += extent.estimated_live_bytes();
            usage.has_removed_messages |= extent.live < extent.block.count;
        }
        let unused: Vec<SegmentId> =
            self.expendable().map(|(id, _)| id).filter(|id| !usage.contains_key(id)).collect();
        for segment in unused {
            if let Err(error) = self.log.free(segment) {
                tracing::warn!("cannot reuse queue file {}: {error}", segment.file_name());
            }
        }
        let shortage = self.log.replenish().err().map(CommitError::from);
        match (&shortage, &self.shortage) {
            (Some(error), None) => tracing::error!("new messages are refused until there is room: {error}"),
            (None, Some(_)) => tracing::info!("there is room on disk again; new messages are accepted"),
            _ => {}
        }
        self.shortage = shortage;
        self.publish_fault();
        usage
    }

    /// The segments that recovery does not need for their summaries and commits. The second summary
    /// is given up when its segment's space is needed.
    fn expendable(&self) -> impl Iterator<Item = (SegmentId, u64)> {
        let needs_space = self.shortage.is_some() || self.log.is_oversized(self.log.previous_base);
        let keep_from = if needs_space { self.log.base } else { self.log.previous_base };
        self.log
            .segments
            .iter()
            .map(|(id, size)| (*id, *size))
            .take_while(move |(id, _)| Some(*id) < keep_from)
            .filter(|(id, _)| !self.log.is_held(*id))
    }

    /// The segment that is most worth emptying, if any is.
    fn choose_victim(&self, usage: &BTreeMap<SegmentId, Usage>) -> Option<SegmentId> {
        let queued: u64 = self.shared.catalog.lock().queues.values().map(|queue| queue.bytes).sum();
        let garbage = self.log.size().saturating_sub(queued + self.log.room());
        let disk_full = self.log.spares() < SPARES;
        if !disk_full && garbage <= self.log.layout.max_garbage {
            return None;
        }
        let worthwhile = self.expendable().filter_map(|(id, size)| {
            let usage = usage.get(&id)?;
            let gain = size.saturating_sub(usage.bytes + self.log.overheads.get(&id).unwrap_or(&0));
            let worthwhile = if disk_full {
                // The copy must leave room in which to record removals.
                gain >= size / 2 && (self.log.spares() > 0 || self.log.room() >= 2 * usage.bytes)
            } else {
                gain > size / 128 || usage.has_removed_messages
            };
            worthwhile.then_some((gain, id))
        });
        worthwhile.max().map(|(_, id)| id)
    }

    /// Copies some of a segment's queued messages to the head. Says whether there were any.
    fn compact(&mut self, victim: SegmentId) -> io::Result<bool> {
        let extents: Vec<(LaneId, Extent)> = {
            let catalog = self.shared.catalog.lock();
            let inside = catalog.extents().filter(|(_, extent)| extent.segment == victim);
            inside.map(|(lane, extent)| (lane, extent.clone())).collect()
        };
        let limit = match self.log.room() {
            0 => MAX_MOVED_BYTES.min(self.log.layout.segment_size / 4),
            room => MAX_MOVED_BYTES.min(room),
        };
        let mut moved = Vec::new();
        let mut bytes = 0;
        let mut previous_end = None;
        for (lane, extent) in extents {
            if bytes >= limit {
                break;
            }
            let mut records = self.reader.load_whole(lane, &extent)?;
            let mut catalog = self.shared.catalog.lock();
            let live = &catalog.lane(lane).live;
            records.retain(|record| live.contains(record.seq));
            bytes += records.iter().map(|record| record.stored_size()).sum::<u64>();
            let (Some(first), Some(last)) = (records.front(), records.back()) else { continue };
            // Covering a gap of removed messages lets scattered ones share an extent.
            let joins =
                |(other, end): &(LaneId, u64)| *other == lane && live.range_cardinality(*end..first.seq) == 0;
            let covers_from = previous_end.filter(joins).map_or(first.seq, |(_, end)| end);
            previous_end = Some((lane, last.seq + 1));
            moved.push((lane, covers_from, records));
        }
        if moved.is_empty() {
            return Ok(false);
        }
        let (segment, written) = self.commit(&[], |group| {
            for (lane, covers_from, records) in &moved {
                let mut covered_to = *covers_from;
                for record in records {
                    let seq = record.seq;
                    let accepted_ms = record.accepted_ms;
                    group.add(
                        Record { lane: *lane, seq, accepted_ms, body: &record.body },
                        covered_to..seq + 1,
                    );
                    covered_to = seq + 1;
                }
            }
        })?;
        *self.log.overheads.entry(segment).or_default() += written - bytes;
        Ok(true)
    }

    /// Discards expired messages that no reader has come to. Says whether there may be more.
    fn sweep_expired(&mut self) -> io::Result<bool> {
        let now_ms = self.shared.time.now_ms();
        let due: Vec<(LaneId, Extent)> = {
            let catalog = self.shared.catalog.lock();
            let due = catalog.extents().filter(|(lane, extent)| {
                let policy = catalog.queues[&lane.queue].policy;
                policy.deadline_ms(extent.block.oldest_ms, extent.block.expires_ms).max(extent.fresh_until_ms)
                    <= now_ms
            });
            due.take(MAX_SWEPT_EXTENTS).map(|(lane, extent)| (lane, extent.clone())).collect()
        };
        for (lane_id, extent) in &due {
            let records = self.reader.load_whole(*lane_id, extent)?;
            let mut catalog = self.shared.catalog.lock();
            let policy = catalog.queue(lane_id.queue).policy;
            let lane = catalog.lane(*lane_id);
            let mut expired = Discarded::none(*lane_id, Reason::Expired);
            let mut fresh_until_ms = u64::MAX;
            for record in records.iter().filter(|record| lane.live.contains(record.seq)) {
                let deadline_ms = policy.deadline_ms(record.accepted_ms, record.expires_ms());
                if deadline_ms > now_ms {
                    fresh_until_ms = fresh_until_ms.min(deadline_ms);
                } else if lane.unclaimed.contains(record.seq) && !lane.pinned.contains(record.seq) {
                    record.discard(&mut expired);
                } else {
                    // A claimed or pinned message does not expire. Look again soon, but let other extents have their
                    // turn.
                    fresh_until_ms = fresh_until_ms.min(now_ms + 200);
                }
            }
            if let Some(extent) = lane.index.starting_at(extent.block.seqs.start) {
                extent.fresh_until_ms = fresh_until_ms;
            }
            self.shared.discard(&mut catalog, expired);
        }
        Ok(due.len() == MAX_SWEPT_EXTENTS)
    }

    fn remove_discarded(&mut self) -> io::Result<()> {
        let discarded = std::mem::take(&mut *self.shared.discarded.lock());
        if discarded.is_empty() {
            return Ok(());
        }
        let removal = |each: &Discarded| Op::Remove {
            lane: each.lane,
            seqs: each.seqs.clone(),
            bytes: each.bytes,
            reason: each.reason,
        };
        if let Err(error) = self.commit(&discarded.iter().map(removal).collect::<Vec<_>>(), |_| {}) {
            self.shared.discarded.lock().extend(discarded);
            return Err(error);
        }
        for Discarded { lane, reason, seqs, ids, .. } in discarded {
            (self.observer)(&Loss { queue: lane.queue, reason, count: seqs.count(), ids });
        }
        Ok(())
    }

    /// Commits a stamp if the store has been open for over `limit_ms` since the last one.
    fn record_time(&mut self, limit_ms: u64) -> io::Result<()> {
        let time = &self.shared.time;
        let since_last_ms = time.now_ms().saturating_sub(self.shared.catalog.lock().stamp.store_ms);
        if since_last_ms.min(time.open_for_ms()) > limit_ms {
            self.commit(&[], |_| {})?;
        }
        Ok(())
    }
}
