//! Collects what a map makes of one submission as messages and log lines, and counts the memory that they take.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_connector::pattern::SECRET_MARK;
use towline_connector::{Accepted, Content, Envelope, MessageId, Record, Rejection};
use towline_mapping::{InputFormat, Reader};
use towline_mapping_log::{Input, Lineage, LoggedPlugin};

use super::input::{ChunkEvents, FileChunk, MapInput, Replayed};
use crate::commit::{Commit, MapEffects, MemoryLease, MessageSource, QueueWrite, Share};
use crate::convert::{Arrival, MapStates, Product, Provenance, Replay, Step, original_of, read_records};
use crate::routing::RoutedMap;

/// What the log shows of a previous event, where events have secrets.
const MASKED_PREVIOUS: &[u8] = br#""***""#;
/// About the memory that a message takes while it is delivered directly, beside a copy of its bytes.
const DIRECT_BYTES: usize = 192;

/// A submission's products so far.
pub(super) struct Collector<'a> {
    map: &'a Arc<RoutedMap>,
    input: &'a MapInput,
    arrival: Arrival<'a>,
    /// For each record that has events: its index in the input, and where its first event came from.
    origins: Vec<(usize, Lineage)>,
    /// A write for each of the map's routes that has had a product.
    writes: Vec<Option<RouteWrite>>,
    /// What has become of each of the input's records.
    shares: Vec<Share>,
    first_id: Option<MessageId>,
    filtered: Vec<u64>,
    sources: Vec<MessageSource>,
    usage: MemoryUsage,
    pub memory: MemoryLease,
}

struct RouteWrite {
    write: QueueWrite,
    /// The index of the map that its log lines name at present.
    logged_mapper: Option<usize>,
    /// The indexes in `origins` of the records of which it has had products, and whose originals are to be logged.
    needs_originals: BTreeSet<usize>,
}

#[derive(Default, Clone, Copy)]
struct MemoryUsage {
    /// The records in their parsed or decoded form.
    parsed: usize,
    messages: usize,
    /// Log lines, and what is kept for each event.
    other: usize,
}

impl MemoryUsage {
    /// The store copies the messages to write them, and by then the parsed records have been freed.
    #[inline]
    fn total(self) -> usize {
        self.messages + self.messages.max(self.parsed) + self.other
    }
}

impl<'a> Collector<'a> {
    pub fn new(
        map: &'a Arc<RoutedMap>,
        input: &'a MapInput,
        arrival: Arrival<'a>,
        memory: MemoryLease,
    ) -> Self {
        Self {
            map,
            input,
            arrival,
            origins: Vec::with_capacity(input.len()),
            writes: map.routes.iter().map(|_| None).collect(),
            shares: std::iter::repeat_with(Share::default).take(input.len()).collect(),
            first_id: None,
            filtered: Vec::new(),
            sources: Vec::new(),
            usage: MemoryUsage::default(),
            memory,
        }
    }

    /// Maps all of the input.
    pub fn collect(&mut self, states: &mut MapStates) -> Result<(), Rejection> {
        match self.input {
            MapInput::Records(records, format) => self.add_records(records, *format, states),
            MapInput::Chunks(chunks) => self.add_chunks(chunks, states),
            MapInput::Replay { events, transport } => self.add_replayed(events, transport, states),
        }
    }

    pub fn finish(self, states: MapStates) -> Commit {
        let Self { map, writes, shares, first_id, filtered, sources, memory, .. } = self;
        let mut commit = Commit::of(writes.into_iter().flatten().map(|routed| routed.write));
        let accepted = shares.iter().map(|share| share.accepted.accepted).sum();
        commit.accepted =
            Accepted { accepted, filtered: filtered.iter().sum(), first_id, ..Accepted::default() };
        commit.shares = shares;
        commit.map_effects = Some(MapEffects { map: map.clone(), filtered, sources, states });
        commit.memory = Some(memory);
        commit
    }

    fn add_records(
        &mut self,
        records: &'a [Record],
        format: Option<InputFormat>,
        states: &mut MapStates,
    ) -> Result<(), Rejection> {
        let Self { map, arrival, .. } = *self;
        let cover = |size| {
            self.usage.parsed = size;
            self.memory.cover(self.usage.total())
        };
        let mut read = read_records(&map.converter, records, format, &arrival, cover)?;
        let mut ids = arrival.ids.series();
        for (index, events) in read.iter().enumerate() {
            match events {
                Some(events) => {
                    let original = (map.keeps_originals && !events.are_verbatim).then(|| (ids.take(), 0));
                    self.origins.push((index, Lineage { original, replay_of: None }));
                }
                None => self.add_undecoded(index, &records[index].body)?,
            }
        }
        let events = read
            .iter_mut()
            .zip(records)
            .filter_map(|(events, record)| Some((arrival.of(record), events.as_mut()?.reader.events())));
        let mut json = Vec::new();
        map.converter.convert_with(events, states, |product| self.add(product, &mut json))?;
        self.add_originals(records, format)
    }

