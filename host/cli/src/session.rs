//! Reaches the node: the running one, or else one opened for this command.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};
use towline_api::{Client, ClientError, SocketOwner};
use towline_mapping_log::logs::{Echo, log_exceptions};
use towline_node::{DataDir, Node, Project, StartError};
use towline_pipeline::Converters;
use towline_store::OpenError;

use crate::error::{Error, Result};

/// How long [`call_once`] waits for a node that is starting or stopping.
const CALL_LIMIT: Duration = Duration::from_secs(30);
/// A command that has waited this long for the data directory says so.
const SILENT_WAIT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A client of the node. If this command has opened the node, the session must be closed.
pub struct Session {
    pub client: Client,
}

impl Session {
    /// Reaches the node. If another command has the data directory, this waits for that command to finish.
    pub async fn open(project: &Project, converters: &Converters, echo: Echo) -> Result<Self> {
        let began = Instant::now();
        let mut has_told = false;
        loop {
            if let Some(session) = Self::try_open(project, converters, echo).await? {
                return Ok(session);
            }
            if began.elapsed() > SILENT_WAIT && !has_told {
                has_told = true;
                _ = writeln!(
                    io::stderr(),
                    "waiting for another process to finish with {}",
                    project.data_dir.display()
                );
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Opens a session for a command that maps nothing.
    pub async fn for_queues(project: &Project) -> Result<Self> {
        Self::open(project, &project.no_converters(), Echo::ExceptTransports).await
    }

    /// Opens a session for a command that needs the maps. A running node has its own, and the secrets that they need.
    pub async fn for_maps(project: &Project) -> Result<Self> {
        match connect(project).await? {
            Some(client) => Ok(Self { client }),
            None => {
                Self::open(project, &project.converters(&project.compile()?)?, Echo::ExceptTransports).await
            }
        }
    }

    /// Does `work` and closes the session, however the work ends.
    pub async fn run<T>(mut self, work: impl AsyncFnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let result = work(&mut self.client).await;
        self.close().await;
        result
    }

    /// Shuts the node down, if this command has opened it.
    pub async fn close(self) {
        if let Some(node) = self.client.node() {
            node.shut_down().await;
        }
    }

    /// Gives `None` if another process has the data directory and does not answer as a node.
    async fn try_open(project: &Project, converters: &Converters, echo: Echo) -> Result<Option<Self>> {
        if let Some(client) = connect(project).await? {
            return Ok(Some(Self { client }));
        }
        let user = rustix::process::getuid().as_raw();
        Ok(open_node(project, converters, echo)?.map(|node| Self { client: Client::for_command(node, user) }))
    }
}

/// Makes one call, which must be safe to repeat. A command that has the data directory can answer it too.
pub async fn call_once<T>(
    project: &Project,
    call: impl AsyncFn(&mut Client) -> std::result::Result<T, ClientError>,
) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < CALL_LIMIT {
        if let Some(session) =
            Session::try_open(project, &project.no_converters(), Echo::ExceptTransports).await?
        {
            return session.run(async |client| Ok(call(client).await?)).await;
        }
        if let Ok(Some(mut client)) = Client::connect(&project.data_dir, SocketOwner::Command).await {
            match call(&mut client).await {
                // That command may end at any moment, which frees the data directory.
                Err(ClientError::NoAnswer(_) | ClientError::OtherVersion) => {}
                answer => return Ok(answer?),
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Err(StartError::Data { path: project.data_dir.clone(), source: OpenError::InUse }.into())
}

/// Connects to the running node, if there is one.
pub async fn connect(project: &Project) -> Result<Option<Client>> {
    Client::connect(&project.data_dir, SocketOwner::Node).await.map_err(|error| {
        Error::Failed(format!("cannot reach the data directory {}: {error}", project.data_dir.display()))
    })
}

/// Connects to the running node. Without one, the error starts with `what_needs`, such as "a reload needs".
pub async fn require_running(project: &Project, what_needs: &str) -> Result<Client> {
    let absent = || Error::Failed(format!("{what_needs} a running node; `towline run` starts it"));
    connect(project).await?.ok_or_else(absent)
}

/// Ends a command that can resume. Until then, the node treats the same input as that of an interrupted run, and skips it.
pub async fn finish_file(client: &mut Client) {
    // Dying of a signal after the node has forgotten the input would make the user send it twice.
    // Tokio's handlers stay installed when their streams are dropped, so these signals are ignored from here on.
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        _ = signal(kind);
    }
    if let Err(error) = client.forget_file().await {
        _ = writeln!(
            io::stderr(),
            "warning: {error}\nall of the input is accepted, but the next run with the same input may take this one for \
             interrupted, and skip it"
        );
    }
    _ = client.end_file().await;
}

/// Opens the node in this process. Gives `None` if another process has its data directory.
fn open_node(project: &Project, converters: &Converters, echo: Echo) -> Result<Option<Arc<Node>>> {
    let config = project.compile_for(converters)?;
    check_owner(&project.data_dir)?;
    prepare_process();
    let data = match DataDir::lock(&project.data_dir) {
        Err(StartError::Data { source: OpenError::InUse, .. }) => return Ok(None),
        result => result?,
    };
    log_exceptions(data.inventory().clone(), echo);
    let node = Node::builder(project.clone()).config(config).converters(converters.clone()).data_dir(data);
    Ok(Some(crate::connectors::api().add_to(node).open()?))
}

/// Fails for any user but the data directory's owner, since the node could not read what root wrote there.
fn check_owner(data_dir: &Path) -> Result {
    match data_dir.join("queue").metadata().map(|found| found.uid()) {
        Ok(owner) if owner != rustix::process::geteuid().as_raw() => Err(Error::Failed(format!(
            "the data directory {} belongs to user {owner}; with no node running, use `sudo -u '#{owner}' towline …`",
            data_dir.display()
        ))),
        _ => Ok(()),
    }
}

/// Makes everything that the node writes private, and lets it hold as many connections as it may.
pub fn prepare_process() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let limit = rustix::process::getrlimit(Resource::Nofile);
    _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
