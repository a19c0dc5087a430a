//! Appends to a mapping log's newest file, and rolls it. This runs on the log's own thread.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use parking_lot::{Mutex, RwLock};
use serde_json::json;

use crate::disk::Disk;
use crate::files::{self, Form};
use crate::index::{INDEX_START, Indexer};
use crate::{FORMAT_VERSION, Folders, MappingLogSettings};

/// What a log shares with its thread.
pub(crate) struct LogState {
    pub transport: String,
    pub settings: RwLock<MappingLogSettings>,
    pub gaps: AtomicU64,
    /// The cause of gaps that the node has yet to record.
    pub new_gap: Mutex<Option<String>>,
}

impl LogState {
    pub fn count_gap(&self, lines: &[u8], cause: impl ToString) {
        self.gaps.fetch_add(memchr::memchr_iter(b'\n', lines).count() as u64, Ordering::Relaxed);
        *self.new_gap.lock() = Some(cause.to_string());
    }
}

pub(crate) struct Appender {
    log: Arc<LogState>,
    disk: Arc<Disk>,
    /// Opened at the first write, and again after a failure.
    current: Option<OpenLog>,
    /// The highest serial that it has used. Serials only rise, even if files are removed.
    last_serial: u64,
    is_failing: bool,
}

/// The file that is being appended to, and its index.
struct OpenLog {
    path: PathBuf,
    file: File,
    has_records: bool,
    created: SystemTime,
    indexer: Indexer,
    index: File,
}

impl Appender {
    pub fn new(log: Arc<LogState>, disk: Arc<Disk>) -> Self {
        Self { log, disk, current: None, last_serial: 0, is_failing: false }
    }

    /// Counts a gap if the lines cannot be written, since a failing log must not hold up messages.
    pub fn append(&mut self, mut lines: &[u8]) {
        let result = self.append_rolling(&mut lines);
        if let Err(error) = &result {
            self.log.count_gap(lines, error);
            if !self.is_failing {
                let transport = &self.log.transport;
                tracing::error!(
                    "cannot write the mapping log of {transport}, so it will have a gap: {error}"
                );
            }
        }
        self.is_failing = result.is_err();
    }

    /// Writes `lines`, and leaves in it those that were not written.
    fn append_rolling(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        let settings = self.log.settings.read().clone();
        let mut current = match self.current.take() {
            Some(current) if self.disk.inventory.verify(&current.path) => current,
            _ => {
                self.disk.keep_reserve()?;
                self.open(self.newest_serial()?)?
            }
        };
        if current.has_records && current.is_old(&settings) {
            current = self.roll(&settings, current)?;
        }
        while !lines.is_empty() {
            let room = settings.size.0.saturating_sub(current.indexer.end()).min(lines.len() as u64) as usize;
            let last_break = match memchr::memrchr(b'\n', &lines[..room]) {
                Some(at) => at,
                None if current.has_records => {
                    current = self.roll(&settings, current)?;
                    continue;
                }
                // A record longer than a whole file gets one to itself.
                None => memchr::memchr(b'\n', lines).unwrap_or(lines.len() - 1),
            };
            current.write(&lines[..=last_break])?;
            self.disk.inventory.expect(&current.path, current.indexer.end());
            current.has_records = true;
            *lines = &lines[last_break + 1..];
            if !current.indexer.finished.is_empty() {
                current.save_index()?;
                self.disk.keep_reserve()?;
            }
        }
        self.current = Some(current);
        Ok(())
    }

    /// The serial to append to. It is above those of the archives and of the copies in staging, so that a fresh data directory does not reuse
    /// their names.
    fn newest_serial(&self) -> io::Result<u64> {
        let transport = &self.log.transport;
        let live = files::describe(&self.disk.folders.live, Form::Plain, |name| name == transport)?
            .pop()
            .map_or(0, |file| file.serial);
        let copies = self.disk.staging.list_unless_hung().into_iter();
        let copied = copies.filter(|copy| copy.transport == *transport).map(|copy| copy.serial).max();
        let archives = files::list(&self.disk.folders.history, Form::Compressed)?.into_iter();
        let archived = archives.filter(|(name, _)| name == transport).map(|(_, serial)| serial).max();
        Ok(live.max(copied.max(archived).unwrap_or(0) + 1).max(self.last_serial))
    }

    fn open(&mut self, serial: u64) -> io::Result<OpenLog> {
        let Folders { live, indexes, .. } = &self.disk.folders;
        let name = Form::Plain.name(&self.log.transport, serial);
        let path = live.join(&name);
        let index_path = indexes.join(&name);
        self.disk.inventory.verify(&path);
        fs::create_dir_all(live)?;
        fs::create_dir_all(indexes)?;
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(&path)?;
        if files::is_newer(&file) {
            return self.open(serial + 1);
        }
        let mut indexer = Indexer::of(&file, &index_path)?;
        if indexer.end() < file.metadata()?.len() {
            // A crash or a full disk has left half a line, which must not spoil the next.
            file.write_all(b"\n")?;
            indexer = Indexer::of(&file, &index_path)?;
        }
        let header = json!({"type": "log", "format": FORMAT_VERSION, "transport": self.log.transport});
        let header = format!("{header}\n");
        let has_records = indexer.end() > header.len() as u64;
        let created = file.metadata()?.created().unwrap_or_else(|_| SystemTime::now());
        let mut current =
            OpenLog { path, file, has_records, created, indexer, index: File::create(index_path)? };
        current.index.write_all(INDEX_START)?;
        current.save_index()?;
        if current.indexer.end() == 0 {
            current.write(header.as_bytes())?;
        }
        self.disk.inventory.expect(&current.path, current.indexer.end());
        self.last_serial = serial;
        Ok(current)
    }

    fn roll(&mut self, settings: &MappingLogSettings, mut finished: OpenLog) -> io::Result<OpenLog> {
        finished.indexer.finish_block();
        finished.save_index()?;
        let finished_serial = self.last_serial;
        if settings.copy_rolled_to_staging {
            self.disk.inventory.add_uncopied(&self.log.transport, finished_serial);
            self.disk.staging.wanted.notify_one();
        }
        let next = self.open(finished_serial + 1)?;
        self.disk.delete_surplus(&self.log.transport, settings)?;
        self.disk.keep_reserve()?;
        Ok(next)
    }
}

impl OpenLog {
    /// A file is deleted whole, so under `keep` it must not span much of that time.
    fn is_old(&self, settings: &MappingLogSettings) -> bool {
        settings
            .keep
            .unless_zero()
            .is_some_and(|keep| self.created.elapsed().is_ok_and(|age| age > keep / 10))
    }

    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        self.file.write_all(lines)?;
        self.indexer.add(lines);
        Ok(())
    }

    fn save_index(&mut self) -> io::Result<()> {
        self.index.write_all(&self.indexer.take_records())
    }
}
