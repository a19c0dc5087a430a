//! All of a node's mapping logs, and their maintenance.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use towline_settings::Size;
use towline_store::{Messages, QueueId};

use crate::disk::Disk;
use crate::files::Form;
use crate::logs::Inventory;
use crate::{Attempt, Folders, MappingLog, MappingLogSettings, MessageSize, REJECTIONS, staging};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

/// A node's mapping logs: one for each transport and local queue that has one, and one for rejected submissions.
pub struct MappingLogs {
    disk: Arc<Disk>,
    /// A log stays through reloads, so that its files never have two writers.
    logs: Mutex<HashMap<QueueId, Arc<MappingLog>>>,
    rejections: Arc<MappingLog>,
    /// Whoever copies to staging holds this.
    copying: Mutex<()>,
    /// Whoever compresses logs holds this.
    compressing: Mutex<()>,
    history_problem: Mutex<Option<String>>,
}

impl MappingLogs {
    /// The oldest logs are deleted whenever the disk has less than `disk_reserve` bytes free. `None` takes a default.
    pub fn new(folders: Folders, disk_reserve: Option<u64>, inventory: Arc<Inventory>) -> Self {
        let disk = Arc::new(Disk::new(folders, disk_reserve, inventory));
        let settings = MappingLogSettings {
            size: Size(4_000_000),
            files: const { NonZeroU32::new(5).unwrap() },
            message_size: MessageSize(Some(Size(16_000))),
            ..Default::default()
        };
        let rejections = Arc::new(MappingLog::new(REJECTIONS, settings, disk.clone()));
        Self {
            disk,
            logs: Mutex::default(),
            rejections,
            copying: Mutex::default(),
            compressing: Mutex::default(),
            history_problem: Mutex::default(),
        }
    }

    /// Gives the log of a transport or a local queue its settings, or turns it off.
    pub fn configure(&self, transport: &str, settings: Option<&MappingLogSettings>) {
        let settings =
            settings.cloned().unwrap_or(MappingLogSettings { enabled: false, ..Default::default() });
        let mut logs = self.logs.lock();
        let log = logs.entry(QueueId::of(transport));
        let log =
            log.or_insert_with(|| Arc::new(MappingLog::new(transport, settings.clone(), self.disk.clone())));
        *log.state.settings.write() = settings;
    }

    /// The log of this queue, or of the transport whose queue it is, if there is one.
    pub fn of(&self, queue: QueueId) -> Option<Arc<MappingLog>> {
        self.logs.lock().get(&queue).filter(|log| log.state.settings.read().enabled).cloned()
    }

    /// The log of the submissions that the node has rejected.
    pub fn rejections(&self) -> &Arc<MappingLog> {
        &self.rejections
    }

    /// Where the files are, for [`search`](crate::search).
    pub fn folders(&self) -> &Folders {
        &self.disk.folders
    }

    /// The inventory that the files are listed in.
    pub fn inventory(&self) -> &Arc<Inventory> {
        &self.disk.inventory
    }

    /// Asks the data directory's disk how many bytes are free.
    pub fn free_bytes(&self) -> Option<u64> {
        self.disk.measure()
    }

    /// True if less than the reserve was free at the last measurement.
    pub fn is_disk_short(&self) -> bool {
        self.disk.is_short()
    }

    /// Why rolled logs are not being copied to staging, if some are waiting.
    pub fn staging_problem(&self) -> Option<String> {
        self.disk.staging.problem()
    }

    /// Every log, including those that are turned off and the log of rejections.
    pub fn all(&self) -> Vec<Arc<MappingLog>> {
        self.logs.lock().values().chain([&self.rejections]).cloned().collect()
    }

    /// Blocks until the files have all lines so far, unless their disk hangs.
    pub fn flush(&self) {
        for log in self.all() {
            log.flush();
        }
    }

    /// Keeps the reserve, checks the inventory, and copies and compresses rolled logs, until it is dropped.
    pub async fn maintain(self: Arc<Self>) {
        let watch_disk = async {
            loop {
                sleep(MAINTENANCE_INTERVAL).await;
                let disk = self.disk.clone();
                let check = move || {
                    // The error is dropped, since `status` reports a disk that stays short.
                    _ = disk.keep_reserve();
                    disk.inventory.verify_all();
                    disk.inventory.save();
                };
                _ = spawn_blocking(check).await;
            }
        };
        let copy = async {
            loop {
                _ = timeout(MAINTENANCE_INTERVAL, self.disk.staging.wanted.notified()).await;
                let logs = self.clone();
                _ = spawn_blocking(move || logs.copy_to_staging()).await;
            }
        };
        let compress = async {
            loop {
                sleep(MAINTENANCE_INTERVAL).await;
                let logs = self.clone();
                _ = spawn_blocking(move || logs.keep_history()).await;
            }
        };
        tokio::join!(watch_disk, copy, compress);
    }

    /// Blocks until the rolled logs that are kept by age are compressed, and those that are too old are deleted.
    pub fn keep_history(&self) {
        let _compressing = self.compressing.lock();
        let keep_of = |log: &Arc<MappingLog>| {
            Some((log.name().to_owned(), log.state.settings.read().keep.unless_zero()?))
        };
        let keeps = Vec::from_iter(self.all().iter().filter_map(keep_of));
        let history = &self.disk.history;
        let compressed = keeps.iter().try_for_each(|(name, _)| history.compress(name));
        let failure = history.expire(&keeps).and(compressed).err();
        *self.history_problem.lock() =
            failure.map(|error| format!("the mapping logs' history cannot be kept: {error}"));
    }

    /// Why rolled logs are not being compressed or deleted, if they are not.
    pub fn history_problem(&self) -> Option<String> {
        self.history_problem.lock().clone()
    }

    /// Logs messages that have been put on a queue as they are, if that queue has a log.
    pub fn record_put(&self, queue: QueueId, messages: &Messages) {
        let Some(log) = self.of(queue) else { return };
        let mut lines = log.lines(Timestamp::now(), messages.stored_size() as usize);
        for message in messages.unqueued() {
            lines.add(message.id(), None, message.payload(), &message.attributes().headers);
        }
        log.write(&lines);
    }

    /// Logs what has just become of some messages of a queue, if that queue has a log.
    pub fn record(&self, queue: QueueId, attempt: &Attempt) {
        if let Some(log) = self.of(queue) {
            log.record(attempt, Timestamp::now());
        }
    }

    /// Blocks until each rolled log that waits is copied, or one cannot be.
    pub fn copy_to_staging(&self) {
        let _copying = self.copying.lock();
        self.disk.staging.attempt(|| {
            let uncopied = self.disk.inventory.uncopied();
            for (transport, serial) in &uncopied {
                self.copy(transport, *serial)?;
            }
            if uncopied.is_empty() { Ok(()) } else { staging::delete_unused_indexes(&self.disk.folders) }
        });
    }

    fn copy(&self, transport: &str, serial: u64) -> io::Result<()> {
        let Disk { folders, inventory, staging, .. } = &*self.disk;
        let settings = self.of(QueueId::of(transport)).map(|log| log.state.settings.read().clone());
        let Some(settings) = settings.filter(|settings| settings.copy_rolled_to_staging) else {
            inventory.remove_uncopied(transport, serial);
            return Ok(());
        };
        let name = Form::Plain.name(transport, serial);
        match File::open(folders.live.join(&name)) {
            // The inventory reports a file that has gone.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            source => staging.copy(&source?, &name)?,
        }
        inventory.remove_uncopied(transport, serial);
        staging.delete_surplus(transport, settings.staging_size.0)?;
        self.disk.delete_surplus(transport, &settings)
    }
}
