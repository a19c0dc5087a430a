//! The segment files as the writer sees them: a head that takes groups, and spares to follow it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::{Arc, Weak};

use towline_message::random_id;

use crate::checkpoint::{self, Checkpoint};
use crate::entry::{EMPTY_SIZE, Entry, encode};
use crate::group::Group;
use crate::head_mark::{self, HeadMark};
use crate::op::Op;
use crate::segment::{FORMAT_VERSION, Header, SegmentId};
use crate::shared::Shared;
use crate::stop_mark::StopMark;
use crate::{Disk, DiskFile, Snapshot, SnapshotFile};

/// New messages are accepted only with this many spares in hand. When the disk fills up, one becomes
/// the head that records removals, and the other gives compaction its room.
pub(crate) const SPARES: usize = 2;
const SPARE_PREFIX: &str = "spare-";
/// A checkpoint is rewritten only after this many times its own size has been logged.
const CHECKPOINT_RATIO: u64 = 64;
/// A group buffer that huge messages have grown past this is not kept.
const MAX_IDLE_BUFFER: usize = 8 << 20;

/// A sync is slower when it first fills a block of a file, since the file system must record that too. So a group that is
/// smaller than the first of these sizes fills the second with zeros, on behalf of those that follow it.
const SMALL_GROUP_BYTES: usize = 64 * 1024;
const FILL_AHEAD_BYTES: u64 = 512 * 1024;

/// How the store uses its disk. Beyond what is queued, it takes `max_garbage` and three segments.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// The size at which a segment is finished. Its last group may take it further.
    pub segment_size: u64,
    /// How much of the finished segments may be unused before their messages are moved together.
    pub max_garbage: u64,
}

impl Default for Layout {
    fn default() -> Self {
        Self { segment_size: 8 << 20, max_garbage: 24 << 20 }
    }
}

struct Head {
    id: SegmentId,
    file: Box<dyn DiskFile>,
    end: u64,
    /// How far the file's blocks are known to have been written, now or in an earlier use.
    filled_to: u64,
    sealed: bool,
    has_grown: bool,
    /// The file of the [`HeadMark`], unless it could not be opened.
    mark: Option<Box<dyn DiskFile>>,
}

#[derive(Default)]
struct Spare {
    name: String,
    /// True if it has been a segment in this run.
    is_filled: bool,
}

pub(crate) struct Log {
    shared: Arc<Shared>,
    pub layout: Layout,
    /// Every segment, with its size.
    pub segments: BTreeMap<SegmentId, u64>,
    /// The segment with the newest summary, and the one with the summary before that.
    pub base: Option<SegmentId>,
    pub previous_base: Option<SegmentId>,
    /// What each segment of this run spent on its summary and on describing moved messages. Moving its
    /// messages again would spend as much, so counting that as garbage would never end.
    pub overheads: BTreeMap<SegmentId, u64>,
    /// Missing until the first write, and after a failure: a file whose sync failed is never written again.
    head: Option<Head>,
    spares: VecDeque<Spare>,
    next_number: u64,
    next_checkpoint: u64,
    checkpoint_size: u64,
    buffer: Vec<u8>,
    /// The segments of each snapshot.
    snapshots: Vec<Weak<BTreeSet<SegmentId>>>,
}

impl Log {
    pub fn new(
        shared: Arc<Shared>,
        layout: Layout,
        files: &[(String, u64)],
        segments: BTreeMap<SegmentId, u64>,
        base: Option<SegmentId>,
    ) -> Self {
        let mut log = Self {
            shared,
            layout,
            base,
            previous_base: base.and_then(|base| segments.range(..base).next_back()).map(|(id, _)| *id),
            overheads: BTreeMap::new(),
            head: None,
            spares: VecDeque::new(),
            next_number: segments.last_key_value().map_or(1, |(id, _)| id.number + 1),
            next_checkpoint: 0,
            checkpoint_size: files
                .iter()
                .find(|(name, _)| name == checkpoint::FILE_NAME)
                .map_or(0, |(_, size)| *size),
            segments,
            buffer: Vec::new(),
            snapshots: Vec::new(),
        };
        for (name, _) in files.iter().filter(|(name, _)| is_spare(name)) {
            _ = log.keep_as_spare(name.clone(), false);
        }
        log
    }

