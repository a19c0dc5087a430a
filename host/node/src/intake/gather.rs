//! Collects what a map makes of one submission, and counts the memory that it takes.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_mapping::{InputFormat, JsonEvents};
use towline_store::{Attributes, Messages};
use towline_transports::{Accepted, Parcel, Rejection, SECRET_MARK, Sent};

use super::body::{empty, to_json, with_members};
use super::prepare::{Mapped, Source};
use super::{Body, Cost, Part, Prepared, Replayed};
use crate::convert::{Memories, Passage};
use crate::mapping_log::Cause;
use crate::plan::Mapping;
use crate::{Origin, Product};

/// About what `on_change` takes to remember an event.
const CHANGE_BYTES: usize = 192;
/// About what a message takes while it is delivered without a queue, beside a copy of its bytes.
const DIRECT_BYTES: usize = 192;

/// A submission's products so far.
pub(super) struct Gathering<'a> {
    mapping: &'a Arc<Mapping>,
    origin: Origin<'a>,
    size: usize,
    /// One for each of the mapping's routes, once it has something, with the map that it had that from last.
    parts: Vec<Option<(Part<Messages>, Option<usize>)>>,
    accepted: Accepted,
    filtered: Vec<u64>,
    sources: Vec<Source>,
    /// What `on_change` adds to the cost of each message.
    change_bytes: usize,
    tally: Tally,
    pub cost: Cost,
}

/// The memory that a submission takes.
#[derive(Default, Clone, Copy)]
struct Tally {
    /// The JSON that has been made of the body that is being mapped.
    json: usize,
    messages: usize,
    /// Log lines, and what is kept for each event.
    other: usize,
}

impl Tally {
    /// The store copies the messages to write them, and by then the JSON has been freed.
    #[inline]
    fn total(self) -> usize {
        self.messages + self.messages.max(self.json) + self.other
    }
}

impl<'a> Gathering<'a> {
    pub fn new(mapping: &'a Arc<Mapping>, origin: Origin<'a>, size: usize, cost: Cost) -> Self {
        let remembers = mapping.converter.mappers.iter().any(|mapper| mapper.map.trigger.remembers());
        Self {
            mapping,
            origin,
            size,
            parts: mapping.routes.iter().map(|_| None).collect(),
            accepted: Accepted::default(),
            filtered: Vec::new(),
            sources: Vec::new(),
            change_bytes: if remembers { CHANGE_BYTES } else { 0 },
            tally: Tally::default(),
            cost,
        }
    }

    pub fn gather(&mut self, body: &'a Body, memories: &mut Memories) -> Result<(), Rejection> {
        match body {
            Body::Decoded(events) => self.convert(events, memories),
            Body::Replayed(events, transport) => self.replay(events, transport, memories),
            Body::Sent(sent, format) => sent.iter().try_for_each(|sent| self.add(sent, *format, memories)),
        }
    }

    pub fn finish(self, memories: Memories) -> Prepared {
        let Self { mapping, parts, accepted, filtered, sources, cost, .. } = self;
        let mapped = Mapped { mapping: mapping.clone(), filtered, sources, memories: Mutex::new(memories) };
        Prepared {
            parts: parts.into_iter().flatten().map(|(part, _)| part.finish()).collect(),
            accepted,
            mapped: Some(mapped),
            values: Vec::new(),
            cost,
        }
    }

    fn add(
        &mut self,
        sent: &'a Sent,
        format: Option<InputFormat>,
        memories: &mut Memories,
    ) -> Result<(), Rejection> {
        self.origin.headers = &sent.headers;
        self.tally.json = 0;
        let mut events = self.json_of(&sent.body, format)?;
        if let Some(members) = &sent.members {
            events = with_members(&events, members, |size| self.cover_json(events.len() + size))?.into();
        }
        if let Cow::Owned(json) = &events {
            self.cover_json(json.len())?;
        }
        self.convert(&events, memories)
    }

    fn cover_json(&mut self, size: usize) -> Result<(), Rejection> {
        self.tally.json = size;
        self.cost.cover(self.tally.total())
    }

    fn convert(&mut self, events: &[u8], memories: &mut Memories) -> Result<(), Rejection> {
        let (converter, origin) = (&self.mapping.converter, self.origin);
        converter.try_convert(&mut JsonEvents::default(), (events, true), (&origin, memories), |product| {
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
                    if converter.mappers[of.mapper].outlets[of.outlet].transport != transport =>
                {
                    Ok(())
                }
                product => self.take(product),
            };
            let converted = converter.try_convert(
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
                self.note_undecoded(bytes)?;
            }
            return Ok(events.into());
        }
        to_json(converter, (bytes, self.origin.headers), format, |size| self.cover_json(size))
    }

    /// A decoder has made no event of what it was given.
    fn note_undecoded(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        let shown = if self.mapping.has_secrets { b"***" } else { bytes };
        let (id, input) = (
            self.origin.ids.series().take(),
            serde_json::Value::from(String::from_utf8_lossy(shown)).to_string(),
        );
        for outlet in 0..self.mapping.converter.mappers.first().map_or(0, |mapper| mapper.outlets.len()) {
            let of = Passage {
                mapper: 0,
                outlet,
                event: 0,
                id,
                input: input.as_bytes(),
                time: self.origin.time,
                sequence: 0,
                is_further: false,
            };
            self.take(Product::Filtered { of, counts: outlet == 0 })?;
        }
        Ok(())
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
    fn take(&mut self, product: Product) -> Result<(), Rejection> {
        match product {
            Product::Event(_) => {
                self.accepted.accepted += 1;
                return Ok(());
            }
            Product::Payload { of, bytes, content, mut headers } => {
                headers.extend(self.mapping.has_secrets.then(|| (SECRET_MARK.into(), String::new())));
                self.accepted.first_id.get_or_insert(of.id);
                let attributes = Attributes { headers, ..Attributes::default() };
                let parcel =
                    Parcel { attributes, ..Parcel::new(of.id, of.time.as_microsecond(), content, bytes) };
                let masked = self.masked(&of);
                let part = self.part(&of);
                let stored_before = part.messages.stored_size();
                let logged_before = part.log_size();
                part.add(&parcel, Some(cause_of(&of, masked.as_deref())));
                let stored = (part.messages.stored_size() - stored_before) as usize;
                let logged = part.log_size() - logged_before;
                if !part.is_stored() {
                    self.sources.push(Source { mapper: of.mapper, event: of.event });
                    self.tally.other += DIRECT_BYTES;
                }
                self.tally.messages += stored;
                self.tally.other += logged + self.change_bytes;
            }
            Product::Filtered { of, counts } => {
                self.filtered.resize(self.filtered.len().max(of.mapper + 1), 0);
                self.filtered[of.mapper] += u64::from(counts);
                self.accepted.filtered += u64::from(counts);
                let masked = self.masked(&of);
                if let Some(lines) = &mut self.part(&of).lines {
                    let before = lines.size();
                    lines.add_filtered(of.id, cause_of(&of, masked.as_deref()));
                    let logged = lines.size() - before;
                    self.tally.other += logged;
                }
            }
        }
        self.cost.cover(self.tally.total())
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
