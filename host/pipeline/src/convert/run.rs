//! One pass over a submission's events. Plugins get them in batches.

use std::borrow::Cow;

use towline_connector::{Charset, Content, Rejection, RejectionKind};
use towline_mapping::{Event, Fault, JsonEvents, Macros, Map, Next, PayloadKind};
use towline_plugins::{Failed, Occasion, Reply, Requests, Transform};
use towline_store::IdSeries;

use super::mapper::Headers;
use super::rejections::{at_line, plugin_fault};
use super::{Arrival, Converter, MapStates, Product, Provenance};

/// A rejection, with the offset of its cause in the text. Lines are counted only once a pass has failed.
struct RejectionAt {
    offset: usize,
    rejection: Rejection,
}

/// The state of a pass for one transport of one map.
struct Lane<'a> {
    transport: &'a str,
    ids: IdSeries<'a>,
    /// The ids of an event's second and later payloads, which cannot be known when a plugin is told the event's id.
    further_ids: IdSeries<'a>,
    plugin: Option<(&'a Transform, Occasion)>,
    /// The batch that is being gathered for the plugin.
    requests: Option<Requests>,
    /// The events in that batch.
    batched: Vec<Batched<'a>>,
}

/// An event that waits for a plugin.
struct Batched<'a> {
    of: Provenance<'a>,
    offset: usize,
    headers: Headers,
}

pub(super) struct Run<'a, F> {
    converter: &'a Converter,
    text: &'a [u8],
    arrival: Arrival<'a>,
    states: &'a mut MapStates,
    /// For each map that has had an event, a lane for each of its transports.
    lanes: Vec<Vec<Lane<'a>>>,
    /// The time of arrival in RFC 3339, if a map uses it.
    time: String,
    /// The index of the event that is being mapped.
    event: usize,
    take: F,
}

impl<'a, F: FnMut(Product) -> Result<(), Rejection>> Run<'a, F> {
    pub fn new(
        converter: &'a Converter,
        text: &'a [u8],
        arrival: &Arrival<'a>,
        states: &'a mut MapStates,
        take: F,
    ) -> Self {
        let uses_time = converter.mappers.iter().any(|mapper| mapper.map.uses_time());
        let time = if uses_time { format!("{:.6}", arrival.time) } else { String::new() };
        let lanes = converter.mappers.iter().map(|_| Vec::new()).collect();
        Self { converter, text, arrival: *arrival, states, lanes, time, event: 0, take }
    }

    /// Converts the events from where `events` stands. Unless the text `is_complete`, its last event may be cut short.
    pub fn convert(mut self, events: &mut JsonEvents, is_complete: bool) -> Result<(), Rejection> {
        let converter = self.converter;
        let source = &converter.source;
        let mut first = Event::default();
        let mut routed = Event::default();
        let mut buffer = Vec::with_capacity(256);
        while let Next::Event(input) = events
            .next(self.text, is_complete, source.first_inputs(), &mut first)
            .map_err(|error| self.on_line(error.line, converter.reject_fault(&error.fault)))?
        {
            (self.take)(Product::Event(input))?;
            let offset = events.event_offset();
            let mappers = source.route(&first).map_err(|fault| self.locate_fault(events, offset, &fault))?;
            for &mapper in mappers {
                let event = if source.is_router() {
                    let read = converter.mappers[mapper].map.inputs().read(input, &mut routed);
                    read.map_err(|(within, fault)| self.locate_fault(events, offset + within, &fault))?;
                    &routed
                } else {
                    &first
                };
                self.map(mapper, event, input, offset, &mut buffer).map_err(|at| self.locate(events, at))?;
            }
            self.event += 1;
        }
        self.flush_where(|_, _| true).map_err(|at| self.locate(events, at))
    }

    fn locate_fault(&self, events: &JsonEvents, offset: usize, fault: &Fault) -> Rejection {
        self.locate(events, RejectionAt { offset, rejection: self.converter.reject_fault(fault) })
    }

