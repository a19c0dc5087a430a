//! Goes through the messages of one queue that match a filter.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_connector::content_type::charset_in;
use towline_connector::pattern::has_secret;
use towline_connector::queues::Browse;
use towline_connector::{DEAD_LETTER_HEADER, Rejection, TextSearch};
use towline_mapping_log::{MappingLogs, maps_of};
use towline_pipeline::is_hidden_queue;
use towline_store::{Batch, Bookmark, Message, MessageId, Pick, Position, QueueId, Selection, Store};

use super::reasons::group_of;
use crate::directory::{Directory, Entry};
use crate::view::MAX_PAGE_BYTES;
use crate::{check_priority, invalid, read_blocking};

/// What an operator can add to the filter of a count, a retry or a purge.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// Only messages that this map has made or refused.
    pub map: Option<String>,
    /// Only those that were there when a count gave this.
    pub end: Option<Bookmark>,
    /// Where a retry sends them, in place of where they were going.
    pub to: Option<String>,
}

/// A filter on one queue of the store, and how far its user has got.
#[derive(Clone)]
pub struct Search {
    pub(super) store: Arc<Store>,
    pub(super) queue: QueueId,
    pub(super) is_transport: bool,
    /// The target that the messages have, on a temporary queue.
    pub(super) target: Option<String>,
    filter: Browse,
    grep: Option<TextSearch>,
    /// With a map in its scope, the messages of that map.
    of_map: Option<Arc<HashSet<MessageId>>>,
    /// How many messages would match if it were known which map made them.
    pub(super) unlogged: u64,
    /// It goes on from here.
    pub(super) after: Bookmark,
    /// It ignores messages past here, which is where the queue ended when the search began.
    pub(super) end: Bookmark,
    /// How many more messages it may give.
    pub(super) left: u64,
}

/// The last value of the dead-letter header whose name ends in `field`.
pub(super) fn dead_letter_field<'a>(headers: &'a [(String, String)], field: &str) -> Option<&'a str> {
    let found = headers.iter().rfind(|(name, _)| name.strip_prefix(DEAD_LETTER_HEADER) == Some(field));
    found.map(|(_, value)| value.as_str())
}

impl Search {
    /// `name` can also be a transport's own queue, or a backlog that the configuration no longer names.
    pub fn new(
        store: &Arc<Store>,
        directory: &Directory,
        name: &str,
        filter: Browse,
    ) -> Result<Self, Rejection> {
        let cursor = filter.after.as_deref().map(read_cursor).transpose()?;
        let is_stored = || !is_hidden_queue(name) && store.statuses().iter().any(|queue| queue.name == name);
        let (queue, target) = match directory.find(name) {
            Err(_) if is_stored() => (QueueId::of(name), None),
            Ok(Entry::Model(model)) => (QueueId::of(&model.name), None),
            _ => directory.local(name).map(|queue| (queue.id, queue.temporary_name().map(str::to_owned)))?,
        };
        check_priority(filter.priority)?;
        let lane = filter.priority.map(|priority| Bookmark::lane_from(Position { priority, seq: 0 }));
        Ok(Self {
            store: store.clone(),
            queue,
            is_transport: directory.routes.contains_key(name),
            target,
            after: cursor.map(Bookmark::past).unwrap_or_default().later(lane.unwrap_or_default()),
            end: store.end(queue),
            left: filter.max.map_or(u64::MAX, |max| max.get().into()),
            grep: filter
                .grep
                .as_deref()
                .map(|text| TextSearch::new(text, filter.exact))
                .transpose()
                .map_err(invalid)?,
            of_map: None,
            unlogged: 0,
            filter,
        })
    }

    /// Narrows it to a scope. A message does not say which map made it, so that is looked up in the mapping logs.
    pub async fn within(mut self, scope: &Scope, logs: Arc<MappingLogs>) -> Result<Self, Rejection> {
        self.end = scope.end.unwrap_or(self.end);
        let Some(map) = scope.map.clone() else { return Ok(self) };
        read_blocking(move || {
            let mut of_map = HashSet::new();
            let mut unknown = HashSet::new();
            self.store.reader().peek(self.queue, self.after, true, |at, message| {
                match dead_letter_field(&message.attributes().headers, "map") {
                    _ if !self.matches(at, message) => {}
                    Some(refusing) => of_map.extend((refusing == map).then(|| message.id())),
                    None => _ = unknown.insert(message.id()),
                }
                true
            })?;
            logs.flush();
            let logged = maps_of(logs.folders(), &unknown)?;
            self.unlogged = (unknown.len() - logged.len()) as u64;
            of_map
                .extend(logged.into_iter().filter(|(_, own)| own.as_deref() == Some(&map)).map(|(id, _)| id));
            Ok(Self { of_map: Some(Arc::new(of_map)), ..self })
        })
        .await
    }

