//! One pass over the events of some records. Plugins get them in batches, which can span records.

use towline_connector::Rejection;
use towline_mapping::{Event, EventError, Events, Fault, Macros, PreviousEvent, RawEvent};
use towline_store::IdSeries;

use super::encoding::encode_payload;
use super::rejections::on_line;
use super::steps::StepBatch;
use super::{Arrival, Converter, MapStates, Product, Provenance};

/// The state of a pass for one transport of one map.
struct Lane<'a> {
    transport: &'a str,
    ids: IdSeries<'a>,
    /// The events that wait for its plugins, if it has any.
    batch: Option<StepBatch<'a>>,
}

/// What is reused from event to event.
#[derive(Default)]
struct Buffers {
    payload: Vec<u8>,
    previous: PreviousEvent,
}

/// What a map's conditions and state have made of an event.
struct Verdict {
    passes: bool,
    /// See [`Provenance`] for this field and the next two.
    sequence: u64,
    ordinal: u64,
    state_memory: usize,
}

pub(super) struct Run<'a, F> {
    converter: &'a Converter,
    /// How the record that is being mapped came in.
    arrival: Arrival<'a>,
    states: &'a mut MapStates,
    /// For each map that has had an event, a lane for each of its transports.
    lanes: Vec<Vec<Lane<'a>>>,
    /// The time of arrival in RFC 3339, if a map uses it.
    time: String,
    /// The indexes of the record and of its event that are being mapped.
    record: usize,
    event: usize,
    take: F,
}

impl<'a, F: FnMut(Product) -> Result<(), Rejection>> Run<'a, F> {
    /// Converts each record's events, and ends as soon as `take` fails.
    pub fn convert(
        converter: &'a Converter,
        records: impl IntoIterator<Item = (Arrival<'a>, Events<'a>)>,
        states: &'a mut MapStates,
        take: F,
    ) -> Result<(), Rejection> {
        let mut records = records.into_iter().peekable();
        let Some(&(arrival, _)) = records.peek() else { return Ok(()) };
        states.trim_blank(converter);
        let lanes = converter.mappers.iter().map(|_| Vec::new()).collect();
        let mut run =
            Self { converter, arrival, states, lanes, time: String::new(), record: 0, event: 0, take };
        let mut buffers = Buffers { payload: Vec::with_capacity(256), ..Buffers::default() };
        let uses_time = converter.mappers.iter().any(|mapper| mapper.map.uses_time());
        for (arrival, events) in records {
            if uses_time && (run.record == 0 || arrival.time != run.arrival.time) {
                run.time = format!("{:.6}", arrival.time);
            }
            run.arrival = arrival;
            run.convert_record(events, &mut buffers)?;
            run.record += 1;
        }
        run.flush_where(|_, _| true)
    }

    fn convert_record(&mut self, mut events: Events<'a>, buffers: &mut Buffers) -> Result<(), Rejection> {
        self.event = 0;
        while let Some((input, mappers)) = events.next_routed().map_err(|error| self.reject(&error))? {
            (self.take)(Product::Event { record: self.record })?;
            for &mapper in mappers {
                let event = events.values(mapper);
                self.map(mapper, event, input, buffers)?;
            }
            self.event += 1;
        }
        Ok(())
    }

    fn reject(&self, error: &EventError) -> Rejection {
        on_line(&self.arrival, error.line, self.converter.reject_fault(&error.fault))
    }

    fn open_lanes(&mut self, index: usize) {
        let arrival = self.arrival;
        let mapper = &self.converter.mappers[index];
        self.lanes[index].extend(mapper.transports.iter().map(|transport| Lane {
            transport: &transport.name,
            ids: arrival.ids.series(),
            batch: StepBatch::new(mapper, transport, self.record, arrival),
        }));
    }

