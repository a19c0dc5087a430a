//! Reads and claims messages, on the consumer's own thread.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use towline_message::MESSAGE_OVERHEAD;
use towline_message::layout::{expiry_ms, id_of};

use crate::catalog::{Lane, LaneId};
use crate::entry::{Entry, entries};
use crate::index::Extent;
use crate::keys::Keys;
use crate::op::Seqs;
use crate::segment::SegmentId;
use crate::shared::{Discarded, Shared, report_damage};
use crate::{Batch, Bookmark, CorrelationKey, MAX_PRIORITY, Members, Message, Position, QueueId, Reason};

/// A scratch buffer that one huge message has grown past this is not kept.
const MAX_IDLE_SCRATCH: usize = 1 << 20;

/// Which of a queue's unclaimed messages to look at. By default: all that are not pinned, highest
/// priority first.
#[derive(Debug, Clone, Copy, Default)]
pub struct Selection {
    /// Only the messages past this bookmark.
    pub after: Bookmark,
    /// Whether pinned ones are among them.
    pub pinned: Pinned,
    /// Lowest priority first.
    pub lowest_first: bool,
    /// Copy each one that is taken, so that a scattered few do not keep their neighbours' bytes in memory.
    pub is_sparse: bool,
    /// Only messages with this key are wanted, so others may be passed over unseen.
    pub wanted: Option<CorrelationKey>,
    /// End the scan where it would have to read from the disk.
    pub only_read_ahead: bool,
}

/// Which messages a [`Selection`] takes, by their pins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Pinned {
    /// Only messages that are not pinned.
    #[default]
    Excluded,
    /// Only pinned messages.
    Only,
    /// Messages whether pinned or not.
    Included,
}

/// What to do with a message that a scan has come to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pick {
    /// Claim it and go on.
    Take,
    /// Claim it and end the scan.
    TakeLast,
    /// Leave it and go on.
    Skip,
    /// Leave it and end the scan.
    Stop,
}

pub(crate) struct Loaded {
    pub seq: u64,
    pub accepted_ms: u64,
    pub body: Bytes,
}

impl Loaded {
    pub fn expires_ms(&self) -> Option<u64> {
        expiry_ms(&self.body).map(|expiry| self.accepted_ms.saturating_add(expiry))
    }

    pub fn stored_size(&self) -> u64 {
        (self.body.len() + MESSAGE_OVERHEAD) as u64
    }

    pub fn discard(&self, discarded: &mut Discarded) {
        discarded.seqs.push(self.seq);
        discarded.bytes += self.stored_size();
        discarded.ids.push(id_of(&self.body));
    }
}

/// The part of an extent that has been read and not yet used, so that small claims cost no I/O.
struct Window {
    lane: LaneId,
    segment: SegmentId,
    seqs: Range<u64>,
    /// Where reading would go on if the extent has grown since.
    end_offset: u64,
    records: VecDeque<Loaded>,
}

/// What has come of looking for a lane's next message.
enum Opening {
    /// The window starts with it.
    Open,
    LaneEnd,
    /// It is on the disk, which the selection does not allow to be read.
    Unread,
}

/// Reads and claims messages for one consumer.
pub struct Reader {
    shared: Arc<Shared>,
    window: Option<Window>,
    scratch: Vec<u8>,
}

