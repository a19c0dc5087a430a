//! Collects what a map makes of one submission as messages and log lines, and counts the memory that they take.

use std::sync::Arc;

use jiff::Timestamp;
use towline_connector::pattern::SECRET_MARK;
use towline_connector::{Accepted, Bytes, Content, Envelope, MessageId, Metadata, Record, Rejection};
use towline_mapping::{Batch, InputFormat, Reader};
use towline_mapping_log::{Input, Lineage, LoggedPlugin};

use crate::commit::{Commit, MapEffects, MemoryLease, MessageSource, QueueWrite};
use crate::convert::{
    Arrival, MapStates, Product, Provenance, RecordEvents, Replay, Step, original_of, reader_of,
};
use crate::routing::RoutedMap;

/// What the log shows of a previous event, where events have secrets.
const MASKED_PREVIOUS: &[u8] = br#""***""#;
/// About the memory that a message takes while it is delivered directly, beside a copy of its bytes.
const DIRECT_BYTES: usize = 192;

/// What is to be mapped for one commit.
pub(super) enum MapInput {
    /// What a listener has received, with any format that the listener insists on.
    Records(Vec<Record>, Option<InputFormat>),
    /// Events from files, which have already been through their format or decoder.
    Chunks(Vec<FileChunk>),
    /// Events from the mapping log, for just one of the map's transports.
    Replay { events: Vec<Replayed>, transport: String },
}

pub(super) struct FileChunk {
    pub events: ChunkEvents,
    pub metadata: Metadata,
    /// Where the first event lies in its file.
    pub lineage: Lineage,
}

pub(super) enum ChunkEvents {
    /// From a file that this process reads.
    Batch(Arc<Batch>),
    /// JSON lines from a command, whose maps may differ from the node's.
    Json(Bytes),
}

/// A logged event. It keeps its time, its sequence number and its previous event, and its messages get new ids.
#[derive(Debug)]
pub struct Replayed {
    /// The first message that it became, and its original.
    pub lineage: Lineage,
    /// When it came in.
    pub time: Timestamp,
    /// Its sequence number, or 0.
    pub sequence: u64,
    /// The event, in JSON.
    pub input: Vec<u8>,
    /// What it saw as `previous`, in JSON.
    pub previous: Option<Vec<u8>>,
}

impl ChunkEvents {
    fn size(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.size(),
            Self::Json(json) => json.len(),
        }
    }
}

impl MapInput {
    pub fn size(&self) -> usize {
        match self {
            Self::Records(records, _) => records.iter().map(|record| record.body.len()).sum(),
            Self::Chunks(chunks) => chunks.iter().map(|chunk| chunk.events.size()).sum(),
            Self::Replay { events, .. } => events.iter().map(|event| event.input.len()).sum(),
        }
    }
}

/// A submission's products so far.
pub(super) struct Collector<'a> {
    map: &'a Arc<RoutedMap>,
    input: &'a MapInput,
    arrival: Arrival<'a>,
    /// Where the first of the events that are being mapped came from.
    lineage: Lineage,
    /// A write for each of the map's routes that has had a product.
    writes: Vec<Option<RouteWrite>>,
    accepted: Accepted,
    filtered: Vec<u64>,
    sources: Vec<MessageSource>,
    usage: MemoryUsage,
    pub memory: MemoryLease,
}

struct RouteWrite {
    write: QueueWrite,
    /// The index of the map that its log lines name at present.
    logged_mapper: Option<usize>,
    /// True if it has had a product of the record that is being mapped.
    needs_original: bool,
}

#[derive(Default, Clone, Copy)]
struct MemoryUsage {
    /// The record that is being mapped, in its parsed or decoded form.
    parsed: usize,
    messages: usize,
    /// Log lines, and what is kept for each event.
    other: usize,
}

