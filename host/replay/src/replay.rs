//! Sends logged events again, each to the transport that logged it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use towline_connector::{MessageId, Rejection, RejectionKind};
use towline_mapping::Change;
use towline_mapping_log::{Attempt, Cursor, Fate, Filter, MessageStatus, kept_since};
use towline_pipeline::{Pipeline, Replayed};
use towline_store::{QueueId, Reason, Transaction};

use crate::history::{LoggedEvent, Replays, Version, find_replays};
use crate::remap::{Obstacle, Remapper, Reread};
use crate::replace::Finder;
use crate::retrace::for_each_retraced;

const CHUNK_BYTES: usize = 1 << 20;
const MAX_REASONS: usize = 10;

/// Replays take turns, so that each knows what the one before it has sent.
static TURN: Mutex<()> = Mutex::new(());

/// How the events that a filter has chosen are replayed.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Options {
    /// Send only those whose payloads would differ from the last ones that were made of them.
    pub changed: bool,
    /// Take their earlier messages off the queue, in the commit that adds the new ones.
    pub replace_queued: bool,
    /// Leave out those that today's map rejects, rather than stop.
    pub skip_errors: bool,
}

/// What a replay has done, or what a rehearsal has found that it would do.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// How many events went through their map again.
    pub replayed: u64,
    /// How many of those it filtered out.
    pub filtered: u64,
    /// How many of the replayed events had been delivered already, so that their destinations get them twice.
    pub delivered_before: u64,
    /// How many of the replayed events had become dead letters, which a replay leaves where they are.
    pub dead_lettered_before: u64,
    /// How many events were chosen for not having arrived, and left out since an earlier replay has made up for that.
    pub mended_before: u64,
    /// How many events were left out, since their payloads would be the same.
    pub unchanged: u64,
    /// How many of those have been purged, or have been lost from their queue.
    pub unchanged_and_lost: u64,
    /// How many filtered events were left out, since `on_change` has nothing in the period to compare them with.
    pub not_compared: u64,
    /// How many events of maps with `previous` or `on_change` are missing from the logs, within the period.
    pub missing: u64,
    /// Each log that no longer has the start of the period, with the time of its oldest message.
    pub logs_start: IndexMap<String, Timestamp>,
    /// How many earlier messages of the replayed events were taken off their queue.
    pub replaced: u64,
    /// How many earlier messages of those events were queued, and were not taken off.
    pub still_queued: u64,
    /// How many events had lost their original from the log, and had only the values that were read at the time.
    pub without_original: u64,
    /// How many events were left out, since the log lacks all or part of them.
    pub impossible: u64,
    /// How many events were left out for an error.
    pub skipped: u64,
    /// The first few that were left out in those two ways, and why.
    pub reasons: Vec<(MessageId, String)>,
}

/// Events for one map and one transport, which go in one commit.
#[derive(Default)]
struct Chunk {
    map: String,
    events: Vec<Replayed>,
    bytes: usize,
    /// Their earlier messages that are still queued.
    queued: HashSet<MessageId>,
}

struct Replay<'a> {
    pipeline: &'a Arc<Pipeline>,
    filter: &'a Filter,
    options: Options,
    is_rehearsal: bool,
    replays: &'a HashMap<MessageId, Replays>,
    /// The events with replays that have been taken, since each can match more than once.
    taken: HashSet<MessageId>,
    /// The transports whose logs have had a match.
    matched: HashSet<String>,
    /// For each transport, the chunk that is being filled.
    open: IndexMap<String, (Chunk, Finder)>,
    report: Report,
}

