//! Finds the parts of an original in a log, and puts them together.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::ops::Range;

use memchr::memmem::Finder;
use towline_message::MessageId;

use super::Filter;
use super::block::lines_with;
use super::blocks::Blocks;
use crate::index::{Hex, split_at_id};
use crate::original::OriginalLine;
use crate::{Folders, ORIGINAL_START, Original};

const CACHED_BLOCKS: usize = 4;

/// Reads originals from a node's logs, as those were when each log was first asked for one.
pub struct Originals {
    folders: Folders,
    logs: HashMap<String, Log>,
}

struct Log {
    blocks: Blocks,
    /// The latest blocks that were read, since neighbouring messages have neighbouring originals.
    cache: VecDeque<CachedBlock>,
}

struct CachedBlock {
    number: usize,
    bytes: Vec<u8>,
    lines: HashMap<Hex, Vec<Range<usize>>>,
}

impl Originals {
    /// A reader of the logs in these folders.
    pub fn new(folders: Folders) -> Self {
        Self { folders, logs: HashMap::new() }
    }

    /// Writes an original's bytes to `out`. Gives `None`, perhaps after some of them, unless the log has all of it.
    pub fn read(
        &mut self,
        transport: &str,
        id: MessageId,
        out: &mut impl Write,
    ) -> io::Result<Option<Original>> {
        if !self.logs.contains_key(transport) {
            let filter = Filter { transport: Some(transport.into()), ..Filter::default() };
            let logs = Blocks::of_each(&self.folders, &filter)?.into_iter();
            self.logs.extend(logs.map(|blocks| (transport.into(), Log { blocks, cache: VecDeque::new() })));
        }
        let Some(log) = self.logs.get_mut(transport) else { return Ok(None) };
        let hex = id.hex();
        let is_start = |block: &&CachedBlock| block.parts(&hex).any(|part| part.offset == 0);
        let first = log.cache.iter().find(is_start).map_or(0, |block| block.number);
        let mut length = 0;
        for number in first..log.blocks.all.len() {
            if !log.blocks.all[number].index.messages.covers(id) {
                continue;
            }
            for part in log.block(&self.folders, number)?.parts(&hex) {
                let Some(bytes) = part.bytes().filter(|_| part.offset == length) else { return Ok(None) };
                out.write_all(&bytes)?;
                length += bytes.len() as u64;
                if length == part.original.size {
                    return Ok(Some(part.original.into_owned()));
                }
            }
        }
        Ok(None)
    }
}

impl Log {
    fn block(&mut self, folders: &Folders, number: usize) -> io::Result<&CachedBlock> {
        if let Some(at) = self.cache.iter().position(|block| block.number == number) {
            return Ok(&self.cache[at]);
        }
        let bytes = self.blocks.read(folders, number)?;
        let mut lines: HashMap<Hex, Vec<_>> = HashMap::new();
        for line in lines_with(&bytes, &Finder::new(ORIGINAL_START)) {
            if let Some((id, _)) = split_at_id(&bytes[line.clone()]) {
                lines.entry(*id).or_default().push(line);
            }
        }
        self.cache.truncate(CACHED_BLOCKS - 1);
        self.cache.push_front(CachedBlock { number, bytes, lines });
        Ok(&self.cache[0])
    }
}

impl CachedBlock {
    fn parts(&self, id: &Hex) -> impl Iterator<Item = OriginalLine<'static>> + use<'_> {
        let lines = self.lines.get(id).into_iter().flatten().map(|line| &self.bytes[line.clone()]);
        lines
            .filter(|line| line.starts_with(ORIGINAL_START.as_bytes()))
            .filter_map(|line| serde_json::from_slice(line).ok())
    }
}
