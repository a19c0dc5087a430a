//! Finds messages across all logs and their copies, and joins each with its attempts. It reads only the blocks that
//! the index cannot rule out, and holds a few at a time.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;

use memchr::memmem::Finder;
use towline_store::IdRun;
use towline_transports::Fate;

use super::index::{BINARY, Block, Indexer, Ranges};
use super::stretch::Stretch;
use super::{Entry, Filter, Folders, MESSAGE_START, MessageStatus, REFUSALS, files};

const CACHED_STRETCHES: usize = 4;

/// A file's serial, and an offset in it.
type Place = (u64, u64);

/// How far each log reached at an earlier search.
#[derive(Debug, Default)]
pub struct Cursor(HashMap<String, Place>);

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
    /// Each with its file's serial.
    blocks: Vec<(u64, Block)>,
    /// Whether each has the wanted text in an attempt, once that is known.
    mentions: Vec<Option<bool>>,
    /// What lies before this was there at the earlier search.
    seen: Place,
    /// The blocks that have yet to be searched, and the matches that have yet to be given, both in their order.
    due: VecDeque<usize>,
    matches: VecDeque<Entry>,
}

struct Search<'a> {
    folders: &'a Folders,
    filter: &'a Filter,
    needles: Vec<Finder<'static>>,
    cache: VecDeque<((String, usize), Rc<Stretch>)>,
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

    let (mut search, is_reversed) = (Search::new(folders, filter), matches!(order, Order::NewestFirst));
    while let Some((_, log)) =
        logs.iter_mut().filter_map(|log| Some((log.turn(is_reversed)?, log))).min_by_key(|(turn, _)| *turn)
    {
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

impl Log {
    fn open(folders: &Folders, files: &[(String, u64)], filter: &Filter, order: Order) -> io::Result<Self> {
        let (name, mut blocks) = (files[0].0.clone(), Vec::new());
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
            MessageStatus::Refused => self.name == REFUSALS,
            MessageStatus::Queued | MessageStatus::Filtered | MessageStatus::Ended(Fate::Delivered) => true,
            _ => self.about(messages).any(|other| self.blocks[other].1.has_trouble),
        };
        filter.since.is_none_or(|since| since.as_microsecond() <= *latest)
            && filter.until.is_none_or(|until| until.as_microsecond() >= *earliest)
            && filter.id.is_none_or(|id| messages.covers(id))
            && (is_new(block)
                || self.blocks[first_new..].iter().any(|(_, other)| other.attempts.meets(messages)))
            && filter.status.is_none_or(has_status)
    }

    /// The blocks that may have attempts at these messages.
    fn about(&self, messages: &Ranges) -> impl Iterator<Item = usize> {
        (0..self.blocks.len()).filter(|block| self.blocks[*block].1.attempts.meets(messages))
    }

    /// The log with the lowest goes next.
    fn turn(&self, is_reversed: bool) -> Option<i64> {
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

    fn read(&mut self, log: &Log, number: usize) -> io::Result<Rc<Stretch>> {
        let (key, (serial, block)) = ((log.name.clone(), number), &log.blocks[number]);
        let stretch =
            match self.cache.iter().position(|(other, _)| *other == key).and_then(|at| self.cache.remove(at))
            {
                Some((_, stretch)) => stretch,
                None => {
                    self.cache.truncate(CACHED_STRETCHES - 1);
                    // Text in another encoding shows only once it is decoded.
                    let binary = (block.has_binary && self.filter.grep.is_some()).then_some(&*BINARY);
                    let needles = Vec::from_iter(self.needles.iter().chain(binary));
                    Rc::new(Stretch::read(
                        self.folders.open(&files::name(&log.name, *serial))?,
                        &block.span,
                        &needles,
                    )?)
                }
            };
        self.cache.push_front((key, stretch.clone()));
        Ok(stretch)
    }

    /// Whether only the lines with a needle in them can match.
    fn hits_suffice(&mut self, log: &mut Log, block: usize) -> io::Result<bool> {
        if self.needles.is_empty() || self.filter.id.is_some() {
            return Ok(self.filter.id.is_some());
        }
        for other in Vec::from_iter(log.about(&log.blocks[block].1.messages)) {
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
        let (stretch, only_hits) = (self.read(log, block)?, self.hits_suffice(log, block)?);
        let is_seen = |block: usize, offset: usize| {
            (log.blocks[block].0, log.blocks[block].1.span.start + offset as u64) < log.seen
        };

        // Each has the status that it had at the earlier search, if it was there.
        let mut entries: Vec<(Entry, Option<MessageStatus>)> = Vec::new();
        for (offset, line) in stretch.lines(only_hits) {
            if line.starts_with(MESSAGE_START.as_bytes())
                && let Ok(mut entry) = serde_json::from_slice::<Entry>(line)
                && self.filter.admits(&entry)
            {
                entry.decode(self.filter.encoding);
                entry.transport.extend((log.name != REFUSALS).then_some(log.name.as_str()));
                let status = is_seen(block, offset).then_some(entry.status);
                entries.push((entry, status));
            }
        }

        let mut by_id = Vec::from_iter(entries.iter().enumerate().map(|(at, (entry, _))| (entry.id, at)));
        by_id.sort_unstable();
        for other in log.about(&by_id.iter().map(|(id, _)| *id).collect()) {
            for batch in self.read(log, other)?.attempts() {
                for IdRun(first, count) in &batch.ids.0 {
                    let from_first = by_id[by_id.partition_point(|(id, _)| id < first)..].iter();
                    for (_, at) in from_first.take_while(|(id, _)| id.0 - first.0 < (*count).into()) {
                        let (entry, earlier) = &mut entries[*at];
                        entry.add_attempt(&batch.attempt);
                        *earlier = earlier
                            .map(|status| if is_seen(other, batch.offset) { entry.status } else { status });
                    }
                }
            }
        }
        entries.retain(|(entry, earlier)| *earlier != Some(entry.status) && self.filter.matches(entry));
        Ok(entries.into_iter().map(|(entry, _)| entry).collect())
    }
}
