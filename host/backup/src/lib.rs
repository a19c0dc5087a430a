//! Copies a data directory into one file, and back.
//!
//! A backup is a tar archive, compressed with Zstandard, whose checksum covers all of it. Its first member is
//! `backup.json`, with the format version. The others have their paths within the data directory.

mod restore;
mod write;

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::restore::restore;
pub use self::write::{Contents, Totals, write};

const FORMAT_VERSION: u32 = 1;
const MANIFEST: &str = "backup.json";
const QUEUE_FOLDER: &str = "queue";

/// What a backup says of itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// The format version.
    pub towline_backup: u32,
    /// The node's name.
    pub node: String,
    /// The moment that it shows.
    pub time: Timestamp,
}

/// Why a backup was not restored.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// The data directory has something in it.
    #[error("the data directory {} is not empty, as it has `{entry}`; stop the node, and move it away", path.display())]
    NotEmpty {
        /// The directory.
        path: PathBuf,
        /// One thing in it.
        entry: String,
    },
    /// The node could not read what this user wrote there.
    #[error("the data directory belongs to user {0}; use `sudo -u '#{0}' towline restore …`")]
    OtherOwner(u32),
    /// The file is something else.
    #[error("it is not from `towline backup`")]
    NoBackup,
    /// A later release wrote it.
    #[error("it has a newer format than this program; upgrade Towline")]
    NewerFormat,
    /// It could not be read to its end, or its content could not be written.
    #[error("it is damaged or cut short, or the disk has failed: {0}")]
    Unpacking(#[source] io::Error),
    /// The data directory could not be used.
    #[error("cannot write the data directory: {0}")]
    Directory(#[from] io::Error),
}
