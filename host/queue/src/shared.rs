//! What the writer and the readers have in common.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::{Catalog, LaneId};
use crate::clock::Timeline;
use crate::op::Seqs;
use crate::segment::SegmentId;
use crate::{Disk, IdRuns, Reason};

pub(crate) struct Shared {
    pub disk: Arc<dyn Disk>,
    pub time: Timeline,
    /// Never held over a read, a write or a sync.
    pub catalog: Mutex<Catalog>,
    /// Waiting for the writer to remove them.
    pub condemned: Mutex<Vec<Condemned>>,
}

/// Messages that were found expired or damaged. They stay claimed until their removal is committed.
pub(crate) struct Condemned {
    pub lane: LaneId,
    pub reason: Reason,
    pub seqs: Seqs,
    pub bytes: u64,
    pub ids: IdRuns,
}

impl Condemned {
    pub fn none(lane: LaneId, reason: Reason) -> Self {
        Self { lane, reason, seqs: Seqs::default(), bytes: 0, ids: IdRuns::default() }
    }
}

impl Shared {
    pub fn condemn(&self, catalog: &mut Catalog, condemned: Condemned) {
        if !condemned.seqs.0.is_empty() {
            catalog.lane(condemned.lane).claim(&condemned.seqs);
            self.condemned.lock().push(condemned);
        }
    }
}

/// Copies damaged bytes to a file of their own, since their segment will be reused.
pub(crate) fn set_aside(disk: &dyn Disk, segment: SegmentId, offset: u64, bytes: &[u8]) {
    let (file, name) = (segment.file_name(), format!("damaged-{:020}-{offset}", segment.number));
    let copied = disk.create(&name).and_then(|copy| {
        copy.write_at(bytes, 0)?;
        copy.sync()?;
        disk.sync_names()
    });
    match copied {
        Ok(()) => {
            tracing::error!("queue file {file} is damaged near byte {offset}; a copy is kept in {name}")
        }
        Err(error) => {
            tracing::error!(
                "queue file {file} is damaged near byte {offset}; no copy could be kept: {error}"
            );
        }
    }
}
