//! Appends to a mapping log, and rolls its files.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde_json::json;
use towline_transports::Attempt;

use super::index::Indexer;
use super::shelf::Disk;
use super::{FORMAT_VERSION, Folders, Lines, files};
use crate::config::{MappingLogSettings, MessageSize};

struct Current {
    file: File,
    serial: u64,
    has_records: bool,
    indexer: Indexer,
    index: File,
}

#[derive(Default)]
struct State {
    /// Opened at the first write, and again after a failure.
    current: Option<Current>,
    failing: bool,
}

/// One transport's log. Callers write to it themselves, so under load it slows them and drops nothing.
pub(crate) struct MappingLog {
    transport: String,
    settings: RwLock<MappingLogSettings>,
    disk: Arc<Disk>,
    state: Mutex<State>,
    gaps: AtomicU64,
}

impl MappingLog {
    pub(super) fn new(transport: &str, settings: MappingLogSettings, disk: Arc<Disk>) -> Self {
        Self {
            transport: transport.into(),
            settings: RwLock::new(settings),
            disk,
            state: Mutex::default(),
            gaps: AtomicU64::new(0),
        }
    }

    pub(super) fn configure(&self, settings: MappingLogSettings) {
        *self.settings.write() = settings;
    }

    pub(super) fn is_on(&self) -> bool {
        self.settings.read().enabled
    }

    /// How many records could not be written.
    pub fn gaps(&self) -> u64 {
        self.gaps.load(Ordering::Relaxed)
    }

    /// Starts the lines for a request of about `input_size` bytes.
    pub fn lines(&self, time: Timestamp, input_size: usize) -> Lines {
        let MessageSize(limit) = self.settings.read().message_size;
        Lines::new(time, limit.map_or(usize::MAX, |limit| limit.0 as usize), input_size)
    }

    pub fn write(&self, lines: &Lines) {
        self.append(&lines.text);
    }

    pub fn record(&self, Attempt { ids, fate, detail }: &Attempt, time: Timestamp) {
        let line = json!({"type": "attempt", "time": format!("{time:.6}"), "outcome": fate, "detail": detail, "ids": ids});
        self.append(format!("{line}\n").as_bytes());
    }

    /// A log that cannot be written holds nothing up. The gap is counted.
    fn append(&self, mut lines: &[u8]) {
        let (settings, mut state) = (self.settings.read().clone(), self.state.lock());
        let result = self.append_rolling(&settings, &mut state.current, &mut lines);
        if let Err(error) = &result {
            state.current = None;
            self.gaps.fetch_add(memchr::memchr_iter(b'\n', lines).count() as u64, Ordering::Relaxed);
            if !state.failing {
                tracing::error!(
                    "cannot write the mapping log of {}, so it will have a gap: {error}",
                    self.transport
                );
            }
        }
        state.failing = result.is_err();
    }

    /// Writes `lines`, and leaves in it those that were not written.
    fn append_rolling(
        &self,
        settings: &MappingLogSettings,
        slot: &mut Option<Current>,
        lines: &mut &[u8],
    ) -> io::Result<()> {
        while !lines.is_empty() {
            let current = match slot {
                Some(current) => current,
                None => {
                    slot.insert(self.disk.keep_reserve().and_then(|()| self.open(self.newest_serial()?))?)
                }
            };
            let room = settings.size.0.saturating_sub(current.indexer.end()).min(lines.len() as u64) as usize;
            let last_break = match memchr::memrchr(b'\n', &lines[..room]) {
                Some(at) => at,
                None if current.has_records => {
                    *current = self.roll(settings, current)?;
                    continue;
                }
                // A record longer than a whole file gets one to itself.
                None => memchr::memchr(b'\n', lines).unwrap_or(lines.len() - 1),
            };
            current.write(&lines[..=last_break])?;
            (current.has_records, *lines) = (true, &lines[last_break + 1..]);
            if !current.indexer.finished.is_empty() {
                current.save_index()?;
                self.disk.keep_reserve()?;
            }
        }
        Ok(())
    }

