//! The `http` destination's requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use parking_lot::Mutex;
use towline_charset::Charset;
use towline_store::{Content, Message, MessageId};
use xxhash_rust::xxh3::xxh3_128;

use super::answer::Answer;
use super::client::{Client, Reading};
use super::destination::{BodyFormat, IDEMPOTENCY_KEY};
use crate::content_type::{CONTENT_TYPE, charset_of, pair_text, pairs};
use crate::pattern::Pattern;
use crate::stages::Stages;
use crate::{Failure, FailureKind, Link, Mark, lines};

/// How long after a request went unanswered a 409 for it means "not now".
const IN_PROGRESS_PATIENCE: Duration = Duration::from_secs(120);

/// Gives the headers for a message that goes alone, or says why it cannot go.
pub(super) type OwnHeaders = Box<dyn Fn(&Message) -> Result<Vec<(String, String)>, String> + Send + Sync>;

/// What every request has in common.
pub(super) struct Template {
    pub own_headers: OwnHeaders,
    /// The path and the query.
    pub target: Pattern,
    pub path_varies: bool,
    /// Words by which a failure of any status refuses a message.
    pub refusal_words: &'static [&'static str],
    pub headers: HeaderMap,
    /// The headers that have placeholders.
    pub varying: Vec<(HeaderName, Pattern)>,
    pub body: BodyFormat,
    pub secrets: Vec<String>,
    /// When each request that had no answer was sent, by its key.
    pub unanswered: Mutex<HashMap<MessageId, Instant>>,
}

impl Template {
    pub fn is_fixed(&self) -> bool {
        self.target.is_fixed() && self.varying.is_empty()
    }

    /// Whether an answer that would otherwise hold the queue is about something that differs between messages.
    fn blames_the_message(&self, answer: &Answer) -> bool {
        match answer.status {
            StatusCode::NOT_FOUND => self.path_varies,
            StatusCode::URI_TOO_LONG | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => !self.is_fixed(),
            _ => self
                .refusal_words
                .iter()
                .any(|words| memchr::memmem::find(&answer.body, words.as_bytes()).is_some()),
        }
    }

    /// Fills in the placeholders from a message's `own` headers. Gives its target, and sets the headers that vary.
    pub fn address(&self, own: &[(String, String)], headers: &mut HeaderMap) -> Result<Uri, String> {
        for (name, pattern) in &self.varying {
            headers.insert(
                name,
                pattern
                    .fill(own)?
                    .try_into()
                    .map_err(|_| format!("its value does not suit the header {name}"))?,
            );
        }
        self.target.fill(own)?.try_into().map_err(|error| format!("its URL cannot be used: {error}"))
    }
}

pub(super) struct HttpLink {
    pub client: Client,
    pub headers: HeaderMap,
    pub template: Arc<Template>,
}

impl HttpLink {
    fn post(&self, messages: &[Message]) -> Result<Request<Full<Bytes>>, String> {
        let payloads = || messages.iter().map(Message::payload).collect::<Vec<_>>();
        let (body, own) = match (self.template.body, messages) {
            (BodyFormat::Single, [message]) if message.content() == Content::Fields => {
                (form(message.payload())?, (self.template.own_headers)(message)?)
            }
            (BodyFormat::Single, [message]) => {
                (message.payload().into(), (self.template.own_headers)(message)?)
            }
            (BodyFormat::Single | BodyFormat::Lines, _) => {
                (lines::join(messages.iter()), shared_content_type(messages))
            }
            (BodyFormat::Array, _) => ([b"[", &payloads().join(&b',')[..], b"]"].concat(), Vec::new()),
        };
        let mut headers = self.headers.clone();
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.template.address(&own, &mut headers)?;
        add_own_headers(&mut headers, own);
        headers
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(content_type(self.template.body, messages)));
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// A request with no body, for `validate`.
    fn look(&self, method: Method) -> Request<Full<Bytes>> {
        let mut request = Request::default();
        *request.method_mut() = method;
        *request.uri_mut() = self.template.target.example().parse().unwrap_or_default();
        *request.headers_mut() = self.headers.clone();
        request
    }

    /// Gives the answer's body too.
    async fn exchange(
        &mut self,
        messages: &[Message],
        reading: Reading,
    ) -> Result<(String, Vec<u8>), Failure> {
        let mut request =
            self.post(messages).map_err(|problem| Failure::new(FailureKind::Refused, problem))?;
        let headers = request.headers_mut();
        let key = idempotency_key(messages);
        headers.extend(HeaderValue::from_bytes(&key.hex()).map(|key| (IDEMPOTENCY_KEY, key)));

        let Template { unanswered, secrets, .. } = &*self.template;
        let doubted_since = {
            let mut unanswered = unanswered.lock();
            unanswered.retain(|_, sent| sent.elapsed() < IN_PROGRESS_PATIENCE);
            unanswered.insert(key, Instant::now())
        };
        let answer = self.client.request(request, reading).await?;
        unanswered.lock().remove(&key);
        match (answer.judge(secrets), doubted_since) {
            // This is how a server says that it is still at work on the same key.
            (Err(failure), Some(sent)) if answer.status == StatusCode::CONFLICT => {
                unanswered.lock().insert(key, sent);
                Err(Failure { kind: FailureKind::NotNow, ..failure })
            }
            (Err(failure), _) if self.template.blames_the_message(&answer) => {
                Err(Failure { kind: FailureKind::Refused, hint: None, ..failure })
            }
            (result, _) => result.map(|detail| (detail, answer.body)),
        }
    }
}

