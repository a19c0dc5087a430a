//! Checks a client's URL, login and headers.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Uri};
use indexmap::IndexMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::Failure;
use towline_connector::pattern::{Pattern, Place};
use towline_outcomes::OutcomeSettings;
use towline_settings::{Secret, SettingsError};

use super::proxy::Proxy;
use super::secrets::{PathAndQuery, header_has_key};
use super::shared::Shared;
use super::template::{IDEMPOTENCY_KEY, Template};
use super::{Client, Compression, CsrfSettings, OAuth2Settings, TokenRoute, Tokens};
use crate::{Address, Exposure, Server, TlsSettings};

const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));

/// A connector's settings for HTTP. Errors point at the keys of the same names.
pub struct ClientSettings<'a> {
    /// An `http://` or `https://` address, whose path and query can have placeholders.
    pub url: &'a Secret,
    /// The key of that setting, for errors.
    pub url_key: &'static str,
    /// The requests' method.
    pub method: &'a str,
    /// Hosts and ports to try in place of the URL's.
    pub connections: Option<&'a str>,
    /// The login.
    pub auth: Option<&'a Auth>,
    /// Lets the login, or a key in the URL or a header, cross the network over `http://`.
    pub password_in_clear: bool,
    /// Headers for every request, whose values can have placeholders.
    pub headers: Option<&'a IndexMap<String, Secret>>,
    /// Authorities and a client certificate.
    pub tls: Option<&'a TlsSettings>,
    /// An HTTP proxy.
    pub proxy: Option<&'a Secret>,
    /// Turns on SAP's CSRF token.
    pub csrf: Option<&'a CsrfSettings>,
    /// How bodies are compressed.
    pub compression: Compression,
    /// Conditions that say what an answer means.
    pub outcomes: Option<&'a OutcomeSettings>,
    /// How long a request may take, with any token that it must fetch first.
    pub time_limit: Duration,
    /// Sorts a failure anew by the answer's body, for a server with codes of its own.
    pub explain: fn(Failure, &[u8]) -> Failure,
}

/// A login.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Auth {
    /// A user name and password.
    Basic {
        /// The user name.
        user: String,
        /// The password.
        password: Secret,
    },
    /// A token.
    Bearer(Secret),
    /// Tokens from an OAuth2 server, for a client's id and secret.
    Oauth2(Box<OAuth2Settings>),
}

impl Auth {
    /// The `Authorization` header, if it never changes.
    fn header(&self) -> Result<Option<HeaderValue>, SettingsError> {
        let header = match self {
            Self::Oauth2(_) => return Ok(None),
            Self::Basic { user, .. } if user.contains(':') => {
                Err(SettingsError::new("a basic login's user cannot have a `:`"))
            }
            Self::Basic { user, password } => {
                let credentials = BASE64_STANDARD.encode(format!("{user}:{}", password.reveal()));
                header_value(&format!("Basic {credentials}"))
            }
            Self::Bearer(token) if token.substituted().is_empty() && token.reveal().contains("{{") => {
                Err(SettingsError::new("a login takes no placeholders")
                    .help("an `Authorization` header in `headers` does"))
            }
            Self::Bearer(token) => header_value(&format!("Bearer {}", token.reveal())),
        };
        header.map(Some)
    }
}

impl<'a> ClientSettings<'a> {
    /// The settings to POST to a URL, with nothing else.
    pub fn new(url: &'a Secret) -> Self {
        Self {
            url,
            url_key: "url",
            method: "POST",
            connections: None,
            auth: None,
            password_in_clear: false,
            headers: None,
            tls: None,
            proxy: None,
            csrf: None,
            compression: Compression::None,
            outcomes: None,
            time_limit: Duration::from_secs(10),
            explain: |failure, _| failure,
        }
    }

