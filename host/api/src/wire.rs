//! How a call's arguments and its answer travel over HTTP. [`Outgoing`] writes what [`Received`] reads.

use std::marker::PhantomData;
use std::pin::pin;

use axum::extract::{FromRequestParts, Path, Request};
use bytes::{Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use hyper::{Method, StatusCode, Uri, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_connector::{Rejection, RejectionKind};
use towline_net::http::server::{Response, json, read_query, respond};

use crate::ClientError;
use crate::call::Access;

const MAX_BODY_BYTES: u64 = 128_000_000;
const MAX_CONSOLE_BODY_BYTES: usize = 1_000_000;

/// The query of a call that takes none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoQuery {}

/// A request that the client is putting together.
pub(crate) struct Outgoing {
    method: Method,
    target: String,
    body: Bytes,
}

impl Outgoing {
    pub fn new(method: Method, path: &str) -> Self {
        Self { method, target: path.into(), body: Bytes::new() }
    }

    pub fn path(self, name: String) -> Result<Self, Rejection> {
        if name.is_empty() {
            return Err(Rejection::new(RejectionKind::Unknown, "a name cannot be empty"));
        }
        let encoded = utf8_percent_encode(&name, NON_ALPHANUMERIC).to_string();
        Ok(Self { target: self.target.replace("{name}", &encoded), ..self })
    }

    pub fn query(self, query: impl Serialize) -> Result<Self, Rejection> {
        let query = serde_urlencoded::to_string(query).map_err(malformed)?;
        Ok(Self { target: format!("{}?{query}", self.target), ..self })
    }

    pub fn json(self, value: impl Serialize) -> Result<Self, Rejection> {
        self.body(serde_json::to_vec(&value).map_err(malformed)?.into())
    }

    pub fn body(self, body: Bytes) -> Result<Self, Rejection> {
        check_length(body.len() as u64)?;
        Ok(Self { body, ..self })
    }

    pub fn finish(self) -> Result<Request<Full<Bytes>>, Rejection> {
        let request =
            Request::builder().method(self.method).uri(self.target).header(header::HOST, "localhost");
        request
            .body(Full::new(self.body))
            .map_err(|error| malformed(format!("the options cannot be sent: {error}")))
    }
}

/// A request that the router has matched.
pub(crate) struct Received {
    /// What stood in the path for `{name}`, if it was text.
    name: Option<String>,
    uri: Uri,
    body: Bytes,
    access: Access,
}

impl Received {
    /// The body is read only for a caller that may change things, so that nobody else can make the node hold one.
    pub async fn read(request: Request, access: Access) -> Result<Self, Rejection> {
        let (mut head, body) = request.into_parts();
        let name = Path::from_request_parts(&mut head, &()).await.ok().map(|Path(name)| name);
        let body = match access {
            Access::Socket => {
                check_length(body.size_hint().exact().unwrap_or(u64::MAX))?;
                read_body(body).await.map_err(malformed)?
            }
            Access::Console => axum::body::to_bytes(body, MAX_CONSOLE_BODY_BYTES).await.map_err(|_| {
                Rejection::new(RejectionKind::TooLarge, "the console takes up to 1MB at once")
            })?,
            Access::Viewer | Access::Public => Bytes::new(),
        };
        Ok(Self { name, uri: head.uri, body, access })
    }

    pub fn path(&self) -> Result<String, Rejection> {
        self.name.clone().ok_or_else(|| Rejection::new(RejectionKind::Unknown, "the name is not UTF-8 text"))
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Rejection> {
        read_query(self.uri.query().unwrap_or_default())
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Rejection> {
        let text = if self.body.is_empty() { b"null" } else { &self.body[..] };
        serde_json::from_slice(text).map_err(|error| match self.access {
            Access::Socket => other_version(),
            _ => malformed(format!("in the body: {error}")),
        })
    }

    /// Gives the body away, so that its memory is freed as soon as the handler has made messages of it.
    pub fn body(&mut self) -> Result<Bytes, Rejection> {
        Ok(std::mem::take(&mut self.body))
    }
}

/// A handler's answer, which the client reads as an `A`.
pub(crate) struct Answer<A> {
    pub response: Response,
    answer: PhantomData<fn() -> A>,
}

impl<A: Serialize> From<A> for Answer<A> {
    fn from(answer: A) -> Self {
        Self::with_status(StatusCode::OK, &answer)
    }
}

impl<A> Answer<A> {
    pub fn with_status(status: StatusCode, answer: &impl Serialize) -> Self {
        Self { response: json(status, answer), answer: PhantomData }
    }

    /// An answer that is already JSON. Pages of messages are written straight from the store's buffers.
    pub fn encoded(answer: Box<RawValue>) -> Self {
        Self::bytes("application/json", String::from(Box::<str>::from(answer)) + "\n")
    }

    pub fn bytes(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { response: respond(StatusCode::OK, content_type, body), answer: PhantomData }
    }
}

/// Reads a body into one buffer of its announced length. Collecting its pieces first would need twice the memory.
pub(crate) async fn read_body<B: Body<Data = Bytes>>(body: B) -> Result<Bytes, B::Error> {
    let length = body.size_hint().lower() as usize;
    let mut body = pin!(body);
    let mut whole = BytesMut::new();
    while let Some(frame) = body.frame().await {
        let piece = frame?.into_data().unwrap_or_default();
        if whole.is_empty() && piece.len() == length {
            return Ok(piece);
        }
        whole.reserve(length.saturating_sub(whole.len()));
        whole.extend_from_slice(&piece);
    }
    Ok(whole.freeze())
}

/// The rejection of a call that only a command of another version would make.
pub(crate) fn other_version() -> Rejection {
    malformed(ClientError::OtherVersion)
}

fn check_length(length: u64) -> Result<(), Rejection> {
    if length > MAX_BODY_BYTES {
        return Err(Rejection::new(RejectionKind::TooLarge, "the admin socket takes up to 128MB at once"));
    }
    Ok(())
}

fn malformed(cause: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Malformed, cause)
}
