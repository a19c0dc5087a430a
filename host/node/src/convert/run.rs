//! One pass over a submission's events. Plugins get them in batches.

use std::borrow::Cow;

use towline_charset::Charset;
use towline_mapping::{Event, Fault, JsonEvents, Macros, Map, Next, PayloadKind as Kind};
use towline_plugins::{Failed, Occasion, PayloadKind, Reply, Requests, Transform};
use towline_store::{Content, IdSeries};
use towline_transports::{Rejection, RejectionKind};

use super::outlet::Headers;
use super::{Converter, Memories, Origin, Passage, Product, bad_content, bad_event, plugin_failure};

/// A rejection, and where in the text its cause is.
type Stop = (usize, Rejection);

/// What is on its way to one outlet.
struct Feed<'a> {
    transport: &'a str,
    ids: IdSeries<'a>,
    /// A plugin is told an event's id before it says how many payloads there are, so further ones have these.
    further_ids: IdSeries<'a>,
    /// Only for an outlet with a plugin.
    plugin: Option<(&'a Transform, Occasion)>,
    requests: Option<Requests>,
    /// Each event in `requests`, with its offset and its headers.
    waiting: Vec<(Passage<'a>, usize, Headers)>,
}

pub(super) struct Run<'a, F> {
    converter: &'a Converter,
    text: &'a [u8],
    origin: Origin<'a>,
    memories: &'a mut Memories,
    /// For each map that has had an event, a feed for each of its outlets.
    feeds: Vec<Vec<Feed<'a>>>,
    /// The origin's time in RFC 3339, if a map uses that.
    time: String,
    /// The number of the event that is being mapped.
    event: usize,
    take: F,
}

impl<'a, F: FnMut(Product) -> Result<(), Rejection>> Run<'a, F> {
    pub fn new(
        converter: &'a Converter,
        text: &'a [u8],
        origin: &Origin<'a>,
        memories: &'a mut Memories,
        take: F,
    ) -> Self {
        let uses_time = converter.mappers.iter().any(|mapper| mapper.map.uses_time());
        let time = if uses_time { format!("{:.6}", origin.time) } else { String::new() };
        let feeds = converter.mappers.iter().map(|_| Vec::new()).collect();
        Self { converter, text, origin: *origin, memories, feeds, time, event: 0, take }
    }

    pub fn convert(mut self, events: &mut JsonEvents, complete: bool) -> Result<(), Rejection> {
        let (source, text) = (&self.converter.source, self.text);
        let (mut first, mut own, mut buffer) = (Event::default(), Event::default(), Vec::with_capacity(256));
        let at_line = |events: &JsonEvents, (offset, rejection): Stop| {
            let line = events.line_at(text, offset);
            Rejection { line: Some(line), error: format!("line {line}: {rejection}"), ..rejection }
        };
        while let Next::Event(input) = events
            .next(text, complete, source.first_inputs(), &mut first)
            .map_err(|error| bad_event(&error))?
        {
            (self.take)(Product::Event(input))?;
            let offset = events.event_offset();
            for &mapper in
                source.route(&first).map_err(|fault| at_line(events, (offset, bad_content(&fault))))?
            {
                if source.is_router() {
                    let read = self.converter.mappers[mapper].map.inputs().read(input, &mut own);
                    read.map_err(|(within, fault)| at_line(events, (offset + within, bad_content(&fault))))?;
                }
                let event = if source.is_router() { &own } else { &first };
                self.map(mapper, event, (input, offset), &mut buffer)
                    .map_err(|stop| at_line(events, stop))?;
            }
            self.event += 1;
        }
        self.flush_where(|_, _| true).map_err(|stop| at_line(events, stop))
    }

    fn open_feeds(&mut self, mapper: usize) {
        let (origin, named) = (self.origin, &self.converter.mappers[mapper]);
        let occasion = || Occasion::new(&named.name, named.map.inputs().names(), origin.time, origin.headers);
        self.feeds[mapper].extend(named.outlets.iter().map(|outlet| Feed {
            transport: &outlet.transport,
            ids: origin.ids.series(),
            further_ids: origin.ids.series(),
            plugin: outlet.transform.as_deref().map(|transform| (transform, occasion())),
            requests: None,
            waiting: Vec::new(),
        }));
    }

    /// The event's sequence number, or 0 if it needs none. It has nothing if it is filtered out.
    #[inline]
    fn admit(&mut self, mapper: usize, map: &Map, event: &Event) -> Result<Option<u64>, Fault> {
        let is_allowed = map.trigger.allows(event)?;
        Ok(match (self.origin.replay, self.memories.of(mapper)) {
            _ if !is_allowed => None,
            (Some((_, 0)), Some(memory)) if map.uses_sequence() => Some(memory.next_sequence()),
            (Some((_, sequence)), _) => Some(sequence),
            (None, Some(memory)) => map
                .trigger
                .has_changed(event, memory)
                .then(|| if map.uses_sequence() { memory.next_sequence() } else { 0 }),
            (None, None) => Some(0),
        })
    }

