//! Goes through the events of one input, and reads each into the typed slots of its maps.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use jiter::Jiter;

use super::flat::FlatEvents;
use super::notes::{Notes, unconfirmed};
use super::raw_event::Position;
use super::{Batch, InputSchema, Parser, Piece, RawEvent};
use crate::json::{BYTE_ORDER_MARK, JsonCursor, JsonText, read_metadata, read_object};
use crate::{Event, EventError, Fault, InputFormat, Inputs, Metadata, ReadError};

/// The input that is in memory, which is either JSON text or flat events.
pub(super) struct Loaded<'a> {
    pub schema: &'a InputSchema,
    pub metadata: Option<&'a Metadata>,
    /// The start of each event's JSON, up to its own members. It is made on first use.
    pub json_start: OnceCell<Vec<u8>>,
    pub json: JsonText<'a>,
    pub flat: Cow<'a, FlatEvents>,
    /// How many pieces have come before this one.
    pub piece: u64,
}

/// How far the loaded input has been read, and the events that are reused to read it.
#[derive(Default)]
struct Progress {
    json: JsonCursor,
    next_flat: usize,
    /// The latest event, in the slots of the only map or of a router's selector.
    first: Option<Event>,
    /// For a router, the latest event of each map, since each keeps its own share of the metadata.
    by_map: Vec<Option<Event>>,
    /// An event with no slots, for JSON whose values are not wanted.
    skipped: Event,
    /// For each map, the error that stands if the input ends here.
    unconfirmed: BTreeMap<usize, EventError>,
}

impl Progress {
    /// Ends a run of times that are in order, and rejects it if one of them has been taken on trust.
    fn end_report(&mut self) -> Result<(), EventError> {
        for event in self.by_map.iter_mut().chain([&mut self.first]).flatten() {
            event.clocks.clear();
        }
        self.unconfirmed.pop_first().map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// Reads the events of one input, a piece at a time.
pub struct Reader<'a> {
    loaded: Loaded<'a>,
    progress: Progress,
}

impl<'a> Reader<'a> {
    /// A reader that waits for its first piece. Each event has the members of `metadata` as further fields.
    pub fn new(schema: &'a InputSchema, metadata: Option<&'a Metadata>) -> Self {
        let loaded = Loaded {
            schema,
            metadata,
            json_start: OnceCell::new(),
            json: JsonText::default(),
            flat: Cow::default(),
            piece: 0,
        };
        Self { loaded, progress: Progress::default() }
    }

    /// A reader of input that is all in memory as JSON in UTF-8, and so needs no parser and no copy. Each object is
    /// one event, whatever `read.record` says.
    pub fn of_json(
        schema: &'a InputSchema,
        text: impl Into<Cow<'a, [u8]>>,
        metadata: Option<&'a Metadata>,
    ) -> Self {
        let mut reader = Self::new(schema, metadata);
        reader.loaded.json = JsonText::whole(text.into());
        reader
    }

    /// A reader of events that have been set aside. Those of another schema, as from before a reload, are read as JSON.
    pub fn of_batch(schema: &'a InputSchema, batch: &'a Batch, metadata: Option<&'a Metadata>) -> Self {
        match batch.flat_for(schema) {
            Some(flat) => {
                let mut reader = Self::of_json(schema, batch.json_text(), metadata);
                reader.loaded.flat = Cow::Borrowed(flat);
                reader
            }
            None => Self::of_json(schema, batch.to_json(), metadata),
        }
    }

    /// A reader with all the events of a short input.
    pub(super) fn of_all(
        schema: &'a InputSchema,
        format: InputFormat,
        input: &[u8],
    ) -> Result<Self, ReadError> {
        let mut piece = Piece::default();
        Parser::open(schema, format, input, None)?.fill(&mut piece, usize::MAX)?;
        let mut reader = Self::new(schema, None);
        reader.push(piece);
        Ok(reader)
    }

    /// Moves on to the next piece. All of the previous piece's [`Self::events`] must have been read.
    pub fn push(&mut self, piece: Piece) {
        self.loaded.json.advance(&mut self.progress.json, piece.json);
        self.loaded.json.is_complete = piece.is_last;
        self.loaded.flat = Cow::Owned(piece.flat);
        self.loaded.piece += 1;
        self.progress.next_flat = 0;
    }

    /// The events that end in the present piece.
    pub fn events(&mut self) -> Events<'_> {
        Events { loaded: &self.loaded, progress: &mut self.progress }
    }
}

impl InputSchema {
    /// Checks that each event of some JSON has the inputs of its maps.
    pub fn check_json(&self, json: &[u8]) -> Result<(), Fault> {
        let check = || {
            let mut reader = if self.splits_json() {
                // A byte order mark overrides `read.encoding`.
                Reader::of_all(self, InputFormat::Json, &[BYTE_ORDER_MARK, json].concat())?
            } else {
                Reader::of_json(self, json, None)
            };
            let mut events = reader.events();
            while events.next_routed()?.is_some() {}
            Ok(())
        };
        check().map_err(|error| match error {
            ReadError::Event(error) => error.fault,
            ReadError::Io(error) => Fault::Layout(error.to_string()),
        })
    }
}

/// The events of one piece of input.
pub struct Events<'a> {
    loaded: &'a Loaded<'a>,
    progress: &'a mut Progress,
}

