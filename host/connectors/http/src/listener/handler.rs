//! Routes one request, and checks its caller.

use std::net::SocketAddr;
use std::sync::Arc;

use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use towline_connector::queues::{Put, QueueManager};
use towline_connector::{
    Bytes, Content, Describer, IdempotencyKey, Intake, Record, Rejection, RejectionKind, Submission, Target,
    excerpt,
};
use towline_net::http::server::{HttpRejection, Response, Service, has_bearer_token, json};
use towline_net::{Peer, check_caller};

use super::metadata::{describe, headers_for_plugins};
use super::queues::{self, QueueRequest};
use super::{HttpListenerSettings, body};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const MAX_KEY_BYTES: usize = 255;

pub(super) struct Handler {
    pub intake: Arc<dyn Intake>,
    pub queues: Arc<dyn QueueManager>,
    pub settings: HttpListenerSettings,
}

/// Where a posted body goes.
enum Recipient {
    Intake(Target),
    /// The put is boxed so that it does not enlarge the future of every request.
    Queue(String, Box<Put>),
}

impl Service for Handler {
    type Body = Full<Bytes>;

    fn admits(&self, caller: SocketAddr) -> bool {
        let checked = check_caller(self.settings.allow.as_deref(), caller);
        checked.inspect_err(|reason| self.turned_away(caller, &reason.to_string())).is_ok()
    }

    fn turned_away(&self, caller: SocketAddr, reason: &str) {
        self.intake.log_rejection(&caller.to_string(), None, &[], reason);
    }

    async fn answer(&self, request: Request<Incoming>, caller: &Peer) -> Response {
        let (head, body) = request.into_parts();
        let mut received = Bytes::new();
        self.route(&head, body, caller, &mut received).await.unwrap_or_else(|rejected| {
            self.log_rejection(&head, caller, &received, &rejected);
            rejected.render()
        })
    }
}

impl Handler {
    /// Answers a request. It leaves any body that it has read in `received`, for the log of a rejection.
    async fn route(
        &self,
        head: &Parts,
        body: Incoming,
        caller: &Peer,
        received: &mut Bytes,
    ) -> Result<Response, HttpRejection> {
        // Only browsers send this, and any web page can make a browser post to loopback.
        if head.headers.contains_key(header::ORIGIN) {
            return Err(HttpRejection::new(StatusCode::FORBIDDEN, "requests from web pages are not allowed"));
        }
        let mut content = Content::Text;
        let recipient = match head.uri.path().trim_matches('/').split_once('/') {
            Some(("maps", map)) => Recipient::Intake(Target::Map(map.to_owned())),
            Some(("transports", transport)) => {
                content = declared_content(&head.headers);
                Recipient::Intake(Target::Transport(transport.to_owned()))
            }
            Some(("queues", path)) => {
                // Some clients escape the mark in a temporary queue's name.
                let path = path.replace("%7E", "~").replace("%7e", "~");
                match queues::parse(&head.method, &path, head.uri.query().unwrap_or_default())? {
                    (queue, QueueRequest::Put(put)) => {
                        let declared = Some(declared_content(&head.headers))
                            .filter(|content| *content != Content::Bytes);
                        Recipient::Queue(
                            queue.into(),
                            Box::new(Put { content: put.content.or(declared), ..put }),
                        )
                    }
                    (queue, QueueRequest::Call(call)) => {
                        self.authorize_reading(&head.headers)?;
                        let _working = caller.work();
                        return Ok(queues::render(self.queues.call(queue, call).await?));
                    }
                }
            }
            _ => {
                let help = "post to /maps/NAME, /transports/NAME or /queues/NAME";
                return Err(Rejection::new(RejectionKind::Unknown, help).into());
            }
        };
        self.check_post(head)?;
        let key = idempotency_key(&head.headers)?;
        let is_gzip = body::is_gzip(&head.headers)?;
        let (body, mut memory) = body::read(body, self.settings.max_body).await?;
        let _working = caller.work();
        let body = if is_gzip {
            Box::pin(body::gunzip(body, self.settings.max_body, &mut memory)).await?
        } else {
            body
        };
        received.clone_from(&body);
        let record =
            Record { content, headers: headers_for_plugins(&head.headers), key, ..Record::new(body) };
        let describer = Describer { source: "http", describe: &|_| describe(head, caller) };
        let accepted = match recipient {
            Recipient::Intake(target) => {
                self.intake.submit_described(Submission::new(target, record), describer)
            }
            Recipient::Queue(ref queue, put) => self.queues.put(queue, *put, record),
        };
        let accepted = accepted.await.map_err(|rejection| body::explain(rejection, received))?;
        Ok(json(if accepted.delivered { StatusCode::OK } else { StatusCode::ACCEPTED }, &accepted))
    }

    fn authorize_reading(&self, headers: &HeaderMap) -> Result<(), HttpRejection> {
        match &self.settings.token {
            Some(token) if has_bearer_token(headers, token) => Ok(()),
            Some(_) => Err(HttpRejection::new(
                StatusCode::UNAUTHORIZED,
                "reading a queue needs `Authorization: Bearer` and the listener's token",
            )),
            None => Err(HttpRejection::new(
                StatusCode::FORBIDDEN,
                "reading a queue needs a token, and this listener has no `token`",
            )),
        }
    }

    fn check_post(&self, head: &Parts) -> Result<(), HttpRejection> {
        let HttpListenerSettings { token, send_token, .. } = &self.settings;
        let is_offered = |token| has_bearer_token(&head.headers, token);
        let (status, problem) = if send_token.is_some() && !send_token.iter().chain(token).any(is_offered) {
            (
                StatusCode::UNAUTHORIZED,
                "posting needs `Authorization: Bearer` and the listener's `send_token`",
            )
        } else if head.method != Method::POST {
            (StatusCode::METHOD_NOT_ALLOWED, "only POST is allowed")
        } else {
            return Ok(());
        };
        Err(HttpRejection::new(status, problem))
    }

    fn log_rejection(&self, head: &Parts, caller: &Peer, body: &[u8], rejected: &HttpRejection) {
        let HttpRejection { status, rejection } = rejected;
        // A message whose reply is bad has been delivered, so it does not count as refused.
        if rejection.kind == RejectionKind::BadReply {
            return;
        }
        let path = head.uri.path();
        let reason =
            format!("{} {}: {}: {rejection}", head.method, excerpt(path.as_bytes()), status.as_u16());
        let map = path.trim_matches('/').strip_prefix("maps/");
        self.intake.log_rejection(&caller.address.to_string(), map, body, &reason);
    }
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<IdempotencyKey>, HttpRejection> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        let problem = format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes");
        return Err(HttpRejection::new(StatusCode::BAD_REQUEST, problem));
    }
    Ok(Some(IdempotencyKey { bytes: key.as_bytes().to_vec(), is_first_delivery: false }))
}

/// What the caller says that a ready payload is.
fn declared_content(headers: &HeaderMap) -> Content {
    let named = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    match named.split(';').next().unwrap_or_default().trim().to_ascii_lowercase() {
        kind if kind.ends_with("/json") || kind.ends_with("+json") => Content::Json,
        kind if kind.starts_with("text/") || kind.ends_with("xml") => Content::Text,
        _ => Content::Bytes,
    }
}
