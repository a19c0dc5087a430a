//! Finds messages across all logs and their copies, and joins each with its attempts. It reads only the blocks that
//! the index cannot rule out, and holds a few at a time.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;

use memchr::memmem::Finder;
use towline_message::IdRun;

use crate::block::BlockText;
use crate::index::{BINARY, Block, IdRanges, Indexer};
use crate::{Entry, Fate, Filter, Folders, MESSAGE_START, MessageStatus, REJECTIONS, files};

const CACHED_BLOCKS: usize = 4;

/// A file's serial, and an offset in it.
type Position = (u64, u64);

/// How far each log reached at an earlier search.
#[derive(Debug, Default)]
pub struct Cursor(HashMap<String, Position>);

/// In which order messages are given.
#[derive(Clone, Copy)]
pub enum Order<'a> {
    /// From the oldest.
    OldestFirst,
    /// From the newest.
    NewestFirst,
    /// From the oldest, and only those that are new since then, or have another status.
    ChangedSince(&'a Cursor),
}

/// One transport's files.
struct Log {
    name: String,
    /// The blocks of all its files, each with its file's serial.
    blocks: Vec<(u64, Block)>,
    /// Whether each block has the wanted text in an attempt, once that is known.
    mentions: Vec<Option<bool>>,
    /// What lies before this was there at the earlier search.
    seen: Position,
    /// The blocks that have yet to be searched, in the search's order.
    due: VecDeque<usize>,
    /// The matches that have yet to be given, in the search's order.
    matches: VecDeque<Entry>,
}

struct Search<'a> {
    folders: &'a Folders,
    filter: &'a Filter,
    needles: Vec<Finder<'static>>,
    cache: VecDeque<((String, usize), Rc<BlockText>)>,
}

/// Gives `visit` each matching message that is in the logs as they are now, until it has had enough.
pub fn search(
    folders: &Folders,
    filter: &Filter,
    order: Order,
    mut visit: impl FnMut(Entry) -> io::Result<ControlFlow<()>>,
) -> io::Result<Cursor> {
    let mut names = BTreeSet::from_iter(files::list(&folders.live)?);
    names.extend(files::list(&folders.staging)?);
    names.retain(|(name, _)| filter.transport.as_ref().is_none_or(|wanted| wanted == name));
    let names = Vec::from_iter(names);
    let logs = names.chunk_by(|a, b| a.0 == b.0).map(|files| Log::open(folders, files, filter, order));
    let mut logs = logs.collect::<io::Result<Vec<_>>>()?;

    let mut search = Search::new(folders, filter);
    let is_reversed = matches!(order, Order::NewestFirst);
    while let Some(log) = next_log(&mut logs, is_reversed) {
        if let Some(entry) = log.matches.pop_front() {
            if visit(entry)?.is_break() {
                break;
            }
        } else if let Some(block) = log.due.pop_front() {
            let matches = search.matches(log, block)?.into_iter();
            log.matches = if is_reversed { matches.rev().collect() } else { matches.collect() };
        }
    }
    let end =
        |log: Log| (log.name, log.blocks.last().map_or((0, 0), |(serial, block)| (*serial, block.span.end)));
    Ok(Cursor(logs.into_iter().map(end).collect()))
}

/// The log whose next match or block comes first in time, unless all are finished.
fn next_log(logs: &mut [Log], is_reversed: bool) -> Option<&mut Log> {
    let unfinished = logs.iter_mut().filter_map(|log| Some((log.sort_key(is_reversed)?, log)));
    unfinished.min_by_key(|(key, _)| *key).map(|(_, log)| log)
}

impl Log {
    fn open(folders: &Folders, files: &[(String, u64)], filter: &Filter, order: Order) -> io::Result<Self> {
        let name = files[0].0.clone();
        let mut blocks = Vec::new();
        for (_, serial) in files {
            let file_name = files::name(&name, *serial);
            let Some(file) = folders.open(&file_name)? else { continue };
            if files::is_newer(&file) {
                return Err(io::Error::other(format!(
                    "{file_name} has a newer format than this program; upgrade Towline"
                )));
            }
            let mut indexer = Indexer::of(&file, &folders.indexes.join(&file_name))?;
            indexer.finish_block();
            blocks.extend(indexer.finished.into_iter().map(|block| (*serial, block)));
        }
        let seen = if let Order::ChangedSince(cursor) = order {
            cursor.0.get(&name).copied().unwrap_or_default()
        } else {
            (0, 0)
        };
        let mut log = Self {
            name,
            mentions: vec![None; blocks.len()],
            blocks,
            seen,
            due: VecDeque::new(),
            matches: VecDeque::new(),
        };
        let due = (0..log.blocks.len()).filter(|block| log.could_match(*block, filter));
        log.due = if let Order::NewestFirst = order { due.rev().collect() } else { due.collect() };
        Ok(log)
    }

    fn could_match(&self, block: usize, filter: &Filter) -> bool {
        let Block { times: Some((earliest, latest)), messages, .. } = &self.blocks[block].1 else {
            return false;
        };
        let is_new = |block: usize| (self.blocks[block].0, self.blocks[block].1.span.end) > self.seen;
        let first_new = self.blocks.partition_point(|(serial, block)| (*serial, block.span.end) <= self.seen);
        let has_status = |status| match status {
            MessageStatus::Refused => self.name == REJECTIONS,
            MessageStatus::Queued | MessageStatus::Filtered | MessageStatus::Ended(Fate::Delivered) => true,
            _ => self.blocks_with_attempts_at(messages).any(|other| self.blocks[other].1.has_undelivered),
        };
        filter.since.is_none_or(|since| since.as_microsecond() <= *latest)
            && filter.until.is_none_or(|until| until.as_microsecond() >= *earliest)
            && filter.id.is_none_or(|id| messages.covers(id))
            && (is_new(block)
                || self.blocks[first_new..].iter().any(|(_, other)| other.attempts.overlaps(messages)))
            && filter.status.is_none_or(has_status)
    }

