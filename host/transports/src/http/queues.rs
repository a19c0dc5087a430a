//! The calls that applications make under `/queues/`.

use hyper::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Ending, Put, QueueCall, Rejection, RejectionKind};

pub(super) enum QueueRequest {
    Put(Put),
    Call(QueueCall),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lease {
    lease: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Consumer {
    consumer: String,
}

/// Gives the queue's name and what is asked of it. `path` is what follows `/queues/`.
pub(super) fn parse<'a>(
    method: &Method,
    path: &'a str,
    query: &str,
) -> Result<(&'a str, QueueRequest), Rejection> {
    let (queue, verb) = path.split_once('/').unwrap_or((path, ""));
    let end = |ending| read(query).map(|Lease { lease }| QueueCall::End(lease, ending));
    let call = match (method.as_str(), verb) {
        ("POST", "") => return Ok((queue, QueueRequest::Put(read(query)?))),
        ("GET", "") => QueueCall::Browse(read(query)?),
        ("DELETE", "") => QueueCall::Delete,
        ("POST", "get") => QueueCall::Get(read(query)?),
        ("POST", "commit") => end(Ending::Commit)?,
        ("POST", "backout") => end(Ending::Backout)?,
        ("POST", "release") => end(Ending::Release)?,
        ("POST", "close") => QueueCall::Close(read::<Consumer>(query)?.consumer),
        ("POST", "open") => QueueCall::Open,
        _ => {
            let help = "use GET, POST or DELETE on /queues/NAME, or POST on its /get, /commit, /backout, /release, /close or /open";
            return Err(Rejection::new(RejectionKind::Unknown, help));
        }
    };
    Ok((queue, QueueRequest::Call(call)))
}

fn read<T: DeserializeOwned>(query: &str) -> Result<T, Rejection> {
    serde_urlencoded::from_str(query)
        .map_err(|error| Rejection::new(RejectionKind::Malformed, format!("in the query: {error}")))
}
