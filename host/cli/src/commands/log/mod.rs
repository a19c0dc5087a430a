//! `towline log`

mod replay;
mod show;
mod stats;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use towline_connector::{DEAD_LETTER_QUEUE, MessageId};
use towline_mapping_log::logs::{AuditRecord, read_audit};
use towline_mapping_log::{BadTime, Filter, Folders, MessageStatus, Query, parse_time};
use towline_node::Project;
use towline_settings::suggest;

use self::replay::ReplayArguments;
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
    Replay(ReplayArguments),
    /// Print what operators have done
    Audit(Report),
}

#[derive(Args)]
pub struct FilterArguments {
    /// The transport, or a local queue that has a log [default: all, and what listeners have refused]
    transport: Option<String>,
    /// Only from this time on: 2h (ago), 2027-01-01T08:00 (local) or 2027-01-01T08:00Z
    #[arg(long, value_parser = local_time, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_parser = local_time, value_name = "TIME")]
    until: Option<Timestamp>,
    /// Only those with this text, in any case, in their input, payload or replies
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Make --grep mind case, and the spaces around its text
    #[arg(long, requires = "grep")]
    exact: bool,
    /// Only those whose input has exactly this value, such as serial=SN-1003; it can be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    field: Vec<String>,
    /// Only those of this map
    #[arg(long)]
    map: Option<String>,
    #[arg(long, help = format!("Only those that are {}", MessageStatus::NAMES))]
    status: Option<MessageStatus>,
    /// Only this message, and its replays
    #[arg(long)]
    id: Option<MessageId>,
    /// Read payloads that are not UTF-8, and name no encoding, as text in this one, such as ibm037
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
}

/// Reads a time, which is in this machine's zone unless it names another.
pub fn local_time(text: &str) -> std::result::Result<Timestamp, BadTime> {
    parse_time(text, &TimeZone::system())
}

impl From<FilterArguments> for Query {
    fn from(arguments: FilterArguments) -> Self {
        let FilterArguments { transport, since, until, grep, exact, field, map, status, id, encoding } =
            arguments;
        Self { transport, since, until, map, id, status, grep, exact, field, encoding }
    }
}

pub async fn run(project: &Project, command: LogCommand) -> Result {
    match command {
        LogCommand::Show(arguments) => show::show(project, &folders(project).await?, arguments),
        LogCommand::Stats { filter, report } => {
            stats::stats(project, &folders(project).await?, &filter.into(), report)
        }
        LogCommand::Replay(arguments) => replay::replay(project, arguments).await,
        LogCommand::Audit(report) => Ok(audit(project, report)?),
    }
}

/// Where the logs are. They are read directly, so a running node is first asked to write its latest lines.
pub async fn folders(project: &Project) -> Result<Folders> {
    if let Ok(Some(mut client)) = connect(project).await
        && let Ok(Ok(staging_dir)) = tokio::time::timeout(FLUSH_LIMIT, client.flush_logs()).await
    {
        return Ok(Folders::new(&project.data_dir, &staging_dir));
    }
    project.check_resolved()?;
    Ok(project.log_folders())
}

pub fn compile(project: &Project, query: &Query) -> Result<Filter> {
    query.compile(&project.input_paths()).map_err(|error| Error::Usage(error.to_string()))
}

fn check_name(project: &Project, query: &Query) -> Result {
    let known = [project.names("transports"), project.names("queues"), vec![DEAD_LETTER_QUEUE]].concat();
    if let Some(name) = query.transport.as_ref().filter(|name| !known.contains(&name.as_str())) {
        return Err(Error::Usage(format!("there is no transport `{name}`; {}", suggest(name, known))));
    }
    Ok(())
}

/// Says why a search may have found nothing.
fn explain_absence(project: &Project, query: &Query) -> Result {
    check_name(project, query)?;
    let inputs = project.input_paths();
    let mut fields = query.field.iter().filter_map(|field| Some(field.split_once('=')?.0.trim()));
    let help = match (fields.find(|name| inputs.iter().all(|input| input.name != *name)), query.status) {
        (Some(_), _)
            if query
                .transport
                .as_ref()
                .is_some_and(|name| project.names("queues").contains(&name.as_str())) =>
        {
            "; a local queue's messages have no inputs, so use `--grep`".into()
        }
        (Some(_), _) if inputs.is_empty() => "; this node has no maps, and so no inputs; use `--grep`".into(),
        (Some(name), _) => {
            let names = BTreeSet::from_iter(inputs.iter().map(|input| input.name.as_str()));
            format!("; no map has an input `{name}`: {}", suggest(name, names))
        }
        (_, Some(MessageStatus::Failed | MessageStatus::Refused)) => {
            "; those that a destination refused for good are `--status dead_lettered`".into()
        }
        (_, Some(_)) => String::new(),
        (_, None) if !query.field.is_empty() => {
            "; only transports and queues with `mapping_log` were searched, and only `--grep` finds a refused input"
                .into()
        }
        (_, None) if query.grep.is_some() => "; only transports and queues with `mapping_log` were searched".into(),
        (_, None) => "; a transport logs only if it sets `mapping_log`".into(),
    };
    Ok(writeln!(io::stderr(), "no logged message matches{help}")?)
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
