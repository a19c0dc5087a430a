//! The log's entries as events, and the replays that have been made of each.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;

use indexmap::IndexMap;
use towline_connector::MessageId;
use towline_mapping_log::{Cursor, Entry, Fate, Filter, Folders, MessageStatus, Order, search};

use crate::remap::Payload;

/// One event of one transport. It has several messages if a plugin made several payloads of it.
pub(crate) struct LoggedEvent {
    pub first: Entry,
    further: Vec<Entry>,
}

/// What was made of an event when it came in, or by one replay.
#[derive(Clone)]
pub(crate) struct Version {
    /// The id of its first message.
    pub id: MessageId,
    /// Its payloads, unless the log lacks a part of one.
    pub payloads: Option<Box<[Payload]>>,
    pub sequence: Option<u64>,
    /// True if all of its messages have been delivered.
    pub is_delivered: bool,
    pub has_dead_letter: bool,
    pub is_queued: bool,
    /// True if one of its messages has left its queue, and is nowhere.
    pub is_lost: bool,
}

impl LoggedEvent {
    fn of(first: Entry) -> Self {
        Self { first, further: Vec::new() }
    }

    /// The id of the message that was made of it when it came in.
    pub fn root(&self) -> MessageId {
        self.first.replay_of.unwrap_or(self.first.id)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        std::iter::once(&self.first).chain(&self.further)
    }

    /// What was last made of the event: by its latest replay, or else when it came in.
    pub fn latest(&self, replays: &HashMap<MessageId, Replays>) -> Version {
        replays.get(&self.root()).map_or_else(|| self.version(), |replays| replays.latest.clone())
    }

    fn version(&self) -> Version {
        let sent = self.entries().filter(|entry| entry.status != MessageStatus::Filtered);
        let payload = |entry: &Entry| Payload { bytes: entry.bytes().into(), headers: entry.headers.clone() };
        let is_loss = |fate| matches!(fate, Fate::Expired | Fate::Evicted | Fate::Purged | Fate::Damaged);
        Version {
            id: self.first.id,
            payloads: sent.map(|entry| entry.payload_size.is_none().then(|| payload(entry))).collect(),
            sequence: self.first.sequence,
            is_delivered: self.entries().all(|entry| entry.status == MessageStatus::Ended(Fate::Delivered)),
            has_dead_letter: self
                .entries()
                .any(|entry| entry.status == MessageStatus::Ended(Fate::DeadLettered)),
            is_queued: self.first.is_queued(),
            is_lost: self
                .entries()
                .any(|entry| matches!(entry.status, MessageStatus::Ended(fate) if is_loss(fate))),
        }
    }

    /// Its messages that are still queued.
    pub fn queued(&self) -> impl Iterator<Item = MessageId> {
        self.entries().filter(|entry| entry.is_queued()).map(|entry| entry.id)
    }

    fn goes_on_with(&self, next: &Entry) -> bool {
        let [own, other] = [&self.first, next]
            .map(|entry| (entry.time, &entry.map, entry.input.as_ref().map(|json| json.get())));
        next.further && own == other
    }
}

/// Gives `visit` each event that matches, oldest first for each transport, and then gives where the logs ended.
/// A rejected submission was its sender's to deal with, and is no event.
pub(crate) fn for_each_event(
    folders: &Folders,
    filter: &Filter,
    mut visit: impl FnMut(LoggedEvent) -> io::Result<()>,
) -> io::Result<Cursor> {
    let mut open: IndexMap<String, LoggedEvent> = IndexMap::new();
    let searched = search(folders, filter, Order::OldestFirst, |entry| {
        match open.get_mut(&entry.transport) {
            _ if entry.refusal.is_some() => {}
            Some(event) if event.goes_on_with(&entry) => event.further.push(entry),
            Some(event) => visit(std::mem::replace(event, LoggedEvent::of(entry)))?,
            None => _ = open.insert(entry.transport.clone(), LoggedEvent::of(entry)),
        }
        Ok(ControlFlow::Continue(()))
    })?;
    open.into_values().try_for_each(visit)?;
    Ok(searched.end)
}

/// What the log knows of an event's replays.
pub(crate) struct Replays {
    pub latest: Version,
    /// The messages of any of them that are still queued.
    pub queued: Vec<MessageId>,
}

/// The replays of each event that `filter` could find, by the id of the event's first message.
pub(crate) fn find_replays(folders: &Folders, filter: &Filter) -> io::Result<HashMap<MessageId, Replays>> {
    let mut all: HashMap<MessageId, Replays> = HashMap::new();
    for_each_event(folders, &filter.for_replays(), |event| {
        let mut queued = all.remove(&event.root()).map(|earlier| earlier.queued).unwrap_or_default();
        queued.extend(event.queued());
        all.insert(event.root(), Replays { latest: event.version(), queued });
        Ok(())
    })?;
    Ok(all)
}