    pub(super) fn matches(&self, at: Position, message: &Message) -> bool {
        let Browse { correlation_id, priority, id, reason, origin, older_than, since, until, .. } =
            &self.filter;
        let attributes = message.attributes();
        let headers = &attributes.headers;
        self.end.has_passed(at)
            && (self.target.is_none() || attributes.target == self.target)
            && correlation_id
                .as_ref()
                .is_none_or(|id| attributes.correlation_id.as_deref() == Some(id.as_bytes()))
            && priority.is_none_or(|priority| at.priority == priority)
            && id.is_none_or(|id| message.id() == id)
            && origin.as_deref().is_none_or(|origin| origin_of(headers) == Some(origin))
            && older_than.is_none_or(|age| message.age() >= age.0)
            && since.is_none_or(|since| message.event_time_us() >= since.as_microsecond())
            && until.is_none_or(|until| message.event_time_us() <= until.as_microsecond())
            && self.of_map.as_ref().is_none_or(|ids| ids.contains(&message.id()))
            && reason.as_ref().is_none_or(|group| group_of(headers).as_ref() == Some(group))
            && self.grep.as_ref().is_none_or(|text| contains_text(message, headers, text))
    }

    /// Goes on from behind these messages.
    pub(super) fn advance(&mut self, positions: &[Position]) {
        for position in positions {
            self.after.pass(*position);
        }
        self.left -= positions.len() as u64;
    }

    /// Gives `render` one page of messages, and the cursor for any next page.
    pub(super) async fn page(
        mut self,
        with_claimed: bool,
        render: impl FnOnce(&[Message], Option<String>) -> serde_json::Result<Box<RawValue>> + Send + 'static,
    ) -> Result<Box<RawValue>, Rejection> {
        read_blocking(move || {
            let mut messages = Vec::new();
            let mut bytes = 0;
            let mut next = None;
            self.store.reader().peek(self.queue, self.after, with_claimed, |at, message| {
                if self.matches(at, message) {
                    messages.push(message.detached());
                    self.left -= 1;
                    bytes += message.stored_size();
                    next = (self.left == 0 || bytes >= MAX_PAGE_BYTES).then(|| write_cursor(at));
                }
                next.is_none()
            })?;
            Ok(render(&messages, next)?)
        })
        .await
    }

    /// Claims up to `limit` of the next messages that match, for as long as they are of the same `kind`.
    pub(super) async fn claim_alike<K: PartialEq + Send + 'static>(
        &self,
        limit: u64,
        kind: impl Fn(&Message) -> K + Send + 'static,
    ) -> Result<Batch, Rejection> {
        let search = self.clone();
        read_blocking(move || {
            let mut left = limit.min(search.left);
            let mut bytes = 0;
            let mut first_kind = None;
            let selection = Selection { after: search.after, is_sparse: true, ..Selection::default() };
            search.store.reader().scan(search.queue, selection, |at, message| {
                if left == 0 || bytes >= MAX_PAGE_BYTES {
                    return Pick::Stop;
                }
                if !search.matches(at, message) {
                    return Pick::Skip;
                }
                if *first_kind.get_or_insert_with(|| kind(message)) != kind(message) {
                    return Pick::Stop;
                }
                left -= 1;
                bytes += message.stored_size();
                Pick::Take
            })
        })
        .await
    }

    /// The first message that matches and that a claim has passed over, since it is in flight, in doubt or under lease.
    pub(super) async fn first_skipped(&self, claimed: &Batch) -> Result<Option<MessageId>, Rejection> {
        if self.left == 0 {
            return Ok(None);
        }
        let search = self.clone();
        let claimed = claimed.positions().to_vec();
        read_blocking(move || {
            let order = |at: &Position| (Reverse(at.priority), at.seq);
            let mut skipped = None;
            search.store.reader().peek(search.queue, search.after, true, |at, message| {
                match claimed.binary_search_by_key(&order(&at), order) {
                    // The messages behind the last claimed one have not been passed over.
                    Err(index) if index == claimed.len() && index > 0 => return false,
                    Err(_) if search.matches(at, message) => skipped = Some(message.id()),
                    _ => {}
                }
                skipped.is_none()
            })?;
            Ok(skipped)
        })
        .await
    }
}

/// A payload with a secret is not searched, since a series of searches could spell the secret out.
fn contains_text(message: &Message, headers: &[(String, String)], text: &TextSearch) -> bool {
    if ["reason", "source"]
        .iter()
        .filter_map(|name| dead_letter_field(headers, name))
        .any(|field| text.is_in(field))
    {
        return true;
    }
    !has_secret(headers)
        && match charset_in(headers).decode(message.payload()) {
            Some(payload) => text.is_in(&*payload),
            None => text.is_in(message.payload()),
        }
}

fn write_cursor(at: Position) -> String {
    format!("{}.{}", at.priority, at.seq)
}

fn read_cursor(cursor: &str) -> Result<Position, Rejection> {
    let position = || {
        let (priority, seq) = cursor.split_once('.')?;
        Some(Position { priority: priority.parse().ok()?, seq: seq.parse().ok()? })
    };
    position().ok_or_else(|| invalid("`after` is not a cursor that a browse gave"))
}

/// The name of the transport, queue or listener that a dead letter came from.
pub(super) fn origin_of(headers: &[(String, String)]) -> Option<&str> {
    dead_letter_field(headers, "origin")?.split(' ').next()
}
