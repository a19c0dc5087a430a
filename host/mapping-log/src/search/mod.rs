//! Finds messages across all logs, their archives and their copies, and joins each with its attempts. It reads only the
//! blocks that the index cannot rule out, and holds a few at a time.

mod block;
mod blocks;
mod cursor;
mod field;
mod filter;
mod needles;
mod originals;
mod query;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Instant;

use jiff::Timestamp;
use towline_message::{IdRun, MessageId};

use self::block::BlockText;
use self::blocks::{Blocks, LogBlock};
use self::cursor::Position;
pub use self::cursor::{BadCursor, Cursor};
pub use self::field::InputPath;
pub use self::filter::Filter;
use self::needles::Needles;
pub use self::originals::Originals;
pub use self::query::{BadQuery, BadTime, Query, parse_time};
use crate::{Entry, Fate, Folders, MESSAGE_START, MessageStatus, REJECTIONS};

const CACHED_BLOCKS: usize = 4;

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

/// How far a search has got.
pub struct Searched {
    /// Where the logs ended.
    pub end: Cursor,
    /// Set if it stopped early. As [`Filter::before`], this makes a search from the newest go on, with the entry that
    /// was turned down.
    pub rest: Option<Cursor>,
}

/// One log, and how far the search has got in it.
struct Log {
    blocks: Blocks,
    /// Whether each block has the wanted text in an attempt, once that is known.
    mentions: Vec<Option<bool>>,
    /// What lies before this was there at the earlier search.
    seen: Position,
    /// What lies from here on is not wanted.
    before: Position,
    /// The blocks that have yet to be searched, in the search's order.
    due: VecDeque<usize>,
    /// The matches that have yet to be given, in the search's order.
    matches: VecDeque<Match>,
}

struct Match {
    entry: Entry,
    position: Position,
    /// The status that it had at the earlier search, if it was there.
    earlier_status: Option<MessageStatus>,
}

struct Search<'a> {
    folders: &'a Folders,
    filter: &'a Filter,
    needles: Needles,
    cache: VecDeque<((String, usize), Rc<BlockText>)>,
}

/// Gives `visit` each matching message that is in the logs as they are now, until it turns one down.
pub fn search(
    folders: &Folders,
    filter: &Filter,
    order: Order,
    mut visit: impl FnMut(Entry) -> io::Result<ControlFlow<()>>,
) -> io::Result<Searched> {
    let logs = Blocks::of_each(folders, filter)?.into_iter().map(|blocks| Log::new(blocks, filter, order));
    let mut logs = Vec::from_iter(logs);
    let mut search = Search { folders, filter, needles: Needles::of(filter), cache: VecDeque::new() };
    let is_reversed = matches!(order, Order::NewestFirst);
    let mut turned_down = None;
    while let Some(log) = next_log(&mut logs, is_reversed) {
        if let Some(Match { entry, position, .. }) = log.matches.pop_front() {
            if visit(entry)?.is_break() {
                turned_down = Some((log.blocks.name.clone(), (position.0, position.1 + 1)));
                break;
            }
        } else if !search.cache.is_empty()
            && filter.deadline.is_some_and(|deadline| deadline < Instant::now())
        {
            break;
        } else if let Some(block) = log.due.pop_front() {
            let matches = search.matches(log, block)?.into_iter();
            log.matches = if is_reversed { matches.rev().collect() } else { matches.collect() };
        }
    }
    let ends = logs.iter().filter_map(|log| Some((log.blocks.name.clone(), log.blocks.all.last()?.end())));
    let mut rest =
        Cursor(logs.iter().filter_map(|log| Some((log.blocks.name.clone(), log.rest()?))).collect());
    rest.0.extend(turned_down);
    Ok(Searched { end: Cursor(ends.collect()), rest: (!rest.0.is_empty()).then_some(rest) })
}

/// The time of a log's oldest message, if the log has had older files.
pub fn kept_since(folders: &Folders, transport: &str) -> io::Result<Option<Timestamp>> {
    let mut oldest = None;
    if folders.list()?.iter().find(|(name, _)| name == transport).is_some_and(|(_, serial)| *serial > 1) {
        let filter = Filter { transport: Some(transport.into()), ..Filter::default() };
        search(folders, &filter, Order::OldestFirst, |entry| {
            oldest = Some(entry.time);
            Ok(ControlFlow::Break(()))
        })?;
    }
    Ok(oldest)
}

