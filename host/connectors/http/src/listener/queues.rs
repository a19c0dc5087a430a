//! The calls that applications make under `/queues/`, and their answers.

use hyper::header::HeaderName;
use hyper::{Method, StatusCode};
use towline_connector::queues::{Consumer, Ending, Lease, Put, QueueCall, Reply};
use towline_connector::{Bytes, Content, Rejection, RejectionKind};
use towline_net::http::server::{Response, read_query, respond};

const LEASE: HeaderName = HeaderName::from_static("towline-lease");

pub(super) enum QueueRequest {
    Put(Put),
    Call(QueueCall),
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

pub(super) fn render(reply: Reply) -> Response {
    let content_type = |content| match content {
        Content::Json => "application/json",
        Content::Text => "text/plain; charset=utf-8",
        Content::Bytes | Content::Fields => "application/octet-stream",
    };
    match reply {
        Reply::Json(json) => {
            respond(StatusCode::OK, content_type(Content::Json), String::from(Box::<str>::from(json)))
        }
        Reply::Nothing => respond(StatusCode::NO_CONTENT, content_type(Content::Text), Bytes::new()),
        Reply::Payloads { lease, content, body } => {
            let mut response = respond(StatusCode::OK, content_type(content), body);
            response.headers_mut().extend(lease.and_then(|lease| Some((LEASE, lease.try_into().ok()?))));
            response
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_method_and_the_last_step_choose_the_call() {
        let put = parse(&Method::POST, "orders", "priority=3");
        assert!(matches!(put, Ok(("orders", QueueRequest::Put(Put { priority: Some(3), .. })))));
        let commit = parse(&Method::POST, "orders/commit", "lease=7");
        assert!(matches!(commit, Ok(("orders", QueueRequest::Call(QueueCall::End(_, Ending::Commit))))));
        let kind = |method, path, query| parse(&method, path, query).err().map(|rejection| rejection.kind);
        assert_eq!(kind(Method::POST, "orders/commit", ""), Some(RejectionKind::Malformed));
        assert_eq!(kind(Method::GET, "orders/get", ""), Some(RejectionKind::Unknown));
    }
}
