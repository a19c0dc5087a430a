//! One event's values, in the slots of its map's inputs.

use std::ops::Range;

use jiff::Timestamp;

#[derive(Debug, Clone)]
pub(crate) enum Slot {
    /// The ranges are of the event's text.
    Text(Range<usize>),
    Time(Timestamp, Range<usize>),
    Plain(Value<'static>),
}

/// An event. One is reused for a whole batch, so that reading allocates nothing.
#[derive(Debug, Default)]
pub struct Event {
    pub(crate) slots: Vec<Option<Slot>>,
    pub(crate) text: String,
}

/// The value of one input.
#[derive(Debug, Clone, Copy, PartialEq)]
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
    /// A `timestamp`, and the same in RFC 3339 and UTC.
    Time(Timestamp, &'a str),
}

impl Event {
    /// The value in a slot.
    #[inline]
    pub fn value(&self, slot: usize) -> Value<'_> {
        match self.slots.get(slot) {
            Some(Some(Slot::Text(range))) => Value::Text(&self.text[range.clone()]),
            Some(Some(Slot::Time(time, range))) => Value::Time(*time, &self.text[range.clone()]),
            Some(Some(Slot::Plain(value))) => *value,
            _ => Value::Absent,
        }
    }

    pub(crate) fn reset(&mut self, slots: usize) {
        self.text.clear();
        self.slots.clear();
        self.slots.resize(slots, None);
    }
}

impl Value<'_> {
    /// Writes the value as plain text: a float in its shortest exact form, a time in UTC.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let mut write = |text: &str| out.extend_from_slice(text.as_bytes());
        match self {
            Self::Absent => {}
            Self::Text(text) | Self::Time(_, text) => write(text),
            Self::Bool(value) => write(if value { "true" } else { "false" }),
            Self::Integer(value) => match i64::try_from(value) {
                Ok(small) => write(itoa::Buffer::new().format(small)),
                Err(_) => write(itoa::Buffer::new().format(value)),
            },
            Self::Float32(value) => write(shortest(zmij::Buffer::new().format_finite(value))),
            Self::Float64(value) => write(shortest(zmij::Buffer::new().format_finite(value))),
        }
    }
}

fn shortest(float: &str) -> &str {
    float.strip_suffix(".0").unwrap_or(float)
}
