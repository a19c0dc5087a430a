//! `towline log show`

use std::io::{self, BufWriter, Write};

use clap::Args;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use towline_node::Project;
use towline_node::mapping_log::{self, Entry, Filter, MessageStatus};
use towline_queue::MessageId;
use towline_settings::{Period, suggest};

use crate::arguments::Report;
use crate::error::{Error, Result};
use crate::output::{printable, word};

const STATUSES: &str = "queued, failed, delivered, dead_lettered, expired, evicted, withdrawn or filtered";

#[derive(Args)]
pub struct ShowArguments {
    /// The transport [default: all]
    transport: Option<String>,
    /// Only from this time on: 2h (ago), 2027-01-01T08:00 (local) or 2027-01-01T08:00Z
    #[arg(long, value_parser = moment, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_parser = moment, value_name = "TIME")]
    until: Option<Timestamp>,
    /// Only those with this text in their input, payload or replies
    #[arg(long, value_name = "TEXT")]
    grep: Option<String>,
    /// Only those of this map
    #[arg(long)]
    map: Option<String>,
    #[arg(long, value_parser = status, help = format!("Only those that are {STATUSES}"))]
    status: Option<MessageStatus>,
    /// Only this message, with its input and each attempt
    #[arg(long)]
    id: Option<MessageId>,
    #[command(flatten)]
    report: Report,
}

pub fn moment(text: &str) -> std::result::Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(Period::try_from(text.to_owned()).ok()?.0).ok();
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(local).or_else(ago).ok_or("expected a time such as 2h or 2027-01-01T08:00")
}

fn status(text: &str) -> std::result::Result<MessageStatus, String> {
    match serde_json::from_value(text.replace('-', "_").into()) {
        Ok(MessageStatus::Ended(towline_transports::Fate::Failed(_))) | Err(_) => {
            Err(format!("expected {STATUSES}"))
        }
        Ok(status) => Ok(status),
    }
}

pub fn show(project: &Project, arguments: ShowArguments) -> Result {
    let ShowArguments { transport, since, until, grep, map, status, id, report } = arguments;
    let filter = Filter { transport, since, until, map, id, status, grep };
    let mut out = BufWriter::new(io::stdout().lock());
    let mut found = false;
    mapping_log::read(&project.data_dir, &filter, |entry| {
        found = true;
        if report.json {
            serde_json::to_writer(&mut out, &entry)?;
            return writeln!(out);
        }
        print(&mut out, &entry, id.is_some())
    })?;
    out.flush()?;
    let known = project.names("transports");
    match filter.transport {
        Some(name) if !found && !known.contains(&name.as_str()) => {
            Err(Error::Usage(format!("there is no transport `{name}`; {}", suggest(&name, known))))
        }
        _ if found => Ok(()),
        _ => Ok(writeln!(
            io::stderr(),
            "no logged message matches; a transport logs only if it sets `mapping_log`"
        )?),
    }
}

fn print(out: &mut impl Write, entry: &Entry, whole_story: bool) -> io::Result<()> {
    let shortened =
        |size: Option<u64>| size.map(|size| format!("… ({size} bytes in all)")).unwrap_or_default();
    let payload = match (&entry.payload, &entry.payload_base64) {
        (Some(text), _) => printable(text),
        (None, Some(encoded)) => format!("base64:{}", printable(encoded)),
        (None, None) => String::new(),
    } + &shortened(entry.payload_size);
    let map = entry.map.as_deref().unwrap_or("-");
    write!(out, "{:.3}  {}  {map}  {}  {:<9}", entry.time, entry.transport, entry.id, word(entry.status))?;
    if !whole_story {
        return writeln!(out, "  {payload}");
    }
    if let Some(input) = &entry.input {
        write!(out, "\n  input    {}{}", printable(input.get()), shortened(entry.input_size))?;
    }
    if let Some(plugin) = &entry.plugin {
        write!(
            out,
            "\n  plugin   {}",
            printable(&format!("{}, transform {}, SHA-256 {}", plugin.file, plugin.transform, plugin.sha256))
        )?;
    }
    for (name, value) in &entry.headers {
        write!(out, "\n  header   {}", printable(&format!("{name}: {value}")))?;
    }
    writeln!(out, "\n  payload  {payload}")?;
    for attempt in &entry.attempts {
        writeln!(
            out,
            "  attempt  {:.3}  {}  {}",
            attempt.time,
            word(attempt.outcome),
            printable(&attempt.detail)
        )?;
    }
    Ok(())
}
