//! `towline send`

use std::io::{self, Read, Seek, Write};

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::signal::unix::{SignalKind, signal};
use towline_node::admin::{Request, Resumption};
use towline_node::{Converters, Echo, FileProgress, Origin, Project, Status, TransportReport, Upload};
use towline_store::{IdSource, Ledger};
use towline_transports::{Accepted, State};

use crate::arguments::SendArguments;
use crate::error::{Error, Result};
use crate::input::{Opened, progress_bar};
use crate::output::{count, printable, word};
use crate::session::{Session, connect};

#[derive(Serialize)]
struct Outcome {
    map: String,
    /// By this run.
    accepted: u64,
    /// By an earlier run on the same file, which was interrupted.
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
    let config = match (project.compile(), connect(project)?) {
        (Err(error), None) => return Err(error.into()),
        (config, _) => config.ok(),
    };
    let (converters, converter) = Converters::one(project, config.as_ref(), &arguments.input.map)?;
    let (Opened { name, format, file, length }, ids) =
        (arguments.input.open_twice(&converter)?, IdSource::new()?);
    let bar = progress_bar("checking", length, "{bytes} of {total_bytes}");
    let upload = Upload::check(file, format, &converter, &Origin::now(&ids), |bytes| bar.inc(bytes));
    bar.finish_and_clear();
    let upload = upload.map_err(|cause| Error::Failed(format!("{name}: {cause}\nnothing was accepted")))?;
    let outlets = converter.mappers.iter().flat_map(|mapper| &mapper.outlets);
    let transports = Vec::from_iter(outlets.map(|outlet| outlet.transport.clone()).collect::<IndexSet<_>>());
    let mut session = Session::open(project, &converters, Echo::ExceptTransports).await?;
    if let Session::Own(node, _) = &session {
        // Without this socket, `status` merely has to wait.
        _ = node.serve_commands().await;
    }
    let outcome = submit_and_deliver(&mut session, arguments.input.map, &transports, upload).await;
    if let Ok(outcome) = &outcome {
        // The events are accepted by now, and a failure would make a script send them twice.
        _ = arguments.report.print(outcome, print);
        finish_file(&mut session).await;
    }
    session.close().await;
    outcome.map(drop)
}

/// The last step of a command that resumes. Until here, the node takes the same input for the rest of this run.
pub(super) async fn finish_file(session: &mut Session) {
    // Dying of a signal after the node has forgotten the input would make the user send it twice. Tokio's handlers stay.
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        _ = signal(kind);
    }
    if let Err(error) = session.ask::<()>(Request::ForgetFile, Bytes::new()).await {
        _ = writeln!(
            io::stderr(),
            "warning: {error}\nall of the input is accepted, but the next run with the same input may take this one for \
             interrupted, and skip it"
        );
    }
    _ = session.ask::<()>(Request::EndFile, Bytes::new()).await;
}

async fn submit_and_deliver(
    session: &mut Session,
    map: String,
    transports: &[String],
    upload: Upload<impl Read + Seek + Send + 'static>,
) -> Result<Outcome> {
    let delivering = match session {
        Session::Own(node, _) => node.deliver_for_command(transports).await,
        Session::Running(_) => Vec::new(),
    };
    let before: Status = session.ask(Request::Status, Bytes::new()).await?;
    let file = upload.identity();
    let events = upload.events;
    let begin = Request::BeginFile { map: Some(map.clone()), file: file.clone() };
    let Resumption { accepted: earlier, smallest_queue_bytes } = session.ask(begin, Bytes::new()).await?;

    let (mut chunks, bar) = (
        upload.chunks(earlier, smallest_queue_bytes),
        progress_bar("sending", events, "{human_pos} of {human_len} events"),
    );
    let (mut done, mut filtered, mut outputs) = (earlier, 0, Vec::new());
    while let Some(chunk) = chunks.recv().await {
        let sent = async {
            let chunk = chunk?;
            let request = Request::Send(
                map.clone(),
                FileProgress { file: file.clone(), from: chunk.from, to: chunk.to },
            );
            session.ask::<Accepted>(request, chunk.body).await.map(|accepted| (chunk.to, accepted))
        };
        let (to, accepted) = sent.await.map_err(|error| match done {
            0 => error,
            _ => Error::Failed(format!(
                "{error}\n{done} of {events} events are accepted; the same command goes on from there"
            )),
        })?;
        (done, filtered) = (to, filtered + accepted.filtered);
        outputs.extend(accepted.outputs);
        bar.set_position(done);
    }
    bar.finish_and_clear();
    if let Session::Own(node, _) = session {
        for transport in delivering {
            node.drain(transport).await;
        }
    }
    let after: Option<Status> = session.ask(Request::Status, Bytes::new()).await.ok();
    let delivery = |name: &String| {
        let was = match &*session {
            Session::Own(node, _) => node.opening_ledger(name)?,
            Session::Running(_) => before.transports.get(name)?.queue.ledger,
        };
        Some((name.clone(), Delivery::since(was, after.as_ref()?.transports.get(name)?)))
    };
    let transports = transports.iter().filter_map(delivery).collect();
    Ok(Outcome {
        map,
        accepted: done - earlier,
        accepted_earlier: earlier,
        filtered,
        outputs,
        node_running: before.running,
        transports,
    })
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
    outcome.outputs.iter().try_for_each(|outputs| writeln!(out, "reply: {}", printable(outputs.get())))?;
    for (name, delivery) in &outcome.transports {
        write!(out, "{name}: {} delivered to {}", delivery.delivered, delivery.address)?;
        let others = [
            (delivery.dead_lettered, "dead-lettered"),
            (delivery.evicted, "evicted"),
            (delivery.queued, "queued"),
        ];
        others
            .iter()
            .filter(|(number, _)| *number > 0)
            .try_for_each(|(number, what)| write!(out, ", {number} {what}"))?;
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
