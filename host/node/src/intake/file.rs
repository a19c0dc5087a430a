//! A file comes in chunks, each committed with how far it reaches, so that an interrupted one resumes.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use towline_queue::Transaction;
use towline_transports::{Accepted, Rejection};

use super::{Admission, Body, unavailable};
use crate::Node;

/// Where a chunk lies in its file, counted in events.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileProgress {
    /// Tells this file, with this content, from any other.
    pub file: String,
    /// How many events come before the chunk.
    pub from: u64,
    /// How many come up to its end.
    pub to: u64,
    /// Whether its send ends with it. The file is then forgotten, so that sending it again sends it again.
    pub is_last_step: bool,
}

fn offset_key(file: &str) -> String {
    format!("file/{file}")
}

impl FileProgress {
    pub(crate) fn add_to(&self, change: &mut Transaction) {
        change.set(offset_key(&self.file), (!self.is_last_step).then(|| self.to.to_le_bytes().to_vec()));
    }
}

impl Node {
    /// How many of a file's events an interrupted send has had accepted.
    pub(crate) fn file_offset(&self, file: &str) -> u64 {
        self.store
            .value(&offset_key(file))
            .and_then(|value| value.try_into().ok())
            .map_or(0, u64::from_le_bytes)
    }

    /// For a file that has been put away.
    pub(crate) fn forget_file(&self, file: &str) {
        let mut change = Transaction::default();
        change.set(offset_key(file), None);
        self.store.commit_later(change);
    }

    pub(crate) async fn accept_chunk(
        self: &Arc<Self>,
        map: String,
        file: FileProgress,
        events: Bytes,
    ) -> Result<Accepted, Rejection> {
        let prepared = self.prepare_events(&map, Body::Decoded(events)).await?;
        // A file of one chunk has no offset to disagree about, so any number may be sent at once.
        if file.from == 0 && file.is_last_step && self.file_offset(&file.file) == 0 {
            return self.admit(Admission { file: Some(file), ..Admission::new(prepared) }).await;
        }
        let _turn = self.take_turn_at(&file)?;
        self.admit(Admission { file: Some(file), ..Admission::new(prepared) }).await
    }

    /// Makes sure that this chunk is the next of its file, and that no other is committed meanwhile.
    pub(crate) fn take_turn_at(&self, chunk: &FileProgress) -> Result<Turn<'_>, Rejection> {
        let is_free = self.files_in_progress.lock().insert(chunk.file.clone());
        let turn = is_free
            .then(|| Turn(self, chunk.file.clone()))
            .filter(|_| self.file_offset(&chunk.file) == chunk.from);
        turn.ok_or_else(|| unavailable("another command is at work on the same file"))
    }
}

pub(crate) struct Turn<'a>(&'a Node, String);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.files_in_progress.lock().remove(&self.1);
    }
}
