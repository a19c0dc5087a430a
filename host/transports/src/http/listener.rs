//! The `http` listener's connections.

use std::convert::Infallible;
use std::io;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use towline_settings::{SettingsError, Size};

use super::request::Handler;
use crate::Intake;

/// A connection that sends no whole request head for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const LINGER: Duration = Duration::from_secs(2);
/// How many callers beyond the limit may be hearing so at once. Further ones are just closed.
const MAX_REFUSALS: usize = 64;
const BACKLOG: u32 = 1024;

/// Takes events at `POST /maps/NAME`, and ready payloads at `POST /transports/NAME`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpListenerSettings {
    /// The address and port. A port alone means loopback. Anyone who can reach the address can post.
    bind: Bind,
    /// The largest request body, up to 100MB.
    max_body: Size,
    /// The most connections at once.
    max_connections: NonZeroU32,
}

impl Default for HttpListenerSettings {
    fn default() -> Self {
        let max_connections = const { NonZeroU32::new(1024).unwrap() };
        Self { bind: Bind("127.0.0.1:8080".into()), max_body: Size(16_000_000), max_connections }
    }
}

#[derive(Debug, Deserialize, serde::Serialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, extend("type" = ["string", "integer"]))]
struct Bind(String);

impl TryFrom<String> for Bind {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (host, port) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
        let port: u16 = port.parse().or(Err("expected an address and a port, such as 127.0.0.1:8080"))?;
        Ok(Self(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host })))
    }
}

impl HttpListenerSettings {
    pub(crate) fn check(&self) -> Result<(), SettingsError> {
        match self.max_body.0 {
            ..=100_000_000 => Ok(()),
            _ => Err(SettingsError::new("the limit is 100MB").under("max_body")),
        }
    }

    pub(crate) async fn listen(
        &self,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let bound = self.bind().await;
        let listener = bound.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {}: {error}", self.bind.0))
        })?;
        let address = format!("http://{}", listener.local_addr()?);
        let handler = Arc::new(Handler::new(intake, self.max_body));
        Ok((address, tokio::spawn(accept(listener, handler, self.max_connections.get() as usize, stop))))
    }

    async fn bind(&self) -> io::Result<TcpListener> {
        let address = lookup_host(&self.bind.0).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    }
}

async fn accept(
    listener: TcpListener,
    handler: Arc<Handler>,
    max_connections: usize,
    mut stop: watch::Receiver<()>,
) {
    let (mut connections, mut refusals) = (JoinSet::new(), JoinSet::new());
    let for_connections = stop.clone();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = stop.changed() => break,
        };
        while connections.try_join_next().or_else(|| refusals.try_join_next()).is_some() {}
        match accepted {
            Ok((stream, _)) if connections.len() < max_connections => {
                connections.spawn(serve(stream, handler.clone(), for_connections.clone()));
            }
            Ok((stream, _)) if refusals.len() < MAX_REFUSALS => {
                _ = refusals.spawn(refuse(stream, max_connections))
            }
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

async fn serve(mut stream: TcpStream, handler: Arc<Handler>, mut stop: watch::Receiver<()>) {
    _ = stream.set_nodelay(true);
    let service = service_fn(|request| async { Ok::<_, Infallible>(handler.answer(request).await) });
    {
        let mut builder = Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .title_case_headers(true)
            .auto_date_header(false);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            biased;
            _ = connection.as_mut() => {}
            _ = stop.changed() => {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
                return;
            }
        }
    }
    linger(stream).await;
}

async fn refuse(mut stream: TcpStream, limit: usize) {
    let body =
        format!("{{\"kind\":\"unavailable\",\"error\":\"the limit of {limit} connections is reached\"}}\n");
    let head = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Type: application/json";
    _ = stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await;
    linger(stream).await;
}

/// Closing on a caller that is still writing would reset the connection and hide our answer from it.
async fn linger(mut stream: TcpStream) {
    _ = stream.shutdown().await;
    _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
