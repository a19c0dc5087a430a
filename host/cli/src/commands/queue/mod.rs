//! `towline queue`

mod get;
mod put;
mod repair;
mod transfer;

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU32;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use towline_api::Client;
use towline_connector::queues::{Browse, Ending, QueueCall};
use towline_node::Project;
use towline_queue_manager::{MessageView, QueueListing};
use towline_settings::Period;
use towline_store::MessageId;

use self::get::GetArguments;
use self::put::PutArguments;
use self::repair::{PurgeArguments, RetryArguments};
use self::transfer::{ExportArguments, ImportArguments};
use super::log::local_time;
use crate::error::Result;
use crate::output::{Report, count, print_json, printable};
use crate::session::{Session, call_once, require_running};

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
    /// Only those with this text, in any case, in their payload or in the reason why they were moved aside
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Make --grep mind case, and the spaces around its text
    #[arg(long, requires = "grep")]
    exact: bool,
    /// Only those whose time, as `browse` shows it, is this or later: 2h (ago), 2027-01-01T08:00 (local) or 2027-01-01T08:00Z
    #[arg(long, value_parser = local_time, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only those up to this time
    #[arg(long, value_parser = local_time, value_name = "TIME")]
    until: Option<Timestamp>,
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
    fn from(filter: Filter) -> Self {
        let Filter { max, id, grep, exact, since, until, origin, older_than, selector } = filter;
        let Selector { correlation_id, priority } = selector;
        Self {
            max,
            correlation_id,
            priority,
            id,
            grep,
            exact,
            since,
            until,
            origin,
            older_than,
            reason: None,
            after: None,
        }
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

/// Reads a time as the configuration would.
fn period(text: &str) -> std::result::Result<Period, <Period as TryFrom<String>>::Error> {
    text.to_owned().try_into()
}

pub async fn run(project: &Project, command: QueueCommand) -> Result {
    match command {
        QueueCommand::List(report) => list(project, report).await,
        QueueCommand::Browse { name, filter, report } => {
            let work = async |client: &mut Client| browse(client, &name, filter.into(), report).await;
            Session::for_queues(project).await?.run(work).await
        }
        QueueCommand::Retry(arguments) => repair::retry(project, arguments).await,
        QueueCommand::Purge(arguments) => repair::purge(project, arguments).await,
        QueueCommand::Export(arguments) => transfer::export(project, arguments).await,
        QueueCommand::Import(arguments) => transfer::import(project, arguments).await,
        QueueCommand::Put(arguments) => put::put(project, arguments).await,
        QueueCommand::Get(arguments) => get::get(project, arguments).await,
        QueueCommand::Commit(LeaseArguments { queue, lease }) => {
            call(project, queue, QueueCall::End(lease, Ending::Commit)).await
        }
        QueueCommand::Backout(LeaseArguments { queue, lease }) => {
            call(project, queue, QueueCall::End(lease, Ending::Backout)).await
        }
        QueueCommand::Open(queue) => call(project, queue, QueueCall::Open).await,
        QueueCommand::Delete(queue) => call(project, queue, QueueCall::Delete).await,
    }
}

/// Ends a lease, or opens or deletes a temporary queue.
async fn call(project: &Project, queue: Named, call: QueueCall) -> Result {
    let Named { name, report } = queue;
    let verb = if let QueueCall::End(_, Ending::Commit) = call { "committed" } else { "backed out" };
    let answer = running_node(project).await?.call_queue(&name, call).await?;
    let messages = |key: &str| answer[key].as_u64().map(|number| count(number, "message"));
    let told = match (answer["queue"].as_str(), messages("purged"), answer["moved_to"].as_str()) {
        (Some(opened), ..) => opened.into(),
        (_, Some(purged), _) => format!("deleted {name}, with {purged}"),
        (.., Some(queue)) => format!("the message reached its backout threshold, and has moved to {queue}"),
        _ => format!("{verb} {}", messages("messages").unwrap_or_default()),
    };
    Ok(report.print(&answer, |out, _| writeln!(out, "{told}"))?)
}

async fn running_node(project: &Project) -> Result<Client> {
    require_running(project, "leases and temporary queues need").await
}

async fn list(project: &Project, report: Report) -> Result {
    let queues = call_once(project, async |client| client.queues().await).await?;
    let width = queues.iter().map(|queue| queue.name.len()).max().unwrap_or(0);
    Ok(report.print(&queues, |out, queues| {
        for QueueListing { name, kind, depth, to } in queues {
            let to = to.as_ref().map(|to| format!("  to {to}")).unwrap_or_default();
            writeln!(out, "{name:width$}  {kind:<12} {depth:>9}{to}")?;
        }
        Ok(())
    })?)
}

/// Splits a filter into requests for one page each.
struct Pager {
    filter: Browse,
    /// How many more messages are wanted, or `None` after the last page.
    left: Option<NonZeroU32>,
}

impl Pager {
    fn new(filter: Browse) -> Self {
        Self { left: Some(filter.max.unwrap_or(NonZeroU32::MAX)), filter }
    }

    fn next_request(&self) -> Option<Browse> {
        Some(Browse { max: Some(self.left?.min(PAGE_SIZE)), ..self.filter.clone() })
    }

    /// Moves past a page of so many messages, which gave `next` as its cursor.
    fn advance(&mut self, messages: usize, next: Option<String>) {
        let left = self.left.map_or(0, |left| left.get().saturating_sub(messages as u32));
        self.left = NonZeroU32::new(left).filter(|_| next.is_some());
        self.filter.after = next;
    }
}

async fn browse(client: &mut Client, name: &str, filter: Browse, report: Report) -> Result {
    let mut out = BufWriter::new(io::stdout());
    let mut pager = Pager::new(filter);
    while let Some(request) = pager.next_request() {
        let is_first = request.after.is_none();
        let page = client.browse(name, request).await?;
        if page.messages.is_empty() && is_first {
            writeln!(io::stderr(), "no message on {name} matches")?;
        }
        for message in &page.messages {
            if report.json { print_json(&mut out, message)? } else { print_summary(&mut out, message)? }
        }
        pager.advance(page.messages.len(), page.next);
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
