//! `towline queue export` and `import`. The file has a JSON object on each line: its format, each message, and their count.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::NamedTempFile;
use towline_node::admin::{Request, Resumption};
use towline_node::{ExportPage, Exported, FileProgress, Project};
use towline_transports::Browse;
use xxhash_rust::xxh3::Xxh3;

use super::{Filter, PAGE_SIZE};
use crate::arguments::Report;
use crate::commands::send::finish_file;
use crate::error::{Error, Result};
use crate::output::count;
use crate::session::Session;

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
struct Head {
    towline_export: u32,
    queue: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Foot {
    messages: u64,
}

pub async fn export(
    project: &Project,
    ExportArguments { name, file, filter, report }: ExportArguments,
) -> Result {
    let unwritable = |error: io::Error| Error::Failed(format!("cannot write {}: {error}", file.display()));
    if file.exists() {
        return Err(unwritable(io::ErrorKind::AlreadyExists.into()));
    }
    // It gets its name only when whole, and is readable by its owner alone.
    let folder = std::path::absolute(&file)?.with_file_name("");
    let partial = NamedTempFile::new_in(&folder).map_err(unwritable)?;
    let write = async |session: &mut Session| {
        write_messages(session, &name, filter.into(), BufWriter::new(partial.as_file())).await
    };
    let messages = Session::for_queues(project).await?.run(write).await?;
    let named = partial.as_file().sync_all().and_then(|()| Ok(partial.persist_noclobber(&file)?));
    named.and_then(|_| File::open(folder)?.sync_all()).map_err(unwritable)?;
    Ok(report.print(&json!({"exported": messages}), |out, _| {
        writeln!(out, "wrote {} to {}", count(messages, "message"), file.display())
    })?)
}

async fn write_messages(
    session: &mut Session,
    name: &str,
    mut filter: Browse,
    mut out: impl Write,
) -> Result<u64> {
    writeln!(out, "{}", json!(Head { towline_export: FORMAT_VERSION, queue: name.into() }))?;
    let (mut left, mut messages) = (Some(filter.max.unwrap_or(NonZeroU32::MAX)), 0);
    while let Some(wanted) = left {
        filter.max = Some(wanted.min(PAGE_SIZE));
        let page: ExportPage =
            session.ask(Request::Export(name.into(), filter.clone()), Bytes::new()).await?;
        page.messages.iter().try_for_each(|message| writeln!(out, "{message}"))?;
        messages += page.messages.len() as u64;
        left = NonZeroU32::new(wanted.get() - page.messages.len() as u32).filter(|_| page.next.is_some());
        filter.after = page.next;
    }
    writeln!(out, "{}", json!(Foot { messages })).and_then(|()| out.flush())?;
    Ok(messages)
}

/// Each line that is not blank, with its number.
fn lines(file: &File) -> impl Iterator<Item = (io::Result<String>, u64)> {
    BufReader::new(file)
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
}

/// Gives its number of messages, and a hash of them.
fn check(file: &File) -> std::result::Result<(u64, u128), String> {
    let (mut lines, mut messages, mut hash) = (lines(file), 0, Xxh3::new());
    let first = lines.next().and_then(|(line, _)| line.ok()).unwrap_or_default();
    match serde_json::from_str(first.trim_start_matches('\u{feff}')) {
        Ok(Head { towline_export: ..=FORMAT_VERSION, .. }) => {}
        Ok(_) => return Err("it has a newer format than this program; upgrade Towline".into()),
        Err(_) => return Err("it is not from `queue export`; `queue put` takes other files".into()),
    }
    while let Some((line, number)) = lines.next() {
        let line = line.map_err(|error| format!("line {number}: {error}"))?;
        match serde_json::from_str(&line) {
            Ok(Foot { messages: said }) if said == messages && lines.next().is_none() => {
                return Ok((messages, hash.digest128()));
            }
            Ok(Foot { messages: said }) => {
                return Err(format!(
                    "line {number} ends it with a count of {said}, but it has {messages} before that, or more after"
                ));
            }
            Err(_) => Exported::read(line.as_bytes(), |_| Ok(()))
                .map_err(|error| format!("line {number}: {error}"))?,
        }
        hash.update(line.as_bytes());
        messages += 1;
    }
    Err("it is cut short: its last line, with the count, is missing".into())
}

pub async fn import(
    project: &Project,
    ImportArguments { name, file: path, report }: ImportArguments,
) -> Result {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::Failed(format!("{}: {cause}\nnothing was imported", Path::display(&path)))
    };
    let mut file = File::open(&path).map_err(|error| unusable(&error))?;
    let (messages, hash) = check(&file).map_err(|error| unusable(&error))?;
    file.rewind().map_err(|error| unusable(&error))?;
    let whole = FileProgress { file: format!("import/{name}/{hash:032x}"), from: 0, to: messages };
    let import = async |session: &mut Session| {
        let earlier = send_chunks(session, &name, &file, whole).await?;
        // The messages are accepted by now, and a failure would make a script import them twice.
        _ = report.print(&json!({"imported": messages - earlier, "imported_earlier": earlier}), |out, _| {
            write!(out, "put {} on {name}", count(messages - earlier, "message"))?;
            match earlier {
                0 => writeln!(out),
                _ => writeln!(out, ", after the {earlier} that an interrupted import had put"),
            }
        });
        finish_file(session).await;
        Ok(())
    };
    Session::for_queues(project).await?.run(import).await
}

/// Gives how many an interrupted import had already put.
async fn send_chunks(session: &mut Session, name: &str, file: &File, whole: FileProgress) -> Result<u64> {
    let Resumption { accepted: earlier, .. } =
        session.ask(Request::BeginFile { map: None, file: whole.file.clone() }, Bytes::new()).await?;
    let (mut from, mut chunk) = (earlier, String::new());
    for (to, (line, _)) in (1..=whole.to).zip(lines(file).skip(1)).skip(earlier as usize) {
        chunk += &(line? + "\n");
        if chunk.len() >= CHUNK_BYTES || to == whole.to {
            let progress = FileProgress { from, to, ..whole.clone() };
            let sent = session
                .ask::<()>(Request::Import(name.into(), progress), std::mem::take(&mut chunk).into())
                .await;
            sent.map_err(|error| match from {
                0 => error,
                _ => Error::Failed(format!(
                    "{error}\n{from} of {} messages are imported; the same command goes on from there",
                    whole.to
                )),
            })?;
            from = to;
        }
    }
    Ok(earlier)
}
