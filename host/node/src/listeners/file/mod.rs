//! The `file` listener. A complete file is claimed, checked whole, committed in chunks with its offset, and put away.

mod folder;

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::{JoinHandle, block_in_place, spawn_blocking};
use tokio::time::timeout;
use towline_mapping::InputFormat;
use towline_settings::{FilePath, Period, SettingsError};
use towline_transports::{Intake, Known, Rejection, RejectionKind};

use self::folder::Folder;
use crate::intake::{Receiver, Upload, Waiter, unavailable};
use crate::{Config, FileProgress, Origin};

const LONGEST_POLL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Takes the files that are dropped into a folder, and moves each to `done` or `failed` within it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FileListenerSettings {
    /// The folder, for this listener alone. It is made if it is missing.
    folder: FilePath,
    /// The map or router that their events are for.
    map: String,
    /// Which names to take, in any case, such as `*.csv`. Hidden files and the likes of `*.tmp` are never taken.
    #[serde(default = "any_name")]
    pattern: String,
    /// A file is complete once it has not changed for this long, and no process is seen to have it open for writing.
    #[serde(default = "settle")]
    settle: Period,
}

fn any_name() -> String {
    "*".into()
}

fn settle() -> Period {
    Period::seconds(2)
}

struct Dropbox {
    name: String,
    map: String,
    folder: Folder,
    receiver: Arc<Receiver>,
    /// Keeps other listeners, and other nodes, from its files.
    _lock: File,
    logged: Option<String>,
}

impl FileListenerSettings {
    pub fn check(&self, known: &Known, config: &Config) -> Result<(), SettingsError> {
        glob::Pattern::new(&self.pattern).map_err(|error| SettingsError::new(error).under("pattern"))?;
        super::check_stored_map(&self.map, known, config)
    }

    pub fn listen(
        &self,
        name: &str,
        receiver: Arc<Receiver>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let (path, pattern) =
            (self.folder.0.clone(), glob::Pattern::new(&self.pattern).map_err(io::Error::other)?);
        let folder = Folder { path, pattern, settle: self.settle.0, seen: Default::default() };
        let locked = std::fs::create_dir_all(folder.working())
            .and_then(|()| File::open(folder.working()))
            .and_then(|lock| match lock.try_lock() {
                Err(std::fs::TryLockError::WouldBlock) => Err(io::Error::other("another listener has it")),
                // Not every file server has locks.
                _ => Ok(lock),
            });
        let _lock = locked
            .map_err(|error| io::Error::other(format!("cannot use {}: {error}", folder.path.display())))?;
        let (address, dropbox) = (
            folder.path.display().to_string(),
            Dropbox { name: name.into(), map: self.map.clone(), folder, receiver, _lock, logged: None },
        );
        Ok((address, tokio::spawn(dropbox.run(stop))))
    }
}

impl Dropbox {
    async fn run(mut self, mut stop: watch::Receiver<()>) {
        loop {
            let pause = match self.take_one(&mut stop).await {
                Ok(true) => Duration::ZERO,
                Ok(false) => {
                    self.receiver.report(None);
                    (self.folder.settle / 4).clamp(Duration::from_millis(10), LONGEST_POLL)
                }
                Err(error) => {
                    self.wait_with(error.to_string());
                    RETRY_INTERVAL
                }
            };
            if timeout(pause, stop.changed()).await.is_ok() {
                return;
            }
        }
    }

    fn wait_with(&mut self, problem: String) {
        if self.logged.replace(problem.clone()).as_ref() != Some(&problem) {
            tracing::warn!("listener {}: it is waiting, as {problem}", self.name);
        }
        self.receiver.report(Some(problem));
    }

    fn format(&self, file: &Path) -> InputFormat {
        let mapping = self.receiver.node.plan().mapping(&self.map);
        let read = mapping.as_ref().ok().map(|mapping| &mapping.converter.source.read);
        self.receiver
            .format
            .or(read.map(|read| read.format_of(InputFormat::of_file(file))))
            .unwrap_or(InputFormat::Json)
    }

