//! A Bloom filter of the ids and the input values in one file, which lets a search pass over that file.
//!
//! The filter is a row of 64-byte buckets, and all of a key's bits lie in one of them. So a search reads 64 bytes for a
//! key, where a library's filter would have to be loaded whole. A bucket's last 8 bytes are a checksum of the rest.

use jiter::{Jiter, JiterError};
use towline_message::{IdRun, IdRuns, MessageId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::values::for_each_value;
use crate::{ATTEMPT_START, MESSAGE_START};

pub(super) const BUCKET_BYTES: usize = 64;
const WORDS: usize = 7;
/// With so many, about one search in 2,000 reads a file for nothing.
const KEYS_PER_BUCKET: usize = 22;
/// Ids that differ only in these low bits have one key, since a request's messages are numbered in them.
const ID_BITS: u32 = 24;

/// The hash of something that a search can ask for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(u64);

impl Key {
    pub fn of_value(text: &str) -> Self {
        Self(xxh3_64(text.as_bytes()))
    }

    pub fn of_id(id: MessageId) -> Self {
        Self(xxh3_64_with_seed(&(id.0 >> ID_BITS).to_le_bytes(), 1))
    }

    pub(super) fn bucket(self, buckets: u64) -> u64 {
        ((u128::from(self.0) * u128::from(buckets)) >> 64) as u64
    }

    /// The byte and the bit that it sets in each of a bucket's words.
    fn bits(self) -> impl Iterator<Item = (usize, u8)> {
        let mixed = xxh3_64(&self.0.to_le_bytes());
        (0..WORDS).map(move |word| {
            let bit = (mixed >> (6 * word)) as usize % 64;
            (8 * word + bit / 8, 1 << (bit % 8))
        })
    }

    /// Whether its bucket may hold it. A damaged bucket may hold anything.
    pub(super) fn may_be_in(self, bucket: &[u8; BUCKET_BYTES]) -> bool {
        let (bits, stated) = bucket.split_at(8 * WORDS);
        xxh3_64(bits).to_le_bytes() != stated || self.bits().all(|(byte, bit)| bits[byte] & bit != 0)
    }
}

/// Collects the keys of a file's lines.
#[derive(Default)]
pub(super) struct Keys(Vec<Key>);

impl Keys {
    pub fn add_lines(&mut self, lines: &[u8]) {
        let mut keys = Vec::new();
        for line in lines.split(|byte| *byte == b'\n') {
            if line.starts_with(MESSAGE_START.as_bytes()) || line.starts_with(ATTEMPT_START.as_bytes()) {
                // A search skips a line that a crash has cut short, so its keys do not matter.
                _ = add_keys(line, &mut keys);
            }
        }
        keys.sort_unstable();
        keys.dedup();
        self.0.append(&mut keys);
    }

    pub fn into_filter(mut self) -> Vec<u8> {
        self.0.sort_unstable();
        self.0.dedup();
        let mut buckets = vec![[0; BUCKET_BYTES]; self.0.len() / KEYS_PER_BUCKET + 1];
        let count = buckets.len() as u64;
        for key in self.0 {
            for (byte, bit) in key.bits() {
                buckets[key.bucket(count) as usize][byte] |= bit;
            }
        }
        for bucket in &mut buckets {
            let (bits, checksum) = bucket.split_at_mut(8 * WORDS);
            checksum.copy_from_slice(&xxh3_64(bits).to_le_bytes());
        }
        buckets.concat()
    }
}

fn add_keys(line: &[u8], keys: &mut Vec<Key>) -> Result<(), JiterError> {
    let mut json = Jiter::new(line);
    let mut member = json.next_object()?;
    while let Some(name) = member {
        match name {
            "id" | "replay_of" => keys.extend(json.next_str()?.parse().map(Key::of_id)),
            "input" => for_each_value(&mut json, &mut |_, value| keys.push(Key::of_value(value.text)))?,
            "ids" => {
                let start = json.current_index();
                json.next_skip()?;
                let runs: IdRuns = serde_json::from_slice(json.slice_to_current(start)).unwrap_or_default();
                for IdRun(first, count) in runs.0 {
                    let last = MessageId(first.0.saturating_add(count.saturating_sub(1).into()));
                    keys.extend([first, last].map(Key::of_id));
                }
            }
            _ => json.next_skip()?,
        }
        member = json.next_key()?;
    }
    Ok(())
}
