//! The files in staging, as the console shows them.

use std::fs::{self, DirEntry};
use std::io;

use hyper::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use towline_transports::web::{json, respond};
use towline_transports::{Rejection, RejectionKind};

use super::api::{Call, Outcome, read_files};
use super::openapi::NoQuery;
use crate::Node;
use crate::admin::Action;
use crate::intake::unavailable;

pub(super) const BYTES: &str = "application/octet-stream";
const MAX_DOWNLOAD_BYTES: u64 = 100_000_000;

#[derive(Serialize, JsonSchema)]
pub(super) struct StagedFile {
    name: String,
    bytes: u64,
    #[schemars(with = "String")]
    modified: Timestamp,
    /// Whether a map or a transport uses it as a plugin.
    is_loaded: bool,
}

/// Only plain files count, so that no link leads out of the folder.
fn files(node: &Node) -> io::Result<Vec<StagedFile>> {
    let entries = match fs::read_dir(&node.project.staging_dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let plan = node.plan();
    let describe = |entry: DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
        let found = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        let is_loaded = plan.converters.plugins.hashes().any(|(plugin, _)| *plugin == name);
        Some(StagedFile {
            name,
            bytes: found.len(),
            modified: found.modified().ok()?.try_into().ok()?,
            is_loaded,
        })
    };
    let mut files: Vec<StagedFile> = entries.flatten().filter_map(describe).collect();
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

pub(super) async fn list(Call { node, .. }: Call, _: NoQuery) -> Outcome {
    read_files(move || Ok(json(StatusCode::OK, &files(&node).map_err(unavailable)?))).await
}

pub(super) async fn download(Call { node, name, by }: Call, _: NoQuery) -> Outcome {
    let read = move || match files(&node).map_err(unavailable)?.iter().find(|file| file.name == name) {
        None => Err(Rejection::new(RejectionKind::Unknown, "there is no such file in staging")),
        Some(file) if file.bytes > MAX_DOWNLOAD_BYTES => {
            Err(Rejection::new(RejectionKind::TooLarge, "the console gives files of up to 100MB"))
        }
        Some(_) => {
            node.audit.record(
                Action::new(&by, format!("download {name}"), serde_json::json!({})),
                Ok(RawValue::NULL),
            );
            Ok(respond(
                StatusCode::OK,
                BYTES,
                fs::read(node.project.staging_dir.join(name)).map_err(unavailable)?,
            ))
        }
    };
    read_files(read).await
}
