//! Listening on a port.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Stream;

const LINGER: Duration = Duration::from_secs(2);
/// How many callers beyond the limit may be hearing so at once. Further ones are just closed.
const MAX_REFUSALS: usize = 64;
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

/// Hands each connection to `serve`, or beyond the limit to `refuse`. Once `stop` changes, it closes the port
/// and waits for those being served.
pub(crate) async fn accept_until<S, R>(
    mut stop: watch::Receiver<()>,
    listener: TcpListener,
    max_connections: usize,
    serve: impl Fn(TcpStream, SocketAddr) -> S,
    refuse: impl Fn(TcpStream) -> R,
) where
    S: Future<Output = ()> + Send + 'static,
    R: Future<Output = ()> + Send + 'static,
{
    let (mut connections, mut refusals) = (JoinSet::new(), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = stop.changed() => break,
        };
        while connections.try_join_next().or_else(|| refusals.try_join_next()).is_some() {}
        match accepted {
            Ok((stream, address)) if connections.len() < max_connections => {
                _ = stream.set_nodelay(true);
                connections.spawn(serve(stream, address));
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

/// Closing on a caller that is still writing would reset the connection and hide our answer from it.
pub(crate) async fn linger(mut stream: impl Stream) {
    let drained = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    _ = timeout(LINGER, drained).await;
}
