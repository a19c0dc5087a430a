//! A listener's session at the broker: its filters, what the node remembers of it, and the messages that are read ahead.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_connector::{Failure, FailureKind, Position, Record};

use crate::connection::Connection;
use crate::metadata::LatestMetadata;
use crate::packet_ids::PacketIds;
use crate::packets::{Incoming, PING, Publication, Version, puback};

/// The broker may send this many messages ahead. Those do not count against its own queue limit, so a burst fits.
pub(crate) const MAX_WAITING: u16 = 20_000;
/// Beyond this size, nothing more is read until some messages are stored.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// The most messages, and bytes, that share a sync.
const MAX_BATCH: usize = 2000;
const MAX_BATCH_BYTES: usize = 8 << 20;

/// What the node stores about a session.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredSession {
    /// Every filter that the session may have.
    pub filters: Vec<String>,
    /// The filters whose retained messages have all been stored.
    pub caught_up: Vec<String>,
}

/// A message that is not yet acknowledged.
struct Unacknowledged {
    /// Its packet id, which is 0 at QoS 0.
    id: u16,
    /// A message has no record if it only clears a retained one, or repeats one that is stored.
    record: Option<Record>,
    /// Roughly how much memory its record takes.
    size: usize,
}

pub(crate) struct Session {
    pub connection: Connection,
    key: String,
    stored: StoredSession,
    /// The filters in the settings.
    filters: Vec<String>,
    /// How many answers to SUBSCRIBE and UNSUBSCRIBE are to come.
    answers_due: usize,
    waiting: VecDeque<Unacknowledged>,
    waiting_bytes: usize,
    packet_ids: Option<PacketIds>,
    /// How many messages the broker has dropped, and no gap has recorded yet.
    pub dropped: u64,
    /// Whether reading has ever stopped for lack of room.
    pub has_stalled: bool,
    metadata: LatestMetadata,
    pings_due: usize,
    /// Whether the last ping went out with nothing waiting, and no message has come since.
    is_quiet: bool,
}

