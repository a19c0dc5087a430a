//! The `http` destination.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine as _;
use hyper::Uri;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use towline_charset::Charset;
use towline_settings::{Secret, SettingsError};
use towline_store::Content;

use super::client::Client;
use super::link::{HttpLink, OwnHeaders, Template};
use super::secrets::{Target, for_masking, header_has_key};
use crate::net::{Address, Endpoint, TlsSettings};
use crate::pattern::{Pattern, Place};
use crate::stages::Stages;
use crate::{Destination, Failure, Home, Link, lines};

pub(super) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// POSTs payloads to a URL. Any 2xx but 207 confirms them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSettings {
    /// An `http://` or `https://` address. Its path and query can have placeholders. Its query is never printed, nor what a variable or a file puts in its path.
    url: Secret,
    /// In place of the URL's host and port, several to try in order: `a(443),b(443)`.
    connections: Option<String>,
    /// How many payloads a request carries, and how.
    #[serde(default)]
    body: BodyFormat,
    /// The login.
    auth: Option<Auth>,
    /// Lets that login, or a key in the URL or a header, cross the network over `http://`.
    #[serde(default)]
    password_in_clear: bool,
    /// Headers for every request. Their values can have placeholders, and are never printed.
    headers: Option<IndexMap<String, Secret>>,
    /// Authorities and a client certificate, for `https://`.
    tls: Option<TlsSettings>,
}

/// What a request's body holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum BodyFormat {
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

pub(crate) struct HttpDestination {
    endpoints: Vec<Endpoint>,
    path: String,
    template: Arc<Template>,
}

impl HttpSettings {
    /// For another protocol that runs on HTTP.
    pub(crate) fn for_api(
        url: Secret,
        auth: Option<Auth>,
        password_in_clear: bool,
        headers: &[(&str, &str)],
        tls: Option<TlsSettings>,
    ) -> Self {
        let headers =
            Some(headers.iter().map(|(name, value)| (name.to_string(), value.to_string().into())).collect());
        Self { url, connections: None, body: BodyFormat::Single, auth, password_in_clear, headers, tls }
    }

    pub(crate) fn build(&self, _: &Home) -> Result<HttpDestination, SettingsError> {
        self.build_with(Box::new(|message| Ok(message.attributes().headers)), &[])
    }