    fn add_originals(&mut self, records: &[Record], format: Option<InputFormat>) -> Result<(), Rejection> {
        for RouteWrite { write, needs_originals, .. } in self.writes.iter_mut().flatten() {
            let Some(lines) = &mut write.lines else { continue };
            for (index, lineage) in needs_originals.iter().map(|origin| self.origins[*origin]) {
                let Some((id, _)) = lineage.original else { continue };
                let events = self.shares[index].accepted.accepted;
                let original = original_of(&self.map.converter, id, &records[index], format, events);
                let logged_before = lines.size();
                lines.add_original(&original, 0, &records[index].body);
                self.usage.other += lines.size() - logged_before;
                self.memory.cover(self.usage.total())?;
            }
        }
        Ok(())
    }

    fn add_chunks(&mut self, chunks: &'a [FileChunk], states: &mut MapStates) -> Result<(), Rejection> {
        let Self { map, arrival, .. } = *self;
        let schema = &map.converter.schema;
        self.origins.extend(chunks.iter().map(|chunk| chunk.lineage).enumerate());
        let mut readers =
            Vec::from_iter(chunks.iter().map(|FileChunk { events, metadata, .. }| match events {
                ChunkEvents::Batch(batch) => Reader::of_batch(schema, batch, metadata.members()),
                ChunkEvents::Json(json) => Reader::of_json(schema, &json[..], metadata.members()),
            }));
        let arrivals = chunks.iter().map(|chunk| Arrival { metadata: &chunk.metadata, ..arrival });
        let events = arrivals.zip(readers.iter_mut().map(Reader::events));
        let mut json = Vec::new();
        map.converter.convert_with(events, states, |product| self.add(product, &mut json))
    }

    fn add_replayed(
        &mut self,
        events: &[Replayed],
        transport: &str,
        states: &mut MapStates,
    ) -> Result<(), Rejection> {
        let Self { map, arrival, .. } = *self;
        self.origins.extend(events.iter().map(|event| event.lineage).enumerate());
        let mut ids = arrival.ids.series();
        let mut replays =
            Vec::from_iter(events.iter().map(|Replayed { time, sequence, input, previous, .. }| {
                let replay = Replay { id: ids.take(), sequence: *sequence, previous: previous.as_deref() };
                (*time, replay, Reader::of_json(&map.converter.schema, &input[..], None))
            }));
        let events = replays.iter_mut().map(|(time, replay, reader)| {
            (Arrival { time: *time, replay: Some(replay), ..arrival }, reader.events())
        });
        let mut json = Vec::new();
        map.converter.convert_with(events, states, |product| match product {
            Product::Payload { of, .. } | Product::Filtered { of, .. }
                if map.routes[map.route_index(of.mapper, of.transport)].name != transport =>
            {
                Ok(())
            }
            product => self.add(product, &mut json),
        })
    }

    /// Counts and logs as filtered a record of which the decoder has made no event, so that it does not vanish.
    fn add_undecoded(&mut self, record: usize, body: &[u8]) -> Result<(), Rejection> {
        let shown = if self.map.has_secrets { b"***" } else { body };
        let json = serde_json::Value::from(String::from_utf8_lossy(shown)).to_string();
        let input = Input {
            json: json.as_bytes(),
            previous: None,
            sequence: 0,
            ordinal: 0,
            is_further: false,
            is_masked: self.map.has_secrets,
            lineage: Lineage::default(),
        };
        let id = self.arrival.ids.series().take();
        for transport in 0..self.map.converter.mappers.first().map_or(0, |mapper| mapper.transports.len()) {
            self.log_filtered(0, transport, None, id, Some(input));
            self.count_filtered(0, record, transport == 0);
        }
        self.memory.cover(self.usage.total())
    }

    /// `json` is a buffer for the logged input.
    #[inline]
    fn add(&mut self, product: Product, json: &mut Vec<u8>) -> Result<(), Rejection> {
        let of = match product {
            Product::Event { record } => {
                self.shares[self.origins[record].0].accepted.accepted += 1;
                return Ok(());
            }
            Product::Payload { of, bytes, content, headers } => {
                let (record, lineage) = &self.origins[of.record];
                self.shares[*record].accepted.first_id.get_or_insert(of.id);
                self.add_payload(&of, logged_input(self.map, &of, lineage, json), bytes, content, headers);
                of
            }
            Product::Filtered { of, counts } => {
                let (record, lineage) = self.origins[of.record];
                let input = logged_input(self.map, &of, &lineage, json);
                self.log_filtered(of.mapper, of.transport, Some(of.record), of.id, input);
                self.count_filtered(of.mapper, record, counts);
                of
            }
        };
        // An event's state counts once, however many products it has.
        if of.transport == 0 && !of.is_further {
            self.usage.other += of.state_memory;
        }
        self.memory.cover(self.usage.total())
    }

