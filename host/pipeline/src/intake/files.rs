//! Takes whole files from a listener.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use towline_connector::files::{
    CheckedFile, Chunk, FileIntake, Layout, OpenFile, Outline, RecordEnd, UnfinishedFile,
};
use towline_connector::{MessageId, Rejection, async_trait};
use towline_mapping::{Batch, InputFormat};
use towline_mapping_log::Lineage;
use towline_store::Transaction;

use super::ListenerIntake;
use super::input::{ChunkEvents, FileChunk, MapInput};
use crate::commit::{Commit, FileProgress, set_offset};
use crate::convert::{AbandonOnDrop, Arrival, Converter, Turn, Upload, outline};
use crate::health::IncidentKind;

/// A chunk's events, as a listener hands them back.
struct FileEvents {
    batch: Arc<Batch>,
    /// The id under which the mapping logs keep their file.
    original: Option<MessageId>,
}

fn unpack(chunk: Chunk) -> Result<FileChunk, Rejection> {
    let Chunk { events, from, metadata, .. } = chunk;
    let FileEvents { batch, original } =
        events.downcast_ref().ok_or_else(|| Rejection::unavailable("this chunk is not from the node"))?;
    let lineage = Lineage { original: original.map(|id| (id, from)), replay_of: None };
    Ok(FileChunk { events: ChunkEvents::Batch(batch.clone()), metadata, lineage })
}

/// The store's key for the mark that a file's failure has been recorded.
fn failure_key(file: &str) -> String {
    format!("failed/{file}")
}

impl ListenerIntake {
    /// The format in which a file is read. A decoder takes its bytes as they are.
    fn format_of(&self, converter: &Converter, path: &Path) -> InputFormat {
        if converter.decoder.is_some() {
            return InputFormat::Raw;
        }
        self.format.unwrap_or_else(|| converter.schema.read.format_of(InputFormat::of_file(path)))
    }

    /// The store's key for the list of the files that the listener last stored together.
    fn group_key(&self) -> String {
        format!("group/{}", self.state.name)
    }

    fn unfinished_key(&self) -> String {
        format!("unfinished/{}", self.state.name)
    }
}

#[async_trait]
impl FileIntake for ListenerIntake {
    fn new_id(&self) -> MessageId {
        self.pipeline.ids().series().take()
    }

    fn record_end(&self, map: &str, path: &Path) -> RecordEnd {
        match self.pipeline.routing().maps.get(map).map(|map| self.format_of(&map.converter, path)) {
            None | Some(InputFormat::Raw) => RecordEnd::Unmarked,
            Some(InputFormat::Csv | InputFormat::Delimited) => RecordEnd::Line,
            Some(InputFormat::Json | InputFormat::Jsonl | InputFormat::Xml) => RecordEnd::Bracket,
        }
    }

    fn layout(&self, map: &str, path: &Path) -> Layout {
        let routing = self.pipeline.routing();
        let Some(map) = routing.maps.get(map) else { return Layout::default() };
        let format = self.format_of(&map.converter, path);
        let read = &map.converter.schema.read;
        Layout {
            content_type: match format {
                InputFormat::Csv => Some("text/csv"),
                InputFormat::Json | InputFormat::Jsonl => Some("application/json"),
                InputFormat::Xml => Some("application/xml"),
                InputFormat::Delimited | InputFormat::Raw => None,
            },
            charset: read.charset(),
            is_table: matches!(format, InputFormat::Csv | InputFormat::Delimited),
            has_header: format == InputFormat::Csv,
            reads_title: map.converter.schema.reads_title(),
            delimiter: read.delimiter().and_then(<[u8]>::last).copied(),
        }
    }

    fn outline(&self, map: &str, path: &Path, lines: &[u8]) -> Result<Outline, Rejection> {
        let routing = self.pipeline.routing();
        let converter = &routing.map(map)?.converter;
        outline(converter, self.format_of(converter, path), lines)
    }

