//! Collects what a map makes of one submission as messages and log lines, and counts the memory that they take.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_connector::pattern::SECRET_MARK;
use towline_connector::{Accepted, Bytes, Content, Envelope, MessageId, Record, Rejection};
use towline_mapping::InputFormat;
use towline_mapping_log::{Input, LoggedPlugin};

use crate::commit::{Commit, MapEffects, MemoryLease, MessageSource, QueueWrite};
use crate::convert::{Arrival, MapStates, Product, Provenance, events_of};
use crate::routing::RoutedMap;

/// About the memory that `on_change` takes to remember an event.
const ON_CHANGE_BYTES: usize = 192;
/// About the memory that a message takes while it is delivered directly, beside a copy of its bytes.
const DIRECT_BYTES: usize = 192;

/// What is to be mapped for one commit.
pub(super) enum MapInput {
    /// What a listener has received, with any format that the listener insists on.
    Records(Vec<Record>, Option<InputFormat>),
    /// JSON events from a file, which has already been through its format or decoder.
    Chunk(Bytes),
    /// Events from the mapping log, for just one of the map's transports.
    Replay { events: Vec<Replayed>, transport: String },
}

/// A logged event. It keeps its time and its sequence number, and its messages get new ids.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replayed {
    /// The id of the message that it became.
    pub id: MessageId,
    /// When it came in.
    pub time: Timestamp,
    /// Its sequence number, or 0.
    pub sequence: u64,
    /// The event.
    pub input: Box<RawValue>,
}

impl MapInput {
    pub fn size(&self) -> usize {
        match self {
            Self::Records(records, _) => records.iter().map(|record| record.body.len()).sum(),
            Self::Chunk(events) => events.len(),
            Self::Replay { events, .. } => events.iter().map(|event| event.input.get().len()).sum(),
        }
    }
}

/// A submission's products so far.
pub(super) struct Collector<'a> {
    map: &'a Arc<RoutedMap>,
    input: &'a MapInput,
    arrival: Arrival<'a>,
    /// A write for each of the map's routes that has had a product.
    writes: Vec<Option<RouteWrite>>,
    accepted: Accepted,
    filtered: Vec<u64>,
    sources: Vec<MessageSource>,
    /// What `on_change` adds to the memory of each message.
    on_change_bytes: usize,
    usage: MemoryUsage,
    pub memory: MemoryLease,
}

struct RouteWrite {
    write: QueueWrite,
    /// The index of the map that its log lines name at present.
    logged_mapper: Option<usize>,
}

#[derive(Default, Clone, Copy)]
struct MemoryUsage {
    /// The JSON that has been made of the record that is being mapped.
    json: usize,
    messages: usize,
    /// Log lines, and what is kept for each event.
    other: usize,
}

impl MemoryUsage {
    /// The store copies the messages to write them, and by then the JSON has been freed.
    #[inline]
    fn total(self) -> usize {
        self.messages + self.messages.max(self.json) + self.other
    }
}

impl<'a> Collector<'a> {
    pub fn new(
        map: &'a Arc<RoutedMap>,
        input: &'a MapInput,
        arrival: Arrival<'a>,
        memory: MemoryLease,
    ) -> Self {
        let has_on_change = map.converter.mappers.iter().any(|mapper| mapper.map.trigger.remembers());
        Self {
            map,
            input,
            arrival,
            writes: map.routes.iter().map(|_| None).collect(),
            accepted: Accepted::default(),
            filtered: Vec::new(),
            sources: Vec::new(),
            on_change_bytes: if has_on_change { ON_CHANGE_BYTES } else { 0 },
            usage: MemoryUsage::default(),
            memory,
        }
    }

    /// Maps all of the input.
    pub fn collect(&mut self, states: &mut MapStates) -> Result<(), Rejection> {
        match self.input {
            MapInput::Records(records, format) => {
                records.iter().try_for_each(|record| self.add_record(record, *format, states))
            }
            MapInput::Chunk(events) => self.add_events(events, states),
            MapInput::Replay { events, transport } => self.add_replayed(events, transport, states),
        }
    }

    pub fn finish(self, states: MapStates) -> Commit {
        let Self { map, writes, accepted, filtered, sources, memory, .. } = self;
        let mut commit = Commit::of(writes.into_iter().flatten().map(|routed| routed.write));
        commit.accepted = accepted;
        commit.map_effects = Some(MapEffects { map: map.clone(), filtered, sources, states });
        commit.memory = Some(memory);
        commit
    }

    fn add_record(
        &mut self,
        record: &'a Record,
        format: Option<InputFormat>,
        states: &mut MapStates,
    ) -> Result<(), Rejection> {
        self.arrival.headers = &record.headers;
        self.usage.json = 0;
        let cover = |json_bytes| {
            self.usage.json = json_bytes;
            self.memory.cover(self.usage.total())
        };
        match events_of(&self.map.converter, record, format, &self.arrival, cover)? {
            Some(events) => self.add_events(&events, states),
            None => self.add_undecoded(&record.body),
        }
    }

    fn add_events(&mut self, json: &[u8], states: &mut MapStates) -> Result<(), Rejection> {
        let arrival = self.arrival;
        self.map.converter.convert_with(json, &arrival, states, |product| self.add(product))
    }

