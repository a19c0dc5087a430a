//! SAP's guard against forged requests: a GET fetches a token, which is good only beside the cookies that came with it.

use cookie::Cookie;
use cookie::time::{Duration, OffsetDateTime};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{StatusCode, Uri};
use indexmap::IndexMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::pattern::{Pattern, check_no_placeholder};
use towline_settings::SettingsError;

use super::answer::Answer;
use super::shared::Shared;

pub(super) const CSRF_TOKEN: HeaderName = HeaderName::from_static("x-csrf-token");

/// A server cannot make us keep more cookies than this.
const MAX_COOKIES: usize = 50;

/// Fetches an `X-CSRF-Token` and sends it, with the server's cookies, as SAP's OData services need.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsrfSettings {
    /// The path and query to fetch it from, such as the service's root. Without this, those of `url`.
    path: Option<String>,
}

impl CsrfSettings {
    /// `own` is the path and query of the client's URL.
    pub(super) fn build(&self, own: &Pattern) -> Result<Csrf, SettingsError> {
        let path = match &self.path {
            Some(path) => check_no_placeholder("path", path).map(|()| path.clone())?,
            None if own.is_fixed() => own.example(),
            None => return Err(SettingsError::new("`url` has placeholders, so this needs a `path`")),
        };
        let uri = path.parse().ok().filter(|_| path.starts_with('/'));
        let uri =
            uri.ok_or_else(|| SettingsError::new("this is a path, which starts with `/`").under("path"))?;
        Ok(Csrf { uri, token: Shared::default(), cookies: Mutex::default() })
    }
}

pub(super) struct Csrf {
    pub uri: Uri,
    pub token: Shared<HeaderValue>,
    /// Only one server is ever spoken to, so cookies are kept by name alone.
    pub cookies: Mutex<IndexMap<String, String>>,
}

impl Csrf {
    /// Whether an answer asks for a new token.
    pub fn is_required(answer: &Answer) -> bool {
        let says_so = answer
            .headers
            .get(CSRF_TOKEN)
            .is_some_and(|said| said.as_bytes().eq_ignore_ascii_case(b"required"));
        answer.status == StatusCode::FORBIDDEN && says_so
    }

    pub fn keep_cookies(&self, answer: &Answer) {
        let mut kept = self.cookies.lock();
        let set = answer.headers.get_all(header::SET_COOKIE).into_iter();
        for cookie in set.filter_map(|value| Cookie::parse(value.to_str().ok()?).ok()) {
            let left =
                cookie.max_age().or_else(|| Some(cookie.expires_datetime()? - OffsetDateTime::now_utc()));
            if left.is_some_and(|left| left <= Duration::ZERO) {
                kept.shift_remove(cookie.name());
            } else if kept.len() < MAX_COOKIES || kept.contains_key(cookie.name()) {
                kept.insert(cookie.name().into(), cookie.value().into());
            }
        }
    }

    /// Adds the cookies to any that `headers` has.
    pub fn add_cookies(&self, headers: &mut HeaderMap) {
        let own = headers.get(header::COOKIE).and_then(|own| own.to_str().ok()).map(String::from);
        let kept = self.cookies.lock();
        let all =
            Vec::from_iter(own.into_iter().chain(kept.iter().map(|(name, value)| format!("{name}={value}"))));
        if let Ok(value) = HeaderValue::try_from(all.join("; "))
            && !kept.is_empty()
        {
            headers.insert(header::COOKIE, value);
        }
    }
}
