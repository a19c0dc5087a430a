//! One connection to a server, opened again whenever the server has closed it between requests.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderMap};
use hyper::http::response::Parts;
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_connector::{Failure, FailureKind, Trace, Unfit};

use super::answer::Answer;
use super::compression::gunzip;
use super::proxy::Proxy;
use super::socket::Socket;
use crate::{Endpoint, broken};

/// The status is the answer, so a body that is longer or slower than this costs only the connection.
const MAX_BODY_BYTES: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_millis(500);

const MAX_REPLY_BYTES: usize = 16_000_000;

/// How much of an answer's body is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BodyNeeded {
    Start,
    /// All of it if the status is 2xx.
    OfSuccess,
    Whole,
}

pub(super) struct Connection {
    endpoint: Endpoint,
    proxy: Option<Proxy>,
    first_ip: usize,
    /// True while part of a request has not left.
    is_behind: Arc<AtomicBool>,
    sender: SendRequest<Full<Bytes>>,
    /// This task drives the socket, and closes it when dropped.
    task: JoinSet<hyper::Result<()>>,
}

impl Connection {
    pub async fn connect(
        endpoint: Endpoint,
        proxy: Option<Proxy>,
        trace: &mut Trace,
    ) -> Result<Self, Failure> {
        let stream = match &proxy {
            None => endpoint.dial(trace).await?,
            Some(proxy) if endpoint.tls.is_none() => Box::new(proxy.reach(trace).await?),
            Some(proxy) => endpoint.secure(proxy.tunnel(&endpoint.address, trace).await?, trace).await?,
        };
        let is_behind = Arc::<AtomicBool>::default();
        let stream = TokioIo::new(Socket::new(stream, is_behind.clone()));
        // Some plant software looks for headers in their usual capitals.
        let handshake = Builder::new().title_case_headers(true).handshake(stream).await;
        let (sender, connection) = handshake.map_err(|error| broken(FailureKind::LinkDown, &error))?;
        let mut task = JoinSet::new();
        task.spawn(connection);
        Ok(Self { endpoint, proxy, first_ip: trace.first_ip(), is_behind, sender, task })
    }

    /// The proxy, if it reads each request. Proxies seldom allow a tunnel to a port without TLS.
    fn forwarding_proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|_| self.endpoint.tls.is_none())
    }

    /// The `proxy` stage of `validate`, where no tunnel has shown that the proxy works.
    pub async fn probe_proxy(&mut self, trace: &mut Trace) -> Result<(), Failure> {
        let Some(proxy) = self.forwarding_proxy().cloned() else { return Ok(()) };
        trace.begin("proxy");
        let request = Request::head("/").header(header::HOST, self.endpoint.address.to_string());
        let request = request.body(Full::default()).map_err(Unfit::new)?;
        let status = self.request(request, BodyNeeded::Start).await?.status;
        if matches!(status.as_u16(), 407 | 502..=504) {
            return Err(proxy.refusal(status));
        }
        trace.pass(format!("{} takes requests for {}", proxy.endpoint.address, self.endpoint.address));
        Ok(())
    }

    pub async fn request(
        &mut self,
        mut request: Request<Full<Bytes>>,
        needed: BodyNeeded,
    ) -> Result<Answer, Failure> {
        if let Some(proxy) = self.forwarding_proxy() {
            *request.uri_mut() =
                format!("http://{}{}", self.endpoint.address, request.uri()).parse().map_err(Unfit::new)?;
            request
                .headers_mut()
                .extend(proxy.login.clone().map(|login| (header::PROXY_AUTHORIZATION, login)));
        }
        if self.sender.ready().await.is_err() {
            let mut trace = Trace::with_first_ip(self.first_ip);
            *self = Self::connect(self.endpoint.clone(), self.proxy.clone(), &mut trace).await?;
        }
        let (head, mut rest) = match self.sender.send_request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) => return Err(self.explain(error).await),
        };
        if needed == BodyNeeded::Whole || (needed == BodyNeeded::OfSuccess && head.status.is_success()) {
            let body = whole_body(rest, &head.headers).await.map_err(|error| {
                Failure::new(FailureKind::InDoubt, format!("the reply broke off, or is over 16MB: {error}"))
            })?;
            return Ok(self.answered(head, body, false).await);
        }
        let mut body = Vec::new();
        let read = async {
            while let Some(Ok(frame)) = rest.frame().await
                && body.len() < MAX_BODY_BYTES
            {
                body.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
        };
        let is_cut_short = timeout(BODY_TIMEOUT, read).await.is_err() || body.len() >= MAX_BODY_BYTES;
        Ok(self.answered(head, body, is_cut_short).await)
    }

    async fn answered(&mut self, head: Parts, body: Vec<u8>, is_cut_short: bool) -> Answer {
        // A server that has turned a request down early may never read the rest of it, nor the next.
        if is_cut_short || (!head.status.is_success() && self.is_behind.load(Ordering::Relaxed)) {
            self.task.shutdown().await;
        }
        Answer { status: head.status, headers: head.headers, body, secrets: Vec::new() }
    }

    /// Finds the cause of a failed request. hyper says only "cancelled" if the connection has just failed, and the task knows why.
    async fn explain(&mut self, error: hyper::Error) -> Failure {
        if error.is_canceled()
            && let Some(Ok(Err(cause))) = self.task.join_next().await
        {
            return broken(FailureKind::InDoubt, &cause);
        }
        broken(FailureKind::InDoubt, &error)
    }
}

async fn whole_body(body: Incoming, headers: &HeaderMap) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
    let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
    let is_gzip =
        !body.is_empty() && headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
    Ok(if is_gzip { gunzip(&body, MAX_REPLY_BYTES)? } else { body.into() })
}
