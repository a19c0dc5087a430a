//! `towline queue`

mod get;
mod put;

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU32;

use bytes::Bytes;
use clap::{Args, Subcommand};
use serde_json::Value;
use towline_node::admin::Request;
use towline_node::{MessageView, Page, Project, QueueListing};
use towline_transports::{Browse, Ending, QueueCall};

use self::get::GetArguments;
use self::put::PutArguments;
use crate::arguments::Report;
use crate::error::{Error, Result};
use crate::output::{count, printable};
use crate::session::{Session, connect};

/// How many messages are asked for at once.
const PAGE_SIZE: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

#[derive(Subcommand)]
pub enum QueueCommand {
    /// List the queues, with their kinds and depths
    List(Report),
    /// Show messages in the order in which they will leave, and leave them there
    Browse {
        /// The queue, or a transport for its own queue
        name: String,
        /// Show no more than this many [default: all]
        #[arg(long, value_name = "COUNT")]
        max: Option<NonZeroU32>,
        #[command(flatten)]
        selector: Selector,
        #[command(flatten)]
        report: Report,
    },
    /// Put messages on a queue, all of them or none
    Put(PutArguments),
    /// Take messages off a queue, and print one payload a line
    Get(GetArguments),
    /// Commit a `get --lease`, so that its messages leave the queue
    Commit(LeaseArguments),
    /// Back out a `get --lease`, so that its messages are given again
    Backout(LeaseArguments),
    /// Make a temporary queue from a model, and print its name
    Open(Named),
    /// Delete a temporary queue, with its messages
    Delete(Named),
}

#[derive(Args)]
pub struct Selector {
    /// Only messages with this correlation id
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Only messages of this priority
    #[arg(long, value_name = "0-9", value_parser = clap::value_parser!(u8).range(..=9))]
    priority: Option<u8>,
}

#[derive(Args)]
pub struct Named {
    /// The queue
    name: String,
    #[command(flatten)]
    report: Report,
}

#[derive(Args)]
pub struct LeaseArguments {
    #[command(flatten)]
    queue: Named,
    /// The lease that the get printed
    lease: String,
}

pub async fn run(project: &Project, command: QueueCommand) -> Result {
    let (Named { name, report }, call) = match command {
        QueueCommand::List(report) => return list(project, report).await,
        QueueCommand::Browse { name, max, selector, report } => {
            let mut session = Session::for_queues(project).await?;
            let shown = browse(&mut session, &name, max, selector, report).await;
            session.close().await;
            return shown;
        }
        QueueCommand::Put(arguments) => return put::put(project, arguments).await,
        QueueCommand::Get(arguments) => return get::get(project, arguments).await,
        QueueCommand::Commit(LeaseArguments { queue, lease }) => {
            (queue, QueueCall::End(lease, Ending::Commit))
        }
        QueueCommand::Backout(LeaseArguments { queue, lease }) => {
            (queue, QueueCall::End(lease, Ending::Backout))
        }
        QueueCommand::Open(queue) => (queue, QueueCall::Open),
        QueueCommand::Delete(queue) => (queue, QueueCall::Delete),
    };
    let verb = if let QueueCall::End(_, Ending::Commit) = call { "committed" } else { "backed out" };
    let answer: Value = running(project)?.ask(Request::Queue(name.clone(), call), Bytes::new()).await?;
    let messages = |key: &str| answer[key].as_u64().map(|number| count(number, "message"));
    let told = match (answer["queue"].as_str(), messages("purged"), answer["moved_to"].as_str()) {
        (Some(opened), ..) => opened.into(),
        (_, Some(purged), _) => format!("deleted {name}, with {purged}"),
        (.., Some(queue)) => format!("the message reached its backout threshold, and has moved to {queue}"),
        _ => format!("{verb} {}", messages("messages").unwrap_or_default()),
    };
    Ok(report.print(&answer, |out, _| writeln!(out, "{told}"))?)
}

fn running(project: &Project) -> Result<Session> {
    let absent =
        || Error::Failed("leases and temporary queues need a running node; `towline run` starts it".into());
    connect(project)?.map(Session::Running).ok_or_else(absent)
}

async fn list(project: &Project, report: Report) -> Result {
    let queues: Vec<QueueListing> = Session::ask_once(project, Request::Queues).await?;
    let width = queues.iter().map(|queue| queue.name.len()).max().unwrap_or(0);
    let print = |out: &mut dyn Write, queues: &Vec<QueueListing>| {
        queues.iter().try_for_each(|QueueListing { name, kind, depth, to }| {
            let to = to.as_ref().map(|to| format!("  to {to}")).unwrap_or_default();
            writeln!(out, "{name:width$}  {kind:<12} {depth:>9}{to}")
        })
    };
    Ok(report.print(&queues, print)?)
}

async fn browse(
    session: &mut Session,
    name: &str,
    max: Option<NonZeroU32>,
    selector: Selector,
    report: Report,
) -> Result {
    let mut browse =
        Browse { correlation_id: selector.correlation_id, priority: selector.priority, ..Browse::default() };
    let (mut out, mut left) = (BufWriter::new(io::stdout()), Some(max.unwrap_or(NonZeroU32::MAX)));
    while let Some(wanted) = left {
        browse.max = Some(wanted.min(PAGE_SIZE));
        let page: Page =
            session.ask(Request::Queue(name.into(), QueueCall::Browse(browse.clone())), Bytes::new()).await?;
        if page.messages.is_empty() && browse.after.is_none() {
            writeln!(io::stderr(), "no message on {name} matches")?;
        }
        for message in &page.messages {
            if report.json { print_json(&mut out, message)? } else { print_summary(&mut out, message)? }
        }
        left = NonZeroU32::new(wanted.get() - page.messages.len() as u32).filter(|_| page.next.is_some());
        browse.after = page.next;
    }
    Ok(out.flush()?)
}

fn print_json(out: &mut impl Write, message: &MessageView) -> io::Result<()> {
    serde_json::to_writer(&mut *out, message)?;
    writeln!(out)
}

fn print_summary(out: &mut impl Write, message: &MessageView) -> io::Result<()> {
    let id = message.id.map(|id| id.to_string()).unwrap_or_default();
    writeln!(out, "{:.3}  {id}  {}", message.time.unwrap_or_default(), shown_payload(message))?;
    let details = [
        ("priority", message.priority.filter(|priority| *priority > 0).map(|priority| priority.to_string())),
        ("correlation id", message.correlation_id.clone()),
        ("reply to", message.reply_to.clone()),
        ("for queue", message.target.clone()),
        ("expires in", message.expiry.map(|expiry| expiry.to_string())),
        ("backouts", (message.backouts > 0).then(|| message.backouts.to_string())),
        (
            "dead letter",
            message
                .dead_letter
                .as_ref()
                .map(|dead| format!("from {} at {}: {}", dead.origin, dead.time, dead.reason)),
        ),
    ];
    let details: Vec<String> = details
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name} {}", printable(&value?))))
        .collect();
    if details.is_empty() { Ok(()) } else { writeln!(out, "  {}", details.join(", ")) }
}

/// A payload on one line, fit for a terminal.
fn shown_payload(message: &MessageView) -> String {
    match str::from_utf8(&message.bytes()) {
        Ok(text) => printable(text),
        Err(_) => format!("base64:{}", message.payload_base64.as_deref().unwrap_or_default()),
    }
}
