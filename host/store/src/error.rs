//! What can go wrong in the store.

use std::io;
use std::sync::Arc;

/// Why a store did not open.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Another process has it open.
    #[error("another process is using it")]
    InUse,
    /// A later release wrote it. Nothing was changed.
    #[error("{file} has format version {version}, which is newer than this program; upgrade Towline")]
    NewerFormat {
        /// The segment that says so.
        file: String,
        /// Its format version.
        version: u32,
    },
    /// The disk failed.
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// Why a transaction was not committed. None of it took effect.
#[derive(Debug, Clone, thiserror::Error)]
pub enum CommitError {
    /// A queue has no room now.
    #[error("queue {queue} is full")]
    QueueFull {
        /// Its name.
        queue: String,
    },
    /// The messages would not fit even if the queue were empty.
    #[error("{messages} message(s) taking {bytes} bytes are more than queue {queue} can ever hold")]
    TooLarge {
        /// Its name.
        queue: String,
        /// How many messages were offered.
        messages: u64,
        /// Their stored size.
        bytes: u64,
    },
    /// The disk has no room for new messages.
    #[error("the disk that holds the data directory is full")]
    DiskFull,
    /// A write or a sync failed.
    #[error("the disk that holds the data directory failed: {0}")]
    Disk(Arc<io::Error>),
    /// A transaction before it in its [`crate::Chain`] has failed.
    #[error("an earlier request that this one built on has failed")]
    ChainBroken,
    /// The store has been closed.
    #[error("the node is shutting down")]
    Closed,
}

impl From<io::Error> for CommitError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
                Self::DiskFull
            }
            _ => Self::Disk(Arc::new(error)),
        }
    }
}
