//! The `file` listener. A complete file is claimed, checked whole, committed in chunks with its offset, and put away.

mod dropbox;
mod folder;
mod readiness;
mod waiting;
mod writers;

use std::io;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_settings::{FilePath, Period, SettingsError};
use towline_transports::Known;

use self::dropbox::Dropbox;
use crate::Config;
use crate::intake::Receiver;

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
        if self.pattern.is_empty() || self.pattern.contains('/') || waiting::is_left_alone(&self.pattern) {
            let help = "subfolders, hidden files and names such as `*.tmp` are never taken";
            return Err(SettingsError::new("this matches no file that can be taken")
                .help(help)
                .under("pattern"));
        }
        super::check_stored_map(&self.map, known, config)
    }

    pub fn listen(
        &self,
        name: &str,
        receiver: Arc<Receiver>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let address = self.folder.0.display().to_string();
        let dropbox = Dropbox::open(name, self, receiver)
            .map_err(|error| io::Error::other(format!("cannot use {address}: {error}")))?;
        Ok((address, tokio::spawn(dropbox.run(stop))))
    }
}
