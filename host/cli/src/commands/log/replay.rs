//! `towline log replay`. The chosen inputs are written to a temporary file, tried out, and only then sent.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};

use serde::{Deserialize, Serialize};
use towline_api::{Client, ReplayOptions};
use towline_connector::MessageId;
use towline_mapping_log::{Entry, Filter, MessageStatus};
use towline_node::Project;
use towline_pipeline::Replayed;

use super::{explain_absence, for_each};
use crate::error::{Error, Result};
use crate::output::{Report, confirm, count};
use crate::session::Session;

const CHUNK_BYTES: usize = 1 << 20;

/// Events for one map and transport. Each transport's chunks stay in order.
#[derive(Default, Serialize, Deserialize)]
struct Chunk {
    transport: String,
    map: String,
    events: Vec<Replayed>,
}

/// A transport's chunk that is still being filled.
#[derive(Default)]
struct OpenChunk {
    chunk: Chunk,
    bytes: usize,
    /// The last event's time, map and input, by which a plugin's further payloads of it are recognised.
    last_event: String,
}

#[derive(Default, Serialize)]
struct Tally {
    replayed: u64,
    filtered: u64,
    /// How many messages lack all or part of their input in the log.
    impossible: u64,
    #[serde(skip)]
    first_impossible: Option<MessageId>,
}

/// Collects the events to replay in a file, as one chunk on each line.
struct Spool {
    file: File,
    open: HashMap<String, OpenChunk>,
    tally: Tally,
}

pub async fn replay(project: &Project, filter: Filter, yes: bool, report: Report) -> Result {
    let mut spool = Spool { file: tempfile::tempfile()?, open: HashMap::new(), tally: Tally::default() };
    // A replay would send every event that `on_change` held back, so filtered events go only if the filter asks for them.
    let is_meant = |entry: &Entry| {
        entry.status != MessageStatus::Filtered || filter.status.is_some() || filter.id.is_some()
    };
    for_each(project, &filter, |entry| if is_meant(&entry) { spool.add(entry) } else { Ok(()) })?;
    let Spool { mut file, open, mut tally } = spool;
    for open in open.values() {
        open.chunk.append_to(&mut file)?;
    }
    if tally.replayed + tally.impossible == 0 {
        explain_absence(project, &filter)?;
        return Err(Error::Failed("nothing was replayed".into()));
    }
    if tally.replayed > 0 {
        Session::for_maps(project).await?.run(async |client| send(client, &mut file, true).await).await?;
        if !yes {
            confirm(&format!(
                "Send {} again? Their destinations cannot tell them from new ones.",
                count(tally.replayed, "event")
            ))?;
        }
        tally.filtered = Session::for_maps(project)
            .await?
            .run(async |client| send(client, &mut file, false).await)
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
    fn add(&mut self, entry: Entry) -> io::Result<()> {
        let is_whole = entry.has_whole_input();
        let (map, input) = match (entry.map, entry.input) {
            // A rejected submission was its sender's to deal with.
            _ if entry.refusal.is_some() => return Ok(()),
            (Some(map), Some(input)) if is_whole && input.get().starts_with('{') => (map, input),
            _ => {
                self.tally.impossible += 1;
                self.tally.first_impossible.get_or_insert(entry.id);
                return Ok(());
            }
        };
        let open = self.open.entry(entry.transport.clone()).or_default();
        let event = format!("{} {map} {input}", entry.time);
        if entry.further && open.last_event == event {
            return Ok(());
        }
        if open.chunk.map != map || open.bytes >= CHUNK_BYTES {
            open.chunk.append_to(&mut self.file)?;
            open.chunk = Chunk { transport: entry.transport, map, events: Vec::new() };
            open.bytes = 0;
        }
        open.bytes += event.len() + entry.previous.as_ref().map_or(0, |previous| previous.get().len());
        open.last_event = event;
        open.chunk.events.push(Replayed {
            id: entry.id,
            time: entry.time,
            sequence: entry.sequence.unwrap_or(0),
            input,
            previous: entry.previous,
        });
        self.tally.replayed += 1;
        Ok(())
    }
}

impl Chunk {
    fn append_to(&self, file: &mut File) -> io::Result<()> {
        if self.events.is_empty() {
            return Ok(());
        }
        file.write_all((serde_json::to_string(self)? + "\n").as_bytes())
    }
}

/// Sends the file's chunks, and gives how many events were filtered out.
async fn send(client: &mut Client, file: &mut File, is_rehearsal: bool) -> Result<u64> {
    file.rewind()?;
    let mut sent = 0;
    let mut filtered = 0;
    for line in BufReader::new(file).lines() {
        let Chunk { transport, map, events } = serde_json::from_str(&line?).map_err(io::Error::from)?;
        let body = serde_json::to_vec(&events).map_err(io::Error::from)?;
        let answer = client.replay(ReplayOptions { map, transport, is_rehearsal }, body).await;
        let accepted = answer.map_err(|error| {
            Error::from(error).with_progress(match events.first() {
                Some(first) if sent > 0 && !is_rehearsal => {
                    format!("{sent} events were replayed; it stopped before message {}", first.id)
                }
                _ => "nothing was replayed".into(),
            })
        })?;
        sent += accepted.accepted;
        filtered += accepted.filtered;
    }
    Ok(filtered)
}
