//! Moves a drop folder's files so that a crash loses track of none.
//!
//! | Folder | Holds |
//! |---|---|
//! | `.working/ID-LENGTH/` | one claimed file, which had that length when it was found complete |
//! | `done/`, `failed/` | the files that have been put away |
//! | `.taken/` | a [`Receipt`] for each file in `done/`, under the same name |

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// The folders that the listener keeps within a drop folder.
pub(super) const SUBFOLDERS: [&str; 4] = [".working", "done", "failed", ".taken"];
/// The length of a message id in hex, which starts the name of a claimed file's folder.
const ID_LENGTH: usize = 32;
/// A name has at most 255 bytes, and a `.reason` file has a longer one than the file that it is about.
const MAX_NAME_BYTES: usize = 240;
/// One thread syncs or removes the folders of so many claims.
const CLAIMS_PER_THREAD: usize = 8;
/// Programs give a file one of these endings until it is complete.
const UNFINISHED: [&str; 7] = ["tmp", "temp", "part", "partial", "filepart", "crdownload", "swp"];
/// Windows leaves these in any folder that someone has looked at.
const CLUTTER: [&str; 2] = ["thumbs.db", "desktop.ini"];

/// A drop folder on disk.
pub(super) struct Folder {
    pub path: PathBuf,
}

/// A file that is being worked on, out of reach of another with the same name.
#[derive(Clone)]
pub(super) struct Claimed {
    pub path: PathBuf,
    /// The id of this claim, which is never used again.
    pub id: String,
    /// How many of its bytes are to be read.
    pub length: u64,
}

/// What was read of a file that is done. It shows whether the file has changed since, and where to go on.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub length: u64,
    /// Missing if the file was found in `done` with no receipt, so that it is not known what was read.
    pub hash: Option<u64>,
    pub events: u64,
    /// The name under which it was dropped, if it has another in `done`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Receipt {
    /// The name under which the file at `path` was dropped, which any further events of it must have as `file.name`.
    pub fn name_of<'a>(&'a self, path: &'a Path) -> &'a OsStr {
        // Whoever can write a receipt must not be able to name a place outside the claim's folder.
        let dropped = self.name.as_deref().and_then(|name| Path::new(name).file_name());
        dropped.or(path.file_name()).unwrap_or_default()
    }
}

/// Whether a name is that of a hidden file, a backup, an unfinished file or a file browser's own.
pub(super) fn is_ignored(name: &str) -> bool {
    let is_unfinished = name
        .rsplit_once('.')
        .is_some_and(|(_, ending)| UNFINISHED.iter().any(|each| each.eq_ignore_ascii_case(ending)));
    let is_clutter = CLUTTER.iter().any(|each| each.eq_ignore_ascii_case(name));
    name.starts_with(['.', '~']) || name.ends_with('~') || is_unfinished || is_clutter
}

/// Whether a listener with this pattern takes a file of this name.
pub(crate) fn is_wanted(pattern: &glob::Pattern, name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let options = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
    !is_ignored(&name) && pattern.matches_with(&name, options)
}

/// The key under which the node keeps the progress of the claimed file with this id.
pub(super) fn progress_key(id: &str) -> String {
    format!("dropped/{id}")
}

/// Opens a file for reading, without following a link or waiting for a pipe.
pub(super) fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).open(path)
}

/// A file's name, fit to print.
pub(super) fn shown_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().escape_debug().to_string()
}

/// The hash of a file's first `length` bytes.
pub(super) fn hash(file: &File, length: u64) -> io::Result<u64> {
    let mut hash = Xxh3::new();
    let mut buffer = vec![0; length.min(1 << 16) as usize];
    let mut offset = 0;
    while offset < length {
        let wanted = (length - offset).min(buffer.len() as u64) as usize;
        file.read_exact_at(&mut buffer[..wanted], offset)?;
        hash.update(&buffer[..wanted]);
        offset += wanted as u64;
    }
    Ok(hash.digest())
}

impl Folder {
    pub fn done(&self) -> PathBuf {
        self.path.join("done")
    }

