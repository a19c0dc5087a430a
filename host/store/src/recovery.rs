//! Rebuilds the catalog from whatever a crash, or worse, has left on disk.

use std::collections::BTreeMap;
use std::io;

use towline_message::random_id;

use crate::catalog::Catalog;
use crate::checkpoint::{self, Checkpoint};
use crate::disk::read_file;
use crate::head_mark::{self, HeadMark};
use crate::op::Op;
use crate::scan::{Contents, scan};
use crate::segment::{FORMAT_VERSION, Header, SegmentId};
use crate::shared::{report_damage, set_aside};
use crate::stop_mark::{self, StopMark};
use crate::{Disk, OpenError};

const CONSEQUENCE: &str =
    "messages that it held may be lost, and those whose delivery it recorded may go again";

pub(crate) struct Recovered {
    pub catalog: Catalog,
    /// Every segment, with its size.
    pub segments: BTreeMap<SegmentId, u64>,
    /// The segment whose summary was used.
    pub base: Option<SegmentId>,
    /// Where writing can go on in `base`, if it is the newest segment, undamaged and in today's format.
    pub resume_at: Option<u64>,
    /// Whether the catalog has file damage that is not yet stored.
    pub has_new_damage: bool,
}

/// What the files beside the segments say of how far those were synced.
struct Marks {
    stop: Vec<u8>,
    head: Option<HeadMark>,
}

impl Marks {
    fn synced_to(&self, segment: SegmentId) -> u64 {
        let by_head = self.head.filter(|mark| mark.segment == segment).map_or(0, |mark| mark.synced_to);
        by_head.max(StopMark::read(&self.stop, segment).synced_to)
    }

    /// Counts the messages that had been accepted at a clean stop in `segment`, even if their bytes are gone.
    fn accept_all(&self, segment: SegmentId, catalog: &mut Catalog) {
        for (lane, next_seq) in StopMark::read(&self.stop, segment).next_seqs {
            catalog.queue(lane.queue).accept_up_to(lane.priority, next_seq, 0);
        }
    }
}

pub(crate) fn recover(disk: &dyn Disk, files: &[(String, u64)]) -> Result<Recovered, OpenError> {
    let named = files.iter().filter_map(|(name, size)| Some((SegmentId::from_file_name(name)?, *size)));
    let segments: BTreeMap<SegmentId, u64> = named.collect();

    let marks = Marks {
        stop: read_listed(disk, files, stop_mark::FILE_NAME)?.unwrap_or_default(),
        head: read_listed(disk, files, head_mark::FILE_NAME)?.and_then(|bytes| HeadMark::decode(&bytes)),
    };
    let mut to_replay = Vec::new();
    let mut summary = None;
    for (&segment, &size) in segments.iter().rev() {
        let mut contents = read_segment(disk, segment, size, marks.synced_to(segment))?;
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
        None => Catalog { store_id: random_id()?, ..Catalog::default() },
    };
    if let Some(base) = base {
        index_older_segments(disk, files, &segments, base, &marks.stop, &mut catalog)?;
    }
    for lane in catalog.lanes_mut() {
        lane.unclaimed = lane.live.clone();
        lane.index.recount(&(0..u64::MAX), &lane.live);
    }
    let times_damaged = catalog.file_damage.times;
    for (segment, contents) in &mut to_replay {
        for commit in &mut contents.commits {
            if commit.stamp.store_ms < catalog.stamp.store_ms {
                commit.stamp = catalog.stamp;
            }
            catalog.apply(*segment, commit);
        }
        marks.accept_all(*segment, &mut catalog);
        if let Some(damage) = damage_to(contents, marks.synced_to(*segment)) {
            catalog.file_damage.add(format!("queue file {} {damage}; {CONSEQUENCE}", segment.file_name()));
        }
        trim_and_sync(disk, *segment, contents)?;
    }
    let is_lost =
        |id: &SegmentId| !segments.contains_key(id) && base.is_none_or(|base| base.number <= id.number);
    if let Some(lost) = marks.head.map(|mark| mark.segment).filter(is_lost) {
        marks.accept_all(lost, &mut catalog);
        catalog.file_damage.add(format!("queue file {} is missing; {CONSEQUENCE}", lost.file_name()));
    }
    let has_new_damage = catalog.file_damage.times > times_damaged;

    let resume_at = match &to_replay[..] {
        [(_, contents)]
            if base.is_some()
                && !has_new_damage
                && contents.damage.is_empty()
                && !contents.cut
                && !contents.is_format_1 =>
        {
            Some(contents.end)
        }
        _ => None,
    };
    Ok(Recovered { catalog, segments, base, resume_at, has_new_damage })
}

