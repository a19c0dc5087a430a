//! The handlers for the staging folder.

use std::fs::{self, DirEntry};
use std::io;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use towline_connector::{Rejection, RejectionKind};
use towline_node::Node;

use crate::blocking::on_few_threads;
use crate::call::Call;

/// The content type of a download.
pub(crate) const CONTENT_TYPE: &str = "application/octet-stream";
const MAX_DOWNLOAD_BYTES: u64 = 100_000_000;

#[derive(Serialize, JsonSchema)]
pub(crate) struct StagedFile {
    name: String,
    bytes: u64,
    #[schemars(with = "String")]
    modified: Timestamp,
    /// Whether a map or a transport uses it as a plugin.
    is_loaded: bool,
}

pub(crate) async fn list_staging(call: Call) -> Result<Vec<StagedFile>, Rejection> {
    on_few_threads(move || staged_files(&call.node).map_err(Rejection::unavailable)).await
}

pub(crate) async fn download(call: Call, name: String) -> Result<Vec<u8>, Rejection> {
    on_few_threads(move || {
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
