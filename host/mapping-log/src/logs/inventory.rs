//! The log files that a data directory should have, and their lengths. It is kept in `inventory.json`, outside `logs/`.
//!
//! Nothing here may use `tracing`, since the thread of the exceptions log calls it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use towline_store::{Clock, SystemClock};

const FILE_NAME: &str = "inventory.json";
/// Findings beyond this many are dropped, in case nothing takes them.
const MAX_FINDINGS: usize = 1000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Contents {
    /// The id of the store that was here last.
    store: Option<String>,
    /// The files' lengths, by their paths within the data directory.
    lengths: BTreeMap<PathBuf, u64>,
    /// The rolled mapping logs that have yet to be copied to staging, by transport and serial.
    uncopied: BTreeSet<(String, u64)>,
    /// How many archives each mapping log has. There can be thousands, so they are not listed.
    archives: BTreeMap<String, usize>,
    /// The latest date that archives have been deleted by.
    trusted_date: Option<SystemTime>,
    /// The boot in which this was saved, unless that was at a clean stop.
    open_in_boot: Option<String>,
}

/// Notices log files that something other than the node has removed or cut short.
pub struct Inventory {
    data_dir: PathBuf,
    boot_id: Option<String>,
    contents: Mutex<Contents>,
    /// What the file has. Whoever writes the file holds this.
    saved: Mutex<Contents>,
    findings: Mutex<Vec<String>>,
}

impl Inventory {
    /// Reads the inventory of a data directory. A missing or damaged one counts as empty.
    pub fn load(data_dir: &Path) -> Self {
        let bytes = std::fs::read(data_dir.join(FILE_NAME)).unwrap_or_default();
        let first_value = serde_json::Deserializer::from_slice(&bytes).into_iter().next();
        let saved: Contents = first_value.and_then(Result::ok).unwrap_or_default();
        let boot_id = SystemClock.boot_id();
        let mut contents = saved.clone();
        if contents.open_in_boot.take().is_some_and(|boot| Some(boot) != boot_id) {
            // The file is not synced, so after a power cut it may still list logs that the node itself deleted.
            contents.lengths.retain(|path, _| data_dir.join(path).exists());
            contents.archives.clear();
        }
        Self {
            data_dir: data_dir.into(),
            boot_id,
            contents: Mutex::new(contents),
            saved: Mutex::new(saved),
            findings: Mutex::default(),
        }
    }

    /// The data directory that this is the inventory of.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Notes the store that is here now, and says whether another was here before.
    pub fn replace_store(&self, id: u128) -> bool {
        let id = format!("{id:032x}");
        self.contents.lock().store.replace(id.clone()).is_some_and(|earlier| earlier != id)
    }

    /// Notes that the node has made a file this long.
    pub(crate) fn expect(&self, path: &Path, length: u64) {
        self.contents.lock().lengths.insert(self.relative(path).into(), length);
    }

    /// Takes a file off the list. Call this before the node itself deletes or renames the file.
    pub(crate) fn forget(&self, path: &Path) {
        self.verify(path);
        self.contents.lock().lengths.remove(self.relative(path));
        self.save();
    }

    /// Says whether a file is as long as the node left it. If not, that is a finding, once.
    pub(crate) fn verify(&self, path: &Path) -> bool {
        let key = self.relative(path);
        let Some(expected) = self.contents.lock().lengths.get(key).copied() else { return false };
        let harm = match path.metadata() {
            Ok(found) if found.len() < expected => format!("cut from {expected} to {} bytes", found.len()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => "removed".into(),
            _ => return true,
        };
        // The node may have deleted or rolled the file meanwhile, and has then changed the entry first.
        let mut contents = self.contents.lock();
        if contents.lengths.get(key) == Some(&expected) {
            contents.lengths.remove(key);
            self.report(format!("{} has been {harm}", key.display()));
        }
        false
    }

    /// Verifies every listed file.
    pub fn verify_all(&self) {
        let paths = Vec::from_iter(self.contents.lock().lengths.keys().map(|key| self.data_dir.join(key)));
        for path in paths {
            self.verify(&path);
        }
    }

    /// Takes the archives that there are now, in order. If a log has fewer than it had, that is a finding, once.
    pub(crate) fn verify_archives(&self, archives: &[(String, u64)]) {
        let logs = archives.chunk_by(|a, b| a.0 == b.0);
        let found = BTreeMap::from_iter(logs.map(|own| (own[0].0.clone(), own.len())));
        let expected = std::mem::replace(&mut self.contents.lock().archives, found.clone());
        for (name, count) in expected {
            if let missing @ 1.. = count.saturating_sub(found.get(&name).copied().unwrap_or(0)) {
                self.report(format!("{missing} file(s) of the history of {name} have been removed"));
            }
        }
    }

    /// Expects one archive fewer. Call this before the node itself deletes one.
    pub(crate) fn forget_archive(&self, transport: &str) {
        if let Some(count) = self.contents.lock().archives.get_mut(transport) {
            *count = count.saturating_sub(1);
        }
        self.save();
    }

    pub(crate) fn trusted_date(&self) -> Option<SystemTime> {
        self.contents.lock().trusted_date
    }

    pub(crate) fn trust_date(&self, date: SystemTime) {
        self.contents.lock().trusted_date = Some(date);
    }

    /// Keeps a report of lost log lines for [`Self::take_findings`].
    pub fn report(&self, finding: String) {
        let mut findings = self.findings.lock();
        if findings.len() < MAX_FINDINGS {
            findings.push(finding);
        }
    }

    /// Takes the reports of lost log lines since the last call.
    pub fn take_findings(&self) -> Vec<String> {
        std::mem::take(&mut self.findings.lock())
    }

    pub(crate) fn uncopied(&self) -> BTreeSet<(String, u64)> {
        self.contents.lock().uncopied.clone()
    }

    pub(crate) fn add_uncopied(&self, transport: &str, serial: u64) {
        self.contents.lock().uncopied.insert((transport.into(), serial));
        self.save();
    }

    /// Says whether the file was waiting to be copied.
    pub(crate) fn remove_uncopied(&self, transport: &str, serial: u64) -> bool {
        self.contents.lock().uncopied.remove(&(transport.into(), serial))
    }

    pub(crate) fn save(&self) {
        self.write(self.boot_id.clone());
    }

    /// Saves for the last time, and marks the stop as clean.
    pub fn close(&self) {
        self.write(None);
    }

    /// Overwrites in place, which needs no free space. An inventory that cannot be written only hides a later removal.
    fn write(&self, open_in_boot: Option<String>) {
        let mut saved = self.saved.lock();
        let contents = Contents { open_in_boot, ..self.contents.lock().clone() };
        let write = || {
            let bytes = serde_json::to_vec(&contents)?;
            let path = self.data_dir.join(FILE_NAME);
            let mut file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
            file.write_all(&bytes)?;
            file.set_len(bytes.len() as u64)
        };
        if contents != *saved && write().is_ok() {
            *saved = contents;
        }
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.data_dir).unwrap_or(path)
    }
}
