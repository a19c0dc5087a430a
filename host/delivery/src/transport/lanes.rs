//! With `order_by`, finds the next messages whose key has none on its way.
//!
//! One scan runs through the queue, up to a frontier. A key that is busy has a lane, which remembers only the stretch in
//! which the scan passed its messages, and reads them from there in its own time. So memory grows with the number of busy
//! keys, and a long backlog of one key is passed just once.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use towline_connector::pattern::placeholder_header;
use towline_store::{Batch, Bookmark, Message, Pick, Position, QueueId, Reader, Selection, Store};
use xxhash_rust::xxh3::xxh3_64;

use crate::Rules;
use crate::engine::Key;

/// A scan stops after this many messages, so that answers are not kept waiting.
const MAX_SCANNED: usize = 16_384;

/// The key of the messages that have none.
const NO_KEY: Key = Key(u64::MAX);

/// What a search for messages gives.
pub(super) enum Found {
    Batch(Key, Batch),
    /// This key has no messages left.
    Emptied(Key),
    /// The search must go on later.
    Unfinished,
    Nothing,
}

/// Gives each message its key.
struct Keying {
    header: String,
    /// Where batches hold many messages, values share this many keys, so that the batches are full.
    keys: u64,
}

impl Keying {
    /// The hash of a message's value, if it has one.
    fn value_of(&self, message: &Message) -> Option<u64> {
        let headers = message.attributes().headers;
        headers.iter().find(|(name, _)| *name == self.header).map(|(_, value)| xxh3_64(value.as_bytes()))
    }

    fn key_of(&self, value: Option<u64>) -> Key {
        value.map_or(NO_KEY, |value| Key(value % self.keys))
    }
}

#[derive(Default)]
struct Lane {
    /// The stretch that holds its messages, for each priority.
    passed: BTreeMap<u8, Range<u64>>,
    /// Each lane reads at a place of its own, so it keeps its own buffer.
    reader: Option<Reader>,
    /// True if it has messages whose key is not known, so that no later message may pass them.
    bars_the_way: bool,
}

impl Lane {
    fn note(&mut self, Position { priority, seq }: Position) {
        let stretch = self.passed.entry(priority).or_insert(seq..seq);
        *stretch = stretch.start.min(seq)..stretch.end.max(seq + 1);
    }
}

/// The room that is left in a batch.
pub(super) struct Room {
    pub messages: usize,
    pub bytes: u64,
    /// The values in the batch, where a second message with one of them could pass the first.
    pub values: Option<HashSet<Option<u64>>>,
}

impl Room {
    /// Takes the message if it fits, as the first always does.
    fn pick(&mut self, message: &Message, value: Option<u64>, is_first: bool) -> Pick {
        let size = message.payload().len() as u64;
        if (size > self.bytes && !is_first)
            || self.values.as_mut().is_some_and(|values| !values.insert(value))
        {
            return Pick::Stop;
        }
        self.bytes = self.bytes.saturating_sub(size);
        self.messages -= 1;
        if self.messages == 0 { Pick::TakeLast } else { Pick::Take }
    }
}

pub(super) struct Lanes {
    store: Arc<Store>,
    queue: QueueId,
    keying: Keying,
    reader: Reader,
    /// Every message before this is on its way, or in its lane's stretch.
    frontier: Bookmark,
    /// Where the queue ended at the start. A message before this that has no key may be older than the setting.
    old_end: Bookmark,
    lanes: HashMap<Key, Lane>,
    /// The lanes that may send, and have messages to.
    ready: VecDeque<Key>,
}

impl Lanes {
    /// Gives lanes if the rules have `order_by`.
    pub fn new(store: &Arc<Store>, queue: QueueId, rules: &Rules) -> Option<Self> {
        let header = placeholder_header(rules.order_by.as_ref()?);
        let keys =
            if rules.batch.max_messages.get() == 1 { u64::MAX } else { rules.concurrency.get().into() };
        Some(Self {
            store: store.clone(),
            queue,
            keying: Keying { header, keys },
            reader: store.reader(),
            frontier: Bookmark::default(),
            old_end: store.end(queue),
            lanes: HashMap::new(),
            ready: VecDeque::new(),
        })
    }

    /// Claims the next batch. A key that has no lane yet is tried only if `takes_new_keys`.
    pub fn claim(&mut self, room: Room, takes_new_keys: bool) -> io::Result<Found> {
        if let Some(key) = self.ready.pop_front() {
            return self.claim_in_lane(key, room).inspect_err(|_| self.ready.push_front(key));
        }
        if !takes_new_keys {
            return Ok(Found::Nothing);
        }
        let is_idle = self.lanes.is_empty() && self.frontier != Bookmark::default();
        let found = self.claim_at_frontier(room).inspect_err(|_| self.rewind())?;
        // A message that an operator's command had claimed as the frontier passed may have been given back.
        if is_idle && matches!(found, Found::Nothing) && self.store.has_unclaimed(self.queue) {
            self.rewind();
            return Ok(Found::Unfinished);
        }
        Ok(found)
    }

