//! What maps and plugins learn of a request. Nothing that may be a login is among it.

use hyper::header::{HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use serde_json::Value;
use towline_connector::named_values;
use towline_net::Peer;

/// A header or a parameter whose name has one of these words may be a login.
const LOGIN_WORDS: [&str; 8] = ["auth", "cookie", "cred", "key", "pass", "secret", "session", "token"];
/// Metadata has more than the `X-` headers, and so leaves out names with these words too.
const FURTHER_LOGIN_WORDS: [&str; 4] = ["bearer", "jwt", "pwd", "signature"];

fn has_any(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.contains(word))
}

/// Whether a name in lower case can be in the metadata.
fn is_harmless(name: &str) -> bool {
    name == "idempotency-key" || !(has_any(name, &LOGIN_WORDS) || has_any(name, &FURTHER_LOGIN_WORDS))
}

/// The content type and the `X-` headers, but for any that look like a login.
pub(super) fn headers_for_plugins(headers: &HeaderMap) -> Vec<(String, String)> {
    let is_shown =
        |name: &str| name == "content-type" || (name.starts_with("x-") && !has_any(name, &LOGIN_WORDS));
    let shown = headers.iter().filter(|(name, _)| is_shown(name.as_str()));
    shown.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

/// The fields of `http`.
pub(super) fn describe(head: &Parts, caller: &Peer) -> Value {
    let names = head.headers.keys().filter(|name| is_harmless(name.as_str()));
    // HTTP defines a header that repeats as one with commas between its values.
    let joined = |name| Vec::from_iter(head.headers.get_all(name).iter().map(text_of)).join(", ");
    let mut query: Vec<(String, String)> =
        serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).unwrap_or_default();
    query.retain(|(name, _)| is_harmless(&name.to_ascii_lowercase()));
    let mut fields = caller.metadata();
    fields["path"] = head.uri.path().into();
    fields["query"] = named_values(query);
    fields["headers"] = named_values(names.map(|name| (name.as_str(), joined(name))));
    fields
}

/// A value that is not UTF-8 is in Latin-1, as HTTP first defined it.
fn text_of(value: &HeaderValue) -> String {
    let bytes = value.as_bytes();
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().copied().map(char::from).collect(), String::from)
}

#[cfg(test)]
mod tests {
    use hyper::header::HeaderName;

    use super::*;

    #[test]
    fn plugins_see_no_header_that_looks_like_a_login() {
        let names = ["content-type", "x-station", "x-api-key", "authorization", "accept"];
        let headers = names.map(|name| (HeaderName::from_static(name), 1.into())).into_iter().collect();
        let seen: Vec<String> = headers_for_plugins(&headers).into_iter().map(|(name, _)| name).collect();
        assert_eq!(seen, ["content-type", "x-station"]);
    }
}
