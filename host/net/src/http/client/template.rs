//! What all of a client's requests have in common.

use std::collections::HashMap;
use std::time::Instant;

use hyper::header::{HeaderMap, HeaderName};
use hyper::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use towline_connector::pattern::Pattern;
use towline_connector::{Failure, MessageId, Unfit};
use towline_outcomes::Outcomes;

use super::answer::Answer;
use super::csrf::Csrf;
use super::shared::Shared;
use super::{Compression, Tokens};

pub(super) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// The checked settings, and the state that a client's sessions share.
pub(super) struct Template {
    pub method: Method,
    pub path_and_query: Pattern,
    /// True if the path has a placeholder.
    pub path_varies: bool,
    pub headers: HeaderMap,
    /// The headers that have placeholders.
    pub varying_headers: Vec<(HeaderName, Pattern)>,
    /// A failure of any status refuses the message if its body has one of these words.
    pub explain: fn(Failure, &[u8]) -> Failure,
    pub outcomes: Option<Outcomes>,
    pub compression: Compression,
    pub tokens: Option<Box<Tokens>>,
    pub csrf: Option<Csrf>,
    /// Set if requests carry a password. It has a value while the server accepts that.
    pub password_accepted: Option<Shared<()>>,
    /// The texts to star out of an answer.
    pub secrets: Vec<String>,
    /// When each request that had no answer was sent, by its idempotency key.
    pub unanswered: Mutex<HashMap<MessageId, Instant>>,
}

impl Template {
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        std::iter::once(&self.path_and_query).chain(self.varying_headers.iter().map(|(_, pattern)| pattern))
    }

    /// True if nothing has a placeholder.
    pub fn is_fixed(&self) -> bool {
        self.patterns().all(Pattern::is_fixed)
    }

    /// Fills in the placeholders from a message's `own` headers. It sets the headers that vary, and gives the URI.
    pub fn fill(&self, own: &[(String, String)], headers: &mut HeaderMap) -> Result<Uri, Unfit> {
        for (name, pattern) in &self.varying_headers {
            let value = pattern.fill(own)?.try_into();
            let value =
                value.map_err(|_| Unfit::new(format!("its value does not suit the header {name}")))?;
            headers.insert(name, value);
        }
        let uri = self.path_and_query.fill(own)?.try_into();
        uri.map_err(|error| Unfit::new(format!("its URL cannot be used: {error}")))
    }

    /// True if an answer that would otherwise hold the queue is about something that differs between messages.
    pub fn blames_the_message(&self, answer: &Answer) -> bool {
        match answer.status {
            StatusCode::NOT_FOUND => self.path_varies,
            StatusCode::URI_TOO_LONG | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => !self.is_fixed(),
            _ => false,
        }
    }
}
