//! One pass over a submission's events. Plugins get them in batches.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use towline_mapping::{Event, EventError, JsonEvents, Next};
use towline_plugins::{Failed, Occasion, PayloadKind, Reply, Requests, Transform};
use towline_queue::{Content, IdSeries, MessageId};
use towline_transports::{Rejection, RejectionKind};

use super::{
    Converter, HeaderSource, MAX_OUTPUT_BYTES, Origin, Outlet, Product, check_payload, plugin_failure,
};

/// A rejection, and where in the text its event starts.
type Stop = (usize, Rejection);

type Headers = Vec<(String, String)>;

/// What is on its way to one outlet.
struct Feed<'a> {
    ids: IdSeries<'a>,
    /// A plugin is told an event's id before it says how many payloads there are, so further ones have these.
    further_ids: IdSeries<'a>,
    /// Only for an outlet with a plugin.
    plugin: Option<(&'a Transform, Occasion)>,
    requests: Option<Requests>,
    /// The id, the place and the headers of each event in `requests`.
    waiting: Vec<(MessageId, Range<usize>, Headers)>,
}

pub(super) struct Run<'a, F> {
    converter: &'a Converter,
    text: &'a [u8],
    feeds: Vec<Feed<'a>>,
    abandoned: Option<&'a AtomicBool>,
    output_bytes: usize,
    take: F,
}

impl<'a, F: FnMut(Product)> Run<'a, F> {
    pub fn new(converter: &'a Converter, text: &'a [u8], origin: &Origin<'a>, take: F) -> Self {
        let feed = |outlet: &'a Outlet| Feed {
            ids: origin.ids.series(),
            further_ids: origin.ids.series(),
            plugin: outlet.transform.as_deref().map(|transform| {
                (
                    transform,
                    Occasion::new(&converter.name, converter.map.input_names(), origin.time, origin.headers),
                )
            }),
            requests: None,
            waiting: Vec::new(),
        };
        Self {
            converter,
            text,
            feeds: converter.outlets.iter().map(feed).collect(),
            abandoned: origin.abandoned,
            output_bytes: 0,
            take,
        }
    }

    pub fn convert(mut self, events: &mut JsonEvents, complete: bool) -> Result<(), Rejection> {
        let (map, text) = (&self.converter.map, self.text);
        let (mut event, mut buffer) = (Event::default(), Vec::with_capacity(256));
        let at_line = |events: &JsonEvents, (offset, rejection): Stop| {
            let line = events.line_at(text, offset);
            Rejection { line: Some(line), error: format!("line {line}: {rejection}"), ..rejection }
        };
        while let Next::Event(input) =
            events.next(text, complete, map, &mut event).map_err(|error| bad_event(&error))?
        {
            (self.take)(Product::Event(input));
            let place = events.event_offset()..events.event_offset() + input.len();
            self.feed(&event, place, map.render(&event, input, &mut buffer))
                .map_err(|stop| at_line(events, stop))?;
        }
        (0..self.feeds.len()).try_for_each(|outlet| self.flush(outlet)).map_err(|stop| at_line(events, stop))
    }

    #[inline]
    fn feed(&mut self, event: &Event, place: Range<usize>, bytes: &[u8]) -> Result<(), Stop> {
        let Converter { map, outlets, .. } = self.converter;
        for (index, outlet) in outlets.iter().enumerate() {
            let feed = &mut self.feeds[index];
            let (id, headers) = (feed.ids.take(), outlet.headers_of(event));
            if let Some((transform, occasion)) = &feed.plugin {
                let requests = feed.requests.get_or_insert_with(|| transform.batch());
                requests.push(occasion, &id.hex(), bytes, event);
                feed.waiting.push((id, place.clone(), headers));
                if requests.is_full() {
                    self.flush(index)?;
                }
            } else {
                let (input, content) =
                    (&self.text[place.clone()], if map.makes_json() { Content::Json } else { Content::Text });
                outlet.check(bytes, content, &headers).map_err(|rejection| (place.start, rejection))?;
                (self.take)(Product::Payload { outlet: index, id, input, bytes, content, headers });
            }
        }
        Ok(())
    }

    /// Runs the events that wait for an outlet's plugin.
    fn flush(&mut self, index: usize) -> Result<(), Stop> {
        let outlet = &self.converter.outlets[index];
        let Feed { plugin, requests, waiting, further_ids, .. } = &mut self.feeds[index];
        let (Some((transform, _)), Some(requests)) = (plugin, requests.take()) else { return Ok(()) };
        let take_reply = |event: usize, reply: Reply| {
            if self.abandoned.is_some_and(|abandoned| abandoned.load(Ordering::Relaxed)) {
                return Err(Rejection::new(RejectionKind::Unavailable, "the sender has gone"));
            }
            let (id, place, attributes) = &waiting[event];
            let (mut unused_id, input) = (Some(*id), &self.text[place.clone()]);
            for mut payload in reply {
                if !attributes.is_empty() {
                    payload.headers.splice(..0, attributes.iter().cloned());
                }
                let headers: usize =
                    payload.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
                // The input counts too, since the mapping log repeats it for each payload.
                self.output_bytes += payload.bytes.len() + headers + input.len() + 64;
                if self.output_bytes > MAX_OUTPUT_BYTES {
                    return Err(Rejection::new(
                        RejectionKind::TooLarge,
                        "plugins have made over 256MB of this; send less at once",
                    ));
                }
                let content = match payload.kind {
                    PayloadKind::Text => Content::Text,
                    PayloadKind::Bytes => Content::Bytes,
                    PayloadKind::Json => Content::Json,
                };
                outlet.check(payload.bytes, content, &payload.headers)?;
                let id = unused_id.take().unwrap_or_else(|| further_ids.take());
                (self.take)(Product::Payload {
                    outlet: index,
                    id,
                    input,
                    bytes: payload.bytes,
                    content,
                    headers: payload.headers,
                });
            }
            unused_id.into_iter().for_each(|id| (self.take)(Product::Filtered { outlet: index, id, input }));
            Ok(())
        };
        transform.run(requests, take_reply).map_err(|failed| match failed {
            Failed::Plugin(event, fault) => (waiting[event].1.start, plugin_failure(transform, &fault)),
            Failed::Caller(event, rejection) => (waiting[event].1.start, rejection),
        })?;
        waiting.clear();
        Ok(())
    }
}

impl Outlet {
    #[inline]
    fn headers_of(&self, event: &Event) -> Headers {
        let header = |(name, source): &(String, HeaderSource)| match source {
            HeaderSource::Constant(value) => (name.clone(), value.clone()),
            HeaderSource::Input(slot) => {
                let mut text = Vec::new();
                event.value(*slot).write(&mut text);
                (name.clone(), String::from_utf8_lossy(&text).into_owned())
            }
        };
        if self.headers.is_empty() { Vec::new() } else { self.headers.iter().map(header).collect() }
    }

    #[inline]
    fn check(&self, payload: &[u8], content: Content, headers: &[(String, String)]) -> Result<(), Rejection> {
        self.destination.as_deref().map_or(Ok(()), |destination| {
            check_payload(&self.transport, destination, payload, content, headers)
        })
    }
}

pub(crate) fn bad_event(error: &EventError) -> Rejection {
    let field = error.fault.field().map(Into::into);
    let kind = if field.is_some() { RejectionKind::Invalid } else { RejectionKind::Malformed };
    Rejection { line: Some(error.line), field, ..Rejection::new(kind, error) }
}
