//! One connection to a server, opened again whenever the server has closed it between requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_connector::{Failure, FailureKind, Trace};

use super::answer::Answer;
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
    Whole,
}

pub(super) struct Connection {
    endpoint: Endpoint,
    first_ip: usize,
    /// True while part of a request has not left.
    is_behind: Arc<AtomicBool>,
    sender: SendRequest<Full<Bytes>>,
    /// This task drives the socket, and closes it when dropped.
    task: JoinSet<hyper::Result<()>>,
}

impl Connection {
    pub async fn connect(endpoint: Endpoint, trace: &mut Trace) -> Result<Self, Failure> {
        let is_behind = Arc::<AtomicBool>::default();
        let stream = TokioIo::new(Socket::new(endpoint.dial(trace).await?, is_behind.clone()));
        // Some plant software looks for headers in their usual capitals.
        let handshake = Builder::new().title_case_headers(true).handshake(stream).await;
        let (sender, connection) = handshake.map_err(|error| broken(FailureKind::LinkDown, &error))?;
        let mut task = JoinSet::new();
        task.spawn(connection);
        Ok(Self { endpoint, first_ip: trace.first_ip(), is_behind, sender, task })
    }

    pub async fn request(
        &mut self,
        request: Request<Full<Bytes>>,
        needed: BodyNeeded,
    ) -> Result<Answer, Failure> {
        if self.sender.ready().await.is_err() {
            *self = Self::connect(self.endpoint.clone(), &mut Trace::with_first_ip(self.first_ip)).await?;
        }
        let (head, mut rest) = match self.sender.send_request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) => return Err(self.explain(error).await),
        };
        if needed == BodyNeeded::Whole && head.status.is_success() {
            let body = Limited::new(rest, MAX_REPLY_BYTES).collect().await;
            let body = body.map_err(|error| {
                Failure::new(FailureKind::InDoubt, format!("the reply broke off, or is over 16MB: {error}"))
            })?;
            return Ok(Answer { status: head.status, headers: head.headers, body: body.to_bytes().into() });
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
        // A server that has turned a request down early may never read the rest of it, nor the next.
        if is_cut_short || (!head.status.is_success() && self.is_behind.load(Ordering::Relaxed)) {
            self.task.shutdown().await;
        }
        Ok(Answer { status: head.status, headers: head.headers, body })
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
