//! `towline log show`

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde_json::value::RawValue;
use towline_connector::Charset;
use towline_connector::content_type::charset_named;
use towline_mapping_log::{Entry, Fate, Filter, MessageStatus, Order, search};
use towline_node::Project;

use super::{FilterArguments, explain_absence};
use crate::error::Result;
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
}

pub fn show(project: &Project, arguments: ShowArguments) -> Result {
    let ShowArguments { filter, last, follow, format, json } = arguments;
    let filter = Filter::from(filter);
    let folders = project.log_folders();
    let mut out = BufWriter::new(io::stdout().lock());
    let format = format.unwrap_or(if json {
        Format::Json
    } else if filter.id.is_some() {
        Format::Story
    } else {
        Format::Table
    });
    if format == Format::Csv {
        // Without a byte order mark, Excel takes the file for a legacy encoding.
        write!(out, "\u{feff}{}\r\n", COLUMNS.join(","))?;
    }
    let mut newest = Vec::new();
    let mut found = false;
    let order = if last.is_some() { Order::NewestFirst } else { Order::OldestFirst };
    let mut cursor = search(&folders, &filter, order, |entry| {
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
        explain_absence(project, &filter)?;
    }
    if !follow {
        return Ok(());
    }
    loop {
        std::thread::sleep(FOLLOW_INTERVAL);
        let visit = |entry| print(&mut out, &entry, format, &filter).map(ControlFlow::Continue);
        cursor = search(&folders, &filter, Order::ChangedSince(&cursor), visit)?;
        out.flush()?;
    }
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
        (Format::Story, _) => writeln!(out, "{}", head().trim_end()).and_then(|()| print_story(out, entry)),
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
    for attempt in &entry.attempts {
        let again = attempt.until.map(|until| format!(" (and {} more, until {until:.3})", attempt.repeats));
        let outcome = word(attempt.outcome);
        line(
            "attempt",
            &format!("{:.3}  {outcome}  {}{}", attempt.time, attempt.detail, again.unwrap_or_default()),
        )?;
    }
    match entry.status {
        MessageStatus::Ended(Fate::DeadLettered) => {
            line("next", &format!("`towline queue retry --id {}` sends it again", entry.id))
        }
        _ => Ok(()),
    }
}

fn print_hex(out: &mut impl Write, entry: &Entry, assumed: Option<Charset>) -> io::Result<()> {
    // Taken a byte at a time, UTF-8 shows just what is ASCII.
    let charset = charset_named(&entry.headers)
        .or(assumed)
        .filter(|charset| charset.is_single_byte())
        .unwrap_or(Charset::Utf8);
    let character = |byte: &u8| {
        let text = charset.decode(std::slice::from_ref(byte)).and_then(|text| text.chars().next());
        text.filter(|each| !each.is_control()).unwrap_or('.')
    };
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
    let attempts: u64 = entry.attempts.iter().map(|attempt| 1 + attempt.repeats).sum();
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
