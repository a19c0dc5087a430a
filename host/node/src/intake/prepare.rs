//! Turns what a caller sent into messages and mapping-log lines, in one pass and before any commit.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use towline_mapping::{InputFormat, JsonEvents};
use towline_queue::{Attributes, Content, Messages, Transaction};
use towline_transports::{Accepted, Parcel, Rejection, RejectionKind, SECRET_MARK, Sent};

use super::body::{empty, to_json, with_members};
use super::{Part, Replayed, unavailable};
use crate::convert::{Memories, Passage, check_payload};
use crate::mapping_log::Cause;
use crate::plan::Mapping;
use crate::{Node, Origin, Product};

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
}

pub(crate) struct Mapped {
    pub mapping: Arc<Mapping>,
    /// How many events each map has filtered out.
    filtered: Vec<u64>,
    /// The map of each message that is not to be stored.
    pub askers: Vec<usize>,
    pub memories: Mutex<Memories>,
}

impl Mapped {
    /// Whether it has anything to commit beside its messages.
    pub fn has_notes(&self) -> bool {
        self.filtered.iter().any(|count| *count > 0) || !self.memories.lock().is_empty()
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
        let (size, memories) = (body.size(), Memories::lock(&mapping.converter).await);
        if size <= MAX_INLINE_BYTES && !mapping.converter.has_plugin() {
            return Gathering::new(mapping, Origin::now(&self.ids), size).gather(&body, memories);
        }
        let (turn, waiter) = (mapping.turns.clone().acquire_owned().await, Waiter::default());
        let (node, mapping, abandoned) = (self.clone(), mapping.clone(), waiter.0.clone());
        let work = move || {
            let _turn = turn;
            Gathering::new(&mapping, Origin { abandoned: Some(&abandoned), ..Origin::now(&node.ids) }, size)
                .gather(&body, memories)
        };
        tokio::task::spawn_blocking(work).await.map_err(unavailable)?
    }

