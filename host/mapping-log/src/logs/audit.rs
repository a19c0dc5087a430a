//! What operators have done: `logs/audit.log` in the data directory, with a JSON object on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Inventory, RollingFile, Spool};

const FILE_SIZE: u64 = 2_000_000;
const ROLLED_FILES: usize = 9;

/// One line of the audit log.
#[derive(Debug, Serialize, Deserialize)]
pub struct AuditRecord {
    /// When the action was asked for.
    pub time: Timestamp,
    /// Who asked for it.
    pub by: String,
    /// The command, such as `queue purge DEAD.LETTER`.
    pub action: String,
    /// The command's options.
    pub options: Value,
    /// The node's answer, if the action was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// Why the action was not done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The writer of a node's audit log.
pub struct AuditLog {
    spool: Spool,
    inventory: Arc<Inventory>,
}

fn path(data_dir: &Path) -> PathBuf {
    super::folder(data_dir).join("audit.log")
}

impl AuditLog {
    /// The log in the inventory's data directory. Its file is made at the first record.
    pub fn new(inventory: Arc<Inventory>) -> Self {
        let log = RollingFile {
            path: path(inventory.data_dir()),
            size: FILE_SIZE,
            rolled_files: ROLLED_FILES,
            inventory: inventory.clone(),
        };
        let spool = Spool::new(move |lines| {
            if let Err(error) = log.append(lines).and_then(|()| File::open(&log.path)?.sync_data()) {
                let lines = String::from_utf8_lossy(lines);
                tracing::error!("cannot write the audit log, so it lacks {}: {error}", lines.trim_end());
                log.inventory.report(format!("the audit log cannot be written: {error}"));
            }
        });
        Self { spool, inventory }
    }

    /// Blocks until the record is synced, unless the disk hangs. A log that cannot be written stops nothing, since a
    /// purge may be the cure for a full disk.
    pub fn write(&self, record: &AuditRecord) {
        let line = serde_json::to_string(record).unwrap_or_default() + "\n";
        if !self.spool.add(line.as_bytes()) {
            self.inventory.report(format!("the audit log lacks `{}`, as its disk hangs", record.action));
        }
        self.spool.flush();
    }

    /// True while a write to its disk hangs.
    pub fn is_stalled(&self) -> bool {
        self.spool.is_stalled()
    }
}

/// Reads all that is kept of a node's audit log, oldest first.
pub fn read_audit(data_dir: &Path) -> io::Result<Vec<AuditRecord>> {
    let mut records = Vec::new();
    for path in RollingFile::paths(&path(data_dir), ROLLED_FILES) {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        for line in BufReader::new(file).split(b'\n') {
            records.extend(serde_json::from_slice(&line?).ok());
        }
    }
    Ok(records)
}