    fn claim_next(&mut self) -> io::Result<Option<PathBuf>> {
        if let Some(claimed) = self.folder.claimed()? {
            return Ok(Some(claimed));
        }
        self.folder.look()?;
        let is_in_lines =
            |file: &Path| matches!(self.format(file), InputFormat::Csv | InputFormat::Delimited);
        let id = self.receiver.node.ids.series().take().to_string();
        self.folder.complete(is_in_lines).map(|file| self.folder.claim(file, &id)).transpose()
    }

    /// Says whether there was a file.
    async fn take_one(&mut self, stop: &mut watch::Receiver<()>) -> io::Result<bool> {
        let Some(claimed) = block_in_place(|| self.claim_next())? else { return Ok(false) };
        let (node, id) =
            (self.receiver.node.clone(), claimed.parent().and_then(Path::file_name).unwrap_or_default());
        let identity = format!("dropped/{}", id.display());
        let result = tokio::select! {
            result = self.load(&claimed, &identity) => result,
            _ = stop.changed() => {
                stop.mark_changed();
                return Ok(false);
            }
        };
        let name = claimed.file_name().unwrap_or_default().to_string_lossy().escape_debug().to_string();
        match result {
            Ok(events) => {
                block_in_place(|| self.folder.put_away(&claimed, "done", None))?;
                self.receiver.state.count(events);
                tracing::info!("listener {}: {name} is done, with {events} event(s)", self.name);
            }
            Err(rejection) if rejection.kind == RejectionKind::Unavailable => {
                return Err(io::Error::other(rejection));
            }
            Err(rejection) => {
                let reason = match node.file_offset(&identity) {
                    0 => format!("{rejection}\nnothing was accepted"),
                    accepted => format!(
                        "{rejection}\nits first {accepted} event(s) were accepted, and must not be sent again"
                    ),
                };
                block_in_place(|| self.folder.put_away(&claimed, "failed", Some(&reason)))?;
                node.count_failed(&self.map, &rejection);
                self.receiver.refused(&format!("file {name}"), Some(&self.map), &[], &reason);
                node.events.record(
                    crate::queues::EventKind::FileFailed,
                    &self.name,
                    None,
                    Some(format!("{name}: {rejection}")),
                );
                tracing::warn!("listener {}: {name} has failed: {}", self.name, reason.replace('\n', "; "));
            }
        }
        node.forget_file(&identity);
        self.logged = None;
        Ok(true)
    }

    /// Accepts whatever of a file has not been accepted yet, and gives how many events it has.
    async fn load(&mut self, path: &Path, identity: &str) -> Result<u64, Rejection> {
        let node = self.receiver.node.clone();
        let (mapping, format, waiter) =
            (node.plan().mapping(&self.map)?, self.format(path), Waiter::default());
        let bad = |problem: String| Rejection::new(RejectionKind::Malformed, problem);
        let opened = OpenOptions::new()
            .read(true)
            .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32)
            .open(path);
        let file = opened.map_err(|error| bad(format!("it cannot be read: {error}")))?;
        let size = file.metadata().map_err(unavailable)?.len();
        if size == 0 {
            return Err(bad("it is empty".into()));
        }
        let (converter, abandoned, checker) = (mapping.converter.clone(), waiter.0.clone(), node.clone());
        let check = move || {
            Upload::check(
                file,
                format,
                &converter,
                &Origin { abandoned: Some(&abandoned), ..Origin::now(&checker.ids) },
                |_| {},
            )
        };
        let upload = spawn_blocking(check).await.map_err(unavailable)??;
        let (events, mut chunks) =
            (upload.events, upload.chunks(node.file_offset(identity), mapping.smallest_queue_bytes()));
        while let Some(chunk) = chunks.recv().await.transpose()? {
            let progress =
                FileProgress { file: identity.into(), from: chunk.from, to: chunk.to, is_last_step: false };
            // Going back to the start would check all of a large file again for each retry.
            while let Err(rejection) =
                node.accept_chunk(self.map.clone(), progress.clone(), chunk.body.clone()).await
            {
                if rejection.kind != RejectionKind::Unavailable {
                    return Err(rejection);
                }
                self.wait_with(rejection.error);
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
        // A writer on another machine cannot be seen, and may only have paused.
        if path.metadata().is_ok_and(|found| found.len() != size) {
            return Err(bad(
                "it was still being written; raise `settle`, or write it under another name first".into(),
            ));
        }
        Ok(events)
    }
}