    /// Counts a rejection against its map, if it was for a bad event.
    pub(crate) fn count_failed(&self, map: &str, rejection: &Rejection) {
        if ![RejectionKind::Unavailable, RejectionKind::Unknown].contains(&rejection.kind) {
            let mut change = Transaction::default();
            change.add(counter(map, "failed"), 1);
            self.store.commit_later(change);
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

/// A submission's products so far.
struct Gathering<'a> {
    mapping: &'a Arc<Mapping>,
    origin: Origin<'a>,
    size: usize,
    /// One for each of the mapping's routes, once it has something, with the map that it had that from last.
    parts: Vec<Option<(Part<Messages>, Option<usize>)>>,
    accepted: Accepted,
    filtered: Vec<u64>,
    askers: Vec<usize>,
}

impl<'a> Gathering<'a> {
    fn new(mapping: &'a Arc<Mapping>, origin: Origin<'a>, size: usize) -> Self {
        let parts = mapping.routes.iter().map(|_| None).collect();
        Self {
            mapping,
            origin,
            size,
            parts,
            accepted: Accepted::default(),
            filtered: Vec::new(),
            askers: Vec::new(),
        }
    }

    fn gather(mut self, body: &'a Body, mut memories: Memories) -> Result<Prepared, Rejection> {
        match body {
            Body::Decoded(events) => self.convert(events, &mut memories)?,
            Body::Replayed(events, transport) => self.replay(events, transport, &mut memories)?,
            Body::Sent(sent, format) => {
                for Sent { body, headers, members } in sent {
                    self.origin.headers = headers;
                    let events = self.json_of(body, *format)?;
                    let enlarged =
                        members.as_ref().map(|members| with_members(&events, members)).transpose()?;
                    self.convert(enlarged.as_deref().unwrap_or(&events), &mut memories)?;
                }
            }
        }
        let Self { mapping, parts, accepted, filtered, askers, .. } = self;
        let mapped = Mapped { mapping: mapping.clone(), filtered, askers, memories: Mutex::new(memories) };
        Ok(Prepared {
            parts: parts.into_iter().flatten().map(|(part, _)| part.finish()).collect(),
            accepted,
            mapped: Some(mapped),
            values: Vec::new(),
        })
    }

    fn convert(&mut self, events: &[u8], memories: &mut Memories) -> Result<(), Rejection> {
        let (converter, origin) = (&self.mapping.converter, self.origin);
        converter.convert(&mut JsonEvents::default(), (events, true), (&origin, memories), |product| {
            self.take(product)
        })
    }

    fn replay(
        &mut self,
        events: &[Replayed],
        transport: &str,
        memories: &mut Memories,
    ) -> Result<(), Rejection> {
        let (converter, now, mut ids) = (&self.mapping.converter, self.origin, self.origin.ids.series());
        for Replayed { id, time, sequence, input } in events {
            let origin = Origin { time: *time, replay: Some((ids.take(), *sequence)), ..now };
            let take = |product: Product| match product {
                Product::Payload { of, .. } | Product::Filtered { of, .. }
                    if converter.mappers[of.mapper].outlets[of.outlet].transport != transport => {}
                product => self.take(product),
            };
            let converted = converter.convert(
                &mut JsonEvents::default(),
                (input.get().as_bytes(), true),
                (&origin, memories),
                take,
            );
            converted.map_err(|rejection| Rejection {
                error: format!("message {id}: {}", rejection.error.trim_start_matches("line 1: ")),
                ..rejection
            })?;
        }
        Ok(())
    }

    fn json_of(&mut self, bytes: &'a [u8], format: Option<InputFormat>) -> Result<Cow<'a, [u8]>, Rejection> {
        let converter = &self.mapping.converter;
        if bytes.is_empty() {
            return Err(empty());
        } else if let Some(events) = converter.decode(bytes, &self.origin)? {
            if events.is_empty() {
                self.note_undecoded(bytes);
            }
            return Ok(events.into());
        }
        to_json(converter, (bytes, self.origin.headers), format)
    }

    /// A decoder has made no event of what it was given.
    fn note_undecoded(&mut self, bytes: &[u8]) {
        let shown = if self.mapping.has_secrets { b"***" } else { bytes };
        let (id, input) = (
            self.origin.ids.series().take(),
            serde_json::Value::from(String::from_utf8_lossy(shown)).to_string(),
        );
        for outlet in 0..self.mapping.converter.mappers.first().map_or(0, |mapper| mapper.outlets.len()) {
            let of = Passage {
                mapper: 0,
                outlet,
                id,
                input: input.as_bytes(),
                time: self.origin.time,
                sequence: 0,
                is_further: false,
            };
            self.take(Product::Filtered { of, counts: outlet == 0 });
        }
    }

    #[inline]
    fn part(&mut self, of: &Passage) -> &mut Part<Messages> {
        let index = self.mapping.route_of[of.mapper][of.outlet];
        let (part, last) = self.parts[index].get_or_insert_with(|| {
            (Part::new(&self.mapping.routes[index], self.origin.time, self.size), None)
        });
        if let Some(lines) = part.lines.as_mut().filter(|_| last.replace(of.mapper) != Some(of.mapper)) {
            let mapper = &self.mapping.converter.mappers[of.mapper];
            lines.set_map(&mapper.name, mapper.outlets[of.outlet].transform.as_deref());
        }
        part
    }

    /// The event without its secrets, if it has any and is to be logged.
    #[inline]
    fn masked(&self, of: &Passage) -> Option<Vec<u8>> {
        let Mapping { has_secrets, routes, route_of, converter, .. } = &**self.mapping;
        (*has_secrets && routes[route_of[of.mapper][of.outlet]].log.is_some())
            .then(|| converter.masked(of.input))
    }

    #[inline]
    fn take(&mut self, product: Product) {
        match product {
            Product::Event(_) => self.accepted.accepted += 1,
            Product::Payload { of, bytes, content, mut headers } => {
                headers.extend(self.mapping.has_secrets.then(|| (SECRET_MARK.into(), String::new())));
                self.accepted.first_id.get_or_insert(of.id);
                let (attributes, masked) =
                    (Attributes { headers, ..Attributes::default() }, self.masked(&of));
                let (cause, part) = (cause_of(&of, masked.as_deref()), self.part(&of));
                part.add(
                    &Parcel { attributes, ..Parcel::new(of.id, of.time.as_microsecond(), content, bytes) },
                    Some(cause),
                );
                if !part.is_stored() {
                    self.askers.push(of.mapper);
                }
            }
            Product::Filtered { of, counts } => {
                self.filtered.resize(self.filtered.len().max(of.mapper + 1), 0);
                self.filtered[of.mapper] += u64::from(counts);
                self.accepted.filtered += u64::from(counts);
                let masked = self.masked(&of);
                self.part(&of)
                    .lines
                    .iter_mut()
                    .for_each(|lines| lines.add_filtered(of.id, cause_of(&of, masked.as_deref())));
            }
        }
    }
}

#[inline]
fn cause_of<'a>(of: &Passage<'a>, masked: Option<&'a [u8]>) -> Cause<'a> {
    Cause {
        input: masked.unwrap_or(of.input),
        sequence: of.sequence,
        is_further: of.is_further,
        is_masked: masked.is_some(),
    }
}
