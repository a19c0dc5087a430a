//! The store's view of a disk: one flat directory. Tests pass in one that loses unsynced writes.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Instant;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::OpenError;

/// How many deleted files may be waiting to give back their space. Further ones do so at once.
const MAX_CLOSING: usize = 64;
const LOCK_FILE: &str = "lock";

/// A directory of files. Changes to names last only after [`Disk::sync_names`].
pub trait Disk: Send + Sync {
    /// The name and size of every file.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// The size of the file that has this name now.
    fn size(&self, name: &str) -> io::Result<u64>;
    /// Whether the directory at its path is still the one that this process has locked.
    fn is_still_locked(&self) -> bool;
    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file, making it if it is missing.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file atomically.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Syncs the directory itself.
    fn sync_names(&self) -> io::Result<()>;
}

/// An open file. Changes last only after [`DiskFile::sync`].
pub trait DiskFile: Send {
    /// Fills `buffer` as far as the file reaches, and says how far that was.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes all of `bytes`.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Grows the file to at least `size`, with real blocks, so that writes within it need no space.
    fn reserve(&self, size: u64) -> io::Result<()>;
    /// Cuts the file to `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Syncs the data and the size.
    fn sync(&self) -> io::Result<()>;
}

/// Reads the first `size` bytes of a file, or as many as it has.
pub(crate) fn read_file(disk: &dyn Disk, name: &str, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    let filled = disk.open(name)?.read_at(&mut bytes, 0)?;
    bytes.truncate(filled);
    Ok(bytes)
}

/// A real directory, locked against other processes and readable by its owner alone.
pub struct OsDisk {
    directory: PathBuf,
    closer: SyncSender<File>,
    lock: File,
}

impl OsDisk {
    /// Opens `directory`, making it if it is missing.
    pub fn open(directory: &Path) -> Result<Self, OpenError> {
        let directory = std::path::absolute(directory)?;
        let missing = directory.ancestors().take_while(|path| !path.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        // A new directory survives a power cut only once its parent is synced.
        for parent in directory.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        let lock = options().create(true).open(directory.join(LOCK_FILE))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        let (closer, deleted) = sync_channel(MAX_CLOSING);
        std::thread::Builder::new().name("closer".into()).spawn(move || close_deleted(deleted))?;
        Ok(Self { directory, closer, lock })
    }
}

/// Closes deleted files, which frees their space. Each close takes the disk milliseconds, so a pause after it lets
/// syncs through.
fn close_deleted(deleted: Receiver<File>) {
    for file in deleted {
        let began = Instant::now();
        drop(file);
        std::thread::sleep(2 * began.elapsed());
    }
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

impl Disk for OsDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        fs::read_dir(&self.directory)?
            .map(|entry| {
                let entry = entry?;
                Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
            })
            .collect()
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        // Only the size is asked for. Once its times have been read, Linux gives a file's next write an exact
        // time, and that makes the next sync a third slower.
        let path = self.directory.join(name);
        match statx(CWD, &path, AtFlags::empty(), StatxFlags::SIZE) {
            Err(rustix::io::Errno::NOSYS) => Ok(path.metadata()?.len()),
            found => Ok(found?.stx_size),
        }
    }

    fn is_still_locked(&self) -> bool {
        match (self.directory.join(LOCK_FILE).metadata(), self.lock.metadata()) {
            (Ok(there), Ok(held)) => (there.dev(), there.ino()) == (held.dev(), held.ino()),
            // Any other error may be temporary, as a failing disk's are.
            (there, _) => !there.is_err_and(|error| error.kind() == io::ErrorKind::NotFound),
        }
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(options().open(self.directory.join(name))?))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(options().create(true).open(self.directory.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.directory.join(from), self.directory.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.directory.join(name);
        let file = File::open(&path);
        fs::remove_file(path)?;
        _ = file.map(|file| self.closer.try_send(file));
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.directory)?.sync_all()
    }
}

impl DiskFile for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match FileExt::read_at(self, &mut buffer[filled..], offset + filled as u64)? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        let present = self.metadata()?.len();
        if present >= size {
            return Ok(());
        }
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), present, size - present) {
            Err(rustix::io::Errno::OPNOTSUPP) => {
                self.write_all_at(&vec![0; (size - present) as usize], present)
            }
            result => Ok(result?),
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