    fn add_replayed(
        &mut self,
        events: &[Replayed],
        transport: &str,
        states: &mut MapStates,
    ) -> Result<(), Rejection> {
        let map = self.map;
        let mut ids = self.arrival.ids.series();
        for Replayed { id, time, sequence, input } in events {
            let arrival = Arrival { time: *time, replay: Some((ids.take(), *sequence)), ..self.arrival };
            let add = |product: Product| match product {
                Product::Payload { of, .. } | Product::Filtered { of, .. }
                    if map.routes[map.route_index(&of)].name != transport =>
                {
                    Ok(())
                }
                product => self.add(product),
            };
            let converted = map.converter.convert_with(input.get().as_bytes(), &arrival, states, add);
            converted.map_err(|rejection| Rejection {
                error: format!("message {id}: {rejection}"),
                ..rejection
            })?;
        }
        Ok(())
    }

    /// Counts and logs as filtered a record of which the decoder has made no event, so that it does not vanish.
    fn add_undecoded(&mut self, body: &[u8]) -> Result<(), Rejection> {
        let shown = if self.map.has_secrets { b"***" } else { body };
        let input = serde_json::Value::from(String::from_utf8_lossy(shown)).to_string();
        let id = self.arrival.ids.series().take();
        for transport in 0..self.map.converter.mappers.first().map_or(0, |mapper| mapper.transports.len()) {
            let of = Provenance {
                mapper: 0,
                transport,
                event: 0,
                id,
                input: input.as_bytes(),
                time: self.arrival.time,
                sequence: 0,
                is_further: false,
            };
            self.add(Product::Filtered { of, counts: transport == 0 })?;
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, product: Product) -> Result<(), Rejection> {
        match product {
            Product::Event(_) => {
                self.accepted.accepted += 1;
                return Ok(());
            }
            Product::Payload { of, bytes, content, headers } => {
                self.add_payload(&of, bytes, content, headers)
            }
            Product::Filtered { of, counts } => self.add_filtered(&of, counts),
        }
        self.memory.cover(self.usage.total())
    }

    #[inline]
    fn add_payload(
        &mut self,
        of: &Provenance,
        payload: &[u8],
        content: Content,
        headers: Vec<(String, String)>,
    ) {
        self.accepted.first_id.get_or_insert(of.id);
        let mut message = Envelope::new(of.id, of.time.as_microsecond(), content, payload);
        message.attributes.headers = headers;
        if self.map.has_secrets {
            message.attributes.headers.push((SECRET_MARK.into(), String::new()));
        }
        let masked = self.masked(of);
        let write = self.write_for(of);
        let stored_before = write.messages.stored_size();
        let logged_before = write.log_size();
        write.add_mapped(&message, Some(logged_input(of, masked.as_deref())));
        let stored = (write.messages.stored_size() - stored_before) as usize;
        let logged = write.log_size() - logged_before;
        if !write.is_stored() {
            self.sources.push(MessageSource { mapper: of.mapper, event: of.event });
            self.usage.other += DIRECT_BYTES;
        }
        self.usage.messages += stored;
        self.usage.other += logged + self.on_change_bytes;
    }

    #[inline]
    fn add_filtered(&mut self, of: &Provenance, counts: bool) {
        self.filtered.resize(self.filtered.len().max(of.mapper + 1), 0);
        self.filtered[of.mapper] += u64::from(counts);
        self.accepted.filtered += u64::from(counts);
        let masked = self.masked(of);
        if let Some(lines) = &mut self.write_for(of).lines {
            let before = lines.size();
            lines.add_filtered(of.id, logged_input(of, masked.as_deref()));
            let logged = lines.size() - before;
            self.usage.other += logged;
        }
    }

    /// The write for a product's transport, whose next log line will name the product's map.
    #[inline]
    fn write_for(&mut self, of: &Provenance) -> &mut QueueWrite {
        let index = self.map.route_index(of);
        let RouteWrite { write, logged_mapper } = self.writes[index].get_or_insert_with(|| RouteWrite {
            write: QueueWrite::routed(&self.map.routes[index], self.arrival.time, self.input.size()),
            logged_mapper: None,
        });
        if let Some(lines) = &mut write.lines
            && logged_mapper.replace(of.mapper) != Some(of.mapper)
        {
            let mapper = &self.map.converter.mappers[of.mapper];
            let plugin = mapper.transports[of.transport].transform.as_ref().map(|transform| LoggedPlugin {
                file: transform.plugin.name.clone(),
                transform: transform.name.clone(),
                sha256: transform.plugin.sha256.clone(),
            });
            lines.set_map(&mapper.name, plugin.as_ref());
        }
        write
    }

    /// The event with stars for its secrets, if it has any and is to be logged.
    #[inline]
    fn masked(&self, of: &Provenance) -> Option<Vec<u8>> {
        let map = self.map;
        (map.has_secrets && map.routes[map.route_index(of)].log.is_some())
            .then(|| map.converter.source.masked(of.input))
    }
}

#[inline]
fn logged_input<'a>(of: &Provenance<'a>, masked: Option<&'a [u8]>) -> Input<'a> {
    Input {
        json: masked.unwrap_or(of.input),
        sequence: of.sequence,
        is_further: of.is_further,
        is_masked: masked.is_some(),
    }
}
