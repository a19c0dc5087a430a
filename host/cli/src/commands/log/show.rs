//! `towline log show`

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde_json::value::RawValue;
use towline_connector::Charset;
use towline_connector::content_type::charset_named;
use towline_mapping_log::{Entry, Fate, Filter, Folders, MessageStatus, Order, Originals, Query, search};
use towline_node::Project;

use super::{FilterArguments, compile, explain_absence};
use crate::error::{Error, Result};
use crate::output::{print_json, printable, word};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
const COLUMNS: [&str; 9] =
    ["time", "transport", "map", "id", "status", "input", "payload", "attempts", "detail"];

#[derive(Args)]
pub struct ShowArguments {
    #[command(flatten)]
    filter: FilterArguments,
    /// Only the newest so many
    #[arg(long, value_name = "COUNT")]
    last: Option<NonZeroUsize>,
    /// Then go on printing each message as it comes, and again if its status changes
    #[arg(long, short)]
    follow: bool,
    /// How to print them [default: table, or story with --id]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A line for each
    Table,
    /// Each one's input, plugin, payload and attempts
    Story,
    /// An object on each line
    Json,
    /// For a spreadsheet; a cell that could be taken for a formula starts with an apostrophe
    Csv,
    /// Each payload's bytes, beside their characters
    Hex,
    /// With --id, the request, message or file that it was read from, as that came
    Original,
}

