//! One event's values, in the slots of its map's inputs.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;

use crate::time::Clock;

// A value as an event stores it. Copying a `Slot` or a `Value` stalls the processor, so both have whole-word tags, and
// the functions that pass them on are always inlined.
#[derive(Debug, Clone)]
#[repr(u64)]
pub(crate) enum Slot {
    /// This range and the next two are in [`Event::text`].
    Text(Range<usize>),
    Decimal(Range<usize>),
    Time(Timestamp, Range<usize>),
    /// A range in [`Event::bytes`].
    Bytes(Range<usize>),
    /// An array, whose items are in [`Event::lists`] under the slot's number.
    List,
    Plain(Value<'static>),
}

/// An event's values. One `Event` is reused for a whole batch, so that reading allocates nothing.
#[derive(Debug, Default)]
pub struct Event {
    pub(crate) slots: Vec<Option<Slot>>,
    pub(crate) lists: Vec<Vec<Slot>>,
    pub(crate) text: String,
    pub(crate) bytes: Vec<u8>,
    /// Holds the text that a derived input is read from.
    pub(crate) scratch: String,
    /// For each time that is read in order, by the slot of its note, what the input's earlier events have shown.
    pub(crate) clocks: Vec<Clock>,
    kept: Option<Kept>,
}

/// The values that every event of an input starts with, which are those of its metadata.
#[derive(Debug)]
struct Kept {
    slots: Vec<Option<Slot>>,
    text_length: usize,
    bytes_length: usize,
}

/// The value of one input.
#[derive(Debug, Clone, Copy)]
#[repr(u64)]
pub enum Value<'a> {
    /// No value.
    Absent,
    /// A `string`.
    Text(&'a str),
    /// A `bool`.
    Bool(bool),
    /// Any of the integer types.
    Integer(i128),
    /// A `float32`.
    Float32(f32),
    /// A `float64`.
    Float64(f64),
    /// A `decimal`, as digits with no exponent.
    Decimal(&'a str),
    /// A `timestamp`, and the same in RFC 3339 and UTC.
    Time(Timestamp, &'a str),
    /// `bytes`.
    Bytes(&'a [u8]),
    /// An array.
    List(List<'a>),
}

/// The items of an array.
#[derive(Debug, Clone, Copy)]
pub struct List<'a>(&'a Event, usize);

impl<'a> List<'a> {
    /// Its items, none of which is an array.
    pub fn items(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        self.0.lists[self.1].iter().map(move |item| self.0.resolve(item, self.1))
    }

    /// The item at an index, which is absent beyond the end.
    pub fn item(self, index: usize) -> Value<'a> {
        self.0.lists[self.1].get(index).map_or(Value::Absent, |item| self.0.resolve(item, self.1))
    }
}

impl Event {
    /// The value in a slot.
    #[inline(always)]
    pub fn value(&self, slot: usize) -> Value<'_> {
        match self.slots.get(slot) {
            Some(Some(held)) => self.resolve(held, slot),
            _ => Value::Absent,
        }
    }

    #[inline(always)]
    fn resolve(&self, held: &Slot, slot: usize) -> Value<'_> {
        match held {
            Slot::Text(range) => Value::Text(&self.text[range.clone()]),
            Slot::Decimal(range) => Value::Decimal(&self.text[range.clone()]),
            Slot::Time(time, range) => Value::Time(*time, &self.text[range.clone()]),
            Slot::Bytes(range) => Value::Bytes(&self.bytes[range.clone()]),
            Slot::List => Value::List(List(self, slot)),
            Slot::Plain(value) => *value,
        }
    }

    /// Makes the present values outlast every [`Self::reset`].
    pub(crate) fn keep_values(&mut self) {
        let slots = self.slots.clone();
        self.kept = Some(Kept { slots, text_length: self.text.len(), bytes_length: self.bytes.len() });
    }

    /// Whether the event lacks some of these slots, and has only those that its metadata gives.
    #[inline]
    pub(crate) fn has_none_of(&self, slots: &[usize]) -> bool {
        let is_kept = |slot: &&usize| self.kept.as_ref().is_some_and(|kept| kept.slots[**slot].is_some());
        let mut own = slots.iter().filter(|slot| !is_kept(slot)).peekable();
        own.peek().is_some() && own.all(|slot| self.slots[*slot].is_none())
    }

    /// Readies the event to be read into again.
    pub(crate) fn reset(&mut self, slots: usize) {
        if let Some(kept) = &self.kept {
            self.text.truncate(kept.text_length);
            self.bytes.truncate(kept.bytes_length);
            self.slots.clone_from(&kept.slots);
            return;
        }
        self.text.clear();
        // Growing by steps would cost a request with one event more than its parsing.
        self.text.reserve(256);
        self.bytes.clear();
        self.slots.clear();
        self.slots.resize(slots, None);
    }

    /// Empties a slot's list, for its items.
    pub(crate) fn begin_list(&mut self, slot: usize) -> Slot {
        self.lists.resize_with(self.lists.len().max(slot + 1), Vec::new);
        self.lists[slot].clear();
        Slot::List
    }
}

impl Value<'_> {
    /// Writes the value as plain text: a float in its shortest exact form, a time in UTC, bytes in base64.
    #[inline(always)]
    pub fn write(self, out: &mut Vec<u8>) {
        let mut write = |text: &str| out.extend_from_slice(text.as_bytes());
        match self {
            Self::Absent => {}
            Self::Text(text) | Self::Decimal(text) | Self::Time(_, text) => write(text),
            Self::Bool(value) => write(if value { "true" } else { "false" }),
            Self::Integer(value) => match i64::try_from(value) {
                Ok(small) => write(itoa::Buffer::new().format(small)),
                Err(_) => write(itoa::Buffer::new().format(value)),
            },
            Self::Float32(value) => write(shortest(zmij::Buffer::new().format_finite(value))),
            Self::Float64(value) => write(shortest(zmij::Buffer::new().format_finite(value))),
            Self::Bytes(bytes) => write(&BASE64_STANDARD.encode(bytes)),
            Self::List(list) => {
                for item in list.items() {
                    // Each item's length follows it, so that no two lists have the same text.
                    let start = out.len();
                    item.write(out);
                    out.extend_from_slice(format!("({})", out.len() - start).as_bytes());
                }
            }
        }
    }

    /// The value as a float, if it is a number. A `float32` of 0.1 gives 0.1.
    pub fn to_float(self) -> Option<f64> {
        match self {
            Self::Integer(value) => Some(value as f64),
            Self::Float32(value) => zmij::Buffer::new().format_finite(value).parse().ok(),
            Self::Float64(value) => Some(value),
            Self::Decimal(digits) => digits.parse().ok(),
            _ => None,
        }
    }
}

fn shortest(float: &str) -> &str {
    float.strip_suffix(".0").unwrap_or(float)
}
