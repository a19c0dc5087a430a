//! Choosing among a queue's messages, to look at them or to purge them.

use std::cmp::Reverse;
use std::io;
use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::task::spawn_blocking;
use towline_store::{
    Batch, Bookmark, MAX_PRIORITY, Message, MessageId, Pick, Position, QueueId, Reason, Selection,
    Transaction,
};
use towline_transports::{Attempt, Browse, DEAD_LETTER_HEADER, Fate, Rejection, charset_in, has_secret};

use super::read::MAX_PAGE_BYTES;
use super::{Entry, MessageView, Page, invalid};
use crate::Node;
use crate::intake::{KEYS_QUEUE, unavailable};

const DEFAULT_BROWSED: u32 = 100;

/// How many messages a filter chose.
#[derive(Debug, Serialize, Deserialize)]
pub struct Chosen {
    /// Their number.
    pub messages: u64,
    /// Where the queue ended then. A purge that is given this spares what has come since.
    pub end: Bookmark,
}

/// A queue of the store, and which of its messages are wanted.
#[derive(Clone)]
pub(super) struct Sieve {
    pub queue: QueueId,
    pub is_transport: bool,
    /// The target that they have, if they are on a temporary queue.
    tag: Option<String>,
    filter: Browse,
    /// Those between these lines.
    pub after: Bookmark,
    pub end: Bookmark,
    /// How many more.
    pub left: u64,
}

/// The last value of one of a dead letter's own headers.
pub(super) fn story<'a>(headers: &'a [(String, String)], part: &str) -> Option<&'a str> {
    let found = headers.iter().rfind(|(name, _)| name.strip_prefix(DEAD_LETTER_HEADER) == Some(part));
    found.map(|(_, value)| value.as_str())
}

impl Sieve {
    pub fn matches(&self, at: Position, message: &Message) -> bool {
        let Browse { correlation_id, priority, id, grep, origin, older_than, .. } = &self.filter;
        let (attributes, is_origin) =
            (message.attributes(), |found: &str| found.split(' ').next() == origin.as_deref());
        let has_text = |text: &String| {
            let is_in_payload = || match charset_in(&attributes.headers).decode(message.payload()) {
                Some(payload) => payload.contains(text),
                None => memchr::memmem::find(message.payload(), text.as_bytes()).is_some(),
            };
            story(&attributes.headers, "reason").is_some_and(|reason| reason.contains(text))
                || (!has_secret(&attributes.headers) && is_in_payload())
        };
        self.end.has_passed(at)
            && (self.tag.is_none() || attributes.target == self.tag)
            && correlation_id
                .as_ref()
                .is_none_or(|wanted| attributes.correlation_id.as_deref() == Some(wanted.as_bytes()))
            && priority.is_none_or(|priority| at.priority == priority)
            && id.is_none_or(|id| message.id() == id)
            && (origin.is_none() || story(&attributes.headers, "origin").is_some_and(is_origin))
            && older_than.is_none_or(|age| message.age() >= age.0)
            && grep.as_ref().is_none_or(has_text)
    }

    /// Goes on from behind these messages.
    pub fn pass(&mut self, positions: &[Position]) {
        positions.iter().for_each(|at| self.after.pass(*at));
        self.left -= positions.len() as u64;
    }
}

impl Node {
    /// It also reaches a transport's own queue, and a backlog that the configuration no longer names.
    pub(super) fn sieve(&self, name: &str, filter: Browse) -> Result<Sieve, Rejection> {
        let (plan, cursor) = (self.plan(), filter.after.as_deref().map(read_cursor).transpose()?);
        let is_kept = || name != KEYS_QUEUE && self.store.statuses().iter().any(|queue| queue.name == name);
        let (queue, tag) = match plan.directory.find(name) {
            Err(_) if is_kept() => (QueueId::of(name), None),
            Ok(Entry::Model(model)) => (QueueId::of(&model.name), None),
            _ => plan.directory.local(name).map(|local| (local.id, local.tag().map(str::to_owned)))?,
        };
        let lane = match filter.priority {
            Some(priority) if priority > MAX_PRIORITY => {
                return Err(invalid("`priority` is a number from 0 to 9"));
            }
            priority => priority.map(|priority| Bookmark::lane_from(Position { priority, seq: 0 })),
        };
        let after = cursor.map(Bookmark::past).unwrap_or_default().later(lane.unwrap_or_default());
        let (left, is_transport) =
            (filter.max.map_or(u64::MAX, |max| max.get().into()), plan.routes.contains_key(name));
        Ok(Sieve { queue, is_transport, tag, filter, after, end: self.store.end(queue), left })
    }

    /// Gives `render` one page of messages, and the cursor for any next one.
    pub(super) async fn page(
        &self,
        (mut sieve, with_claimed): (Sieve, bool),
        render: impl FnOnce(&[Message], Option<String>) -> serde_json::Result<Box<RawValue>> + Send + 'static,
    ) -> Result<Box<RawValue>, Rejection> {
        let mut reader = self.store.reader();
        let read = move || {
            let (mut messages, mut next, mut bytes) = (Vec::new(), None, 0);
            reader.peek(sieve.queue, (sieve.after, with_claimed), |at, message| {
                if sieve.matches(at, message) {
                    messages.push(message.detached());
                    (sieve.left, bytes) = (sieve.left - 1, bytes + message.stored_size());
                    next = (sieve.left == 0 || bytes >= MAX_PAGE_BYTES)
                        .then(|| format!("{}.{}", at.priority, at.seq));
                }
                next.is_none()
            })?;
            io::Result::Ok(render(&messages, next)?)
        };
        spawn_blocking(read).await.map_err(unavailable)?.map_err(unavailable)
    }

