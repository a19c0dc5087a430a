//! Serves HTTP connections, with the limits and the orderly stop that every listener has.

mod response;

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;
use towline_connector::Listening;

pub use self::response::{HttpRejection, Response, has_bearer_token, json, read_query, respond};
use crate::{Peer, PeerCertificate, ServerTls, Stream, accept_tls, accept_until, linger};

/// A connection that sends no whole request head for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const TLS_TIMEOUT: Duration = Duration::from_secs(10);

/// The handler of a port's requests.
pub trait Service: Send + Sync + 'static {
    /// The body of its answers.
    type Body: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static;

    /// Whether a caller may connect at all.
    fn admits(&self, _caller: SocketAddr) -> bool {
        true
    }

    /// Hears that a caller was turned away before any of its requests could be read.
    fn turned_away(&self, _caller: SocketAddr, _reason: &str) {}

    /// Answers one request.
    fn answer(
        &self,
        request: Request<Incoming>,
        caller: &Peer,
    ) -> impl Future<Output = hyper::Response<Self::Body>> + Send;
}

/// Starts to serve a port until `stop` changes. The address in the result is a URL.
pub fn serve(
    service: impl Service,
    socket: TcpListener,
    tls: Option<ServerTls>,
    max_connections: usize,
    stop: watch::Receiver<()>,
) -> io::Result<Listening> {
    let address = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, socket.local_addr()?);
    let server = Arc::new(HttpServer { service, tls, stop: stop.clone() });
    let serve = {
        let server = server.clone();
        move |stream, caller| server.clone().serve_connection(stream, caller)
    };
    let turn_away = move |stream: TcpStream| {
        let reason = format!("the limit of {max_connections} connections is reached, or that of open files");
        if let Ok(caller) = stream.peer_addr() {
            server.service.turned_away(caller, &reason);
        }
        server.clone().answer_unavailable(stream, reason)
    };
    Ok(Listening {
        address,
        task: tokio::spawn(accept_until(stop, socket, max_connections, serve, turn_away)),
    })
}

struct HttpServer<S> {
    service: S,
    tls: Option<ServerTls>,
    stop: watch::Receiver<()>,
}

impl<S: Service> HttpServer<S> {
    async fn handshake(&self, stream: TcpStream) -> io::Result<(Box<dyn Stream>, PeerCertificate)> {
        timeout(TLS_TIMEOUT, accept_tls(stream, self.tls.as_ref())).await?
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream, mut caller: Peer) {
        let service = &self.service;
        if !service.admits(caller.address) {
            return;
        }
        let (mut stream, certificate) = match self.handshake(stream).await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return service.turned_away(caller.address, &format!("TLS: {error}"));
            }
            // A port check connects and says nothing.
            Err(_) => return,
        };
        caller.name = certificate.name();
        let answer =
            service_fn(|request| async { Ok::<_, Infallible>(service.answer(request, &caller).await) });
        let mut stop = self.stop.clone();
        {
            let mut builder = Builder::new();
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .title_case_headers(true)
                .auto_date_header(false);
            let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), answer));
            tokio::select! {
                biased;
                ended = connection.as_mut() => {
                    if let Some(error) = ended.err().filter(hyper::Error::is_parse) {
                        service.turned_away(caller.address, &error.to_string());
                    }
                }
                _ = stop.changed() => {
                    connection.as_mut().graceful_shutdown();
                    _ = connection.await;
                    return;
                }
            }
        }
        linger(stream).await;
    }

    /// Answers 503 without reading a request, since a caller beyond the limit must cost as little as possible.
    async fn answer_unavailable(self: Arc<Self>, stream: TcpStream, reason: String) {
        let Ok((mut stream, _)) = self.handshake(stream).await else { return };
        let body = format!("{{\"kind\":\"unavailable\",\"error\":\"{reason}\"}}\n");
        let head = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Type: application/json";
        let answer = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        _ = stream.write_all(answer.as_bytes()).await;
        linger(stream).await;
    }
}
