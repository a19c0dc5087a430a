//! `towline send`

use std::io::{self, Read, Seek, Write};

use clap::Args;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::value::RawValue;
use towline_api::{AdminSocket, Client, SentChunk, SentPart};
use towline_delivery::State;
use towline_mapping_log::logs::Echo;
use towline_node::{Project, TransportReport};
use towline_pipeline::{Arrival, Upload};
use towline_store::{IdSource, Ledger};

use crate::error::{Error, Result};
use crate::input::{Input, Opened, progress_bar};
use crate::output::{Report, count, printable, word};
use crate::session::{Session, connect, finish_file};

#[derive(Args)]
pub struct SendArguments {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    report: Report,
}

#[derive(Default, Serialize)]
struct Outcome {
    map: String,
    /// How many events the node has accepted in this run.
    accepted: u64,
    /// How many events it accepted in an interrupted run on the same file.
    accepted_earlier: u64,
    filtered: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    outputs: Vec<Box<RawValue>>,
    node_running: bool,
    transports: IndexMap<String, Delivery>,
}

/// What a transport did while the command ran.
#[derive(Serialize)]
struct Delivery {
    address: String,
    state: State,
    delivered: u64,
    dead_lettered: u64,
    evicted: u64,
    queued: u64,
    last_error: Option<String>,
    #[serde(skip)]
    logged: bool,
}

pub async fn send(project: &Project, arguments: SendArguments) -> Result {
    // With a node running, this shell may lack secrets that the whole configuration needs.
    let config = match (project.compile(), connect(project).await?) {
        (Err(error), None) => return Err(error.into()),
        (config, _) => config.ok(),
    };
    let (converters, converter) = project.converter(config.as_ref(), &arguments.input.map)?;
    let Opened { name, format, file, length, metadata } = arguments.input.open_rereadable(&converter)?;
    let ids = IdSource::new()?;
    let bar = progress_bar("checking", length, "{bytes} of {total_bytes}");
    let arrival = Arrival { metadata: &metadata, ..Arrival::now(&ids) };
    let upload = Upload::check(file, format, &converter, &arrival, |bytes| bar.inc(bytes));
    bar.finish_and_clear();
    let upload = upload
        .map_err(|cause| Error::Failed(format!("{name}: {cause}")).with_progress("nothing was accepted"))?;
    let transports = converter.mappers.iter().flat_map(|mapper| &mapper.transports);
    let transports =
        Vec::from_iter(transports.map(|transport| transport.name.clone()).collect::<IndexSet<_>>());
    let mut session = Session::open(project, &converters, Echo::ExceptTransports).await?;
    if let Some(node) = session.client.node() {
        // Without this socket, `status` merely has to wait.
        _ = node.start_service(AdminSocket::for_command()).await;
    }
    let outcome = submit_and_deliver(&mut session.client, arguments.input.map, &transports, upload).await;
    if let Ok(outcome) = &outcome {
        // The events are accepted by now, and a failure would make a script send them twice.
        _ = arguments.report.print(outcome, print);
        finish_file(&mut session.client).await;
    }
    session.close().await;
    outcome.map(drop)
}

async fn submit_and_deliver(
    client: &mut Client,
    map: String,
    transports: &[String],
    upload: Upload<impl Read + Seek + Send + 'static>,
) -> Result<Outcome> {
    let own_node = client.node().cloned();
    let delivering = match &own_node {
        Some(node) => node.deliver_for_command(transports).await,
        None => Vec::new(),
    };
    let before = client.status().await?;
    let mut outcome = Outcome { node_running: before.running, ..submit(client, map, upload).await? };
    if let Some(node) = &own_node {
        for transport in delivering {
            node.drain(transport).await;
        }
    }
    // The events are accepted by now, so a node that has gone only shortens the report.
    let Ok(after) = client.status().await else { return Ok(outcome) };
    for name in transports {
        let was = match &own_node {
            Some(node) => node.opening_ledger(name),
            None => before.transports.get(name).map(|transport| transport.queue.ledger),
        };
        if let Some((was, now)) = was.zip(after.transports.get(name)) {
            outcome.transports.insert(name.clone(), Delivery::since(was, now));
        }
    }
    Ok(outcome)
}

