//! Some bytes for each key, with changes that count only once they are kept.
//!
//! A table is stored as blocks of records, of which the last for each key counts. Integers are little-endian.
//!
//! | Part | Bytes |
//! |---|---|
//! | a block | the table's tag (1), the fingerprint of its key (8), then records |
//! | a record | the key's hash (16), its stamp (8), the value's length or [`REMOVED`] (4), then the value |

use std::collections::HashMap;
use std::ops::Range;

/// Trimming leaves the most recently used keys, up to both of these limits.
const KEPT_KEYS: usize = 200_000;
const KEPT_BYTES: usize = 32_000_000;
const BLOCK_BYTES: usize = 128 * 1024;
const RECORD_OVERHEAD: usize = 28;
const REMOVED: u32 = u32::MAX;
/// About the memory that a key takes beside its value, from its first change until that is kept.
const KEY_MEMORY: usize = 200;
/// How many copies of a value there are while it is committed.
const VALUE_COPIES: usize = 4;
/// The buffers of a submission that took more memory than this are not kept for the next one.
const MAX_IDLE_MEMORY: usize = 64 * 1024;

#[derive(Debug, Default)]
pub(super) struct Table {
    /// Tells its blocks from those of a map's other table.
    tag: u8,
    /// Says what its keys are made of.
    fingerprint: u64,
    kept: HashMap<u128, Entry>,
    /// The size of the values in `kept`.
    kept_bytes: usize,
    /// The latest stamp. Stamps are store time in nanoseconds, made unique so that they order the keys by use.
    stamp: u64,
    changes: Changes,
}

#[derive(Debug, Default, Clone)]
struct Entry {
    stamp: u64,
    value: Vec<u8>,
}

/// What some keys had before their changes were kept.
#[derive(Debug)]
pub(super) struct Replaced(Vec<(u128, Option<Entry>)>);

impl Replaced {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Every change since the last were kept, in order, so that the first of them can be kept without the rest.
#[derive(Debug, Default)]
struct Changes {
    all: Vec<Change>,
    values: Vec<u8>,
    /// The index in `all` of each key's last change.
    latest: HashMap<u128, usize>,
    memory: usize,
}

#[derive(Debug)]
struct Change {
    key: u128,
    stamp: u64,
    /// The index of the event that made it.
    event: usize,
    value: Range<usize>,
    is_replaced: bool,
}

impl Changes {
    /// The key, the stamp and the value of each key's last change.
    fn last_of_each(&self) -> impl Iterator<Item = (u128, u64, &[u8])> {
        let last = self.all.iter().filter(|change| !change.is_replaced);
        last.map(|change| (change.key, change.stamp, &self.values[change.value.clone()]))
    }
}

impl Table {
    pub fn new(tag: u8) -> Self {
        Self { tag, ..Self::default() }
    }

    /// Forgets all keys if they were made of other values than `fingerprint` says. Returns true if there were any.
    pub fn adopt(&mut self, fingerprint: u64) -> bool {
        if self.fingerprint == fingerprint {
            return false;
        }
        let had_keys = !self.kept.is_empty();
        *self = Self { fingerprint, ..Self::new(self.tag) };
        had_keys
    }

    pub fn advance_to(&mut self, now_ns: u64) {
        self.stamp = self.stamp.max(now_ns);
    }

    /// A key's value, unless that was set more than `ttl_ns` ago.
    #[inline]
    pub fn get(&self, key: u128, ttl_ns: u64) -> Option<&[u8]> {
        if let Some(&index) = self.changes.latest.get(&key) {
            return Some(&self.changes.values[self.changes.all[index].value.clone()]);
        }
        let entry = self.kept.get(&key).filter(|entry| self.stamp - entry.stamp <= ttl_ns)?;
        Some(&entry.value)
    }

    /// Changes a key's value, for the event of this index.
    #[inline]
    pub fn set(&mut self, key: u128, value: &[u8], event: usize) {
        let Changes { all, values, latest, memory } = &mut self.changes;
        match latest.insert(key, all.len()) {
            Some(earlier) => {
                all[earlier].is_replaced = true;
                *memory += size_of::<Change>() + value.len();
            }
            None => *memory += KEY_MEMORY + VALUE_COPIES * value.len(),
        }
        self.stamp += 1;
        let range = values.len()..values.len() + value.len();
        values.extend_from_slice(value);
        all.push(Change { key, stamp: self.stamp, event, value: range, is_replaced: false });
    }

    /// About the memory that the changes take until they are committed.
    #[inline]
    pub fn changes_memory(&self) -> usize {
        self.changes.memory
    }

    /// Keeps the changes.
    pub fn keep(&mut self) {
        let changes = std::mem::take(&mut self.changes);
        for (key, stamp, value) in changes.last_of_each() {
            self.insert(key, stamp, value);
        }
        self.changes = changes;
        self.roll_back();
    }

    /// What [`Self::keep`] would replace.
    pub fn to_be_replaced(&self) -> Replaced {
        Replaced(self.changes.last_of_each().map(|(key, ..)| (key, self.kept.get(&key).cloned())).collect())
    }

    /// Undoes a [`Self::keep`].
    pub fn put_back(&mut self, replaced: Replaced) {
        for (key, entry) in replaced.0 {
            match entry {
                Some(Entry { stamp, value }) => self.insert(key, stamp, &value),
                None => self.remove(key),
            }
        }
    }

