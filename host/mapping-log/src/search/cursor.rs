//! A place in each log, from which a later search goes on.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A file's serial, and an offset in it.
pub(super) type Position = (u64, u64);

/// A position in each log. In a log that it does not name, it is at the start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cursor(pub(super) BTreeMap<String, Position>);

/// The text is not what a [`Cursor`] has been written as.
#[derive(Debug, thiserror::Error)]
#[error("this is not a cursor that a search gave")]
pub struct BadCursor;

impl Cursor {
    pub(super) fn of(&self, log: &str) -> Position {
        self.0.get(log).copied().unwrap_or_default()
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let positions = self.0.iter().map(|(name, (serial, offset))| format!("{name}:{serial}:{offset}"));
        f.write_str(&Vec::from_iter(positions).join(","))
    }
}

impl FromStr for Cursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        let position = |text: &str| {
            let (rest, offset) = text.rsplit_once(':')?;
            let (name, serial) = rest.rsplit_once(':')?;
            Some((name.to_owned(), (serial.parse().ok()?, offset.parse().ok()?)))
        };
        text.split(',').map(position).collect::<Option<_>>().map(Self).ok_or(BadCursor)
    }
}