    /// Checks the settings, and reads the files that they name.
    pub fn build(&self) -> Result<Client, SettingsError> {
        let pattern =
            Pattern::new(self.url.reveal(), Place::Url).map_err(|error| error.under(self.url_key))?;
        let example: Uri = pattern
            .example()
            .parse()
            .map_err(|error| self.bad_url(&format!("this is not a URL: {error}")))?;
        let server = self.server(&example)?;
        let proxy = self.proxy.map_or(Ok(None), |proxy| Proxy::parse(proxy, self.password_in_clear));
        let proxy = proxy.map_err(|error| error.under("proxy"))?;
        let mut exposure = server.exposure();
        exposure.is_loopback &= proxy.as_ref().is_none_or(|proxy| proxy.endpoint.address.is_loopback());
        let headers = self.fixed_headers()?;

        let text = self.url.reveal();
        let rest = text.split_once("://").unwrap_or_default().1.strip_prefix(authority(&example));
        let rest = rest.ok_or_else(|| self.bad_url("only the path and the query can have placeholders"))?;
        if rest.contains('#') {
            return Err(self
                .bad_url("what follows a `#` is never sent")
                .help("write `%23` for that character"));
        }
        let parts = PathAndQuery::new(self.url, text.len() - rest.len());
        self.check_keys(&parts, exposure)?;

        let rest = format!("{}{rest}", if rest.starts_with('/') { "" } else { "/" });
        let path_and_query = Pattern::new(&rest, Place::Url)?;
        let csrf = self.csrf.map(|csrf| csrf.build(&path_and_query)).transpose();
        let outcomes = self.outcomes.map(|outcomes| outcomes.build(true)).transpose();
        let has_password =
            matches!(self.auth, Some(Auth::Basic { .. })) || proxy.iter().any(|proxy| proxy.login.is_some());
        let template = Template {
            method: self.method()?,
            path_varies: path_and_query.example().split('?').next() != rest.split('?').next(),
            path_and_query,
            varying_headers: self.varying_headers()?,
            explain: self.explain,
            outcomes: outcomes.map_err(|error| error.under("outcomes"))?,
            compression: self.compression,
            tokens: self.tokens(&example).map_err(|error| error.under("oauth2").under("auth"))?,
            csrf: csrf.map_err(|error| error.under("csrf"))?,
            password_accepted: has_password.then(Shared::default),
            secrets: self.secrets(&parts, &headers, proxy.as_ref()),
            headers,
            unanswered: Mutex::default(),
        };
        Ok(Client { server, proxy, exposure, shown_path: parts.shown_path(), template: Arc::new(template) })
    }

    fn method(&self) -> Result<Method, SettingsError> {
        let method = self.method.to_uppercase().parse().ok().filter(|method| method != Method::CONNECT);
        method.ok_or_else(|| SettingsError::new("this is not a method, such as PUT or PATCH").under("method"))
    }

    fn tokens(&self, url: &Uri) -> Result<Option<Box<Tokens>>, SettingsError> {
        let Some(Auth::Oauth2(settings)) = self.auth else { return Ok(None) };
        let is_same_server =
            settings.token_url.reveal().parse::<Uri>().is_ok_and(|own| authority(&own) == authority(url));
        let route = TokenRoute {
            tls: self.tls.map(|tls| if is_same_server { tls.clone() } else { tls.for_another_server() }),
            proxy: self.proxy,
            password_in_clear: self.password_in_clear,
            time_limit: self.time_limit / 2,
        };
        Ok(Some(Box::new(settings.build(route)?)))
    }

    fn headers(&self) -> impl Iterator<Item = (&String, &Secret)> {
        self.headers.into_iter().flatten()
    }

    fn bad_url(&self, message: &str) -> SettingsError {
        SettingsError::new(message).under(self.url_key)
    }

    fn server(&self, url: &Uri) -> Result<Server, SettingsError> {
        let tls = match (url.scheme_str(), self.tls) {
            (Some("https"), tls) => Some(tls.cloned().unwrap_or_default()),
            (Some("http"), None) => None,
            (Some("http"), Some(_)) => {
                return Err(self.bad_url("`tls` is set, but this is not an https:// URL"));
            }
            _ => return Err(self.bad_url("the URL must start with http:// or https://")),
        };
        if authority(url).contains('@') {
            let error = self.bad_url("a login does not belong in the URL");
            return Err(error.help("give it as `user` and `password`, which `http` has under `auth.basic`"));
        }
        let host = url.host().unwrap_or_default();
        let usual_port = if tls.is_some() { 443 } else { 80 };
        let port = if authority(url) == host { usual_port } else { url.port_u16().unwrap_or(0) };
        let addresses = match self.connections {
            Some(list) => Address::parse_list(list, Some(port))?,
            None => vec![Address::new(host, port).map_err(|error| error.under(self.url_key))?],
        };
        Server::new(addresses, tls.as_ref())
    }

