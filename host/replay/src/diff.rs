//! Compares the payloads in the log with those that today's maps would make.

use std::io;

use serde::Serialize;
use towline_mapping_log::{Entry, Filter, Folders};
use towline_pipeline::Converters;

use crate::history::find_replays;
use crate::remap::{Obstacle, Payload};
use crate::retrace::for_each_retraced;

/// What a map has made of an event, or would make of it.
#[derive(PartialEq, Eq)]
pub enum Outcome {
    /// One of its payloads.
    Payload(Payload),
    /// There is no payload, for this reason.
    Nothing(String),
}

/// A payload that would change.
pub struct Change<'a> {
    /// The first message of its event.
    pub entry: &'a Entry,
    /// What was logged.
    pub was: Outcome,
    /// What would be made now.
    pub now: Outcome,
}

/// How many payloads have been compared.
#[derive(Default, Serialize)]
pub struct Compared {
    /// Those that would stay as they are.
    pub unchanged: u64,
    /// Those that would not.
    pub changed: u64,
    /// How many events have only part of their input or payloads in the log.
    pub shortened: u64,
}

/// Shows `visit` each change to the events that match. An event that has been replayed is compared with its latest replay.
pub fn diff(
    folders: &Folders,
    filter: &Filter,
    converters: &Converters,
    mut visit: impl FnMut(Change) -> io::Result<()>,
) -> io::Result<Compared> {
    let replays = find_replays(folders, filter)?;
    let mut compared = Compared::default();
    for_each_retraced(folders, filter, converters, &replays, |event, remapper, read| {
        let entry = &event.first;
        if entry.map.is_none() || entry.replay_of.is_some() {
            return Ok(());
        }
        let latest = event.latest(&replays);
        let Some(was) = latest.payloads.filter(|_| entry.has_whole_input()) else {
            compared.shortened += 1;
            return Ok(());
        };
        let now = match read {
            Err(Obstacle::NotLogged) => return Ok(()),
            Ok(read) if read.change != towline_mapping::Change::Passes && was.is_empty() => Ok(Vec::new()),
            read => read.and_then(|read| remapper.payloads(entry, &read, latest.id)),
        };
        let mut was = outcomes(Ok(was.into())).into_iter();
        let mut now = outcomes(now).into_iter();
        for _ in 0..was.len().max(now.len()) {
            let [was, now] =
                [was.next(), now.next()].map(|next| next.unwrap_or(Outcome::Nothing("none".into())));
            if was == now {
                compared.unchanged += 1;
            } else {
                compared.changed += 1;
                visit(Change { entry, was, now })?;
            }
        }
        Ok(())
    })?;
    Ok(compared)
}

fn outcomes(payloads: Result<Vec<Payload>, Obstacle>) -> Vec<Outcome> {
    match payloads {
        Ok(payloads) if payloads.is_empty() => vec![Outcome::Nothing("filtered out".into())],
        Ok(payloads) => payloads.into_iter().map(Outcome::Payload).collect(),
        Err(obstacle) => vec![Outcome::Nothing(format!("error: {obstacle}"))],
    }
}
