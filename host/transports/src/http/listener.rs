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
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use towline_settings::{Secret, SettingsError, Size};

use super::request::Handler;
use crate::net::{Bind, ServerTls, ServerTlsSettings, Stream, accept_until, admit, linger};
use crate::{QueueManager, check_token};

/// A connection that sends no whole request head for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const TLS_TIMEOUT: Duration = Duration::from_secs(10);

/// Takes events at `POST /maps/NAME` and ready payloads at `POST /transports/NAME`, and serves queues at `/queues/NAME`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpListenerSettings {
    /// The address and port. A port alone means loopback. Anyone who can reach the address can post.
    bind: Bind,
    /// The bearer token for reading queues. Without it, nobody can read them here. Beyond loopback it needs `tls`.
    token: Option<Secret>,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// The largest request body, up to 100MB.
    max_body: Size,
    /// The most connections at once.
    max_connections: NonZeroU32,
}

impl Default for HttpListenerSettings {
    fn default() -> Self {
        let max_connections = const { NonZeroU32::new(1024).unwrap() };
        Self {
            bind: Bind::loopback(8080),
            token: None,
            tls: None,
            max_body: Size(16_000_000),
            max_connections,
        }
    }
}

impl HttpListenerSettings {
    /// Checks the settings, and anything that they name.
    pub fn check(&self) -> Result<(), SettingsError> {
        if self.max_body.0 > 100_000_000 {
            return Err(SettingsError::new("the limit is 100MB").under("max_body"));
        }
        check_token(self.token.as_ref())?;
        if self.token.is_some() && self.tls.is_none() && !self.bind.is_loopback() {
            let error = SettingsError::new("the token would cross the network in the clear");
            return Err(error.help("give the listener `tls`, or bind it to loopback").under("token"));
        }
        self.tls().map(drop)
    }

    fn tls(&self) -> Result<Option<ServerTls>, SettingsError> {
        self.tls.as_ref().map(ServerTlsSettings::build).transpose().map_err(|error| error.under("tls"))
    }

    /// Gives its address, and a task that ends once `stop` has changed and its work in progress is done.
    pub async fn listen(
        &self,
        manager: Arc<dyn QueueManager>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let (tls, listener) = (self.tls().map_err(io::Error::other)?, self.bind.listen().await?);
        let address = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr()?);
        let handler = Arc::new(Handler::new(manager, self.max_body, self.token.clone()));
        let (limit, for_connections, for_refusals) =
            (self.max_connections.get() as usize, stop.clone(), tls.clone());
        let serve = move |stream, _| serve(stream, tls.clone(), handler.clone(), for_connections.clone());
        let refuse = move |stream| refuse(stream, for_refusals.clone(), limit);
        Ok((address, tokio::spawn(accept_until(stop, listener, limit, serve, refuse))))
    }
}

async fn open(stream: TcpStream, tls: Option<ServerTls>) -> Option<Box<dyn Stream>> {
    Some(timeout(TLS_TIMEOUT, admit(stream, tls.as_ref())).await.ok()?.ok()?.0)
}

async fn serve(
    stream: TcpStream,
    tls: Option<ServerTls>,
    handler: Arc<Handler>,
    mut stop: watch::Receiver<()>,
) {
    let Some(mut stream) = open(stream, tls).await else { return };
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

async fn refuse(stream: TcpStream, tls: Option<ServerTls>, limit: usize) {
    let Some(mut stream) = open(stream, tls).await else { return };
    let body =
        format!("{{\"kind\":\"unavailable\",\"error\":\"the limit of {limit} connections is reached\"}}\n");
    let head = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Type: application/json";
    _ = stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await;
    linger(stream).await;
}
