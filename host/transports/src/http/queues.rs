//! The calls that applications make under `/queues/`.

use hyper::Method;
use schemars::JsonSchema;
use serde::Deserialize;

use super::response::read_query;
use crate::{Ending, Put, QueueCall, Rejection, RejectionKind};

pub(super) enum QueueRequest {
    Put(Put),
    Call(QueueCall),
}

/// The query that ends a lease.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lease {
    /// What the get gave.
    lease: String,
}

/// The query that gives up exclusive use.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Consumer {
    /// The name that the gets gave.
    consumer: String,
}

/// Gives the queue's name and what is asked of it. `path` is what follows `/queues/`.
pub(super) fn parse<'a>(
    method: &Method,
    path: &'a str,
    query: &str,
) -> Result<(&'a str, QueueRequest), Rejection> {
    let (queue, verb) = path.split_once('/').unwrap_or((path, ""));
    let end = |ending| read_query(query).map(|Lease { lease }| QueueCall::End(lease, ending));
    let call = match (method.as_str(), verb) {
        ("POST", "") => return Ok((queue, QueueRequest::Put(read_query(query)?))),
        ("GET", "") => QueueCall::Browse(read_query(query)?),
        ("DELETE", "") => QueueCall::Delete,
        ("POST", "get") => QueueCall::Get(read_query(query)?),
        ("POST", "commit") => end(Ending::Commit)?,
        ("POST", "backout") => end(Ending::Backout)?,
        ("POST", "release") => end(Ending::Release)?,
        ("POST", "close") => QueueCall::Close(read_query::<Consumer>(query)?.consumer),
        ("POST", "open") => QueueCall::Open,
        _ => {
            let help = "use GET, POST or DELETE on /queues/NAME, or POST on its /get, /commit, /backout, /release, /close or /open";
            return Err(Rejection::new(RejectionKind::Unknown, help));
        }
    };
    Ok((queue, QueueRequest::Call(call)))
}
