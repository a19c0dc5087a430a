//! A listener's session at the broker: its filters, what the node remembers of it, and the messages that are read ahead.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::numbering::Numbering;
use super::packets::{Incoming, PING, Publication, Version, acknowledgement};
use crate::intake::Position;
use crate::{Failure, FailureKind, Sent};

/// The broker may send so many messages ahead. Those do not count against its own queue limit, so a burst fits.
pub(super) const MAX_WAITING: u16 = 20_000;
/// Beyond this, nothing more is read until some messages are stored.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// The most messages, and bytes, that share a sync.
const MAX_BATCH: usize = 2000;
const MAX_BATCH_BYTES: usize = 8 << 20;

/// What the node stores about a session.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    /// Every filter that the session may have.
    pub filters: Vec<String>,
    /// The filters whose retained messages have all been stored.
    pub caught_up: Vec<String>,
}

/// A message that is not yet acknowledged.
struct Waiting {
    /// 0 for QoS 0.
    id: u16,
    /// None if it carries nothing new.
    sent: Option<Sent>,
}

pub(super) struct Session {
    pub connection: Connection,
    key: String,
    record: Record,
    /// The filters in the settings.
    filters: Vec<String>,
    /// How many answers to SUBSCRIBE and UNSUBSCRIBE are to come.
    pub answers_due: usize,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    numbering: Option<Numbering>,
    /// How many messages the broker has dropped, and no gap has recorded yet.
    pub dropped: u64,
    /// Whether reading has ever stopped for lack of room.
    pub has_stalled: bool,
    pings_due: usize,
    /// Whether the last ping went out with nothing waiting, and no message has come since.
    is_quiet: bool,
}

fn size(Sent { body, headers, members }: &Sent) -> usize {
    body.len()
        + members.as_ref().map_or(0, String::len)
        + headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
}

