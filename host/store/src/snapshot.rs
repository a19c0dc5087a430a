//! The store's files as they were between two commits, for a backup.
//!
//! A segment's synced bytes never change until the segment is freed. So a snapshot only notes how far each reaches, and
//! keeps the writer from freeing it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::segment::SegmentId;

/// One file of a snapshot.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SnapshotFile {
    /// Its name in the store's directory.
    pub name: String,
    /// How many of its first bytes belong to the snapshot.
    pub length: u64,
    /// How long a copy must be, with zeros after those bytes. A shorter one would pass for damaged.
    pub size: u64,
}

/// Files that open as the store was at one moment. They stay as they are until this is dropped.
pub struct Snapshot {
    /// The files.
    pub files: Vec<SnapshotFile>,
    /// The writer has a weak reference to this.
    pub(crate) _held: Arc<BTreeSet<SegmentId>>,
}
