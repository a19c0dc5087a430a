//! The events of a table, an XML document or raw input, as lists of cells.
//!
//! Cells are read straight into an event's slots. JSON is written from them only where something needs the text.

use super::InputSchema;
use crate::event::Slot;
use crate::scalar::{self, ValueError};
use crate::write::json_string;
use crate::{Event, Fault, Inputs, MAX_EVENT_BYTES};

/// A field's value, as far as a parser can tell its type.
#[derive(Debug, Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    Bool(bool),
    /// A number in JSON's notation.
    Number(&'a str),
    Text(&'a str),
    /// An array, whose items are the next so many cells.
    Array(usize),
    /// The text in a column that no map wants. The mapping log and plugins still get it.
    Extra(&'a str),
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    Null,
    Bool,
    Number,
    Text,
    Array,
    Extra,
}

/// A [`Cell`] as it is stored. A request has one for each value, so it is kept small.
#[derive(Debug, Clone, Copy)]
struct StoredCell {
    kind: Kind,
    /// The number of its key in the schema, or for an extra, of its name in [`FlatEvents::extra_names`].
    key: u32,
    /// The length of its text, an array's count of items, or a boolean's value.
    size: u32,
}

/// Where an event starts.
#[derive(Debug, Clone, Copy)]
struct Start {
    line: u64,
    cell: usize,
    text: usize,
}

/// Consecutive events, in three buffers that all of them share.
#[derive(Debug, Default)]
pub(super) struct FlatEvents {
    starts: Vec<Start>,
    cells: Vec<StoredCell>,
    /// The text of each cell in turn.
    text: String,
    extra_names: Vec<String>,
    extra_names_size: usize,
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

    /// Adds a cell to the latest event. An extra's `key` comes from [`Self::add_extra_names`].
    #[inline(always)]
    pub fn push(&mut self, key: usize, cell: Cell) {
        let mut append = |text: &str| {
            self.text.push_str(text);
            text.len()
        };
        let (kind, size) = match cell {
            Cell::Null => (Kind::Null, 0),
            Cell::Bool(value) => (Kind::Bool, value.into()),
            Cell::Number(digits) => (Kind::Number, append(digits)),
            Cell::Text(text) => (Kind::Text, append(text)),
            Cell::Array(count) => (Kind::Array, count),
            Cell::Extra(text) => (Kind::Extra, append(text)),
        };
        // The parsers limit a record to a few times `MAX_EVENT_BYTES`, so these fit.
        self.cells.push(StoredCell { kind, key: key as u32, size: size as u32 });
    }

    /// Stores the names of extra columns, and gives the key of the first. The others have the keys after it.
    pub fn add_extra_names(&mut self, names: &[String]) -> usize {
        self.extra_names_size += size_of_val(names) + names.iter().map(String::len).sum::<usize>();
        self.extra_names.extend_from_slice(names);
        self.extra_names.len() - names.len()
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
            stored: cells.iter(),
            text: &self.text[start.text..next.map_or(self.text.len(), |next| next.text)],
        }
    }

    /// Reads an event into the slots of `inputs`. `slots` has the slot of each key that those inputs want.
    pub fn read(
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
        // An array that is passed over leaves its items behind, but they have its key and are passed over too.
        while let Some((key, cell)) = cells.next() {
            if !matches!(cell, Cell::Extra(_))
                && let Some(slot) = slots[key]
            {
                let value = read_field(cell, &mut cells, inputs, slot, event)?;
                inputs.fill(slot, value, event)?;
            }
        }
        inputs.complete(event)
    }

    /// Adds an event's fields to `out`, as the members of a JSON object that each end with a comma.
    pub fn write_members(&self, index: usize, schema: &InputSchema, out: &mut Vec<u8>) {
        let mut cells = self.cells(index);
        while let Some((key, cell)) = cells.next() {
            match cell {
                Cell::Extra(_) => json_string(self.extra_names[key].as_bytes(), out),
                _ => out.extend_from_slice(&schema.keys[key].json_name),
            }
            out.push(b':');
            write_json(cell, &mut cells, out);
            out.push(b',');
        }
    }
}

/// The cells of one event, each with its key.
struct Cells<'a> {
    stored: std::slice::Iter<'a, StoredCell>,
    text: &'a str,
}

