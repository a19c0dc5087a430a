//! Listening on a port.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Stream;

const LINGER: Duration = Duration::from_secs(2);
/// How many callers beyond the limit may be hearing so at once. Further ones are just closed.
const MAX_REFUSALS: usize = 64;
const GIVES_WAY_AFTER: Duration = Duration::from_secs(3);
const BACKLOG: u32 = 1024;

/// An address and a port.
#[derive(Debug, Clone, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, extend("type" = ["string", "integer"]))]
pub struct Bind(String);

impl TryFrom<String> for Bind {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (host, port) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
        let port: u16 = port.parse().or(Err("expected an address and a port, such as 127.0.0.1:8080"))?;
        Ok(if host.is_empty() { Self::loopback(port) } else { Self(format!("{host}:{port}")) })
    }
}

impl Bind {
    /// That port, for this machine alone.
    pub fn loopback(port: u16) -> Self {
        Self(format!("127.0.0.1:{port}"))
    }

    /// Whether only this machine can reach it.
    pub fn is_loopback(&self) -> bool {
        self.0.rsplit_once(':').is_some_and(|(host, _)| super::address::is_loopback(host))
    }

    /// Opens the port.
    pub async fn listen(&self) -> io::Result<TcpListener> {
        let bound = async {
            let address = lookup_host(&self.0).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        bound
            .await
            .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {}: {error}", self.0)))
    }
}

/// The other end of a connection. At a listener's limit, the one that has gone longest without work gives way.
#[derive(Clone)]
pub struct Visitor {
    /// Its address.
    pub address: SocketAddr,
    idle_since: Arc<Mutex<Option<Instant>>>,
}

/// Keeps a connection from giving way, until it is dropped.
pub struct Working<'a>(&'a Visitor);

impl Visitor {
    /// Says that a whole request of its own is being seen to.
    pub fn work(&self) -> Working<'_> {
        *self.idle_since.lock() = None;
        Working(self)
    }
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        *self.0.idle_since.lock() = Some(Instant::now());
    }
}

/// Hands each connection to `serve`, or beyond the limit to `refuse`. Once `stop` changes, it closes the port
/// and waits for those being served.
pub(crate) async fn accept_until<S, R>(
    mut stop: watch::Receiver<()>,
    listener: TcpListener,
    max_connections: usize,
    serve: impl Fn(TcpStream, Visitor) -> S,
    refuse: impl Fn(TcpStream) -> R,
) where
    S: Future<Output = ()> + Send + 'static,
    R: Future<Output = ()> + Send + 'static,
{
    let (mut connections, mut refusals) = (JoinSet::new(), JoinSet::new());
    let mut visitors: Vec<(Visitor, AbortHandle)> = Vec::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = stop.changed() => break,
        };
        while connections.try_join_next().or_else(|| refusals.try_join_next()).is_some() {}
        match accepted {
            Ok((stream, address)) if make_room(&mut visitors, max_connections) => {
                _ = stream.set_nodelay(true);
                let visitor = Visitor { address, idle_since: Arc::new(Mutex::new(Some(Instant::now()))) };
                visitors.push((visitor.clone(), connections.spawn(serve(stream, visitor))));
            }
            Ok((stream, _)) if refusals.len() < MAX_REFUSALS => _ = refusals.spawn(refuse(stream)),
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

fn make_room(visitors: &mut Vec<(Visitor, AbortHandle)>, limit: usize) -> bool {
    if visitors.len() >= limit {
        visitors.retain(|(_, task)| !task.is_finished());
    }
    if visitors.len() >= limit {
        let idle = visitors
            .iter()
            .enumerate()
            .filter_map(|(at, (visitor, _))| Some(((*visitor.idle_since.lock())?, at)));
        let longest = idle.min().filter(|(since, _)| since.elapsed() >= GIVES_WAY_AFTER);
        longest.into_iter().for_each(|(_, at)| visitors.swap_remove(at).1.abort());
    }
    visitors.len() < limit
}

/// Closing on a caller that is still writing would reset the connection and hide our answer from it.
pub(crate) async fn linger(mut stream: impl Stream) {
    let drained = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    _ = timeout(LINGER, drained).await;
}
