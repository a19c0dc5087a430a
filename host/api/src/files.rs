//! The handlers that read files: the mapping logs, and the staging folder.

use std::fmt::Display;
use std::fs::{self, DirEntry};
use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;
use towline_connector::{MessageId, Rejection, RejectionKind};
use towline_mapping_log::{Entry, Filter, Order, parse_time, search};
use towline_node::Node;

use crate::call::Call;

/// The content type of a download.
pub(crate) const CONTENT_TYPE: &str = "application/octet-stream";
const MAX_DOWNLOAD_BYTES: u64 = 100_000_000;
const DEFAULT_ENTRIES: u16 = 100;
/// A search gives no further entries once their inputs and payloads come to this.
const MAX_ENTRY_BYTES: usize = 8 << 20;
const PERMIT_LIMIT: Duration = Duration::from_secs(10);

/// The options of `log show`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LogQuery {
    transport: Option<String>,
    since: Option<String>,
    until: Option<String>,
    map: Option<String>,
    id: Option<MessageId>,
    status: Option<String>,
    grep: Option<String>,
    /// The most to give. Without this, 100.
    last: Option<u16>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct StagedFile {
    name: String,
    bytes: u64,
    #[schemars(with = "String")]
    modified: Timestamp,
    /// Whether a map or a transport uses it as a plugin.
    is_loaded: bool,
}

pub(crate) async fn search_log(call: Call, query: LogQuery) -> Result<Vec<Entry>, Rejection> {
    let filter = Filter {
        status: parse_option("status", query.status, str::parse)?,
        since: parse_option("since", query.since, parse_time)?,
        until: parse_option("until", query.until, parse_time)?,
        transport: query.transport,
        map: query.map,
        id: query.id,
        grep: query.grep,
        encoding: None,
    };
    let wanted = usize::from(query.last.unwrap_or(DEFAULT_ENTRIES));
    read_files(move || {
        let logs = call.node.pipeline().logs();
        logs.flush();
        let mut entries = Vec::new();
        let mut bytes = 0;
        let collect = |entry: Entry| {
            bytes += entry.bytes().len() + entry.input.as_ref().map_or(0, |input| input.get().len());
            entries.push(entry);
            let has_room = entries.len() < wanted && bytes < MAX_ENTRY_BYTES;
            Ok(if has_room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        search(logs.folders(), &filter, Order::NewestFirst, collect).map_err(Rejection::unavailable)?;
        Ok(entries)
    })
    .await
}

fn parse_option<T, E: Display>(
    key: &str,
    text: Option<String>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Rejection> {
    let parsed = text.as_deref().map(parse).transpose();
    parsed.map_err(|error| Rejection::new(RejectionKind::Malformed, format!("`{key}`: {error}")))
}

pub(crate) async fn list_staging(call: Call) -> Result<Vec<StagedFile>, Rejection> {
    read_files(move || staged_files(&call.node).map_err(Rejection::unavailable)).await
}

pub(crate) async fn download(call: Call, name: String) -> Result<Vec<u8>, Rejection> {
    read_files(move || {
        let files = staged_files(&call.node).map_err(Rejection::unavailable)?;
        let Some(file) = files.iter().find(|file| file.name == name) else {
            return Err(Rejection::new(RejectionKind::Unknown, "there is no such file in staging"));
        };
        if file.bytes > MAX_DOWNLOAD_BYTES {
            return Err(Rejection::new(RejectionKind::TooLarge, "the console gives files of up to 100MB"));
        }
        call.node.audit().write(&call.audit_record(format!("download {name}"), json!({})));
        fs::read(call.node.project().staging_dir.join(name)).map_err(Rejection::unavailable)
    })
    .await
}

/// Lists plain files alone, so that no link leads out of the folder.
fn staged_files(node: &Node) -> io::Result<Vec<StagedFile>> {
    let entries = match fs::read_dir(&node.project().staging_dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let routing = node.pipeline().routing();
    let describe = |entry: DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        let modified = metadata.modified().ok()?.try_into().ok()?;
        let is_loaded = routing.converters.plugins().hashes().any(|(plugin, _)| *plugin == name);
        Some(StagedFile { name, bytes: metadata.len(), modified, is_loaded })
    };
    let mut files: Vec<StagedFile> = entries.flatten().filter_map(describe).collect();
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

/// Runs work that reads logs or staging on one of a few threads, so that a share that hangs cannot take them all.
async fn read_files<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Rejection> + Send + 'static,
) -> Result<T, Rejection> {
    static READERS: Semaphore = Semaphore::const_new(8);
    let permit = tokio::time::timeout(PERMIT_LIMIT, READERS.acquire()).await;
    let permit = permit
        .map_err(|_| Rejection::unavailable("earlier requests are still reading the logs or staging"))?;
    let work = move || {
        let _permit = permit;
        work()
    };
    tokio::task::spawn_blocking(work).await.map_err(Rejection::unavailable)?
}
