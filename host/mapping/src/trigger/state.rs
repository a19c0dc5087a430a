//! What a map remembers from event to event. It does no I/O: its owner stores the blocks that it gives.

use std::time::Duration;

use super::Trigger;
use super::on_change::QueueCounts;
use super::table::{Replaced, Table};

/// The time to live of a key that has none.
pub(super) const FOR_EVER: u64 = u64::MAX;

/// A map's `$sequence`, and the memory of its `previous` and `on_change`. Changes count only once they are kept.
#[derive(Debug)]
pub struct MapState {
    kept: Numbers,
    numbers: Numbers,
    /// The remembered values of each key's last event.
    pub(super) previous: Table,
    /// What `on_change` knows of the last event that was sent for each key.
    pub(super) last_sent: Table,
    /// The map's queues, as they were last observed.
    pub(super) queues: Vec<QueueCounts>,
    pub(super) scratch: Vec<u8>,
}

/// The last numbers that a map has given.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Numbers {
    /// Its `$sequence`.
    pub sequence: u64,
    /// See [`MapState::next_ordinal`].
    pub ordinal: u64,
}

/// What it takes to undo a [`MapState::keep_for_now`].
#[derive(Debug)]
pub struct Undo {
    numbers: Numbers,
    previous: Replaced,
    last_sent: Replaced,
}

impl Undo {
    /// Whether `on_change` has remembered anything.
    pub fn has_changes_sent(&self) -> bool {
        !self.last_sent.is_empty()
    }
}

impl Default for MapState {
    fn default() -> Self {
        Self::new(0)
    }
}