    /// Refuses to send the login, or anything that looks like a key, in the clear.
    fn check_keys(&self, url: &PathAndQuery, exposure: Exposure) -> Result<(), SettingsError> {
        let help =
            "use https://, or set `password_in_clear: true` if the server has no TLS or this is no secret";
        let check = |what| exposure.check_secret(what, self.password_in_clear, help);
        if self.auth.is_some() {
            check("the login").map_err(|error| error.under(self.url_key))?;
        }
        if url.has_key() {
            check("a key in the URL").map_err(|error| error.under(self.url_key))?;
        }
        if let Some((name, _)) = self.headers().find(|(name, value)| header_has_key(name, value)) {
            check("a key in this header").map_err(|error| error.under(name).under("headers"))?;
        }
        Ok(())
    }

    /// The texts that must not be repeated from a server's answer.
    fn secrets(&self, url: &PathAndQuery, headers: &HeaderMap, proxy: Option<&Proxy>) -> Vec<String> {
        let mut secrets = url.hidden();
        secrets.extend(proxy.into_iter().flat_map(|proxy| proxy.secrets.clone()));
        let login = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        secrets.extend(login.map(|(_, credentials)| credentials.into()));
        if let Some(Auth::Basic { password, .. }) = self.auth {
            secrets.push(password.reveal().into());
        }
        secrets.extend(self.headers().map(|(_, value)| value.reveal().into()));
        secrets
    }

    fn varying_headers(&self) -> Result<Vec<(HeaderName, Pattern)>, SettingsError> {
        let mut varying = Vec::new();
        for (name, text) in self.headers() {
            let pattern = Pattern::new(text.reveal(), Place::Header)
                .map_err(|error| error.under(name).under("headers"))?;
            if let Ok(name) = HeaderName::try_from(name)
                && !pattern.is_fixed()
            {
                varying.push((name, pattern));
            }
        }
        Ok(varying)
    }

    fn fixed_headers(&self) -> Result<HeaderMap, SettingsError> {
        let mut headers = HeaderMap::new();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        for (name, value) in self.headers() {
            self.add_header(&mut headers, name, value).map_err(|error| error.under(name).under("headers"))?;
        }
        if let Some(auth) = self.auth {
            let login = auth.header().map_err(|error| error.under("auth"))?;
            headers.extend(login.map(|login| (header::AUTHORIZATION, login)));
        }
        Ok(headers)
    }

    fn add_header(&self, headers: &mut HeaderMap, name: &str, value: &Secret) -> Result<(), SettingsError> {
        let name = HeaderName::try_from(name).map_err(|_| SettingsError::new("this is not a header name"))?;
        let problem = if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, IDEMPOTENCY_KEY].contains(&name)
        {
            "Towline sets this header itself"
        } else if name == header::AUTHORIZATION && self.auth.is_some() {
            "`auth` sets this header; give only one of them"
        } else if name == header::CONTENT_ENCODING && self.compression != Compression::None {
            "`compression` sets this header; give only one of them"
        } else if name != header::USER_AGENT && headers.contains_key(&name) {
            "this header is given twice, and case does not matter"
        } else {
            headers.insert(name, header_value(value.reveal())?);
            return Ok(());
        };
        Err(SettingsError::new(problem))
    }
}

fn authority(url: &Uri) -> &str {
    url.authority().map_or("", |authority| authority.as_str())
}

fn header_value(text: &str) -> Result<HeaderValue, SettingsError> {
    HeaderValue::from_str(text).map_err(|_| SettingsError::new("a header cannot hold a control character"))
}
