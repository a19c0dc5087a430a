//! Reaches the node: the running one, or else one opened for this command.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use towline_node::admin::{Caller, Connection, Host, Request};
use towline_node::{Converters, DataDir, Echo, Node, Project, StartError, log_exceptions};
use towline_store::OpenError;

use crate::error::{Error, Result};

/// How long a question waits for a node that is starting or stopping.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub enum Session {
    Running(Connection),
    Own(Arc<Node>, Caller),
}

impl Session {
    /// If another command has the data directory, this waits for it to finish.
    pub async fn open(project: &Project, converters: &Converters, echo: Echo) -> Result<Self> {
        let (began, mut told) = (Instant::now(), false);
        loop {
            if let Some(session) = Self::try_open(project, converters, echo)? {
                return Ok(session);
            }
            if began.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut told, true) {
                _ = writeln!(
                    io::stderr(),
                    "waiting for another process to finish with {}",
                    project.data_dir.display()
                );
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// The same, for a command that maps nothing.
    pub async fn for_queues(project: &Project) -> Result<Self> {
        Self::open(project, &Converters::none(project), Echo::ExceptTransports).await
    }

    /// The same, for one that needs the maps. A running node has its own, and the secrets that they need.
    pub async fn for_maps(project: &Project) -> Result<Self> {
        match connect(project)? {
            Some(connection) => Ok(Self::Running(connection)),
            None => {
                Self::open(project, &Converters::all(project, &project.compile()?)?, Echo::ExceptTransports)
                    .await
            }
        }
    }

    /// The running node. `needer` says what cannot do without it.
    pub fn running(project: &Project, needer: &str) -> Result<Self> {
        let absent = || Error::Failed(format!("{needer} a running node; `towline run` starts it"));
        connect(project)?.map(Self::Running).ok_or_else(absent)
    }

    /// Closes it after `work`, however that ends.
    pub async fn run<T>(mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = work(&mut self).await;
        self.close().await;
        result
    }

    fn try_open(project: &Project, converters: &Converters, echo: Echo) -> Result<Option<Self>> {
        if let Some(connection) = connect(project)? {
            return Ok(Some(Self::Running(connection)));
        }
        let config = project.compile()?;
        check_owner(&project.data_dir)?;
        prepare_process();
        let data = match DataDir::lock(&project.data_dir) {
            Err(StartError::Data { source: OpenError::InUse, .. }) => return Ok(None),
            result => result?,
        };
        log_exceptions(&data, echo);
        Ok(Some(Self::Own(Node::start(project, config, converters, data)?, caller())))
    }

    /// Asks one question, which is safe to repeat, of a node that is to deliver nothing on our account.
    pub async fn ask_once<T: DeserializeOwned>(project: &Project, request: Request) -> Result<T> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            if let Some(session) =
                Self::try_open(project, &Converters::none(project), Echo::ExceptTransports)?
            {
                return session.run(async |session| session.ask(request, Bytes::new()).await).await;
            }
            if let Ok(Some(mut command)) = Connection::open(&project.data_dir, Host::Command)
                && let Ok(answer) = command.ask(&request, &[]).await
            {
                return read_answer(&answer?);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Err(StartError::Data { path: project.data_dir.clone(), source: OpenError::InUse }.into())
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: Request, body: Bytes) -> Result<T> {
        let answer = match self {
            Self::Own(node, caller) => node.answer(request, body, caller).await,
            Self::Running(connection) => connection
                .ask(&request, &body)
                .await
                .map_err(|error| Error::Failed(format!("the running node stopped answering: {error}")))?,
        };
        read_answer(&answer?)
    }

    pub async fn close(self) {
        if let Self::Own(node, _) = self {
            node.shut_down().await;
        }
    }
}

/// What root wrote there, the node's own user could not read.
fn check_owner(data_dir: &Path) -> Result {
    match data_dir.join("queue").metadata().map(|found| found.uid()) {
        Ok(owner) if owner != rustix::process::geteuid().as_raw() => Err(Error::Failed(format!(
            "the data directory {} belongs to user {owner}; with no node running, use `sudo -u '#{owner}' towline …`",
            data_dir.display()
        ))),
        _ => Ok(()),
    }
}

fn caller() -> Caller {
    Caller::command(rustix::process::getuid().as_raw())
}

fn read_answer<T: DeserializeOwned>(answer: &RawValue) -> Result<T> {
    serde_json::from_str(answer.get())
        .map_err(|_| Error::Failed("the running node is of another version; restart it".into()))
}

pub fn connect(project: &Project) -> Result<Option<Connection>> {
    let unreachable = |error| {
        Error::Failed(format!("cannot reach the data directory {}: {error}", project.data_dir.display()))
    };
    Connection::open(&project.data_dir, Host::Node).map_err(unreachable)
}

/// Makes everything that the node writes private, and lets it hold as many connections as it may.
fn prepare_process() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let limit = rustix::process::getrlimit(Resource::Nofile);
    _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