impl<'a> Events<'a> {
    /// Reads the next event, and gives it with the numbers of the maps that it is for.
    #[inline]
    pub fn next_routed(&mut self) -> Result<Option<(RawEvent<'a>, &'a [usize])>, EventError> {
        let Loaded { schema, metadata, json, flat, .. } = self.loaded;
        let Some(mut raw) = self.seek()? else { return Ok(None) };
        let at_line = move |fault: Fault| fault.at(raw.line());
        let (inputs, slots) = schema.first_inputs();
        let event = reuse(&mut self.progress.first, *metadata, inputs).map_err(at_line)?;
        match &mut raw.position {
            Position::Flat(index) => flat.read(*index, inputs, slots, event)?,
            Position::Json { end, .. } => match self.progress.json.read(json, inputs, event)? {
                Some(offset) => *end = offset,
                None => return Ok(None),
            },
        }
        let maps = schema.route(event).map_err(at_line)?;
        if schema.is_router() {
            maps.iter().try_for_each(|map| self.read_again(raw, *map))?;
        }
        if !schema.clock_notes.is_empty() {
            raw.notes = self.take_notes(raw, maps);
        }
        Ok(Some((raw, maps)))
    }

    /// Finds the next event without reading its values, for a caller that wants only its text.
    pub fn next_raw(&mut self) -> Result<Option<RawEvent<'a>>, EventError> {
        if !self.loaded.schema.clock_notes.is_empty() {
            return Ok(self.next_routed()?.map(|(raw, _)| raw));
        }
        let Some(mut raw) = self.seek()? else { return Ok(None) };
        if let Position::Json { end, .. } = &mut raw.position {
            static NO_INPUTS: LazyLock<Inputs> = LazyLock::new(Inputs::default);
            let event = &mut self.progress.skipped;
            let Some(offset) = self.progress.json.read(&self.loaded.json, &NO_INPUTS, event)? else {
                return Ok(None);
            };
            *end = offset;
        }
        Ok(Some(raw))
    }

    /// The values for one of its maps of the event that [`Self::next_routed`] has just given.
    #[inline]
    pub fn values(&mut self, map: usize) -> &mut Event {
        let Progress { first, by_map, .. } = self.progress;
        by_map.get_mut(map).unwrap_or(first).get_or_insert_default()
    }

    /// A router has read only its selector, so the event is read again for each map.
    fn read_again(&mut self, raw: RawEvent, map: usize) -> Result<(), EventError> {
        let Loaded { schema, metadata, json, flat, .. } = self.loaded;
        let (inputs, slots) = schema.inputs_of(map);
        let by_map = &mut self.progress.by_map;
        by_map.resize_with(by_map.len().max(map + 1), Option::default);
        let event = reuse(&mut by_map[map], *metadata, inputs).map_err(|fault| fault.at(raw.line()))?;
        match raw.position {
            Position::Flat(index) => flat.read(index, inputs, slots, event),
            Position::Json { start, end } => {
                let object = &json.bytes()[start..end];
                read_object(&mut Jiter::new(object), inputs, event).map_err(|error| {
                    let (at, fault) = error.locate(object);
                    fault.at(json.line_at(start + at))
                })
            }
        }
    }

    /// Collects what the order of the input has decided for an event, and what it has yet to confirm.
    fn take_notes(&mut self, raw: RawEvent, maps: &[usize]) -> Notes {
        let schema = self.loaded.schema;
        let mut notes = Notes::default();
        for &map in maps {
            let inputs = schema.inputs_of(map).0;
            let event = self.values(map);
            notes.take_from(event, inputs, schema);
            let fault = unconfirmed(event, inputs);
            let errors = &mut self.progress.unconfirmed;
            match fault {
                Some(fault) => _ = errors.entry(map).or_insert_with(|| fault.at(raw.line())),
                None => _ = errors.remove(&map),
            }
        }
        notes
    }

    /// Finds the start of the next event. The end of one in JSON is known only once it has been read.
    #[inline]
    fn seek(&mut self) -> Result<Option<RawEvent<'a>>, EventError> {
        let index = self.progress.next_flat;
        let position = if index < self.loaded.flat.len() {
            if self.loaded.flat.starts_report(index) {
                self.progress.end_report()?;
            }
            self.progress.next_flat += 1;
            Some(Position::Flat(index))
        } else {
            self.progress.json.seek(&self.loaded.json)?.map(|start| Position::Json { start, end: start })
        };
        if position.is_none() && self.loaded.json.is_complete {
            self.progress.end_report()?;
            // The readers of a batch's records are all kept to its end, and a wide map's slots can dwarf a record.
            self.progress.first = None;
            self.progress.by_map = Vec::new();
        }
        Ok(position.map(|position| RawEvent { loaded: self.loaded, position, notes: Notes::default() }))
    }
}

/// The event in `place`, which is made on first use. So the metadata is read once, however many events share it.
#[inline]
fn reuse<'e>(
    place: &'e mut Option<Event>,
    metadata: Option<&Metadata>,
    inputs: &Inputs,
) -> Result<&'e mut Event, Fault> {
    match place {
        Some(event) => Ok(event),
        None => Ok(place.insert(read_metadata(metadata, inputs)?)),
    }
}