    #[inline]
    fn add_payload(
        &mut self,
        of: &Provenance,
        input: Option<Input>,
        payload: &[u8],
        content: Content,
        headers: Vec<(String, String)>,
    ) {
        self.first_id.get_or_insert(of.id);
        let mut message = Envelope::new(of.id, of.time.as_microsecond(), content, payload);
        message.attributes.headers = headers;
        if self.map.has_secrets {
            message.attributes.headers.push((SECRET_MARK.into(), String::new()));
        }
        let write = self.write_for(of.mapper, of.transport, Some(of.record));
        let stored_before = write.messages.stored_size();
        let logged_before = write.log_size();
        write.add_mapped(&message, input);
        let stored = (write.messages.stored_size() - stored_before) as usize;
        let logged = write.log_size() - logged_before;
        if !write.is_stored() {
            self.sources.push(MessageSource { mapper: of.mapper, event: of.event });
            self.usage.other += DIRECT_BYTES;
        }
        self.usage.messages += stored;
        self.usage.other += logged;
    }

    #[inline]
    fn count_filtered(&mut self, mapper: usize, record: usize, counts: bool) {
        self.filtered.resize(self.filtered.len().max(mapper + 1), 0);
        self.filtered[mapper] += u64::from(counts);
        self.shares[record].accepted.filtered += u64::from(counts);
    }

    #[inline]
    fn log_filtered(
        &mut self,
        mapper: usize,
        transport: usize,
        origin: Option<usize>,
        id: MessageId,
        input: Option<Input>,
    ) {
        if let (Some(lines), Some(input)) = (&mut self.write_for(mapper, transport, origin).lines, input) {
            let before = lines.size();
            lines.add_filtered(id, input);
            let logged = lines.size() - before;
            self.usage.other += logged;
        }
    }

    /// The write for one map's transport, whose next log line will name that map. `origin` is an index in `origins`.
    #[inline]
    fn write_for(&mut self, mapper: usize, transport: usize, origin: Option<usize>) -> &mut QueueWrite {
        let index = self.map.route_index(mapper, transport);
        let RouteWrite { write, logged_mapper, needs_originals } =
            self.writes[index].get_or_insert_with(|| RouteWrite {
                write: QueueWrite::routed(&self.map.routes[index], self.arrival.time, self.input.size()),
                logged_mapper: None,
                needs_originals: BTreeSet::new(),
            });
        if let Some(origin) = origin
            && self.origins[origin].1.original.is_some()
        {
            needs_originals.insert(origin);
        }
        if let Some(lines) = &mut write.lines
            && logged_mapper.replace(mapper) != Some(mapper)
        {
            let mapper = &self.map.converter.mappers[mapper];
            let logged = |step: &Step| LoggedPlugin {
                file: step.transform.plugin.file.name.clone(),
                transform: step.transform.name.clone(),
                sha256: step.transform.plugin.file.sha256.clone(),
                earlier_steps: Vec::new(),
            };
            let plugin = mapper.transports[transport].steps.split_last().map(|(last, earlier)| {
                LoggedPlugin { earlier_steps: earlier.iter().map(logged).collect(), ..logged(last) }
            });
            lines.set_map(&mapper.name, plugin.as_ref());
        }
        write
    }
}

/// A product's event as its transport's mapping log shows it. Without a log, no JSON is made of the event.
#[inline]
fn logged_input<'a>(
    map: &RoutedMap,
    of: &Provenance<'a>,
    first: &Lineage,
    buffer: &'a mut Vec<u8>,
) -> Option<Input<'a>> {
    map.routes[map.route_index(of.mapper, of.transport)].log.as_ref()?;
    let json = if map.has_secrets {
        *buffer = map.converter.schema.masked(of.input.json(buffer));
        buffer
    } else {
        of.input.json(buffer)
    };
    // Any of its values can be a secret, or be computed from one, for this map or for another of the same router.
    let previous = of.previous.map(|previous| if map.has_secrets { MASKED_PREVIOUS } else { previous });
    Some(Input {
        json,
        previous,
        sequence: of.sequence,
        ordinal: of.ordinal,
        is_further: of.is_further,
        is_masked: map.has_secrets,
        lineage: Lineage {
            original: first.original.map(|(id, event)| (id, event + of.event as u64)),
            ..*first
        },
    })
}
