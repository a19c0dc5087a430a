//! A search as an operator words it, in a command or in the console.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use towline_connector::{BadSearch, Charset, TextSearch};
use towline_message::MessageId;
use towline_settings::Period;

use super::Filter;
use super::field::{Field, InputPath};
use crate::MessageStatus;

/// Which messages an operator wants. It can travel to a node, and into its audit log.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "each is the `log show` option of the same name")]
pub struct Query {
    pub transport: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub map: Option<String>,
    pub id: Option<MessageId>,
    pub status: Option<MessageStatus>,
    pub grep: Option<String>,
    pub exact: bool,
    pub field: Vec<String>,
    pub encoding: Option<String>,
}

/// What is wrong with a [`Query`].
#[derive(Debug, thiserror::Error)]
pub enum BadQuery {
    /// Its `grep`.
    #[error(transparent)]
    Text(#[from] BadSearch),
    /// One of its fields.
    #[error("a field is written as NAME=VALUE, such as serial=SN-1003")]
    Field,
    /// Its `since` and `until`.
    #[error("the period ends before it starts")]
    Period,
    /// Its `encoding`.
    #[error("there is no such encoding; expected one of {}", Charset::NAMES)]
    Encoding,
}

impl Query {
    /// `inputs` says where the maps' events have the inputs that a field may name.
    pub fn compile(&self, inputs: &[InputPath]) -> Result<Filter, BadQuery> {
        if self.since.zip(self.until).is_some_and(|(since, until)| until < since) {
            return Err(BadQuery::Period);
        }
        let field = |text: &String| match text.split_once('=') {
            Some((name, value)) if !name.trim().is_empty() => Ok(Field::new(name.trim(), value, inputs)),
            _ => Err(BadQuery::Field),
        };
        let encoding =
            self.encoding.as_deref().map(|name| Charset::from_name(name).ok_or(BadQuery::Encoding));
        Ok(Filter {
            transport: self.transport.clone(),
            since: self.since,
            until: self.until,
            map: self.map.clone(),
            id: self.id,
            status: self.status,
            grep: self.grep.as_deref().map(|text| TextSearch::new(text, self.exact)).transpose()?,
            fields: self.field.iter().map(field).collect::<Result<_, _>>()?,
            encoding: encoding.transpose()?,
            ..Filter::default()
        })
    }
}

/// The text is not a time that [`parse_time`] knows.
#[derive(Debug, thiserror::Error)]
#[error("expected a time such as 2h or 2027-01-01T08:00")]
pub struct BadTime;

/// Reads a time such as `2h` (ago), `2027-01-01T08:00Z`, or `2027-01-01T08:00` in `zone`.
pub fn parse_time(text: &str, zone: &TimeZone) -> Result<Timestamp, BadTime> {
    let text = text.trim();
    let ago = || Timestamp::now().checked_sub(Period::try_from(text.to_owned()).ok()?.0).ok();
    let local = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(local).or_else(ago).ok_or(BadTime)
}