impl MemoryUsage {
    /// The store copies the messages to write them, and by then the parsed record has been freed.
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
            lineage: Lineage::default(),
            writes: map.routes.iter().map(|_| None).collect(),
            accepted: Accepted::default(),
            filtered: Vec::new(),
            sources: Vec::new(),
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
            MapInput::Chunks(chunks) => chunks.iter().try_for_each(|chunk| self.add_chunk(chunk, states)),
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
        self.arrival.metadata = &record.metadata;
        self.usage.parsed = 0;
        let cover = |size| {
            self.usage.parsed = size;
            self.memory.cover(self.usage.total())
        };
        let map = self.map;
        let Some(RecordEvents { reader, are_verbatim }) =
            reader_of(&map.converter, record, format, &self.arrival, cover)?
        else {
            return self.add_undecoded(&record.body);
        };
        if are_verbatim || !map.keeps_originals {
            self.lineage = Lineage::default();
            return self.add_events(reader, states);
        }
        let id = self.arrival.ids.series().take();
        let before = self.accepted.accepted;
        self.lineage = Lineage { original: Some((id, 0)), replay_of: None };
        self.add_events(reader, states)?;
        let original = original_of(&map.converter, id, record, format, self.accepted.accepted - before);
        for RouteWrite { write, needs_original, .. } in self.writes.iter_mut().flatten() {
            if let Some(lines) = write.lines.as_mut().filter(|_| std::mem::take(needs_original)) {
                let logged_before = lines.size();
                lines.add_original(&original, 0, &record.body);
                self.usage.other += lines.size() - logged_before;
            }
        }
        self.memory.cover(self.usage.total())
    }

    fn add_chunk(&mut self, chunk: &'a FileChunk, states: &mut MapStates) -> Result<(), Rejection> {
        let FileChunk { events, metadata, lineage } = chunk;
        self.lineage = *lineage;
        self.arrival.metadata = metadata;
        let schema = &self.map.converter.schema;
        let reader = match events {
            ChunkEvents::Batch(batch) => Reader::of_batch(schema, batch, metadata.members()),
            ChunkEvents::Json(json) => Reader::of_json(schema, &json[..], metadata.members()),
        };
        self.add_events(reader, states)
    }

    fn add_events(&mut self, mut reader: Reader, states: &mut MapStates) -> Result<(), Rejection> {
        let arrival = self.arrival;
        let mut json = Vec::new();
        self.map
            .converter
            .convert_with(reader.events(), &arrival, states, |product| self.add(product, &mut json))
    }

    fn add_replayed(
        &mut self,
        events: &[Replayed],
        transport: &str,
        states: &mut MapStates,
    ) -> Result<(), Rejection> {
        let map = self.map;
        let mut ids = self.arrival.ids.series();
        let mut json = Vec::new();
        for Replayed { lineage, time, sequence, input, previous } in events {
            self.lineage = *lineage;
            let replay = Replay { id: ids.take(), sequence: *sequence, previous: previous.as_deref() };
            let arrival = Arrival { time: *time, replay: Some(&replay), ..self.arrival };
            let add = |product: Product| match product {
                Product::Payload { of, .. } | Product::Filtered { of, .. }
                    if map.routes[map.route_index(of.mapper, of.transport)].name != transport =>
                {
                    Ok(())
                }
                product => self.add(product, &mut json),
            };
            let mut reader = Reader::of_json(&map.converter.schema, &input[..], None);
            map.converter.convert_with(reader.events(), &arrival, states, add)?;
        }
        Ok(())
    }

    /// Counts and logs as filtered a record of which the decoder has made no event, so that it does not vanish.
    fn add_undecoded(&mut self, body: &[u8]) -> Result<(), Rejection> {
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
            self.add_filtered(0, transport, id, Some(input), transport == 0);
        }
        self.memory.cover(self.usage.total())
    }

    /// `json` is a buffer for the logged input.
    #[inline]
    fn add(&mut self, product: Product, json: &mut Vec<u8>) -> Result<(), Rejection> {
        let of = match product {
            Product::Event => {
                self.accepted.accepted += 1;
                return Ok(());
            }
            Product::Payload { of, bytes, content, headers } => {
                self.add_payload(
                    &of,
                    logged_input(self.map, &of, &self.lineage, json),
                    bytes,
                    content,
                    headers,
                );
                of
            }
            Product::Filtered { of, counts } => {
                self.add_filtered(
                    of.mapper,
                    of.transport,
                    of.id,
                    logged_input(self.map, &of, &self.lineage, json),
                    counts,
                );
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
        self.accepted.first_id.get_or_insert(of.id);
        let mut message = Envelope::new(of.id, of.time.as_microsecond(), content, payload);
        message.attributes.headers = headers;
        if self.map.has_secrets {
            message.attributes.headers.push((SECRET_MARK.into(), String::new()));
        }
        let write = self.write_for(of.mapper, of.transport);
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
    fn add_filtered(
        &mut self,
        mapper: usize,
        transport: usize,
        id: MessageId,
        input: Option<Input>,
        counts: bool,
    ) {
        self.filtered.resize(self.filtered.len().max(mapper + 1), 0);
        self.filtered[mapper] += u64::from(counts);
        self.accepted.filtered += u64::from(counts);
        if let (Some(lines), Some(input)) = (&mut self.write_for(mapper, transport).lines, input) {
            let before = lines.size();
            lines.add_filtered(id, input);
            let logged = lines.size() - before;
            self.usage.other += logged;
        }
    }

    /// The write for one map's transport, whose next log line will name that map.
    #[inline]
    fn write_for(&mut self, mapper: usize, transport: usize) -> &mut QueueWrite {
        let index = self.map.route_index(mapper, transport);
        let RouteWrite { write, logged_mapper, needs_original } =
            self.writes[index].get_or_insert_with(|| RouteWrite {
                write: QueueWrite::routed(&self.map.routes[index], self.arrival.time, self.input.size()),
                logged_mapper: None,
                needs_original: false,
            });
        *needs_original = self.lineage.original.is_some();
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
