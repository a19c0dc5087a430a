//! The admin socket: HTTP/1.1 on a Unix socket in the data directory, which only that directory's owner can reach.
//! Each connection is one caller.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::timeout;
use towline_connector::async_trait;
use towline_node::{Node, Service};

use crate::call::{Access, Call, command_name};
use crate::{Api, router};

const REBIND_INTERVAL: Duration = Duration::from_secs(1);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// The longest socket path that every Unix takes.
const MAX_PATH_BYTES: usize = 100;

/// The kind of process that has a data directory open. Each kind has a socket of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SocketOwner {
    /// `towline run`.
    Node,
    /// A command that has the data directory open for a while. It may end at any moment, so no events are sent to it.
    Command,
}

impl SocketOwner {
    fn file_name(self) -> &'static str {
        match self {
            Self::Node => "admin.sock",
            Self::Command => "command.sock",
        }
    }

    /// Calls `use_path` with a path to the socket that is short enough, however deep the directory lies.
    fn with_path<T>(self, data_dir: &Path, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = data_dir.join(self.file_name());
        if path.as_os_str().len() <= MAX_PATH_BYTES {
            return use_path(&path);
        }
        let directory = File::open(data_dir)?;
        use_path(Path::new(&format!("/proc/self/fd/{}/{}", directory.as_raw_fd(), self.file_name())))
    }

    fn bind(self, data_dir: &Path) -> io::Result<UnixListener> {
        self.with_path(data_dir, |path| UnixListener::bind(path))
    }

    /// Gives `None` if nothing listens on the socket.
    pub(crate) fn connect(self, data_dir: &Path) -> io::Result<Option<UnixStream>> {
        match self.with_path(data_dir, |path| std::os::unix::net::UnixStream::connect(path)) {
            Ok(stream) => {
                stream.set_nonblocking(true)?;
                UnixStream::from_std(stream).map(Some)
            }
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

/// The service that answers on a node's admin socket.
#[derive(Clone)]
pub struct AdminSocket {
    pub(crate) api: Api,
    pub(crate) owner: SocketOwner,
}

#[async_trait]
impl Service for AdminSocket {
    fn name(&self) -> &'static str {
        "admin"
    }

    async fn start(&self, node: &Arc<Node>, stop: watch::Receiver<()>) -> io::Result<Option<JoinHandle<()>>> {
        let path = self.path(node);
        // This process holds the data directory, so any socket there is stale.
        _ = std::fs::remove_file(&path);
        let listener = self.owner.bind(&node.project().data_dir).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display()))
        })?;
        Ok(Some(tokio::spawn(self.clone().accept_until(stop, listener, node.clone()))))
    }
}

impl AdminSocket {
    /// The socket on which other commands can ask for the status of a node that one command has opened.
    pub fn for_command() -> Self {
        Self { api: Api::default(), owner: SocketOwner::Command }
    }

    fn path(&self, node: &Node) -> PathBuf {
        node.project().data_dir.join(self.owner.file_name())
    }

    async fn accept_until(self, mut stop: watch::Receiver<()>, mut listener: UnixListener, node: Arc<Node>) {
        let mut connections = JoinSet::new();
        let mut rebinds = tokio::time::interval(REBIND_INTERVAL);
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => _ = connections.spawn(self.clone().serve(stream, node.clone(), stop.clone())),
                    Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
                },
                Some(_) = connections.join_next() => {}
                // Binding succeeds only if the socket's file has been removed, which would leave commands no way in.
                _ = rebinds.tick() => {
                    let owner = self.owner;
                    let data_dir = node.project().data_dir.clone();
                    let bind = spawn_blocking(move || owner.bind(&data_dir));
                    if let Ok(Ok(Ok(new))) = timeout(REBIND_INTERVAL, bind).await {
                        listener = new;
                    }
                }
                _ = stop.changed() => break,
            }
        }
        drop(listener);
        _ = std::fs::remove_file(self.path(&node));
        while connections.join_next().await.is_some() {}
    }

    async fn serve(self, stream: UnixStream, node: Arc<Node>, mut stop: watch::Receiver<()>) {
        let Ok(peer) = stream.peer_cred() else { return };
        let call = Call::new(node, self.api, command_name(peer.uid()), Access::Socket);
        let service = service_fn(|request: hyper::Request<_>| async {
            Ok::<_, Infallible>(router::answer(call.clone(), request.map(Body::new)).await)
        });
        // With `half_close` the connection outlasts a caller that goes, so a stopping node still waits for its call.
        let mut connection =
            pin!(Builder::new().half_close(true).serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = stop.changed() => {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
            _ = connection.as_mut() => {}
        }
    }
}
