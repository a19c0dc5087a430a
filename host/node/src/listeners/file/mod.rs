//! The `file` listener. A complete file is claimed, checked whole, committed in chunks with its offset, and put away.

mod dropbox;
mod folder;
mod readiness;
mod unfinished;
mod waiting;
mod writers;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use towline_settings::{FilePath, Period, SettingsError};
use towline_transports::{Intake, Known};

use self::dropbox::Dropbox;
use crate::Config;
use crate::intake::Receiver;

const OPENING_LIMIT: Duration = Duration::from_secs(3);
const NO_ANSWER: &str = "its folder does not answer";

/// Takes the files that are dropped into a folder, and moves each to `done` or `failed` within it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FileListenerSettings {
    /// The folder, for this listener alone. It is made if it is missing.
    folder: FilePath,
    /// The map or router that their events are for.
    map: String,
    /// Which names to take, in any case, such as `*.csv`. Hidden files and the likes of `*.tmp` are never taken.
    #[serde(default = "any_name")]
    pattern: String,
    /// A file is complete once it has not changed for this long, and no process has it open for writing.
    #[serde(default = "settle")]
    settle: Period,
}

fn any_name() -> String {
    "*".into()
}

fn settle() -> Period {
    Period::seconds(2)
}

impl FileListenerSettings {
    pub fn check(&self, known: &Known, config: &Config) -> Result<(), SettingsError> {
        glob::Pattern::new(&self.pattern).map_err(|error| SettingsError::new(error).under("pattern"))?;
        if self.pattern.is_empty() || self.pattern.contains('/') || folder::is_left_alone(&self.pattern) {
            let help = "subfolders, hidden files and names such as `*.tmp` are never taken";
            return Err(SettingsError::new("this matches no file that can be taken")
                .help(help)
                .under("pattern"));
        }
        super::check_stored_map(&self.map, known, config)
    }

    /// A share that hangs must not keep the rest of the node from starting, so its listener starts later.
    pub async fn listen(
        &self,
        name: &str,
        receiver: Arc<Receiver>,
        mut stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let address = self.folder.0.display().to_string();
        let mut opening = Box::pin(self.clone().open(name.into(), receiver.clone()));
        if let Ok(opened) = timeout(OPENING_LIMIT, &mut opening).await {
            return Ok((address, tokio::spawn(opened?.run(stop))));
        }
        receiver.report(Some(NO_ANSWER.into()));
        let run = async move {
            let opened = tokio::select! {
                opened = opening => opened,
                _ = stop.changed() => return,
            };
            receiver.report(opened.as_ref().err().map(ToString::to_string));
            if let Ok(dropbox) = opened {
                dropbox.run(stop).await;
            }
        };
        Ok((address, tokio::spawn(run)))
    }

    async fn open(self, name: String, receiver: Arc<Receiver>) -> io::Result<Arc<Dropbox>> {
        let folder = self.folder.0.clone();
        let opened = spawn_blocking(move || Dropbox::open(&name, &self, receiver)).await?;
        opened.map_err(|error| io::Error::other(format!("cannot use {}: {error}", folder.display())))
    }
}
