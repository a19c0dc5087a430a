//! Takes a drop folder's files, one after another.

mod group;

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use towline_connector::files::{
    CheckedFile, Chunk, FileIntake, OpenFile, RecordEnd, UnfinishedFile, file_metadata,
};
use towline_connector::{Intake, NodeHandle, Rejection, RejectionKind};

use super::backlog::Backlog;
use super::folder::{Claimed, Folder, Receipt, hash, open, progress_key, shown_name};
use super::readiness::Ending;
use super::writers::Writers;
use super::{FileListener, NO_ANSWER};

const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A file operation that takes longer than this is reported as a problem.
const STALL_LIMIT: Duration = Duration::from_secs(10);

/// A `file` listener that is running.
pub(super) struct DropFolder {
    name: String,
    map: String,
    poll: Duration,
    folder: Folder,
    writers: Arc<Writers>,
    backlog: Mutex<Backlog>,
    intake: Arc<dyn Intake>,
    files: Arc<dyn FileIntake>,
    _lock: File,
    /// The problem that `status` shows, which is logged only when it changes.
    problem: Mutex<Option<String>>,
}

/// What is to be done next.
enum Work {
    /// A file that an earlier run, or an earlier try, has claimed.
    Resumed(Claimed),
    /// Files that have just been claimed, oldest first.
    Claimed(Vec<Claimed>),
    Changed(ChangedFile),
    /// No file is ready. If one waits for an operator, this says why.
    Nothing(Option<String>),
}

/// A file in `done` that has changed since it was read.
struct ChangedFile {
    path: PathBuf,
    length: u64,
    receipt: Receipt,
}

fn malformed(problem: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Malformed, problem)
}

/// Blames a file for a read error, unless the node itself is short of descriptors or memory.
fn unreadable(error: io::Error) -> Rejection {
    match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN) => Rejection::unavailable(error),
        _ => malformed(format!("it cannot be read: {error}")),
    }
}

impl DropFolder {
    /// Makes and locks the folder. This blocks.
    pub fn open(listener: FileListener, node: NodeHandle) -> io::Result<Arc<Self>> {
        let poll = (listener.settle / 4).clamp(SHORTEST_POLL, LONGEST_POLL);
        let folder = Folder { path: listener.folder };
        let lock = folder.lock(&node.files.new_id().to_string())?;
        let writers = Arc::new(Writers::new()?);
        writers.watch(&folder.path, true);
        Ok(Arc::new(Self {
            name: listener.name,
            map: listener.map,
            poll,
            folder,
            backlog: Mutex::new(Backlog::new(listener.pattern, listener.settle, poll, writers.clone())),
            writers,
            intake: node.intake,
            files: node.files,
            _lock: lock,
            problem: Mutex::default(),
        }))
    }