/// The map of each of these messages that the logs know. A ready payload has none.
pub fn maps_of(
    folders: &Folders,
    ids: &HashSet<MessageId>,
) -> io::Result<HashMap<MessageId, Option<Rc<str>>>> {
    let filter = Filter { among: Some(ids.iter().copied().collect()), ..Filter::default() };
    let mut names: HashMap<String, Rc<str>> = HashMap::new();
    let mut maps = HashMap::new();
    search(folders, &filter, Order::OldestFirst, |Entry { id, map, .. }| {
        if ids.contains(&id) {
            let map = map.map(|map| names.entry(map).or_insert_with_key(|name| name.as_str().into()).clone());
            // A message that has moved to another queue is in that queue's log too, with no map.
            let known: &mut Option<Rc<str>> = maps.entry(id).or_default();
            *known = known.take().or(map);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(maps)
}

/// The log whose next match or block comes first in time, unless all are finished.
fn next_log(logs: &mut [Log], is_reversed: bool) -> Option<&mut Log> {
    let unfinished = logs.iter_mut().filter_map(|log| Some((log.sort_key(is_reversed)?, log)));
    unfinished.min_by_key(|(key, _)| *key).map(|(_, log)| log)
}

impl Log {
    fn new(blocks: Blocks, filter: &Filter, order: Order) -> Self {
        let seen = if let Order::ChangedSince(cursor) = order { cursor.of(&blocks.name) } else { (0, 0) };
        let before = filter.before.as_ref().map_or((u64::MAX, 0), |cursor| cursor.of(&blocks.name));
        let all = &blocks.all;
        let first_new = all.partition_point(|block| block.end() <= seen);
        let undelivered = Vec::from_iter(all.iter().filter(|block| block.index.has_undelivered));
        let could_match = |number: &usize| {
            let block = &all[*number];
            let has_attempts = |other: &LogBlock| other.index.attempts.overlaps(&block.index.messages);
            let has_status = |status| match status {
                MessageStatus::Refused => blocks.name == REJECTIONS,
                MessageStatus::Queued | MessageStatus::Filtered | MessageStatus::Ended(Fate::Delivered) => {
                    true
                }
                _ => undelivered.iter().copied().any(has_attempts),
            };
            block.may_have_fields
                && block.start() < before
                && filter.admits_block(&block.index)
                && (*number >= first_new || all[first_new..].iter().any(has_attempts))
                && filter.status.is_none_or(has_status)
        };
        let due = (0..all.len()).filter(could_match);
        let due = if let Order::NewestFirst = order { due.rev().collect() } else { due.collect() };
        Self { mentions: vec![None; all.len()], blocks, seen, before, due, matches: VecDeque::new() }
    }

    /// The time of the next match or block, negated if the newest come first.
    fn sort_key(&self, is_reversed: bool) -> Option<i64> {
        let (earliest, latest) = match self.matches.front() {
            Some(Match { entry, .. }) => (entry.time.as_microsecond(), entry.time.as_microsecond()),
            None => self.blocks.all[*self.due.front()?].index.times?,
        };
        Some(if is_reversed { -latest } else { earliest })
    }

    /// The position before which a search from the newest has yet to look, unless it is finished.
    fn rest(&self) -> Option<Position> {
        match self.matches.front() {
            Some(Match { position: (serial, offset), .. }) => Some((*serial, offset + 1)),
            None => Some(self.blocks.all[*self.due.front()?].end().min(self.before)),
        }
    }
}

impl Search<'_> {
    fn read(&mut self, blocks: &Blocks, number: usize) -> io::Result<Rc<BlockText>> {
        let key = (blocks.name.clone(), number);
        let position = self.cache.iter().position(|(other, _)| *other == key);
        let text = match position.and_then(|at| self.cache.remove(at)) {
            Some((_, text)) => text,
            None => {
                self.cache.truncate(CACHED_BLOCKS - 1);
                let bytes = blocks.read(self.folders, number)?;
                Rc::new(BlockText::new(bytes, &self.needles, blocks.all[number].index.has_binary))
            }
        };
        self.cache.push_front((key, text.clone()));
        Ok(text)
    }

    /// Whether only the lines with a needle in them can match.
    fn hits_suffice(&mut self, log: &mut Log, block: usize) -> io::Result<bool> {
        if self.needles.is_empty() || !self.needles.are_for_grep {
            return Ok(!self.needles.is_empty());
        }
        for other in log.blocks.with_attempts_at(&log.blocks.all[block].index.messages) {
            if log.mentions[other].is_none() {
                log.mentions[other] = Some(self.read(&log.blocks, other)?.has_hit_in_an_attempt());
            }
            if log.mentions[other] == Some(true) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn matches(&mut self, log: &mut Log, block: usize) -> io::Result<Vec<Match>> {
        let text = self.read(&log.blocks, block)?;
        let only_hits = self.hits_suffice(log, block)?;
        let (serial, start) = log.blocks.all[block].start();
        let lines = text.lines(only_hits);
        let mut matches = Vec::with_capacity(lines.len());
        for (offset, line) in lines {
            let position = (serial, start + offset as u64);
            if position < log.before
                && line.starts_with(MESSAGE_START.as_bytes())
                // Checking the whole line is quicker than letting the parser check each string.
                && let Ok(line) = str::from_utf8(line)
                && let Ok(mut entry) = serde_json::from_str::<Entry>(line)
                && self.filter.admits(&entry)
            {
                entry.decode(self.filter.encoding);
                if log.blocks.name != REJECTIONS {
                    entry.transport.push_str(&log.blocks.name);
                }
                let earlier_status = (position < log.seen).then_some(entry.status);
                matches.push(Match { entry, position, earlier_status });
            }
        }
        if !matches.is_empty() {
            self.add_attempts(log, &mut matches)?;
        }
        matches.retain(|each| {
            each.earlier_status != Some(each.entry.status) && self.filter.matches(&each.entry)
        });
        Ok(matches)
    }

    fn add_attempts(&mut self, log: &Log, matches: &mut [Match]) -> io::Result<()> {
        let mut by_id = Vec::from_iter(matches.iter().enumerate().map(|(at, each)| (each.entry.id, at)));
        by_id.sort_unstable();
        for block in log.blocks.with_attempts_at(&by_id.iter().map(|(id, _)| *id).collect()) {
            let (serial, start) = log.blocks.all[block].start();
            for batch in self.read(&log.blocks, block)?.attempts() {
                let was_seen = (serial, start + batch.offset as u64) < log.seen;
                for IdRun(first, count) in &batch.ids.0 {
                    let from_first = by_id[by_id.partition_point(|(id, _)| id < first)..].iter();
                    for (_, at) in from_first.take_while(|(id, _)| id.0 - first.0 < (*count).into()) {
                        let Match { entry, earlier_status, .. } = &mut matches[*at];
                        entry.add_attempt(&batch.attempt);
                        if earlier_status.is_some() && was_seen {
                            *earlier_status = Some(entry.status);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
