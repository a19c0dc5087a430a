//! The checkpoint: a cache of the index of the finished segments, so that opening reads only the
//! newest ones. The file is a length (8), an XXH3 seeded with the version of this layout (8), then postcard.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use towline_message::layout::field;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Disk;
use crate::catalog::{Catalog, LaneId};
use crate::entry::encode;
use crate::index::Index;
use crate::segment::SegmentId;

pub(crate) const FILE_NAME: &str = "checkpoint";
const LAYOUT_VERSION: u64 = 1;

pub(crate) struct Checkpoint {
    /// It covers the segments with lower numbers than this.
    pub next_number: u64,
    segments: BTreeSet<SegmentId>,
    pub indexes: Vec<(LaneId, Index)>,
}

impl Checkpoint {
    pub fn encode(next_number: u64, segments: &BTreeMap<SegmentId, u64>, catalog: &Catalog) -> Vec<u8> {
        let indexes: Vec<(LaneId, &Index)> = catalog.lanes().map(|(id, lane)| (id, &lane.index)).collect();
        let content = encode(&(next_number, segments.keys().collect::<Vec<_>>(), indexes));
        [&(content.len() as u64).to_le_bytes()[..], &checksum(&content).to_le_bytes(), &content].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let length = usize::try_from(u64::from_le_bytes(field(bytes, 0)?)).ok()?;
        let content = bytes.get(16..)?.get(..length)?;
        if u64::from_le_bytes(field(bytes, 8)?) != checksum(content) {
            return None;
        }
        let (next_number, segments, indexes) = postcard::from_bytes(content).ok()?;
        Some(Self { next_number, segments, indexes })
    }

    /// Whether it describes these segments, of which `base` holds the summary in use. An old
    /// checkpoint does; one from a later time or from another store does not.
    pub fn fits(&self, segments: &BTreeMap<SegmentId, u64>, base: SegmentId) -> bool {
        let mut covered = segments.keys().take_while(|segment| segment.number < self.next_number);
        self.next_number <= base.number && covered.all(|segment| self.segments.contains(segment))
    }
}

/// Overwrites in place, which needs no free space. The checksum catches a torn write.
pub(crate) fn write(disk: &dyn Disk, encoded: &[u8]) -> io::Result<()> {
    let file = disk.create(FILE_NAME)?;
    file.write_at(encoded, 0)?;
    file.truncate(encoded.len() as u64)?;
    file.sync()
}

fn checksum(content: &[u8]) -> u64 {
    xxh3_64_with_seed(content, LAYOUT_VERSION)
}
