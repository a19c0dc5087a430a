//! Runs a program for a trigger, within its limits.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::config::ProcessSettings;

/// The node's other variables may be secrets.
const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TZ"];
/// How long a program has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const MAX_KEPT_BYTES: usize = 500;

pub(super) struct Process {
    pub name: String,
    settings: ProcessSettings,
    directory: PathBuf,
    pub slots: Semaphore,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failed {
    #[error("it cannot be started: {0}")]
    Start(#[from] io::Error),
    #[error("it ended with {0}; its last words: {1:?}")]
    Exit(ExitStatus, String),
    #[error("it was killed at its `timeout`")]
    Timeout,
    #[error("it was ended, as the node is stopping")]
    Stopping,
}

impl Process {
    pub fn new(name: &str, settings: &ProcessSettings, home: &Path) -> Self {
        let directory = settings.directory.as_ref().map_or(home, |directory| &directory.0);
        Self {
            name: name.into(),
            directory: Path::new(".").join(directory),
            slots: Semaphore::new(settings.max_running.get().into()),
            settings: settings.clone(),
        }
    }

    pub fn max_running(&self) -> usize {
        self.settings.max_running.get().into()
    }

    /// Runs it to its end. The caller holds one of its slots.
    pub async fn run(
        &self,
        variables: &[(&str, String)],
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Failed> {
        let mut child = self.spawn(variables)?;
        let (group, stderr) = (child.id().and_then(|id| Pid::from_raw(id as i32)), child.stderr.take());
        let signal = |signal| group.into_iter().for_each(|group| _ = kill_process_group(group, signal));
        let last_words = tokio::spawn(tail(stderr));
        let ended = tokio::select! {
            status = child.wait() => status.map_err(Failed::Start),
            () = sleep(self.settings.timeout.0) => Err(Failed::Timeout),
            _ = stop.changed() => Err(Failed::Stopping),
        };
        if ended.is_err() {
            signal(Signal::TERM);
            _ = timeout(GRACE, child.wait()).await;
        }
        // What it has left running would escape both limits.
        signal(Signal::KILL);
        _ = child.wait().await;
        match ended? {
            status if status.success() => Ok(()),
            status => Err(Failed::Exit(
                status,
                timeout(GRACE, last_words).await.ok().and_then(Result::ok).unwrap_or_default(),
            )),
        }
    }

    fn spawn(&self, variables: &[(&str, String)]) -> io::Result<Child> {
        let (program, arguments) = self.settings.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let directory = std::path::absolute(&self.directory)?;
        let mut command = std::process::Command::new(if program.contains('/') {
            directory.join(program)
        } else {
            program.into()
        });
        command.args(arguments).current_dir(directory).process_group(0).env_clear();
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(variables.iter().map(|(name, value)| (name, value)));
        command.envs(self.settings.env.iter().flatten().map(|(name, value)| (name, value.reveal())));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        Command::from(command).kill_on_drop(true).spawn()
    }
}

/// The end of what a program writes.
async fn tail(stderr: Option<ChildStderr>) -> String {
    let (mut kept, Some(mut stderr)) = (Vec::with_capacity(8192), stderr) else { return String::new() };
    while let Ok(1..) = stderr.read_buf(&mut kept).await {
        kept.drain(..kept.len().saturating_sub(MAX_KEPT_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().into()
}
