//! The files that wait in a drop folder, and which of them is next.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use glob::Pattern;
use towline_connector::files::RecordEnd;

use super::folder::{Folder, is_wanted, open, shown_name};
use super::readiness::{Ending, Readiness};
use super::writers::{Writer, Writers};

/// The pause after a scan is this many times what the scan took, so that a full folder costs each file no more.
const SCAN_PAUSE: u32 = 10;
/// The pause after a search of `done` for changed files is this many times what it took, since it seldom finds one.
const SWEEP_PAUSE: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub(super) struct Backlog {
    pattern: Pattern,
    settle: Duration,
    poll: Duration,
    writers: Arc<Writers>,
    files: HashMap<PathBuf, WaitingFile>,
    /// The files that have not been considered since the last scan, oldest first.
    queue: VecDeque<PathBuf>,
    /// The files in `done` that have changed since they were taken.
    changed: Vec<PathBuf>,
    next_scan: Instant,
    next_sweep: Instant,
}

struct WaitingFile {
    fingerprint: Fingerprint,
    /// When it was first seen like this. Files are taken in this order, which no clock and no odd mtime can upset.
    since: Instant,
    /// Why it was passed over, if that needs an operator.
    problem: Option<String>,
}

/// What shows that a file has changed.
#[derive(PartialEq, Eq)]
struct Fingerprint {
    modified: (i64, i64),
    identity: (u64, u64),
    length: u64,
}

impl Fingerprint {
    fn of(file: &Metadata) -> Self {
        Self {
            modified: (file.mtime(), file.mtime_nsec()),
            identity: (file.dev(), file.ino()),
            length: file.len(),
        }
    }
}

impl Backlog {
    pub fn new(pattern: Pattern, settle: Duration, poll: Duration, writers: Arc<Writers>) -> Self {
        let now = Instant::now();
        Self {
            pattern,
            settle,
            poll,
            writers,
            files: HashMap::new(),
            queue: VecDeque::new(),
            changed: Vec::new(),
            next_scan: now,
            next_sweep: now,
        }
    }

    /// The oldest complete file and its length, unless an older one is about to be complete.
    pub fn next(
        &mut self,
        folder: &Folder,
        record_end_of: impl Fn(&Path) -> RecordEnd,
    ) -> io::Result<Option<(PathBuf, u64)>> {
        if Instant::now() >= self.next_scan {
            self.scan(folder)?;
        }
        while let Some(path) = self.queue.pop_front() {
            let Some(waiting) = self.files.get_mut(&path) else { continue };
            match readiness(&path, waiting, self.settle, &self.writers, record_end_of(&path)) {
                Readiness::Complete => return Ok(Some((path, waiting.fingerprint.length))),
                Readiness::Resting => {
                    self.queue.push_front(path);
                    break;
                }
                Readiness::InUse => waiting.problem = None,
                Readiness::Doubtful => {
                    waiting.problem = Some(format!(
                        "{} may end within a record, and its writer cannot be seen to have finished; if it is whole, `touch` it",
                        shown_name(&path)
                    ));
                }
            }
        }
        Ok(None)
    }

    /// Forgets a file that [`Self::next`] gave, once it has been claimed.
    pub fn forget(&mut self, path: &Path) {
        self.files.remove(path);
    }

    /// Notes that a file which [`Self::next`] gave cannot be moved. The others pass it, and it is tried again after each scan.
    pub fn pass_over(&mut self, path: &Path, error: &io::Error) {
        if let Some(waiting) = self.files.get_mut(path).filter(|_| error.kind() != io::ErrorKind::NotFound) {
            waiting.problem = Some(format!("{} cannot be moved: {error}", shown_name(path)));
        }
    }

    /// What keeps one of the files from being taken, if that needs an operator.
    pub fn problem(&self) -> Option<String> {
        self.files.values().filter_map(|waiting| waiting.problem.as_ref()).min().cloned()
    }

    fn scan(&mut self, folder: &Folder) -> io::Result<()> {
        self.writers.watch(&folder.path, true);
        self.writers.watch(&folder.done(), false);
        let began = Instant::now();
        if began >= self.next_sweep {
            self.changed = folder.changed_files();
            self.next_sweep = Instant::now() + LONGEST_PAUSE.min(began.elapsed() * SWEEP_PAUSE);
        }
        let began = Instant::now();
        let mut paths = self.changed.clone();
        for entry in fs::read_dir(&folder.path)? {
            let entry = entry?;
            if self.wants(&entry.file_name()) {
                paths.push(entry.path());
            }
        }
        // A link could lead to any file that the node may read.
        let fingerprint_of = |path: &Path| {
            path.symlink_metadata().ok().filter(Metadata::is_file).map(|file| Fingerprint::of(&file))
        };
        let found: Vec<_> =
            paths.into_iter().filter_map(|path| Some((fingerprint_of(&path)?, path))).collect();
        let now = Instant::now();
        let mut earlier = std::mem::take(&mut self.files);
        for (fingerprint, path) in found {
            let unchanged = earlier.remove(&path).filter(|waiting| waiting.fingerprint == fingerprint);
            self.files
                .insert(path, unchanged.unwrap_or(WaitingFile { fingerprint, since: now, problem: None }));
        }
        let mut queue: Vec<_> =
            self.files.iter().map(|(path, file)| (file.since, file.fingerprint.modified, path)).collect();
        queue.sort_unstable();
        self.queue = queue.into_iter().map(|(.., path)| path.clone()).collect();
        self.next_scan = now + (began.elapsed() * SCAN_PAUSE).clamp(self.poll, LONGEST_PAUSE);
        Ok(())
    }

    fn wants(&self, name: &OsStr) -> bool {
        is_wanted(&self.pattern, name)
    }
}

fn readiness(
    path: &Path,
    waiting: &WaitingFile,
    settle: Duration,
    writers: &Writers,
    record_end: RecordEnd,
) -> Readiness {
    let rested = waiting.since.elapsed();
    if rested < settle {
        return Readiness::Resting;
    }
    let opened = open(path);
    let file = opened.as_ref().ok();
    let writer = match &opened {
        // A file server holds a lease on it for one of its clients.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Writer::Open,
        _ => writers.of(path, file, waiting.fingerprint.length),
    };
    // The fingerprint is read after the writer has been looked for, so that a last write just before it closed is seen.
    if !path.symlink_metadata().is_ok_and(|now| Fingerprint::of(&now) == waiting.fingerprint) {
        return Readiness::InUse;
    }
    Readiness::of(writer, Ending::of(file, waiting.fingerprint.length, record_end), rested, settle)
}