/// True if a filter covers a topic. The library's own function panics at a topic that starts beyond ASCII.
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
    /// Asks for `filters`, and for the removal of the others in `stored`. Nothing is written yet.
    pub fn new(
        mut connection: Connection,
        key: String,
        mut stored: StoredSession,
        filters: &[String],
    ) -> Result<Self, Failure> {
        let version = connection.version;
        // Subscribing first leaves no moment in which a topic that is in both has no filter.
        version.subscribe(filters, &mut connection.outgoing)?;
        stored.filters.retain(|filter| !filters.contains(filter));
        let mut answers_due = 1;
        if !stored.filters.is_empty() {
            version.unsubscribe(stored.filters.clone(), &mut connection.outgoing)?;
            answers_due += 1;
        }
        stored.filters.extend_from_slice(filters);
        stored.caught_up.retain(|filter| filters.contains(filter));
        // With 3.1.1, Mosquitto can also spend an id on the copy that it leaves out when two filters match.
        let packet_ids = (version == Version::V5 || stored.filters.len() == 1).then(PacketIds::default);
        Ok(Self {
            connection,
            key,
            stored,
            filters: filters.into(),
            answers_due,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            packet_ids,
            dropped: 0,
            has_stalled: false,
            metadata: LatestMetadata::default(),
            pings_due: 0,
            is_quiet: false,
        })
    }

    pub fn position(&self) -> Position {
        Position { key: self.key.clone(), value: postcard::to_stdvec(&self.stored).unwrap_or_default() }
    }

    /// Waits for the broker to grant the filters. A resumed session's backlog can come before its answers, and fill the room.
    pub async fn confirm_filters(&mut self) -> Result<(), Failure> {
        while self.answers_due > 0 && self.has_room() {
            self.read().await?;
        }
        Ok(())
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() <= MAX_WAITING.into() && self.waiting_bytes < MAX_WAITING_BYTES
    }

    /// Reads what has come. With no room it only writes, so that pings go on. Dropping the future loses nothing.
    pub async fn read(&mut self) -> Result<(), Failure> {
        if !self.has_room() {
            self.has_stalled = true;
            self.connection.flush().await?;
            return std::future::pending().await;
        }
        let mut next = Some(self.connection.next().await?);
        while let Some(packet) = next {
            self.handle(packet)?;
            next = if self.has_room() { self.connection.ready()? } else { None };
        }
        Ok(())
    }

    fn handle(&mut self, packet: Incoming) -> Result<(), Failure> {
        let misconfigured = |problem| Failure::new(FailureKind::Misconfigured, problem);
        match packet {
            Incoming::Publish(publication) => self.add(publication),
            Incoming::SubAck(denials) => {
                if let Some((filter, denial)) =
                    self.filters.iter().zip(denials).find_map(|(filter, denial)| Some((filter, denial?)))
                {
                    return Err(misconfigured(format!(
                        "the broker does not grant {filter} at QoS 1: {denial}"
                    )));
                }
                self.answers_due = self.answers_due.saturating_sub(1);
            }
            Incoming::UnsubAck(None) => self.answers_due = self.answers_due.saturating_sub(1),
            Incoming::UnsubAck(Some(reason)) => {
                let failure = misconfigured(format!(
                    "the broker does not remove an earlier `topic` from the session: {reason}"
                ));
                return Err(failure.hint("let this user unsubscribe, or change `client_id`"));
            }
            Incoming::PingResp => self.pings_due = self.pings_due.saturating_sub(1),
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, publication: Publication) {
        let metadata = self.metadata.of(&publication);
        let Publication { topic, payload, id, retain, is_repeat, properties } = publication;
        self.is_quiet = false;
        if let Some(packet_ids) = &mut self.packet_ids {
            self.dropped += packet_ids.skipped_before(id, is_repeat);
        }
        let clears_retained = retain && payload.is_empty();
        // Version 3.1.1 sends each retained message again for every connection.
        let is_known = retain
            && !is_repeat
            && self.connection.version == Version::V3
            && self.stored.caught_up.iter().any(|filter| matches(filter, &topic));
        if clears_retained || is_known {
            return self.waiting.push_back(Unacknowledged { id, record: None, size: 0 });
        }
        let topic_size = 3 * topic.len() + topic.split('/').count() * size_of::<Value>();
        let properties_size: usize = properties.iter().map(|(name, value)| name.len() + value.len()).sum();
        let size = payload.len() + topic_size + 2 * properties_size;
        let record = Record { headers: properties, metadata, ..Record::new(payload) };
        self.waiting_bytes += size;
        self.waiting.push_back(Unacknowledged { id, record: Some(record), size });
    }

    /// The first waiting messages, to be stored. Those in front of them that have no record are acknowledged.
    pub fn next_batch(&mut self) -> Vec<Record> {
        self.acknowledge(self.waiting.iter().take_while(|message| message.record.is_none()).count());
        let mut batch = Vec::new();
        let mut bytes = 0;
        for record in self.waiting.iter().map_while(|message| message.record.as_ref()) {
            if batch.len() == MAX_BATCH || bytes > MAX_BATCH_BYTES {
                break;
            }
            bytes += record.body.len();
            batch.push(record.clone());
        }
        batch
    }

    /// Acknowledges the first waiting messages, since acknowledgements must go in the order of their messages.
    pub fn acknowledge(&mut self, count: usize) {
        for Unacknowledged { id, size, .. } in self.waiting.drain(..count) {
            self.waiting_bytes -= size;
            if id != 0 {
                self.connection.outgoing.extend(puback(id));
            }
        }
    }

    /// Takes the waiting messages of QoS 0, which the broker will not send again, and forgets the others.
    pub fn take_unrepeatable(&mut self) -> Vec<Record> {
        self.waiting_bytes = 0;
        self.waiting
            .drain(..)
            .filter(|message| message.id == 0)
            .filter_map(|message| message.record)
            .collect()
    }

    pub fn ping(&mut self) {
        self.connection.outgoing.extend(PING);
        self.pings_due += 1;
    }

    /// Gives a position to store, once the broker has answered a ping with no message before it. Removed filters are then
    /// gone, and added ones' retained messages are stored. Call this only while no message waits.
    pub fn catch_up(&mut self) -> Option<Position> {
        let is_caught_up = self.stored.filters == self.filters && self.stored.caught_up == self.filters;
        if is_caught_up || self.answers_due > 0 || self.pings_due > 0 {
            return None;
        }
        if !std::mem::replace(&mut self.is_quiet, true) {
            self.ping();
            return None;
        }
        self.stored = StoredSession { filters: self.filters.clone(), caught_up: self.filters.clone() };
        Some(self.position())
    }
}