    fn claim_at_frontier(&mut self, mut room: Room) -> io::Result<Found> {
        let Self { keying, frontier, lanes, ready, old_end, .. } = self;
        let mut taken = None;
        let mut scanned = 0;
        let mut is_barred = lanes.get(&NO_KEY).is_some_and(|lane| lane.bars_the_way);
        let selection = Selection { after: *frontier, ..Selection::default() };
        let batch = self.reader.scan(self.queue, selection, |position, message| {
            let value = keying.value_of(message);
            let key = keying.key_of(value);
            scanned += 1;
            if scanned > MAX_SCANNED || (is_barred && key != NO_KEY) {
                return Pick::Stop;
            }
            let is_new = !lanes.contains_key(&key);
            let lane = lanes.entry(key).or_default();
            lane.bars_the_way |= key == NO_KEY && old_end.has_passed(position);
            is_barred |= lane.bars_the_way;
            let pick = if taken == Some(key) || (taken.is_none() && is_new) {
                room.pick(message, value, taken.replace(key).is_none())
            } else {
                lane.note(position);
                ready.extend(is_new.then_some(key));
                Pick::Skip
            };
            if pick != Pick::Stop {
                frontier.pass(position);
            }
            pick
        })?;
        Ok(match taken {
            Some(key) => Found::Batch(key, batch),
            None if scanned > MAX_SCANNED => Found::Unfinished,
            None => Found::Nothing,
        })
    }

    fn claim_in_lane(&mut self, key: Key, mut room: Room) -> io::Result<Found> {
        let lane = self.lanes.entry(key).or_default();
        let Some((priority, stretch)) =
            lane.passed.last_key_value().map(|(priority, at)| (*priority, at.clone()))
        else {
            self.lanes.remove(&key);
            return Ok(Found::Emptied(key));
        };
        let after = Bookmark::lane_from(Position { priority, seq: stretch.start });
        let (mut scanned, mut taken) = (0, 0);
        let mut next = stretch.end;
        let reader = lane.reader.get_or_insert_with(|| self.store.reader());
        let selection = Selection { after, is_sparse: true, ..Selection::default() };
        let batch = reader.scan(self.queue, selection, |Position { seq, .. }, message| {
            scanned += 1;
            let value = self.keying.value_of(message);
            let pick = if seq >= stretch.end || scanned > MAX_SCANNED {
                Pick::Stop
            } else if self.keying.key_of(value) == key {
                taken += 1;
                room.pick(message, value, taken == 1)
            } else {
                Pick::Skip
            };
            match pick {
                Pick::Stop => next = seq,
                Pick::TakeLast => next = seq + 1,
                Pick::Take | Pick::Skip => {}
            }
            pick
        })?;
        if next < stretch.end {
            lane.passed.insert(priority, next..stretch.end);
        } else {
            lane.passed.remove(&priority);
        }
        if !batch.is_empty() {
            return Ok(Found::Batch(key, batch));
        }
        if lane.passed.is_empty() {
            self.lanes.remove(&key);
            return Ok(Found::Emptied(key));
        }
        self.ready.push_back(key);
        Ok(Found::Unfinished)
    }

    /// A key's batch has been confirmed, so its next messages may go.
    pub fn confirmed(&mut self, key: Key) {
        if self.lanes.get(&key).is_some_and(|lane| !lane.passed.is_empty()) {
            self.ready.push_back(key);
        } else {
            self.lanes.remove(&key);
        }
    }

    /// A key's batch goes back to the queue. The key sends nothing until it is resumed.
    pub fn returned(&mut self, key: Key, batch: &Batch) {
        let lane = self.lanes.entry(key).or_default();
        lane.reader = None;
        for position in batch.positions() {
            lane.note(*position);
        }
    }

    pub fn resume(&mut self, key: Key) {
        self.ready.push_front(key);
    }

    /// Starts the scan afresh. After an outage many lanes span the whole backlog, and each would read all of it.
    pub fn rewind(&mut self) {
        for key in self.ready.drain(..) {
            self.lanes.remove(&key);
        }
        for stretch in self.lanes.values_mut().flat_map(|lane| lane.passed.values_mut()) {
            stretch.end = stretch.start + 1;
        }
        self.frontier = Bookmark::default();
    }
}