    /// Goes on writing in the base segment, at `end`.
    pub fn resume(&mut self, end: u64) -> io::Result<()> {
        if let Some(id) = self.base {
            self.head = Some(Head::open(&*self.shared.disk, id, end)?);
        }
        Ok(())
    }

    pub fn has_head(&self) -> bool {
        self.head.is_some()
    }

    pub fn spares(&self) -> usize {
        self.spares.len()
    }

    /// What the head can take before it is finished.
    pub fn room(&self) -> u64 {
        self.head.as_ref().map_or(0, |head| self.layout.segment_size.saturating_sub(head.end))
    }

    /// Writes and syncs one group, then applies it to the catalog. `fill` adds its messages. Gives the
    /// segment that took it, and its size.
    pub fn commit(&mut self, ops: &[Op], fill: impl Fn(&mut Group)) -> io::Result<(SegmentId, u64)> {
        let mut fresh = false;
        loop {
            let mut head = match self.head.take() {
                Some(head) if fresh || head.end < self.layout.segment_size => head,
                finished => {
                    self.head = finished;
                    self.roll()?;
                    fresh = true;
                    continue;
                }
            };
            let mut group = Group::new(&mut self.buffer, head.id.salt, head.end);
            fill(&mut group);
            let commit = group.finish(self.shared.time.stamp(), ops);
            let end = head.end + self.buffer.len() as u64;
            if let Err(error) = self.make_room(&head, end + EMPTY_SIZE as u64) {
                self.head = Some(head);
                if fresh || self.spares.is_empty() || self.buffer.len() as u64 > self.layout.segment_size {
                    return Err(error);
                }
                // The head cannot grow on a full disk, but a spare has its space already.
                self.roll()?;
                fresh = true;
                continue;
            }
            head.sealed = false;
            if self.buffer.len() < SMALL_GROUP_BYTES {
                head.fill_ahead(end, self.layout.segment_size);
            }
            if let Err(error) = head.file.write_at(&self.buffer, head.end).and_then(|()| head.file.sync()) {
                // The page cache may still show the group, and a restart must not take it for synced.
                head.seal();
                return Err(error);
            }
            // A write to a file that has been removed succeeds, and is lost.
            if let Err(error) = self.check_whole(&head) {
                head.seal();
                return Err(error);
            }
            head.end = end;
            head.has_grown = true;
            self.shared.catalog.lock().apply(head.id, &commit);
            let written = (head.id, self.buffer.len() as u64);
            self.head = Some(head);
            if self.buffer.capacity() > MAX_IDLE_BUFFER {
                self.buffer = Vec::new();
            }
            return Ok(written);
        }
    }

    /// Stops using the head if its file has been removed or cut short. Returns true if it did.
    pub fn has_lost_head(&mut self) -> bool {
        let is_lost = self.head.as_ref().is_some_and(|head| self.check_whole(head).is_err());
        self.head.take_if(|_| is_lost).is_some()
    }

    fn check_whole(&self, head: &Head) -> io::Result<()> {
        let file = head.id.file_name();
        let damage = match self.shared.disk.size(&file) {
            Ok(size) if size >= self.segments.get(&head.id).copied().unwrap_or(0) => return Ok(()),
            Ok(_) => "cut short",
            Err(error) if error.kind() == io::ErrorKind::NotFound => "removed",
            Err(error) => return Err(error),
        };
        let finding = format!("queue file {file} was {damage} while it was being written");
        self.shared.catalog.lock().file_damage.add(finding.clone());
        Err(io::Error::other(finding))
    }

    /// Marks the last group as synced, so that damage to it cannot pass for a torn write.
    pub fn seal(&mut self) {
        if let Some(head) = &mut self.head {
            head.seal();
        }
    }

