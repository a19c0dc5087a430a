//! The `file` listener. A complete file is claimed, checked whole, committed in chunks with its progress, and put away.

mod backlog;
mod drop_folder;
mod folder;
mod readiness;
pub(crate) mod validate;
mod writers;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use towline_connector::{
    Listener, ListenerContext, ListenerInfo, ListenerSettings, Listening, NodeHandle, Target, Validation,
    async_trait,
};
use towline_settings::{FilePath, Period, SettingsError};

use self::drop_folder::DropFolder;
pub(crate) use self::folder::is_wanted;
use crate::follow::Follow;

/// How long the node's start waits for the folder.
const OPENING_LIMIT: Duration = Duration::from_secs(3);
const NO_ANSWER: &str = "its folder does not answer";

/// Takes the files that are dropped into a folder, and moves each to `done` or `failed` within it. With `follow`, it takes their rows as they are written.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileListenerSettings {
    /// The folder, for this listener alone. Without `follow`, it is made if it is missing.
    folder: FilePath,
    /// The map or router that their events are for.
    map: String,
    /// Which names to take, in any case, such as `*.csv`. Hidden files and the likes of `*.tmp` are never taken.
    #[serde(default = "any_name")]
    pattern: String,
    /// A file is complete once it has not changed for this long, and no process has it open for writing. With `follow`, a file that has shrunk or gone has this long to come back.
    #[serde(default = "settle")]
    settle: Period,
    /// Takes each row as it is appended, and never moves or changes a file.
    #[serde(default)]
    follow: bool,
    /// With `follow`, a last row with no line end is taken once its file has settled.
    #[serde(default)]
    take_unended: bool,
}

fn any_name() -> String {
    "*".into()
}

fn settle() -> Period {
    Period::seconds(2)
}

impl ListenerSettings for FileListenerSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError> {
        let pattern =
            glob::Pattern::new(&self.pattern).map_err(|error| SettingsError::new(error).under("pattern"))?;
        if self.pattern.is_empty() || self.pattern.contains('/') || folder::is_ignored(&self.pattern) {
            let help = "subfolders, hidden files and names such as `*.tmp` are never taken";
            return Err(SettingsError::new("this matches no file that can be taken")
                .help(help)
                .under("pattern"));
        }
        if self.follow {
            let Self { folder: FilePath(folder), map, settle: Period(settle), take_unended, .. } = self;
            let key = format!("follow/{}", context.name);
            return Ok(Box::new(Follow { key, folder, map, pattern, settle, take_unended }));
        } else if self.take_unended {
            return Err(SettingsError::new("this needs `follow: true`").under("take_unended"));
        }
        Ok(Box::new(FileListener {
            name: context.name.into(),
            folder: self.folder.0,
            map: self.map,
            pattern,
            settle: self.settle.0,
        }))
    }
}

#[derive(Clone)]
struct FileListener {
    name: String,
    folder: PathBuf,
    map: String,
    pattern: glob::Pattern,
    settle: Duration,
}

#[async_trait]
impl Listener for FileListener {
    fn info(&self) -> ListenerInfo {
        let target = Some(Target::Map(self.map.clone()));
        ListenerInfo { target, needs_store_and_forward: true, ..ListenerInfo::default() }
    }

    /// A share that hangs must not keep the rest of the node from starting, so its listener starts later.
    async fn start(&self, mut node: NodeHandle) -> io::Result<Listening> {
        let address = self.folder.display().to_string();
        let mut opening = Box::pin(self.clone().open(node.clone()));
        if let Ok(opened) = timeout(OPENING_LIMIT, &mut opening).await {
            return Ok(Listening { address, task: tokio::spawn(opened?.run(node.stop)) });
        }
        node.intake.set_problem(Some(NO_ANSWER.into()));
        let run = async move {
            let opened = tokio::select! {
                opened = opening => opened,
                _ = node.stop.changed() => return,
            };
            node.intake.set_problem(opened.as_ref().err().map(ToString::to_string));
            if let Ok(folder) = opened {
                folder.run(node.stop).await;
            }
        };
        Ok(Listening { address, task: tokio::spawn(run) })
    }

    async fn validate(&self, _is_running: bool) -> Vec<Validation> {
        vec![validate::validate(&self.folder).await]
    }
}

impl FileListener {
    async fn open(self, node: NodeHandle) -> io::Result<Arc<DropFolder>> {
        let path = self.folder.clone();
        let opened = spawn_blocking(move || DropFolder::open(self, node)).await?;
        opened.map_err(|error| io::Error::other(format!("cannot use {}: {error}", path.display())))
    }
}
