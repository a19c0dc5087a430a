//! `towline log replay`. The chosen inputs are set aside, tried out, and only then sent.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};

use serde::Serialize;
use towline_node::admin::Request;
use towline_node::mapping_log::{Entry, Filter, MessageStatus};
use towline_node::{Project, Replayed};
use towline_store::MessageId;
use towline_transports::Accepted;

use super::{explain_absence, for_each};
use crate::arguments::Report;
use crate::error::{Error, Result};
use crate::output::{confirm, count};
use crate::session::Session;

const CHUNK_BYTES: usize = 1 << 20;

/// A transport, a map, and events for them. Each transport's stay in order.
type Chunk = (String, String, Vec<Replayed>);

#[derive(Default, Serialize)]
struct Tally {
    replayed: u64,
    filtered: u64,
    /// The log lacks all or part of their inputs.
    impossible: u64,
    #[serde(skip)]
    first_impossible: Option<MessageId>,
}

struct Spool {
    file: File,
    /// For each transport, its chunk so far with that chunk's size, and its last event.
    open: HashMap<String, (Chunk, usize, String)>,
    tally: Tally,
}

pub async fn replay(project: &Project, filter: Filter, yes: bool, report: Report) -> Result {
    let mut spool = Spool { file: tempfile::tempfile()?, open: HashMap::new(), tally: Tally::default() };
    // What `on_change` held back would all go now, so those are sent only when they are asked for.
    let is_meant = |entry: &Entry| {
        entry.status != MessageStatus::Filtered || filter.status.is_some() || filter.id.is_some()
    };
    for_each(project, &filter, |entry| if is_meant(&entry) { spool.add(entry) } else { Ok(()) })?;
    let Spool { mut file, open, mut tally } = spool;
    open.values().try_for_each(|(chunk, ..)| set_aside(&mut file, chunk))?;
    if tally.replayed + tally.impossible == 0 {
        explain_absence(project, &filter)?;
        return Err(Error::Failed("nothing was replayed".into()));
    }
    if tally.replayed > 0 {
        Session::for_maps(project).await?.run(async |session| send(session, &mut file, true).await).await?;
        if !yes {
            confirm(&format!(
                "Send {} again? Their destinations cannot tell them from new ones.",
                count(tally.replayed, "event")
            ))?;
        }
        tally.filtered = Session::for_maps(project)
            .await?
            .run(async |session| send(session, &mut file, false).await)
            .await?;
    }
    // The events are accepted by now, so a closed output is no failure.
    _ = report.print(&tally, |out, Tally { replayed, filtered, .. }| {
        writeln!(out, "replayed {}, with {filtered} filtered out", count(*replayed, "event"))
    });
    match tally.first_impossible {
        None => Ok(()),
        Some(id) => Err(Error::Failed(format!(
            "{} could not be replayed, such as {id}; the log has no whole input for one that was masked, shortened, or sent as a ready payload",
            count(tally.impossible, "message")
        ))),
    }
}

impl Spool {
    /// A refusal was its sender's to deal with.
    fn add(&mut self, entry: Entry) -> io::Result<()> {
        let is_whole = !entry.masked && entry.input_size.is_none();
        let (map, input) = match (entry.map, entry.input) {
            _ if entry.refusal.is_some() => return Ok(()),
            (Some(map), Some(input)) if is_whole && input.get().starts_with('{') => (map, input),
            _ => {
                self.tally.impossible += 1;
                self.tally.first_impossible.get_or_insert(entry.id);
                return Ok(());
            }
        };
        let (chunk, size, last) = self.open.entry(entry.transport.clone()).or_default();
        let event = format!("{} {map} {input}", entry.time);
        if entry.further && *last == event {
            return Ok(());
        } else if chunk.1 != map || *size >= CHUNK_BYTES {
            set_aside(&mut self.file, &std::mem::replace(chunk, (entry.transport, map, Vec::new())))?;
            *size = 0;
        }
        (*size, *last, self.tally.replayed) = (*size + event.len(), event, self.tally.replayed + 1);
        chunk.2.push(Replayed {
            id: entry.id,
            time: entry.time,
            sequence: entry.sequence.unwrap_or(0),
            input,
        });
        Ok(())
    }
}

fn set_aside(file: &mut File, chunk: &Chunk) -> io::Result<()> {
    if chunk.2.is_empty() {
        Ok(())
    } else {
        file.write_all((serde_json::to_string(chunk)? + "\n").as_bytes())
    }
}

/// Gives how many events were filtered out.
async fn send(session: &mut Session, file: &mut File, is_rehearsal: bool) -> Result<u64> {
    file.rewind()?;
    let (mut sent, mut filtered) = (0, 0);
    for line in BufReader::new(file).lines() {
        let (transport, map, events): Chunk = serde_json::from_str(&line?).map_err(io::Error::from)?;
        let (first, body) = (
            events.first().map(|event| event.id.to_string()),
            serde_json::to_vec(&events).map_err(io::Error::from)?,
        );
        let accepted: Accepted = session
            .ask(Request::Replay { map, transport, is_rehearsal }, body.into())
            .await
            .map_err(|error| match sent {
                1.. if !is_rehearsal => Error::Failed(format!(
                    "{error}\n{sent} events were replayed; it stopped before message {}",
                    first.unwrap_or_default()
                )),
                _ => Error::Failed(format!("{error}\nnothing was replayed")),
            })?;
        (sent, filtered) = (sent + accepted.accepted, filtered + accepted.filtered);
    }
    Ok(filtered)
}
