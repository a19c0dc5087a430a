//! The `file` listener with `follow`: takes each row that is appended to a file, and commits its place with it.
//!
//! A thread polls the folder, since a share can hang, and hands its steps to a subscription of the source driver.

mod listing;
mod mark;
mod reader;
mod rows;
mod subscription;
mod tracker;
mod window;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use towline_connector::files::FileIntake;
use towline_connector::{
    Failure, FailureKind, Listener, ListenerInfo, Listening, NodeHandle, Source, SourceContext, Subscription,
    Target, Trace, Validation, as_listener, async_trait,
};

use self::mark::Slots;
use self::subscription::Following;
use self::tracker::Tracker;
use crate::listener::is_wanted;
use crate::listener::validate::run_stage;

/// The checked settings.
#[derive(Clone)]
pub(crate) struct Follow {
    /// The start of each position's key.
    pub key: String,
    pub folder: PathBuf,
    pub map: String,
    pub pattern: glob::Pattern,
    pub settle: Duration,
    pub take_unended: bool,
}

impl Follow {
    /// Opens each file that would be followed.
    async fn check_folder(&self, trace: &mut Trace) -> Result<(), Failure> {
        let pattern = self.pattern.clone();
        let open_all = move |folder: &Path| {
            let mut count = 0;
            for entry in folder.read_dir()? {
                let entry = entry?;
                if is_wanted(&pattern, &entry.file_name()) && entry.path().is_file() {
                    let named = |error: io::Error| {
                        io::Error::new(error.kind(), format!("{}: {error}", entry.path().display()))
                    };
                    std::fs::File::open(entry.path()).map_err(named)?;
                    count += 1;
                }
            }
            Ok(format!("{count} file(s) match `{pattern}`, and can be read"))
        };
        run_stage(trace, "list", &self.folder, open_all).await
    }
}

#[async_trait]
impl Listener for Follow {
    fn info(&self) -> ListenerInfo {
        ListenerInfo { target: Some(Target::Map(self.map.clone())), ..ListenerInfo::default() }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        as_listener(Box::new(Folder { follow: self.clone(), files: node.files.clone() })).start(node).await
    }

    async fn validate(&self, _is_running: bool) -> Vec<Validation> {
        let mut trace = Trace::for_validation();
        let result = self.check_folder(&mut trace).await;
        vec![trace.finish(&self.folder.display().to_string(), result)]
    }
}

/// A followed folder, with the node that says how its files are read.
#[derive(Clone)]
struct Folder {
    follow: Follow,
    files: Arc<dyn FileIntake>,
}

#[async_trait]
impl Source for Folder {
    fn addresses(&self) -> Vec<String> {
        vec![self.follow.folder.display().to_string()]
    }

    fn target(&self) -> Target {
        Target::Map(self.follow.map.clone())
    }

    async fn open(&self, _: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let (slots, marks) = Slots::load(&self.follow.key, context).await?;
        let (sender, steps) = tokio::sync::mpsc::channel(1);
        let tracker = Tracker::new(self.clone(), slots, marks, sender);
        let thread = std::thread::Builder::new().name("follow".into()).spawn(move || tracker.run());
        thread.map_err(|error| Failure::new(FailureKind::NotNow, error))?;
        Ok(Box::new(Following::new(steps, context.clone())))
    }

    async fn probe(&self, _: usize, trace: &mut Trace) -> Result<(), Failure> {
        self.follow.check_folder(trace).await
    }
}
