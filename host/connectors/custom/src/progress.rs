//! A plugin source's stored position.
//!
//! A plugin gives one position for a whole poll, but the node may have to commit that poll in parts, around a bad event or
//! while room is short. A part is committed with the old position, and with the number and a hash of the poll's events so
//! far. After a restart the plugin gives those events again, and they are passed over if the hash proves them the same.

use towline_connector::Record;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// The JSON for no position.
pub(crate) const NO_POSITION: &[u8] = b"null";

/// Some first events after a position.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Prefix {
    pub events: usize,
    hash: u128,
}

impl Prefix {
    /// This prefix, followed by more records.
    pub fn and<'a>(self, records: impl IntoIterator<Item = &'a Record>) -> Self {
        records.into_iter().fold(self, |Self { events, hash }, record| Self {
            events: events + 1,
            hash: hash.rotate_left(1) ^ xxh3_128_with_seed(&record.body, hash as u64),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The plugin's last position whose events are all committed, as JSON on one line.
    pub position: Vec<u8>,
    /// The events after it that are committed too.
    pub committed: Prefix,
}

impl Progress {
    pub fn at(position: &[u8]) -> Self {
        Self { position: position.into(), committed: Prefix::default() }
    }

    pub fn decode(stored: &[u8]) -> Self {
        let mut lines = stored.split(|byte| *byte == b'\n');
        let position = lines.next().filter(|line| !line.is_empty()).unwrap_or(NO_POSITION);
        let prefix = lines.next().and_then(|line| serde_json::from_slice(line).ok());
        let committed = prefix.map(|(events, hash)| Prefix { events, hash }).unwrap_or_default();
        Self { position: position.into(), committed }
    }

    pub fn encode(&self) -> Vec<u8> {
        match self.committed {
            Prefix { events: 0, .. } => self.position.clone(),
            Prefix { events, hash } => [&self.position, format!("\n[{events},{hash}]").as_bytes()].concat(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_stored_with_its_position_and_depends_on_each_event_and_their_order() {
        let prefix = |bodies: &[&'static str]| {
            Prefix::default().and(&Vec::from_iter(bodies.iter().copied().map(Record::new)))
        };
        let progress = Progress { position: br#"{"row":7}"#.into(), committed: prefix(&["a", "b"]) };
        assert_eq!(Progress::decode(&progress.encode()), progress);
        assert_eq!(Progress::decode(b""), Progress::at(NO_POSITION));
        for other in [["b", "a"], ["a", "c"], ["ab", ""]] {
            assert_ne!(prefix(&other), progress.committed);
        }
    }
}