    /// Makes the folder, and keeps other listeners and other nodes from it while the result lives.
    pub fn lock(&self, id: &str) -> io::Result<File> {
        fs::create_dir_all(&self.path)?;
        let lock = File::open(self.subfolder(".working", id)?)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Err(io::Error::other("another listener has it")),
            // Not every file server has locks.
            _ => Ok(lock),
        }
    }

    /// Makes one of our folders if it is missing. Anything else that has its name is renamed, with `id`.
    fn subfolder(&self, name: &str, id: &str) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        let is_hidden = name.starts_with('.');
        match path.symlink_metadata() {
            // An operator may link `done` to another place, but we delete things in the hidden folders.
            Ok(found) if found.is_dir() || (!is_hidden && path.is_dir()) => return Ok(path),
            Ok(_) => fs::rename(&path, self.path.join(format!("{name}-{id}")))?,
            Err(_) => {}
        }
        fs::create_dir(&path)?;
        if !is_hidden {
            // Whoever drops files may look at what became of them. Not every file server has permissions.
            _ = fs::set_permissions(&path, fs::metadata(&self.path)?.permissions());
        }
        Ok(path)
    }

    /// Moves a file into a folder of its own under `.working`, and gives it this name. The inner error is about this file
    /// alone. [`Self::sync_claims`] must follow.
    pub fn claim(&self, file: &Path, name: &OsStr, id: &str, length: u64) -> io::Result<io::Result<Claimed>> {
        let own = self.subfolder(".working", id)?.join(format!("{id}-{length}"));
        fs::create_dir(&own)?;
        let path = own.join(name);
        if let Err(error) = fs::rename(file, &path) {
            _ = fs::remove_dir(&own);
            return Ok(Err(error));
        }
        Ok(Ok(Claimed { path, id: id.into(), length }))
    }

    /// Makes claims last, since a file's events must not be committed while a power cut could still put it back `from`
    /// where it came.
    pub fn sync_claims(&self, claims: &[Claimed], from: &Path) -> io::Result<()> {
        side_by_side(claims, |claimed| claimed.path.parent().map_or(Ok(()), sync_folder))?;
        [&self.path.join(".working"), from].into_iter().try_for_each(sync_folder)
    }

    /// Finds the first file that an earlier run, or an earlier try, has claimed. Whatever else lies there is left alone.
    pub fn claimed(&self) -> io::Result<Option<Claimed>> {
        let mut claims = match fs::read_dir(self.path.join(".working")) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            claims => claims?.collect::<io::Result<Vec<_>>>()?,
        };
        // Claims are named by rising ids, so their names give the order of their files.
        claims.sort_by_cached_key(fs::DirEntry::file_name);
        for own in claims {
            let name = own.file_name().to_string_lossy().into_owned();
            let (id, length) = name.split_once('-').unwrap_or((&name, ""));
            let is_ours = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
            if !is_ours || !own.file_type()?.is_dir() {
                continue;
            }
            let files = fs::read_dir(own.path())?
                .flatten()
                .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
                .filter_map(|entry| {
                    Some((entry.path(), entry.metadata().ok().filter(fs::Metadata::is_file)?))
                });
            // A file browser may have added a file of its own since.
            match files.min_by_key(|(_, file)| (file.ctime(), file.ctime_nsec())) {
                Some((path, file)) => {
                    return Ok(Some(Claimed {
                        path,
                        id: id.into(),
                        length: length.parse().unwrap_or(file.len()),
                    }));
                }
                None => _ = fs::remove_dir(own.path()),
            }
        }
        Ok(None)
    }

    /// Moves files to `done`, and keeps their receipts.
    pub fn finish(&self, files: &mut [(Claimed, Receipt)]) -> io::Result<()> {
        for (claimed, receipt) in &mut *files {
            let target = self.free_name("done", claimed)?;
            let dropped = claimed.path.file_name().filter(|name| target.file_name() != Some(name));
            receipt.name = dropped.and_then(OsStr::to_str).map(Into::into);
            let kept = self.subfolder(".taken", &claimed.id)?.join(target.file_name().unwrap_or_default());
            write_new(&kept, &serde_json::to_vec(&receipt)?)?;
            fs::rename(&claimed.path, target)?;
        }
        self.end_claims(&Vec::from_iter(files.iter().map(|(claimed, _)| claimed)), &self.done())
    }

    /// Removes the folders of claims whose files have been moved `to` another, and makes all of that last.
    fn end_claims(&self, claims: &[&Claimed], to: &Path) -> io::Result<()> {
        sync_folder(to)?;
        side_by_side(claims, |Claimed { path, id, .. }| {
            let Some(own) = path.parent().filter(|own| fs::remove_dir(own).is_err()) else { return Ok(()) };
            sync_folder(own)?;
            // Anything left in the claim's folder would be taken for the claimed file.
            _ = fs::rename(own, own.with_file_name(format!("left-{id}")));
            Ok(())
        })?;
        sync_folder(&self.path.join(".working"))
    }

    /// Moves a file to `failed`, with the reason beside it.
    pub fn fail(&self, claimed: &Claimed, reason: &str) -> io::Result<()> {
        let target = self.free_name("failed", claimed)?;
        let note = write_new(&reason_for(&target), format!("{reason}\n").as_bytes())?;
        // The reason repeats a little of the file, so it is for the same readers.
        let mode = fs::symlink_metadata(&claimed.path)?.mode() & 0o644 | 0o600;
        _ = note.set_permissions(PermissionsExt::from_mode(mode));
        fs::rename(&claimed.path, &target)?;
        self.end_claims(&[claimed], &self.path.join("failed"))
    }

    /// A path in `subfolder` at which neither the file nor its reason overwrites anything.
    fn free_name(&self, subfolder: &str, claimed: &Claimed) -> io::Result<PathBuf> {
        let subfolder = self.subfolder(subfolder, &claimed.id)?;
        let name = claimed.path.file_name().unwrap_or_default();
        let plain = subfolder.join(name);
        let is_free = |path: &Path| path.symlink_metadata().is_err();
        if name.len() <= MAX_NAME_BYTES && is_free(&plain) && is_free(&reason_for(&plain)) {
            return Ok(plain);
        }
        let name = name.to_string_lossy();
        let start = name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES - ID_LENGTH - 1));
        Ok(subfolder.join(format!("{}-{}", claimed.id, &name[start..])))
    }

    /// The receipt of the file at `path`, if that is in `done`.
    pub fn receipt(&self, path: &Path) -> Option<Receipt> {
        let name = path.strip_prefix(self.done()).ok()?;
        let mut text = Vec::new();
        open(&self.path.join(".taken").join(name)).ok()?.take(4096).read_to_end(&mut text).ok()?;
        serde_json::from_slice(&text).ok()
    }

    /// The files in `done` whose length is not what was read. It drops the receipts of files that have gone, and
    /// gives one to each file that has none, so that no later change goes unnoticed.
    pub fn changed_files(&self) -> Vec<PathBuf> {
        let receipts = self.path.join(".taken");
        let names_in = |folder: &Path| -> HashSet<OsString> {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
        };
        let done = names_in(&self.done());
        if !done.is_empty() {
            _ = fs::create_dir(&receipts);
        }
        if !receipts.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Vec::new();
        }
        let mut changed = Vec::new();
        for name in done.union(&names_in(&receipts)) {
            let path = self.done().join(name);
            match (path.symlink_metadata(), self.receipt(&path)) {
                (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {
                    _ = fs::remove_file(receipts.join(name))
                }
                (Ok(file), Some(receipt)) if receipt.length != file.len() => changed.push(path),
                (Ok(file), None) if file.is_file() && !is_ignored(&name.to_string_lossy()) => {
                    let receipt = Receipt { length: file.len(), hash: None, events: 0, name: None };
                    _ = write_new(&receipts.join(name), &serde_json::to_vec(&receipt).unwrap_or_default());
                }
                _ => {}
            }
        }
        changed
    }
}

