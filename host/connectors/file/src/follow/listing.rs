//! The files in a folder, and how long each has been at rest.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

/// A share caches a file's length until the file is opened, so one that has changed within this time is opened to ask.
const RECENT: Duration = Duration::from_secs(24 * 3600);

/// What shows that a file has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub length: u64,
    pub modified: SystemTime,
    pub inode: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub stamp: Stamp,
    /// When it was first seen with this stamp.
    pub changed: Instant,
    /// When it was first seen under this name.
    pub appeared: Instant,
}

pub(super) type Listing = HashMap<OsString, Entry>;

/// Lists a folder again. `is_followed` says which files may be opened.
pub(super) fn list(
    folder: &Path,
    before: &Listing,
    is_followed: impl Fn(&OsStr) -> bool,
) -> io::Result<Listing> {
    let now = Instant::now();
    let mut listing = Listing::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        // A file can go between the listing and this look at it.
        let Some(mut facts) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) else { continue };
        if facts.modified()?.elapsed().unwrap_or_default() < RECENT && is_followed(&name) {
            facts = File::open(&path).and_then(|file| file.metadata()).unwrap_or(facts);
        }
        let stamp = Stamp { length: facts.len(), modified: facts.modified()?, inode: facts.ino() };
        let known = before.get(&name).filter(|known| known.stamp.inode == stamp.inode);
        let changed = known.filter(|known| known.stamp == stamp).map_or(now, |known| known.changed);
        listing.insert(name, Entry { stamp, changed, appeared: known.map_or(now, |known| known.appeared) });
    }
    Ok(listing)
}

/// The names that this may be a rotated copy of, as `a.csv.1` and `a.csv-20270104` are of `a.csv`.
pub(super) fn names_before_rotation(name: &OsStr) -> impl Iterator<Item = &OsStr> {
    let bytes = name.as_bytes();
    let added = bytes.iter().rev().take_while(|byte| byte.is_ascii_digit() || b".-_".contains(byte)).count();
    let is_start =
        move |at: &usize| !bytes[*at].is_ascii_digit() && bytes.last().is_some_and(u8::is_ascii_digit);
    (bytes.len() - added..bytes.len()).filter(is_start).map(|at| OsStr::from_bytes(&bytes[..at]))
}

/// Whether no file has been made, renamed or removed between two listings.
pub(super) fn has_same_files(one: &Listing, other: &Listing) -> bool {
    let inode = |listing: &Listing, name| listing.get(name).map(|entry| entry.stamp.inode);
    one.len() == other.len() && one.keys().all(|name| inode(one, name) == inode(other, name))
}
