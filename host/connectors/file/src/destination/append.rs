//! Appends lines to a file, so that neither a crash nor another process leaves half of one.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use memchr::memmem;

const LOCK_ATTEMPTS: u32 = 50;
const LOCK_INTERVAL: Duration = Duration::from_millis(4);
/// A write that a crash cuts short ends at a multiple of this.
const SECTOR_SIZE: u64 = 512;

pub(super) struct OutputFile {
    pub path: PathBuf,
    /// The permissions that it gets if it has to be made.
    pub mode: u32,
}

impl OutputFile {
    /// Writes and syncs whole lines, and takes them back if that fails.
    pub fn append(&self, bytes: &[u8], line_end: &[u8]) -> io::Result<()> {
        let mut file = self.open_locked()?;
        let start = end_last_line(&mut file, bytes, line_end)?;
        file.write_all(bytes).and_then(|()| file.sync_data()).inspect_err(|_| _ = file.set_len(start))
    }

    /// The lock keeps out readers, other transports, and a write of ours that timed out. Waiting long for it
    /// would let retries pile up behind it, and all write in the end.
    fn open_locked(&self) -> io::Result<File> {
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
            File::open(made.parent().unwrap_or(made))?.sync_all()?;
        }
        Ok(file)
    }
}

/// Makes the file end with a whole line, and gives its length. An unfinished line that ends with a
/// sector and starts one of the lines in `next` is what a crash left of it, and is cut off. Any other is ended.
fn end_last_line(file: &mut File, next: &[u8], line_end: &[u8]) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let read_tail = |size: u64| {
        let mut tail = vec![0; size.min(length) as usize];
        file.read_exact_at(&mut tail, length - size.min(length)).map(|()| tail)
    };
    if length == 0 || read_tail(line_end.len() as u64)? == line_end {
        return Ok(length);
    }
    let tail = read_tail(next.len() as u64)?;
    let unfinished = &tail[memmem::rfind(&tail, line_end).map_or(0, |at| at + line_end.len())..];
    let mut starts = [0].into_iter().chain(memmem::find_iter(next, line_end).map(|at| at + line_end.len()));
    if length.is_multiple_of(SECTOR_SIZE) && starts.any(|start| next[start..].starts_with(unfinished)) {
        file.set_len(length - unfinished.len() as u64)?;
        return Ok(length - unfinished.len() as u64);
    }
    file.write_all(line_end).map(|()| length + line_end.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_appending(existing: &str, lines: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let file = OutputFile { path: folder.path().join("out.txt"), mode: 0o600 };
        std::fs::write(&file.path, existing).unwrap();
        file.append(lines.as_bytes(), b"\n").unwrap();
        std::fs::read_to_string(&file.path).unwrap()
    }

    #[test]
    fn a_line_torn_by_a_crash_is_cut_off_and_any_other_is_ended() {
        let first = "x".repeat(508) + "\n";
        assert_eq!(after_appending(&format!("{first}abc"), "abcdef\n"), format!("{first}abcdef\n"));
        assert_eq!(after_appending("abc", "abcdef\n"), "abc\nabcdef\n");
    }
}
