//! Chooses among a log's entries.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use towline_connector::Charset;
use towline_message::MessageId;
use towline_settings::Period;

use crate::{Entry, MessageStatus};

/// Which messages to give. Each part that is set must match.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "each is the `log show` option of the same name")]
pub struct Filter {
    pub transport: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub map: Option<String>,
    pub id: Option<MessageId>,
    pub status: Option<MessageStatus>,
    pub grep: Option<String>,
    pub encoding: Option<Charset>,
}

impl Filter {
    /// Checks the parts that can be judged before the entry's attempts are read.
    pub(crate) fn admits(&self, entry: &Entry) -> bool {
        self.since.is_none_or(|since| entry.time >= since)
            && self.until.is_none_or(|until| entry.time <= until)
            && self.map.as_ref().is_none_or(|map| entry.map.as_ref() == Some(map))
            && self.id.is_none_or(|id| entry.id == id)
    }

    /// Checks the status and the text, which depend on the entry's attempts.
    pub(crate) fn matches(&self, entry: &Entry) -> bool {
        let has = |wanted: &String| {
            let input = entry.input.as_ref().map(|input| input.get());
            let unquoted = input.and_then(|input| serde_json::from_str::<String>(input).ok());
            let details = entry.attempts.iter().map(|attempt| attempt.detail.as_str());
            let texts = [input, unquoted.as_deref(), entry.text(), entry.detail()];
            texts.into_iter().flatten().chain(details).any(|text| text.contains(wanted))
        };
        self.status.is_none_or(|status| entry.status == status) && self.grep.as_ref().is_none_or(has)
    }
}

/// The text is not a time that [`parse_time`] knows.
#[derive(Debug, thiserror::Error)]
#[error("expected a time such as 2h or 2027-01-01T08:00")]
pub struct BadTime;

/// Reads a time such as `2h` (ago), `2027-01-01T08:00` (local) or `2027-01-01T08:00Z`.
pub fn parse_time(text: &str) -> Result<Timestamp, BadTime> {
    let ago = || Timestamp::now().checked_sub(Period::try_from(text.to_owned()).ok()?.0).ok();
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(local).or_else(ago).ok_or(BadTime)
}