    /// Undoes the changes.
    pub fn roll_back(&mut self) {
        if self.changes.memory > MAX_IDLE_MEMORY {
            self.changes = Changes::default();
        }
        self.changes.all.clear();
        self.changes.values.clear();
        self.changes.latest.clear();
        self.changes.memory = 0;
    }

    /// Undoes the changes of the event of this index, and of those after it.
    pub fn roll_back_from(&mut self, event: usize) {
        let Changes { all, values, .. } = std::mem::take(&mut self.changes);
        for change in all.into_iter().take_while(|change| change.event < event) {
            self.set(change.key, &values[change.value], change.event);
        }
    }

    /// Forgets what was kept for the keys that have changes, and gives `store` the blocks that say so.
    pub fn forget_changed(&mut self, store: &mut impl FnMut(&[u8])) {
        let changes = std::mem::take(&mut self.changes);
        self.write(changes.last_of_each().map(|(key, stamp, _)| (key, stamp, None)), store);
        for (key, ..) in changes.last_of_each() {
            self.remove(key);
        }
        self.changes = changes;
    }

    /// Whether it is a quarter over a limit. The margin makes trimming rare.
    pub fn is_overfull(&self) -> bool {
        self.kept.len() > KEPT_KEYS + KEPT_KEYS / 4 || self.kept_bytes > KEPT_BYTES + KEPT_BYTES / 4
    }

    /// Forgets the keys that are older than `ttl_ns`. If it was overfull, it also forgets the least recently used keys
    /// until it is within its limits, and gives how many those were.
    pub fn trim(&mut self, ttl_ns: u64) -> usize {
        let was_overfull = self.is_overfull();
        let mut oldest_kept = self.stamp.saturating_sub(ttl_ns);
        let mut forgotten = 0;
        if was_overfull {
            let fresh = self.kept.values().filter(|entry| entry.stamp >= oldest_kept);
            let mut sizes: Vec<_> = fresh.map(|entry| (entry.stamp, entry.value.len())).collect();
            sizes.sort_unstable();
            let mut bytes = 0;
            let fits = |(_, size): &&(u64, usize)| {
                bytes += size;
                bytes <= KEPT_BYTES
            };
            forgotten = sizes.len() - sizes.iter().rev().take(KEPT_KEYS).take_while(fits).count();
            oldest_kept = sizes[..forgotten].last().map_or(oldest_kept, |(stamp, _)| stamp + 1);
        }
        self.kept.retain(|_, entry| entry.stamp >= oldest_kept);
        self.kept.shrink_to_fit();
        self.kept_bytes = self.kept.values().map(|entry| entry.value.len()).sum();
        forgotten
    }

    /// The size of the records that [`Self::write_kept`] gives.
    pub fn stored_size(&self) -> usize {
        self.kept.len() * RECORD_OVERHEAD + self.kept_bytes
    }

    pub fn write_changes(&self, store: &mut impl FnMut(&[u8])) {
        self.write(self.changes.last_of_each().map(|(key, stamp, value)| (key, stamp, Some(value))), store);
    }

    pub fn write_kept(&self, store: &mut impl FnMut(&[u8])) {
        self.write(self.kept.iter().map(|(key, entry)| (*key, entry.stamp, Some(&entry.value[..]))), store);
    }

    /// Takes in the records of a block. It gives `None` if that is not a whole block of this table.
    pub fn read(&mut self, mut block: &[u8]) -> Option<()> {
        if take(&mut block)? != [self.tag] {
            return None;
        }
        self.adopt(u64::from_le_bytes(take(&mut block)?));
        while !block.is_empty() {
            let key = u128::from_le_bytes(take(&mut block)?);
            let stamp = u64::from_le_bytes(take(&mut block)?);
            self.advance_to(stamp);
            match u32::from_le_bytes(take(&mut block)?) {
                REMOVED => self.remove(key),
                length => self.insert(key, stamp, block.split_off(..length as usize)?),
            }
        }
        Some(())
    }

    fn write<'a>(
        &self,
        records: impl Iterator<Item = (u128, u64, Option<&'a [u8]>)>,
        store: &mut impl FnMut(&[u8]),
    ) {
        let mut block = Vec::new();
        for (key, stamp, value) in records {
            if block.is_empty() {
                block.reserve(256);
                block.push(self.tag);
                block.extend_from_slice(&self.fingerprint.to_le_bytes());
            }
            block.extend_from_slice(&key.to_le_bytes());
            block.extend_from_slice(&stamp.to_le_bytes());
            block.extend_from_slice(&value.map_or(REMOVED, |value| value.len() as u32).to_le_bytes());
            block.extend_from_slice(value.unwrap_or_default());
            if block.len() >= BLOCK_BYTES {
                store(&block);
                block.clear();
            }
        }
        if !block.is_empty() {
            store(&block);
        }
    }

    fn insert(&mut self, key: u128, stamp: u64, value: &[u8]) {
        let entry = self.kept.entry(key).or_default();
        self.kept_bytes = self.kept_bytes - entry.value.len() + value.len();
        entry.stamp = stamp;
        value.clone_into(&mut entry.value);
        // A value that was once large must not hold its memory, which the limit no longer counts.
        entry.value.shrink_to(2 * value.len() + 64);
    }

    fn remove(&mut self, key: u128) {
        self.kept_bytes -= self.kept.remove(&key).map_or(0, |entry| entry.value.len());
    }
}

/// Takes a field off the front of some bytes.
pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
