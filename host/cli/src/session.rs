//! Reaches the node: the running one, or else one opened for this command.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use serde::de::DeserializeOwned;
use towline_node::admin::{Connection, Request};
use towline_node::{DataDir, Echo, Node, Project, StartError, log_exceptions};
use towline_queue::OpenError;

use crate::error::{Error, Result};

/// How long to wait for another command, or for a node that is starting or stopping, to let go.
const PATIENCE: Duration = Duration::from_secs(30);

pub enum Session {
    Running(Connection),
    Own(Arc<Node>),
}

impl Session {
    /// In a node of our own, only the transports for which `delivers` holds will connect.
    pub async fn open(project: &Project, echo: Echo, delivers: impl Fn(&str) -> bool) -> Result<Self> {
        if let Some(connection) = connect(project)? {
            return Ok(Self::Running(connection));
        }
        let config = project.compile()?;
        prepare_process();
        let began = Instant::now();
        let data = loop {
            match DataDir::lock(&project.data_dir) {
                Err(StartError::Data { source: OpenError::InUse, .. }) if began.elapsed() < PATIENCE => {}
                result => break result?,
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            if let Some(connection) = connect(project)? {
                return Ok(Self::Running(connection));
            }
        };
        log_exceptions(&DataDir::logs(&project.data_dir), echo);
        Ok(Self::Own(Node::start(project, config, data, delivers)?))
    }

    /// Asks one question of a node that is to deliver nothing on our account.
    pub async fn ask_once<T: DeserializeOwned>(project: &Project, request: Request) -> Result<T> {
        let mut session = Self::open(project, Echo::ExceptTransports, |_| false).await?;
        let answer = session.ask(request, Bytes::new()).await;
        session.close().await;
        answer
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: Request, body: Bytes) -> Result<T> {
        let answer = match self {
            Self::Own(node) => node.answer(request, body).await,
            Self::Running(connection) => connection
                .ask(&request, &body)
                .await
                .map_err(|error| Error::Failed(format!("the running node stopped answering: {error}")))?,
        };
        serde_json::from_value(answer?)
            .map_err(|_| Error::Failed("the running node is of another version; restart it".into()))
    }

    pub async fn close(self) {
        if let Self::Own(node) = self {
            node.shut_down().await;
        }
    }
}

pub fn connect(project: &Project) -> Result<Option<Connection>> {
    let unreachable = |error| {
        Error::Failed(format!("cannot reach the data directory {}: {error}", project.data_dir.display()))
    };
    Connection::open(&project.data_dir).map_err(unreachable)
}

/// Makes everything that the node writes private, and lets it hold as many connections as it may.
fn prepare_process() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let limit = rustix::process::getrlimit(Resource::Nofile);
    _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
