//! Runs batches of events through the plugins that make a transport's payloads, one step after another.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{Charset, Content, MessageId, Rejection, RejectionKind};
use towline_mapping::Event;
use towline_plugins::{EventContext, Failed, Payload, PluginSettings, Reply, Requests, Transform};
use towline_store::IdSeries;

use super::encoding::{encode, with_charset};
use super::mapper::Headers;
use super::rejections::{blame, on_line, plugin_fault};
use super::{Arrival, MapTransport, Mapper, Product, Provenance};

/// One transform on the way from an event to its payloads.
pub struct Step {
    /// The transform.
    pub transform: Arc<Transform>,
    takes_encoded: bool,
    drops_headers: bool,
}

impl Step {
    /// The step that these settings describe, whose transform has been loaded.
    pub fn new(transform: Arc<Transform>, settings: &PluginSettings) -> Self {
        let takes_encoded = settings.takes_encoded.unwrap_or(false);
        Self { transform, takes_encoded, drops_headers: settings.drop_headers.unwrap_or(false) }
    }

    /// The bytes that it gets of the payload before it.
    #[inline]
    fn input<'t>(
        &self,
        bytes: &'t [u8],
        is_text: bool,
        charset: Charset,
    ) -> Result<Cow<'t, [u8]>, Rejection> {
        if self.takes_encoded && is_text { encode(charset, bytes) } else { Ok(bytes.into()) }
    }
}

/// An event that waits for its steps.
struct Batched<'a> {
    of: Provenance<'a>,
    /// What it saw as `previous`, which `of` cannot borrow for so long.
    previous: Option<Box<[u8]>>,
    /// The headers that its map gives it.
    headers: Headers,
    /// For each step after the first, its record's context and its fields as that step takes them.
    later: Vec<(Rc<EventContext>, Vec<u8>)>,
}

/// What one request to a step stands for: an event, or a payload that an earlier step has made of it.
struct Origin {
    /// The event's index in the batch.
    event: usize,
    id: MessageId,
    /// The headers that earlier steps have set.
    headers: Headers,
}

/// The events that are being gathered for one transport of one map.
pub(super) struct StepBatch<'a> {
    map: &'a str,
    transport: &'a MapTransport,
    charset: Charset,
    arrival: Arrival<'a>,
    /// For each step, what the events of one record have in common.
    contexts: Vec<Rc<EventContext>>,
    /// The index of that record.
    record: usize,
    /// The requests for the first step.
    requests: Option<Requests>,
    events: Vec<Batched<'a>>,
    /// The ids of an event's second and later payloads, which cannot be known when a plugin is told the event's id.
    further_ids: IdSeries<'a>,
}

/// The state of one run of a batch.
struct Progress<'r, 'a, F> {
    further_ids: &'r mut IdSeries<'a>,
    /// How many of the first events have had a payload or been filtered out.
    answered: usize,
    take: &'r mut F,
}

impl<'a> StepBatch<'a> {
    /// An empty batch for the events from the record of this index on, unless the transport has no steps.
    pub fn new(
        mapper: &'a Mapper,
        transport: &'a MapTransport,
        record: usize,
        arrival: Arrival<'a>,
    ) -> Option<Self> {
        let context =
            |step: &Step| {
                Rc::new(step.transform.context(
                    Some(mapper.map.inputs()),
                    &arrival.circumstances(&mapper.name, &step.transform),
                ))
            };
        (!transport.steps.is_empty()).then(|| Self {
            map: &mapper.name,
            record,
            transport,
            charset: mapper.map.charset(),
            arrival,
            contexts: transport.steps.iter().map(context).collect(),
            requests: None,
            events: Vec::new(),
            further_ids: arrival.ids.series(),
        })
    }

