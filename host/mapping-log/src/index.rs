//! What each megabyte of a log holds. The writer keeps this in a file beside each log, as postcard records.
//! That is only a cache: whatever it does not cover is read and indexed again. An archive stores the same records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use towline_message::{IdRun, IdRuns, MessageId};

use crate::lines::REPLAY_OF;
use crate::{ATTEMPT_START, Fate, MESSAGE_START, ORIGINAL_START};

/// An index file starts with this. One that does not has records of another layout, and is ignored.
pub(crate) const INDEX_START: &[u8] = b"TOWLINE INDEX 2\n";
const BLOCK_BYTES: u64 = 1 << 20;
/// Ids from one process have their first half in common, and rise. A block that needs more ranges than this gets one
/// that covers every id.
const MAX_RANGES: usize = 64;
const TIME_AT: usize = MESSAGE_START.len() + r#""time":""#.len();

static ID: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""id":""#));
pub(crate) static BINARY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""payload_base64""#));

/// An id as it stands in a log, which sorts as its number does.
pub(crate) type Hex = [u8; 32];

/// A line's own id, and what follows it.
pub(crate) fn split_at_id(line: &[u8]) -> Option<(&Hex, &[u8])> {
    line[ID.find(line)? + ID.needle().len()..].split_first_chunk()
}

/// Ranges that cover some ids, and perhaps other ids between those.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct IdRanges(Vec<(Hex, Hex)>);

impl IdRanges {
    fn add(&mut self, id: &Hex) {
        let is_crowded = self.0.len() >= MAX_RANGES;
        match self.0.iter_mut().find(|(low, high)| low[..16] == id[..16] || (*low..=*high).contains(id)) {
            Some((_, high)) if id > high => *high = *id,
            Some((low, _)) => *low = *id.min(low),
            None if is_crowded => self.0 = vec![([0; 32], [u8::MAX; 32])],
            None => self.0.push((*id, *id)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, id: MessageId) -> bool {
        let id = id.hex();
        self.0.iter().any(|(low, high)| (low..=high).contains(&&id))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|own| other.0.iter().any(|other| own.0 <= other.1 && other.0 <= own.1))
    }
}

impl FromIterator<MessageId> for IdRanges {
    fn from_iter<I: IntoIterator<Item = MessageId>>(ids: I) -> Self {
        let mut ranges = Self::default();
        for id in ids {
            ranges.add(&id.hex());
        }
        ranges
    }
}

/// A summary of about a megabyte of whole lines of one file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Block {
    pub span: Range<u64>,
    /// The times of its earliest and its latest message, in microseconds.
    pub times: Option<(i64, i64)>,
    /// The ids of its messages and of its originals.
    pub messages: IdRanges,
    /// The messages that its own are replays of.
    pub replayed: IdRanges,
    /// The messages that its attempts are about.
    pub attempts: IdRanges,
    /// Whether any of those attempts ended in anything but delivery.
    pub has_undelivered: bool,
    /// Whether any payload is in base64.
    pub has_binary: bool,
}

/// Builds the index of a file from its lines, in order.
#[derive(Default)]
pub(crate) struct Indexer {
    pub finished: Vec<Block>,
    current: Block,
    /// The last message's time, as it was written. A request's messages share one.
    last_time: Vec<u8>,
}

impl Indexer {
    /// Takes the blocks that an index has of a log, and reads on to the log's last whole line.
    pub fn of(mut log: &File, index: &Path) -> io::Result<Self> {
        let length = log.metadata()?.len();
        let cached = std::fs::read(index).unwrap_or_default();
        let mut indexer = Self::default();
        let mut rest = cached.strip_prefix(INDEX_START).unwrap_or_default();
        while let Ok((block, after)) = postcard::take_from_bytes::<Block>(rest)
            && block.span.start == indexer.end()
            && (block.span.start + 1..=length).contains(&block.span.end)
        {
            indexer.current.span = block.span.end..block.span.end;
            rest = after;
            indexer.finished.push(block);
        }
        log.seek(SeekFrom::Start(indexer.end()))?;
        let mut unread = BufReader::with_capacity(1 << 16, log.take(length - indexer.end()));
        let mut line = Vec::new();
        while unread.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            indexer.add(&line);
            line.clear();
        }
        Ok(indexer)
    }

    /// The offset of the first byte that is not indexed yet.
    pub fn end(&self) -> u64 {
        self.current.span.end
    }

    /// Indexes whole lines.
    pub fn add(&mut self, lines: &[u8]) {
        let has_binary = BINARY.find(lines).is_some();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines) {
            let line = &lines[std::mem::replace(&mut start, end + 1)..=end];
            // A line that a crash cut short is not indexed, and a search skips it too.
            _ = if line.starts_with(MESSAGE_START.as_bytes()) {
                self.add_message(line)
            } else if line.starts_with(ORIGINAL_START.as_bytes()) {
                self.add_id(line).map(drop)
            } else {
                self.add_attempt(line)
            };
            self.current.has_binary |= has_binary;
            self.current.span.end += line.len() as u64;
            if self.current.span.end - self.current.span.start >= BLOCK_BYTES {
                self.finish_block();
            }
        }
    }

    /// All of the file's blocks, with the last one that is not full.
    pub fn into_blocks(mut self) -> Vec<Block> {
        self.finish_block();
        self.finished
    }

    pub fn finish_block(&mut self) {
        let next = Block { span: self.end()..self.end(), ..Block::default() };
        let block = std::mem::replace(&mut self.current, next);
        if !block.span.is_empty() {
            self.finished.push(block);
        }
        self.last_time.clear();
    }

    /// Adds a line's own id, and gives what follows that.
    fn add_id<'a>(&mut self, line: &'a [u8]) -> Option<&'a [u8]> {
        let (id, rest) = split_at_id(line)?;
        self.current.messages.add(id);
        rest.get(1..)
    }

    fn add_message(&mut self, line: &[u8]) -> Option<()> {
        if let Some(replayed) = self.add_id(line)?.strip_prefix(REPLAY_OF.as_bytes()) {
            self.current.replayed.add(replayed.first_chunk()?);
        }
        let from_time = line.get(TIME_AT..)?;
        let written = &from_time[..memchr::memchr(b'"', from_time)?];
        if written != self.last_time {
            let time = str::from_utf8(written).ok()?.parse::<Timestamp>().ok()?.as_microsecond();
            let (earliest, latest) = self.current.times.unwrap_or((time, time));
            self.current.times = Some((earliest.min(time), latest.max(time)));
            self.last_time = written.into();
        }
        Some(())
    }

    fn add_attempt(&mut self, line: &[u8]) -> Option<()> {
        #[derive(Deserialize)]
        struct Attempt {
            outcome: Fate,
            ids: IdRuns,
        }
        if !line.starts_with(ATTEMPT_START.as_bytes()) {
            return None;
        }
        let Attempt { outcome, ids } = serde_json::from_slice(line).ok()?;
        self.current.has_undelivered |= outcome != Fate::Delivered;
        for IdRun(first, count) in ids.0 {
            let last = MessageId(first.0.saturating_add(count.saturating_sub(1).into()));
            self.current.attempts.add(&first.hex());
            self.current.attempts.add(&last.hex());
        }
        Some(())
    }

    /// Takes the finished blocks, encoded for the index file.
    pub fn take_records(&mut self) -> Vec<u8> {
        self.finished.drain(..).flat_map(|block| postcard::to_stdvec(&block).unwrap_or_default()).collect()
    }
}
