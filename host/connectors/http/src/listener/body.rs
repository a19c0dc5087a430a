//! Reads a request's body within limits of size, time and memory.

use std::io::Read;
use std::time::{Duration, Instant};

use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderMap};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use towline_connector::{Bytes, Rejection, RejectionKind};
use towline_net::http::server::HttpRejection;
use towline_settings::Size;

/// The bytes that the bodies of all listeners' requests in progress may hold together.
static BODY_MEMORY: Semaphore = Semaphore::const_new(256_000_000);
/// This much of each body does not count, so that callers who are slow with large bodies keep no small one out.
const FREE_BYTES: usize = 128 * 1024;
/// A tiny chunk counts as this many bytes, since it costs more to keep than its length.
const MIN_CHUNK_COST: usize = 256;
const GZIP_START: &[u8] = b"\x1f\x8b";
/// How long a caller may stall in the middle of a body.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const WHOLE_BODY_TIMEOUT: Duration = Duration::from_secs(600);

/// Gives the body, and its share of the memory, which the caller must hold for as long as the body.
/// Memory is counted as the body arrives, so that a caller who promises much and sends little holds little.
pub(super) async fn read(
    mut body: Incoming,
    max_body: Size,
) -> Result<(Bytes, Vec<SemaphorePermit<'static>>), HttpRejection> {
    let began = Instant::now();
    let mut chunks = Vec::new();
    let mut memory = Vec::new();
    let mut size = 0;
    let mut cost = 0;
    while !body.is_end_stream() {
        if size + body.size_hint().lower() > max_body.0 {
            let problem = format!("the body is larger than the limit of {max_body}");
            return Err(Rejection::new(RejectionKind::TooLarge, problem).into());
        }
        let time_left = STALL_TIMEOUT.min(WHOLE_BODY_TIMEOUT.saturating_sub(began.elapsed()));
        let frame = match timeout(time_left, body.frame()).await {
            Ok(Some(frame)) => frame.map_err(|error| HttpRejection::new(StatusCode::BAD_REQUEST, error))?,
            Ok(None) => break,
            Err(_) => {
                let problem = "the body stopped arriving, or took over 10 minutes";
                return Err(HttpRejection::new(StatusCode::REQUEST_TIMEOUT, problem));
            }
        };
        let chunk = frame.into_data().unwrap_or_default();
        let chunk_cost = chunk.len().max(MIN_CHUNK_COST);
        size += chunk.len() as u64;
        cost += chunk_cost;
        if cost > FREE_BYTES {
            memory.push(reserve(chunk_cost)?);
        }
        chunks.push(chunk);
    }
    let whole = if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() };
    Ok((whole, memory))
}

/// Whether a request's body is compressed. It refuses any other compression than gzip.
pub(super) fn is_gzip(headers: &HeaderMap) -> Result<bool, HttpRejection> {
    match headers.get(CONTENT_ENCODING).map(|encoding| encoding.as_bytes().to_ascii_lowercase()).as_deref() {
        None | Some(b"identity") => Ok(false),
        Some(b"gzip" | b"x-gzip") => Ok(true),
        Some(_) => Err(HttpRejection::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "a body can be compressed only with gzip",
        )),
    }
}

/// Expands a body a step at a time, so that it meets the same limits as a plain one and holds up no other request.
pub(super) async fn gunzip(
    body: Bytes,
    max_body: Size,
    memory: &mut Vec<SemaphorePermit<'static>>,
) -> Result<Bytes, HttpRejection> {
    let mut decoder = MultiGzDecoder::new(&body[..]);
    let mut plain = Vec::new();
    loop {
        let read = decoder.by_ref().take(FREE_BYTES as u64).read_to_end(&mut plain);
        let count = read.map_err(|error| {
            HttpRejection::new(StatusCode::BAD_REQUEST, format!("the body is not whole gzip: {error}"))
        })?;
        if plain.len() as u64 > max_body.0 {
            let problem = format!("expanded, the body is larger than the limit of {max_body}");
            return Err(Rejection::new(RejectionKind::TooLarge, problem).into());
        } else if count < FREE_BYTES {
            return Ok(plain.into());
        }
        memory.push(reserve(FREE_BYTES)?);
        tokio::task::yield_now().await;
    }
}

fn reserve(bytes: usize) -> Result<SemaphorePermit<'static>, Rejection> {
    BODY_MEMORY
        .try_acquire_many(bytes as u32)
        .map_err(|_| Rejection::unavailable("too much is being posted at once"))
}

/// Names the cause where a body could not be read because it is compressed.
pub(super) fn explain(rejection: Rejection, body: &[u8]) -> Rejection {
    if rejection.kind == RejectionKind::Malformed && body.starts_with(GZIP_START) {
        return Rejection::new(
            rejection.kind,
            "the body is gzip, so it needs the header `Content-Encoding: gzip`",
        );
    }
    rejection
}
