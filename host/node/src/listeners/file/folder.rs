//! A drop folder: which of its files are complete, and moving them so that a crash loses track of none.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use glob::{MatchOptions, Pattern};

/// Programs give a file one of these endings until it is complete.
const UNFINISHED: [&str; 7] = ["tmp", "temp", "part", "partial", "filepart", "crdownload", "swp"];
/// A file that ends within a line may be between two writes, so it must rest this many times as long.
const UNENDED_PATIENCE: u32 = 3;

pub(super) struct Folder {
    pub path: PathBuf,
    pub pattern: Pattern,
    pub settle: Duration,
    /// What each file was like, and since when.
    pub seen: HashMap<PathBuf, (State, Instant)>,
}

#[derive(PartialEq, Eq)]
pub(super) struct State {
    modified: (i64, i64),
    identity: (u64, u64),
    length: u64,
}

impl Folder {
    /// Each file that is being worked on has a folder of its own in here, whose name is never used again.
    pub fn working(&self) -> PathBuf {
        self.path.join(".working")
    }

    /// Notes which files there are, and since when each has been as it is.
    pub fn look(&mut self) -> io::Result<()> {
        let mut seen = HashMap::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            // A link could lead to any file that the node may read.
            let Some(found) =
                entry.metadata().ok().filter(|found| found.is_file() && self.wants(&entry.file_name()))
            else {
                continue;
            };
            let state = State {
                modified: (found.mtime(), found.mtime_nsec()),
                identity: (found.dev(), found.ino()),
                length: found.len(),
            };
            let since = self
                .seen
                .get(&entry.path())
                .filter(|(was, _)| *was == state)
                .map_or_else(Instant::now, |(_, since)| *since);
            seen.insert(entry.path(), (state, since));
        }
        self.seen = seen;
        Ok(())
    }

    /// The oldest of those that is complete, if any is.
    pub fn complete(&self, is_in_lines: impl Fn(&Path) -> bool) -> Option<&Path> {
        let mut rested: Vec<_> =
            self.seen.iter().filter(|(_, (_, since))| since.elapsed() >= self.settle).collect();
        rested.sort_by_key(|(path, (state, _))| (state.modified, *path));
        let written = if rested.is_empty() { Vec::new() } else { being_written() };
        let is_complete = |(path, (state, since)): &(&PathBuf, &(State, Instant))| {
            let looks_whole = || state.length > 0 && (!is_in_lines(path) || ends_a_line(path, state.length));
            !written.contains(&state.identity)
                && (since.elapsed() >= self.settle * UNENDED_PATIENCE || looks_whole())
        };
        rested.into_iter().find(is_complete).map(|(path, _)| path.as_path())
    }

    fn wants(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let is_unfinished = name
            .rsplit_once('.')
            .is_some_and(|(_, ending)| UNFINISHED.iter().any(|each| each.eq_ignore_ascii_case(ending)));
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        !name.starts_with(['.', '~'])
            && !name.ends_with('~')
            && !is_unfinished
            && self.pattern.matches_with(&name, options)
    }

    /// Takes a file out of reach of another with the same name.
    pub fn claim(&self, file: &Path, id: &str) -> io::Result<PathBuf> {
        let own = self.working().join(id);
        fs::create_dir_all(&own)?;
        let claimed = own.join(file.file_name().unwrap_or_default());
        fs::rename(file, &claimed).inspect_err(|_| _ = fs::remove_dir(&own))?;
        // Its events must not be committed while a power cut could still put it back.
        [&own, &self.working(), &self.path]
            .into_iter()
            .try_for_each(|folder| File::open(folder)?.sync_all())?;
        Ok(claimed)
    }

    /// A file that an earlier run, or an earlier try, was working on.
    pub fn claimed(&self) -> io::Result<Option<PathBuf>> {
        for own in fs::read_dir(self.working()).into_iter().flatten() {
            let own = own?.path();
            match fs::read_dir(&own)?.next() {
                Some(file) => return Ok(Some(file?.path())),
                None => fs::remove_dir(own)?,
            }
        }
        Ok(None)
    }

    /// Moves a claimed file to `done` or `failed`, under a name that is free there, with any reason beside it.
    pub fn put_away(&self, claimed: &Path, shelf: &str, reason: Option<&str>) -> io::Result<PathBuf> {
        let (shelf, own) = (self.path.join(shelf), claimed.parent().unwrap_or(claimed));
        if fs::create_dir(&shelf).is_ok() {
            // Whoever drops files may look at what became of them.
            fs::set_permissions(&shelf, fs::metadata(&self.path)?.permissions())?;
        }
        let (name, id) = (
            claimed.file_name().unwrap_or_default().to_string_lossy(),
            own.file_name().unwrap_or_default().to_string_lossy(),
        );
        // The reason's name is longer still, and names have a limit.
        let free =
            Some(shelf.join(&*name)).filter(|plain| name.len() <= 240 && plain.symlink_metadata().is_err());
        let target = free.unwrap_or_else(|| {
            shelf.join(format!("{id}-{}", &name[name.ceil_char_boundary(name.len().saturating_sub(200))..]))
        });
        if let Some(reason) = reason {
            let note = target.with_added_extension("reason");
            _ = fs::remove_file(&note);
            let file = File::create_new(&note)?;
            file.write_all_at(format!("{reason}\n").as_bytes(), 0)?;
            // It repeats a little of the file, so it is for the same readers.
            file.set_permissions(PermissionsExt::from_mode(
                fs::symlink_metadata(claimed)?.mode() & 0o644 | 0o600,
            ))?;
        }
        fs::rename(claimed, &target)?;
        [&shelf, own].into_iter().try_for_each(|folder| File::open(folder)?.sync_all())?;
        _ = fs::remove_dir(own);
        Ok(target)
    }
}

fn ends_a_line(path: &Path, length: u64) -> bool {
    let mut end = [0; 2];
    _ = File::open(path).and_then(|file| file.read_at(&mut end, length.saturating_sub(2)));
    // The last is UTF-16's.
    matches!(end, [_, b'\n' | b'\r'] | [b'\n', 0])
}

/// The files that processes have open for writing, as far as this user may see.
fn being_written() -> Vec<(u64, u64)> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let descriptors =
        processes.flat_map(|process| fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten());
    // A descriptor's link may be written if the descriptor may.
    let writable = descriptors.filter(|link| link.metadata().is_ok_and(|found| found.mode() & 0o200 != 0));
    writable
        .filter_map(|link| fs::metadata(link.path()).ok())
        .map(|found| (found.dev(), found.ino()))
        .collect()
}
