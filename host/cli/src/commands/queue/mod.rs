//! `towline queue`

mod get;
mod put;
mod tidy;
mod transfer;

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU32;

use bytes::Bytes;
use clap::{Args, Subcommand};
use serde_json::Value;
use towline_node::admin::Request;
use towline_node::{MessageView, Page, Project, QueueListing};
use towline_settings::Period;
use towline_store::MessageId;
use towline_transports::{Browse, Ending, QueueCall};

use self::get::GetArguments;
use self::put::PutArguments;
use self::tidy::{PurgeArguments, RetryArguments};
use self::transfer::{ExportArguments, ImportArguments};
use crate::arguments::{Report, period};
use crate::error::Result;
use crate::output::{count, print_json, printable};
use crate::session::Session;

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
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        report: Report,
    },
    /// Send dead letters back the way that they were going, through the mended map if that refused them
    Retry(RetryArguments),
    /// Remove messages for good; it asks first
    Purge(PurgeArguments),
    /// Copy messages to a file, with all their fields, and leave them on the queue
    Export(ExportArguments),
    /// Put the messages of such a file on a queue, under their own ids
    Import(ImportArguments),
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
pub struct Filter {
    /// No more than this many [default: all]
    #[arg(long, value_name = "COUNT")]
    max: Option<NonZeroU32>,
    /// Only the message with this id
    #[arg(long)]
    id: Option<MessageId>,
    /// Only those with this text in their payload, or in the reason why they were moved aside
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Only dead letters from this transport or queue
    #[arg(long, value_name = "NAME")]
    origin: Option<String>,
    /// Only those that have been on the queue for this long
    #[arg(long, value_name = "TIME", value_parser = period)]
    older_than: Option<Period>,
    #[command(flatten)]
    selector: Selector,
}

impl From<Filter> for Browse {
    fn from(
        Filter { max, id, grep, origin, older_than, selector: Selector { correlation_id, priority } }: Filter,
    ) -> Self {
        Self { max, correlation_id, priority, id, grep, origin, older_than, after: None }
    }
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
        QueueCommand::Browse { name, filter, report } => {
            return Session::for_queues(project)
                .await?
                .run(async |session| browse(session, &name, filter.into(), report).await)
                .await;
        }
        QueueCommand::Retry(arguments) => return tidy::retry(project, arguments).await,
        QueueCommand::Purge(arguments) => return tidy::purge(project, arguments).await,
        QueueCommand::Export(arguments) => return transfer::export(project, arguments).await,
        QueueCommand::Import(arguments) => return transfer::import(project, arguments).await,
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
    Session::running(project, "leases and temporary queues need")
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

async fn browse(session: &mut Session, name: &str, mut browse: Browse, report: Report) -> Result {
    let (mut out, mut left) = (BufWriter::new(io::stdout()), Some(browse.max.unwrap_or(NonZeroU32::MAX)));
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
        ("source", message.dead_letter.as_ref().and_then(|dead| dead.source.clone())),
    ];
    let details: Vec<String> = details
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name} {}", printable(&value?))))
        .collect();
    if details.is_empty() { Ok(()) } else { writeln!(out, "  {}", details.join(", ")) }
}

/// A payload on one line, fit for a terminal.
fn shown_payload(message: &MessageView) -> String {
    if let Some(size) = message.secret_size {
        return format!("({size} bytes, with a secret)");
    }
    match message.payload_text.as_deref().map_or(str::from_utf8(&message.bytes()), Ok) {
        Ok(text) => printable(text),
        Err(_) => format!("base64:{}", message.payload_base64.as_deref().unwrap_or_default()),
    }
}
