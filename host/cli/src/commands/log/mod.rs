//! `towline log`

mod replay;
mod show;
mod stats;

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use towline_connector::{Charset, MessageId};
use towline_mapping_log::logs::{AuditRecord, read_audit};
use towline_mapping_log::{Entry, Filter, MessageStatus, Order, parse_time, search};
use towline_node::Project;
use towline_settings::suggest;

use self::show::ShowArguments;
use crate::error::{Error, Result};
use crate::output::{Report, print_json, printable};
use crate::session::connect;

const FLUSH_LIMIT: Duration = Duration::from_secs(2);

#[derive(Subcommand)]
pub enum LogCommand {
    /// Print the messages that match, oldest first
    Show(ShowArguments),
    /// Sum up those messages, for each transport and map
    Stats {
        #[command(flatten)]
        filter: FilterArguments,
        #[command(flatten)]
        report: Report,
    },
    /// Send their inputs again, through today's map, each to the transport that logged it
    Replay {
        #[command(flatten)]
        filter: FilterArguments,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        report: Report,
    },
    /// Print what operators have done
    Audit(Report),
}

#[derive(Args)]
pub struct FilterArguments {
    /// The transport [default: all, and what listeners have refused]
    transport: Option<String>,
    /// Only from this time on: 2h (ago), 2027-01-01T08:00 (local) or 2027-01-01T08:00Z
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<Timestamp>,
    /// Only those with this text in their input, payload or replies
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Only those of this map
    #[arg(long)]
    map: Option<String>,
    #[arg(long, help = format!("Only those that are {}", MessageStatus::NAMES))]
    status: Option<MessageStatus>,
    /// Only this message
    #[arg(long)]
    id: Option<MessageId>,
    /// Read payloads that are not UTF-8, and name no encoding, as text in this one, such as ibm037
    #[arg(long, value_parser = encoding, value_name = "NAME")]
    encoding: Option<Charset>,
}

#[derive(Debug, thiserror::Error)]
#[error("expected one of {}", Charset::NAMES)]
struct UnknownEncoding;

fn encoding(name: &str) -> std::result::Result<Charset, UnknownEncoding> {
    Charset::from_name(name).ok_or(UnknownEncoding)
}

impl From<FilterArguments> for Filter {
    fn from(arguments: FilterArguments) -> Self {
        let FilterArguments { transport, since, until, grep, map, status, id, encoding } = arguments;
        Self { transport, since, until, map, id, status, grep, encoding }
    }
}

pub async fn run(project: &Project, command: LogCommand) -> Result {
    // The files are read directly, and a running node may not yet have written its latest lines.
    if let Ok(Some(mut client)) = connect(project).await {
        _ = tokio::time::timeout(FLUSH_LIMIT, client.flush_logs()).await;
    }
    match command {
        LogCommand::Show(arguments) => show::show(project, arguments),
        LogCommand::Stats { filter, report } => stats::stats(project, &filter.into(), report),
        LogCommand::Replay { filter, yes, report } => {
            replay::replay(project, filter.into(), yes, report).await
        }
        LogCommand::Audit(report) => Ok(audit(project, report)?),
    }
}

/// Gives `visit` every match, oldest first.
pub fn for_each(
    project: &Project,
    filter: &Filter,
    mut visit: impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<()> {
    search(&project.log_folders(), filter, Order::OldestFirst, |entry| {
        visit(entry).map(ControlFlow::Continue)
    })
    .map(drop)
}

/// Says why a search may have found nothing.
fn explain_absence(project: &Project, filter: &Filter) -> Result {
    let known = project.names("transports");
    match &filter.transport {
        Some(name) if !known.contains(&name.as_str()) => {
            Err(Error::Usage(format!("there is no transport `{name}`; {}", suggest(name, known))))
        }
        _ => {
            let help = match filter.status {
                Some(MessageStatus::Failed | MessageStatus::Refused) => {
                    "; those that a destination refused for good are `--status dead_lettered`"
                }
                Some(_) => "",
                None => "; a transport logs only if it sets `mapping_log`",
            };
            Ok(writeln!(io::stderr(), "no logged message matches{help}")?)
        }
    }
}

fn audit(project: &Project, report: Report) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for entry in read_audit(&project.data_dir)? {
        let AuditRecord { time, by, action, options, result, error } = &entry;
        let options = if *options == serde_json::json!({}) { String::new() } else { format!(" {options}") };
        let outcome = error
            .as_ref()
            .map(|error| format!("failed: {error}"))
            .or(result.as_ref().map(ToString::to_string));
        if report.json {
            print_json(&mut out, &entry)?;
        } else {
            writeln!(
                out,
                "{time:.0}  {}",
                printable(&format!("{by}  {action}{options}  {}", outcome.as_deref().unwrap_or("done")))
            )?;
        }
    }
    Ok(())
}
