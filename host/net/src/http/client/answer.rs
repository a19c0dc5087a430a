//! What a server's answer means.

use std::time::{Duration, SystemTime};

use hyper::StatusCode;
use hyper::header::{DATE, HeaderMap, RETRY_AFTER};
use towline_connector::{Confirmation, Failure, FailureKind, Status, excerpt};
use towline_settings::star_out;

use super::csrf::Csrf;
use super::proxy::BAD_PROXY_LOGIN;

/// Without the server's own time, a `Retry-After` date further off than this is put down to a wrong clock.
const MAX_UNDATED_WAIT: Duration = Duration::from_secs(600);

const MULTI_STATUS: &str = "the server may have taken only part of the request, and only its body says which; \
                            read that with `outcomes.results`, or use `body: single`";
const SERVER_FAILING: &str = "the server is failing, or this message makes it fail";

pub(super) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// As much of the body as came in time.
    pub body: Vec<u8>,
    /// The tokens and cookies that went with the request.
    pub secrets: Vec<String>,
}

impl Answer {
    pub fn code(&self) -> Status {
        Status { protocol: "HTTP", code: self.status.as_u16() }
    }

    /// The answer in a few words. Servers echo what they were sent, so `secrets` are starred out.
    pub fn summary<'a>(&'a self, secrets: impl Iterator<Item = &'a str>) -> String {
        let secrets = Vec::from_iter(self.secrets.iter().map(String::as_str).chain(secrets));
        // A secret that starts within the excerpt must be seen whole, however long its escapes make it.
        let searched = 1024 + 8 * secrets.iter().map(|secret| secret.len()).sum::<usize>();
        let body = star_out(&String::from_utf8_lossy(&self.body[..self.body.len().min(searched)]), secrets);
        match excerpt(body.as_bytes()) {
            body if body.is_empty() => format!("HTTP {}", self.status),
            body => format!("HTTP {}: {body}", self.status),
        }
    }

    /// Sorts the answer by its status.
    pub fn outcome(&self, secrets: &[String]) -> Result<Confirmation, Failure> {
        let said = self.summary(secrets.iter().map(String::as_str));
        let misconfigured = |hint| Failure::new(FailureKind::Misconfigured, &said).hint(hint);
        let not_now =
            || Failure { retry_after: self.retry_after(), ..Failure::new(FailureKind::NotNow, &said) };
        // A server that says when to come back has given a reason.
        let unexplained = || Failure { is_unexplained: self.retry_after().is_none(), ..not_now() };
        let status = Some(self.code());
        let failure = match self.status.as_u16() {
            207 => misconfigured(MULTI_STATUS),
            200..300 => return Ok(Confirmation { detail: said, status }),
            // 502 is a reset as a gateway reports it.
            500 | 502 => unexplained().hint(SERVER_FAILING),
            // 524 is Cloudflare's 504.
            408 | 504 | 524 => Failure { timed_out: true, ..unexplained() },
            425 | 429 | 501.. => not_now(),
            400 | 409 | 413 | 422 => Failure::new(FailureKind::Refused, said),
            401 => Failure::bad_login(said).hint("the login is missing or wrong; see `auth`"),
            407 => Failure::bad_login(said).hint(BAD_PROXY_LOGIN),
            403 if Csrf::is_required(self) => misconfigured("the server wants a CSRF token; see `csrf`"),
            403 => misconfigured("this login may not send there"),
            404 | 405 | 410 => {
                misconfigured("the server takes no such request at this path; see `url` and `method`")
            }
            415 => misconfigured("the server wants another Content-Type, or no `compression`; see `headers`"),
            300..400 => misconfigured("redirects are not followed; put the final address in `url`"),
            _ => misconfigured("the server objects to the request, whatever its body"),
        };
        Err(Failure { status, ..failure })
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        if let Ok(seconds) = value.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let until = httpdate::parse_http_date(value).ok()?;
        // This machine's clock may be wrong, so a date is measured against the server's own.
        let date =
            self.headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        match date {
            Some(date) => until.duration_since(date).ok(),
            None => until.duration_since(SystemTime::now()).ok().filter(|wait| *wait <= MAX_UNDATED_WAIT),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(code: u16, body: &str) -> Result<Confirmation, Failure> {
        let status = StatusCode::from_u16(code).unwrap();
        Answer { status, headers: HeaderMap::new(), body: body.into(), secrets: Vec::new() }
            .outcome(&["hunter2".into()])
    }

    #[test]
    fn every_outcome_carries_its_status_and_hides_secrets() {
        let confirmation = outcome(201, "hello hunter2").unwrap();
        assert_eq!(confirmation.detail, "HTTP 201 Created: hello ***");
        assert_eq!(confirmation.status.unwrap().code, 201);
        let kinds =
            [(207, FailureKind::Misconfigured), (422, FailureKind::Refused), (503, FailureKind::NotNow)];
        for (code, kind) in kinds {
            let failure = outcome(code, "").unwrap_err();
            assert_eq!((failure.kind, failure.status.unwrap().code), (kind, code));
        }
    }
}