/// Sends a file's events in chunks, from where any interrupted run stopped.
async fn submit(
    client: &mut Client,
    map: String,
    mut upload: Upload<impl Read + Seek + Send + 'static>,
) -> Result<Outcome> {
    let file = upload.identity();
    let events = upload.events;
    let resumption = client.begin_file(&file, Some(map.clone())).await?;
    let mut outcome = Outcome { map, accepted_earlier: resumption.accepted, ..Outcome::default() };
    let mut done = resumption.accepted;
    let original = upload.original(IdSource::new()?.series().take());
    let original = original.filter(|_| resumption.keeps_originals && done < events);
    if let Some(original) = &original {
        for block in upload.blocks()? {
            let (offset, bytes) = block?;
            client.keep_original(SentPart::new(original, offset), bytes).await?;
        }
    }
    let original = original.map(|original| original.id);
    let mut chunks = upload.chunks(done, resumption.smallest_queue_bytes, |batch| batch.to_json());
    let bar = progress_bar("sending", events, "{human_pos} of {human_len} events");
    while let Some(chunk) = chunks.recv().await {
        let sent: Result<_> = async {
            let chunk = chunk?;
            let accepted =
                client.send(&outcome.map, SentChunk::new(&file, original, &chunk), chunk.events).await?;
            done = chunk.to;
            Ok(accepted)
        }
        .await;
        let accepted = sent.map_err(|error| match done {
            0 => error,
            _ => error.with_progress(format!(
                "{done} of {events} events are accepted; the same command goes on from there"
            )),
        })?;
        outcome.filtered += accepted.filtered;
        outcome.outputs.extend(accepted.outputs);
        bar.set_position(done);
    }
    bar.finish_and_clear();
    Ok(Outcome { accepted: done - resumption.accepted, ..outcome })
}

impl Delivery {
    fn since(was: Ledger, after: &TransportReport) -> Self {
        let now = after.queue.ledger;
        Self {
            address: after.status.address.clone(),
            state: after.status.state,
            delivered: now.delivered - was.delivered,
            dead_lettered: now.dead_lettered - was.dead_lettered,
            evicted: now.evicted - was.evicted,
            queued: now.queued,
            last_error: after.status.last_error.as_ref().map(|error| error.message.clone()),
            logged: after.mapping_log_gaps.is_some(),
        }
    }
}

fn print(out: &mut dyn Write, outcome: &Outcome) -> io::Result<()> {
    write!(out, "accepted {} for map {}", count(outcome.accepted, "event"), outcome.map)?;
    if outcome.filtered > 0 {
        write!(out, ", with {} filtered out", outcome.filtered)?;
    }
    match outcome.accepted_earlier {
        0 => writeln!(out)?,
        earlier => writeln!(out, ", after the {earlier} that an interrupted send had accepted")?,
    }
    for outputs in &outcome.outputs {
        writeln!(out, "reply: {}", printable(outputs.get()))?;
    }
    for (name, delivery) in &outcome.transports {
        write!(out, "{name}: {} delivered to {}", delivery.delivered, delivery.address)?;
        let others = [
            (delivery.dead_lettered, "dead-lettered"),
            (delivery.evicted, "evicted"),
            (delivery.queued, "queued"),
        ];
        for (number, what) in others.into_iter().filter(|(number, _)| *number > 0) {
            write!(out, ", {number} {what}")?;
        }
        writeln!(out)?;
        if let Some(error) =
            delivery.last_error.as_ref().filter(|_| delivery.queued + delivery.dead_lettered > 0)
        {
            writeln!(out, "  last error: {error}")?;
        }
        if delivery.dead_lettered > 0 {
            writeln!(out, "  `towline queue retry` sends dead letters again")?;
        }
        match delivery.state {
            _ if delivery.queued == 0 => {}
            State::Stopped | State::Suspended => {
                writeln!(out, "  it is {}; `towline transport start {name}` starts it", word(delivery.state))?
            }
            _ if outcome.node_running => writeln!(out, "  the running node is delivering them")?,
            _ => writeln!(out, "  they are safe on disk; `towline run` or the next `send` delivers them")?,
        }
    }
    if outcome.transports.values().any(|delivery| delivery.logged) {
        writeln!(out, "`towline log show` has each message's mapping log")?;
    }
    Ok(())
}