impl<'a> Iterator for Cells<'a> {
    type Item = (usize, Cell<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let StoredCell { kind, key, size } = *self.stored.next()?;
        let mut take_text = || {
            let (text, rest) = self.text.split_at(size as usize);
            self.text = rest;
            text
        };
        let cell = match kind {
            Kind::Null => Cell::Null,
            Kind::Bool => Cell::Bool(size != 0),
            Kind::Number => Cell::Number(take_text()),
            Kind::Text => Cell::Text(take_text()),
            Kind::Array => Cell::Array(size as usize),
            Kind::Extra => Cell::Extra(take_text()),
        };
        Some((key as usize, cell))
    }
}

/// Converts a field for its slot. The items of an array are taken from `rest`.
#[inline(always)]
fn read_field(
    cell: Cell,
    rest: &mut Cells,
    inputs: &Inputs,
    slot: usize,
    event: &mut Event,
) -> Result<Slot, Fault> {
    let input = &inputs.by_name[slot];
    match cell {
        _ if !input.is_array => read_value(cell, rest, inputs, slot, event),
        Cell::Null if input.may_be_missing() => read_value(cell, rest, inputs, slot, event),
        Cell::Array(count) => {
            let list = event.begin_list(slot);
            for _ in 0..count {
                let Some((_, item)) = rest.next() else { break };
                let value = read_value(item, rest, inputs, slot, event)?;
                event.lists[slot].push(value);
            }
            Ok(list)
        }
        _ => Err(bad_cell(cell, rest, inputs, slot, ValueError::NotAnArray)),
    }
}

/// Converts one value that is no array.
#[inline(always)]
fn read_value(
    cell: Cell,
    rest: &mut Cells,
    inputs: &Inputs,
    slot: usize,
    event: &mut Event,
) -> Result<Slot, Fault> {
    let input = &inputs.by_name[slot];
    let value = match cell {
        Cell::Null => scalar::from_null(input),
        Cell::Bool(value) => scalar::from_bool(value, input, event),
        Cell::Number(digits) if input.settings.kind.is_float() => {
            let number = digits.parse().or(Err(ValueError::Unreadable));
            number.and_then(|number| scalar::from_float(number, digits.as_bytes(), input))
        }
        Cell::Number(digits) => scalar::from_number(digits.as_bytes(), input, event),
        Cell::Text(text) => scalar::from_text(text, input, &inputs.calendar, event),
        Cell::Array(_) | Cell::Extra(_) => Err(ValueError::Unreadable),
    };
    value.map_err(|error| bad_cell(cell, rest, inputs, slot, error))
}

#[cold]
fn bad_cell(cell: Cell, rest: &mut Cells, inputs: &Inputs, slot: usize, error: ValueError) -> Fault {
    let mut json = Vec::new();
    write_json(cell, rest, &mut json);
    inputs.bad_value(slot, error, &json)
}

/// Adds a value to `out` as JSON. The items of an array are taken from `rest`.
fn write_json(cell: Cell, rest: &mut Cells, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => out.extend_from_slice(b"null"),
        Cell::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Cell::Number(digits) => out.extend_from_slice(digits.as_bytes()),
        Cell::Text(text) | Cell::Extra(text) => json_string(text.as_bytes(), out),
        Cell::Array(count) => {
            out.push(b'[');
            for index in 0..count {
                let Some((_, item)) = rest.next() else { break };
                out.extend((index > 0).then_some(b','));
                write_json(item, rest, out);
            }
            out.push(b']');
        }
    }
}
