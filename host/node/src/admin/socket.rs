//! The admin socket. A request is two frames, its JSON and its body, and an answer is one. A frame is
//! a 4-byte big-endian length and that many bytes. Only the data directory's owner can connect.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::timeout;
use towline_transports::{Rejection, RejectionKind};

use super::{Caller, Request};
use crate::Node;

const MAX_REQUEST_BYTES: u32 = 128_000_000;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The longest socket path that every Unix takes.
const MAX_PATH_BYTES: usize = 100;

/// Who is at the other end of a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// `towline run`.
    Node,
    /// A command that has the data directory open for a while. It may end at any moment, so it is no place
    /// to send events to.
    Command,
}

impl Host {
    fn file_name(self) -> &'static str {
        if self == Self::Node { "admin.sock" } else { "command.sock" }
    }
}

/// Calls `use_path` with a path to the socket that is short enough, however deep the directory lies.
fn with_path<T>(data_dir: &Path, host: Host, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = data_dir.join(host.file_name());
    if path.as_os_str().len() <= MAX_PATH_BYTES {
        return use_path(&path);
    }
    let directory = File::open(data_dir)?;
    use_path(Path::new(&format!("/proc/self/fd/{}/{}", directory.as_raw_fd(), host.file_name())))
}

/// Listens until the node stops. The caller holds the data directory, so any socket there is stale.
pub(crate) fn serve(node: Arc<Node>, host: Host) -> io::Result<JoinHandle<()>> {
    let data_dir = node.project.data_dir.clone();
    let path = data_dir.join(host.file_name());
    let bind = move || with_path(&data_dir, host, |path| UnixListener::bind(path));
    _ = std::fs::remove_file(&path);
    let mut listener = bind().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display()))
    })?;
    let mut stop = node.stop.subscribe();
    Ok(tokio::spawn(async move {
        let mut sessions = JoinSet::new();
        let mut looks = tokio::time::interval(LOOK_INTERVAL);
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => _ = sessions.spawn(session(node.clone(), Connection(stream))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
                Some(_) = sessions.join_next() => {}
                // Binding succeeds only if the socket's file has been removed, which would leave commands no way in.
                _ = looks.tick() => {
                    let bind = bind.clone();
                    if let Ok(Ok(Ok(new))) = timeout(LOOK_INTERVAL, spawn_blocking(bind)).await {
                        listener = new;
                    }
                }
                _ = stop.changed() => break,
            }
        }
        drop(listener);
        _ = std::fs::remove_file(&path);
        while sessions.join_next().await.is_some() {}
    }))
}

async fn session(node: Arc<Node>, mut connection: Connection) -> io::Result<()> {
    let (mut stop, mut caller) = (node.stop.subscribe(), Caller::command(connection.0.peer_cred()?.uid()));
    loop {
        let request = tokio::select! {
            biased;
            _ = stop.changed() => return Ok(()),
            request = connection.read(MAX_REQUEST_BYTES) => request?,
        };
        let body = connection.read(MAX_REQUEST_BYTES).await?;
        let answer = match serde_json::from_slice(&request) {
            Ok(request) => node.answer(request, body.into(), &mut caller).await,
            Err(_) => Err(Rejection::new(
                RejectionKind::Malformed,
                "the running node is of another version; restart it",
            )),
        };
        connection.write(&serde_json::to_vec(&answer)?).await?;
    }
}

/// One end of a connection to the admin socket.
pub struct Connection(UnixStream);

impl Connection {
    /// Connects to whoever has a data directory, if that is a `host`.
    pub fn open(data_dir: &Path, host: Host) -> io::Result<Option<Self>> {
        match with_path(data_dir, host, |path| std::os::unix::net::UnixStream::connect(path)) {
            Ok(stream) => {
                stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream)).map(Self).map(Some)
            }
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Asks the node. The outer error means that there was no answer.
    pub async fn ask(
        &mut self,
        request: &Request,
        body: &[u8],
    ) -> io::Result<Result<Box<RawValue>, Rejection>> {
        self.write(&serde_json::to_vec(request)?).await?;
        self.write(body).await?;
        Ok(serde_json::from_slice(&self.read(u32::MAX).await?)?)
    }

    async fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        self.0.write_u32(u32::try_from(frame.len()).map_err(io::Error::other)?).await?;
        self.0.write_all(frame).await
    }

    async fn read(&mut self, limit: u32) -> io::Result<Vec<u8>> {
        let length = self.0.read_u32().await?;
        if length > limit {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut frame = vec![0; length as usize];
        self.0.read_exact(&mut frame).await?;
        Ok(frame)
    }
}