    fn serials(&self, directory: &Path) -> io::Result<Vec<u64>> {
        let mine = files::list(directory)?.into_iter().filter(|(transport, _)| *transport == self.transport);
        Ok(mine.map(|(_, serial)| serial).collect())
    }

    /// Going past the copies in staging keeps a fresh data directory from overwriting them.
    fn newest_serial(&self) -> io::Result<u64> {
        let copied = self.serials(&self.disk.folders.staging).unwrap_or_default().pop().unwrap_or(0);
        Ok(self.serials(&self.disk.folders.live)?.pop().unwrap_or(0).max(copied + 1))
    }

    fn open(&self, serial: u64) -> io::Result<Current> {
        let (Folders { live, indexes, .. }, name) =
            (&self.disk.folders, files::name(&self.transport, serial));
        [live, indexes].into_iter().try_for_each(fs::create_dir_all)?;
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(live.join(&name))?;
        if files::is_newer(&file) {
            return self.open(serial + 1);
        }
        let mut indexer = Indexer::of(&file, &indexes.join(&name))?;
        if indexer.end() < file.metadata()?.len() {
            // A crash or a full disk has left half a line, which must not spoil the next.
            file.write_all(b"\n")?;
            indexer = Indexer::of(&file, &indexes.join(&name))?;
        }
        let header =
            format!("{}\n", json!({"type": "log", "format": FORMAT_VERSION, "transport": self.transport}));
        let (has_records, index) = (indexer.end() > header.len() as u64, File::create(indexes.join(&name))?);
        let mut current = Current { file, serial, has_records, indexer, index };
        current.save_index()?;
        if current.indexer.end() == 0 {
            current.write(header.as_bytes())?;
        }
        Ok(current)
    }

    fn roll(&self, settings: &MappingLogSettings, finished: &mut Current) -> io::Result<Current> {
        let folders = &self.disk.folders;
        finished.indexer.finish_block();
        finished.save_index()?;
        if settings.copy_rolled_to_staging
            && let Err(error) = self.copy_to_staging(finished.serial, settings.staging_size.0)
        {
            tracing::error!(
                "cannot copy a mapping log of {} to {}: {error}",
                self.transport,
                folders.staging.display()
            );
        }
        let (kept_from, next) = (
            (finished.serial + 2).saturating_sub(settings.files.get().into()),
            self.open(finished.serial + 1)?,
        );
        for serial in self.serials(&folders.live)?.into_iter().filter(|serial| *serial < kept_from) {
            folders.delete(&folders.live, &files::name(&self.transport, serial))?;
        }
        self.disk.keep_reserve().map(|()| next)
    }

    /// The copy gets its name only when whole, since something may be watching for it.
    fn copy_to_staging(&self, serial: u64, mut room: u64) -> io::Result<()> {
        let (folders @ Folders { live, staging, .. }, name) =
            (&self.disk.folders, files::name(&self.transport, serial));
        fs::create_dir_all(staging)?;
        let partial = staging.join(format!(".{name}.partial"));
        let copied =
            fs::copy(live.join(&name), &partial).and_then(|_| fs::rename(&partial, staging.join(&name)));
        copied.inspect_err(|_| _ = fs::remove_file(&partial))?;
        for name in
            self.serials(staging)?.into_iter().rev().map(|serial| files::name(&self.transport, serial))
        {
            let (path, size) =
                (staging.join(&name), fs::metadata(staging.join(&name)).map_or(0, |found| found.len()));
            if size > room && files::is_mapping_log(&path) {
                folders.delete(staging, &name)?;
            }
            room = room.saturating_sub(size);
        }
        Ok(())
    }
}

impl Current {
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        self.file.write_all(lines).map(|()| self.indexer.add(lines))
    }

    fn save_index(&mut self) -> io::Result<()> {
        self.index.write_all(&self.indexer.take_records())
    }
}
