//! Reads the parts of a request that every service needs, and makes answers.

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_connector::{Rejection, RejectionKind};
use towline_settings::Secret;

/// A whole answer.
pub type Response = hyper::Response<Full<Bytes>>;

/// A rejection, with the status that tells of it.
#[derive(Debug, Clone)]
pub struct HttpRejection {
    /// The status of the answer.
    pub status: StatusCode,
    /// The body of the answer.
    pub rejection: Rejection,
}

impl From<Rejection> for HttpRejection {
    fn from(rejection: Rejection) -> Self {
        let status = match rejection.kind {
            RejectionKind::Unknown => StatusCode::NOT_FOUND,
            RejectionKind::Malformed => StatusCode::BAD_REQUEST,
            RejectionKind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            RejectionKind::Conflict => StatusCode::CONFLICT,
            RejectionKind::BadReply => StatusCode::BAD_GATEWAY,
            RejectionKind::PluginFailed => StatusCode::INTERNAL_SERVER_ERROR,
            RejectionKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            RejectionKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { status, rejection }
    }
}

impl HttpRejection {
    /// Rejects the request itself, whatever its body.
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, rejection: Rejection::new(RejectionKind::Malformed, message) }
    }

    /// The answer in JSON, with any header that its status calls for.
    pub fn render(&self) -> Response {
        let mut response = json(self.status, &self.rejection);
        let (name, value) = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "POST"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// Whether a request gives this as its bearer token.
pub fn has_bearer_token(headers: &HeaderMap, token: &Secret) -> bool {
    let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    offered.is_some_and(|(scheme, offered)| scheme.eq_ignore_ascii_case(b"Bearer ") && token.matches(offered))
}

/// Reads a URL's query.
pub fn read_query<T: DeserializeOwned>(query: &str) -> Result<T, Rejection> {
    serde_urlencoded::from_str(query)
        .map_err(|error| Rejection::new(RejectionKind::Malformed, format!("in the query: {error}")))
}

/// An answer in JSON.
pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let mut body = serde_json::to_vec(value).unwrap_or_default();
    body.push(b'\n');
    respond(status, "application/json", body)
}

/// An answer of any content type.
pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::from(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
