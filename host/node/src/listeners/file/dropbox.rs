//! Takes a drop folder's files, one after another.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use towline_mapping::InputFormat;
use towline_store::Transaction;
use towline_transports::{Intake, Rejection, RejectionKind};

use super::folder::{Claimed, Folder, Receipt, hash, identity, open, shown};
use super::readiness::Ending;
use super::unfinished::Unfinished;
use super::waiting::Waiting;
use super::writers::Writers;
use super::{FileListenerSettings, NO_ANSWER};
use crate::intake::{Receiver, Upload, Waiter, unavailable};
use crate::status::{Incident, IncidentKind};
use crate::{Chunk, FileProgress, Origin};

const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A file operation that takes longer than this is reported as trouble.
const STALL_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Dropbox {
    name: String,
    map: String,
    poll: Duration,
    folder: Folder,
    writers: Arc<Writers>,
    waiting: Mutex<Waiting>,
    unfinished: Unfinished,
    receiver: Arc<Receiver>,
    _lock: File,
    /// The trouble that has been reported.
    trouble: Mutex<Option<String>>,
}

/// What is to be done next.
enum Work {
    Claimed(Claimed),
    /// A file in `done` that has changed, with its length and what was read of it.
    Changed(PathBuf, u64, Receipt),
    /// With what keeps any file that waits from being taken.
    Nothing(Option<String>),
}

fn bad(problem: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Malformed, problem)
}

/// A shortage of the node's is no fault of the file's.
fn unreadable(error: io::Error) -> Rejection {
    match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN) => unavailable(error),
        _ => bad(format!("it cannot be read: {error}")),
    }
}

impl Dropbox {
    pub fn open(
        name: &str,
        settings: &FileListenerSettings,
        receiver: Arc<Receiver>,
    ) -> io::Result<Arc<Self>> {
        let pattern = glob::Pattern::new(&settings.pattern).map_err(io::Error::other)?;
        let poll = (settings.settle.0 / 4).clamp(SHORTEST_POLL, LONGEST_POLL);
        let folder = Folder { path: settings.folder.0.clone() };
        let lock = folder.lock(&receiver.node.ids.series().take().to_string())?;
        let writers = Arc::new(Writers::new()?);
        writers.watch(&folder.path, true);
        Ok(Arc::new(Self {
            name: name.into(),
            map: settings.map.clone(),
            poll,
            folder,
            waiting: Mutex::new(Waiting::new(pattern, settings.settle.0, poll, writers.clone())),
            writers,
            unfinished: Unfinished::new(name, receiver.node.clone()),
            receiver,
            _lock: lock,
            trouble: Mutex::default(),
        }))
    }

    pub async fn run(self: Arc<Self>, mut stop: watch::Receiver<()>) {
        let work = async {
            let mut has_failed = false;
            loop {
                let taken = self.take_one(stop.clone()).await;
                // With a backlog, it may be long before a turn with nothing to do reports the present state.
                if std::mem::replace(&mut has_failed, taken.is_err()) && matches!(taken, Ok(Duration::ZERO)) {
                    self.report(None);
                }
                let pause = taken.unwrap_or_else(|rejection| {
                    self.report(Some(rejection.error));
                    RETRY_INTERVAL
                });
                let is_stopping = match pause {
                    Duration::ZERO => stop.has_changed().unwrap_or(true),
                    _ => timeout(pause, stop.changed()).await.is_ok(),
                };
                if is_stopping {
                    return;
                }
            }
        };
        tokio::select! {
            () = work => {}
            () = self.writers.follow() => {}
        }
    }

    fn report(&self, trouble: Option<String>) {
        let mut reported = self.trouble.lock();
        if *reported != trouble {
            if let Some(trouble) = &trouble {
                tracing::warn!("listener {}: it is waiting, as {trouble}", self.name);
            }
            reported.clone_from(&trouble);
            self.receiver.report(trouble);
        }
    }

    /// Runs file operations on a thread of their own, since a share can hang.
    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Rejection> {
        let dropbox = self.clone();
        let mut task = spawn_blocking(move || work(&dropbox));
        let ended = match timeout(STALL_LIMIT, &mut task).await {
            Ok(ended) => ended,
            Err(_) => {
                self.report(Some(NO_ANSWER.into()));
                task.await.inspect(|_| self.report(None))
            }
        };
        ended.map_err(unavailable)?.map_err(unavailable)
    }

    fn new_id(&self) -> String {
        self.receiver.node.ids.series().take().to_string()
    }

    /// A file's format, unless the map has a decoder.
    fn format(&self, file: &Path) -> Option<InputFormat> {
        let mapping = self.receiver.node.plan().mapping(&self.map).ok()?;
        let own = mapping.converter.source.read.format_of(InputFormat::of_file(file));
        mapping.converter.decoder.is_none().then(|| self.receiver.format.unwrap_or(own))
    }

