//! What operators have done: `logs/audit.log` in the data directory, with a JSON object on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use towline_transports::{Browse, Control, QueueCall, Rejection};

use super::{Mended, Request};
use crate::DataDir;
use crate::logs::{Inventory, RollingFile, Spool};

const FILE_SIZE: u64 = 2_000_000;
const ROLLED_FILES: usize = 9;

/// One line of it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Action {
    /// When it was asked for.
    pub time: Timestamp,
    /// By whom.
    pub by: String,
    /// The command, such as `queue purge DEAD.LETTER`.
    pub action: String,
    /// Its options.
    pub options: Value,
    /// The node's answer, if it was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// Why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Action {
    /// What applications do, and looking, are no such actions.
    pub(super) fn of(request: &Request, by: &str) -> Option<Self> {
        let chosen = |filter: &Browse| serde_json::to_value(filter).unwrap_or_default();
        let (action, mut options) = match request {
            Request::Acknowledge => ("status --acknowledge".into(), json!({})),
            Request::Reload => ("reload".into(), json!({})),
            Request::Control(name, Control::Started) => (format!("transport start {name}"), json!({})),
            Request::Control(name, Control::Stopped) => (format!("transport stop {name}"), json!({})),
            Request::Control(name, Control::Suspended) => (format!("transport suspend {name}"), json!({})),
            Request::Resolve(Mended { name, address }, arrived) => {
                (format!("transport resolve {name}"), json!({"address": address, "arrived": arrived}))
            }
            Request::Reset(Mended { name, address }, sequence) => {
                (format!("transport reset {name}"), json!({"address": address, "sequence": sequence}))
            }
            Request::Queue(name, QueueCall::Delete) => (format!("queue delete {name}"), json!({})),
            Request::Purge(name, filter, _) => (format!("queue purge {name}"), chosen(filter)),
            Request::Retry(name, filter, None) => (format!("queue retry {name}"), chosen(filter)),
            Request::Retry(name, filter, Some(to)) => {
                (format!("queue retry {name} --to {to}"), chosen(filter))
            }
            Request::Export(name, filter) if filter.after.is_none() => {
                (format!("queue export {name}"), chosen(filter))
            }
            Request::Import(name, chunk) => {
                (format!("queue import {name}"), json!({"from": chunk.from, "to": chunk.to}))
            }
            Request::Replay { map, transport, is_rehearsal: false } => {
                (format!("log replay {transport}"), json!({"map": map}))
            }
            _ => return None,
        };
        options.as_object_mut()?.retain(|_, value| !value.is_null());
        Some(Self::new(by, action, options))
    }

    pub(crate) fn new(by: &str, action: String, options: Value) -> Self {
        Self { time: Timestamp::now(), by: by.into(), action, options, result: None, error: None }
    }
}

pub(crate) struct Audit {
    spool: Spool,
    inventory: Arc<Inventory>,
}

fn path(data_dir: &Path) -> PathBuf {
    DataDir::logs(data_dir).join("audit.log")
}

impl Audit {
    pub fn new(data_dir: &Path, inventory: Arc<Inventory>) -> Self {
        let log = RollingFile {
            path: path(data_dir),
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

    /// Waits for the record's sync, unless the disk hangs. A log that cannot be written stops nothing, since a
    /// purge may be the cure for a full disk.
    pub fn record(&self, mut action: Action, answer: Result<&RawValue, &Rejection>) {
        match answer {
            Ok(_) if action.action.starts_with("queue export") => {}
            Ok(result) => action.result = serde_json::from_str(result.get()).unwrap_or_default(),
            Err(rejection) => action.error = Some(rejection.error.clone()),
        }
        let line = serde_json::to_string(&action).unwrap_or_default() + "\n";
        tokio::task::block_in_place(|| {
            if !self.spool.add(line.as_bytes()) {
                self.inventory.report(format!("the audit log lacks `{}`, as its disk hangs", action.action));
            }
            self.spool.flush();
        });
    }

    pub fn is_stalled(&self) -> bool {
        self.spool.is_stalled()
    }
}

/// All that is kept of a node's audit log, oldest first.
pub fn read_audit(data_dir: &Path) -> io::Result<Vec<Action>> {
    let mut actions = Vec::new();
    for path in RollingFile::paths(&path(data_dir), ROLLED_FILES) {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        for line in BufReader::new(file).split(b'\n') {
            actions.extend(serde_json::from_slice(&line?).ok());
        }
    }
    Ok(actions)
}