    /// What is under lease is hidden, as in IBM MQ, but a transport's batch in flight is shown.
    pub(super) async fn browse(&self, name: &str, filter: Browse) -> Result<Box<RawValue>, Rejection> {
        let sieve =
            self.sieve(name, Browse { max: filter.max.or(NonZeroU32::new(DEFAULT_BROWSED)), ..filter })?;
        let (is_temporary, with_claimed) = (sieve.tag.is_some(), sieve.is_transport);
        self.page((sieve, with_claimed), move |messages, next| {
            let messages = messages.iter().map(|message| MessageView::shown(message, is_temporary)).collect();
            to_raw_value(&Page { lease: None, next, messages })
        })
        .await
    }

    pub(crate) async fn count(&self, name: &str, filter: Browse) -> Result<Chosen, Rejection> {
        let (sieve, mut reader, mut messages) = (self.sieve(name, filter)?, self.store.reader(), 0);
        let count = move || {
            let counted = reader.peek(sieve.queue, (sieve.after, true), |at, message| {
                messages += u64::from(sieve.matches(at, message));
                messages < sieve.left
            });
            counted.map(|()| Chosen { messages, end: sieve.end })
        };
        spawn_blocking(count).await.map_err(unavailable)?.map_err(unavailable)
    }

    /// Claims up to `limit` of the next messages that match, for as long as they are alike.
    pub(super) async fn claim_alike<K: PartialEq + Send + 'static>(
        &self,
        sieve: &Sieve,
        limit: u64,
        kind: impl Fn(&Message) -> K + Send + 'static,
    ) -> Result<Batch, Rejection> {
        let (sieve, mut reader) = (sieve.clone(), self.store.reader());
        let (mut left, mut bytes, mut first) = (limit.min(sieve.left), 0, None);
        let claim = move || {
            reader.scan(
                sieve.queue,
                Selection { after: sieve.after, is_sparse: true, ..Selection::default() },
                |at, message| {
                    if left == 0 || bytes >= MAX_PAGE_BYTES {
                        return Pick::Stop;
                    } else if !sieve.matches(at, message) {
                        return Pick::Skip;
                    } else if *first.get_or_insert_with(|| kind(message)) != kind(message) {
                        return Pick::Stop;
                    }
                    (left, bytes) = (left - 1, bytes + message.stored_size());
                    Pick::Take
                },
            )
        };
        spawn_blocking(claim).await.map_err(unavailable)?.map_err(unavailable)
    }

    /// The first message that matches and that a claim has passed over, since it is in flight, in doubt or under lease.
    pub(super) async fn first_skipped(
        &self,
        sieve: &Sieve,
        claimed: &Batch,
    ) -> Result<Option<MessageId>, Rejection> {
        if sieve.left == 0 {
            return Ok(None);
        }
        let sieve = sieve.clone();
        let mut reader = self.store.reader();
        let claimed = claimed.positions().to_vec();
        let look = move || {
            let order = |at: &Position| (Reverse(at.priority), at.seq);
            let mut skipped = None;
            reader.peek(sieve.queue, (sieve.after, true), |at, message| {
                match claimed.binary_search_by_key(&order(&at), order) {
                    Err(index) if index == claimed.len() && index > 0 => return false,
                    Err(_) if sieve.matches(at, message) => skipped = Some(message.id()),
                    _ => {}
                }
                skipped.is_none()
            })?;
            io::Result::Ok(skipped)
        };
        spawn_blocking(look).await.map_err(unavailable)?.map_err(unavailable)
    }

    /// Gives how many have gone. Those in flight, in doubt or under lease stay.
    pub(crate) async fn purge(
        &self,
        name: &str,
        filter: Browse,
        end: Option<Bookmark>,
    ) -> Result<u64, Rejection> {
        let (mut sieve, mut purged) = (self.sieve(name, filter)?, 0);
        sieve.end = end.unwrap_or(sieve.end);
        loop {
            let (batch, mut change) =
                (self.claim_alike(&sieve, u64::MAX, |_| ()).await?, Transaction::default());
            let (ids, count) = (batch.ids(), batch.len() as u64);
            if count == 0 {
                return Ok(purged);
            }
            sieve.pass(batch.positions());
            change.remove(batch, Reason::Purged);
            self.store
                .commit(change)
                .await
                .map_err(|error| unavailable(format!("{purged} were purged, and then {error}")))?;
            purged += count;
            let attempt = Attempt { ids: &ids, fate: Fate::Purged, detail: "by an operator" };
            self.shelf.of(sieve.queue).iter().for_each(|log| log.record(&attempt, Timestamp::now()));
        }
    }
}

fn read_cursor(cursor: &str) -> Result<Position, Rejection> {
    let read = |(priority, seq): (&str, &str)| {
        Some(Position { priority: priority.parse().ok()?, seq: seq.parse().ok()? })
    };
    cursor.split_once('.').and_then(read).ok_or_else(|| invalid("`after` is not a cursor that a browse gave"))
}
