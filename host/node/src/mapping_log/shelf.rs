//! All of a node's mapping logs, and the disk that they share with its queues.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use towline_queue::QueueId;
use towline_settings::Size;

use super::{Folders, MappingLog, REFUSALS, files};
use crate::Project;
use crate::config::{MappingLogSettings, MessageSize};

const USUAL_RESERVE: u64 = 256_000_000;

pub(crate) struct Shelf {
    pub disk: Arc<Disk>,
    /// A log stays through reloads, so that its files never have two writers.
    logs: Mutex<HashMap<QueueId, Arc<MappingLog>>>,
    pub refusals: MappingLog,
}

pub(crate) struct Disk {
    pub folders: Folders,
    data_dir: PathBuf,
    reserve: Option<u64>,
}

impl Shelf {
    pub fn new(project: &Project) -> Self {
        let (folders, data_dir) = (Folders::of(project), project.data_dir.clone());
        let disk = Arc::new(Disk { folders, data_dir, reserve: project.disk_reserve });
        let (size, files, message_size) =
            (Size(4_000_000), const { NonZeroU32::new(5).unwrap() }, MessageSize(Some(Size(16_000))));
        let refusals = MappingLog::new(
            REFUSALS,
            MappingLogSettings { size, files, message_size, ..Default::default() },
            disk.clone(),
        );
        Self { disk, logs: Mutex::default(), refusals }
    }

    /// Gives a transport's log its settings, or turns it off.
    pub fn set(&self, transport: &str, settings: Option<&MappingLogSettings>) {
        let (mut logs, off) = (self.logs.lock(), MappingLogSettings { enabled: false, ..Default::default() });
        let log = logs.entry(QueueId::of(transport));
        let log = log.or_insert_with(|| Arc::new(MappingLog::new(transport, off.clone(), self.disk.clone())));
        log.configure(settings.cloned().unwrap_or(off));
    }

    /// The log of the transport whose queue this is, if it has one.
    pub fn of(&self, queue: QueueId) -> Option<Arc<MappingLog>> {
        self.logs.lock().get(&queue).filter(|log| log.is_on()).cloned()
    }
}

impl Disk {
    /// How much is free, and how much of that the logs must leave.
    pub fn space(&self) -> io::Result<(u64, u64)> {
        let disk = rustix::fs::statvfs(&self.data_dir)?;
        let [free, total] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        Ok((free, self.reserve.unwrap_or(USUAL_RESERVE).min(total / 4)))
    }

    /// Deletes the oldest logs until the reserve is free, and fails if that is not enough.
    pub fn keep_reserve(&self) -> io::Result<()> {
        while self.space().is_ok_and(|(free, reserve)| free < reserve) {
            let Some((folder, name)) = self.oldest_rolled()? else {
                return Err(io::Error::other(
                    "the disk has less room than `node.disk_reserve`, which is kept for the queues",
                ));
            };
            self.folders.delete(folder, &name)?;
            tracing::warn!(
                "{} is deleted, to leave room on the disk for the queues",
                folder.join(name).display()
            );
        }
        Ok(())
    }

    fn oldest_rolled(&self) -> io::Result<Option<(&Path, String)>> {
        let (Folders { live, staging, .. }, device) = (&self.folders, fs::metadata(&self.data_dir)?.dev());
        let (own, copies) = (files::list(live)?, files::list(staging)?);
        let rolled = own.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| (live, &pair[0]));
        let dated = rolled.chain(copies.iter().map(|copy| (staging, copy))).filter_map(
            |(folder, (transport, serial))| {
                let (name, path) =
                    (files::name(transport, *serial), folder.join(files::name(transport, *serial)));
                let found = fs::metadata(&path)
                    .ok()
                    .filter(|found| found.dev() == device && files::is_mapping_log(&path))?;
                Some((found.modified().ok()?, folder.as_path(), name))
            },
        );
        Ok(dated.min().map(|(_, folder, name)| (folder, name)))
    }
}
