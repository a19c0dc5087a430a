//! The `http` destination.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::Engine as _;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use indexmap::IndexMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use towline_queue::{Content, Message, MessageId};
use towline_settings::{Secret, SettingsError};
use xxhash_rust::xxh3::xxh3_128;

use super::client::Client;
use crate::net::{Address, Endpoint, TlsSettings};
use crate::stages::Stages;
use crate::{Destination, Failure, FailureKind, Home, Link, Mark, lines};

pub(super) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// How long after a request went unanswered a 409 for it means "not now".
const IN_PROGRESS_PATIENCE: Duration = Duration::from_secs(120);

/// POSTs payloads to a URL. Any 2xx confirms them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSettings {
    /// An `http://` or `https://` address. Its query is never printed.
    url: Secret,
    /// In place of the URL's host and port, several to try in order: `a(443),b(443)`.
    connections: Option<String>,
    /// How many payloads a request carries, and how.
    #[serde(default)]
    body: BodyFormat,
    /// The login.
    auth: Option<Auth>,
    /// Headers for every request. Their values are never printed.
    headers: Option<IndexMap<String, Secret>>,
    /// Authorities and a client certificate, for `https://`.
    tls: Option<TlsSettings>,
}

/// What a request's body holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum BodyFormat {
    /// One payload.
    #[default]
    Single,
    /// A batch, with a payload on each line.
    Lines,
    /// A batch of JSON payloads, as a JSON array.
    Array,
}

/// A login.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Auth {
    /// A user name and password.
    Basic {
        /// The user name.
        user: String,
        /// The password.
        password: Secret,
    },
    /// A token.
    Bearer(Secret),
}

/// Gives the headers for a message that goes alone, or says why it cannot go.
type OwnHeaders = Box<dyn Fn(&Message) -> Result<Vec<(String, String)>, String> + Send + Sync>;

/// What every request has in common.
struct Template {
    own_headers: OwnHeaders,
    target: Uri,
    headers: HeaderMap,
    body: BodyFormat,
    secrets: Vec<String>,
    /// When each request that had no answer was sent, by its key.
    unanswered: Mutex<HashMap<MessageId, Instant>>,
}

pub(crate) struct HttpDestination {
    endpoints: Vec<Endpoint>,
    template: Arc<Template>,
}

impl HttpSettings {
    /// For another protocol that runs on HTTP.
    pub(crate) fn for_api(
        url: String,
        auth: Option<Auth>,
        headers: &[(&str, &str)],
        tls: Option<TlsSettings>,
    ) -> Self {
        let headers =
            Some(headers.iter().map(|(name, value)| (name.to_string(), value.to_string().into())).collect());
        Self { url: url.into(), connections: None, body: BodyFormat::Single, auth, headers, tls }
    }

    pub(crate) fn build(&self, _: &Home) -> Result<HttpDestination, SettingsError> {
        self.build_with(Box::new(|message| Ok(message.attributes().headers)))
    }

    pub(crate) fn build_with(&self, own_headers: OwnHeaders) -> Result<HttpDestination, SettingsError> {
        let bad_url = |message: &str| SettingsError::new(message).under("url");
        let url: Uri =
            self.url.reveal().parse().map_err(|error| bad_url(&format!("this is not a URL: {error}")))?;
        let (tls, usual_port) = match (url.scheme_str(), &self.tls) {
            (Some("https"), tls) => {
                (Some(tls.clone().unwrap_or_default().build().map_err(|error| error.under("tls"))?), 443)
            }
            (Some("http"), None) => (None, 80),
            (Some("http"), Some(_)) => return Err(bad_url("`tls` is set, but this is not an https:// URL")),
            _ => return Err(bad_url("the URL must start with http:// or https://")),
        };
        let (authority, host) =
            (url.authority().map_or("", |part| part.as_str()), url.host().unwrap_or_default());
        if authority.contains('@') {
            return Err(
                bad_url("a login does not belong in the URL").help("use `auth: {basic: {user, password}}`")
            );
        }
        let port = if authority == host { usual_port } else { url.port_u16().unwrap_or(0) };
        let addresses = match &self.connections {
            Some(list) => Address::parse_list(list, Some(port))?,
            None => vec![Address::new(host, port).map_err(|error| error.under("url"))?],
        };
        let headers = self.headers()?;
        let (secrets, unanswered) = (self.secrets(&url, &headers), Mutex::default());
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = format!("{}{query}", url.path()).parse().map_err(|_| bad_url("this is not a URL"))?;
        Ok(HttpDestination {
            endpoints: addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect(),
            template: Arc::new(Template {
                own_headers,
                target,
                headers,
                body: self.body,
                secrets,
                unanswered,
            }),
        })
    }

