//! One request to the `http` listener.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use towline_queue::Content;
use towline_settings::{Secret, Size};

use super::destination::IDEMPOTENCY_KEY;
use super::queues::{self, QueueRequest};
use crate::{Accepted, Put, QueueManager, Rejection, RejectionKind, Reply, Submission, Target};

/// The most that all requests in progress may hold together.
const MAX_BUFFERED_BYTES: usize = 256_000_000;
const LEASE: HeaderName = HeaderName::from_static("towline-lease");
const MAX_KEY_BYTES: usize = 255;
/// How long a caller may stall in the middle of a body.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Handler {
    manager: Arc<dyn QueueManager>,
    max_body: Size,
    token: Option<Secret>,
    buffered: Semaphore,
}

struct Refusal(StatusCode, Rejection);

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        let status = match rejection.kind {
            RejectionKind::Unknown => StatusCode::NOT_FOUND,
            RejectionKind::Malformed => StatusCode::BAD_REQUEST,
            RejectionKind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            RejectionKind::Conflict => StatusCode::CONFLICT,
            RejectionKind::BadReply => StatusCode::BAD_GATEWAY,
            RejectionKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            RejectionKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, rejection)
    }
}

fn malformed(status: StatusCode, message: impl ToString) -> Refusal {
    Refusal(status, Rejection::new(RejectionKind::Malformed, message))
}

impl Handler {
    pub fn new(manager: Arc<dyn QueueManager>, max_body: Size, token: Option<Secret>) -> Self {
        Self { manager, max_body, token, buffered: Semaphore::new(MAX_BUFFERED_BYTES) }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let Refusal(status, rejection) = match self.route(request).await {
            Ok(response) => return response,
            Err(refusal) => refusal,
        };
        let mut response = json(status, &rejection);
        let (name, value) = match status {
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "POST"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Refusal> {
        let (head, body) = request.into_parts();
        // Only browsers send this, and any web page can make a browser post to loopback.
        if head.headers.contains_key(header::ORIGIN) {
            return Err(malformed(StatusCode::FORBIDDEN, "requests from web pages are not allowed"));
        }
        let target = match head.uri.path().trim_matches('/').split_once('/') {
            Some(("maps", map)) => Target::Map(map.to_owned()),
            Some(("transports", transport)) => {
                Target::Transport(transport.to_owned(), content(&head.headers))
            }
            Some(("queues", path)) => {
                // Some clients escape the mark in a temporary queue's name.
                let path = path.replace("%7E", "~").replace("%7e", "~");
                match queues::parse(&head.method, &path, head.uri.query().unwrap_or_default())? {
                    (queue, QueueRequest::Put(put)) => {
                        let named = Some(content(&head.headers)).filter(|content| *content != Content::Bytes);
                        Target::Queue(queue.into(), Box::new(Put { content: put.content.or(named), ..put }))
                    }
                    (queue, QueueRequest::Call(call)) => {
                        self.authorize(&head.headers)?;
                        return Ok(render(self.manager.call(queue, call).await?));
                    }
                }
            }
            _ => {
                let help = "post to /maps/NAME, /transports/NAME or /queues/NAME";
                return Err(Rejection::new(RejectionKind::Unknown, help).into());
            }
        };
        let accepted = self.accept(target, &head, body).await?;
        Ok(json(if accepted.delivered { StatusCode::OK } else { StatusCode::ACCEPTED }, &accepted))
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.token else {
            return Err(malformed(
                StatusCode::FORBIDDEN,
                "reading a queue needs a token, and this listener has no `token`",
            ));
        };
        let offered =
            headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        match offered {
            Some((scheme, offered)) if scheme.eq_ignore_ascii_case(b"Bearer ") && token.matches(offered) => {
                Ok(())
            }
            _ => Err(malformed(
                StatusCode::UNAUTHORIZED,
                "reading a queue needs `Authorization: Bearer` and the listener's token",
            )),
        }
    }

    async fn accept(&self, target: Target, head: &Parts, body: Incoming) -> Result<Accepted, Refusal> {
        if head.method != Method::POST {
            return Err(malformed(StatusCode::METHOD_NOT_ALLOWED, "only POST is allowed"));
        }
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(malformed(StatusCode::UNSUPPORTED_MEDIA_TYPE, "compressed bodies are not supported"));
        }
        let idempotency_key = head.headers.get(IDEMPOTENCY_KEY).map(|key| key.as_bytes().to_vec());
        if idempotency_key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            return Err(malformed(
                StatusCode::BAD_REQUEST,
                format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes"),
            ));
        }
        let (body, _budget) = self.read(body).await?;
        Ok(self
            .manager
            .accept(Submission {
                target,
                sent: crate::Sent { body, headers: for_plugins(&head.headers), members: None },
                idempotency_key,
                is_first_delivery: false,
            })
            .await?)
    }

