//! What is stored of each followed file. A file is known by its content, since shares and editors change its inode.

use std::ffi::OsString;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use towline_connector::{Failure, FailureKind, Position, SourceContext};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// How far a file has been taken, and the hashes that show whether it is still the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    /// Where the next row starts.
    pub offset: u64,
    /// The hash of the file's start, up to the offset.
    pub head: u64,
    /// The hash of what comes just before the offset.
    pub tail: u64,
    /// The offset and `head` after the first record, once there is one. A header alone makes no two files the same.
    pub first: Option<(u64, u64)>,
    /// Where the last good record ends. A later title starts there.
    pub last_good: u64,
    pub taken: Taken,
}

/// The records up to a place, by the hashes of their text. These stay the same if a file is saved with another title,
/// footer or line end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Taken {
    pub count: u64,
    pub first: u64,
    pub last: u64,
    pub all: u64,
}

impl Place {
    /// Notes that a record with this text ends here.
    pub fn add_record(&mut self, text: &[u8]) {
        self.first.get_or_insert((self.offset, self.head));
        let Taken { count, first, all, .. } = self.taken;
        let last = xxh3_64(text);
        let first = if count == 0 { last } else { first };
        self.taken =
            Taken { count: count + 1, first, last, all: xxh3_64_with_seed(&last.to_le_bytes(), all) };
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub name: OsString,
    /// The name under which it was found, which says what format it has.
    pub first_name: OsString,
    /// The inode that it last had, which tells a truncated file from a new one.
    pub inode: u64,
    /// When the first file of that name had last changed as it was found. A rotated copy that is older was never ours.
    pub since: Option<SystemTime>,
    /// When it had last changed as it was read.
    pub modified: Option<SystemTime>,
    pub place: Place,
    /// The file's byte order mark.
    #[serde(with = "hex")]
    pub order_mark: Vec<u8>,
    /// The header with any title, as it is written. Until `has_header`, it is that of the file before.
    #[serde(with = "hex")]
    pub header: Vec<u8>,
    pub has_header: bool,
    /// True if the file has left the folder. Its mark is kept, since a share can come back.
    pub is_gone: bool,
}

impl Mark {
    /// The mark of a file that takes this one's name. A logger whose file is emptied writes no second header.
    pub fn successor(&self) -> Self {
        let Self { name, first_name, since, order_mark, header, .. } = self.clone();
        Self { name, first_name, since, order_mark, header, ..Self::default() }
    }

    pub fn position(&self, key: String) -> Position {
        Position { key, value: serde_json::to_vec(self).unwrap_or_default() }
    }
}

/// The keys of the marks. They are numbered with no holes, and each is used again once its mark is dropped.
pub(super) struct Slots {
    prefix: String,
    count: usize,
    free: Vec<String>,
}

impl Slots {
    pub async fn load(prefix: &str, context: &SourceContext) -> Result<(Self, Vec<(String, Mark)>), Failure> {
        let mut slots = Self { prefix: prefix.into(), count: 0, free: Vec::new() };
        let mut marks = Vec::new();
        while let Some(stored) = context.position(&slots.next_key()).await {
            let unreadable = |error| {
                Failure::new(FailureKind::Misconfigured, format!("a position cannot be read: {error}"))
            };
            match serde_json::from_slice(&stored).map_err(unreadable)? {
                Some(mark) => marks.push((slots.next_key(), mark)),
                None => slots.free.push(slots.next_key()),
            }
            slots.count += 1;
        }
        Ok((slots, marks))
    }

    fn next_key(&self) -> String {
        format!("{}/{}", self.prefix, self.count)
    }

    /// A key, which must be stored before any later one is.
    pub fn take(&mut self) -> String {
        self.free.pop().unwrap_or_else(|| {
            let key = self.next_key();
            self.count += 1;
            key
        })
    }

    /// Frees a key, and gives the position that empties it.
    pub fn release(&mut self, key: String) -> Position {
        self.free.push(key.clone());
        Position { key, value: b"null".into() }
    }
}