fn reason_for(file: &Path) -> PathBuf {
    let mut path = OsString::from(file);
    path.push(".reason");
    path.into()
}

/// Replaces whatever an earlier try has left at `path`, without following a link.
fn write_new(path: &Path, content: &[u8]) -> io::Result<File> {
    _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
    let file = File::create_new(path)?;
    file.write_all_at(content, 0)?;
    Ok(file)
}

/// Does something that waits for the disk to each item. The waits of several threads overlap, and can share a flush.
fn side_by_side<T: Sync>(items: &[T], work: impl Fn(&T) -> io::Result<()> + Sync) -> io::Result<()> {
    let work_on = |share: &[T]| share.iter().try_for_each(&work);
    let mut shares = items.chunks(CLAIMS_PER_THREAD);
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let spawned = shares.map(|share| thread::Builder::new().spawn_scoped(scope, || work_on(share)));
        let others = spawned.collect::<io::Result<Vec<_>>>()?;
        work_on(own)?;
        others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_outlasts_a_restart_and_growth_in_done_is_noticed() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = Folder { path: temporary.path().into() };
        let dropped = folder.path.join("a.csv");
        let id = "7".repeat(ID_LENGTH);
        fs::write(&dropped, "1\n").unwrap();
        folder.claim(&dropped, "a.csv".as_ref(), &id, 2).unwrap().unwrap();

        let found = folder.claimed().unwrap().unwrap();
        assert_eq!((&found.id, found.length), (&id, 2));
        folder.finish(&mut [(found, Receipt { length: 2, hash: None, events: 1, name: None })]).unwrap();
        assert!(folder.claimed().unwrap().is_none());
        assert!(folder.changed_files().is_empty());

        let done = folder.done().join("a.csv");
        fs::write(&done, "1\n2\n").unwrap();
        assert_eq!(folder.changed_files(), [done]);
    }
}
