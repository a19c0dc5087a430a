//! Appends to a file, so that neither a crash nor another process leaves half of a payload.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use memchr::memmem;

use super::output::{OutputFile, hidden_beside, sync_name};

/// A write that a crash cuts short ends at a multiple of this.
const SECTOR_SIZE: u64 = 512;

/// Appends whole lines.
pub(super) fn lines(output: &OutputFile, bytes: &[u8], line_end: &[u8]) -> io::Result<()> {
    let mut file = output.open_locked()?;
    let start = end_last_line(&mut file, bytes, line_end)?;
    if start == 0 {
        sync_name(&output.path)?;
    }
    write_synced(&mut file, start, bytes)
}

/// Appends bytes in which a torn end cannot be told from a whole one. While they are written, a hidden file has their range.
pub(super) fn bytes(output: &OutputFile, bytes: &[u8]) -> io::Result<()> {
    let mut file = output.open_locked()?;
    let metadata = file.metadata()?;
    let intent = hidden_beside(&output.path, metadata.ino());
    let mut start = metadata.len();
    if let Some((torn_start, torn_end)) = read_range(&intent)
        && (torn_start..torn_end).contains(&start)
    {
        start = torn_start;
        file.set_len(start)?;
        file.sync_data()?;
    }
    let mut range = File::create(&intent)?;
    range.write_all(format!("{start} {}\n", start + bytes.len() as u64).as_bytes())?;
    range.sync_data()?;
    sync_name(&intent)?;
    write_synced(&mut file, start, bytes)?;
    // A range that outlives this does no harm, since the file has reached its end.
    _ = std::fs::remove_file(intent);
    Ok(())
}

fn read_range(path: &Path) -> Option<(u64, u64)> {
    let text = std::fs::read_to_string(path).ok()?;
    let (start, end) = text.strip_suffix('\n')?.split_once(' ')?;
    start.parse().ok().zip(end.parse().ok())
}

/// Writes and syncs, and takes the bytes back if that fails.
fn write_synced(file: &mut File, start: u64, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes).and_then(|()| file.sync_data()).inspect_err(|_| _ = file.set_len(start))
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
        super::lines(&file, lines.as_bytes(), b"\n").unwrap();
        std::fs::read_to_string(&file.path).unwrap()
    }

    #[test]
    fn a_line_torn_by_a_crash_is_cut_off_and_any_other_is_ended() {
        let first = "x".repeat(508) + "\n";
        assert_eq!(after_appending(&format!("{first}abc"), "abcdef\n"), format!("{first}abcdef\n"));
        assert_eq!(after_appending("abc", "abcdef\n"), "abc\nabcdef\n");
    }

    #[test]
    fn bytes_torn_by_a_crash_are_cut_off_and_whole_ones_stay() {
        for (existing, expected) in
            [("aaaabb", "aaaacccc"), ("aaaabbbb", "aaaabbbbcccc"), ("aaaa", "aaaacccc")]
        {
            let folder = tempfile::tempdir().unwrap();
            let file = OutputFile { path: folder.path().join("out.bin"), mode: 0o600 };
            std::fs::write(&file.path, existing).unwrap();
            std::fs::write(hidden_beside(&file.path, file.path.metadata().unwrap().ino()), "4 8\n").unwrap();
            bytes(&file, b"cccc").unwrap();
            assert_eq!(std::fs::read_to_string(&file.path).unwrap(), expected);
            assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }
}