    fn locate(&self, events: &JsonEvents, at: RejectionAt) -> Rejection {
        self.on_line(events.line_at(self.text, at.offset), at.rejection)
    }

    /// A replayed event is converted by itself, so its line would say nothing.
    fn on_line(&self, line: u64, rejection: Rejection) -> Rejection {
        if self.arrival.replay.is_some() { rejection } else { at_line(line, rejection) }
    }

    fn open_lanes(&mut self, index: usize) {
        let arrival = self.arrival;
        let mapper = &self.converter.mappers[index];
        let occasion =
            || Occasion::new(&mapper.name, mapper.map.inputs().names(), arrival.time, arrival.headers);
        self.lanes[index].extend(mapper.transports.iter().map(|transport| Lane {
            transport: &transport.name,
            ids: arrival.ids.series(),
            further_ids: arrival.ids.series(),
            plugin: transport.transform.as_deref().map(|transform| (transform, occasion())),
            requests: None,
            batched: Vec::new(),
        }));
    }

    /// Applies the map's conditions. An event that passes gets its sequence number, or 0 if the map numbers none.
    #[inline]
    fn filter_and_number(&mut self, mapper: usize, map: &Map, event: &Event) -> Result<Option<u64>, Fault> {
        if !map.trigger.allows(event)? {
            return Ok(None);
        }
        Ok(match (self.arrival.replay, self.states.of(mapper)) {
            (Some((_, 0)), Some(state)) if map.uses_sequence() => Some(state.next_sequence()),
            (Some((_, sequence)), _) => Some(sequence),
            (None, Some(state)) => {
                let has_changed = map.trigger.has_changed(event, state);
                has_changed.then(|| if map.uses_sequence() { state.next_sequence() } else { 0 })
            }
            (None, None) => Some(0),
        })
    }

    /// Puts one event through one map, for each of that map's transports.
    #[inline]
    fn map(
        &mut self,
        mapper: usize,
        event: &Event,
        input: &'a [u8],
        offset: usize,
        buffer: &mut Vec<u8>,
    ) -> Result<(), RejectionAt> {
        let converter = self.converter;
        let map = &*converter.mappers[mapper].map;
        let here = |rejection| RejectionAt { offset, rejection };
        let fault_here = |fault: Fault| here(converter.reject_fault(&fault));
        if self.lanes[mapper].is_empty() {
            self.open_lanes(mapper);
        }
        let number = self.filter_and_number(mapper, map, event).map_err(fault_here)?;
        let sequence = number.unwrap_or(0);
        let time = map.event_time(event).unwrap_or(self.arrival.time);
        for (index, transport) in converter.mappers[mapper].transports.iter().enumerate() {
            if converter.mappers.len() > 1 {
                // Another map's plugin may still hold earlier events for this transport, which must keep their order.
                self.flush_where(|other, lane| other != mapper && lane.transport == transport.name)?;
            }
            let lane = &mut self.lanes[mapper][index];
            let id = self.arrival.replay.map_or_else(|| lane.ids.take(), |(id, _)| id);
            let of = Provenance {
                mapper,
                transport: index,
                event: self.event,
                id,
                input,
                time,
                sequence,
                is_further: false,
            };
            if number.is_none() {
                (self.take)(Product::Filtered { of, counts: index == 0 }).map_err(here)?;
                continue;
            }
            let hex = map.uses_id().then(|| id.hex());
            let id_text = hex.as_ref().and_then(|hex| str::from_utf8(hex).ok()).unwrap_or_default();
            let macros = Macros { id: id_text, sequence, time: (self.arrival.time, &self.time) };
            // Only the id differs between a map's transports, so a payload without it is rendered once.
            if index == 0 || hex.is_some() {
                map.render(event, &macros, buffer).map_err(fault_here)?;
            }
            let text = if map.has_format() { &buffer[..] } else { input };
            let headers = transport.headers_of(event, &macros).map_err(fault_here)?;
            if let Some((transform, occasion)) = &lane.plugin {
                let requests = lane.requests.get_or_insert_with(|| transform.batch());
                requests.push(occasion, &id.hex(), text, event);
                lane.batched.push(Batched { of, offset, headers });
                if requests.is_full() {
                    self.flush(mapper, index)?;
                }
            } else {
                let (bytes, content) = encode(map, text).map_err(here)?;
                transport.check(&bytes, content, &headers).map_err(here)?;
                (self.take)(Product::Payload { of, bytes: &bytes, content, headers }).map_err(here)?;
            }
        }
        Ok(())
    }

