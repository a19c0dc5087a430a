//! Fetches the pages of a client's URL.

use hyper::header::{self, HeaderValue};
use hyper::{Method, Uri};
use towline_connector::{Failure, FailureKind, Unfit};

use super::Session;
use super::connection::BodyNeeded;

/// What a server has answered to a GET.
pub struct Fetched {
    /// Its whole body.
    pub body: Vec<u8>,
    /// Its content type.
    pub content_type: Option<String>,
    /// The link to the next page, from its `Link` header.
    pub next: Option<String>,
}

impl Session {
    /// Gets the client's URL, or a `link` that the server gave. `values` fill in the placeholders, and a parameter that
    /// they leave empty is left out. Only a link's path and query count, so that the login goes to no other server.
    pub async fn get(&mut self, values: &[(String, String)], link: Option<&str>) -> Result<Fetched, Failure> {
        let mut request = self.empty_request(Method::GET, Uri::default());
        let own = self.template.fill(values, request.headers_mut())?;
        let target = match link {
            Some(link) => resolve(own.path(), link),
            None if values.iter().any(|(_, value)| value.is_empty()) => without_empty_parameters(&own),
            None => own.to_string(),
        };
        let target = target.replace(' ', "%20").parse();
        *request.uri_mut() =
            target.map_err(|error| Unfit::new(format!("the server's link cannot be used: {error}")))?;
        request
            .headers_mut()
            .entry(header::ACCEPT)
            .or_insert(HeaderValue::from_static("application/json, */*;q=0.5"));
        request.headers_mut().entry(header::ACCEPT_ENCODING).or_insert(HeaderValue::from_static("gzip"));

        let mut answer = self.ask(request, BodyNeeded::OfSuccess).await?;
        if !answer.status.is_success() && answer.headers.contains_key(header::CONTENT_ENCODING) {
            answer.body.clear();
        }
        answer.outcome(&self.template.secrets).map_err(|failure| match answer.status.as_u16() {
            403 => failure.hint("this login may not read there"),
            404 | 405 | 410 => failure.hint("the server has nothing to get at this path; see `url`"),
            _ if failure.kind == FailureKind::NotNow => Failure { hint: None, ..failure },
            _ => failure,
        })?;
        let texts = |name| answer.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        let content_type = texts(header::CONTENT_TYPE).next().map(Into::into);
        let next = texts(header::LINK).find_map(next_link).map(Into::into);
        Ok(Fetched { body: answer.body, content_type, next })
    }
}

fn without_empty_parameters(uri: &Uri) -> String {
    let parameters = uri.query().unwrap_or_default().split('&');
    let query = parameters.filter(|parameter| !parameter.ends_with('=')).collect::<Vec<_>>().join("&");
    format!("{}{}{query}", uri.path(), if query.is_empty() { "" } else { "?" })
}

/// The path and query that a link leads to from `path`.
fn resolve(path: &str, link: &str) -> String {
    let after_scheme = ["http://", "https://", "//"].iter().find_map(|scheme| link.strip_prefix(scheme));
    match after_scheme {
        Some(rest) => {
            format!("/{}", rest[rest.find(['/', '?']).unwrap_or(rest.len())..].trim_start_matches('/'))
        }
        None if link.starts_with('/') => link.into(),
        None if link.starts_with('?') => format!("{path}{link}"),
        None => format!("{}/{link}", path.rsplit_once('/').unwrap_or_default().0),
    }
}

/// The target of `rel="next"` in a `Link` header.
fn next_link(header: &str) -> Option<&str> {
    let is_next = |parameter: &str| {
        let relations = parameter.trim().strip_prefix("rel=").unwrap_or_default();
        relations.split(['"', ' ', ',']).any(|relation| relation.eq_ignore_ascii_case("next"))
    };
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.split(';').any(is_next)).map(|(target, _)| target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_of_any_form_stays_on_the_same_server() {
        let header = r#"</a?p=1>; rel="prev", <https://other.example/a/b?p=3,4>; title=x; rel="next last""#;
        let links =
            [next_link(header).unwrap(), "/a/b?p=3,4", "?p=3,4", "b?p=3,4", "//other.example/a/b?p=3,4"];
        assert_eq!(links.map(|link| resolve("/a/b", link)), ["/a/b?p=3,4"; 5]);
    }
}
