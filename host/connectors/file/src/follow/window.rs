//! The part of a file around a place, and the hashes of places within it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::mark::Place;

/// How much of a file's start is hashed. A smaller file is hashed whole.
pub(super) const HEAD_BYTES: u64 = 16 * 1024;
const TAIL_BYTES: u64 = 1024;

pub(super) struct Window {
    pub inode: u64,
    head: Vec<u8>,
    /// The offset of `bytes`.
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    /// Reads up to `length` bytes from `offset`. The file is opened anew each time, as a share's cache needs.
    pub fn read(path: &Path, offset: u64, length: u64) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let start = offset.saturating_sub(TAIL_BYTES);
        let bytes = read_range(&mut file, start, offset - start + length)?;
        Ok(Self { inode: file.metadata()?.ino(), head: read_range(&mut file, 0, HEAD_BYTES)?, start, bytes })
    }

    /// What it has from this offset on.
    pub fn from(&self, offset: u64) -> &[u8] {
        self.bytes.get((offset - self.start) as usize..).unwrap_or_default()
    }

    fn head_to(&self, offset: u64) -> Option<&[u8]> {
        self.head.get(..offset.min(HEAD_BYTES) as usize)
    }

    /// The place at a later offset, unless the file is shorter.
    pub fn advance(&self, place: Place, offset: u64) -> Option<Place> {
        let end = (offset - self.start) as usize;
        let tail = self.bytes.get(end.saturating_sub(TAIL_BYTES as usize)..end)?;
        Some(Place { offset, head: xxh3_64(self.head_to(offset)?), tail: xxh3_64(tail), ..place })
    }

    /// Whether the file is as it was up to the place that this was read at.
    pub fn matches(&self, place: Place) -> bool {
        place.offset == 0 || self.advance(place, place.offset) == Some(place)
    }

    /// Whether the file starts with the same first record, or `None` if that much of it is not written.
    pub fn starts_like(&self, place: Place) -> Option<bool> {
        let (offset, hash) = place.first?;
        let start = self.head_to(offset).filter(|start| !start.ends_with(&[0, 0]))?;
        Some(xxh3_64(start) == hash)
    }
}

pub(super) fn read_range(file: &mut File, start: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(1 << 18) as usize);
    file.seek(SeekFrom::Start(start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Where a run of NULs from this offset ends, if anything is written after it. A writer that goes on at its old
/// offset in an emptied file leaves such a hole. The result is even, so that it splits no character of UTF-16.
pub(super) fn end_of_hole(path: &Path, start: u64) -> io::Result<Option<u64>> {
    let mut file = BufReader::with_capacity(1 << 18, File::open(path)?);
    let mut offset = file.seek(SeekFrom::Start(start))?;
    loop {
        let bytes = file.fill_buf()?;
        let length = bytes.len();
        if let Some(index) = bytes.iter().position(|byte| *byte != 0) {
            return Ok(Some((offset + index as u64) & !1).filter(|end| *end > start));
        } else if length == 0 {
            return Ok(None);
        }
        file.consume(length);
        offset += length as u64;
    }
}
