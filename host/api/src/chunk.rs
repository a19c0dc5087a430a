//! What goes with a chunk of a file's events.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_connector::{Metadata, Rejection};
use towline_pipeline::{Chunk, FileProgress};

use crate::wire::other_version;

/// A chunk's place in its file, and that file's metadata, as a query can carry them.
#[derive(Serialize, Deserialize)]
pub struct SentChunk {
    file: String,
    from: u64,
    to: u64,
    /// A JSON object.
    metadata: Option<String>,
}

impl SentChunk {
    /// Describes a chunk of the file that has this identity.
    pub fn new<Events>(file: &str, chunk: &Chunk<Events>) -> Self {
        let metadata = chunk.metadata.facts().and_then(|facts| serde_json::to_string(facts).ok());
        Self { file: file.into(), from: chunk.from, to: chunk.to, metadata }
    }

    pub(crate) fn into_parts(self) -> Result<(FileProgress, Metadata), Rejection> {
        let Self { file, from, to, metadata } = self;
        let facts: Map<String, Value> =
            serde_json::from_str(metadata.as_deref().unwrap_or("{}")).map_err(|_| other_version())?;
        Ok((FileProgress { file, from, to }, facts.into()))
    }
}
