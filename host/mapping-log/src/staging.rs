//! Copies rolled logs to staging. That is often a network share, so no caller ever waits for it without a limit.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Folders;
use crate::files::{self, Form, LogFile};

const LISTING_LIMIT: Duration = Duration::from_secs(1);
/// A copy that makes no progress for this long is a problem.
const STALL_LIMIT: Duration = Duration::from_secs(5);
const STEP_BYTES: u64 = 1 << 20;

pub(crate) struct Staging {
    folder: PathBuf,
    /// Signals that a log has rolled.
    pub(crate) wanted: Notify,
    /// The thread of a listing that did not end in time.
    hung_listing: Mutex<Option<JoinHandle<()>>>,
    /// When the running copy last made progress.
    last_progress: Mutex<Option<Instant>>,
    failure: Mutex<Option<String>>,
}

impl Staging {
    pub(crate) fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            wanted: Notify::new(),
            hung_listing: Mutex::default(),
            last_progress: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    /// Why logs are not being copied, if some are waiting.
    pub fn problem(&self) -> Option<String> {
        let is_hung = self.last_progress.lock().is_some_and(|time| time.elapsed() > STALL_LIMIT);
        let cause = if is_hung { Some("it does not answer".into()) } else { self.failure.lock().clone() };
        cause.map(|cause| format!("mapping logs cannot be copied to {}: {cause}", self.folder.display()))
    }

    /// Lists the copies. It gives none if the folder cannot be read within a second.
    pub(crate) fn list_unless_hung(&self) -> Vec<LogFile> {
        if self.hung_listing.lock().as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Vec::new();
        }
        let folder = self.folder.clone();
        let (sender, listing) = channel();
        let thread = std::thread::Builder::new()
            .spawn(move || _ = sender.send(files::describe(&folder, Form::Plain, |_| true)));
        match listing.recv_timeout(LISTING_LIMIT) {
            Ok(copies) => copies.unwrap_or_default(),
            Err(_) => {
                *self.hung_listing.lock() = thread.ok();
                Vec::new()
            }
        }
    }

    /// Runs a round of copying, and keeps its outcome for [`Self::problem`].
    pub(crate) fn attempt(&self, round: impl FnOnce() -> io::Result<()>) {
        self.note_progress();
        let failure = round().err().map(|error| error.to_string());
        *self.last_progress.lock() = None;
        let earlier = std::mem::replace(&mut *self.failure.lock(), failure);
        if earlier.is_none()
            && let Some(problem) = self.problem()
        {
            tracing::error!("{problem}");
        }
    }

    /// Copies a file. The copy gets its name only when it is whole, since another program may be watching for it.
    pub(crate) fn copy(&self, source: &File, name: &str) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let partial = self.folder.join(format!(".{name}.partial"));
        let target = self.folder.join(name);
        let copy = || {
            let mut file = File::create(&partial)?;
            while io::copy(&mut source.take(STEP_BYTES), &mut file)? > 0 {
                self.note_progress();
            }
            // A share may report a failed write only now.
            file.sync_data()?;
            let length = source.metadata()?.len();
            if target.metadata().is_ok_and(|other| other.len() != length) {
                // An earlier data directory's copy has this name, as the share was away when the serial was chosen.
                fs::rename(&target, target.with_added_extension("earlier"))?;
            }
            fs::rename(&partial, &target)
        };
        copy().inspect_err(|_| _ = fs::remove_file(&partial))
    }

    /// Deletes a transport's oldest copies beyond `room`.
    pub(crate) fn delete_surplus(&self, transport: &str, mut room: u64) -> io::Result<()> {
        for copy in files::describe(&self.folder, Form::Plain, |name| name == transport)?.iter().rev() {
            if copy.metadata.len() > room && files::is_mapping_log(&copy.path) {
                files::remove(&copy.path)?;
            }
            room = room.saturating_sub(copy.metadata.len());
        }
        Ok(())
    }

    fn note_progress(&self) {
        *self.last_progress.lock() = Some(Instant::now());
    }
}

/// Deletes the indexes whose log and copy have both gone.
pub(crate) fn delete_unused_indexes(folders: &Folders) -> io::Result<()> {
    let Folders { live, staging, indexes, .. } = folders;
    // A log is made before its index, so with the indexes listed first a new one never passes for unused.
    let indexed = files::list(indexes, Form::Plain)?;
    let kept = BTreeSet::from_iter(
        files::list(live, Form::Plain)?.into_iter().chain(files::list(staging, Form::Plain)?),
    );
    for (transport, serial) in indexed.iter().filter(|file| !kept.contains(file)) {
        files::remove(&indexes.join(Form::Plain.name(transport, *serial)))?;
    }
    Ok(())
}
