//! One request to the `http` listener.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderName};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use towline_store::Content;

use super::HttpListenerSettings;
use super::destination::IDEMPOTENCY_KEY;
use super::queues::{self, QueueRequest};
use super::response::{Refusal, Response, bears, json, respond};
use super::server::Service;
use crate::failure::excerpt;
use crate::net::{Visitor, check_caller};
use crate::{Put, QueueManager, Rejection, RejectionKind, Reply, Sent, Submission, Target};

/// The bytes that the bodies of all listeners' requests in progress may hold together.
static BUFFERED: Semaphore = Semaphore::const_new(256_000_000);
/// So much of each does not count, so that callers who are slow with large bodies keep no small one out.
const FREE_BYTES: usize = 128 * 1024;
const LEASE: HeaderName = HeaderName::from_static("towline-lease");
const MAX_KEY_BYTES: usize = 255;
/// How long a caller may stall in the middle of a body.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const WHOLE_BODY_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Handler {
    manager: Arc<dyn QueueManager>,
    settings: HttpListenerSettings,
}

impl Service for Handler {
    fn admits(&self, caller: SocketAddr) -> bool {
        let checked = check_caller(self.settings.allow.as_deref(), caller);
        checked.inspect_err(|reason| self.turned_away(caller, reason)).is_ok()
    }

    fn turned_away(&self, caller: SocketAddr, reason: &str) {
        self.manager.refused(&caller.to_string(), None, &[], reason);
    }

    async fn answer(&self, request: Request<Incoming>, caller: &Visitor) -> Response {
        let ((head, body), mut sent) = (request.into_parts(), Bytes::new());
        self.route(&head, body, caller, &mut sent).await.unwrap_or_else(|refusal| {
            let (path, Refusal(status, rejection)) = (head.uri.path(), &refusal);
            let reason =
                format!("{} {}: {}: {rejection}", head.method, excerpt(path.as_bytes()), status.as_u16());
            if rejection.kind != RejectionKind::BadReply {
                self.manager.refused(
                    &caller.address.to_string(),
                    path.trim_matches('/').strip_prefix("maps/"),
                    &sent,
                    &reason,
                );
            }
            refusal.render()
        })
    }
}

impl Handler {
    pub fn new(manager: Arc<dyn QueueManager>, settings: HttpListenerSettings) -> Self {
        Self { manager, settings }
    }

    /// It leaves any body that it has read in `sent`.
    async fn route(
        &self,
        head: &Parts,
        body: Incoming,
        caller: &Visitor,
        sent: &mut Bytes,
    ) -> Result<Response, Refusal> {
        // Only browsers send this, and any web page can make a browser post to loopback.
        if head.headers.contains_key(header::ORIGIN) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "requests from web pages are not allowed"));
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
                        self.authorize_reading(&head.headers)?;
                        let _working = caller.work();
                        return Ok(render(self.manager.call(queue, call).await?));
                    }
                }
            }
            _ => {
                let help = "post to /maps/NAME, /transports/NAME or /queues/NAME";
                return Err(Rejection::new(RejectionKind::Unknown, help).into());
            }
        };
        let idempotency_key = self.check_post(head)?;
        let (body, _budget) = self.read(body).await?;
        let _working = caller.work();
        sent.clone_from(&body);
        let sent = Sent { body, headers: for_plugins(&head.headers), members: None };
        let accepted = self
            .manager
            .accept(Submission { target, sent, idempotency_key, is_first_delivery: false, will_retry: false })
            .await?;
        Ok(json(if accepted.delivered { StatusCode::OK } else { StatusCode::ACCEPTED }, &accepted))
    }

    fn authorize_reading(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        match &self.settings.token {
            Some(token) if bears(headers, token) => Ok(()),
            Some(_) => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "reading a queue needs `Authorization: Bearer` and the listener's token",
            )),
            None => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "reading a queue needs a token, and this listener has no `token`",
            )),
        }
    }

    /// Gives its idempotency key.
    fn check_post(&self, head: &Parts) -> Result<Option<Vec<u8>>, Refusal> {
        let HttpListenerSettings { token, send_token, .. } = &self.settings;
        let key = head.headers.get(IDEMPOTENCY_KEY).map(|key| key.as_bytes().to_vec());
        if send_token.is_some() && !send_token.iter().chain(token).any(|token| bears(&head.headers, token)) {
            Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "posting needs `Authorization: Bearer` and the listener's `send_token`",
            ))
        } else if head.method != Method::POST {
            Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "only POST is allowed"))
        } else if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "compressed bodies are not supported"))
        } else if key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes"),
            ))
        } else {
            Ok(key)
        }
    }

    /// Reads a body, paying for it as it arrives, so that a caller who promises much and sends little
    /// holds little.
    async fn read(&self, mut body: Incoming) -> Result<(Bytes, Vec<SemaphorePermit<'_>>), Refusal> {
        let (mut pieces, mut budget, mut size, mut cost, began) =
            (Vec::new(), Vec::new(), 0, 0, Instant::now());
        while !body.is_end_stream() {
            if size + body.size_hint().lower() > self.settings.max_body.0 {
                let message = format!("the body is larger than the limit of {}", self.settings.max_body);
                return Err(Rejection::new(RejectionKind::TooLarge, message).into());
            }
            let frame = match timeout(
                BODY_TIMEOUT.min(WHOLE_BODY_TIMEOUT.saturating_sub(began.elapsed())),
                body.frame(),
            )
            .await
            {
                Ok(Some(frame)) => frame.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?,
                Ok(None) => break,
                Err(_) => {
                    return Err(Refusal::new(
                        StatusCode::REQUEST_TIMEOUT,
                        "the body stopped arriving, or took over 10 minutes",
                    ));
                }
            };
            let piece = frame.into_data().unwrap_or_default();
            size += piece.len() as u64;
            // A tiny chunk costs more to keep than its length.
            cost += piece.len().max(256);
            if cost > FREE_BYTES {
                let permit = BUFFERED.try_acquire_many(piece.len().max(256) as u32);
                budget.push(permit.map_err(|_| {
                    Rejection::new(RejectionKind::Unavailable, "too much is being posted at once")
                })?);
            }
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

fn render(reply: Reply) -> Response {
    let kind = |content| match content {
        Content::Json => "application/json",
        Content::Text => "text/plain; charset=utf-8",
        Content::Bytes | Content::Fields => "application/octet-stream",
    };
    match reply {
        Reply::Json(json) => {
            respond(StatusCode::OK, kind(Content::Json), String::from(Box::<str>::from(json)))
        }
        Reply::Nothing => respond(StatusCode::NO_CONTENT, kind(Content::Text), Bytes::new()),
        Reply::Payloads { lease, content, body } => {
            let mut response = respond(StatusCode::OK, kind(content), body);
            response.headers_mut().extend(lease.and_then(|lease| Some((LEASE, lease.try_into().ok()?))));
            response
        }
    }
}
