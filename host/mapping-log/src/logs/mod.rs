//! The audit log, the exceptions log, and what they share with the mapping logs. Each is written by a thread of its own, so that a disk that hangs holds
//! up nothing else, and each is in an inventory, so that its removal is noticed.

mod audit;
mod exceptions;
mod inventory;
mod rolling;
mod spool;

use std::path::{Path, PathBuf};

pub use self::audit::{AuditLog, AuditRecord, read_audit};
pub use self::exceptions::{Echo, log_exceptions, log_to_terminal};
pub use self::inventory::Inventory;
use self::rolling::RollingFile;
pub(crate) use self::spool::Spool;

/// The folder of a data directory's logs.
pub fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("logs")
}
