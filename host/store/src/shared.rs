//! What the writer and the readers have in common.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::catalog::{Catalog, LaneId};
use crate::clock::Timeline;
use crate::op::Seqs;
use crate::segment::SegmentId;
use crate::{Disk, IdRuns, Reason};

pub(crate) struct Shared {
    pub disk: Arc<dyn Disk>,
    pub time: Timeline,
    /// This lock is never held over a read, a write or a sync.
    pub catalog: Mutex<Catalog>,
    /// Expired and damaged messages, which wait for the writer to remove them.
    pub discarded: Mutex<Vec<Discarded>>,
    /// Why new messages cannot be accepted, while the disk is the cause.
    pub fault: Mutex<Option<String>>,
    /// When the writer last began a round of work. It begins one several times a second, unless its disk hangs.
    pub last_round: Mutex<Instant>,
}

/// Messages that were found expired or damaged. They stay claimed until their removal is committed.
pub(crate) struct Discarded {
    pub lane: LaneId,
    pub reason: Reason,
    pub seqs: Seqs,
    pub bytes: u64,
    pub ids: IdRuns,
}

impl Discarded {
    pub fn none(lane: LaneId, reason: Reason) -> Self {
        Self { lane, reason, seqs: Seqs::default(), bytes: 0, ids: IdRuns::default() }
    }
}

impl Shared {
    pub fn discard(&self, catalog: &mut Catalog, discarded: Discarded) {
        if !discarded.seqs.0.is_empty() {
            catalog.lane(discarded.lane).claim(&discarded.seqs);
            self.discarded.lock().push(discarded);
        }
    }
}

/// Copies broken bytes to a file of their own, since their segment will be reused. Returns words for the log that say
/// where they are.
pub(crate) fn set_aside(
    disk: &dyn Disk,
    label: &str,
    segment: SegmentId,
    offset: u64,
    bytes: &[u8],
) -> String {
    let name = format!("{label}-{:020}-{offset}", segment.number);
    let copied = disk.create(&name).and_then(|copy| {
        copy.write_at(bytes, 0)?;
        copy.sync()?;
        disk.sync_names()
    });
    copied.map_or_else(
        |error| format!("no copy could be kept: {error}"),
        |()| format!("a copy is kept in {name}"),
    )
}

pub(crate) fn report_damage(disk: &dyn Disk, segment: SegmentId, offset: u64, bytes: &[u8]) {
    let copy = set_aside(disk, "damaged", segment, offset, bytes);
    tracing::error!("queue file {} is damaged near byte {offset}; {copy}", segment.file_name());
}