/// What has happened to a segment's synced bytes, if anything has. A crash alone never damages them.
fn damage_to(contents: &Contents, synced_to: u64) -> Option<&'static str> {
    if synced_to == 0 && contents.commits.is_empty() {
        // A crash while a segment is being started can leave it in any state.
        None
    } else if contents.cut || contents.size < synced_to {
        Some("has been cut short")
    } else {
        (!contents.damage.is_empty()).then_some("is damaged")
    }
}

fn read_listed(disk: &dyn Disk, files: &[(String, u64)], name: &str) -> io::Result<Option<Vec<u8>>> {
    files.iter().find(|(listed, _)| listed == name).map(|(_, size)| read_file(disk, name, *size)).transpose()
}

fn read_segment(
    disk: &dyn Disk,
    segment: SegmentId,
    size: u64,
    synced_to: u64,
) -> Result<Contents, OpenError> {
    let file = segment.file_name();
    let bytes = read_file(disk, &file, size)?;
    if let Some(Header { version, .. }) =
        Header::read(&bytes).filter(|header| header.version > FORMAT_VERSION)
    {
        return Err(OpenError::NewerFormat { file, version });
    }
    let contents = scan(&bytes, segment.salt, synced_to);
    if contents.cut {
        tracing::warn!("queue file {file} has been cut short; using what is left of it");
    }
    for damage in &contents.damage {
        report_damage(disk, segment, damage.start, &bytes[damage.start as usize..damage.end as usize]);
    }
    Ok(contents)
}

/// Finds out where the summary's messages lie: from the checkpoint as far as it reaches, then by scanning.
fn index_older_segments(
    disk: &dyn Disk,
    files: &[(String, u64)],
    segments: &BTreeMap<SegmentId, u64>,
    base: SegmentId,
    stop_mark: &[u8],
    catalog: &mut Catalog,
) -> Result<(), OpenError> {
    let mut first_unindexed = 0;
    if let Some(bytes) = read_listed(disk, files, checkpoint::FILE_NAME)? {
        match Checkpoint::decode(&bytes).filter(|checkpoint| checkpoint.fits(segments, base)) {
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
        let synced_to = StopMark::read(stop_mark, segment).synced_to;
        for op in read_segment(disk, segment, size, synced_to)?.commits.iter().flat_map(|commit| &commit.ops)
        {
            if let Op::Place { lane, block } = op {
                catalog.lane(*lane).index.place(segment, block);
            }
        }
    }
    Ok(())
}

/// Makes the disk agree with what was recovered from a segment. A killed process may have left its last
/// group in the page cache only, and the entries of a torn group must never join those of a later one.
fn trim_and_sync(disk: &dyn Disk, segment: SegmentId, contents: &Contents) -> Result<(), OpenError> {
    let file = disk.open(&segment.file_name())?;
    if let Some(torn_end) = contents.torn_end {
        let mut torn = vec![0; (torn_end - contents.end) as usize];
        file.read_at(&mut torn, contents.end)?;
        let copy = set_aside(disk, "trimmed", segment, contents.end, &torn);
        tracing::warn!("trimming an unfinished write from queue file {}; {copy}", segment.file_name());
        torn.fill(0);
        file.write_at(&torn, contents.end)?;
    }
    Ok(file.sync()?)
}