    /// Reads a body, paying for it as it arrives, so that a caller who promises much and sends little
    /// holds little.
    async fn read(&self, mut body: Incoming) -> Result<(Bytes, Vec<SemaphorePermit<'_>>), Refusal> {
        let (mut pieces, mut budget, mut size) = (Vec::new(), Vec::new(), 0);
        loop {
            if size + body.size_hint().lower() > self.max_body.0 {
                let message = format!("the body is larger than the limit of {}", self.max_body);
                return Err(Rejection::new(RejectionKind::TooLarge, message).into());
            }
            let frame = match timeout(BODY_TIMEOUT, body.frame()).await {
                Ok(Some(frame)) => frame.map_err(|error| malformed(StatusCode::BAD_REQUEST, error))?,
                Ok(None) => break,
                Err(_) => return Err(malformed(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving")),
            };
            let piece = frame.into_data().unwrap_or_default();
            size += piece.len() as u64;
            // A tiny chunk costs more to keep than its length.
            let permit = self.buffered.try_acquire_many(piece.len().max(256) as u32);
            budget.push(permit.map_err(|_| {
                Rejection::new(RejectionKind::Unavailable, "too much is being posted at once")
            })?);
            pieces.push(piece);
        }
        let whole = if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() };
        Ok((whole, budget))
    }
}

/// The content type and the `X-` headers, but for any that look like a login.
fn for_plugins(headers: &HeaderMap) -> Vec<(String, String)> {
    let is_login = |name: &str| {
        ["auth", "cookie", "cred", "key", "pass", "secret", "session", "token"]
            .iter()
            .any(|word| name.contains(word))
    };
    let is_shown = |name: &str| name == "content-type" || (name.starts_with("x-") && !is_login(name));
    let shown = headers.iter().filter(|(name, _)| is_shown(name.as_str()));
    shown.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

/// What the caller says that a ready payload is.
fn content(headers: &HeaderMap) -> Content {
    let named = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    match named.split(';').next().unwrap_or_default().trim().to_ascii_lowercase() {
        kind if kind.ends_with("/json") || kind.ends_with("+json") => Content::Json,
        kind if kind.starts_with("text/") || kind.ends_with("xml") => Content::Text,
        _ => Content::Bytes,
    }
}

fn render(reply: Reply) -> Response<Full<Bytes>> {
    match reply {
        Reply::Json(json) => {
            respond(StatusCode::OK, Content::Json, String::from(Box::<str>::from(json)).into())
        }
        Reply::Nothing => respond(StatusCode::NO_CONTENT, Content::Text, Vec::new()),
        Reply::Payloads { lease, content, body } => {
            let mut response = respond(StatusCode::OK, content, body);
            response.headers_mut().extend(lease.and_then(|lease| Some((LEASE, lease.try_into().ok()?))));
            response
        }
    }
}

fn json(status: StatusCode, value: &impl Serialize) -> Response<Full<Bytes>> {
    let mut body = serde_json::to_vec(value).unwrap_or_default();
    body.push(b'\n');
    respond(status, Content::Json, body)
}

fn respond(status: StatusCode, content: Content, body: Vec<u8>) -> Response<Full<Bytes>> {
    let kind = match content {
        Content::Json => "application/json",
        Content::Text => "text/plain; charset=utf-8",
        Content::Bytes | Content::Fields => "application/octet-stream",
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