    /// Seals the head, and notes how far it reaches in a file apart from it.
    pub fn mark_stop(&mut self) -> io::Result<()> {
        self.seal();
        let Some(head) = self.head.as_ref().filter(|head| head.has_grown) else { return Ok(()) };
        let mark = StopMark::of(&self.shared.catalog.lock(), head.end);
        mark.write(&*self.shared.disk, head.id)
    }

    /// Notes how far each segment reaches now.
    pub fn snapshot(&mut self) -> Snapshot {
        let file = |(id, size): (&SegmentId, &u64)| {
            let length = self.head.as_ref().filter(|head| head.id == *id).map_or(*size, |head| head.end);
            SnapshotFile { name: id.file_name(), length, size: *size }
        };
        let files = self.segments.iter().map(file).collect();
        let held = Arc::new(self.segments.keys().copied().collect());
        self.snapshots.push(Arc::downgrade(&held));
        Snapshot { files, _held: held }
    }

    /// Whether a snapshot has this segment.
    pub fn is_held(&self, segment: SegmentId) -> bool {
        self.snapshots.iter().filter_map(Weak::upgrade).any(|held| held.contains(&segment))
    }

    /// Forgets the snapshots that have been dropped, and says whether there were any.
    pub fn forget_snapshots(&mut self) -> bool {
        self.snapshots.extract_if(.., |held| held.strong_count() == 0).count() > 0
    }

    /// Whether huge messages have taken a segment so far past its size that it must not be kept for long.
    pub fn is_oversized(&self, segment: Option<SegmentId>) -> bool {
        let content =
            |id| Some(self.segments.get(&id)?.saturating_sub(*self.overheads.get(&id).unwrap_or(&0)));
        segment.and_then(content).is_some_and(|size| size > self.layout.segment_size * 3 / 2)
    }

