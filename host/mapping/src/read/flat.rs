//! The events of a table, a document or raw input, as lists of cells.
//!
//! Cells are read straight into an event's slots. JSON is written from them only where something needs the text.

use jiter::Jiter;

use super::InputSchema;
use crate::error::ValueError;
use crate::event::Slot;
use crate::json::read_object;
use crate::write::json_string;
use crate::{Event, EventError, Fault, Inputs, MAX_EVENT_BYTES, Value, scalar};

/// What JSON puts around a value: a colon, quotes and a comma.
const PUNCTUATION_BYTES: usize = 4;

/// What a cell's text is, as far as a parser can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool,
    /// A number in JSON's notation.
    Number,
    Text,
    /// The cells from this one to the next `ArrayEnd` are the items of an array. Neither has any text.
    ArrayStart,
    ArrayEnd,
    /// The text in a column that no map wants. The mapping log and plugins still get it.
    Extra,
    /// A whole event as a JSON object, which is then its only cell.
    Object,
}

/// One value. A request has many, so this is kept small.
#[derive(Debug, Clone, Copy)]
struct Cell {
    kind: Kind,
    /// The number of its key in the schema, or for an extra, of its name in [`FlatEvents::extra_names`].
    key: u32,
    /// The length of its text.
    length: u32,
}

/// Where an event starts.
#[derive(Debug, Clone, Copy)]
struct Start {
    line: u64,
    cell: usize,
    text: usize,
}

/// Consecutive events, in three buffers that all of them share.
#[derive(Debug, Clone, Default)]
pub(super) struct FlatEvents {
    starts: Vec<Start>,
    cells: Vec<Cell>,
    /// The text of each cell in turn.
    text: String,
    extra_names: Vec<String>,
    extra_names_size: usize,
    /// The indexes of the events that start another report, whose times need not follow those before.
    new_reports: Vec<usize>,
}

impl FlatEvents {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// How many bytes of memory the events take.
    #[inline]
    pub fn size(&self) -> usize {
        size_of_val(&*self.starts) + size_of_val(&*self.cells) + self.text.len() + self.extra_names_size
    }

    /// Starts the event that is on `line` of the input.
    #[inline]
    pub fn begin(&mut self, line: u64) {
        if self.starts.is_empty() {
            // Where each event comes alone, growing by steps would cost more than parsing it.
            self.cells.reserve(32);
            self.text.reserve(512);
        }
        self.starts.push(Start { line, cell: self.cells.len(), text: self.text.len() });
    }

    /// Notes that the latest event starts another report.
    pub fn mark_new_report(&mut self) {
        self.new_reports.push(self.len() - 1);
    }

    #[inline]
    pub fn starts_report(&self, index: usize) -> bool {
        self.new_reports.binary_search(&index).is_ok()
    }

    /// Adds a cell to the latest event. An extra's `key` comes from [`Self::add_extra_names`].
    #[inline(always)]
    pub fn push(&mut self, key: usize, kind: Kind, text: &str) {
        self.text.push_str(text);
        // The parsers limit a record to a few times `MAX_EVENT_BYTES`, so these numbers fit.
        self.cells.push(Cell { kind, key: key as u32, length: text.len() as u32 });
    }

    /// Stores the names of extra columns, and gives the key of the first. The others have the keys after it.
    pub fn add_extra_names(&mut self, names: &[String]) -> usize {
        self.extra_names_size += size_of_val(names) + names.iter().map(String::len).sum::<usize>();
        self.extra_names.extend_from_slice(names);
        self.extra_names.len() - names.len()
    }

    /// Copies the names of another's extra columns, and gives what [`Self::copy_event`] must add to their keys.
    pub fn copy_extra_names(&mut self, other: &Self) -> usize {
        self.add_extra_names(&other.extra_names)
    }

    /// Adds one of another's events.
    pub fn copy_event(&mut self, other: &Self, index: usize, first_extra: usize) {
        let Cells { cells, text } = other.cells(index);
        self.begin(other.line(index));
        self.text.push_str(text);
        self.cells.extend(cells.map(|cell| match cell.kind {
            Kind::Extra => Cell { key: cell.key + first_extra as u32, ..*cell },
            _ => *cell,
        }));
    }

    /// About how long an event's JSON is.
    pub fn json_size(&self, index: usize, schema: &InputSchema) -> usize {
        let Cells { cells, text } = self.cells(index);
        let name = |cell: &Cell| match cell.kind {
            Kind::Extra => self.extra_names[cell.key as usize].len(),
            Kind::Object => 0,
            _ => schema.keys[cell.key as usize].json_name.len(),
        };
        let mut size = text.len();
        let mut is_item = false;
        for cell in cells {
            size += PUNCTUATION_BYTES + if is_item { 0 } else { name(cell) };
            is_item = cell.kind == Kind::ArrayStart || (is_item && cell.kind != Kind::ArrayEnd);
        }
        size
    }

    pub fn line(&self, index: usize) -> u64 {
        self.starts[index].line
    }

