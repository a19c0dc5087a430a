//! Goes through the events of one input, and reads each into the typed slots of its maps.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::LazyLock;

use jiter::Jiter;

use super::flat::FlatEvents;
use super::{InputSchema, Piece};
use crate::json::{JsonCursor, JsonText, read_metadata, read_object};
use crate::{Event, EventError, Fault, Inputs, Metadata};

/// The input that is in memory, which is either JSON text or flat events.
struct Loaded<'a> {
    schema: &'a InputSchema,
    metadata: Option<&'a Metadata>,
    /// The start of each event's JSON, up to its own members. It is made on first use.
    json_start: OnceCell<Vec<u8>>,
    json: JsonText<'a>,
    flat: FlatEvents,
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
            flat: FlatEvents::default(),
        };
        Self { loaded, progress: Progress::default() }
    }

    /// A reader of input that is all in memory as JSON in UTF-8, and so needs no parser and no copy.
    pub fn of_json(
        schema: &'a InputSchema,
        text: impl Into<Cow<'a, [u8]>>,
        metadata: Option<&'a Metadata>,
    ) -> Self {
        let mut reader = Self::new(schema, metadata);
        reader.loaded.json = JsonText { bytes: text.into(), is_complete: true, earlier_lines: 0 };
        reader
    }

    /// Moves on to the next piece. All of the previous piece's [`Self::events`] must have been read.
    pub fn push(&mut self, piece: Piece) {
        self.loaded.json.advance(&mut self.progress.json, piece.json);
        self.loaded.json.is_complete = piece.is_last;
        self.loaded.flat = piece.flat;
        self.progress.next_flat = 0;
    }

    /// The events that end in the present piece.
    pub fn events(&mut self) -> Events<'_> {
        Events { loaded: &self.loaded, progress: &mut self.progress }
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
            Position::Flat(index) => flat.read(*index, inputs, slots, event).map_err(at_line)?,
            Position::Json { end, .. } => match self.progress.json.read(json, inputs, event)? {
                Some(offset) => *end = offset,
                None => return Ok(None),
            },
        }
        Ok(Some((raw, schema.route(event).map_err(at_line)?)))
    }

    /// Finds the next event without reading its values, for a caller that wants only its text.
    pub fn next_raw(&mut self) -> Result<Option<RawEvent<'a>>, EventError> {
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

    /// The values for one of its maps of `raw`, which [`Self::next_routed`] has just given.
    #[inline]
    pub fn values(&mut self, raw: RawEvent, map: usize) -> Result<&Event, EventError> {
        if self.loaded.schema.is_router() {
            self.read_again(raw, map)
        } else {
            Ok(self.progress.first.get_or_insert_default())
        }
    }

    /// A router has read only its selector, so the event is read again for each map.
    fn read_again(&mut self, raw: RawEvent, map: usize) -> Result<&Event, EventError> {
        let Loaded { schema, metadata, json, flat, .. } = self.loaded;
        let at_line = |fault: Fault| fault.at(raw.line());
        let (inputs, slots) = schema.inputs_of(map);
        let by_map = &mut self.progress.by_map;
        by_map.resize_with(by_map.len().max(map + 1), Option::default);
        let event = reuse(&mut by_map[map], *metadata, inputs).map_err(at_line)?;
        match raw.position {
            Position::Flat(index) => flat.read(index, inputs, slots, event).map_err(at_line)?,
            Position::Json { start, end } => {
                let object = &json.bytes[start..end];
                if let Err(error) = read_object(&mut Jiter::new(object), inputs, event) {
                    let (at, fault) = error.locate(object);
                    return Err(fault.at(json.line_at(start + at)));
                }
            }
        }
        Ok(event)
    }

    /// Finds the start of the next event. The end of one in JSON is known only once it has been read.
    #[inline]
    fn seek(&mut self) -> Result<Option<RawEvent<'a>>, EventError> {
        let index = self.progress.next_flat;
        let position = if index < self.loaded.flat.len() {
            self.progress.next_flat += 1;
            Some(Position::Flat(index))
        } else {
            self.progress.json.seek(&self.loaded.json)?.map(|start| Position::Json { start, end: start })
        };
        Ok(position.map(|position| RawEvent { loaded: self.loaded, position }))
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

/// An event as its input has it, before any map has typed it.
#[derive(Clone, Copy)]
pub struct RawEvent<'a> {
    loaded: &'a Loaded<'a>,
    position: Position,
}

#[derive(Clone, Copy)]
enum Position {
    Json { start: usize, end: usize },
    Flat(usize),
}

impl<'a> RawEvent<'a> {
    /// The line of the input that the event starts on. For JSON this counts the lines, so it is meant for errors.
    pub fn line(self) -> u64 {
        match self.position {
            Position::Json { start, .. } => self.loaded.json.line_at(start),
            Position::Flat(index) => self.loaded.flat.line(index),
        }
    }

    /// The event as a JSON object, with the metadata's members in front of its own. Reading that gives the same
    /// values again. It is written to `buffer`, unless the input has just that text.
    #[inline]
    pub fn json<'b>(self, buffer: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        if let (Position::Json { start, end }, None) = (self.position, self.loaded.metadata) {
            return &self.loaded.json.bytes[start..end];
        }
        self.write_json(buffer);
        buffer
    }

    fn write_json(self, out: &mut Vec<u8>) {
        let Loaded { schema, metadata, json, flat, .. } = self.loaded;
        out.clear();
        match metadata.filter(|metadata| !metadata.is_empty()) {
            Some(metadata) => {
                out.extend_from_slice(self.loaded.json_start.get_or_init(|| open_object(metadata)))
            }
            None => out.push(b'{'),
        }
        let closing: &[u8] = match self.position {
            Position::Json { start, end } => &json.bytes[start + 1..end],
            Position::Flat(index) => {
                flat.write_members(index, schema, out);
                b"}"
            }
        };
        if closing.trim_ascii_start() == b"}" {
            out.pop_if(|last| *last == b',');
        }
        out.extend_from_slice(closing);
    }
}

/// A JSON object that has these members, and a comma in place of its closing brace.
fn open_object(members: &Metadata) -> Vec<u8> {
    // A map with string keys always serialises.
    let mut text = serde_json::to_vec(members).unwrap_or_default();
    text.pop();
    text.push(b',');
    text
}