/// The library's own function panics at a topic that starts beyond ASCII.
fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for part in filter.split('/') {
        match (part, levels.next()) {
            ("#", _) => return true,
            (part, Some(level)) if part == "+" || part == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

impl Session {
    /// Asks for `filters`, and for the removal of the others in `record`. Nothing is written yet.
    pub fn new(
        mut connection: Connection,
        key: String,
        mut record: Record,
        filters: &[String],
    ) -> Result<Self, Failure> {
        let version = connection.version;
        // Subscribing first leaves no moment in which a topic that is in both has no filter.
        version.subscribe(filters, &mut connection.outgoing)?;
        record.filters.retain(|filter| !filters.contains(filter));
        let mut answers_due = 1;
        if !record.filters.is_empty() {
            version.unsubscribe(record.filters.clone(), &mut connection.outgoing)?;
            answers_due += 1;
        }
        record.filters.extend_from_slice(filters);
        record.caught_up.retain(|filter| filters.contains(filter));
        // With 3.1.1, Mosquitto can also spend an id on the copy that it leaves out when two filters match.
        let numbering = (version == Version::V5 || record.filters.len() == 1).then(Numbering::default);
        Ok(Self {
            connection,
            key,
            record,
            filters: filters.into(),
            answers_due,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            numbering,
            dropped: 0,
            has_stalled: false,
            pings_due: 0,
            is_quiet: false,
        })
    }

    pub fn position(&self) -> Position {
        (self.key.clone(), postcard::to_stdvec(&self.record).unwrap_or_default())
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() <= MAX_WAITING.into() && self.waiting_bytes < MAX_WAITING_BYTES
    }

    /// Reads what has come. With no room it only writes, so that pings go on. Dropping the future loses nothing.
    pub async fn hear(&mut self) -> Result<(), Failure> {
        if !self.has_room() {
            self.has_stalled = true;
            self.connection.flush().await?;
            return std::future::pending().await;
        }
        let mut next = Some(self.connection.next().await?);
        while let Some(packet) = next {
            self.note(packet)?;
            next = if self.has_room() { self.connection.ready()? } else { None };
        }
        Ok(())
    }

    fn note(&mut self, packet: Incoming) -> Result<(), Failure> {
        let misconfigured = |problem| Failure::new(FailureKind::Misconfigured, problem);
        match packet {
            Incoming::Publication(publication) => self.add(publication),
            Incoming::Subscribed(lacks) => {
                if let Some((filter, lack)) =
                    self.filters.iter().zip(lacks).find_map(|(filter, lack)| Some((filter, lack?)))
                {
                    return Err(misconfigured(format!(
                        "the broker does not grant {filter} at QoS 1: {lack}"
                    )));
                }
                self.answers_due = self.answers_due.saturating_sub(1);
            }
            Incoming::Unsubscribed(None) => self.answers_due = self.answers_due.saturating_sub(1),
            Incoming::Unsubscribed(Some(reason)) => {
                let failure = misconfigured(format!(
                    "the broker does not remove an earlier `topic` from the session: {reason}"
                ));
                return Err(failure.hint("let this user unsubscribe, or change `client_id`"));
            }
            Incoming::Pong => self.pings_due = self.pings_due.saturating_sub(1),
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, Publication { topic, payload, id, retain, is_repeat, properties }: Publication) {
        self.is_quiet = false;
        if let Some(numbering) = &mut self.numbering {
            self.dropped += numbering.skipped_before(id, is_repeat);
        }
        let clears_retained = retain && payload.is_empty();
        // Version 3.1.1 sends each retained message again for every connection.
        let is_known = retain
            && !is_repeat
            && self.connection.version == Version::V3
            && self.record.caught_up.iter().any(|filter| matches(filter, &topic));
        let sent = (!clears_retained && !is_known).then(|| {
            let levels: Vec<&str> = topic.split('/').collect();
            let members = format!("\"mqtt\":{}", serde_json::json!({"topic": topic, "levels": levels}));
            Sent { body: payload, headers: properties, members: Some(members) }
        });
        self.waiting_bytes += sent.as_ref().map_or(0, size);
        self.waiting.push_back(Waiting { id, sent });
    }

    /// The first waiting messages, to be stored. Those in front of them that carry nothing are acknowledged.
    pub fn next_batch(&mut self) -> Vec<Sent> {
        self.acknowledge(self.waiting.iter().take_while(|message| message.sent.is_none()).count());
        let mut batch = Vec::new();
        let mut bytes = 0;
        for sent in self.waiting.iter().map_while(|message| message.sent.as_ref()) {
            if batch.len() == MAX_BATCH || bytes > MAX_BATCH_BYTES {
                break;
            }
            bytes += sent.body.len();
            batch.push(sent.clone());
        }
        batch
    }

    /// Acknowledgements must go in the order of their messages.
    pub fn acknowledge(&mut self, count: usize) {
        for Waiting { id, sent } in self.waiting.drain(..count) {
            self.waiting_bytes -= sent.as_ref().map_or(0, size);
            if id != 0 {
                self.connection.outgoing.extend(acknowledgement(id));
            }
        }
    }

    /// The waiting messages of QoS 0, which the broker will not send again.
    pub fn take_unrepeatable(&mut self) -> Vec<Sent> {
        self.waiting_bytes = 0;
        self.waiting.drain(..).filter(|message| message.id == 0).filter_map(|message| message.sent).collect()
    }

    pub fn ping(&mut self) {
        self.connection.outgoing.extend(PING);
        self.pings_due += 1;
    }

    /// Call this while nothing waits. Gives a position to store, once the broker has answered a ping with no message
    /// before it: the old filters are then gone, and the new ones' retained messages are stored.
    pub fn catch_up(&mut self) -> Option<Position> {
        let is_caught_up = self.record.filters == self.filters && self.record.caught_up == self.filters;
        if is_caught_up || self.answers_due > 0 || self.pings_due > 0 {
            return None;
        }
        if !std::mem::replace(&mut self.is_quiet, true) {
            self.ping();
            return None;
        }
        self.record = Record { filters: self.filters.clone(), caught_up: self.filters.clone() };
        Some(self.position())
    }
}
