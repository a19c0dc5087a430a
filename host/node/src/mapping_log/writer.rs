//! Appends to a mapping log, and rolls its files.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use towline_transports::Attempt;

use super::{FORMAT_VERSION, Lines, files};
use crate::config::{MappingLogSettings, MessageSize};

struct Current {
    file: File,
    serial: u64,
    size: u64,
    has_records: bool,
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
    settings: MappingLogSettings,
    directory: PathBuf,
    staging_dir: PathBuf,
    state: Mutex<State>,
    gaps: AtomicU64,
}

impl MappingLog {
    pub fn new(transport: &str, settings: MappingLogSettings, data_dir: &Path, staging_dir: &Path) -> Self {
        let (transport, directory, staging_dir) =
            (transport.into(), files::directory(data_dir), staging_dir.into());
        Self { transport, settings, directory, staging_dir, state: Mutex::default(), gaps: AtomicU64::new(0) }
    }

    /// How many records could not be written.
    pub fn gaps(&self) -> u64 {
        self.gaps.load(Ordering::Relaxed)
    }

    /// Starts the lines for a request of about `input_size` bytes.
    pub fn lines(&self, time: Timestamp, input_size: usize) -> Lines {
        let MessageSize(limit) = self.settings.message_size;
        Lines::new(time, limit.map_or(usize::MAX, |limit| limit.0 as usize), input_size)
    }

    pub fn write(&self, lines: &Lines) {
        self.append(&lines.text);
    }

    pub fn record(&self, Attempt { ids, fate, detail }: &Attempt) {
        let time = format!("{:.6}", Timestamp::now());
        let line = json!({"type": "attempt", "time": time, "outcome": fate, "detail": detail, "ids": ids});
        self.append(format!("{line}\n").as_bytes());
    }

    /// A log that cannot be written holds nothing up. The gap is counted.
    fn append(&self, mut lines: &[u8]) {
        let mut state = self.state.lock();
        let result = self.append_rolling(&mut state.current, &mut lines);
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
    fn append_rolling(&self, slot: &mut Option<Current>, lines: &mut &[u8]) -> io::Result<()> {
        while !lines.is_empty() {
            let current = match slot {
                Some(current) => current,
                None => slot.insert(self.open(self.newest_serial()?)?),
            };
            let room = self.settings.size.0.saturating_sub(current.size).min(lines.len() as u64) as usize;
            let last_break = match memchr::memrchr(b'\n', &lines[..room]) {
                Some(at) => at,
                None if current.has_records => {
                    *current = self.roll(current.serial)?;
                    continue;
                }
                // A record longer than a whole file gets one to itself.
                None => memchr::memchr(b'\n', lines).unwrap_or(lines.len() - 1),
            };
            current.file.write_all(&lines[..=last_break])?;
            current.size += last_break as u64 + 1;
            current.has_records = true;
            *lines = &lines[last_break + 1..];
        }
        Ok(())
    }

    fn serials(&self, directory: &Path) -> io::Result<Vec<u64>> {
        let mine = files::list(directory)?.into_iter().filter(|(transport, _)| *transport == self.transport);
        Ok(mine.map(|(_, serial)| serial).collect())
    }

    /// Going past the copies in staging keeps a fresh data directory from overwriting them.
    fn newest_serial(&self) -> io::Result<u64> {
        let copied = self.serials(&self.staging_dir).unwrap_or_default().pop().unwrap_or(0);
        Ok(self.serials(&self.directory)?.pop().unwrap_or(0).max(copied + 1))
    }

    fn open(&self, serial: u64) -> io::Result<Current> {
        fs::create_dir_all(&self.directory)?;
        let path = self.directory.join(files::name(&self.transport, serial));
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
        let header =
            format!("{}\n", json!({"type": "log", "format": FORMAT_VERSION, "transport": self.transport}));
        let mut last = [0];
        match file.metadata()?.len() {
            0 => file.write_all(header.as_bytes())?,
            // A crash or a full disk may have left half a line, which must not spoil the next.
            size if file.read_exact_at(&mut last, size - 1).is_ok() && last != *b"\n" => {
                file.write_all(b"\n")?
            }
            _ => {}
        }
        let size = file.metadata()?.len();
        Ok(Current { file, serial, size, has_records: size > header.len() as u64 })
    }

    fn roll(&self, finished: u64) -> io::Result<Current> {
        if self.settings.copy_rolled_to_staging
            && let Err(error) = self.copy_to_staging(&files::name(&self.transport, finished))
        {
            tracing::error!(
                "cannot copy a mapping log of {} to {}: {error}",
                self.transport,
                self.staging_dir.display()
            );
        }
        let kept_from = (finished + 2).saturating_sub(self.settings.files.get().into());
        let next = self.open(finished + 1)?;
        for serial in self.serials(&self.directory)?.into_iter().filter(|serial| *serial < kept_from) {
            fs::remove_file(self.directory.join(files::name(&self.transport, serial)))?;
        }
        Ok(next)
    }

    /// The copy gets its name only when whole, since something may be watching for it.
    fn copy_to_staging(&self, name: &str) -> io::Result<()> {
        fs::create_dir_all(&self.staging_dir)?;
        let partial = self.staging_dir.join(format!(".{name}.partial"));
        let copied = fs::copy(self.directory.join(name), &partial)
            .and_then(|_| fs::rename(&partial, self.staging_dir.join(name)));
        copied.inspect_err(|_| _ = fs::remove_file(&partial))
    }
}