    async fn check(&self, map: &str, file: OpenFile) -> Result<CheckedFile, Rejection> {
        let OpenFile { file, path, length, skipped, metadata } = file;
        let map = self.pipeline.routing().map(map)?.clone();
        let queue_bytes = map.smallest_queue_bytes();
        let format = self.format_of(&map.converter, &path);
        let pipeline = self.pipeline.clone();
        let caller = AbandonOnDrop::default();
        let abandoned = caller.flag();
        let checking = tokio::task::spawn_blocking(move || {
            let arrival =
                Arrival { metadata: &metadata, abandoned: Some(&abandoned), ..Arrival::now(pipeline.ids()) };
            let mut upload = Upload::check(file.take(length), format, &map.converter, &arrival, |_| {})?;
            let original = upload.original(pipeline.ids().series().take()).filter(|_| map.keeps_originals);
            if let Some(original) = &original {
                for block in upload.blocks()? {
                    let (offset, bytes) = block?;
                    map.log_original(original, offset, &bytes);
                }
            }
            Ok((upload, original.map(|original| original.id)))
        });
        let (upload, original) = checking.await.map_err(Rejection::unavailable)??;
        Ok(CheckedFile {
            events: upload.events,
            chunks: upload.chunks(skipped, queue_bytes, move |batch| {
                Arc::new(FileEvents { batch: Arc::new(batch), original }) as _
            }),
        })
    }

    async fn submit(&self, map: &str, key: &str, chunk: Chunk) -> Result<(), Rejection> {
        let progress = FileProgress { file: key.into(), from: chunk.from, to: chunk.to };
        let input = MapInput::Chunks(vec![unpack(chunk)?]);
        let mut commit = self.pipeline.prepare_events(map, input, None, Turn::Whole).await?;
        commit.will_retry = true;
        let accepted = self.pipeline.admit_chunk(commit, progress).await?;
        self.state.count_accepted(accepted.accepted);
        Ok(())
    }

    async fn try_submit_all(&self, map: &str, files: Vec<(String, Chunk)>) -> bool {
        let mut offsets = Transaction::default();
        let mut chunks = Vec::new();
        let keys = Vec::from_iter(files.iter().map(|(key, _)| key));
        offsets.set(self.group_key(), serde_json::to_vec(&keys).ok());
        for (file, chunk) in files {
            FileProgress { file, from: chunk.from, to: chunk.to }.add_to(&mut offsets);
            let Ok(chunk) = unpack(chunk) else { return false };
            chunks.push(chunk);
        }
        let prepared = self.pipeline.prepare_events(map, MapInput::Chunks(chunks), None, Turn::Whole).await;
        self.try_commit(prepared, offsets).await
    }

    async fn accepted_events(&self, key: &str) -> u64 {
        self.pipeline.files().settled(key).await
    }

    async fn skip(&self, key: &str, events: u64) -> Result<(), Rejection> {
        self.pipeline.store().commit(set_offset(key, Some(events))).await.map_err(Rejection::unavailable)
    }

    async fn record_failure(
        &self,
        map: &str,
        key: &str,
        rejection: &Rejection,
        detail: &str,
    ) -> Result<bool, Rejection> {
        let mark = failure_key(key);
        if self.pipeline.store().value(&mark).is_some() {
            return Ok(false);
        }
        let mut commit = Commit::default();
        commit.set(mark, Some(vec![1]));
        self.record_incident(IncidentKind::FileFailed, None, detail, commit).await?;
        self.pipeline.count_failed(map, rejection);
        Ok(true)
    }

    fn forget(&self, key: &str) {
        let store = self.pipeline.store();
        let mut transaction = set_offset(key, None);
        let mark = failure_key(key);
        if store.value(&mark).is_some() {
            transaction.set(mark, None);
        }
        store.commit_later(transaction);
    }

    fn forget_group(&self) {
        let store = self.pipeline.store();
        let Some(listed) = store.value(&self.group_key()) else { return };
        for key in serde_json::from_slice::<Vec<String>>(&listed).unwrap_or_default() {
            self.forget(&key);
        }
        let mut transaction = Transaction::default();
        transaction.set(self.group_key(), None);
        store.commit_later(transaction);
    }

    fn unfinished(&self) -> Option<UnfinishedFile> {
        serde_json::from_slice(&self.pipeline.store().value(&self.unfinished_key())?).ok()
    }

    fn set_unfinished(&self, file: &UnfinishedFile) {
        let mut transaction = Transaction::default();
        transaction.set(self.unfinished_key(), serde_json::to_vec(file).ok());
        self.pipeline.store().commit_later(transaction);
    }

    async fn clear_unfinished(&self, gap: Option<&str>) -> Result<(), Rejection> {
        let mut commit = Commit::default();
        commit.set(self.unfinished_key(), None);
        match gap {
            Some(detail) => self.record_incident(IncidentKind::Gap, None, detail, commit).await,
            None => self.commit_now(commit, Transaction::default()).await,
        }
    }
}