    /// Gives up a segment that holds nothing queued. Reusing its file makes later syncs cheaper.
    pub fn free(&mut self, segment: SegmentId) -> io::Result<()> {
        let spare = spare_name(segment.salt);
        match self.shared.disk.rename(&segment.file_name(), &spare) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => self.segments.remove(&segment),
        };
        self.overheads.remove(&segment);
        self.keep_as_spare(spare, true)
    }

    /// What the segments and their checkpoint take on disk.
    pub fn size(&self) -> u64 {
        self.segments.values().sum::<u64>() + self.checkpoint_size
    }

    /// Creates spares until there are [`SPARES`] of them.
    pub fn replenish(&mut self) -> io::Result<()> {
        while self.spares.len() < SPARES {
            self.keep_as_spare(spare_name(random_id()? as u64), false)?;
        }
        Ok(())
    }

    /// Brings a file to a segment's size, or deletes it if it is not needed or cannot grow.
    fn keep_as_spare(&mut self, name: String, is_filled: bool) -> io::Result<()> {
        let disk = &self.shared.disk;
        let size = self.layout.segment_size;
        if self.spares.len() >= SPARES {
            return disk.remove(&name);
        }
        let sized = disk.create(&name).and_then(|file| file.reserve(size).and_then(|()| file.truncate(size)));
        match sized {
            Ok(()) => self.spares.push_back(Spare { name, is_filled }),
            Err(_) => _ = disk.remove(&name),
        }
        sized
    }

    fn make_room(&mut self, head: &Head, needed: u64) -> io::Result<()> {
        let size = self.segments.entry(head.id).or_default();
        if needed > *size {
            head.file.reserve(needed)?;
            *size = needed;
        }
        Ok(())
    }

    /// Starts a new segment with a summary of the catalog.
    pub fn roll(&mut self) -> io::Result<()> {
        if self.spares.is_empty() {
            self.keep_as_spare(spare_name(random_id()? as u64), false)?;
        }
        self.seal();
        // From here on a newer summary may exist, which would hide anything added to the old head.
        self.head = None;
        let id = SegmentId { number: self.next_number, salt: random_id()? as u64 };
        self.next_number += 1;
        let (summary, checkpoint) = {
            let mut catalog = self.shared.catalog.lock();
            catalog.stamp = self.shared.time.stamp();
            catalog.boot = Some(self.shared.time.boot.clone());
            for lane in catalog.lanes_mut() {
                _ = lane.live.optimize();
            }
            let due = id.number >= self.next_checkpoint;
            (encode(&*catalog), due.then(|| Checkpoint::encode(id.number, &self.segments, &catalog)))
        };

        let spare = self.spares.pop_front().unwrap_or_default();
        self.shared.disk.rename(&spare.name, &id.file_name())?;
        self.segments.insert(id, self.layout.segment_size);
        match self.start_segment(id, &summary) {
            Ok(head) => {
                self.overheads.insert(id, head.end + EMPTY_SIZE as u64);
                let filled_to = if spare.is_filled { self.layout.segment_size } else { head.end };
                self.head = Some(Head { filled_to, ..head });
            }
            Err(error) => {
                _ = self.free(id);
                return Err(error);
            }
        }
        self.previous_base = self.base.replace(id);

        if let Some(encoded) = checkpoint {
            self.checkpoint_size = encoded.len() as u64;
            self.next_checkpoint =
                id.number + self.checkpoint_size * CHECKPOINT_RATIO / self.layout.segment_size;
            if let Err(error) = checkpoint::write(&*self.shared.disk, &encoded) {
                tracing::warn!(
                    "cannot write the queue's checkpoint, so the next start may be slower: {error}"
                );
            }
        }
        Ok(())
    }

    fn start_segment(&mut self, id: SegmentId, summary: &[u8]) -> io::Result<Head> {
        // The new name must last before the file's old content is overwritten.
        self.shared.disk.sync_names()?;
        let mut bytes = Vec::new();
        Header { version: FORMAT_VERSION, reserved: self.layout.segment_size }.write(&mut bytes);
        Entry::Summary(summary).write(id.salt, &mut bytes);
        let head = Head::open(&*self.shared.disk, id, bytes.len() as u64)?;
        self.make_room(&head, head.end + EMPTY_SIZE as u64)?;
        head.file.write_at(&bytes, 0)?;
        head.file.sync()?;
        head.write_mark();
        Ok(head)
    }
}

impl Head {
    fn open(disk: &dyn Disk, id: SegmentId, end: u64) -> io::Result<Self> {
        let file = disk.open(&id.file_name())?;
        Ok(Self {
            id,
            file,
            end,
            filled_to: end,
            sealed: false,
            has_grown: false,
            mark: disk.create(head_mark::FILE_NAME).ok(),
        })
    }

    /// Writes zeros after a group that will reach to `end`, unless its blocks are filled. A failure costs only time.
    fn fill_ahead(&mut self, end: u64, segment_size: u64) {
        if end > self.filled_to && end < segment_size {
            self.filled_to = segment_size.min(end + FILL_AHEAD_BYTES);
            _ = self.file.write_at(&vec![0; (self.filled_to - end) as usize], end);
        }
    }

    fn write_mark(&self) {
        if let Some(file) = &self.mark {
            _ = file.write_at(&HeadMark { segment: self.id, synced_to: self.end }.encode(), 0);
        }
    }

    /// Writes a seal after the last group. It needs no sync and may fail, since it only helps to tell later damage from
    /// a torn write.
    fn seal(&mut self) {
        if !std::mem::replace(&mut self.sealed, true) {
            let mut bytes = Vec::with_capacity(EMPTY_SIZE);
            Entry::Seal.write(self.id.salt, &mut bytes);
            _ = self.file.write_at(&bytes, self.end);
            self.write_mark();
        }
    }
}

fn spare_name(salt: u64) -> String {
    format!("{SPARE_PREFIX}{salt:016x}")
}

fn is_spare(name: &str) -> bool {
    let salt = name.strip_prefix(SPARE_PREFIX).and_then(|salt| u64::from_str_radix(salt, 16).ok());
    salt.is_some_and(|salt| spare_name(salt) == name)
}
