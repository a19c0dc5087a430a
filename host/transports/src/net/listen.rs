//! Listening on a port.

mod visitors;

use std::io;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use towline_settings::SettingsError;

pub use self::visitors::Visitor;
use self::visitors::Visitors;
use super::{Network, Stream, check_exposure};

const LINGER: Duration = Duration::from_secs(2);
const BACKLOG: u32 = 1024;

/// How many callers beyond the limits, of all listeners, may be hearing so at once. Further ones are just closed.
static REFUSALS: Semaphore = Semaphore::const_new(48);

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

    /// Checks the settings that say who may send to this address. `guards` names those that could keep others out.
    pub(crate) fn check_access(
        &self,
        has_login: bool,
        allow: Option<&[Network]>,
        open: bool,
        guards: &str,
    ) -> Result<(), SettingsError> {
        let is_guarded = has_login || allow.is_some();
        if allow.is_some_and(<[_]>::is_empty) {
            Err(SettingsError::new("nobody could connect")
                .help("list an address or a network")
                .under("allow"))
        } else if open && is_guarded {
            Err(SettingsError::new(format!("this would be ignored beside {guards}"))
                .help("remove it")
                .under("open"))
        } else {
            check_exposure(self, is_guarded || open, guards)
        }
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

/// Hands each connection to `serve`, or beyond the limit to `refuse`, whose future is dropped unpolled if too many
/// callers are being refused. Once `stop` changes, it closes the port and waits for those being served.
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
    let mut connections = JoinSet::new();
    let mut refusals = JoinSet::new();
    let visitors = Visitors::new(max_connections);
    let mut is_failing = false;
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = stop.changed() => break,
        };
        while connections.try_join_next().or_else(|| refusals.try_join_next()).is_some() {}
        let (stream, address) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        is_failing = false;
        if visitors.make_room().await {
            _ = stream.set_nodelay(true);
            let visitor = Visitor::new(address);
            visitors.add(visitor.clone(), connections.spawn(serve(stream, visitor)));
        } else {
            let refusal = refuse(stream);
            if let Ok(permit) = REFUSALS.try_acquire() {
                refusals.spawn(async move {
                    refusal.await;
                    drop(permit);
                });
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
