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

/// A program gets only these of the node's environment variables, since the others may be secrets.
const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TZ"];
/// How long a program has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// How much of the end of its standard error a failure quotes.
const MAX_KEPT_BYTES: usize = 500;

/// A program that triggers can start. They share its limit on how many may run at once.
pub(super) struct Process {
    pub name: String,
    settings: ProcessSettings,
    directory: PathBuf,
    pub slots: Semaphore,
}

/// Why a run of a program has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum ProcessError {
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
    pub fn new(name: &str, settings: &ProcessSettings, config_folder: &Path) -> Self {
        let directory = settings.directory.as_ref().map_or(config_folder, |directory| &directory.0);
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
    ) -> Result<(), ProcessError> {
        let mut child = self.spawn(variables)?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        let signal = |signal| {
            if let Some(group) = group {
                _ = kill_process_group(group, signal);
            }
        };
        let last_words = tokio::spawn(tail(child.stderr.take()));
        let ended = tokio::select! {
            status = child.wait() => status.map_err(ProcessError::Start),
            () = sleep(self.settings.timeout.0) => Err(ProcessError::Timeout),
            _ = stop.changed() => Err(ProcessError::Stopping),
        };
        if ended.is_err() {
            signal(Signal::TERM);
            _ = timeout(GRACE, child.wait()).await;
        }
        // Any children that it has left running would escape `max_running` and `timeout`.
        signal(Signal::KILL);
        _ = child.wait().await;
        let status = ended?;
        if status.success() {
            return Ok(());
        }
        let last_words = timeout(GRACE, last_words).await.ok().and_then(Result::ok);
        Err(ProcessError::Exit(status, last_words.unwrap_or_default()))
    }

    fn spawn(&self, variables: &[(&str, String)]) -> io::Result<Child> {
        let (program, arguments) = self.settings.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let directory = std::path::absolute(&self.directory)?;
        let program = if program.contains('/') { directory.join(program) } else { program.into() };
        let mut command = std::process::Command::new(program);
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
    let Some(mut stderr) = stderr else { return String::new() };
    let mut kept = Vec::with_capacity(8192);
    while let Ok(1..) = stderr.read_buf(&mut kept).await {
        kept.drain(..kept.len().saturating_sub(MAX_KEPT_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().into()
}
