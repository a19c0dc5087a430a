//! HTTP connections, for the `http` listener and for the node's console.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::response::Response;
use crate::net::{ServerTls, Stream, Visitor, accept_until, admit, linger};

/// A connection that sends no whole request head for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const TLS_TIMEOUT: Duration = Duration::from_secs(10);

/// What answers requests.
pub trait Service: Send + Sync + 'static {
    /// Whether a caller may connect at all.
    fn admits(&self, _caller: SocketAddr) -> bool {
        true
    }

    /// Hears that a caller was turned away before any request of its could be read.
    fn turned_away(&self, _caller: SocketAddr, _reason: &str) {}

    /// Answers one request.
    fn answer(&self, request: Request<Incoming>, caller: &Visitor) -> impl Future<Output = Response> + Send;
}

/// Gives its URL, and a task that ends once `stop` has changed and its work in progress is done.
pub fn serve(
    service: impl Service,
    (listener, tls, max_connections): (TcpListener, Option<ServerTls>, usize),
    stop: watch::Receiver<()>,
) -> io::Result<(String, JoinHandle<()>)> {
    let address = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr()?);
    let (service, for_connections, for_refusals) = (Arc::new(service), stop.clone(), tls.clone());
    let refuser = service.clone();
    let serve = move |stream, caller| {
        converse((stream, caller), tls.clone(), service.clone(), for_connections.clone())
    };
    let refuse = move |stream: TcpStream| {
        let reason = format!("the limit of {max_connections} connections is reached, or that of open files");
        if let Ok(caller) = stream.peer_addr() {
            refuser.turned_away(caller, &reason);
        }
        refuse(stream, for_refusals.clone(), reason)
    };
    Ok((address, tokio::spawn(accept_until(stop, listener, max_connections, serve, refuse))))
}

async fn open(stream: TcpStream, tls: Option<ServerTls>) -> io::Result<Box<dyn Stream>> {
    Ok(timeout(TLS_TIMEOUT, admit(stream, tls.as_ref())).await??.0)
}

async fn converse(
    (stream, caller): (TcpStream, Visitor),
    tls: Option<ServerTls>,
    handler: Arc<impl Service>,
    mut stop: watch::Receiver<()>,
) {
    if !handler.admits(caller.address) {
        return;
    }
    let mut stream = match open(stream, tls).await {
        Ok(stream) => stream,
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            return handler.turned_away(caller.address, &format!("TLS: {error}"));
        }
        // A port check connects and says nothing.
        Err(_) => return,
    };
    let service = service_fn(|request| async { Ok::<_, Infallible>(handler.answer(request, &caller).await) });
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
            ended = connection.as_mut() => {
                if let Some(error) = ended.err().filter(hyper::Error::is_parse) {
                    handler.turned_away(caller.address, &error.to_string());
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

async fn refuse(stream: TcpStream, tls: Option<ServerTls>, reason: String) {
    let Ok(mut stream) = open(stream, tls).await else { return };
    let body = format!("{{\"kind\":\"unavailable\",\"error\":\"{reason}\"}}\n");
    let head = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Type: application/json";
    _ = stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await;
    linger(stream).await;
}