    fn flush_where(&mut self, is_due: impl Fn(usize, &Lane) -> bool) -> Result<(), RejectionAt> {
        for mapper in 0..self.lanes.len() {
            for index in 0..self.lanes[mapper].len() {
                let lane = &self.lanes[mapper][index];
                if lane.requests.is_some() && is_due(mapper, lane) {
                    self.flush(mapper, index)?;
                }
            }
        }
        Ok(())
    }

    /// Runs a lane's batch through its plugin.
    fn flush(&mut self, mapper: usize, index: usize) -> Result<(), RejectionAt> {
        let transport = &self.converter.mappers[mapper].transports[index];
        let Lane { plugin, requests, batched, further_ids, .. } = &mut self.lanes[mapper][index];
        let (Some((transform, _)), Some(requests)) = (plugin, requests.take()) else { return Ok(()) };
        let take_reply = |event: usize, reply: Reply| {
            self.arrival.check_not_abandoned()?;
            let Batched { of, headers: map_headers, .. } = &batched[event];
            let mut is_further = false;
            for payload in reply {
                let mut headers = payload.headers;
                if !map_headers.is_empty() {
                    headers.splice(..0, map_headers.iter().cloned());
                }
                let content = content_of(payload.kind);
                transport.check(payload.bytes, content, &headers)?;
                let id = if is_further { further_ids.take() } else { of.id };
                let of = Provenance { id, is_further, ..*of };
                (self.take)(Product::Payload { of, bytes: payload.bytes, content, headers })?;
                is_further = true;
            }
            if !is_further {
                (self.take)(Product::Filtered { of: *of, counts: true })?;
            }
            Ok(())
        };
        transform.run(requests, take_reply).map_err(|failed| {
            let (event, rejection) = match failed {
                Failed::Plugin(event, fault) => (event, plugin_fault(transform, &fault)),
                Failed::Caller(event, rejection) => (event, rejection),
            };
            RejectionAt { offset: batched[event].offset, rejection }
        })?;
        batched.clear();
        Ok(())
    }
}

fn content_of(kind: towline_plugins::PayloadKind) -> Content {
    match kind {
        towline_plugins::PayloadKind::Text => Content::Text,
        towline_plugins::PayloadKind::Bytes => Content::Bytes,
        towline_plugins::PayloadKind::Json => Content::Json,
    }
}

/// Puts a payload into its map's encoding.
#[inline]
fn encode<'t>(map: &Map, text: &'t [u8]) -> Result<(Cow<'t, [u8]>, Content), Rejection> {
    let charset = map.charset();
    if charset != Charset::Utf8 {
        let encoded = charset.encode(str::from_utf8(text).unwrap_or_default()).map_err(|character| {
            let error = format!("the payload has {character:?}, and {} does not", charset.name());
            Rejection::new(RejectionKind::Invalid, error)
        })?;
        return Ok((encoded, Content::Bytes));
    }
    let content = match map.kind {
        PayloadKind::Text | PayloadKind::Xml => Content::Text,
        PayloadKind::Json => Content::Json,
        PayloadKind::Pairs => Content::Fields,
    };
    Ok((text.into(), content))
}
