//! Checks a client's URL, login and headers.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::pattern::{Pattern, Place};
use towline_settings::{Secret, SettingsError};

use super::Client;
use super::secrets::{PathAndQuery, for_masking, header_has_key};
use super::template::{IDEMPOTENCY_KEY, Template};
use crate::{Address, Exposure, Server, TlsSettings};

const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));

/// A connector's settings for HTTP. Errors point at the keys of the same names.
pub struct ClientSettings<'a> {
    /// An `http://` or `https://` address, whose path and query can have placeholders.
    pub url: &'a Secret,
    /// Hosts and ports to try in place of the URL's.
    pub connections: Option<&'a str>,
    /// The login.
    pub auth: Option<&'a Auth>,
    /// Lets the login, or a key in the URL or a header, cross the network over `http://`.
    pub password_in_clear: bool,
    /// Headers for every request, whose values can have placeholders.
    pub headers: &'a IndexMap<String, Secret>,
    /// Authorities and a client certificate.
    pub tls: Option<&'a TlsSettings>,
    /// A failure of any status refuses the message if its body has one of these words.
    pub refusal_words: &'static [&'static str],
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
}

impl Auth {
    fn header(&self) -> Result<HeaderValue, SettingsError> {
        match self {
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
        }
    }
}

impl ClientSettings<'_> {
    /// Checks the settings, and reads the files that they name.
    pub fn build(&self) -> Result<Client, SettingsError> {
        let pattern = Pattern::new(self.url.reveal(), Place::Url).map_err(|error| error.under("url"))?;
        let example: Uri =
            pattern.example().parse().map_err(|error| bad_url(&format!("this is not a URL: {error}")))?;
        let server = self.server(&example)?;
        let headers = self.fixed_headers()?;

        let text = self.url.reveal();
        let rest = text.split_once("://").unwrap_or_default().1.strip_prefix(authority(&example));
        let rest = rest.ok_or_else(|| bad_url("only the path and the query can have placeholders"))?;
        if rest.contains('#') {
            return Err(bad_url("what follows a `#` is never sent").help("write `%23` for that character"));
        }
        let parts = PathAndQuery::new(self.url, text.len() - rest.len());
        self.check_keys(&parts, server.exposure())?;

        let rest = format!("{}{rest}", if rest.starts_with('/') { "" } else { "/" });
        let path_and_query = Pattern::new(&rest, Place::Url)?;
        let template = Template {
            path_varies: path_and_query.example().split('?').next() != rest.split('?').next(),
            path_and_query,
            varying_headers: self.varying_headers()?,
            refusal_words: self.refusal_words,
            secrets: self.secrets(&parts, &headers),
            headers,
            unanswered: Mutex::default(),
        };
        Ok(Client { server, shown_path: parts.shown_path(), template: Arc::new(template) })
    }

    fn server(&self, url: &Uri) -> Result<Server, SettingsError> {
        let tls = match (url.scheme_str(), self.tls) {
            (Some("https"), tls) => Some(tls.cloned().unwrap_or_default()),
            (Some("http"), None) => None,
            (Some("http"), Some(_)) => return Err(bad_url("`tls` is set, but this is not an https:// URL")),
            _ => return Err(bad_url("the URL must start with http:// or https://")),
        };
        if authority(url).contains('@') {
            let error = bad_url("a login does not belong in the URL");
            return Err(error.help("use `auth: {basic: {user, password}}`"));
        }
        let host = url.host().unwrap_or_default();
        let usual_port = if tls.is_some() { 443 } else { 80 };
        let port = if authority(url) == host { usual_port } else { url.port_u16().unwrap_or(0) };
        let addresses = match self.connections {
            Some(list) => Address::parse_list(list, Some(port))?,
            None => vec![Address::new(host, port).map_err(|error| error.under("url"))?],
        };
        Server::new(addresses, tls.as_ref())
    }

    /// Refuses to send the login, or anything that looks like a key, in the clear.
    fn check_keys(&self, url: &PathAndQuery, exposure: Exposure) -> Result<(), SettingsError> {
        let help =
            "use https://, or set `password_in_clear: true` if the server has no TLS or this is no secret";
        let check = |what| exposure.check_secret(what, self.password_in_clear, help);
        if self.auth.is_some() {
            check("the login").map_err(|error| error.under("url"))?;
        }
        if url.has_key() {
            check("a key in the URL").map_err(|error| error.under("url"))?;
        }
        if let Some((name, _)) = self.headers.iter().find(|(name, value)| header_has_key(name, value)) {
            check("a key in this header").map_err(|error| error.under(name).under("headers"))?;
        }
        Ok(())
    }

    /// The texts that must not be repeated from a server's answer.
    fn secrets(&self, url: &PathAndQuery, headers: &HeaderMap) -> Vec<String> {
        let mut secrets = url.hidden();
        let login = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        secrets.extend(login.map(|(_, credentials)| credentials.into()));
        if let Some(Auth::Basic { password, .. }) = self.auth {
            secrets.push(password.reveal().into());
        }
        secrets.extend(self.headers.values().map(|value| value.reveal().into()));
        for_masking(secrets)
    }

    fn varying_headers(&self) -> Result<Vec<(HeaderName, Pattern)>, SettingsError> {
        let mut varying = Vec::new();
        for (name, text) in self.headers {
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
        for (name, value) in self.headers {
            self.add_header(&mut headers, name, value).map_err(|error| error.under(name).under("headers"))?;
        }
        if let Some(auth) = self.auth {
            headers.insert(header::AUTHORIZATION, auth.header().map_err(|error| error.under("auth"))?);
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

fn bad_url(message: &str) -> SettingsError {
    SettingsError::new(message).under("url")
}

fn header_value(text: &str) -> Result<HeaderValue, SettingsError> {
    HeaderValue::from_str(text).map_err(|_| SettingsError::new("a header cannot hold a control character"))
}
