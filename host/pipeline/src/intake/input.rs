//! The kinds of input that a map takes.

use std::sync::Arc;

use jiff::Timestamp;
use towline_connector::{Bytes, Metadata, Record};
use towline_mapping::{Batch, InputFormat};
use towline_mapping_log::Lineage;

/// What is to be mapped for one commit.
pub(super) enum MapInput {
    /// What a listener has received, with any format that the listener insists on.
    Records(Vec<Record>, Option<InputFormat>),
    /// Events from files, which have already been through their format or decoder.
    Chunks(Vec<FileChunk>),
    /// Events from the mapping log, for just one of the map's transports.
    Replay { events: Vec<Replayed>, transport: String },
}

pub(super) struct FileChunk {
    pub events: ChunkEvents,
    pub metadata: Metadata,
    /// Where the first event lies in its file.
    pub lineage: Lineage,
}

pub(super) enum ChunkEvents {
    /// From a file that this process reads.
    Batch(Arc<Batch>),
    /// JSON lines from a command, whose maps may differ from the node's.
    Json(Bytes),
}

/// A logged event. It keeps its time, its sequence number and its previous event, and its messages get new ids.
#[derive(Debug)]
pub struct Replayed {
    /// The first message that it became, and its original.
    pub lineage: Lineage,
    /// When it came in.
    pub time: Timestamp,
    /// Its sequence number, or 0.
    pub sequence: u64,
    /// The event, in JSON.
    pub input: Vec<u8>,
    /// What it saw as `previous`, in JSON.
    pub previous: Option<Vec<u8>>,
}

impl ChunkEvents {
    fn size(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.size(),
            Self::Json(json) => json.len(),
        }
    }
}

impl MapInput {
    /// The records that a listener has received. Other input has none.
    pub fn records(&self) -> &[Record] {
        if let Self::Records(records, _) = self { records } else { &[] }
    }

    /// The number of records, chunks or logged events.
    pub fn len(&self) -> usize {
        match self {
            Self::Records(records, _) => records.len(),
            Self::Chunks(chunks) => chunks.len(),
            Self::Replay { events, .. } => events.len(),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Records(records, _) => records.iter().map(|record| record.body.len()).sum(),
            Self::Chunks(chunks) => chunks.iter().map(|chunk| chunk.events.size()).sum(),
            Self::Replay { events, .. } => events.iter().map(|event| event.input.len()).sum(),
        }
    }
}
