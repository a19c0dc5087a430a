//! The requests of one link.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use towline_connector::{Confirmation, Failure, FailureKind, MessageId, Unfit};

use super::answer::Answer;
use super::compression::{Compression, gzip};
use super::connection::{BodyNeeded, Connection};
use super::template::{IDEMPOTENCY_KEY, Template};

/// For this long after a request went unanswered, a 409 for it means "not now".
const IN_PROGRESS_WINDOW: Duration = Duration::from_secs(120);

/// What one request carries.
pub struct Outgoing {
    /// Its body.
    pub body: Vec<u8>,
    /// Its content type, unless the settings or `headers` give one.
    pub content_type: &'static str,
    /// The message's own headers, which also fill in any placeholders.
    pub headers: Vec<(String, String)>,
    /// Its `Idempotency-Key`.
    pub key: MessageId,
    /// How many messages its body holds.
    pub count: usize,
}

/// A connection to one of a client's addresses. It reconnects if the server closes it between requests.
pub struct Session {
    pub(super) connection: Connection,
    /// The template's headers, with this address's `Host`.
    pub(super) headers: HeaderMap,
    pub(super) template: Arc<Template>,
}

impl Session {
    /// Sends one request. Any 2xx but 207 confirms it, unless `outcomes` says otherwise. If it fails, `confirm` is given
    /// the index of each message that was taken all the same.
    pub async fn send(
        &mut self,
        outgoing: Outgoing,
        confirm: impl FnMut(usize),
    ) -> Result<Confirmation, Failure> {
        let (confirmation, _) = self.exchange(outgoing, BodyNeeded::Start, confirm).await?;
        Ok(confirmation)
    }

    /// Sends one request, and gives the whole body of the answer too.
    pub async fn send_for_reply(&mut self, outgoing: Outgoing) -> Result<(Confirmation, Vec<u8>), Failure> {
        self.exchange(outgoing, BodyNeeded::OfSuccess, drop).await
    }

    async fn exchange(
        &mut self,
        outgoing: Outgoing,
        needed: BodyNeeded,
        confirm: impl FnMut(usize),
    ) -> Result<(Confirmation, Vec<u8>), Failure> {
        let Outgoing { key, count, .. } = outgoing;
        let request = self.request(outgoing)?;
        let template = self.template.clone();
        let Template { unanswered, secrets, outcomes, .. } = &*template;
        let in_doubt_since = {
            let mut unanswered = unanswered.lock();
            unanswered.retain(|_, sent| sent.elapsed() < IN_PROGRESS_WINDOW);
            unanswered.insert(key, Instant::now())
        };
        let answer = self.ask(request, if outcomes.is_some() { BodyNeeded::Whole } else { needed }).await?;
        unanswered.lock().remove(&key);
        let usual = match (answer.outcome(secrets), in_doubt_since) {
            // This is how a server says that it is still at work on the same key.
            (Err(failure), Some(sent)) if answer.status == StatusCode::CONFLICT => {
                unanswered.lock().insert(key, sent);
                Err(Failure { kind: FailureKind::NotNow, ..failure })
            }
            (Err(failure), _) if template.blames_the_message(&answer) => {
                Err(Failure { kind: FailureKind::Refused, hint: None, is_unexplained: false, ..failure })
            }
            (usual, _) => usual.map_err(|failure| (template.explain)(failure, &answer.body)),
        };
        let Some(outcomes) = outcomes else { return Ok((usual?, answer.body)) };
        let has_results = answer.status == StatusCode::MULTI_STATUS && outcomes.has_results();
        let sorted = towline_outcomes::Answer {
            status: Some(answer.code()),
            text: &String::from_utf8_lossy(&answer.body),
            summary: &answer.summary(secrets.iter().map(String::as_str)),
            usual: if has_results { Ok(Confirmation::default()) } else { usual },
        };
        Ok((outcomes.sort(&sorted, count, confirm)?, answer.body))
    }

    fn request(&self, outgoing: Outgoing) -> Result<Request<Full<Bytes>>, Unfit> {
        let mut headers = self.headers.clone();
        let body = match self.template.compression {
            Compression::None => outgoing.body,
            Compression::Gzip => {
                headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
                gzip(&outgoing.body).map_err(Unfit::new)?
            }
        };
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = self.template.method.clone();
        *request.uri_mut() = self.template.fill(&outgoing.headers, &mut headers)?;
        add_own_headers(&mut headers, outgoing.headers);
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static(outgoing.content_type));
        if let Ok(key) = HeaderValue::from_bytes(&outgoing.key.hex()) {
            headers.insert(IDEMPOTENCY_KEY, key);
        }
        *request.headers_mut() = headers;
        Ok(request)
    }

    pub(super) fn empty_request(&self, method: Method, uri: Uri) -> Request<Full<Bytes>> {
        let mut request = Request::default();
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, uri, self.headers.clone());
        request
    }

    /// Posts a form to the client's URL, for a JSON answer.
    pub(super) async fn post_form(&mut self, form: &str) -> Result<Answer, Failure> {
        let mut request = self.empty_request(Method::POST, self.template.fill(&[], &mut HeaderMap::new())?);
        *request.body_mut() = form.to_owned().into();
        let headers = request.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        self.connection.request(request, BodyNeeded::OfSuccess).await
    }
}

/// Whether a header belongs to the connection or to the node, so that no message can bring its own.
pub fn is_reserved_header(name: &str) -> bool {
    const RESERVED: [&str; 10] = [
        "connection",
        "content-length",
        "expect",
        "host",
        "idempotency-key",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    RESERVED.iter().any(|reserved| name.eq_ignore_ascii_case(reserved))
}

/// A message's headers never replace the transport's, nor change how the request is carried.
fn add_own_headers(headers: &mut HeaderMap, offered: Vec<(String, String)>) {
    let mut own = HeaderMap::new();
    for (name, value) in offered {
        if let Ok(name) = HeaderName::try_from(name)
            && let Ok(value) = HeaderValue::try_from(value)
            && !headers.contains_key(&name)
            && !is_reserved_header(name.as_str())
        {
            _ = own.try_append(name, value);
        }
    }
    headers.extend(own);
}