impl MapState {
    /// The state of a map that knows no key, and whose last sequence number was `sequence`.
    pub fn new(sequence: u64) -> Self {
        let numbers = Numbers { sequence, ordinal: 0 };
        Self {
            kept: numbers,
            numbers,
            previous: Table::new(b'p'),
            last_sent: Table::new(b'c'),
            queues: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// The numbers of the last event.
    pub fn numbers(&self) -> Numbers {
        self.numbers
    }

    /// Takes the next sequence number.
    pub fn next_sequence(&mut self) -> u64 {
        self.numbers.sequence += 1;
        self.numbers.sequence
    }

    /// Counts an event that the map remembers, sent or not. In the mapping log, this shows when one is missing.
    pub fn next_ordinal(&mut self) -> u64 {
        self.numbers.ordinal += 1;
        self.numbers.ordinal
    }

    /// Goes on from numbers that were stored, unless it is past those.
    pub fn restore(&mut self, stored: Numbers) {
        self.kept.sequence = self.kept.sequence.max(stored.sequence);
        self.kept.ordinal = self.kept.ordinal.max(stored.ordinal);
        self.numbers = self.kept;
    }

    /// Takes the store's time, and for each of the map's queues its name and how many messages it has accepted, still
    /// holds, and has delivered. A change that may have left one undelivered no longer counts as sent.
    /// `is_behind` says that the counts may lack events that the state has kept.
    pub fn observe<'a>(
        &mut self,
        now: Duration,
        ledgers: impl Iterator<Item = (&'a str, u64, u64, u64)>,
        is_behind: bool,
    ) {
        self.previous.advance_to(nanoseconds(now));
        self.last_sent.advance_to(nanoseconds(now));
        self.queues.clear();
        self.queues.extend(ledgers.map(|ledger| QueueCounts::new(ledger, is_behind)));
    }

    /// About the memory that the changes take until they are committed.
    #[inline]
    pub fn changes_memory(&self) -> usize {
        self.previous.changes_memory() + self.last_sent.changes_memory()
    }

    /// Keeps the changes, because their events have been accepted.
    pub fn keep(&mut self) {
        self.previous.keep();
        self.last_sent.keep();
        self.kept = self.numbers;
    }

    /// Keeps the changes, if there are any, before it is known whether their events are accepted.
    pub fn keep_for_now(&mut self) -> Option<Undo> {
        let undo = (self.numbers != self.kept).then(|| Undo {
            numbers: self.kept,
            previous: self.previous.to_be_replaced(),
            last_sent: self.last_sent.to_be_replaced(),
        });
        self.keep();
        undo
    }

    /// Undoes the latest [`Self::keep_for_now`] that has not been undone.
    pub fn undo(&mut self, undo: Undo) {
        self.previous.put_back(undo.previous);
        self.last_sent.put_back(undo.last_sent);
        self.kept = undo.numbers;
        self.roll_back();
    }

    /// Undoes the changes, because their events have been rejected.
    pub fn roll_back(&mut self) {
        self.previous.roll_back();
        self.last_sent.roll_back();
        self.numbers = self.kept;
    }

    /// Records that the changes may or may not be delivered. Their numbers are used up, and `on_change` does not know
    /// their keys until they are kept, which `store` gets the blocks for. Returns true if they took any numbers.
    pub fn keep_in_doubt(&mut self, mut store: impl FnMut(&[u8])) -> bool {
        self.last_sent.forget_changed(&mut store);
        std::mem::replace(&mut self.kept.sequence, self.numbers.sequence) != self.numbers.sequence
    }

    /// Leaves the keys that are in doubt unknown to `on_change`, even once the changes are kept.
    pub fn stay_in_doubt(&mut self) {
        self.last_sent.roll_back();
    }

    /// Undoes what `previous` has remembered of the event of this index, and of those after it.
    pub fn roll_back_from(&mut self, event: usize) {
        self.previous.roll_back_from(event);
    }

    /// Forgets the keys that were made of other values than `trigger` makes them of. Returns true if there were any.
    pub fn adopt(&mut self, trigger: &Trigger) -> bool {
        let previous = trigger.previous.as_ref().map_or(0, |previous| previous.key.fingerprint);
        let on_change = trigger.on_change.as_ref().map_or(0, |on_change| on_change.key.fingerprint);
        self.previous.adopt(previous) | self.last_sent.adopt(on_change)
    }

    /// Forgets all keys.
    pub fn forget_keys(&mut self) {
        *self = Self { kept: self.kept, numbers: self.kept, ..Self::default() };
    }

    /// Forgets the keys of `previous`.
    pub fn forget_previous(&mut self) {
        self.previous = Self::default().previous;
    }

    /// Whether it has so many keys that it needs [`Self::trim`].
    pub fn is_overfull(&self) -> bool {
        self.previous.is_overfull() || self.last_sent.is_overfull()
    }

    /// Forgets the keys that have outlived their `ttl`, and any beyond the limits. It gives how many keys `previous` has
    /// lost to those limits.
    pub fn trim(&mut self, trigger: &Trigger) -> usize {
        self.last_sent.trim(FOR_EVER);
        self.previous.trim(trigger.previous.as_ref().map_or(FOR_EVER, |previous| previous.ttl_ns))
    }

    /// About the size of the blocks that [`Self::write_kept`] gives.
    pub fn stored_size(&self) -> usize {
        self.previous.stored_size() + self.last_sent.stored_size()
    }

    /// Gives `store` the changes to its keys, as blocks that follow those that are stored.
    pub fn write_changes(&self, mut store: impl FnMut(&[u8])) {
        self.previous.write_changes(&mut store);
        self.last_sent.write_changes(&mut store);
    }

    /// Gives `store` all keys that it has kept, as blocks that replace those that are stored.
    pub fn write_kept(&self, mut store: impl FnMut(&[u8])) {
        self.previous.write_kept(&mut store);
        self.last_sent.write_kept(&mut store);
    }

    /// Takes in the next stored block. Returns false if that is not one.
    pub fn read(&mut self, block: &[u8]) -> bool {
        self.previous.read(block).or_else(|| self.last_sent.read(block)).is_some()
    }
}

pub(super) fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(FOR_EVER)
}
