//! The log's entries as events, and the replays that have been made of each.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;

use indexmap::IndexMap;
use towline_connector::MessageId;
use towline_mapping_log::{Cursor, Entry, Filter, Folders, MessageStatus, Order, search};

use crate::remap::{Payload, digest};

/// One event of one transport. It has several messages if a plugin made several payloads of it.
pub(crate) struct LoggedEvent {
    pub first: Entry,
    further: Vec<Entry>,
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

    /// Its payloads, unless the log lacks a part of one.
    pub fn payloads(&self) -> Option<Vec<Payload>> {
        let sent = self.entries().filter(|entry| entry.status != MessageStatus::Filtered);
        let payload = |entry: &Entry| Payload { bytes: entry.bytes().into(), headers: entry.headers.clone() };
        sent.map(|entry| entry.payload_size.is_none().then(|| payload(entry))).collect()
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
    /// The id of the latest.
    pub latest: MessageId,
    /// The [`digest`] of its payloads, if the log has them whole.
    pub digest: Option<u64>,
    /// The messages of any of them that are still queued.
    pub queued: Vec<MessageId>,
}

/// The replays of each event that `filter` could find, by the id of the event's first message.
pub(crate) fn find_replays(folders: &Folders, filter: &Filter) -> io::Result<HashMap<MessageId, Replays>> {
    let mut all: HashMap<MessageId, Replays> = HashMap::new();
    for_each_event(folders, &filter.for_replays(), |event| {
        let mut queued = all.remove(&event.root()).map(|earlier| earlier.queued).unwrap_or_default();
        queued.extend(event.queued());
        let digest = event.payloads().map(|payloads| digest(&payloads));
        all.insert(event.root(), Replays { latest: event.first.id, digest, queued });
        Ok(())
    })?;
    Ok(all)
}
