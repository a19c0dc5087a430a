//! Rebuilds the catalog from whatever a crash, or worse, has left on disk.

use std::collections::BTreeMap;

use crate::catalog::Catalog;
use crate::checkpoint::{self, Checkpoint};
use crate::disk::read_file;
use crate::op::Op;
use crate::scan::{Contents, scan};
use crate::segment::{FORMAT_VERSION, Header, SegmentId};
use crate::shared::set_aside;
use crate::{Disk, OpenError, id};

pub(crate) struct Recovered {
    pub catalog: Catalog,
    /// Every segment, with its size.
    pub segments: BTreeMap<SegmentId, u64>,
    /// The segment whose summary was used.
    pub base: Option<SegmentId>,
    /// Where writing can go on in `base`, if it is the newest segment and undamaged.
    pub resume_at: Option<u64>,
}

pub(crate) fn recover(disk: &dyn Disk, files: &[(String, u64)]) -> Result<Recovered, OpenError> {
    let named = files.iter().filter_map(|(name, size)| Some((SegmentId::from_file_name(name)?, *size)));
    let segments: BTreeMap<SegmentId, u64> = named.collect();

    let mut to_replay = Vec::new();
    let mut summary = None;
    for (&segment, &size) in segments.iter().rev() {
        let mut contents = read_segment(disk, segment, size)?;
        summary = contents.summary.take();
        to_replay.push((segment, contents));
        if summary.is_some() {
            break;
        }
        tracing::warn!(
            "queue file {} has no readable summary; using the files before it",
            segment.file_name()
        );
    }
    to_replay.reverse();
    let base = to_replay.first().map(|(segment, _)| *segment).filter(|_| summary.is_some());
    let mut catalog = match summary {
        Some(catalog) => catalog,
        None => Catalog { store_id: id::random()?, ..Catalog::default() },
    };
    if let Some(base) = base {
        index_older_segments(disk, files, &segments, base, &mut catalog)?;
    }
    for lane in catalog.lanes_mut() {
        lane.unclaimed = lane.live.clone();
        lane.index.recount(&(0..u64::MAX), &lane.live);
    }
    for (segment, contents) in &mut to_replay {
        for commit in &mut contents.commits {
            if commit.stamp.store_ms < catalog.stamp.store_ms {
                commit.stamp = catalog.stamp;
            }
            catalog.apply(*segment, commit);
        }
        settle(disk, *segment, contents)?;
    }

    let resume_at = match &to_replay[..] {
        [(_, contents)] if base.is_some() && contents.damage.is_empty() && !contents.cut => {
            Some(contents.end)
        }
        _ => None,
    };
    Ok(Recovered { catalog, segments, base, resume_at })
}

fn read_segment(disk: &dyn Disk, segment: SegmentId, size: u64) -> Result<Contents, OpenError> {
    let file = segment.file_name();
    let bytes = read_file(disk, &file, size)?;
    if let Some(Header { version, .. }) =
        Header::read(&bytes).filter(|header| header.version > FORMAT_VERSION)
    {
        return Err(OpenError::NewerFormat { file, version });
    }
    let contents = scan(&bytes, segment.salt);
    if contents.cut {
        tracing::warn!("queue file {file} has been cut short; using what is left of it");
    }
    for damage in &contents.damage {
        set_aside(disk, segment, damage.start, &bytes[damage.start as usize..damage.end as usize]);
    }
    Ok(contents)
}

/// Finds out where the summary's messages lie: from the checkpoint as far as it reaches, then by scanning.
fn index_older_segments(
    disk: &dyn Disk,
    files: &[(String, u64)],
    segments: &BTreeMap<SegmentId, u64>,
    base: SegmentId,
    catalog: &mut Catalog,
) -> Result<(), OpenError> {
    let mut first_unindexed = 0;
    if let Some((name, size)) = files.iter().find(|(name, _)| name == checkpoint::FILE_NAME) {
        let checkpoint = Checkpoint::decode(&read_file(disk, name, *size)?);
        match checkpoint.filter(|checkpoint| checkpoint.fits(segments, base)) {
            Some(checkpoint) => {
                first_unindexed = checkpoint.next_number;
                for (lane, mut index) in checkpoint.indexes {
                    index.retain(|extent| segments.contains_key(&extent.segment));
                    catalog.lane(lane).index = index;
                }
            }
            None => tracing::warn!("the queue's checkpoint is unusable; rebuilding it from the queue files"),
        }
    }
    for (&segment, &size) in segments.range(..base).filter(|(segment, _)| segment.number >= first_unindexed) {
        for op in read_segment(disk, segment, size)?.commits.iter().flat_map(|commit| &commit.ops) {
            if let Op::Place { lane, block } = op {
                catalog.lane(*lane).index.place(segment, block);
            }
        }
    }
    Ok(())
}

/// Makes the disk agree with what was recovered from a segment. A killed process may have left its last
/// group in the page cache only, and the entries of a torn group must never join those of a later one.
fn settle(disk: &dyn Disk, segment: SegmentId, contents: &Contents) -> Result<(), OpenError> {
    let file = disk.open(&segment.file_name())?;
    if let Some(torn_end) = contents.torn_end {
        tracing::warn!(
            "trimming an unfinished, unacknowledged write from queue file {}",
            segment.file_name()
        );
        file.write_at(&vec![0; (torn_end - contents.end) as usize], contents.end)?;
    }
    Ok(file.sync()?)
}