pub fn show(project: &Project, folders: &Folders, arguments: ShowArguments) -> Result {
    let ShowArguments { filter, last, follow, format, json } = arguments;
    let query = Query::from(filter);
    let filter = compile(project, &query)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let format = format.unwrap_or(if json {
        Format::Json
    } else if filter.id.is_some() {
        Format::Story
    } else {
        Format::Table
    });
    if format == Format::Original {
        return print_original(&mut out, folders, &filter);
    } else if format == Format::Csv {
        // Without a byte order mark, Excel takes the file for a legacy encoding.
        write!(out, "\u{feff}{}\r\n", COLUMNS.join(","))?;
    }
    let mut newest = Vec::new();
    let mut found = false;
    let order = if last.is_some() { Order::NewestFirst } else { Order::OldestFirst };
    let mut searched = search(folders, &filter, order, |entry| {
        found = true;
        let Some(last) = last else {
            return print(&mut out, &entry, format, &filter).map(ControlFlow::Continue);
        };
        newest.push(entry);
        Ok(if newest.len() < last.get() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    for entry in newest.iter().rev() {
        print(&mut out, entry, format, &filter)?;
    }
    out.flush()?;
    if !found {
        explain_absence(project, &query)?;
    }
    if !follow {
        return Ok(());
    }
    loop {
        std::thread::sleep(FOLLOW_INTERVAL);
        let visit = |entry| print(&mut out, &entry, format, &filter).map(ControlFlow::Continue);
        searched = search(folders, &filter, Order::ChangedSince(&searched.end), visit)?;
        out.flush()?;
    }
}

fn print_original(out: &mut impl Write, folders: &Folders, filter: &Filter) -> Result {
    if filter.id.is_none() {
        return Err(Error::Usage("`--format original` needs `--id`".into()));
    }
    let mut found = None;
    search(folders, filter, Order::OldestFirst, |entry| {
        found = entry.original.map(|id| (entry.transport, id));
        Ok(if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    let Some((transport, id)) = found else {
        return Err(Error::Failed(
            "no original was kept for that id; a JSON event's `input` is its original".into(),
        ));
    };
    let mut originals = Originals::new(folders.clone());
    // A part of a file must not pass for all of it, so nothing is printed until all is known to be there.
    if originals.read(&transport, id, &mut io::sink())?.is_none()
        || originals.read(&transport, id, out)?.is_none()
    {
        return Err(Error::Failed("its original has left the log".into()));
    }
    Ok(out.flush()?)
}

fn print(out: &mut impl Write, entry: &Entry, format: Format, filter: &Filter) -> io::Result<()> {
    let map = printable(entry.map.as_deref().unwrap_or("-"));
    let place = printable(entry.refusal.as_ref().map_or(&entry.transport, |refusal| &refusal.listener));
    let head =
        || format!("{:.3}  {place:<10}  {map:<10}  {}  {:<13}", entry.time, entry.id, word(entry.status));
    match (format, &entry.refusal) {
        (Format::Json, _) => print_json(out, entry),
        (Format::Csv, _) => print_row(out, entry),
        (Format::Table, None) => writeln!(out, "{}  {}", head(), printable(&payload(entry))),
        (Format::Table, Some(refusal)) => writeln!(out, "{}  {}", head(), printable(&refusal.reason)),
        (Format::Story | Format::Original, _) => {
            writeln!(out, "{}", head().trim_end()).and_then(|()| print_story(out, entry))
        }
        (Format::Hex, _) => {
            writeln!(out, "{}", head().trim_end()).and_then(|()| print_hex(out, entry, filter.encoding))
        }
    }
}

/// The part of a text that the log has kept, with its full size if there was more.
fn with_rest(kept: &str, size: Option<u64>, entry: &Entry) -> String {
    match size {
        Some(size) if entry.masked && kept.is_empty() => format!("({size} bytes, with a secret)"),
        Some(size) => format!("{kept}… ({size} bytes in all)"),
        None => kept.into(),
    }
}

fn payload(entry: &Entry) -> String {
    let encoded = entry.payload_base64.as_ref().map(|encoded| format!("base64:{encoded}"));
    with_rest(entry.text().or(encoded.as_deref()).unwrap_or_default(), entry.payload_size, entry)
}

fn input(entry: &Entry) -> String {
    logged_json(entry.input.as_deref(), entry.input_size, entry)
}

/// JSON that the log has whole, or the start of it that the log has as a string.
fn logged_json(json: Option<&RawValue>, size: Option<u64>, entry: &Entry) -> String {
    let written = json.map_or("", RawValue::get);
    with_rest(serde_json::from_str::<String>(written).as_deref().unwrap_or(written), size, entry)
}

fn print_story(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let mut line = |label: &str, text: &str| {
        if text.is_empty() { Ok(()) } else { writeln!(out, "  {label:<8} {}", printable(text)) }
    };
    if let Some(refusal) = &entry.refusal {
        line("from", &refusal.caller)?;
        line("reason", &refusal.reason)?;
    }
    if let Some(first) = entry.replay_of {
        line("replay", &format!("of {first}"))?;
    }
    line("input", &input(entry))?;
    line("previous", &logged_json(entry.previous.as_deref(), entry.previous_size, entry))?;
    for plugin in entry.plugin.iter().flat_map(|last| last.earlier_steps.iter().chain([last])) {
        line(
            "plugin",
            &format!("{}, transform {}, SHA-256 {}", plugin.file, plugin.transform, plugin.sha256),
        )?;
    }
    for (name, value) in &entry.headers {
        line("header", &format!("{name}: {value}"))?;
    }
    line("payload", &payload(entry))?;
    for (index, attempt) in entry.attempts.iter().enumerate() {
        if index == Entry::FIRST_ATTEMPTS && entry.attempts_left_out > 0 {
            line("attempt", &format!("({} more are left out here)", entry.attempts_left_out))?;
        }
        let again = attempt.until.map(|until| format!(" (and {} more, until {until:.3})", attempt.repeats));
        let outcome = word(attempt.outcome);
        line(
            "attempt",
            &format!("{:.3}  {outcome}  {}{}", attempt.time, attempt.detail, again.unwrap_or_default()),
        )?;
    }
    match entry.status {
        MessageStatus::Ended(Fate::DeadLettered) => line(
            "next",
            &format!(
                "unless it has been replayed, `towline queue retry --id {}` sends this payload again",
                entry.id
            ),
        ),
        _ => Ok(()),
    }
}

fn print_hex(out: &mut impl Write, entry: &Entry, assumed: Option<Charset>) -> io::Result<()> {
    let charset = charset_named(&entry.headers).or(assumed).unwrap_or_default();
    let character = |byte: &u8| charset.shown(*byte);
    for (row, bytes) in entry.bytes().chunks(16).enumerate() {
        let digits = Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(" ");
        writeln!(
            out,
            "  {:08x}  {digits:<47}  |{}|",
            row * 16,
            bytes.iter().map(character).collect::<String>()
        )?;
    }
    if entry.payload_size.is_some() {
        writeln!(out, "  {}", with_rest("", entry.payload_size, entry))?;
    }
    Ok(())
}

fn print_row(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let attempts =
        entry.attempts_left_out + entry.attempts.iter().map(|attempt| 1 + attempt.repeats).sum::<u64>();
    let cells: [String; COLUMNS.len()] = [
        format!("{:.6}", entry.time),
        entry.transport.clone(),
        entry.map.clone().unwrap_or_default(),
        entry.id.to_string(),
        word(entry.status),
        input(entry),
        payload(entry),
        attempts.to_string(),
        entry.detail().unwrap_or_default().into(),
    ];
    let mut row = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::Always)
        .buffer_capacity(512)
        .from_writer(Vec::new());
    row.write_record(cells.map(|cell| escape_formulas(&printable(&cell))))?;
    out.write_all(&row.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// Puts an apostrophe before anything that a spreadsheet would run. One that splits cells at `;` ignores the quotes, so a
/// formula could also start after a semicolon.
fn escape_formulas(cell: &str) -> String {
    let is_formula = |part: &str| {
        part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    Vec::from_iter(
        cell.split(';').map(|part| if is_formula(part) { format!("'{part}") } else { part.into() }),
    )
    .join(";")
}
