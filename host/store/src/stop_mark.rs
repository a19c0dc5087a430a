//! How far the log had got at the last clean stop. A commit and its seal lie side by side, so one bad
//! sector could otherwise make the last group pass for a torn write. The file is one commit entry under the salt of the
//! segment that it describes. A mark from an earlier stop is still true.

use std::io;

use serde::{Deserialize, Serialize};

use crate::Disk;
use crate::catalog::{Catalog, LaneId};
use crate::entry::{Entry, encode, entries};
use crate::segment::SegmentId;

pub(crate) const FILE_NAME: &str = "stopped";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StopMark {
    /// The segment was synced up to here.
    pub synced_to: u64,
    /// Each lane had accepted the messages before this one.
    pub next_seqs: Vec<(LaneId, u64)>,
}

impl StopMark {
    pub fn of(catalog: &Catalog, synced_to: u64) -> Self {
        Self { synced_to, next_seqs: catalog.lanes().map(|(id, lane)| (id, lane.next_seq)).collect() }
    }

    pub fn write(&self, disk: &dyn Disk, segment: SegmentId) -> io::Result<()> {
        let mut bytes = Vec::new();
        Entry::Commit(&encode(self)).write(segment.salt, &mut bytes);
        let file = disk.create(FILE_NAME)?;
        file.write_at(&bytes, 0)?;
        file.sync()
    }

    /// What the file's bytes say of `segment`, which may be nothing.
    pub fn read(bytes: &[u8], segment: SegmentId) -> Self {
        match entries(bytes, 0, segment.salt).next() {
            Some((_, Entry::Commit(encoded))) => postcard::from_bytes(encoded).unwrap_or_default(),
            _ => Self::default(),
        }
    }
}