    /// Adds an event with its map's payload and headers, and says whether the batch is now large enough to run.
    #[inline]
    pub fn push(
        &mut self,
        of: Provenance<'a>,
        previous: Option<&[u8]>,
        (text, headers): (&[u8], Headers),
        event: &Event,
        arrival: &Arrival,
    ) -> Result<bool, Rejection> {
        if std::mem::replace(&mut self.record, of.record) != of.record {
            for (context, step) in self.contexts.iter_mut().zip(&self.transport.steps) {
                *context = Rc::new(context.for_next(&arrival.circumstances(self.map, &step.transform)));
            }
        }
        let first = &self.transport.steps[0];
        let requests = self.requests.get_or_insert_with(|| first.transform.batch());
        requests.push(&self.contexts[0], &of.id.hex(), &first.input(text, true, self.charset)?, event);
        let later = self.contexts[1..]
            .iter()
            .map(|context| (context.clone(), context.encode_fields(event)))
            .collect();
        self.events.push(Batched { of, previous: previous.map(Into::into), headers, later });
        Ok(requests.is_full())
    }

    /// Runs the events through every step, and hands `take` their products in order.
    pub fn run(&mut self, take: &mut impl FnMut(Product) -> Result<(), Rejection>) -> Result<(), Rejection> {
        let Some(requests) = self.requests.take() else { return Ok(()) };
        let Self { transport, charset, arrival, events, further_ids, .. } = self;
        let run = StepRun { transport, charset: *charset, arrival, events };
        let origin = |index: usize| Origin { event: index, id: events[index].of.id, headers: Vec::new() };
        let mut progress = Progress { further_ids, answered: 0, take };
        run.step(0, requests, &origin, &mut progress)?;
        run.filter_before(events.len(), &mut progress)?;
        events.clear();
        Ok(())
    }
}

/// The parts of a batch that do not change while it runs.
struct StepRun<'r, 'a> {
    transport: &'a MapTransport,
    charset: Charset,
    arrival: &'r Arrival<'a>,
    events: &'r [Batched<'a>],
}

impl StepRun<'_, '_> {
    /// Runs some requests through the step at `index`, and their payloads through the steps after it.
    fn step<F: FnMut(Product) -> Result<(), Rejection>>(
        &self,
        index: usize,
        requests: Requests,
        origin_of: &dyn Fn(usize) -> Origin,
        progress: &mut Progress<F>,
    ) -> Result<(), Rejection> {
        let step = &self.transport.steps[index];
        let next = self.transport.steps.get(index + 1);
        let mut passed_on: Option<(Requests, Vec<Origin>)> = None;
        let run_next = |(requests, origins): (Requests, Vec<Origin>), progress: &mut Progress<F>| {
            let origin_of =
                |request: usize| Origin { headers: origins[request].headers.clone(), ..origins[request] };
            self.step(index + 1, requests, &origin_of, progress)
        };
        let take_reply = |request: usize, reply: Reply| {
            let from = origin_of(request);
            let here = |rejection| self.on_line(from.event, rejection);
            self.arrival.check_not_abandoned().map_err(here)?;
            for (number, mut payload) in reply.enumerate() {
                let id = if number == 0 { from.id } else { progress.further_ids.take() };
                let headers = self.headers(step, &from.headers, std::mem::take(&mut payload.headers));
                let origin = Origin { event: from.event, id, headers: headers.map_err(here)? };
                let Some(next) = next else {
                    self.filter_before(from.event, progress)?;
                    self.finish(origin, &payload, progress).map_err(here)?;
                    continue;
                };
                let bytes = next
                    .input(payload.bytes, payload.content != Content::Bytes, self.charset)
                    .map_err(here)?;
                let (requests, origins) =
                    passed_on.get_or_insert_with(|| (next.transform.batch(), Vec::new()));
                let (context, fields) = &self.events[from.event].later[index];
                requests.push_encoded(context, &id.hex(), &bytes, fields);
                origins.push(origin);
                if let Some(full) = passed_on.take_if(|(requests, _)| requests.is_full()) {
                    run_next(full, progress)?;
                }
            }
            Ok(())
        };
        step.transform.run(requests, take_reply).map_err(|failed| match failed {
            Failed::Plugin(request, fault) => {
                self.on_line(origin_of(request).event, plugin_fault(&step.transform, &fault))
            }
            Failed::Caller(_, rejection) => rejection,
        })?;
        passed_on.map_or(Ok(()), |rest| run_next(rest, progress))
    }

