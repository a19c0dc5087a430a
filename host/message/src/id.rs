//! Message ids. They start from 104 random bits in each process, so that neither a restart nor a
//! restored backup nor a cloned machine can use one again.

use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The low bits of an id number it within its series.
const SERIES_BITS: u32 = 24;

/// A message's id, written as 32 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String")]
pub struct MessageId(pub u128);

impl MessageId {
    /// The id as text, without allocating.
    #[inline]
    pub fn hex(self) -> [u8; 32] {
        let mut text = [0; 32];
        for (pair, byte) in text.as_chunks_mut().0.iter_mut().zip(self.0.to_be_bytes()) {
            *pair = [byte >> 4, byte & 15];
        }
        for nibble in text.iter_mut() {
            *nibble += if *nibble < 10 { b'0' } else { b'a' - 10 };
        }
        text
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.hex()))
    }
}

/// The error for text that is not a [`MessageId`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a message id is 32 hex digits")]
pub struct InvalidMessageId;

impl FromStr for MessageId {
    type Err = InvalidMessageId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        id.map(Self).ok_or(InvalidMessageId)
    }
}

impl Serialize for MessageId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for MessageId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Hands out ids to any number of threads.
pub struct IdSource {
    origin: u128,
    series: AtomicU64,
}

impl IdSource {
    /// Starts from a random origin.
    pub fn new() -> io::Result<Self> {
        Ok(Self { origin: random_id()?, series: AtomicU64::new(0) })
    }

    /// Starts from zero, for output that must be the same every time. Such ids are not for delivery.
    pub fn repeatable() -> Self {
        Self { origin: 0, series: AtomicU64::new(0) }
    }

    /// Starts a series of consecutive ids, which logs can write as one run.
    pub fn series(&self) -> IdSeries<'_> {
        IdSeries { source: self, next: 0 }
    }
}

/// Consecutive ids for the messages of one request.
pub struct IdSeries<'a> {
    source: &'a IdSource,
    next: u128,
}

impl IdSeries<'_> {
    /// The next id.
    pub fn take(&mut self) -> MessageId {
        if self.next.trailing_zeros() >= SERIES_BITS {
            let series = self.source.series.fetch_add(1, Ordering::Relaxed);
            self.next = self.source.origin.wrapping_add(series.into()) << SERIES_BITS;
        }
        let id = MessageId(self.next);
        self.next = self.next.wrapping_add(1);
        id
    }
}

/// A first id, and how many consecutive ids the run has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdRun(pub MessageId, pub u64);

/// A list of ids, kept as runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdRuns(pub Vec<IdRun>);

impl IdRuns {
    /// Adds an id at the end.
    pub fn push(&mut self, id: MessageId) {
        match self.0.last_mut() {
            Some(IdRun(first, count)) if first.0.wrapping_add((*count).into()) == id.0 => *count += 1,
            _ => self.0.push(IdRun(id, 1)),
        }
    }
}

impl FromIterator<MessageId> for IdRuns {
    fn from_iter<I: IntoIterator<Item = MessageId>>(ids: I) -> Self {
        let mut runs = Self::default();
        for id in ids {
            runs.push(id);
        }
        runs
    }
}

/// 128 bits from the system's random source.
pub fn random_id() -> io::Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(u128::from_le_bytes(bytes))
}