    pub(crate) fn build_with(
        &self,
        own_headers: OwnHeaders,
        refusal_words: &'static [&'static str],
    ) -> Result<HttpDestination, SettingsError> {
        let bad_url = |message: &str| SettingsError::new(message).under("url");
        let example =
            Pattern::new(self.url.reveal(), Place::Url).map_err(|error| error.under("url"))?.example();
        let url: Uri = example.parse().map_err(|error| bad_url(&format!("this is not a URL: {error}")))?;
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
        let text = self.url.reveal();
        let rest = text.split_once("://").unwrap_or_default().1.strip_prefix(authority);
        let rest = rest.ok_or_else(|| bad_url("only the path and the query can have placeholders"))?;
        if rest.contains('#') {
            return Err(bad_url("what follows a `#` is never sent").help("write `%23` for that character"));
        }
        let parts = Target::new(&self.url, text.len() - rest.len());
        if tls.is_none() && !self.password_in_clear && !addresses.iter().all(Address::is_loopback) {
            self.check_has_no_key(&parts)?;
        }
        let rest = format!("{}{rest}", if rest.starts_with('/') { "" } else { "/" });
        let target = Pattern::new(&rest, Place::Url)?;
        let path_varies = target.example().split('?').next() != rest.split('?').next();
        let varying = self.varying_headers()?;
        if self.body != BodyFormat::Single && !(target.is_fixed() && varying.is_empty()) {
            return Err(SettingsError::new(
                "placeholders need `body: single`, since each message has its own values",
            )
            .under("body"));
        }
        Ok(HttpDestination {
            endpoints: addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect(),
            path: parts.shown_path(),
            template: Arc::new(Template {
                own_headers,
                refusal_words,
                target,
                path_varies,
                varying,
                secrets: self.secrets(&parts, &headers),
                headers,
                body: self.body,
                unanswered: Mutex::default(),
            }),
        })
    }

    /// For a request that others on the network could read.
    fn check_has_no_key(&self, url: &Target) -> Result<(), SettingsError> {
        let in_clear = |what: &str| {
            SettingsError::new(format!("{what} could cross the network in the clear"))
                .help("use https://, or set `password_in_clear: true` if the server has no TLS or this is no secret")
        };
        if self.auth.is_some() {
            return Err(in_clear("the login").under("url"));
        } else if url.has_key() {
            return Err(in_clear("a key in the URL").under("url"));
        }
        match self.headers.iter().flatten().find(|(name, value)| header_has_key(name, value)) {
            Some((name, _)) => Err(in_clear("a key in this header").under(name).under("headers")),
            None => Ok(()),
        }
    }

    /// What must not be repeated from a server's answer.
    fn secrets(&self, url: &Target, headers: &HeaderMap) -> Vec<String> {
        let mut secrets = url.hidden();
        let login = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        secrets.extend(login.map(|(_, credentials)| credentials.into()));
        if let Some(Auth::Basic { password, .. }) = &self.auth {
            secrets.push(password.reveal().into());
        }
        secrets.extend(self.headers.iter().flatten().map(|(_, value)| value.reveal().into()));
        for_masking(secrets)
    }

    fn varying_headers(&self) -> Result<Vec<(HeaderName, Pattern)>, SettingsError> {
        let mut varying = Vec::new();
        for (name, text) in self.headers.iter().flatten() {
            let pattern = Pattern::new(text.reveal(), Place::Header)
                .map_err(|error| error.under(name).under("headers"))?;
            varying
                .extend(HeaderName::try_from(name).ok().filter(|_| !pattern.is_fixed()).zip(Some(pattern)));
        }
        Ok(varying)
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
            if parsed == header::AUTHORIZATION && self.auth.is_some() {
                return Err(located(SettingsError::new("`auth` sets this header; give only one of them")));
            } else if parsed != header::USER_AGENT && headers.contains_key(&parsed) {
                return Err(located(SettingsError::new(
                    "this header is given twice, and case does not matter",
                )));
            }
            headers.insert(parsed, value(text.reveal()).map_err(located)?);
        }
        let login = match &self.auth {
            Some(Auth::Basic { user, .. }) if user.contains(':') => {
                return Err(SettingsError::new("a basic login's user cannot have a `:`").under("auth"));
            }
            Some(Auth::Bearer(token)) if token.substituted().is_empty() && token.reveal().contains("{{") => {
                let error = SettingsError::new("a login takes no placeholders");
                return Err(error.help("an `Authorization` header in `headers` does").under("auth"));
            }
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
            format!("http{}://{address}{}", if tls.is_some() { "s" } else { "" }, self.path)
        };
        self.endpoints.iter().map(show).collect()
    }

    fn takes_one_at_a_time(&self) -> bool {
        self.template.body == BodyFormat::Single
    }

    fn needs_json(&self) -> bool {
        self.template.body == BodyFormat::Array
    }

    fn takes_pairs(&self) -> bool {
        true
    }

    fn placeholders(&self) -> Vec<&str> {
        let patterns = [&self.template.target]
            .into_iter()
            .chain(self.template.varying.iter().map(|(_, pattern)| pattern));
        patterns.flat_map(Pattern::placeholders).collect()
    }

    fn check_replies(&self) -> Result<(), &'static str> {
        if self.template.body == BodyFormat::Single { Ok(()) } else { Err("it needs `body: single`") }
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), String> {
        if self.template.is_fixed() {
            Ok(())
        } else {
            self.template.address(headers, &mut HeaderMap::new()).map(drop)
        }
    }

    fn check_payload(&self, payload: &[u8], charset: Charset) -> Result<(), &'static str> {
        match self.template.body {
            BodyFormat::Single => Ok(()),
            BodyFormat::Lines => lines::check(payload, charset),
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