    /// A payload's headers after a step, whose own replace any earlier ones of the same name.
    #[inline]
    fn headers(&self, step: &Step, earlier: &Headers, mut own: Headers) -> Result<Headers, Rejection> {
        // The content type only describes the payload, so nothing is lost where it has no place.
        let is_lost = |name: &str| {
            let destination = self.transport.destination.as_ref();
            !name.eq_ignore_ascii_case(CONTENT_TYPE)
                && destination.is_some_and(|each| !each.takes_header(name))
        };
        if step.drops_headers {
            own.retain(|(name, _)| !is_lost(name));
        } else if let Some((name, _)) = own.iter().find(|(name, _)| is_lost(name)) {
            let name = if self.transport.has_secrets { "***" } else { name };
            let problem = format!(
                "transport {} cannot carry its header `{name}`; `drop_headers: true` beside the plugin leaves such headers out",
                self.transport.name
            );
            return Err(blame(&step.transform, RejectionKind::PluginFailed, &problem));
        }
        if earlier.is_empty() {
            return Ok(own);
        }
        let is_kept =
            |(name, _): &&(String, String)| own.iter().all(|(other, _)| !other.eq_ignore_ascii_case(name));
        Ok(earlier.iter().filter(is_kept).chain(&own).cloned().collect())
    }

    /// Hands over a payload of the last step.
    #[inline]
    fn finish<F: FnMut(Product) -> Result<(), Rejection>>(
        &self,
        Origin { event, id, mut headers }: Origin,
        payload: &Payload,
        progress: &mut Progress<F>,
    ) -> Result<(), Rejection> {
        let Batched { of, previous, headers: map_headers, .. } = &self.events[event];
        if !map_headers.is_empty() {
            headers.splice(..0, map_headers.iter().cloned());
        }
        let (bytes, content) = match self.charset {
            Charset::Utf8 => (payload.bytes.into(), payload.content),
            _ => (self.encode(payload, &mut headers)?, Content::Bytes),
        };
        self.transport.check(&bytes, content, &headers)?;
        let is_further = std::mem::replace(&mut progress.answered, event + 1) > event;
        let of = Provenance { id, is_further, previous: previous.as_deref(), ..*of };
        (progress.take)(Product::Payload { of, bytes: &bytes, content, headers })
    }

    /// Puts the last step's text into the map's encoding, and labels it so.
    fn encode<'p>(&self, payload: &Payload<'p>, headers: &mut Headers) -> Result<Cow<'p, [u8]>, Rejection> {
        let steps = &self.transport.steps;
        if payload.content == Content::Bytes {
            if steps.iter().any(|step| step.takes_encoded) {
                return Ok(payload.bytes.into());
            }
            let problem = "it gave bytes, so the map's `write.encoding` would have no effect; give text, or set \
                           `takes_encoded: true` on the step that needs the encoded payload";
            return Err(blame(&steps[steps.len() - 1].transform, RejectionKind::PluginFailed, &problem));
        }
        let own = headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case(CONTENT_TYPE)).last();
        let usual = if payload.content == Content::Json { "application/json" } else { "text/plain" };
        let kind = own.as_ref().map_or(usual, |(_, kind)| kind);
        headers.push((CONTENT_TYPE.into(), with_charset(kind, self.charset)));
        encode(self.charset, payload.bytes)
    }

    /// Counts as filtered out each event before `end` that has had no payload.
    #[inline]
    fn filter_before<F: FnMut(Product) -> Result<(), Rejection>>(
        &self,
        end: usize,
        progress: &mut Progress<F>,
    ) -> Result<(), Rejection> {
        for event in progress.answered..end {
            let Batched { of, previous, .. } = &self.events[event];
            let of = Provenance { previous: previous.as_deref(), ..*of };
            (progress.take)(Product::Filtered { of, counts: true })
                .map_err(|rejection| self.on_line(event, rejection))?;
            progress.answered = event + 1;
        }
        Ok(())
    }

    fn on_line(&self, event: usize, rejection: Rejection) -> Rejection {
        on_line(self.arrival, self.events[event].of.input.line(), rejection)
    }
}
