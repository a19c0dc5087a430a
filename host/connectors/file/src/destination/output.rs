//! Opens a file for writing: locked, with its folders, and with the permissions that were asked for.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const LOCK_ATTEMPTS: u32 = 50;
const LOCK_INTERVAL: Duration = Duration::from_millis(4);

pub(super) struct OutputFile {
    pub path: PathBuf,
    /// The permissions that it gets if it has to be made.
    pub mode: u32,
}

impl OutputFile {
    /// The lock keeps out readers, other transports, and a write of ours that timed out. Waiting long for it
    /// would let retries pile up behind it, and all write in the end.
    pub fn open_locked(&self) -> io::Result<File> {
        for _ in 0..LOCK_ATTEMPTS {
            let file = self.open()?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_INTERVAL),
                Err(TryLockError::Error(error)) => return Err(error),
                Ok(()) => {
                    // A reader may have taken the file away between our opening it and locking it.
                    let ours = file.metadata()?;
                    let named = self.path.metadata();
                    if named.is_ok_and(|named| named.dev() == ours.dev() && named.ino() == ours.ino()) {
                        return Ok(file);
                    }
                }
            }
        }
        Err(io::Error::new(io::ErrorKind::WouldBlock, "the file is locked"))
    }

    fn open(&self) -> io::Result<File> {
        let path = std::path::absolute(&self.path)?;
        let missing: Vec<&Path> = path.ancestors().take_while(|path| !path.exists()).collect();
        // Whoever may read a folder may also enter it.
        let folder_mode = self.mode | (self.mode & 0o444) >> 2;
        if let Some(folder) = missing.get(1) {
            DirBuilder::new().recursive(true).mode(folder_mode).create(folder)?;
        }
        let file = OpenOptions::new().read(true).append(true).create(true).mode(self.mode).open(&path)?;
        for made in missing {
            // The umask may have taken away what was asked for.
            let mode = if made == path { self.mode } else { folder_mode };
            std::fs::set_permissions(made, PermissionsExt::from_mode(mode))?;
            if made != path {
                sync_name(made)?;
            }
        }
        Ok(file)
    }
}

/// Makes a file's entry in its folder survive a power cut.
pub(super) fn sync_name(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}

/// A hidden file of Towline's own, in the same folder as `path`.
pub(super) fn hidden_beside(path: &Path, name: impl std::fmt::Display) -> PathBuf {
    path.with_file_name(format!(".towline-{name}.tmp"))
}