/// Replays the events that match, and gives where the logs ended. A rehearsal tries all of them out, and stores nothing.
/// This blocks, and must run on one of the runtime's blocking threads.
pub fn replay(
    pipeline: &Arc<Pipeline>,
    filter: &Filter,
    options: Options,
    is_rehearsal: bool,
) -> Result<(Report, Cursor), Rejection> {
    let _turn = (!is_rehearsal).then(|| TURN.lock());
    pipeline.logs().flush();
    let folders = pipeline.logs().folders();
    let routing = pipeline.routing();
    let replays = find_replays(folders, filter).map_err(Rejection::unavailable)?;
    let mut replay = Replay {
        pipeline,
        filter,
        options,
        is_rehearsal,
        matched: HashSet::new(),
        replays: &replays,
        taken: HashSet::new(),
        open: IndexMap::new(),
        report: Report::default(),
    };
    let add = |event: &LoggedEvent, remapper: &Remapper, read| {
        replay.add(event, remapper, read).map_err(io::Error::other)
    };
    let ended = for_each_retraced(folders, filter, &routing.converters, &replays, add)
        .map_err(|error| error.downcast().unwrap_or_else(Rejection::unavailable))
        .and_then(|end| (0..replay.open.len()).try_for_each(|index| replay.send(index)).map(|()| end));
    let progress = match replay.report.replayed {
        sent @ 1.. if !is_rehearsal => {
            format!("{sent} event(s) were replayed; with `--changed`, it leaves those out")
        }
        _ => "nothing was replayed".into(),
    };
    let end;
    (end, replay.report.missing) =
        ended.map_err(|rejection| Rejection { error: format!("{rejection}\n{progress}"), ..rejection })?;
    for transport in replay.matched.into_iter().filter(|_| filter.id.is_none()) {
        let start = kept_since(folders, &transport).map_err(Rejection::unavailable)?;
        replay
            .report
            .logs_start
            .extend(start.filter(|start| filter.since < Some(*start)).map(|start| (transport, start)));
    }
    Ok((replay.report, end))
}

