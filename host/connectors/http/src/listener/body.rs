//! Reads a request's body within limits of size, time and memory.

use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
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
            let permit = BODY_MEMORY.try_acquire_many(chunk_cost as u32);
            memory.push(permit.map_err(|_| Rejection::unavailable("too much is being posted at once"))?);
        }
        chunks.push(chunk);
    }
    let whole = if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() };
    Ok((whole, memory))
}
