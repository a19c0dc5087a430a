//! A file comes in chunks, each committed with how far it reaches, so that an interrupted one resumes.
//!
//! A command claims its file, sends the chunks, has the file forgotten, and lets go of it just before it exits. If it
//! dies at any point before that, the same command goes on from where it stopped.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use towline_store::Transaction;
use towline_transports::{Accepted, Put, Rejection};

use super::{Admission, Body, unavailable};
use crate::Node;

const CLAIM_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Where a chunk lies in its file, counted in events.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileProgress {
    /// Tells this file, with this content, from any other.
    pub file: String,
    /// How many events come before the chunk.
    pub from: u64,
    /// How many come up to its end.
    pub to: u64,
}

fn offset_key(file: &str) -> String {
    format!("file/{file}")
}

/// Sets how many of a file's events are accepted, or with `None` forgets the file.
fn set_offset(file: &str, offset: Option<u64>) -> Transaction {
    let mut change = Transaction::default();
    change.set(offset_key(file), offset.map(|offset| offset.to_le_bytes().into()));
    change
}

impl FileProgress {
    pub(crate) fn add_to(&self, change: &mut Transaction) {
        change.set(offset_key(&self.file), Some(self.to.to_le_bytes().into()));
    }
}

/// Keeps other commands from a file, so that none takes this command's progress for that of an interrupted one.
pub(crate) struct FileClaim {
    file: String,
    turn: Turn,
    /// The offset that has been forgotten. It is put back unless the command lives to let go of the file.
    forgotten: Option<u64>,
}

impl FileClaim {
    /// Makes the same file count as new the next time that it is sent.
    pub async fn forget(&mut self) -> Result<(), Rejection> {
        let node = &self.turn.node;
        self.forgotten = Some(node.file_offset(&self.file)).filter(|offset| *offset > 0);
        node.store.commit(set_offset(&self.file, None)).await.map_err(unavailable)
    }

    /// The command has told its user of its success.
    pub fn let_go(mut self) {
        self.forgotten = None;
    }

    /// Accepts all of the file as one put.
    pub async fn put(&self, queue: &str, put: Put, body: Bytes) -> Result<Accepted, Rejection> {
        let node = &self.turn.node;
        let mut prepared = node.prepare_put(queue, put, body).await?;
        prepared.values.push((offset_key(&self.file), prepared.accepted.accepted.to_le_bytes().into()));
        node.admit(Admission::new(prepared)).await
    }
}

impl Drop for FileClaim {
    fn drop(&mut self) {
        if self.forgotten.is_some() {
            self.turn.node.store.commit_later(set_offset(&self.file, self.forgotten));
        }
    }
}

impl Node {
    fn file_offset(&self, file: &str) -> u64 {
        self.store
            .value(&offset_key(file))
            .and_then(|value| value.try_into().ok())
            .map_or(0, u64::from_le_bytes)
    }

    /// How many of a file's events are accepted, once any chunk that is on its way to the disk has got there.
    pub(crate) async fn settled_file_offset(&self, file: &str) -> u64 {
        _ = self.store.commit(Transaction::default()).await;
        self.file_offset(file)
    }

    /// Makes a file start after its first `events`.
    pub(crate) async fn skip_in_file(&self, file: &str, events: u64) -> Result<(), Rejection> {
        self.store.commit(set_offset(file, Some(events))).await.map_err(unavailable)
    }

    /// For a file that has been put away.
    pub(crate) fn forget_file(&self, file: &str) {
        self.store.commit_later(set_offset(file, None));
    }

    /// Waits until no other command has the file.
    pub(crate) async fn claim_file(self: &Arc<Self>, file: &str) -> FileClaim {
        loop {
            match self.try_turn(format!("claim/{file}")) {
                Some(turn) => return FileClaim { file: file.into(), turn, forgotten: None },
                None => tokio::time::sleep(CLAIM_POLL_INTERVAL).await,
            }
        }
    }

    /// See [`towline_transports::Submission::will_retry`].
    pub(crate) async fn accept_chunk(
        self: &Arc<Self>,
        map: &str,
        file: FileProgress,
        events: Bytes,
        will_retry: bool,
    ) -> Result<Accepted, Rejection> {
        let prepared = self.prepare_events(map, Body::Decoded(events)).await?;
        let _turn = self.take_turn_at(&file)?;
        self.admit(Admission { file: Some(file), will_retry, ..Admission::new(prepared) }).await
    }

    /// Makes sure that this chunk is the next of its file, and that no other is committed meanwhile.
    pub(crate) fn take_turn_at(self: &Arc<Self>, chunk: &FileProgress) -> Result<Turn, Rejection> {
        let turn = self.try_turn(chunk.file.clone()).filter(|_| self.file_offset(&chunk.file) == chunk.from);
        turn.ok_or_else(|| unavailable("another command is at work on the same file"))
    }

    fn try_turn(self: &Arc<Self>, key: String) -> Option<Turn> {
        let is_free = self.files_in_progress.lock().insert(key.clone());
        is_free.then(|| Turn { node: self.clone(), key })
    }
}

pub(crate) struct Turn {
    node: Arc<Node>,
    key: String,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.node.files_in_progress.lock().remove(&self.key);
    }
}
