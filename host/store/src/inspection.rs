//! Notices queue files that have been removed or cut short, without waiting for a reader to come to them.

use std::collections::{HashMap, VecDeque};
use std::io;

use crate::Reason;
use crate::catalog::LaneId;
use crate::index::Extent;
use crate::reader::missing;
use crate::segment::SegmentId;
use crate::shared::Discarded;
use crate::writer::Writer;

impl Writer {
    /// Discards the messages that recovery found in no file.
    pub fn discard_unplaced(&self) {
        let mut catalog = self.shared.catalog.lock();
        let mut unplaced = Vec::new();
        for (id, lane) in catalog.lanes() {
            let mut discarded = Discarded::none(id, Reason::Damaged);
            let mut placed_to = 0;
            let placed = lane.index.iter().map(|extent| extent.block.seqs.clone());
            for seqs in placed.chain(std::iter::once(lane.next_seq..lane.next_seq)) {
                if placed_to < seqs.start {
                    discarded.seqs.0.extend(missing(lane, placed_to..seqs.start, &VecDeque::new()).0);
                }
                placed_to = seqs.end;
            }
            unplaced.push(discarded);
        }
        for discarded in unplaced {
            self.shared.discard(&mut catalog, discarded);
        }
    }

    /// Discards the messages whose bytes are no longer on disk, and leaves a head segment that has been removed or cut
    /// short.
    pub fn inspect_files(&mut self) -> io::Result<()> {
        self.check_directory()?;
        if self.log.has_lost_head() {
            self.commit(&[], |_| {})?;
        }
        let sizes: HashMap<String, u64> = self.shared.disk.list()?.into_iter().collect();
        let size_of = |id: &SegmentId| sizes.get(&id.file_name()).copied().unwrap_or(0);
        let segment_sizes: HashMap<_, u64> = self.log.segments.keys().map(|id| (*id, size_of(id))).collect();
        let is_cut = |extent: &Extent| {
            segment_sizes.get(&extent.segment).is_none_or(|size| *size < extent.block.span.end)
        };
        let cut: Vec<(LaneId, Extent)> = {
            let catalog = self.shared.catalog.lock();
            catalog
                .extents()
                .filter(|(_, extent)| is_cut(extent))
                .map(|(id, each)| (id, each.clone()))
                .collect()
        };
        for (lane, extent) in cut {
            self.reader.load_whole(lane, &extent)?;
        }
        Ok(())
    }

    /// Halts the store for good if its directory has been removed, moved or replaced. Whatever stands there
    /// now may belong to another process.
    pub fn check_directory(&mut self) -> io::Result<()> {
        const CAUSE: &str = "its folder has been removed, moved or replaced; restart the node";
        if !self.is_halted && !self.shared.disk.is_still_locked() {
            self.is_halted = true;
            self.failure = Some(format!("the queue cannot be written: {CAUSE}"));
            self.publish_fault();
            tracing::error!("cannot write the queue, so nothing is accepted: {CAUSE}");
        }
        if self.is_halted { Err(io::Error::other(CAUSE)) } else { Ok(()) }
    }
}