    /// The blocks that may have attempts at these messages.
    fn blocks_with_attempts_at(&self, messages: &IdRanges) -> impl Iterator<Item = usize> {
        (0..self.blocks.len()).filter(|block| self.blocks[*block].1.attempts.overlaps(messages))
    }

    /// The time of the next match or block, negated if the newest come first.
    fn sort_key(&self, is_reversed: bool) -> Option<i64> {
        let (earliest, latest) = match self.matches.front() {
            Some(entry) => (entry.time.as_microsecond(), entry.time.as_microsecond()),
            None => self.blocks[*self.due.front()?].1.times?,
        };
        Some(if is_reversed { -latest } else { earliest })
    }
}

impl<'a> Search<'a> {
    fn new(folders: &'a Folders, filter: &'a Filter) -> Self {
        // An input stands in the log as it came, and other text as a JSON string.
        let quoted = filter.grep.as_deref().map(|text| serde_json::Value::from(text).to_string());
        let texts: BTreeSet<String> = match filter.id {
            Some(id) => [format!(r#""id":"{id}""#)].into(),
            None => {
                filter.grep.iter().cloned().chain(quoted.map(|text| text[1..text.len() - 1].into())).collect()
            }
        };
        Self {
            folders,
            filter,
            needles: texts.iter().map(|text| Finder::new(text).into_owned()).collect(),
            cache: VecDeque::new(),
        }
    }

    fn read(&mut self, log: &Log, number: usize) -> io::Result<Rc<BlockText>> {
        let key = (log.name.clone(), number);
        let (serial, block) = &log.blocks[number];
        let position = self.cache.iter().position(|(other, _)| *other == key);
        let text = match position.and_then(|at| self.cache.remove(at)) {
            Some((_, text)) => text,
            None => {
                self.cache.truncate(CACHED_BLOCKS - 1);
                // Text in another encoding shows only once it is decoded.
                let binary = (block.has_binary && self.filter.grep.is_some()).then_some(&*BINARY);
                let needles = Vec::from_iter(self.needles.iter().chain(binary));
                let file = self.folders.open(&files::name(&log.name, *serial))?;
                Rc::new(BlockText::read(file, &block.span, &needles)?)
            }
        };
        self.cache.push_front((key, text.clone()));
        Ok(text)
    }

    /// Whether only the lines with a needle in them can match.
    fn hits_suffice(&mut self, log: &mut Log, block: usize) -> io::Result<bool> {
        if self.needles.is_empty() || self.filter.id.is_some() {
            return Ok(self.filter.id.is_some());
        }
        for other in Vec::from_iter(log.blocks_with_attempts_at(&log.blocks[block].1.messages)) {
            if log.mentions[other].is_none() {
                log.mentions[other] = Some(self.read(log, other)?.has_hit_in_an_attempt());
            }
            if log.mentions[other] == Some(true) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn matches(&mut self, log: &mut Log, block: usize) -> io::Result<Vec<Entry>> {
        let text = self.read(log, block)?;
        let only_hits = self.hits_suffice(log, block)?;
        let is_seen = |block: usize, offset: usize| {
            (log.blocks[block].0, log.blocks[block].1.span.start + offset as u64) < log.seen
        };

        // Each entry is paired with the status that it had at the earlier search, if it was there.
        let mut entries: Vec<(Entry, Option<MessageStatus>)> = Vec::new();
        for (offset, line) in text.lines(only_hits) {
            if line.starts_with(MESSAGE_START.as_bytes())
                && let Ok(mut entry) = serde_json::from_slice::<Entry>(line)
                && self.filter.admits(&entry)
            {
                entry.decode(self.filter.encoding);
                if log.name != REJECTIONS {
                    entry.transport.push_str(&log.name);
                }
                let status = is_seen(block, offset).then_some(entry.status);
                entries.push((entry, status));
            }
        }

        let mut by_id = Vec::from_iter(entries.iter().enumerate().map(|(at, (entry, _))| (entry.id, at)));
        by_id.sort_unstable();
        for other in log.blocks_with_attempts_at(&by_id.iter().map(|(id, _)| *id).collect()) {
            for batch in self.read(log, other)?.attempts() {
                for IdRun(first, count) in &batch.ids.0 {
                    let from_first = by_id[by_id.partition_point(|(id, _)| id < first)..].iter();
                    for (_, at) in from_first.take_while(|(id, _)| id.0 - first.0 < (*count).into()) {
                        let (entry, earlier) = &mut entries[*at];
                        entry.add_attempt(&batch.attempt);
                        if earlier.is_some() && is_seen(other, batch.offset) {
                            *earlier = Some(entry.status);
                        }
                    }
                }
            }
        }
        entries.retain(|(entry, earlier)| *earlier != Some(entry.status) && self.filter.matches(entry));
        Ok(entries.into_iter().map(|(entry, _)| entry).collect())
    }
}
