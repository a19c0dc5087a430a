//! The handle through which a listener gives whole files to its node.
//!
//! A file can be too large for one commit. The node checks all of it first, and then stores it in chunks, each with the
//! number of events up to its end, so that an interrupted file resumes after its last chunk.

use std::any::Any;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;
use towline_message::MessageId;

use crate::{Charset, Metadata, Rejection};

/// Takes files from one listener. A `key` names one file among all of the node's, and is never used for another.
#[async_trait]
pub trait FileIntake: Send + Sync {
    /// An id that the node has never given before.
    fn new_id(&self) -> MessageId;

    /// How each record ends in a file of this name, as `map` would read it.
    fn record_end(&self, map: &str, path: &Path) -> RecordEnd;

    /// How `map` would read the rows of a file of this name.
    fn layout(&self, map: &str, path: &Path) -> Layout;

    /// Parses some lines of such a file. It converts and counts nothing.
    fn outline(&self, map: &str, path: &Path, lines: &[u8]) -> Result<Outline, Rejection>;

    /// Maps all of a file without storing anything, and then starts to cut it into chunks.
    /// Dropping the future abandons the work.
    async fn check(&self, map: &str, file: OpenFile) -> Result<CheckedFile, Rejection>;

    /// Stores a chunk that follows the file's last, and counts its events as the listener's.
    /// The listener offers it again until there is room, so a wait does not count as refused.
    async fn submit(&self, map: &str, key: &str, chunk: Chunk) -> Result<(), Rejection>;

    /// Stores the first chunks of new files, each with its key, in one commit, and says whether it did. If it did not,
    /// nothing is stored or counted, and [`Self::submit`] says what is wrong with any of them.
    async fn try_submit_all(&self, map: &str, files: Vec<(String, Chunk)>) -> bool;

    /// How many of a file's events are accepted, once the commits in progress have ended.
    async fn accepted_events(&self, key: &str) -> u64;

    /// Makes a file start after its first `events`.
    async fn skip(&self, key: &str, events: u64) -> Result<(), Rejection>;

    /// Records an incident for a bad file, and counts it against its map. It gives false, and does neither, if that has
    /// been done for this key already.
    async fn record_failure(
        &self,
        map: &str,
        key: &str,
        rejection: &Rejection,
        detail: &str,
    ) -> Result<bool, Rejection>;

    /// Drops the progress and any failure of a file that has been put away. It does not wait for the sync.
    fn forget(&self, key: &str);

    /// Forgets the files of the last [`Self::try_submit_all`], which must all have been put away. A crash can come between
    /// that and [`Self::forget`].
    fn forget_group(&self);

    /// The file that the listener has begun and not finished.
    fn unfinished(&self) -> Option<UnfinishedFile>;

    /// Notes the file that the listener has begun. The note is synced with the file's next chunk, or sooner.
    fn set_unfinished(&self, file: &UnfinishedFile);

    /// Removes that note. With a `gap`, the same commit records that the rest of the file is lost, in these words.
    async fn clear_unfinished(&self, gap: Option<&str>) -> Result<(), Rejection>;
}

/// What marks the end of a record, and so shows whether a file has been cut short.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordEnd {
    /// A line break, as in CSV and delimited text.
    Line,
    /// A line break or a closing bracket, as in JSON and XML.
    Bracket,
    /// Nothing that the node knows of, because the input is raw or a plugin decodes it.
    Unmarked,
}

/// How a file's rows are written, for a listener that takes them one at a time.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// The content type that makes the node read a row in the file's format.
    pub content_type: Option<&'static str>,
    /// The encoding, unless the file starts with a byte order mark.
    pub charset: Charset,
    /// True if rows have values, which can be in quotes.
    pub is_table: bool,
    /// True if a row can be read only under its header.
    pub has_header: bool,
    /// True if its events also have values from the title above that header.
    pub reads_title: bool,
    /// The last byte of what stands between values, if that is set.
    pub delimiter: Option<u8>,
}

/// What some lines of a table hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outline {
    /// Whether they have a header that suits the map.
    pub has_header: bool,
    /// How many events they have.
    pub events: usize,
}

/// A file for the node to read.
#[derive(Debug)]
pub struct OpenFile {
    /// The file, positioned at its start.
    pub file: File,
    /// Its path, whose extension suggests a format.
    pub path: PathBuf,
    /// How many of its bytes to read.
    pub length: u64,
    /// How many of its first events to leave out of the chunks, because they are accepted already.
    pub skipped: u64,
    /// Where it came from, as [`file_metadata`] gives that.
    pub metadata: Metadata,
}

/// The metadata of a file that a user has put at `path`.
pub fn file_metadata(path: &Path, length: u64, modified: Option<SystemTime>) -> Metadata {
    let fields = json!({
        "name": path.file_name().unwrap_or_default().to_string_lossy(),
        "path": path.to_string_lossy(),
        "size": length,
        "modified": modified.and_then(|time| Timestamp::try_from(time).ok()),
    });
    Metadata::new("file", fields)
}

/// The file's name in such metadata.
pub fn file_name_in(metadata: &Metadata) -> Option<&str> {
    metadata.facts()?.get("file")?.get("name")?.as_str()
}

/// A file whose events are all good.
pub struct CheckedFile {
    /// How many events it has, including those that are skipped.
    pub events: u64,
    /// Its chunks in order, which another thread reads ahead.
    pub chunks: mpsc::Receiver<Result<Chunk, Rejection>>,
}

/// Some of a file's events.
#[derive(Debug, Clone)]
pub struct Chunk<Events = Arc<dyn Any + Send + Sync>> {
    /// The events. A listener gets them in a form that only the node reads, and just hands them back.
    pub events: Events,
    /// How many of the file's events come before them.
    pub from: u64,
    /// How many come up to their end.
    pub to: u64,
    /// Where the file came from.
    pub metadata: Metadata,
}

/// A file that a listener has begun. The node stores this as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnfinishedFile {
    /// The id under which the listener claimed it.
    pub id: String,
    /// Its name, as operators should see it.
    pub name: String,
}
