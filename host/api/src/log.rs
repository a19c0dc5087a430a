//! The handlers that search the mapping logs, replay from them, and try a map.

use std::fmt::Display;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{MessageId, Record, Rejection, RejectionKind};
use towline_mapping_log::{Cursor, Entry, Filter, Order, Query, Searched, parse_time, search};
use towline_replay::{Options, Report, Sample, Trial};

use crate::blocking::on_few_threads;
use crate::call::{Call, merged};
use crate::wire::Answer;

/// The header of a page after which there may be more. Its value is the next page's `before`.
const NEXT_HEADER: &str = "towline-next";
const DEFAULT_ENTRIES: u16 = 100;
/// A page has no further entries once their inputs and payloads come to this.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// A page has what was found in this time, so that a search of a long history holds no thread for minutes.
const PAGE_LIMIT: Duration = Duration::from_secs(5);
const COUNT_LIMIT: Duration = Duration::from_secs(1);

/// The options of `log show`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LogQuery {
    transport: Option<String>,
    since: Option<String>,
    until: Option<String>,
    /// The time zone of a `since` or an `until` that names none. Without this, the node's.
    zone: Option<String>,
    map: Option<String>,
    id: Option<MessageId>,
    status: Option<String>,
    grep: Option<String>,
    #[serde(default)]
    exact: bool,
    /// An input's value, as `NAME=VALUE`.
    field: Option<String>,
    encoding: Option<String>,
    /// The most to give. Without this, 100.
    last: Option<u16>,
    /// Gives the next page. An answer that may not be the last has this in its `Towline-Next` header.
    before: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct LogCount {
    messages: u64,
    /// False if there may be more, since counting ends after a second.
    is_complete: bool,
}

/// What `log replay` asks for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReplayRequest {
    /// Which messages' events.
    pub query: Query,
    /// How they are replayed.
    pub options: Options,
    /// Where the logs ended at the rehearsal. Without this, the request is for that rehearsal, and sends nothing.
    pub rehearsed_to: Option<Cursor>,
}

/// What a map is tried on, if that is not just the body as the map's own format.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TryQuery {
    /// The body's format, as a listener names it.
    format: Option<String>,
    /// A logged message, whose event is tried in place of a body.
    id: Option<MessageId>,
}

impl LogQuery {
    fn filter(self, call: &Call, limit: Duration) -> Result<Filter, Rejection> {
        let zone = parse_option("zone", self.zone, TimeZone::get)?.unwrap_or_else(TimeZone::system);
        let query = Query {
            status: parse_option("status", self.status, str::parse)?,
            since: parse_option("since", self.since, |text| parse_time(text, &zone))?,
            until: parse_option("until", self.until, |text| parse_time(text, &zone))?,
            transport: self.transport,
            map: self.map,
            id: self.id,
            grep: self.grep,
            exact: self.exact,
            field: Vec::from_iter(self.field),
            encoding: self.encoding,
        };
        let mut filter = compile(call, &query)?;
        filter.before = parse_option("before", self.before, str::parse)?;
        filter.deadline = Some(Instant::now() + limit);
        Ok(filter)
    }
}

fn compile(call: &Call, query: &Query) -> Result<Filter, Rejection> {
    query
        .compile(&call.node.config().input_paths)
        .map_err(|error| Rejection::new(RejectionKind::Malformed, error))
}

fn parse_option<T, E: Display>(
    key: &str,
    text: Option<String>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Rejection> {
    let parsed = text.as_deref().map(parse).transpose();
    parsed.map_err(|error| Rejection::new(RejectionKind::Malformed, format!("`{key}`: {error}")))
}

/// Searches from the newest, for as long as `take` takes the entries.
fn search_newest(
    call: &Call,
    filter: &Filter,
    mut take: impl FnMut(Entry) -> bool,
) -> Result<Searched, Rejection> {
    let logs = call.node.pipeline().logs();
    logs.flush();
    let visit = |entry| Ok(if take(entry) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) });
    search(logs.folders(), filter, Order::NewestFirst, visit).map_err(Rejection::unavailable)
}

pub(crate) async fn page(call: Call, query: LogQuery) -> Result<Answer<Vec<Entry>>, Rejection> {
    let wanted = usize::from(query.last.unwrap_or(DEFAULT_ENTRIES));
    let filter = query.filter(&call, PAGE_LIMIT)?;
    on_few_threads(move || {
        let mut entries = Vec::new();
        let mut bytes = 0;
        let searched = search_newest(&call, &filter, |entry| {
            let has_room = entries.len() < wanted && bytes < MAX_PAGE_BYTES;
            bytes += entry.bytes().len() + entry.input.as_ref().map_or(0, |input| input.get().len());
            entries.extend(has_room.then_some(entry));
            has_room
        })?;
        let mut answer = Answer::from(entries);
        if let Some(rest) = searched.rest {
            answer
                .response
                .headers_mut()
                .insert(NEXT_HEADER, rest.to_string().parse().map_err(Rejection::unavailable)?);
        }
        Ok(answer)
    })
    .await
}

pub(crate) async fn count(call: Call, query: LogQuery) -> Result<LogCount, Rejection> {
    let filter = query.filter(&call, COUNT_LIMIT)?;
    on_few_threads(move || {
        let mut messages = 0;
        let searched = search_newest(&call, &filter, |_| {
            messages += 1;
            true
        })?;
        Ok(LogCount { messages, is_complete: searched.rest.is_none() })
    })
    .await
}

/// Replays, or rehearses. Only a replay is audited.
pub(crate) async fn replay(call: Call, request: ReplayRequest) -> Result<(Report, Cursor), Rejection> {
    let ReplayRequest { query, options, rehearsed_to } = request;
    let mut filter = compile(&call, &query)?;
    let is_rehearsal = rehearsed_to.is_none();
    filter.before = rehearsed_to;
    let pipeline = call.node.pipeline().clone();
    let replaying = tokio::task::spawn_blocking(move || {
        towline_replay::replay(&pipeline, &filter, options, is_rehearsal)
    });
    let outcome = async { replaying.await.map_err(Rejection::unavailable)? };
    if is_rehearsal {
        return outcome.await;
    }
    let action = format!("log replay {}", query.transport.as_deref().unwrap_or_default());
    let report = async { outcome.await.map(|(report, _)| report) };
    let report = call.audited(action.trim_end(), merged([json!(query), json!(options)]), report).await?;
    Ok((report, Cursor::default()))
}

pub(crate) async fn try_map(
    call: Call,
    map: String,
    query: TryQuery,
    body: Bytes,
) -> Result<Trial, Rejection> {
    // A browser sends what is pasted in UTF-8, whatever encoding the map expects of its devices.
    let headers = vec![(CONTENT_TYPE.into(), "text/plain; charset=utf-8".into())];
    let format = parse_option("format", query.format, str::parse)?;
    let sample =
        query.id.map_or(Sample::Pasted(Record { headers, ..Record::new(body) }, format), Sample::Logged);
    on_few_threads(move || towline_replay::try_out(call.node.pipeline(), &map, sample)).await
}
