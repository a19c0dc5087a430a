//! Turns what a caller sent into messages and mapping-log lines, in one pass and before any commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use towline_mapping::InputFormat;
use towline_store::{Content, Messages, Transaction};
use towline_transports::{Accepted, Parcel, Rejection, RejectionKind, Sent};

use super::body::empty;
use super::gather::Gathering;
use super::{Cost, Part, Replayed, unavailable};
use crate::convert::{Memories, check_payload};
use crate::plan::Mapping;
use crate::{Node, Origin};

/// A larger body is mapped on a thread of its own, so that it does not keep small ones waiting.
pub(crate) const MAX_INLINE_BYTES: usize = 256 * 1024;

/// What is to be mapped, for one commit.
pub(crate) enum Body {
    /// What callers sent, with any format that their listener insists on.
    Sent(Vec<Sent>, Option<InputFormat>),
    /// JSON events from a file, which has already been through its format or decoder.
    Decoded(Bytes),
    /// Events from the mapping log, for this one transport.
    Replayed(Vec<Replayed>, String),
}

#[derive(Default)]
pub(crate) struct Prepared {
    pub parts: Vec<Part<Arc<Messages>>>,
    pub accepted: Accepted,
    /// What its maps did, unless this is ready payloads.
    pub mapped: Option<Mapped>,
    /// Store values to set in the same commit, such as a source's position.
    pub values: Vec<(String, Vec<u8>)>,
    /// Its share of the node's memory, which it holds until it is committed or turned away.
    pub cost: Cost,
}

pub(crate) struct Mapped {
    pub mapping: Arc<Mapping>,
    /// How many events each map has filtered out.
    pub filtered: Vec<u64>,
    /// Where each message that is not to be stored came from.
    pub sources: Vec<Source>,
    pub memories: Mutex<Memories>,
}

/// The numbers of the map and the event that made a message.
pub(crate) struct Source {
    pub mapper: usize,
    pub event: usize,
}

impl Mapped {
    pub fn has_filtered(&self) -> bool {
        self.filtered.iter().any(|count| *count > 0)
    }

    pub fn add_to(&self, change: &mut Transaction) {
        let converter = &self.mapping.converter;
        for (mapper, count) in converter.mappers.iter().zip(&self.filtered).filter(|(_, count)| **count > 0) {
            change.add(counter(&mapper.name, "filtered"), *count);
        }
        self.memories.lock().add_to(converter, change);
    }
}

/// Says, by being dropped, that nobody waits for some work any longer.
#[derive(Default)]
pub(crate) struct Waiter(pub Arc<AtomicBool>);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The name under which the store counts a map's `failed` or `filtered` events.
pub(crate) fn counter(map: &str, what: &str) -> String {
    format!("map/{map}/{what}")
}

impl Node {
    pub(super) fn prepare_payloads(
        &self,
        transport: &str,
        payloads: &[Sent],
        claimed: Content,
    ) -> Result<Prepared, Rejection> {
        let (route, time, mut ids) =
            (&self.plan().route(transport)?, Origin::now(&self.ids).time, self.ids.series());
        let (mut part, mut accepted) =
            (Part::new(route, time, payloads.iter().map(|sent| sent.body.len()).sum()), Accepted::default());
        for Sent { body: payload, .. } in payloads {
            if payload.is_empty() {
                return Err(empty());
            }
            let (id, content) =
                (ids.take(), if str::from_utf8(payload).is_ok() { claimed } else { Content::Bytes });
            check_payload(transport, &*route.destination, payload, content, &[])?;
            part.add(&Parcel::new(id, time.as_microsecond(), content, payload), None);
            accepted.accepted += 1;
            accepted.first_id.get_or_insert(id);
        }
        Ok(Prepared { parts: vec![part.finish()], accepted, ..Prepared::default() })
    }

    pub(crate) async fn prepare_events(
        self: &Arc<Self>,
        map: &str,
        body: Body,
    ) -> Result<Prepared, Rejection> {
        let mapping = &self.plan().mapping(map)?;
        let size = body.size();
        let mut memories = Memories::lock(&mapping.converter, &self.store).await;
        if size <= MAX_INLINE_BYTES && !mapping.converter.has_plugin() {
            let mut gathering = Gathering::new(mapping, Origin::now(&self.ids), size, Cost::inline());
            let gathered = gathering.gather(&body, &mut memories);
            if !gathering.cost.is_outgrown() {
                return gathered.map(|()| gathering.finish(memories));
            }
            memories.roll_back();
        }
        let turn = mapping.turns.clone().acquire_owned().await;
        let waiter = Waiter::default();
        let (node, mapping, abandoned) = (self.clone(), mapping.clone(), waiter.0.clone());
        let work = move || {
            let _turn = turn;
            let cost = Cost::blocking(size)?;
            let origin = Origin { abandoned: Some(&abandoned), ..Origin::now(&node.ids) };
            let mut gathering = Gathering::new(&mapping, origin, size, cost);
            gathering.gather(&body, &mut memories)?;
            Ok(gathering.finish(memories))
        };
        tokio::task::spawn_blocking(work).await.map_err(unavailable)?
    }

    /// Counts a rejection against its map, if it was for a bad event.
    pub(crate) fn count_failed(&self, map: &str, rejection: &Rejection) {
        if ![RejectionKind::Unavailable, RejectionKind::Unknown].contains(&rejection.kind) {
            let mut change = Transaction::default();
            change.add(counter(map, "failed"), 1);
            self.store.commit_later(change);
            if let Ok(mapping) = self.plan().mapping(map) {
                mapping.refusals.add(&rejection.error);
            }
        }
    }
}

impl Body {
    fn size(&self) -> usize {
        match self {
            Self::Sent(sent, _) => sent.iter().map(|sent| sent.body.len()).sum(),
            Self::Decoded(events) => events.len(),
            Self::Replayed(events, _) => events.iter().map(|event| event.input.get().len()).sum(),
        }
    }
}
