//! `towline queue export` and `import`. The file has a JSON object on each line: its format, each message, and their count.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_api::{Client, ImportedChunk};
use towline_connector::Rejection;
use towline_connector::queues::Browse;
use towline_node::Project;
use towline_queue_manager::Exported;
use xxhash_rust::xxh3::Xxh3;

use super::{Filter, Pager};
use crate::error::{Error, Result};
use crate::new_file::NewFile;
use crate::output::{Report, count};
use crate::session::{Session, finish_file};

const FORMAT_VERSION: u32 = 1;
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct ExportArguments {
    /// The queue, or a transport for its own queue
    name: String,
    /// The file, which must not exist yet
    file: PathBuf,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    report: Report,
}

#[derive(Args)]
pub struct ImportArguments {
    /// The queue, or a transport for its own queue
    name: String,
    /// What `queue export` wrote
    file: PathBuf,
    #[command(flatten)]
    report: Report,
}

#[derive(Serialize, Deserialize)]
struct Header {
    towline_export: u32,
    queue: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Footer {
    messages: u64,
}

pub async fn export(project: &Project, arguments: ExportArguments) -> Result {
    let ExportArguments { name, file, filter, report } = arguments;
    let new = NewFile::create(&file)?;
    let write = async |client: &mut Client| {
        write_messages(client, &name, filter.into(), BufWriter::new(new.file())).await
    };
    let messages = Session::for_queues(project).await?.run(write).await?;
    new.finish()?;
    Ok(report.print(&json!({"exported": messages}), |out, _| {
        writeln!(out, "wrote {} to {}", count(messages, "message"), file.display())
    })?)
}

async fn write_messages(client: &mut Client, name: &str, filter: Browse, mut out: impl Write) -> Result<u64> {
    writeln!(out, "{}", json!(Header { towline_export: FORMAT_VERSION, queue: name.into() }))?;
    let mut pager = Pager::new(filter);
    let mut messages = 0;
    while let Some(request) = pager.next_request() {
        let page = client.export(name, request).await?;
        for message in &page.messages {
            writeln!(out, "{message}")?;
        }
        messages += page.messages.len() as u64;
        pager.advance(page.messages.len(), page.next);
    }
    writeln!(out, "{}", json!(Footer { messages })).and_then(|()| out.flush())?;
    Ok(messages)
}

/// Each line that is not blank, with its number.
fn lines(file: &File) -> impl Iterator<Item = (io::Result<String>, u64)> {
    BufReader::new(file)
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
}

/// Why a file cannot be imported.
#[derive(Debug, thiserror::Error)]
enum BadExport {
    #[error("it has a newer format than this program; upgrade Towline")]
    NewerFormat,
    #[error("it is not from `queue export`; `queue put` takes other files")]
    NoHeader,
    #[error("line {0}: {1}")]
    Unreadable(u64, io::Error),
    #[error("line {0}: {1}")]
    Message(u64, Rejection),
    #[error("line {line} ends it with a count of {stated}, but it has {found} before that, or more after")]
    WrongCount { line: u64, stated: u64, found: u64 },
    #[error("it is cut short: its last line, with the count, is missing")]
    NoFooter,
}

/// Checks every line of an export. Gives its number of messages, and a hash of them.
fn check(file: &File) -> std::result::Result<(u64, u128), BadExport> {
    let mut lines = lines(file);
    let first = lines.next().and_then(|(line, _)| line.ok()).unwrap_or_default();
    let header: Header =
        serde_json::from_str(first.trim_start_matches('\u{feff}')).or(Err(BadExport::NoHeader))?;
    if header.towline_export > FORMAT_VERSION {
        return Err(BadExport::NewerFormat);
    }
    let mut found = 0;
    let mut hash = Xxh3::new();
    while let Some((line, number)) = lines.next() {
        let line = line.map_err(|error| BadExport::Unreadable(number, error))?;
        if let Ok(Footer { messages: stated }) = serde_json::from_str(&line) {
            if stated != found || lines.next().is_some() {
                return Err(BadExport::WrongCount { line: number, stated, found });
            }
            return Ok((found, hash.digest128()));
        }
        Exported::read(line.as_bytes(), |_| Ok(())).map_err(|error| BadExport::Message(number, error))?;
        hash.update(line.as_bytes());
        found += 1;
    }
    Err(BadExport::NoFooter)
}

pub async fn import(project: &Project, arguments: ImportArguments) -> Result {
    let ImportArguments { name, file: path, report } = arguments;
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::Failed(format!("{}: {cause}", path.display())).with_progress("nothing was imported")
    };
    let mut file = File::open(&path).map_err(|error| unusable(&error))?;
    let (messages, hash) = check(&file).map_err(|error| unusable(&error))?;
    file.rewind().map_err(|error| unusable(&error))?;
    let whole = ImportedChunk {
        path: path.display().to_string(),
        file: format!("import/{name}/{hash:032x}"),
        from: 0,
        to: messages,
    };
    let import = async |client: &mut Client| {
        let earlier = send_chunks(client, &name, &file, whole).await?;
        // The messages are accepted by now, and a failure would make a script import them twice.
        _ = report.print(&json!({"imported": messages - earlier, "imported_earlier": earlier}), |out, _| {
            write!(out, "put {} on {name}", count(messages - earlier, "message"))?;
            match earlier {
                0 => writeln!(out),
                _ => writeln!(out, ", after the {earlier} that an interrupted import had put"),
            }
        });
        finish_file(client).await;
        Ok(())
    };
    Session::for_queues(project).await?.run(import).await
}

/// Sends the messages that are left. Gives how many an interrupted import had already put.
async fn send_chunks(client: &mut Client, name: &str, file: &File, whole: ImportedChunk) -> Result<u64> {
    let earlier = client.begin_file(&whole.file, None).await?.accepted;
    let mut from = earlier;
    let mut chunk = String::new();
    for (to, (line, _)) in (1..=whole.to).zip(lines(file).skip(1)).skip(earlier as usize) {
        chunk += &(line? + "\n");
        if chunk.len() >= CHUNK_BYTES || to == whole.to {
            let progress = ImportedChunk { from, to, ..whole.clone() };
            let sent = client.import(name, progress, std::mem::take(&mut chunk)).await.map_err(Error::from);
            sent.map_err(|error| match from {
                0 => error,
                _ => error.with_progress(format!(
                    "{from} of {} messages are imported; the same command goes on from there",
                    whole.to
                )),
            })?;
            from = to;
        }
    }
    Ok(earlier)
}
