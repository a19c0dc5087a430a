//! The history that `keep` asks for: rolled logs are compressed into archives, and deleted by age.

mod archive;
mod bloom;

use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

pub(crate) use self::archive::Archive;
pub(crate) use self::bloom::Key;
use crate::Folders;
use crate::files::{self, Form, LogFile};
use crate::index::Indexer;
use crate::logs::Inventory;

/// A date that has leapt further ahead than this may be wrong, and would then delete a whole history.
const LONGEST_TRUSTED_LEAP: Duration = Duration::from_secs(31 * 86_400);
/// A machine that starts with no date is in 1970 at first. The leap from a date before 2020 is therefore trusted.
const EARLIEST_DATE: Duration = Duration::from_secs(1_577_836_800);

/// The archives of all of a node's logs.
pub(crate) struct History {
    folders: Folders,
    inventory: Arc<Inventory>,
    /// When the date was last looked at. Whoever adds, deletes or counts archives holds this lock.
    dated_at: Mutex<Instant>,
}

impl History {
    pub fn new(folders: Folders, inventory: Arc<Inventory>) -> Self {
        Self { folders, inventory, dated_at: Mutex::new(Instant::now()) }
    }

    /// Replaces each of a log's rolled files with its archive. One that waits to be copied to staging stays for now.
    pub fn compress(&self, transport: &str) -> io::Result<()> {
        let mut rolled = files::describe(&self.folders.live, Form::Plain, |name| name == transport)?;
        rolled.pop();
        // A file is noted as uncopied before its successor is made, so this must be read after the listing.
        let uncopied = self.inventory.uncopied();
        for file in rolled.iter().filter(|file| !uncopied.contains(&(transport.into(), file.serial))) {
            match File::open(&file.path) {
                // The file has made room for the queues.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                log => self.replace(file, &log?)?,
            }
        }
        Ok(())
    }

    fn replace(&self, file: &LogFile, log: &File) -> io::Result<()> {
        if files::is_newer(log) {
            return Ok(());
        }
        let Folders { history, indexes, .. } = &self.folders;
        let index = indexes.join(Form::Plain.name(&file.transport, file.serial));
        let blocks = Indexer::of(log, &index)?.into_blocks();
        fs::create_dir_all(history)?;
        let partial = history.join(".partial");
        let write = || {
            let archive = File::create(&partial)?;
            archive::write(log, blocks, &archive)?;
            // An archive's age is that of its last line.
            archive.set_modified(file.metadata.modified()?)?;
            archive.sync_all()?;
            fs::rename(&partial, history.join(Form::Compressed.name(&file.transport, file.serial)))?;
            File::open(history)?.sync_all()
        };
        write().inspect_err(|_| _ = fs::remove_file(&partial))?;
        self.inventory.forget(&file.path);
        files::remove(&file.path)?;
        files::remove(&index)
    }

    /// Reports any archives that have gone, and deletes those that are older than their log's `keep`.
    pub fn expire(&self, keeps: &[(String, Duration)]) -> io::Result<()> {
        let mut dated_at = self.dated_at.lock();
        let archives = files::list(&self.folders.history, Form::Compressed)?;
        self.inventory.verify_archives(&archives);
        let elapsed = std::mem::replace(&mut *dated_at, Instant::now()).elapsed();
        if keeps.is_empty() {
            return Ok(());
        }
        let today = self.today(elapsed);
        for (transport, keep) in keeps {
            for (_, serial) in archives.iter().filter(|(name, _)| name == transport) {
                let path = self.folders.history.join(Form::Compressed.name(transport, *serial));
                if !today.duration_since(path.metadata()?.modified()?).is_ok_and(|age| age > *keep) {
                    break;
                }
                self.inventory.forget_archive(transport);
                files::remove(&path)?;
            }
        }
        Ok(())
    }

    /// Deletes an archive before its time, and reports that.
    pub fn delete_for_room(&self, archive: &LogFile) -> io::Result<()> {
        let _counting = self.dated_at.lock();
        let name = Form::Compressed.name(&archive.transport, archive.serial);
        self.inventory
            .report(format!("{name} was deleted before its time, to leave room on the disk for the queues"));
        self.inventory.forget_archive(&archive.transport);
        files::remove(&archive.path)
    }

    /// The date that ages are taken from. After a long leap of the clock, it catches up at twice the speed of time.
    fn today(&self, elapsed: Duration) -> SystemTime {
        let now = SystemTime::now();
        let trusted =
            self.inventory.trusted_date().filter(|date| *date > SystemTime::UNIX_EPOCH + EARLIEST_DATE);
        let today = match trusted {
            Some(date) if now > date + LONGEST_TRUSTED_LEAP => date + 2 * elapsed,
            _ => now,
        };
        self.inventory.trust_date(trusted.map_or(today, |date| date.max(today)));
        today
    }
}
