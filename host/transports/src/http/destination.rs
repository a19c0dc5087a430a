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
use towline_queue::Content;
use towline_settings::{Secret, SettingsError};

use super::client::Client;
use super::link::{HttpLink, OwnHeaders, Template};
use crate::net::{Address, Endpoint, TlsSettings};
use crate::pattern::{Pattern, Place};
use crate::stages::Stages;
use crate::{Destination, Failure, Home, Link, lines};

pub(super) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// POSTs payloads to a URL. Any 2xx confirms them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSettings {
    /// An `http://` or `https://` address. Its path and query can have placeholders. Its query is never printed.
    url: Secret,
    /// In place of the URL's host and port, several to try in order: `a(443),b(443)`.
    connections: Option<String>,
    /// How many payloads a request carries, and how.
    #[serde(default)]
    body: BodyFormat,
    /// The login.
    auth: Option<Auth>,
    /// Lets that login cross the network over `http://`.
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
        url: String,
        auth: Option<Auth>,
        headers: &[(&str, &str)],
        tls: Option<TlsSettings>,
    ) -> Self {
        let headers =
            Some(headers.iter().map(|(name, value)| (name.to_string(), value.to_string().into())).collect());
        Self {
            url: url.into(),
            connections: None,
            body: BodyFormat::Single,
            auth,
            password_in_clear: false,
            headers,
            tls,
        }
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
        if self.auth.is_some()
            && tls.is_none()
            && !self.password_in_clear
            && !addresses.iter().all(Address::is_loopback)
        {
            let error = bad_url("the login could cross the network in the clear");
            return Err(error.help(
                "use https://, or with `http` set `password_in_clear: true` if the server has no TLS",
            ));
        }
        let headers = self.headers()?;
        let (secrets, unanswered) = (self.secrets(&url, &headers), Mutex::default());
        let after_scheme = self.url.reveal().split_once("://").unwrap_or_default().1;
        let rest = after_scheme
            .strip_prefix(authority)
            .ok_or_else(|| bad_url("only the path and the query can have placeholders"))?;
        let rest = format!(
            "{}{}",
            if rest.starts_with('/') { "" } else { "/" },
            rest.split('#').next().unwrap_or_default()
        );
        let (path, target) =
            (rest.split('?').next().unwrap_or_default().to_owned(), Pattern::new(&rest, Place::Url)?);
        let path_varies = target.example().split('?').next() != Some(&path);
        let varying = self.varying_headers()?;
        if self.body != BodyFormat::Single && !(target.is_fixed() && varying.is_empty()) {
            return Err(SettingsError::new(
                "placeholders need `body: single`, since each message has its own values",
            )
            .under("body"));
        }
        Ok(HttpDestination {
            endpoints: addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect(),
            path,
            template: Arc::new(Template {
                own_headers,
                refusal_words,
                target,
                path_varies,
                varying,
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