    #[inline]
    fn cells(&self, index: usize) -> Cells<'_> {
        let start = self.starts[index];
        let next = self.starts.get(index + 1);
        let cells = &self.cells[start.cell..next.map_or(self.cells.len(), |next| next.cell)];
        Cells {
            cells: cells.iter(),
            text: &self.text[start.text..next.map_or(self.text.len(), |next| next.text)],
        }
    }

    /// An event's text, if that is JSON.
    #[inline]
    pub fn object(&self, index: usize) -> Option<&[u8]> {
        let (cell, text) = self.cells(index).next()?;
        (cell.kind == Kind::Object).then_some(text.as_bytes())
    }

    /// Reads an event into the slots of `inputs`. `slots` has the slot of each key that those inputs want.
    pub fn read(
        &self,
        index: usize,
        inputs: &Inputs,
        slots: &[Option<usize>],
        event: &mut Event,
    ) -> Result<(), EventError> {
        let Some(object) = self.object(index) else {
            return self.read_cells(index, inputs, slots, event).map_err(|fault| fault.at(self.line(index)));
        };
        read_object(&mut Jiter::new(object), inputs, event).map_err(|error| {
            let (at, fault) = error.locate(object);
            fault
                .at(self.line(index)
                    + memchr::memchr_iter(b'\n', &object[..at.min(object.len())]).count() as u64)
        })
    }

    #[inline]
    fn read_cells(
        &self,
        index: usize,
        inputs: &Inputs,
        slots: &[Option<usize>],
        event: &mut Event,
    ) -> Result<(), Fault> {
        let mut cells = self.cells(index);
        if cells.text.len() > MAX_EVENT_BYTES {
            return Err(Fault::TooLarge);
        }
        event.reset(inputs.by_name.len());
        while let Some((cell, text)) = cells.next() {
            if cell.kind != Kind::Extra
                && let Some(slot) = slots[cell.key as usize]
            {
                let value = cells.read_field(cell.kind, text, inputs, slot, event)?;
                inputs.fill(slot, value, event)?;
            } else if cell.kind == Kind::ArrayStart {
                while cells.next().is_some() {}
            }
        }
        inputs.complete(event)
    }

    /// Adds an event's fields to `out`, as the members of a JSON object that each end with a comma.
    pub fn write_members(&self, index: usize, schema: &InputSchema, out: &mut Vec<u8>) {
        let mut cells = self.cells(index);
        while let Some((cell, text)) = cells.next() {
            if cell.kind == Kind::Extra {
                json_string(self.extra_names[cell.key as usize].as_bytes(), out);
            } else {
                out.extend_from_slice(&schema.keys[cell.key as usize].json_name);
            }
            out.push(b':');
            cells.write_json(cell.kind, text, out);
            out.push(b',');
        }
    }
}

/// The cells of one event that have yet to be read.
struct Cells<'a> {
    cells: std::slice::Iter<'a, Cell>,
    text: &'a str,
}

impl<'a> Cells<'a> {
    /// The next cell with its text, or `None` at the end of the event or of an array.
    #[inline(always)]
    fn next(&mut self) -> Option<(Cell, &'a str)> {
        let cell = *self.cells.next().filter(|cell| cell.kind != Kind::ArrayEnd)?;
        let (text, rest) = self.text.split_at(cell.length as usize);
        self.text = rest;
        Some((cell, text))
    }

    /// Converts the cell that has just been taken, with its items if it starts an array.
    #[inline(always)]
    fn read_field(
        &mut self,
        kind: Kind,
        text: &str,
        inputs: &Inputs,
        slot: usize,
        event: &mut Event,
    ) -> Result<Slot, Fault> {
        let input = &inputs.by_name[slot];
        if !input.is_array {
            return convert(kind, text, inputs, slot, event)
                .map_err(|error| self.fault(kind, text, inputs, slot, error));
        } else if kind == Kind::Null && input.may_be_missing {
            return Ok(Slot::Plain(Value::Absent));
        } else if kind != Kind::ArrayStart {
            return Err(self.fault(kind, text, inputs, slot, ValueError::NotAnArray));
        }
        let list = event.begin_list(slot);
        while let Some((Cell { kind, .. }, text)) = self.next() {
            let item = convert(kind, text, inputs, slot, event)
                .map_err(|error| self.fault(kind, text, inputs, slot, error))?;
            event.lists[slot].push(item);
        }
        Ok(list)
    }

    #[cold]
    fn fault(&mut self, kind: Kind, text: &str, inputs: &Inputs, slot: usize, error: ValueError) -> Fault {
        let mut json = Vec::new();
        self.write_json(kind, text, &mut json);
        inputs.bad_value(slot, error, &json)
    }

    /// Writes the cell that has just been taken as JSON, with its items if it starts an array.
    fn write_json(&mut self, kind: Kind, text: &str, out: &mut Vec<u8>) {
        match kind {
            Kind::Text | Kind::Extra => json_string(text.as_bytes(), out),
            Kind::ArrayStart => {
                out.push(b'[');
                while let Some((item, text)) = self.next() {
                    self.write_json(item.kind, text, out);
                    out.push(b',');
                }
                out.pop_if(|last| *last == b',');
                out.push(b']');
            }
            _ => out.extend_from_slice(text.as_bytes()),
        }
    }
}

/// Converts one value that is no array.
#[inline(always)]
fn convert(
    kind: Kind,
    text: &str,
    inputs: &Inputs,
    slot: usize,
    event: &mut Event,
) -> Result<Slot, ValueError> {
    let input = &inputs.by_name[slot];
    match kind {
        Kind::Null => scalar::from_null(input),
        Kind::Bool => scalar::from_bool(text == "true", input, event),
        Kind::Number => scalar::from_digits(text, input, &inputs.notation, event),
        Kind::Text => scalar::from_text(text, input, &inputs.notation, event),
        Kind::ArrayStart | Kind::ArrayEnd | Kind::Extra | Kind::Object => Err(ValueError::Unreadable),
    }
}