    /// What must not be repeated from a server's answer, longest first.
    fn secrets(&self, url: &Uri, headers: &HeaderMap) -> Vec<String> {
        let login = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let password =
            if let Some(Auth::Basic { password, .. }) = &self.auth { password.reveal() } else { "" };
        let query = url
            .query()
            .unwrap_or_default()
            .split('&')
            .flat_map(|pair| [pair, pair.split_once('=').unwrap_or_default().1]);
        let values = self.headers.iter().flatten().map(|(_, value)| value.reveal());
        let all = query.chain(values).chain([password, login.unwrap_or_default().1]);
        // Starring out the likes of `1` would only garble the answer.
        let mut secrets: Vec<String> = all.filter(|secret| secret.len() >= 4).map(Into::into).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    fn headers(&self) -> Result<HeaderMap, SettingsError> {
        let value = |text: &str| {
            HeaderValue::from_str(text)
                .map_err(|_| SettingsError::new("a header cannot hold a control character"))
        };
        let mut headers = HeaderMap::new();
        headers.insert(
            header::USER_AGENT,
            HeaderValue::from_static(concat!("towline/", env!("CARGO_PKG_VERSION"))),
        );
        for (name, text) in self.headers.iter().flatten() {
            let located = |error: SettingsError| error.under(name).under("headers");
            let parsed = HeaderName::try_from(name)
                .map_err(|_| located(SettingsError::new("this is not a header name")))?;
            if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, IDEMPOTENCY_KEY].contains(&parsed) {
                return Err(located(SettingsError::new("Towline sets this header itself")));
            }
            headers.insert(parsed, value(text.reveal()).map_err(located)?);
        }
        let login = match &self.auth {
            Some(Auth::Basic { user, password }) => {
                format!(
                    "Basic {}",
                    base64::prelude::BASE64_STANDARD.encode(format!("{user}:{}", password.reveal()))
                )
            }
            Some(Auth::Bearer(token)) => format!("Bearer {}", token.reveal()),
            None => return Ok(headers),
        };
        headers.insert(header::AUTHORIZATION, value(&login).map_err(|error| error.under("auth"))?);
        Ok(headers)
    }
}

#[async_trait]
impl Destination for HttpDestination {
    fn addresses(&self) -> Vec<String> {
        let show = |Endpoint { address, tls }: &Endpoint| {
            format!("http{}://{address}{}", if tls.is_some() { "s" } else { "" }, self.template.target.path())
        };
        self.endpoints.iter().map(show).collect()
    }

    fn takes_one_at_a_time(&self) -> bool {
        self.template.body == BodyFormat::Single
    }

    fn needs_json(&self) -> bool {
        self.template.body == BodyFormat::Array
    }

    fn check_payload(&self, payload: &[u8]) -> Result<(), &'static str> {
        match self.template.body {
            BodyFormat::Single => Ok(()),
            BodyFormat::Lines => lines::check(payload),
            BodyFormat::Array => match serde_json::from_slice::<IgnoredAny>(payload) {
                Ok(_) => Ok(()),
                Err(_) => Err("the payload is not JSON, and the transport sends a JSON array"),
            },
        }
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let endpoint = self.endpoints[address].clone();
        let address = endpoint.address.to_string();
        let host =
            address.strip_suffix(if endpoint.tls.is_some() { ":443" } else { ":80" }).unwrap_or(&address);
        let mut headers = self.template.headers.clone();
        if let Ok(host) = HeaderValue::from_str(host) {
            headers.entry(header::HOST).or_insert(host);
        }
        let client = Client::connect(endpoint, stages).await?;
        Ok(Box::new(HttpLink { client, headers, template: self.template.clone() }))
    }
}

struct HttpLink {
    client: Client,
    headers: HeaderMap,
    template: Arc<Template>,
}

impl HttpLink {
    fn request(&self, method: Method, body: Vec<u8>) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = method;
        *request.uri_mut() = self.template.target.clone();
        *request.headers_mut() = self.headers.clone();
        request
    }
}

#[async_trait]
impl Link for HttpLink {
    async fn send(&mut self, messages: &[Message], _: &Mark) -> Result<String, Failure> {
        let payloads = || messages.iter().map(Message::payload).collect::<Vec<_>>();
        let body = match self.template.body {
            BodyFormat::Single => payloads().concat(),
            BodyFormat::Lines => lines::join(messages),
            BodyFormat::Array => [b"[", &payloads().join(&b',')[..], b"]"].concat(),
        };
        let length = body.len();
        let mut request = self.request(Method::POST, body);
        let headers = request.headers_mut();
        headers.insert(header::CONTENT_LENGTH, length.into());
        if let (BodyFormat::Single, [message]) = (self.template.body, messages) {
            let own = (self.template.own_headers)(message)
                .map_err(|problem| Failure::new(FailureKind::Refused, problem))?;
            add_own_headers(headers, own);
        }
        headers
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(content_type(self.template.body, messages)));
        let key = idempotency_key(messages);
        headers.extend(HeaderValue::from_bytes(&key.hex()).map(|key| (IDEMPOTENCY_KEY, key)));

        let Template { unanswered, secrets, .. } = &*self.template;
        let doubted_since = {
            let mut unanswered = unanswered.lock();
            unanswered.retain(|_, sent| sent.elapsed() < IN_PROGRESS_PATIENCE);
            unanswered.insert(key, Instant::now())
        };
        let answer = self.client.request(request).await?;
        unanswered.lock().remove(&key);
        match (answer.judge(secrets), doubted_since) {
            // This is how a server says that it is still at work on the same key.
            (Err(failure), Some(sent)) if answer.status == StatusCode::CONFLICT => {
                unanswered.lock().insert(key, sent);
                Err(Failure { kind: FailureKind::NotNow, ..failure })
            }
            (result, _) => result,
        }
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        stages.begin("login");
        let mut answer = self.client.request(self.request(Method::HEAD, Vec::new())).await?;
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
            let options = self.client.request(self.request(Method::OPTIONS, Vec::new())).await?;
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
        stages.pass(format!(
            "the server answers at this path (HTTP {} with no message)",
            answer.status.as_u16()
        ));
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

fn content_type(body: BodyFormat, messages: &[Message]) -> &'static str {
    let all = |kinds: &[Content]| messages.iter().all(|message| kinds.contains(&message.content()));
    match body {
        BodyFormat::Array => "application/json",
        BodyFormat::Single if all(&[Content::Json]) => "application/json",
        BodyFormat::Lines if all(&[Content::Json]) => "application/x-ndjson",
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
