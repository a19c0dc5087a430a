//! The requests of one link.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use towline_connector::{Confirmation, Failure, FailureKind, MessageId, Trace, Unfit};

use super::answer::Answer;
use super::connection::{BodyNeeded, Connection};
use super::template::{IDEMPOTENCY_KEY, Template};

/// For this long after a request went unanswered, a 409 for it means "not now".
const IN_PROGRESS_WINDOW: Duration = Duration::from_secs(120);

/// A path that takes only POST answers a HEAD in one of these ways, often before it looks at the login.
const POST_ONLY: [StatusCode; 3] =
    [StatusCode::METHOD_NOT_ALLOWED, StatusCode::NOT_IMPLEMENTED, StatusCode::BAD_REQUEST];

/// What one request carries.
pub struct Post {
    /// Its body.
    pub body: Vec<u8>,
    /// Its content type, unless the settings or `headers` give one.
    pub content_type: &'static str,
    /// The message's own headers, which also fill in any placeholders.
    pub headers: Vec<(String, String)>,
    /// Its `Idempotency-Key`.
    pub key: MessageId,
}

/// A connection to one of a client's addresses. It reconnects if the server closes it between requests.
pub struct Session {
    pub(super) connection: Connection,
    /// The template's headers, with this address's `Host`.
    pub(super) headers: HeaderMap,
    pub(super) template: Arc<Template>,
}

impl Session {
    /// Sends one request. Any 2xx but 207 confirms it.
    pub async fn post(&mut self, post: Post) -> Result<Confirmation, Failure> {
        let (confirmation, _) = self.exchange(post, BodyNeeded::Start).await?;
        Ok(confirmation)
    }

    /// Sends one request, and gives the whole body of the answer too.
    pub async fn post_for_reply(&mut self, post: Post) -> Result<(Confirmation, Vec<u8>), Failure> {
        self.exchange(post, BodyNeeded::Whole).await
    }

    async fn exchange(&mut self, post: Post, needed: BodyNeeded) -> Result<(Confirmation, Vec<u8>), Failure> {
        let key = post.key;
        let request = self.request(post)?;
        let Template { unanswered, secrets, .. } = &*self.template;
        let in_doubt_since = {
            let mut unanswered = unanswered.lock();
            unanswered.retain(|_, sent| sent.elapsed() < IN_PROGRESS_WINDOW);
            unanswered.insert(key, Instant::now())
        };
        let answer = self.connection.request(request, needed).await?;
        unanswered.lock().remove(&key);
        match (answer.outcome(secrets), in_doubt_since) {
            (Ok(confirmation), _) => Ok((confirmation, answer.body)),
            // This is how a server says that it is still at work on the same key.
            (Err(failure), Some(sent)) if answer.status == StatusCode::CONFLICT => {
                unanswered.lock().insert(key, sent);
                Err(Failure { kind: FailureKind::NotNow, ..failure })
            }
            (Err(failure), _) if self.template.blames_the_message(&answer) => {
                Err(Failure { kind: FailureKind::Refused, hint: None, ..failure })
            }
            (Err(failure), _) => Err(failure),
        }
    }

    fn request(&self, post: Post) -> Result<Request<Full<Bytes>>, Unfit> {
        let mut headers = self.headers.clone();
        headers.insert(header::CONTENT_LENGTH, post.body.len().into());
        let mut request = Request::new(Full::from(post.body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.template.fill(&post.headers, &mut headers)?;
        add_own_headers(&mut headers, post.headers);
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static(post.content_type));
        if let Ok(key) = HeaderValue::from_bytes(&post.key.hex()) {
            headers.insert(IDEMPOTENCY_KEY, key);
        }
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// For `validate`: checks the login and the path as far as HEAD and OPTIONS can.
    pub async fn probe(&mut self, trace: &mut Trace) -> Result<(), Failure> {
        trace.begin("login");
        if !self.template.is_fixed() {
            trace.pass("not tried, since each message has its own URL or headers");
            return Ok(());
        }
        let mut answer = self.ask(Method::HEAD).await?;
        trace.pass(match answer.status.as_u16() {
            401 | 403 | 407 => return answer.outcome(&self.template.secrets).map(drop),
            _ if !self.headers.contains_key(header::AUTHORIZATION) => "none is set, and none was asked for",
            200..300 => "accepted",
            _ => "not turned down, though the server may check it only on a POST",
        });

        trace.begin("destination");
        if answer.status == StatusCode::NOT_FOUND {
            // Some frameworks answer 404 to any method that a path lacks, but do answer OPTIONS.
            let options = self.ask(Method::OPTIONS).await?;
            let allow = options.headers.get(header::ALLOW);
            if allow.is_some_and(|allow| memchr::memmem::find(allow.as_bytes(), b"POST").is_some()) {
                answer = options;
            }
        }
        let code = answer.status.as_u16();
        if POST_ONLY.contains(&answer.status) {
            trace.pass(format!(
                "the server answers at this path, but takes no HEAD ({code}); POST was not tried"
            ));
        } else {
            answer.outcome(&self.template.secrets)?;
            trace.pass(format!("the server answers at this path ({code})"));
        }
        Ok(())
    }

    /// Sends a request with no body.
    async fn ask(&mut self, method: Method) -> Result<Answer, Failure> {
        let mut request = Request::default();
        *request.method_mut() = method;
        *request.uri_mut() = self.template.path_and_query.example().parse().unwrap_or_default();
        *request.headers_mut() = self.headers.clone();
        self.connection.request(request, BodyNeeded::Start).await
    }
}

/// Whether a header belongs to the connection or to the node, so that no message can bring its own.
pub fn is_reserved_header(name: &str) -> bool {
    const RESERVED: [&str; 9] = [
        "connection",
        "content-length",
        "expect",
        "host",
        "idempotency-key",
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
