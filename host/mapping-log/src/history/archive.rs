//! A rolled log, compressed. `zstd -d` gives the log back.
//!
//! Each of the log's blocks is one Zstandard frame. A skippable frame follows them:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 + 4 | the magic number of a skippable frame, and its length |
//! | 64 × buckets | the Bloom filter |
//! | any | the summary, in postcard: the number of buckets, and each block's index record with the place of its frame |
//! | 8 + 8 | the summary's length, and its XXH3 |
//! | 8 | `TOWLHIS1`, whose last character is the format version |

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use towline_message::layout::field;
use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::Compressor;

use super::bloom::{BUCKET_BYTES, Key, Keys};
use crate::index::Block;

const SKIPPABLE_FRAME: u32 = 0x184d_2a50;
const MAGIC: [u8; 8] = *b"TOWLHIS1";
const TRAILER_BYTES: usize = 24;
/// One read of so many bytes from the end gets the whole summary of a file of the usual size.
const LIKELY_TAIL_BYTES: u64 = 4096;
const LEVEL: i32 = 3;

#[derive(Serialize, Deserialize)]
struct Summary {
    buckets: u64,
    frames: Vec<(Block, Range<u64>)>,
}

/// An archive that is open for reading.
pub(crate) struct Archive {
    file: File,
    summary: Summary,
    /// Where the filter ends.
    summary_start: u64,
}

/// Writes the archive of a log that has these blocks.
pub(super) fn write(log: &File, blocks: Vec<Block>, archive: &File) -> io::Result<()> {
    let mut out = BufWriter::new(archive);
    let mut compressor = Compressor::new(LEVEL)?;
    compressor.include_checksum(true)?;
    let mut keys = Keys::default();
    let mut frames = Vec::new();
    let mut end = 0;
    for block in blocks {
        let lines = read_at(log, &block.span)?;
        keys.add_lines(&lines);
        let frame = compressor.compress(&lines)?;
        out.write_all(&frame)?;
        frames.push((block, end..end + frame.len() as u64));
        end += frame.len() as u64;
    }
    let filter = keys.into_filter();
    let summary = Summary { buckets: (filter.len() / BUCKET_BYTES) as u64, frames };
    let summary = postcard::to_stdvec(&summary).map_err(io::Error::other)?;
    let length = u32::try_from(filter.len() + summary.len() + TRAILER_BYTES).map_err(io::Error::other)?;
    let head = [SKIPPABLE_FRAME, length].map(u32::to_le_bytes).concat();
    let trailer = [(summary.len() as u64).to_le_bytes(), xxh3_64(&summary).to_le_bytes(), MAGIC].concat();
    for part in [head, filter, summary, trailer] {
        out.write_all(&part)?;
    }
    out.flush()
}

impl Archive {
    pub fn open(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let tail = read_at(&file, &(length.saturating_sub(LIKELY_TAIL_BYTES)..length))?;
        let (before, trailer) = tail.split_last_chunk::<TRAILER_BYTES>().ok_or_else(damaged)?;
        match field::<8>(trailer, 16) {
            Some(MAGIC) => {}
            Some(other) if other[..7] == MAGIC[..7] => {
                return Err(io::Error::other("it has a newer format than this program; upgrade Towline"));
            }
            _ => return Err(damaged()),
        }
        let [size, checksum] = [0, 8].map(|at| field(trailer, at).map_or(0, u64::from_le_bytes));
        let summary_start = (length - TRAILER_BYTES as u64).checked_sub(size).ok_or_else(damaged)?;
        let encoded = match before.len().checked_sub(size as usize) {
            Some(start) => before[start..].to_vec(),
            None => read_at(&file, &(summary_start..summary_start + size))?,
        };
        let summary = postcard::from_bytes(&encoded).ok().filter(|_| xxh3_64(&encoded) == checksum);
        Ok(Self { file, summary: summary.ok_or_else(damaged)?, summary_start })
    }

    pub fn into_blocks(self) -> Vec<Block> {
        self.summary.frames.into_iter().map(|(block, _)| block).collect()
    }

    /// False if the log is sure to have none of these keys.
    pub fn may_have_any(&self, keys: &[Key]) -> bool {
        let buckets = self.summary.buckets;
        keys.iter().any(|key| {
            let mut bucket = [0; BUCKET_BYTES];
            let from_end = (buckets - key.bucket(buckets)) * BUCKET_BYTES as u64;
            let read = self.file.read_exact_at(&mut bucket, self.summary_start.saturating_sub(from_end));
            read.is_err() || key.may_be_in(&bucket)
        })
    }

    /// Reads a part of the log. It is less than a block if the log was still growing when it was indexed.
    pub fn read(&self, span: &Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let overlaps = |(block, _): &&(Block, _)| block.span.start < span.end && span.start < block.span.end;
        for (Block { span: own, .. }, frame) in self.summary.frames.iter().filter(overlaps) {
            let size = (own.end - own.start) as usize;
            let lines = zstd::bulk::decompress(&read_at(&self.file, frame)?, size).map_err(|_| damaged())?;
            let wanted =
                span.start.saturating_sub(own.start) as usize..size.min((span.end - own.start) as usize);
            bytes.extend_from_slice(lines.get(wanted).ok_or_else(damaged)?);
        }
        Ok(bytes)
    }
}

fn read_at(file: &File, span: &Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (span.end - span.start) as usize];
    file.read_exact_at(&mut bytes, span.start).map(|()| bytes)
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged; move it away to search the rest")
}