impl Replay<'_> {
    fn add(
        &mut self,
        event: &LoggedEvent,
        remapper: &Remapper,
        read: Result<Reread, Obstacle>,
    ) -> Result<(), Rejection> {
        let root = event.root();
        if !self.is_meant(event) || (self.replays.contains_key(&root) && !self.taken.insert(root)) {
            return Ok(());
        }
        if !self.matched.contains(&event.first.transport) {
            self.matched.insert(event.first.transport.clone());
        }
        if self.replays.get(&root).is_some_and(|replays| self.is_mended_by(&replays.latest)) {
            self.report.mended_before += 1;
            return Ok(());
        }
        let obstacle = match read.and_then(|read| Ok(self.is_to_go(event, remapper, &read)?.then_some(read)))
        {
            Ok(Some(read)) => return self.push(event, read),
            Ok(None) => return Ok(()),
            Err(obstacle) => obstacle,
        };
        let id = event.first.id;
        match &obstacle {
            Obstacle::NotLogged => self.report.impossible += 1,
            Obstacle::Rejected(rejection) if rejection.kind == RejectionKind::Unavailable => {
                return Err(Rejection::unavailable(format!("message {id}: {rejection}")));
            }
            _ if self.options.skip_errors => self.report.skipped += 1,
            _ => {
                let problem = format!("message {id}: {obstacle}; `--skip-errors` leaves such events out");
                return Err(Rejection::new(RejectionKind::Invalid, problem));
            }
        }
        if self.report.reasons.len() < MAX_REASONS {
            self.report.reasons.push((id, obstacle.to_string()));
        }
        Ok(())
    }

    /// A replay stands for its first message, and a filtered event was not meant to be sent. So each goes only if the
    /// filter asks for it, or if a changed map might no longer filter it out.
    fn is_meant(&self, event: &LoggedEvent) -> bool {
        let entry = &event.first;
        let is_of_a_transport =
            entry.map.is_some() || self.pipeline.routing().routes.contains_key(&entry.transport);
        is_of_a_transport
            && (self.asks_by_name()
                || (entry.replay_of.is_none()
                    && (entry.status != MessageStatus::Filtered || self.options.changed)))
    }

    /// Whether the filter asks for messages that never arrived, and this replay has arrived or is on its way. The first
    /// message keeps its status for good, so without this each further run would send the event again.
    fn is_mended_by(&self, replay: &Version) -> bool {
        let asks_for_unsent = match self.filter.status {
            Some(MessageStatus::Ended(fate)) => fate != Fate::Delivered,
            status => status == Some(MessageStatus::Filtered),
        };
        asks_for_unsent && (replay.is_delivered || replay.is_queued)
    }

    fn asks_by_name(&self) -> bool {
        self.filter.id.is_some() || self.filter.status.is_some()
    }

    /// Tries an event out, says whether it is to be replayed, and counts it if not.
    fn is_to_go(
        &mut self,
        event: &LoggedEvent,
        remapper: &Remapper,
        read: &Reread,
    ) -> Result<bool, Obstacle> {
        let entry = &event.first;
        if !self.pipeline.routing().route(&entry.transport)?.stores {
            let problem = format!("transport {} has store and forward off", entry.transport);
            return Err(Rejection::new(RejectionKind::Invalid, problem).into());
        }
        self.report.without_original += u64::from(read.lacks_original);
        if read.change != Change::Passes && !self.asks_by_name() {
            self.report.not_compared += u64::from(read.change == Change::Unknown);
            self.report.unchanged += u64::from(read.change == Change::HeldBack);
            return Ok(false);
        } else if !(self.is_rehearsal || self.options.changed || self.options.skip_errors) {
            return Ok(true);
        }
        let latest = event.latest(self.replays);
        let payloads = remapper.payloads(entry, read, latest.id)?;
        // A queued message moves along with the changed ones before it, so that it does not overtake them.
        let must_move =
            self.options.replace_queued && self.open.contains_key(&entry.transport) && latest.is_queued;
        if self.options.changed && !must_move && *latest.payloads.ok_or(Obstacle::NotLogged)? == *payloads {
            self.report.unchanged += 1;
            self.report.unchanged_and_lost += u64::from(latest.is_lost);
            return Ok(false);
        }
        self.report.filtered += u64::from(self.is_rehearsal && payloads.is_empty());
        Ok(true)
    }

    fn push(&mut self, event: &LoggedEvent, read: Reread) -> Result<(), Rejection> {
        let entry = &event.first;
        let latest = event.latest(self.replays);
        self.report.delivered_before += u64::from(latest.is_delivered);
        self.report.dead_lettered_before += u64::from(latest.has_dead_letter);
        let open = self.open.entry(entry.transport.clone());
        let index = open.index();
        let finder = || Finder::new(self.pipeline.store().reader(), QueueId::of(&entry.transport));
        let (chunk, _) = open.or_insert_with(|| (Chunk::default(), finder()));
        if chunk.map != read.converter.name || chunk.bytes >= CHUNK_BYTES {
            self.send(index)?;
        }
        let (chunk, _) = &mut self.open[index];
        let previous = read.previous;
        chunk.map.clone_from(&read.converter.name);
        chunk.bytes += read.json.len() + previous.as_ref().map_or(0, Vec::len);
        chunk.queued.extend(event.queued());
        chunk.queued.extend(self.replays.get(&event.root()).iter().flat_map(|replays| &replays.queued));
        chunk.events.push(Replayed {
            lineage: entry.lineage(),
            time: entry.first_time.unwrap_or(entry.time),
            sequence: read.sequence,
            input: read.json,
            previous,
        });
        Ok(())
    }

    /// Commits the open chunk of the transport that has this index.
    fn send(&mut self, index: usize) -> Result<(), Rejection> {
        let Some((transport, (chunk, finder))) = self.open.get_index_mut(index) else { return Ok(()) };
        let Chunk { map, events, queued, .. } = std::mem::take(chunk);
        let (count, earlier) = (events.len() as u64, queued.len() as u64);
        let mut replaced = if self.options.replace_queued { earlier } else { 0 };
        if !self.is_rehearsal && count > 0 {
            let runtime = Handle::current();
            let commit = runtime.block_on(self.pipeline.prepare_replay(&map, transport, events))?;
            let filtered = commit.accepted.filtered;
            let wanted = if self.options.replace_queued { queued } else { HashSet::new() };
            let batches = finder.claim(wanted).map_err(Rejection::unavailable)?;
            let ids = Vec::from_iter(batches.iter().map(|batch| batch.ids()));
            replaced = batches.iter().map(|batch| batch.len() as u64).sum();
            let mut transaction = Transaction::default();
            for batch in batches {
                transaction.remove(batch, Reason::Purged);
            }
            runtime
                .block_on(self.pipeline.commit_now(commit, transaction))
                .map_err(Rejection::unavailable)?;
            for ids in &ids {
                let attempt = Attempt { ids, fate: Fate::Purged, detail: "replaced by a replay" };
                self.pipeline.logs().record(QueueId::of(transport), &attempt);
            }
            self.report.filtered += filtered;
        }
        self.report.replayed += count;
        self.report.replaced += replaced;
        self.report.still_queued += earlier - replaced;
        Ok(())
    }
}