#[async_trait]
impl Link for HttpLink {
    async fn send(&mut self, messages: &[Message], _: &Mark) -> Result<String, Failure> {
        self.exchange(messages, Reading::Start).await.map(|(detail, _)| detail)
    }

    async fn request(&mut self, message: &Message) -> Result<(String, Vec<u8>), Failure> {
        self.exchange(std::slice::from_ref(message), Reading::Whole).await
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        stages.begin("login");
        if !self.template.is_fixed() {
            stages.pass("not tried, since each message has its own URL or headers");
            return Ok(());
        }
        let mut answer = self.client.request(self.look(Method::HEAD), Reading::Start).await?;
        // A path that takes only POST says so in one of these ways, often before it looks at the login.
        let post_only = |status| {
            [StatusCode::METHOD_NOT_ALLOWED, StatusCode::NOT_IMPLEMENTED, StatusCode::BAD_REQUEST]
                .contains(&status)
        };
        match answer.status.as_u16() {
            401 | 403 | 407 => return answer.judge(&self.template.secrets).map(drop),
            _ if !self.headers.contains_key(header::AUTHORIZATION) => {
                stages.pass("none is set, and none was asked for")
            }
            200..300 => stages.pass("accepted"),
            _ => stages.pass("not turned down, though the server may check it only on a POST"),
        }
        stages.begin("destination");
        if answer.status == StatusCode::NOT_FOUND {
            // Some frameworks answer 404 to any method that a path lacks, but do answer OPTIONS.
            let options = self.client.request(self.look(Method::OPTIONS), Reading::Start).await?;
            if options
                .headers
                .get(header::ALLOW)
                .is_some_and(|allow| memchr::memmem::find(allow.as_bytes(), b"POST").is_some())
            {
                answer = options;
            }
        }
        if !post_only(answer.status) {
            answer.judge(&self.template.secrets)?;
        }
        let status = answer.status.as_u16();
        stages.pass(if post_only(answer.status) {
            format!("the server answers at this path, but takes no HEAD ({status}); POST was not tried")
        } else {
            format!("the server answers at this path ({status})")
        });
        Ok(())
    }
}

/// A message's headers never replace the transport's, nor change how the request is carried.
fn add_own_headers(headers: &mut HeaderMap, offered: Vec<(String, String)>) {
    use header::{CONNECTION, EXPECT, TE, TRAILER, TRANSFER_ENCODING, UPGRADE};
    let mut own = HeaderMap::new();
    for (name, value) in offered {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            && !headers.contains_key(&name)
            && ![CONNECTION, EXPECT, TE, TRAILER, TRANSFER_ENCODING, UPGRADE].contains(&name)
        {
            _ = own.try_append(name, value);
        }
    }
    headers.extend(own);
}

fn form(payload: &[u8]) -> Result<Vec<u8>, String> {
    let pairs: Vec<(String, String)> =
        pairs(payload)?.into_iter().map(|(name, value)| (name, pair_text(value))).collect();
    serde_urlencoded::to_string(pairs).map(Into::into).map_err(|error| error.to_string())
}

/// Lines in an encoding of their own say so, if they all have the same.
fn shared_content_type(messages: &[Message]) -> Vec<(String, String)> {
    let charset = messages.first().map(charset_of).filter(|charset| *charset != Charset::Utf8);
    let shared = charset.filter(|charset| messages.iter().all(|message| charset_of(message) == *charset));
    shared
        .map(|charset| (CONTENT_TYPE.into(), format!("text/plain; charset={}", charset.name())))
        .into_iter()
        .collect()
}

fn content_type(body: BodyFormat, messages: &[Message]) -> &'static str {
    let all = |kinds: &[Content]| messages.iter().all(|message| kinds.contains(&message.content()));
    match body {
        BodyFormat::Array => "application/json",
        BodyFormat::Single if all(&[Content::Json]) => "application/json",
        BodyFormat::Single if all(&[Content::Fields]) => "application/x-www-form-urlencoded",
        BodyFormat::Lines if all(&[Content::Json, Content::Fields]) => "application/x-ndjson",
        _ if all(&[Content::Json, Content::Text]) => "text/plain; charset=utf-8",
        _ => "application/octet-stream",
    }
}

/// A lone message's id, or a hash of all the ids in the request.
fn idempotency_key(messages: &[Message]) -> MessageId {
    match messages {
        [message] => message.id(),
        _ => MessageId(xxh3_128(
            messages.iter().map(|message| message.id().0.to_le_bytes()).collect::<Vec<_>>().as_flattened(),
        )),
    }
}
