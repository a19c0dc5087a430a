//! Keeps the mapping logs within their limits, and out of the room that the queues need.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use crate::files::{self, Form, LogFile};
use crate::history::History;
use crate::logs::Inventory;
use crate::staging::Staging;
use crate::{Folders, MappingLogSettings};

const DEFAULT_RESERVE: u64 = 256_000_000;

/// The disk that the logs share with the queues.
pub(crate) struct Disk {
    pub folders: Folders,
    pub inventory: Arc<Inventory>,
    pub staging: Staging,
    pub history: History,
    reserve: Option<u64>,
    is_short: AtomicBool,
}

impl Disk {
    pub fn new(folders: Folders, reserve: Option<u64>, inventory: Arc<Inventory>) -> Self {
        Self {
            staging: Staging::new(&folders.staging),
            history: History::new(folders.clone(), inventory.clone()),
            folders,
            inventory,
            reserve,
            is_short: AtomicBool::new(false),
        }
    }

    /// Asks the disk how many bytes are free.
    pub fn measure(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.folders.data).ok()?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let total = disk.f_blocks.saturating_mul(disk.f_frsize);
        self.is_short.store(free < self.reserve.unwrap_or(DEFAULT_RESERVE).min(total / 4), Ordering::Relaxed);
        Some(free)
    }

    /// Whether less than the reserve was free when it was last measured.
    pub fn is_short(&self) -> bool {
        self.is_short.load(Ordering::Relaxed)
    }

    /// Deletes the oldest logs until the reserve is free, and fails if that is not enough.
    pub(crate) fn keep_reserve(&self) -> io::Result<()> {
        while self.measure().is_some() && self.is_short() {
            let Some(oldest) = self.oldest_rolled()? else {
                return Err(io::Error::other(
                    "the disk has less room than `node.disk_reserve`, which is kept for the queues",
                ));
            };
            if oldest.form == Form::Compressed {
                self.history.delete_for_room(&oldest)?;
            } else if oldest.path.parent() == Some(&self.folders.live) {
                self.delete(&oldest)?;
            } else {
                files::remove(&oldest.path)?;
            }
            self.delete_index(&oldest);
            tracing::warn!("{} is deleted, to leave room on the disk for the queues", oldest.path.display());
        }
        Ok(())
    }

    /// Deletes a log's files beyond its `files`, unless it keeps them by age. Those that wait to be copied stay, up to `staging_size`.
    pub(crate) fn delete_surplus(&self, transport: &str, settings: &MappingLogSettings) -> io::Result<()> {
        if settings.keep.unless_zero().is_some() {
            return Ok(());
        }
        let uncopied = self.inventory.uncopied();
        let mut room = settings.staging_size.0;
        let own = files::describe(&self.folders.live, Form::Plain, |name| name == transport)?;
        for file in own.iter().rev().skip(settings.files.get() as usize) {
            if uncopied.contains(&(transport.into(), file.serial)) && file.metadata.len() <= room {
                room -= file.metadata.len();
                continue;
            }
            self.delete(file)?;
            // A copy in staging uses the same index, which is then deleted along with the copy.
            if !settings.copy_rolled_to_staging {
                self.delete_index(file);
            }
        }
        Ok(())
    }

    fn delete(&self, file: &LogFile) -> io::Result<()> {
        if self.inventory.remove_uncopied(&file.transport, file.serial) {
            let name = Form::Plain.name(&file.transport, file.serial);
            self.inventory.report(format!("{name} had to be deleted before it could be copied to staging"));
        }
        self.inventory.forget(&file.path);
        files::remove(&file.path)
    }

    fn delete_index(&self, file: &LogFile) {
        _ = fs::remove_file(self.folders.indexes.join(Form::Plain.name(&file.transport, file.serial)));
    }

    fn oldest_rolled(&self) -> io::Result<Option<LogFile>> {
        let device = fs::metadata(&self.folders.data)?.dev();
        let own = files::describe(&self.folders.live, Form::Plain, |_| true)?;
        let rolled =
            own.windows(2).filter(|pair| pair[0].transport == pair[1].transport).map(|pair| pair[0].clone());
        let archives = files::describe(&self.folders.history, Form::Compressed, |_| true)?;
        let mut all = Vec::from_iter(rolled.chain(self.staging.list_unless_hung()).chain(archives));
        all.retain(|file| file.metadata.dev() == device);
        all.sort_by_key(|file| file.metadata.modified().ok());
        Ok(all.into_iter().find(|file| file.form == Form::Compressed || files::is_mapping_log(&file.path)))
    }
}