    fn find_work(&self) -> io::Result<Work> {
        if let Some(claimed) = self.folder.claimed()? {
            return Ok(Work::Claimed(claimed));
        }
        let mut waiting = self.waiting.lock();
        while let Some((path, length)) = waiting.next(&self.folder, |file| self.format(file))? {
            if path.parent() != Some(&self.folder.path) {
                match self.folder.receipt(&path).filter(|receipt| receipt.length != length) {
                    Some(receipt) => return Ok(Work::Changed(path, length, receipt)),
                    None => continue,
                }
            }
            match self.folder.claim(&path, &self.new_id(), length)? {
                Ok(claimed) => {
                    waiting.forget(&path);
                    return Ok(Work::Claimed(claimed));
                }
                Err(error) => waiting.pass_over(&path, &error),
            }
        }
        Ok(Work::Nothing(waiting.trouble()))
    }

    /// Gives the pause before the next file. An error is one that trying again may mend.
    async fn take_one(self: &Arc<Self>, mut stop: watch::Receiver<()>) -> Result<Duration, Rejection> {
        let work = self.on_disk(Self::find_work).await;
        let work = work.map_err(|error| unavailable(format!("its folder cannot be used: {error}")))?;
        let claimed_id = if let Work::Claimed(claimed) = &work { Some(claimed.id.as_str()) } else { None };
        self.unfinished.check_still_there(claimed_id).await?;
        let claimed = match work {
            Work::Claimed(claimed) => claimed,
            Work::Changed(path, length, receipt) => return self.take_again(path, length, receipt).await,
            Work::Nothing(trouble) => {
                self.report(trouble);
                return Ok(self.poll);
            }
        };
        let loaded = tokio::select! {
            loaded = self.load(&claimed) => loaded,
            _ = stop.changed() => return Ok(Duration::ZERO),
        };
        if let Err(rejection) = &loaded
            && rejection.kind == RejectionKind::Unavailable
        {
            return Err(rejection.clone());
        }
        self.unfinished.clear().await?;
        match loaded {
            Ok(receipt) => self.finish(claimed, receipt).await?,
            Err(rejection) => self.fail(claimed, &rejection).await?,
        }
        Ok(Duration::ZERO)
    }

    /// Claims a file that has changed in `done`, to go on after the events that it had.
    async fn take_again(
        self: &Arc<Self>,
        path: PathBuf,
        length: u64,
        receipt: Receipt,
    ) -> Result<Duration, Rejection> {
        let node = &self.receiver.node;
        let id = self.new_id();
        let identity = identity(&id);
        node.skip_in_file(&identity, receipt.events).await?;
        let claim = move |dropbox: &Self| {
            let checked = check_growth(&path, &receipt, dropbox.format(&path));
            if let Err(rejection) = &checked
                && rejection.kind == RejectionKind::Unavailable
            {
                return Ok(None);
            }
            // Claiming none of it makes it fail after a crash too.
            let claimed = dropbox.folder.claim(&path, &id, if checked.is_ok() { length } else { 0 })?;
            let claimed = claimed.inspect_err(|error| dropbox.waiting.lock().pass_over(&path, error));
            Ok(claimed.ok().map(|claimed| (claimed, checked)))
        };
        match self.on_disk(claim).await.inspect_err(|_| node.forget_file(&identity))? {
            Some((claimed, Err(rejection))) => self.fail(claimed, &rejection).await?,
            Some((_, Ok(()))) => {}
            None => node.forget_file(&identity),
        }
        Ok(Duration::ZERO)
    }

    async fn finish(self: &Arc<Self>, claimed: Claimed, receipt: Receipt) -> Result<(), Rejection> {
        let name = shown(&claimed.path);
        let identity = identity(&claimed.id);
        let events = receipt.events;
        let moved = self.on_disk(move |dropbox| dropbox.folder.finish(&claimed, &receipt)).await;
        moved.map_err(|error| unavailable(format!("{name} cannot be moved to done/: {error}")))?;
        self.receiver.node.forget_file(&identity);
        tracing::info!("listener {}: {name} is done, with {events} event(s)", self.name);
        Ok(())
    }

    async fn fail(self: &Arc<Self>, claimed: Claimed, rejection: &Rejection) -> Result<(), Rejection> {
        let node = &self.receiver.node;
        let name = shown(&claimed.path);
        let identity = identity(&claimed.id);
        let reason = match node.settled_file_offset(&identity).await {
            0 => format!("{rejection}\nnothing was accepted"),
            accepted => format!(
                "{rejection}\nits first {accepted} event(s) were accepted, and must not be sent again"
            ),
        };
        // The incident is recorded before the move, so that a crash cannot hide it. The mark keeps it from counting
        // again if the move must be repeated.
        let mark = format!("failed/{identity}");
        if node.store.value(&mark).is_none() {
            let detail = format!("{name} has failed: {}", reason.replace('\n', "; "));
            let incident = Incident {
                kind: IncidentKind::FileFailed,
                source: &self.name,
                messages: None,
                detail: &detail,
            };
            let mut change = Transaction::default();
            change.set(&mark, Some(vec![1]));
            node.record_incident(incident, change).await.map_err(unavailable)?;
            node.count_failed(&self.map, rejection);
            self.receiver.refused(&format!("file {name}"), Some(&self.map), &[], &reason);
        }
        let moved = self.on_disk(move |dropbox| dropbox.folder.fail(&claimed, &reason)).await;
        moved.map_err(|error| unavailable(format!("{name} cannot be moved to failed/: {error}")))?;
        let mut change = Transaction::default();
        change.set(mark, None);
        node.store.commit_later(change);
        node.forget_file(&identity);
        Ok(())
    }

