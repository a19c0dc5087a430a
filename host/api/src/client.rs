//! Makes calls, over the admin socket or on a node in this process. The route table adds a method for each call.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use towline_connector::Rejection;
use towline_node::Node;

use crate::call::{Access, Call, command_name};
use crate::wire::{Outgoing, read_body};
use crate::{Api, SocketOwner, router};

const PROBE_LIMIT: Duration = Duration::from_secs(1);

/// Why a call has failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The node has answered, and has not done what was asked.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The connection has ended, so the call may or may not have been done.
    #[error("the running node stopped answering: {0}")]
    NoAnswer(#[source] io::Error),
    /// The node and this program do not understand each other.
    #[error("the running node is of another version; restart it")]
    OtherVersion,
}

/// One caller of a node. Dropping it releases any lease that it has taken, and any file that it has begun.
pub struct Client(Peer);

enum Peer {
    Socket(Connection),
    InProcess(Call),
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    data_dir: PathBuf,
    owner: SocketOwner,
}

impl Client {
    /// Connects to the admin socket in a data directory. Gives `None` if no such `owner` has that directory.
    pub async fn connect(data_dir: &Path, owner: SocketOwner) -> io::Result<Option<Self>> {
        Ok(Connection::open(data_dir, owner).await?.map(|connection| Self(Peer::Socket(connection))))
    }

    /// Calls a node in this process. The audit log calls the caller by `name`.
    pub fn in_process(node: Arc<Node>, name: impl Into<String>) -> Self {
        Self(Peer::InProcess(Call::new(node, Api::default(), name.into(), Access::Socket)))
    }

    /// Calls a node that this command has opened, on behalf of the user of this number.
    pub fn for_command(node: Arc<Node>, user: u32) -> Self {
        Self::in_process(node, command_name(user))
    }

    /// The node, if it is in this process.
    pub fn node(&self) -> Option<&Arc<Node>> {
        match &self.0 {
            Peer::InProcess(call) => Some(&call.node),
            Peer::Socket(_) => None,
        }
    }

    pub(crate) async fn exchange<A: DeserializeOwned>(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> Result<A, ClientError> {
        let response = match &mut self.0 {
            Peer::InProcess(call) => router::answer(call.clone(), request.map(Body::new)).await,
            Peer::Socket(connection) => match connection.send(request).await {
                Ok(response) => response,
                Err(_) if connection.speaks_no_http().await => return Err(ClientError::OtherVersion),
                Err(error) => return Err(ClientError::NoAnswer(io::Error::other(error))),
            },
        };
        let is_done = response.status().is_success();
        let body = read_body(response.into_body())
            .await
            .map_err(|error| ClientError::NoAnswer(io::Error::other(error)))?;
        if is_done {
            serde_json::from_slice(&body).map_err(|_| ClientError::OtherVersion)
        } else {
            Err(serde_json::from_slice(&body).map_or(ClientError::OtherVersion, ClientError::Rejected))
        }
    }
}

impl Connection {
    async fn open(data_dir: &Path, owner: SocketOwner) -> io::Result<Option<Self>> {
        let Some(stream) = owner.connect(data_dir)? else { return Ok(None) };
        let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Some(Self { sender, data_dir: data_dir.into(), owner }))
    }

    async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Body>> {
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?.map(Body::new))
    }

    /// True if the node hangs up on a harmless request too, and yet goes on listening. One that is stopping would not.
    async fn speaks_no_http(&self) -> bool {
        let probe = async {
            let mut other = Self::open(&self.data_dir, self.owner).await.ok()??;
            other.send(Outgoing::new(Method::GET, "/readyz").finish().ok()?).await.err()?;
            self.owner.connect(&self.data_dir).ok()?
        };
        matches!(timeout(PROBE_LIMIT, probe).await, Ok(Some(_)))
    }
}
