//! `towline log show`

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::time::Duration;

use clap::{Args, ValueEnum};
use towline_charset::Charset;
use towline_node::Project;
use towline_node::mapping_log::{Entry, Filter, Folders, MessageStatus, Order, search};
use towline_transports::{Fate, charset_named};

use super::{Choice, explain_absence};
use crate::error::Result;
use crate::output::{print_json, printable, word};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
const COLUMNS: [&str; 9] =
    ["time", "transport", "map", "id", "status", "input", "payload", "attempts", "detail"];

#[derive(Args)]
pub struct ShowArguments {
    #[command(flatten)]
    choice: Choice,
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

pub fn show(
    project: &Project,
    ShowArguments { choice, last, follow, format, json }: ShowArguments,
) -> Result {
    let (filter, folders, mut out) =
        (Filter::from(choice), Folders::of(project), BufWriter::new(io::stdout().lock()));
    let format = format.unwrap_or(if json {
        Format::Json
    } else if filter.id.is_some() {
        Format::Story
    } else {
        Format::Table
    });
    if format == Format::Csv {
        // Without the mark, Excel takes the file for a legacy encoding.
        write!(out, "\u{feff}{}\r\n", COLUMNS.join(","))?;
    }
    let (mut newest, mut found) = (Vec::new(), false);
    let mut cursor = search(
        &folders,
        &filter,
        if last.is_some() { Order::NewestFirst } else { Order::OldestFirst },
        |entry| {
            found = true;
            let Some(last) = last else {
                return print(&mut out, &entry, format, &filter).map(ControlFlow::Continue);
            };
            newest.push(entry);
            Ok(if newest.len() < last.get() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        },
    )?;
    newest.iter().rev().try_for_each(|entry| print(&mut out, entry, format, &filter))?;
    out.flush()?;
    if !found {
        explain_absence(project, &filter)?;
    }
    loop {
        if !follow {
            return Ok(());
        }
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

/// `kept`, with word of whatever was not.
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
    let written = entry.input.as_ref().map_or("", |input| input.get());
    with_rest(serde_json::from_str::<String>(written).as_deref().unwrap_or(written), entry.input_size, entry)
}

fn print_story(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let mut line = |label: &str, text: &str| {
        if text.is_empty() { Ok(()) } else { writeln!(out, "  {label:<8} {}", printable(text)) }
    };
    entry.refusal.iter().try_for_each(|refusal| {
        line("from", &refusal.caller).and_then(|()| line("reason", &refusal.reason))
    })?;
    line("input", &input(entry))?;
    if let Some(plugin) = &entry.plugin {
        line(
            "plugin",
            &format!("{}, transform {}, SHA-256 {}", plugin.file, plugin.transform, plugin.sha256),
        )?;
    }
    entry.headers.iter().try_for_each(|(name, value)| line("header", &format!("{name}: {value}")))?;
    line("payload", &payload(entry))?;
    entry.attempts.iter().try_for_each(|attempt| {
        let again = attempt.until.map(|until| format!(" (and {} more, until {until:.3})", attempt.repeats));
        line(
            "attempt",
            &format!(
                "{:.3}  {}  {}{}",
                attempt.time,
                word(attempt.outcome),
                attempt.detail,
                again.unwrap_or_default()
            ),
        )
    })?;
    match entry.status {
        MessageStatus::Ended(Fate::DeadLettered) => {
            line("next", &format!("`towline queue retry --id {}` sends it again", entry.id))
        }
        _ => Ok(()),
    }
}

fn print_hex(out: &mut impl Write, entry: &Entry, assumed: Option<Charset>) -> io::Result<()> {
    let charset = charset_named(&entry.headers)
        .or(assumed)
        .filter(|charset| charset.is_single_byte())
        .unwrap_or(Charset::Ascii);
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
    entry
        .payload_size
        .iter()
        .try_for_each(|_| writeln!(out, "  {}", with_rest("", entry.payload_size, entry)))
}

fn print_row(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let attempts: u64 = entry.attempts.iter().map(|attempt| 1 + attempt.repeats).sum();
    let (map, detail) = (entry.map.clone().unwrap_or_default(), entry.detail().unwrap_or_default().into());
    let cells: [String; COLUMNS.len()] = [
        format!("{:.6}", entry.time),
        entry.transport.clone(),
        map,
        entry.id.to_string(),
        word(entry.status),
        input(entry),
        payload(entry),
        attempts.to_string(),
        detail,
    ];
    let mut row = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::Always)
        .buffer_capacity(512)
        .from_writer(Vec::new());
    row.write_record(cells.map(|cell| harmless(&printable(&cell))))?;
    out.write_all(&row.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// A spreadsheet that parts cells at `;` pays no heed to our quotes, so a formula could also start after one.
fn harmless(cell: &str) -> String {
    let is_formula = |part: &str| {
        part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    Vec::from_iter(
        cell.split(';').map(|part| if is_formula(part) { format!("'{part}") } else { part.into() }),
    )
    .join(";")
}