    /// Accepts whatever of a file has not been accepted yet.
    async fn load(self: &Arc<Self>, claimed: &Claimed) -> Result<Receipt, Rejection> {
        let node = &self.receiver.node;
        let mapping = node.plan().mapping(&self.map)?;
        let identity = identity(&claimed.id);
        let skipped = node.settled_file_offset(&identity).await;
        if claimed.length == 0 {
            return Err(bad(if skipped == 0 { "it is empty" } else { "it has changed since it was taken" }));
        }
        let format = self.format(&claimed.path);
        let waiter = Waiter::default();
        let check = {
            let Claimed { path, length, .. } = claimed.clone();
            let (node, converter, abandoned) = (node.clone(), mapping.converter.clone(), waiter.0.clone());
            move || {
                let file = open(&path).map_err(unreadable)?;
                let hash = hash(&file, length).map_err(unreadable)?;
                let is_cut = Ending::of(Some(&file), length, format) != Ending::Whole;
                let origin = Origin { abandoned: Some(&abandoned), ..Origin::now(&node.ids) };
                let format = format.unwrap_or(InputFormat::Raw);
                let upload = Upload::check(file.take(length), format, &converter, &origin, |_| {})?;
                Ok::<_, Rejection>((
                    Receipt { length, hash: Some(hash), events: upload.events },
                    is_cut,
                    upload,
                ))
            }
        };
        let (receipt, is_cut, upload) = spawn_blocking(check).await.map_err(unavailable)??;
        let mut chunks = upload.chunks(skipped, mapping.smallest_queue_bytes());
        while let Some(chunk) = chunks.recv().await.transpose()? {
            if chunk.to < receipt.events {
                self.unfinished.note(claimed);
            }
            let may_be_half = is_cut && chunk.to == receipt.events;
            self.accept(claimed, chunk, may_be_half).await?;
        }
        Ok(receipt)
    }

    /// Offers a chunk until there is room for it, since starting again would check all of a large file each time.
    async fn accept(
        self: &Arc<Self>,
        claimed: &Claimed,
        chunk: Chunk,
        may_be_half: bool,
    ) -> Result<(), Rejection> {
        let progress = FileProgress { file: identity(&claimed.id), from: chunk.from, to: chunk.to };
        let mut has_waited = false;
        loop {
            if may_be_half {
                let path = claimed.path.clone();
                if self.on_disk(move |_| path.metadata()).await?.len() != claimed.length {
                    return Err(bad(
                        "it was still being written; raise `settle`, or write it under another name first",
                    ));
                }
            }
            match self.receiver.node.accept_chunk(&self.map, progress.clone(), chunk.body.clone(), true).await
            {
                Ok(accepted) => {
                    self.receiver.state.count(accepted.accepted);
                    if has_waited {
                        self.report(None);
                    }
                    return Ok(());
                }
                Err(rejection) if rejection.kind == RejectionKind::Unavailable => {
                    self.report(Some(rejection.error))
                }
                Err(rejection) => return Err(rejection),
            }
            has_waited = true;
            self.unfinished.note(claimed);
            sleep(RETRY_INTERVAL).await;
        }
    }
}

/// Makes sure that a file has only had whole records added since it was read.
fn check_growth(path: &Path, receipt: &Receipt, format: Option<InputFormat>) -> Result<(), Rejection> {
    let Some(read_hash) = receipt.hash else {
        return Err(bad(
            "it has changed in done/, and .taken/ did not say how much of it had been read; drop only its new rows",
        ));
    };
    let file = open(path).map_err(unreadable)?;
    let mut next = [0];
    let has_grown = file.read_exact_at(&mut next, receipt.length).is_ok();
    if !has_grown || hash(&file, receipt.length).map_err(unreadable)? != read_hash {
        return Err(bad("it has been rewritten since it was taken"));
    }
    match Ending::of(Some(&file), receipt.length, format) {
        Ending::Whole => Ok(()),
        Ending::Cut if matches!(next, [b'\n' | b'\r']) => Ok(()),
        _ => Err(bad(
            "it was still being written when it was taken, so its last accepted event may be cut short; \
             raise `settle`, or write it under another name first",
        )),
    }
}