    #[inline]
    fn map(
        &mut self,
        mapper: usize,
        event: &Event,
        (input, offset): (&'a [u8], usize),
        buffer: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        let (named, unfit) = (&self.converter.mappers[mapper], |fault: Fault| (offset, bad_content(&fault)));
        let map = &*named.map;
        if self.feeds[mapper].is_empty() {
            self.open_feeds(mapper);
        }
        let (admitted, time) = (
            self.admit(mapper, map, event).map_err(unfit)?,
            map.event_time(event).unwrap_or(self.origin.time),
        );
        for (index, outlet) in named.outlets.iter().enumerate() {
            if self.converter.mappers.len() > 1 {
                // Another map's plugin may still have earlier events for this transport.
                self.flush_where(|other, feed| other != mapper && feed.transport == outlet.transport)?;
            }
            let feed = &mut self.feeds[mapper][index];
            let id = self.origin.replay.map_or_else(|| feed.ids.take(), |(id, _)| id);
            let of = Passage {
                mapper,
                outlet: index,
                event: self.event,
                id,
                input,
                time,
                sequence: admitted.unwrap_or(0),
                is_further: false,
            };
            if admitted.is_none() {
                (self.take)(Product::Filtered { of, counts: index == 0 })
                    .map_err(|rejection| (offset, rejection))?;
                continue;
            }
            let hex = map.uses_id().then(|| id.hex());
            let id_text = hex.as_ref().and_then(|hex| str::from_utf8(hex).ok()).unwrap_or_default();
            let macros = Macros { id: id_text, sequence: of.sequence, time: (self.origin.time, &self.time) };
            if index == 0 || hex.is_some() {
                map.render(event, &macros, buffer).map_err(unfit)?;
            }
            let (text, headers) = (
                if map.has_format() { &buffer[..] } else { input },
                outlet.headers_of(event, &macros).map_err(unfit)?,
            );
            if let Some((transform, occasion)) = &feed.plugin {
                let requests = feed.requests.get_or_insert_with(|| transform.batch());
                requests.push(occasion, &id.hex(), text, event);
                feed.waiting.push((of, offset, headers));
                if requests.is_full() {
                    self.flush(mapper, index)?;
                }
            } else {
                let (bytes, content) = encode(map, text).map_err(|rejection| (offset, rejection))?;
                outlet
                    .check(&bytes, content, &headers)
                    .and_then(|()| (self.take)(Product::Payload { of, bytes: &bytes, content, headers }))
                    .map_err(|rejection| (offset, rejection))?;
            }
        }
        Ok(())
    }

    fn flush_where(&mut self, is_due: impl Fn(usize, &Feed) -> bool) -> Result<(), Stop> {
        for mapper in 0..self.feeds.len() {
            for index in 0..self.feeds[mapper].len() {
                if self.feeds[mapper][index].requests.is_some() && is_due(mapper, &self.feeds[mapper][index])
                {
                    self.flush(mapper, index)?;
                }
            }
        }
        Ok(())
    }

    /// Runs the events that wait for an outlet's plugin.
    fn flush(&mut self, mapper: usize, index: usize) -> Result<(), Stop> {
        let outlet = &self.converter.mappers[mapper].outlets[index];
        let Feed { plugin, requests, waiting, further_ids, .. } = &mut self.feeds[mapper][index];
        let (Some((transform, _)), Some(requests)) = (plugin, requests.take()) else { return Ok(()) };
        let take_reply = |event: usize, reply: Reply| {
            self.origin.check_wanted()?;
            let (of, _, attributes) = &waiting[event];
            let mut unused_id = Some(of.id);
            for mut payload in reply {
                if !attributes.is_empty() {
                    payload.headers.splice(..0, attributes.iter().cloned());
                }
                let content = match payload.kind {
                    PayloadKind::Text => Content::Text,
                    PayloadKind::Bytes => Content::Bytes,
                    PayloadKind::Json => Content::Json,
                };
                outlet.check(payload.bytes, content, &payload.headers)?;
                let is_further = unused_id.is_none();
                let of =
                    Passage { id: unused_id.take().unwrap_or_else(|| further_ids.take()), is_further, ..*of };
                (self.take)(Product::Payload {
                    of,
                    bytes: payload.bytes,
                    content,
                    headers: payload.headers,
                })?;
            }
            if unused_id.is_some() {
                (self.take)(Product::Filtered { of: *of, counts: true })?;
            }
            Ok(())
        };
        transform.run(requests, take_reply).map_err(|failed| match failed {
            Failed::Plugin(event, fault) => (waiting[event].1, plugin_failure(transform, &fault)),
            Failed::Caller(event, rejection) => (waiting[event].1, rejection),
        })?;
        waiting.clear();
        Ok(())
    }
}

/// A payload in its map's encoding.
#[inline]
fn encode<'t>(map: &Map, text: &'t [u8]) -> Result<(Cow<'t, [u8]>, Content), Rejection> {
    let content = match (map.charset(), map.kind) {
        (Charset::Utf8, Kind::Text | Kind::Xml) => Content::Text,
        (Charset::Utf8, Kind::Json) => Content::Json,
        (Charset::Utf8, Kind::Pairs) => Content::Fields,
        (charset, _) => {
            let lacking = |character| {
                Rejection::new(
                    RejectionKind::Invalid,
                    format!("the payload has {character:?}, and {} does not", charset.name()),
                )
            };
            return Ok((
                charset.encode(str::from_utf8(text).unwrap_or_default()).map_err(lacking)?,
                Content::Bytes,
            ));
        }
    };
    Ok((text.into(), content))
}
