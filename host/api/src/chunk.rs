//! What goes with a chunk of a file's events.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_connector::{MessageId, Metadata, Rejection};
use towline_mapping_log::Original;
use towline_pipeline::{Chunk, FileProgress};

use crate::wire::other_version;

/// A chunk's place in its file, and that file's metadata, as a query can carry them.
#[derive(Serialize, Deserialize)]
pub struct SentChunk {
    file: String,
    from: u64,
    to: u64,
    /// The id under which the mapping logs keep the file.
    original: Option<MessageId>,
    /// A JSON object.
    metadata: Option<String>,
}

impl SentChunk {
    /// Describes a chunk of the file that has this identity.
    pub fn new<Events>(file: &str, original: Option<MessageId>, chunk: &Chunk<Events>) -> Self {
        let metadata = chunk.metadata.facts().and_then(|facts| serde_json::to_string(facts).ok());
        Self { file: file.into(), from: chunk.from, to: chunk.to, original, metadata }
    }

    pub(crate) fn into_parts(self) -> Result<(FileProgress, Metadata, Option<MessageId>), Rejection> {
        let Self { file, from, to, original, metadata } = self;
        let facts: Map<String, Value> =
            serde_json::from_str(metadata.as_deref().unwrap_or("{}")).map_err(|_| other_version())?;
        Ok((FileProgress { file, from, to }, facts.into(), original))
    }
}

/// The place of some bytes in a file that the mapping logs are to keep, as a query can carry it.
#[derive(Serialize, Deserialize)]
pub struct SentPart {
    /// The file's description, in JSON.
    original: String,
    offset: u64,
}

impl SentPart {
    /// Describes the part of an original that starts at `offset`.
    pub fn new(original: &Original, offset: u64) -> Self {
        Self { original: serde_json::json!(original).to_string(), offset }
    }

    pub(crate) fn into_parts(self) -> Result<(Original, u64), Rejection> {
        Ok((serde_json::from_str(&self.original).map_err(|_| other_version())?, self.offset))
    }
}
