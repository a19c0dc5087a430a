//! How far a poller has got.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;
use towline_connector::{Failure, FailureKind};

use super::cursor::Cursor;
use super::page::text_of;

/// The most records that are remembered.
pub(super) const MAX_REMEMBERED: usize = 50_000;

/// The cursor to ask with, and the records that have been taken and may come again.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub cursor: Option<Cursor>,
    /// Their hashes, under their own cursors, or under an empty one with `next_cursor`.
    taken: BTreeMap<Cursor, BTreeSet<u64>>,
}

impl Progress {
    pub fn at(cursor: Option<Cursor>) -> Self {
        Self { cursor, ..Self::default() }
    }

    /// Reads a position. One that an operator has set has only its first line.
    pub fn read(stored: &[u8]) -> Result<Self, Failure> {
        let mut lines = stored.split(|byte| *byte == b'\n');
        let unreadable =
            |error| Failure::new(FailureKind::Misconfigured, format!("its position cannot be read: {error}"));
        let cursor: &RawValue =
            serde_json::from_slice(lines.next().unwrap_or_default()).map_err(unreadable)?;
        let taken = serde_json::from_slice(lines.next().unwrap_or(b"{}")).map_err(unreadable)?;
        Ok(Self { cursor: text_of(cursor).map(Cursor::new), taken })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [serde_json::to_vec(&self.cursor), serde_json::to_vec(&self.taken)]
            .map(Result::unwrap_or_default)
            .join(&b'\n')
    }

    /// Whether a record has been taken. `own` is its cursor, if records have one.
    pub fn has(&self, own: Option<&Cursor>, hash: u64) -> bool {
        let is_behind = own.is_some() && own < self.cursor.as_ref();
        is_behind || self.taken.get(&group(own)).is_some_and(|hashes| hashes.contains(&hash))
    }

    /// Notes that a record is taken. The cursor moves only to a value whose records have all been, since a server may
    /// give just those that are beyond it.
    pub fn add(&mut self, own: Option<&Cursor>, hash: u64) {
        if let Some(own) = own {
            if Some(own) < self.cursor.as_ref() {
                return;
            }
            self.advance(self.taken.range(..own).next_back().map(|(before, _)| before.clone()));
        }
        if !self.is_full() {
            self.taken.entry(group(own)).or_default().insert(hash);
        }
    }

    /// Notes that the last page of a poll by `cursor` is taken.
    pub fn finish(&mut self) {
        self.advance(self.taken.keys().next_back().cloned());
    }

    fn advance(&mut self, to: Option<Cursor>) {
        if let Some(to) = to {
            self.taken.retain(|cursor, _| *cursor >= to);
            self.cursor = Some(to);
        }
    }

    pub fn is_full(&self) -> bool {
        self.taken.values().map(BTreeSet::len).sum::<usize>() >= MAX_REMEMBERED
    }
}

fn group(own: Option<&Cursor>) -> Cursor {
    own.cloned().unwrap_or_else(|| Cursor::new(String::new()))
}