    pub async fn run(self: Arc<Self>, mut stop: watch::Receiver<()>) {
        let work = async {
            let mut has_failed = false;
            let mut group_size = 1;
            loop {
                let taken = self.take_next(group_size, stop.clone()).await;
                // Groups grow only while all goes well, so that files which must wait mostly do so where they were dropped.
                group_size = if matches!(taken, Ok(Duration::ZERO)) {
                    group::MAX_FILES.min(2 * group_size)
                } else {
                    1
                };
                // With a backlog, it may be long before a turn with nothing to do reports the present state.
                if std::mem::replace(&mut has_failed, taken.is_err()) && matches!(taken, Ok(Duration::ZERO)) {
                    self.set_problem(None);
                }
                let pause = taken.unwrap_or_else(|rejection| {
                    self.set_problem(Some(rejection.error));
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

    fn set_problem(&self, problem: Option<String>) {
        let mut reported = self.problem.lock();
        if *reported != problem {
            if let Some(problem) = &problem {
                tracing::warn!("listener {}: it is waiting, as {problem}", self.name);
            }
            reported.clone_from(&problem);
            self.intake.set_problem(problem);
        }
    }

    /// Runs file operations on a thread of their own, since a share can hang.
    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Rejection> {
        let this = self.clone();
        let mut task = spawn_blocking(move || work(&this));
        let ended = match timeout(STALL_LIMIT, &mut task).await {
            Ok(ended) => ended,
            Err(_) => {
                self.set_problem(Some(NO_ANSWER.into()));
                task.await.inspect(|_| self.set_problem(None))
            }
        };
        ended.map_err(Rejection::unavailable)?.map_err(Rejection::unavailable)
    }

    fn record_end(&self, path: &Path) -> RecordEnd {
        self.files.record_end(&self.map, path)
    }

    fn find_work(&self, group_size: usize) -> io::Result<Work> {
        if let Some(claimed) = self.folder.claimed()? {
            // The try that claimed the file may have failed before its sync.
            self.folder.sync_claims(std::slice::from_ref(&claimed), &self.folder.path)?;
            return Ok(Work::Resumed(claimed));
        }
        let mut backlog = self.backlog.lock();
        let mut group = Vec::new();
        while let Some((path, length)) = backlog.next(&self.folder, |file| self.record_end(file))? {
            if path.parent() != Some(&self.folder.path) {
                // A changed file that is passed over here comes again after the next scan.
                match self
                    .folder
                    .receipt(&path)
                    .filter(|receipt| receipt.length != length && group.is_empty())
                {
                    Some(receipt) => return Ok(Work::Changed(ChangedFile { path, length, receipt })),
                    None => continue,
                }
            }
            let name = path.file_name().unwrap_or_default();
            match self.folder.claim(&path, name, &self.files.new_id().to_string(), length)? {
                Ok(claimed) => {
                    backlog.forget(&path);
                    group.push(claimed);
                    if group.len() == group_size || length > group::MAX_SMALL_BYTES {
                        break;
                    }
                }
                Err(error) => backlog.pass_over(&path, &error),
            }
        }
        if group.is_empty() {
            return Ok(Work::Nothing(backlog.problem()));
        }
        self.folder.sync_claims(&group, &self.folder.path)?;
        Ok(Work::Claimed(group))
    }

    /// Takes up to so many files that are ready, and gives the pause before the next. An error is one that trying again
    /// may mend.
    async fn take_next(
        self: &Arc<Self>,
        group_size: usize,
        mut stop: watch::Receiver<()>,
    ) -> Result<Duration, Rejection> {
        let work = self.on_disk(move |this| this.find_work(group_size)).await;
        let work =
            work.map_err(|error| Rejection::unavailable(format!("its folder cannot be used: {error}")))?;
        let resumed_id = if let Work::Resumed(claimed) = &work { Some(claimed.id.as_str()) } else { None };
        self.check_unfinished(resumed_id).await?;
        if resumed_id.is_none() {
            self.files.forget_group();
        }
        match work {
            Work::Resumed(claimed) => _ = self.take_alone(claimed, &mut stop).await?,
            Work::Claimed(group) => self.take_group(group, &mut stop).await?,
            Work::Changed(changed) => return self.take_again(changed).await,
            Work::Nothing(problem) => {
                self.set_problem(problem);
                return Ok(self.poll);
            }
        }
        Ok(Duration::ZERO)
    }

    /// Accepts the rest of one file and puts it away, unless a stop comes first.
    async fn take_alone(
        self: &Arc<Self>,
        claimed: Claimed,
        stop: &mut watch::Receiver<()>,
    ) -> Result<ControlFlow<()>, Rejection> {
        let loaded = tokio::select! {
            loaded = self.load(&claimed) => loaded,
            _ = stop.changed() => return Ok(ControlFlow::Break(())),
        };
        if let Err(rejection) = &loaded
            && rejection.kind == RejectionKind::Unavailable
        {
            return Err(rejection.clone());
        }
        // The note goes before the file is put away, so that a crash in between does not pass for its loss.
        if self.files.unfinished().is_some() {
            self.files.clear_unfinished(None).await?;
        }
        match loaded {
            Ok(receipt) => self.finish(vec![(claimed, receipt)]).await?,
            Err(rejection) => self.fail(claimed, &rejection).await?,
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Claims a file that has changed in `done`, to go on after the events that it had.
    async fn take_again(self: &Arc<Self>, changed: ChangedFile) -> Result<Duration, Rejection> {
        let ChangedFile { path, length, receipt } = changed;
        let id = self.files.new_id().to_string();
        let key = progress_key(&id);
        self.files.skip(&key, receipt.events).await?;
        let claim = move |this: &Self| {
            let checked = check_growth(&path, &receipt, this.record_end(&path));
            if let Err(rejection) = &checked
                && rejection.kind == RejectionKind::Unavailable
            {
                return Ok(None);
            }
            // A bad file is claimed with a length of 0, so that it fails after a crash too.
            let length = if checked.is_ok() { length } else { 0 };
            let claimed = this.folder.claim(&path, receipt.name_of(&path), &id, length)?;
            let claimed = claimed.inspect_err(|error| this.backlog.lock().pass_over(&path, error));
            let Ok(claimed) = claimed else { return Ok(None) };
            this.folder.sync_claims(std::slice::from_ref(&claimed), &this.folder.done())?;
            Ok(Some((claimed, checked)))
        };
        match self.on_disk(claim).await.inspect_err(|_| self.files.forget(&key))? {
            Some((claimed, Err(rejection))) => self.fail(claimed, &rejection).await?,
            Some((_, Ok(()))) => {}
            None => self.files.forget(&key),
        }
        Ok(Duration::ZERO)
    }

    async fn finish(self: &Arc<Self>, mut files: Vec<(Claimed, Receipt)>) -> Result<(), Rejection> {
        let put_away = move |this: &Self| {
            this.folder.finish(&mut files).map_err(|error| {
                let left = files.iter().map(|(claimed, _)| &claimed.path).find(|path| path.exists());
                let name = left.map_or("a file".into(), |path| shown_name(path));
                io::Error::other(format!("{name} cannot be moved to done/: {error}"))
            })?;
            Ok(files)
        };
        for (Claimed { path, id, .. }, Receipt { events, .. }) in self.on_disk(put_away).await? {
            self.files.forget(&progress_key(&id));
            tracing::info!("listener {}: {} is done, with {events} event(s)", self.name, shown_name(&path));
        }
        Ok(())
    }

    async fn fail(self: &Arc<Self>, claimed: Claimed, rejection: &Rejection) -> Result<(), Rejection> {
        let name = shown_name(&claimed.path);
        let key = progress_key(&claimed.id);
        let reason = match self.files.accepted_events(&key).await {
            0 => format!("{rejection}\nnothing was accepted"),
            accepted => format!(
                "{rejection}\nits first {accepted} event(s) were accepted, and must not be sent again"
            ),
        };
        // The incident is recorded before the move, so that a crash cannot hide it.
        let detail = format!("{name} has failed: {}", reason.replace('\n', "; "));
        if self.files.record_failure(&self.map, &key, rejection, &detail).await? {
            self.intake.log_rejection(&format!("file {name}"), Some(&self.map), &[], &reason);
        }
        let moved = self.on_disk(move |this| this.folder.fail(&claimed, &reason)).await;
        moved
            .map_err(|error| Rejection::unavailable(format!("{name} cannot be moved to failed/: {error}")))?;
        self.files.forget(&key);
        Ok(())
    }

    /// Accepts whatever of a file has not been accepted yet.
    async fn load(self: &Arc<Self>, claimed: &Claimed) -> Result<Receipt, Rejection> {
        let skipped = self.files.accepted_events(&progress_key(&claimed.id)).await;
        if claimed.length == 0 {
            return Err(malformed(if skipped == 0 {
                "it is empty"
            } else {
                "it has changed since it was taken"
            }));
        }
        let (CheckedFile { events, mut chunks }, receipt, ending) = self.check(claimed, skipped).await?;
        while let Some(chunk) = chunks.recv().await.transpose()? {
            if chunk.to < events {
                self.note_unfinished(claimed);
            }
            let may_be_cut = ending != Ending::Whole && chunk.to == events;
            self.submit(claimed, chunk, may_be_cut).await?;
        }
        Ok(receipt)
    }

    /// Checks all of a file. It gives the events after the first `skipped`, the file's receipt, and how it ends.
    async fn check(
        &self,
        claimed: &Claimed,
        skipped: u64,
    ) -> Result<(CheckedFile, Receipt, Ending), Rejection> {
        let Claimed { path, length, .. } = claimed.clone();
        let record_end = self.record_end(&path);
        let dropped_at = self.folder.path.join(path.file_name().unwrap_or_default());
        let inspect = move || {
            let file = open(&path)?;
            let metadata =
                file_metadata(&std::path::absolute(dropped_at)?, length, file.metadata()?.modified().ok());
            let hash = hash(&file, length)?;
            let ending = Ending::of(Some(&file), length, record_end);
            Ok((OpenFile { file, path, length, skipped, metadata }, hash, ending))
        };
        let inspected = spawn_blocking(inspect).await.map_err(Rejection::unavailable)?;
        let (file, hash, ending) = inspected.map_err(unreadable)?;
        let checked = self.files.check(&self.map, file).await?;
        let receipt = Receipt { length, hash: Some(hash), events: checked.events, name: None };
        Ok((checked, receipt, ending))
    }

    /// Offers a chunk until there is room for it, since starting again would check all of a large file each time.
    /// If its last event `may_be_cut` short, the file must not have grown meanwhile.
    async fn submit(
        self: &Arc<Self>,
        claimed: &Claimed,
        chunk: Chunk,
        may_be_cut: bool,
    ) -> Result<(), Rejection> {
        let key = progress_key(&claimed.id);
        let mut has_waited = false;
        loop {
            if may_be_cut {
                let path = claimed.path.clone();
                if self.on_disk(move |_| path.metadata()).await?.len() != claimed.length {
                    return Err(malformed(
                        "it was still being written; raise `settle`, or write it under another name first",
                    ));
                }
            }
            match self.files.submit(&self.map, &key, chunk.clone()).await {
                Ok(()) => break,
                Err(rejection) if rejection.kind == RejectionKind::Unavailable => {
                    self.set_problem(Some(rejection.error));
                }
                Err(rejection) => return Err(rejection),
            }
            has_waited = true;
            self.note_unfinished(claimed);
            sleep(RETRY_INTERVAL).await;
        }
        if has_waited {
            self.set_problem(None);
        }
        Ok(())
    }

    /// Notes the file in the store, so that its removal from `.working/` is noticed. A file that goes in with one commit
    /// and no wait needs no note, which saves it a sync.
    fn note_unfinished(&self, claimed: &Claimed) {
        if self.files.unfinished().is_none() {
            self.files
                .set_unfinished(&UnfinishedFile { id: claimed.id.clone(), name: shown_name(&claimed.path) });
        }
    }

    /// Records a gap if the unfinished file is not the one that is claimed now.
    async fn check_unfinished(&self, claimed_id: Option<&str>) -> Result<(), Rejection> {
        let removed = self.files.unfinished().filter(|file| Some(file.id.as_str()) != claimed_id);
        let Some(UnfinishedFile { id, name }) = removed else { return Ok(()) };
        let key = progress_key(&id);
        let accepted = self.files.accepted_events(&key).await;
        let gap = format!(
            "{name} has been removed from .working/, and only its first {accepted} event(s) were accepted"
        );
        self.files.clear_unfinished(Some(&gap)).await?;
        self.files.forget(&key);
        Ok(())
    }
}

/// Makes sure that a file has only had whole records added since it was read.
fn check_growth(path: &Path, receipt: &Receipt, record_end: RecordEnd) -> Result<(), Rejection> {
    let Some(read_hash) = receipt.hash else {
        return Err(malformed(
            "it has changed in done/, and .taken/ did not say how much of it had been read; drop only its new rows",
        ));
    };
    let file = open(path).map_err(unreadable)?;
    let mut next = [0];
    let has_grown = file.read_exact_at(&mut next, receipt.length).is_ok();
    if !has_grown || hash(&file, receipt.length).map_err(unreadable)? != read_hash {
        return Err(malformed("it has been rewritten since it was taken"));
    }
    match Ending::of(Some(&file), receipt.length, record_end) {
        Ending::Whole => Ok(()),
        Ending::Cut if matches!(next, [b'\n' | b'\r']) => Ok(()),
        _ => Err(malformed(
            "it was still being written when it was taken, so its last accepted event may be cut short; \
             raise `settle`, or write it under another name first",
        )),
    }
}
