//! How far each file has got. A file comes in chunks, each committed with its offset, so that an interrupted one resumes.
//!
//! A command claims its file, sends the chunks, has the file forgotten, and releases it just before it exits. If it dies
//! at any point before that, the same command goes on from where it stopped.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use towline_connector::Rejection;
use towline_store::{Store, Transaction};

use super::Commit;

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

impl FileProgress {
    pub(crate) fn add_to(&self, transaction: &mut Transaction) {
        transaction.set(offset_key(&self.file), Some(self.to.to_le_bytes().into()));
    }
}

fn offset_key(file: &str) -> String {
    format!("file/{file}")
}

/// The transaction that sets how many of a file's events are accepted, or with `None` forgets the file.
pub(crate) fn set_offset(file: &str, offset: Option<u64>) -> Transaction {
    let mut transaction = Transaction::default();
    transaction.set(offset_key(file), offset.map(|offset| offset.to_le_bytes().into()));
    transaction
}

/// How many events of each unfinished file are accepted.
pub struct FileOffsets {
    store: Arc<Store>,
    /// The names of the [`FileLock`]s that are held.
    locks: Mutex<HashSet<String>>,
}

/// A lock by name, which lasts until it is dropped.
pub(crate) struct FileLock {
    offsets: Arc<FileOffsets>,
    name: String,
}

impl Drop for FileLock {
    fn drop(&mut self) {
        self.offsets.locks.lock().remove(&self.name);
    }
}

impl FileOffsets {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, locks: Mutex::default() }
    }

    /// How many of a file's events are accepted, once any chunk that is on its way to the disk has got there.
    pub async fn settled(&self, file: &str) -> u64 {
        _ = self.store.commit(Transaction::default()).await;
        self.offset(file)
    }

    /// Waits until no other command has the file, and claims it.
    pub async fn claim(self: &Arc<Self>, file: &str) -> FileClaim {
        loop {
            match self.try_lock(format!("claim/{file}")) {
                Some(lock) => return FileClaim { file: file.into(), lock, forgotten: None },
                None => tokio::time::sleep(CLAIM_POLL_INTERVAL).await,
            }
        }
    }

    /// Makes sure that this chunk is the next of its file, and that no other is committed while the lock is held.
    pub(crate) fn lock_chunk(self: &Arc<Self>, chunk: &FileProgress) -> Result<FileLock, Rejection> {
        let lock = self.try_lock(chunk.file.clone()).filter(|_| self.offset(&chunk.file) == chunk.from);
        lock.ok_or_else(|| Rejection::unavailable("another command is at work on the same file"))
    }

    fn offset(&self, file: &str) -> u64 {
        let stored = self.store.value(&offset_key(file)).and_then(|value| value.try_into().ok());
        stored.map_or(0, u64::from_le_bytes)
    }

    fn try_lock(self: &Arc<Self>, name: String) -> Option<FileLock> {
        let was_free = self.locks.lock().insert(name.clone());
        was_free.then(|| FileLock { offsets: self.clone(), name })
    }
}

/// Keeps other commands from a file, so that none takes this command's progress for that of an interrupted one.
pub struct FileClaim {
    file: String,
    lock: FileLock,
    /// The offset that has been forgotten. It is put back unless the command lives to release the claim.
    forgotten: Option<u64>,
}

impl FileClaim {
    /// Makes the same file count as new the next time that it is sent.
    pub async fn forget(&mut self) -> Result<(), Rejection> {
        let offsets = &self.lock.offsets;
        self.forgotten = Some(offsets.offset(&self.file)).filter(|offset| *offset > 0);
        offsets.store.commit(set_offset(&self.file, None)).await.map_err(Rejection::unavailable)
    }

    /// Ends the claim, once the command has told its user of its success.
    pub fn release(mut self) {
        self.forgotten = None;
    }

    /// Makes a commit that holds all of the file record so.
    pub fn complete_with(&self, commit: &mut Commit) {
        commit.set(offset_key(&self.file), Some(commit.accepted.accepted.to_le_bytes().into()));
    }
}

impl Drop for FileClaim {
    fn drop(&mut self) {
        if self.forgotten.is_some() {
            self.lock.offsets.store.commit_later(set_offset(&self.file, self.forgotten));
        }
    }
}