    /// Applies the map's conditions. It fills the event's computed values, and `previous` with the event before it.
    #[inline]
    fn judge(
        &mut self,
        mapper: usize,
        event: &mut Event,
        previous: &mut PreviousEvent,
    ) -> Result<Verdict, Fault> {
        let map = &*self.converter.mappers[mapper].map;
        map.inputs().set_arrival(self.arrival.time, event);
        previous.clear();
        let mut state = self.states.of(mapper);
        let mut verdict = Verdict { passes: false, sequence: 0, ordinal: 0, state_memory: 0 };
        match (self.arrival.replay, &mut state) {
            (Some(replay), _) => {
                verdict.passes = map.evaluate_again(event, replay.previous, previous)?;
                verdict.sequence = if verdict.passes { replay.sequence } else { 0 };
            }
            (None, Some(state)) => {
                let before = state.changes_memory();
                verdict.passes = map.evaluate_next(event, self.event, state, previous)?
                    && map.trigger.has_changed(event, state);
                verdict.state_memory = state.changes_memory() - before;
                verdict.ordinal = if map.trigger.remembers() { state.next_ordinal() } else { 0 };
            }
            (None, None) => verdict.passes = map.evaluate(event, None)?,
        }
        if let Some(state) = state.filter(|_| verdict.passes && verdict.sequence == 0 && map.uses_sequence())
        {
            verdict.sequence = state.next_sequence();
        }
        Ok(verdict)
    }

    /// Puts one event through one map, for each of that map's transports.
    #[inline]
    fn map(
        &mut self,
        mapper: usize,
        event: &mut Event,
        input: RawEvent<'a>,
        Buffers { payload: buffer, previous }: &mut Buffers,
    ) -> Result<(), Rejection> {
        let converter = self.converter;
        let map = &*converter.mappers[mapper].map;
        let arrival = self.arrival;
        let here = |rejection| on_line(&arrival, input.line(), rejection);
        let fault_here = |fault: Fault| here(converter.reject_fault(&fault));
        if self.lanes[mapper].is_empty() {
            self.open_lanes(mapper);
        }
        let Verdict { passes, sequence, ordinal, state_memory } =
            self.judge(mapper, event, previous).map_err(fault_here)?;
        let time = map.event_time(event).unwrap_or(self.arrival.time);
        for (index, transport) in converter.mappers[mapper].transports.iter().enumerate() {
            if converter.mappers.len() > 1 {
                // Another map's plugin may still hold earlier events for this transport, which must keep their order.
                self.flush_where(|other, lane| other != mapper && lane.transport == transport.name)?;
            }
            let lane = &mut self.lanes[mapper][index];
            let id = self.arrival.replay.map_or_else(|| lane.ids.take(), |replay| replay.id);
            let lasting = Provenance {
                mapper,
                transport: index,
                record: self.record,
                event: self.event,
                id,
                input,
                time,
                sequence,
                ordinal,
                previous: None,
                state_memory,
                is_further: false,
            };
            let of = Provenance { previous: previous.json(), ..lasting };
            if !passes {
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
            let text = if map.has_format() { &buffer[..] } else { input.json(buffer) };
            let headers = transport.headers_of(event, &macros).map_err(fault_here)?;
            if let Some(batch) = &mut lane.batch {
                if batch.push(lasting, of.previous, (text, headers), event, &arrival).map_err(here)? {
                    batch.run(&mut self.take)?;
                }
            } else {
                let (bytes, content) = encode_payload(map, text).map_err(here)?;
                transport.check(&bytes, content, &headers).map_err(here)?;
                (self.take)(Product::Payload { of, bytes: &bytes, content, headers }).map_err(here)?;
            }
        }
        Ok(())
    }

    fn flush_where(&mut self, is_due: impl Fn(usize, &Lane) -> bool) -> Result<(), Rejection> {
        for (mapper, lanes) in self.lanes.iter_mut().enumerate() {
            let due = lanes.iter_mut().filter(|lane| lane.batch.is_some() && is_due(mapper, lane));
            for batch in due.filter_map(|lane| lane.batch.as_mut()) {
                batch.run(&mut self.take)?;
            }
        }
        Ok(())
    }
}