impl Reader {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, window: None, scratch: Vec::new() }
    }

    /// Claims the next messages: at least one if there is any, and then within both limits.
    pub fn claim(
        &mut self,
        queue: QueueId,
        selection: Selection,
        count: usize,
        bytes: u64,
    ) -> io::Result<Batch> {
        let mut taken = 0;
        let mut taken_bytes = 0;
        self.scan(queue, selection, |_, message| {
            taken += 1;
            taken_bytes += message.payload().len() as u64;
            if taken > 1 && taken_bytes > bytes {
                Pick::Stop
            } else if taken >= count {
                Pick::TakeLast
            } else {
                Pick::Take
            }
        })
    }

    /// Claims the message at `position`, if it is still there and unclaimed.
    pub fn claim_at(&mut self, queue: QueueId, position: Position) -> io::Result<Batch> {
        let pick = |found, _: &Message| if found == position { Pick::TakeLast } else { Pick::Stop };
        self.scan(queue, Selection { after: Bookmark::lane_from(position), ..Selection::default() }, pick)
    }

    /// Claims the pinned messages among `members`, as one batch for each run of them.
    pub fn claim_pinned(&mut self, queue: QueueId, members: &Members) -> io::Result<Vec<Batch>> {
        let claim_run = |(priority, seqs): &(u8, Range<u64>)| {
            let after = Bookmark::lane_from(Position { priority: *priority, seq: seqs.start });
            self.scan(queue, Selection { after, pinned: Pinned::Only, ..Selection::default() }, |found, _| {
                match (found.seq + 1).cmp(&seqs.end) {
                    Ordering::Less => Pick::Take,
                    Ordering::Equal => Pick::TakeLast,
                    Ordering::Greater => Pick::Stop,
                }
            })
        };
        members.0.iter().map(claim_run).collect()
    }

    /// Shows `pick` each selected message in turn, and claims those that it takes. Expired and damaged
    /// messages are not shown, but passed on for removal. `pick` must not use the store.
    pub fn scan(
        &mut self,
        queue: QueueId,
        selection: Selection,
        mut pick: impl FnMut(Position, &Message) -> Pick,
    ) -> io::Result<Batch> {
        let mut priorities: Vec<u8> = self.shared.catalog.lock().queue(queue).lanes.keys().copied().collect();
        if !selection.lowest_first {
            priorities.reverse();
        }
        let mut batch = Batch::new(self.shared.clone(), queue);
        for priority in priorities {
            let mut from = selection.after.0[usize::from(priority)];
            loop {
                match self.open_window(LaneId { queue, priority }, from, &selection)? {
                    Opening::Open => {}
                    Opening::LaneEnd => break,
                    Opening::Unread => return Ok(batch),
                }
                match self.pick_from_window(selection, &mut pick, &mut batch) {
                    Some(next) => from = next,
                    None => return Ok(batch),
                }
            }
        }
        Ok(batch)
    }

    /// Shows `visit` each message past `after` until it says no more, and claims none. Unlike a scan, this can
    /// show those that others have claimed, and it holds no lock meanwhile.
    pub fn peek(
        &mut self,
        queue: QueueId,
        after: Bookmark,
        with_claimed: bool,
        mut visit: impl FnMut(Position, &Message) -> bool,
    ) -> io::Result<()> {
        for priority in (0..=MAX_PRIORITY).rev() {
            let lane = LaneId { queue, priority };
            let mut from = after.0[usize::from(priority)];
            while let Some(messages) = self.peek_extent(lane, &mut from, with_claimed)? {
                if !messages.iter().all(|(seq, message)| visit(Position { priority, seq: *seq }, message)) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The messages of a lane's next extent, if it has one. It moves `from` past them.
    fn peek_extent(
        &mut self,
        lane_id: LaneId,
        from: &mut u64,
        with_claimed: bool,
    ) -> io::Result<Option<Vec<(u64, Message)>>> {
        let found =
            self.shared.catalog.lock().queue(lane_id.queue).lanes.get(&lane_id.priority).and_then(|lane| {
                let mut live = lane.live.iter();
                live.advance_to(*from);
                live.find_map(|seq| Some((seq, lane.index.find(seq)?.clone())))
            });
        let Some((first, extent)) = found else { return Ok(None) };
        let Some(records) = self.load_checked(lane_id, &extent, first, extent.block.span.start)? else {
            return Ok(Some(Vec::new()));
        };
        *from = extent.block.seqs.end;
        let now_ms = self.shared.time.now_ms();
        let mut catalog = self.shared.catalog.lock();
        let policy = catalog.queue(lane_id.queue).policy;
        let lane = catalog.lane(lane_id);
        let is_shown = |record: &Loaded| {
            let is_fresh = policy.deadline_ms(record.accepted_ms, record.expires_ms()) > now_ms;
            let shown = if with_claimed { &lane.live } else { &lane.unclaimed };
            shown.contains(record.seq) && (is_fresh || lane.pinned.contains(record.seq))
        };
        let message = |Loaded { seq, accepted_ms, body }| {
            let backouts = lane.backouts.get(&seq).copied().unwrap_or(0);
            (seq, Message::new(body, lane_id.priority, now_ms.saturating_sub(accepted_ms), backouts))
        };
        Ok(Some(records.into_iter().filter(is_shown).map(message).collect()))
    }

    /// How long the oldest message of a queue has been there, claimed or not.
    pub fn oldest_age(&mut self, queue: QueueId) -> io::Result<Option<Duration>> {
        let fronts: Vec<(LaneId, u64, Extent)> = {
            let mut catalog = self.shared.catalog.lock();
            let lanes = catalog.queue(queue).lanes.iter();
            let front = |(&priority, lane): (&u8, &Lane)| {
                let seq = lane.live.min()?;
                Some((LaneId { queue, priority }, seq, lane.index.find(seq)?.clone()))
            };
            lanes.filter_map(front).collect()
        };
        let mut ages = Vec::new();
        for (lane, seq, extent) in fronts {
            let records = self.load(lane, &extent, seq, extent.block.span.start)?;
            let accepted_ms = records.front().map_or(extent.block.oldest_ms, |record| record.accepted_ms);
            ages.push(Duration::from_millis(self.shared.time.now_ms().saturating_sub(accepted_ms)));
        }
        Ok(ages.into_iter().max())
    }

    /// Makes the window start at the lane's first unclaimed message from `from` on, if there is one.
    fn open_window(&mut self, lane_id: LaneId, mut from: u64, selection: &Selection) -> io::Result<Opening> {
        loop {
            let mut catalog = self.shared.catalog.lock();
            let lane = catalog.lane(lane_id);
            let Some(first) = lane.unclaimed_in(from..u64::MAX).next() else { return Ok(Opening::LaneEnd) };
            from = selection.wanted.map_or(first, |key| lane.index.first_that_may_have(key, first));
            if from > first {
                continue;
            }
            let window = self.window.as_mut().filter(|window| window.lane == lane_id);
            let read_up_to = match window {
                Some(window) if window.seqs.contains(&first) => {
                    window.seqs.start = first;
                    return Ok(Opening::Open);
                }
                _ if selection.only_read_ahead => return Ok(Opening::Unread),
                Some(window) => Some((window.segment, window.seqs.end, window.end_offset)),
                None => None,
            };
            let Some(extent) = lane.index.find(first).cloned() else {
                let end = lane.index.next_start(first).unwrap_or(lane.next_seq);
                let seqs = missing(lane, first..end, &VecDeque::new());
                self.shared
                    .discard(&mut catalog, Discarded { seqs, ..Discarded::none(lane_id, Reason::Damaged) });
                continue;
            };
            drop(catalog);

            let Extent { segment, block, .. } = &extent;
            let start = match read_up_to {
                Some((read, seq, offset)) if read == *segment && block.seqs.start < seq && seq <= first => {
                    offset
                }
                _ => block.span.start,
            };
            let records = self.load_checked(lane_id, &extent, first, start)?;
            if let Some(records) = records.as_ref().filter(|_| selection.wanted.is_some()) {
                self.note_keys(lane_id, &extent, first, records);
            }
            self.window = records.map(|records| Window {
                lane: lane_id,
                segment: *segment,
                seqs: first..block.seqs.end,
                end_offset: block.span.end,
                records,
            });
        }
    }

    /// Notes the keys of an extent's messages from `first` on, unless they are known.
    fn note_keys(&self, lane: LaneId, extent: &Extent, first: u64, records: &VecDeque<Loaded>) {
        let seqs = first..extent.block.seqs.end;
        if !extent.keys.as_ref().is_some_and(|keys| keys.covers(&seqs)) {
            let keys = records.iter().filter_map(|record| CorrelationKey::in_message(&record.body));
            let keys = Arc::new(Keys::new(seqs, keys));
            if let Some(now) =
                self.shared.catalog.lock().lane(lane).index.starting_at(extent.block.seqs.start)
            {
                now.keys = Some(keys);
            }
        }
    }

    /// Shows `pick` the window's messages. Returns the number at which the scan goes on, or `None` if `pick` ended it.
    fn pick_from_window(
        &mut self,
        Selection { pinned, is_sparse, .. }: Selection,
        pick: &mut impl FnMut(Position, &Message) -> Pick,
        batch: &mut Batch,
    ) -> Option<u64> {
        let window = self.window.as_mut()?;
        let now_ms = self.shared.time.now_ms();
        let mut catalog = self.shared.catalog.lock();
        let policy = catalog.queue(window.lane.queue).policy;
        let lane = catalog.lane(window.lane);
        let mut taken = Seqs::default();
        let mut expired = Discarded::none(window.lane, Reason::Expired);
        let mut next = Some(window.seqs.end);

        for seq in lane.unclaimed_in(window.seqs.clone()) {
            while window.records.pop_front_if(|record| record.seq < seq).is_some() {}
            window.seqs.start = seq + 1;
            let Some(record) = window.records.pop_front_if(|record| record.seq == seq) else {
                // It was claimed when the window was read. Reading again settles what became of it.
                window.seqs = 0..0;
                next = Some(seq);
                break;
            };
            let is_pinned = lane.pinned.contains(seq);
            if pinned == if is_pinned { Pinned::Excluded } else { Pinned::Only } {
                continue;
            }
            let accepted_ms = record.accepted_ms;
            let position = Position { priority: window.lane.priority, seq };
            if !is_pinned && policy.deadline_ms(accepted_ms, record.expires_ms()) <= now_ms {
                record.discard(&mut expired);
                continue;
            }
            let backouts = lane.backouts.get(&seq).copied().unwrap_or(0);
            let message =
                Message::new(record.body, position.priority, now_ms.saturating_sub(accepted_ms), backouts);
            let choice = pick(position, &message);
            if matches!(choice, Pick::Take | Pick::TakeLast) {
                taken.push(seq);
                batch.messages.push(if is_sparse { message.detached() } else { message });
                batch.positions.push(position);
            } else if choice == Pick::Stop {
                window.records.push_front(Loaded { seq, accepted_ms, body: message.into_body() });
                window.seqs.start = seq;
            }
            if matches!(choice, Pick::TakeLast | Pick::Stop) {
                next = None;
                break;
            }
        }
        lane.claim(&taken);
        self.shared.discard(&mut catalog, expired);
        next
    }

    /// Every intact message of an extent. Only the writer may call this, since it alone can be sure that the extent
    /// does not move.
    pub(crate) fn load_whole(&mut self, lane: LaneId, extent: &Extent) -> io::Result<VecDeque<Loaded>> {
        Ok(self
            .load_checked(lane, extent, extent.block.seqs.start, extent.block.span.start)?
            .unwrap_or_default())
    }

    /// Like [`Self::load`], but discards what is missing. Gives nothing if the message `first` has left
    /// the extent meanwhile, since the file may then have been reused under the read.
    fn load_checked(
        &mut self,
        lane: LaneId,
        extent: &Extent,
        first: u64,
        start: u64,
    ) -> io::Result<Option<VecDeque<Loaded>>> {
        let records = self.load(lane, extent, first, start)?;
        let mut catalog = self.shared.catalog.lock();
        if catalog.lane(lane).index.find(first).is_none_or(|now| now.segment != extent.segment) {
            return Ok(None);
        }
        let seqs = missing(catalog.lane(lane), first..extent.block.seqs.end, &records);
        let bytes = seqs.count() * (extent.block.bytes / extent.block.count.max(1));
        let damaged = !seqs.0.is_empty();
        self.shared
            .discard(&mut catalog, Discarded { seqs, bytes, ..Discarded::none(lane, Reason::Damaged) });
        drop(catalog);
        if damaged && !self.scratch.is_empty() {
            report_damage(&*self.shared.disk, extent.segment, start, &self.scratch);
        }
        if self.scratch.capacity() > MAX_IDLE_SCRATCH {
            self.scratch = Vec::new();
        }
        Ok(Some(records))
    }

    /// Reads an extent from the offset `start`, and gives the lane's intact messages from `first` on.
    fn load(
        &mut self,
        lane: LaneId,
        extent: &Extent,
        first: u64,
        start: u64,
    ) -> io::Result<VecDeque<Loaded>> {
        self.scratch.resize((extent.block.span.end - start) as usize, 0);
        let filled = match self.shared.disk.open(&extent.segment.file_name()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            file => file?.read_at(&mut self.scratch, start)?,
        };
        self.scratch.truncate(filled);

        // Copying the bodies out keeps a batch from holding on to other queues' bytes.
        let mut bodies = Vec::with_capacity(filled.min(extent.block.bytes as usize));
        let mut found = Vec::new();
        for (_, entry) in entries(&self.scratch, 0, extent.segment.salt) {
            if let Entry::Message(record) = entry
                && record.lane == lane
                && (first..extent.block.seqs.end).contains(&record.seq)
            {
                bodies.extend_from_slice(record.body);
                found.push((record.seq, record.accepted_ms, record.body.len()));
            }
        }
        let mut bodies = Bytes::from(bodies);
        let loaded = |(seq, accepted_ms, size)| Loaded { seq, accepted_ms, body: bodies.split_to(size) };
        let mut records = Vec::from_iter(found.into_iter().map(loaded));
        // Damage can put a copy of one whole entry in another's place. The copy must not pass for the message that it hides.
        records.sort_by_key(|record| record.seq);
        records.dedup_by_key(|record| record.seq);
        Ok(records.into())
    }
}

/// The unclaimed messages among `seqs` that were not found.
pub(crate) fn missing(lane: &Lane, seqs: Range<u64>, found: &VecDeque<Loaded>) -> Seqs {
    let mut missing = Seqs::default();
    if (found.len() as u64) < seqs.end - seqs.start {
        let is_missing = |seq: &u64| found.binary_search_by_key(seq, |record| record.seq).is_err();
        for seq in lane.unclaimed_in(seqs).filter(is_missing) {
            missing.push(seq);
        }
    }
    missing
}
