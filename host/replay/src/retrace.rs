//! Gives each logged event the `previous` and the `on_change` that today's map would have given it. That takes all of the
//! map's events in the period, chosen or not.

use std::collections::{HashMap, HashSet};
use std::io;

use towline_connector::MessageId;
use towline_mapping::{Change, Logged, Retrace};
use towline_mapping_log::{Cursor, Entry, Fate, Filter, Folders, MessageStatus};
use towline_pipeline::Converters;

use crate::history::{LoggedEvent, Replays, for_each_event};
use crate::remap::{Obstacle, Remapper, Reread};

/// Reads logged events in their order.
struct Retracer<'a> {
    remapper: Remapper<'a>,
    replays: &'a HashMap<MessageId, Replays>,
    /// The memory for each transport and map.
    runs: HashMap<(String, String), Retrace>,
}

/// True for an event that a map has remembered. A replay is not remembered, nor is a request that failed.
fn was_remembered(entry: &Entry) -> bool {
    entry.ordinal.is_some() && entry.status != MessageStatus::Ended(Fate::Withdrawn)
}

/// Gives `visit` each event that matches, with what today's map reads of it, and then gives where the logs
/// ended, and how many events are known to be missing from them.
pub(crate) fn for_each_retraced(
    folders: &Folders,
    filter: &Filter,
    converters: &Converters,
    replays: &HashMap<MessageId, Replays>,
    mut visit: impl FnMut(&LoggedEvent, &Remapper, Result<Reread, Obstacle>) -> io::Result<()>,
) -> io::Result<(Cursor, u64)> {
    let mut retracer =
        Retracer { remapper: Remapper::new(folders, converters), replays, runs: HashMap::new() };
    let mut chosen = HashSet::new();
    let mut remembering = HashSet::new();
    let period = filter.period();
    if period.is_some() {
        for_each_event(folders, filter, |LoggedEvent { first, .. }| {
            chosen.insert(first.id);
            remembering.extend(first.map.clone().filter(|_| was_remembered(&first)));
            Ok(())
        })?;
    }
    let period = period.filter(|_| !remembering.is_empty());
    let end = for_each_event(folders, period.as_ref().unwrap_or(filter), |event| {
        let entry = &event.first;
        if period.is_none() || chosen.contains(&entry.id) {
            let read = retracer.read(entry);
            visit(&event, &retracer.remapper, read)?;
        } else if was_remembered(entry) && entry.map.as_ref().is_some_and(|map| remembering.contains(map)) {
            _ = retracer.read(entry);
        }
        Ok(())
    })?;
    Ok((end, retracer.runs.values().map(|run| run.missing).sum()))
}

impl Retracer<'_> {
    fn read(&mut self, entry: &Entry) -> Result<Reread, Obstacle> {
        let mut read = self.remapper.read(entry)?;
        let converter = read.converter.clone();
        // An event that was filtered out at first may have been numbered and sent by a replay.
        let replayed = self.replays.get(&entry.id).map(|replays| &replays.latest);
        read.sequence = entry.sequence.or(replayed.and_then(|latest| latest.sequence)).unwrap_or(0);
        let was_sent = entry.status != MessageStatus::Filtered
            || replayed
                .is_some_and(|latest| latest.payloads.as_ref().is_none_or(|payloads| !payloads.is_empty()));
        match entry.ordinal.filter(|_| was_remembered(entry)) {
            Some(ordinal) => {
                let run = self.runs.entry((entry.transport.clone(), converter.name.clone())).or_default();
                let time = entry.time.as_duration().unsigned_abs();
                let logged = Logged { ordinal, time, previous: read.previous.as_deref(), was_sent };
                (read.previous, read.change) = converter.retrace(&read.json, entry.time, logged, run)?;
            }
            None if !was_sent && converter.mappers[0].map.trigger.has_on_change() => {
                read.change = Change::Unknown
            }
            None => {}
        }
        Ok(read)
    }
}
