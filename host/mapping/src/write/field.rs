//! A place in a payload that an input, a macro or a constant fills.

use jiff::Timestamp;
use towline_settings::SettingsError;

use super::Scope;
use super::style::Style;
use crate::{Event, Fault, InputType, Value};

/// The values of the macros that differ from message to message.
#[derive(Debug, Clone, Copy)]
pub struct Macros<'a> {
    /// The message's id.
    pub id: &'a str,
    /// The event's number in its map.
    pub sequence: u64,
    /// When the event came in, and the same in RFC 3339.
    pub time: (Timestamp, &'a str),
}

/// Where a field's value comes from.
#[derive(Debug, Clone)]
pub(super) enum Origin {
    Slot(usize),
    Constant(String),
    Id,
    Sequence,
    Time,
}

/// A value, and how it is written.
#[derive(Debug, Clone)]
pub struct Field {
    pub(super) name: String,
    pub(super) origin: Origin,
    pub(super) style: Style,
    /// True if its style changes nothing, so that [`Value::write`] will do.
    pub(super) is_plain: bool,
    pub(super) is_array: bool,
    /// The slot of the list that it is a field of.
    pub(super) list: Option<usize>,
    /// Whether its text is always of one length.
    pub(super) is_fixed: bool,
}

/// Text with fields in it.
#[derive(Debug, Clone)]
pub(super) enum Part {
    Literal(String),
    Field(Box<Field>),
}

impl Field {
    /// The slot of the list that it is, if it is one.
    pub(super) fn as_list(&self, scope: &Scope) -> Option<usize> {
        let Origin::Slot(slot) = self.origin else { return None };
        (scope.inputs.by_name[slot].settings.kind == InputType::List).then_some(slot)
    }

    /// Rejects a list, for a format that has no objects.
    pub(super) fn check_not_list(&self, scope: &Scope) -> Result<(), SettingsError> {
        let Some((field, _)) = self.as_list(scope).and_then(|list| scope.inputs.fields_of(list).next())
        else {
            return Ok(());
        };
        Err(SettingsError::new(format!("`{}` is a list of objects, and this place takes values", self.name))
            .help(format!("name its fields, as in `{}`", scope.inputs.name(field))))
    }

    /// Rejects an array, for a place that takes one value.
    pub(crate) fn single(self) -> Result<Self, SettingsError> {
        if self.is_array {
            Err(SettingsError::new(format!("`{}` is an array, and this place takes one value", self.name)))
        } else {
            Ok(self)
        }
    }

    /// Its value for one message.
    #[inline(always)]
    pub fn value<'a>(&'a self, event: &'a Event, macros: &Macros<'a>) -> Value<'a> {
        match &self.origin {
            Origin::Slot(slot) => event.value(*slot),
            Origin::Constant(text) => Value::Text(text),
            Origin::Id => Value::Text(macros.id),
            Origin::Sequence => Value::Integer(macros.sequence.into()),
            Origin::Time => Value::Time(macros.time.0, macros.time.1),
        }
    }

    /// Adds its value, or one item of it, as text.
    #[inline(always)]
    pub fn write(&self, value: Value, out: &mut Vec<u8>) -> Result<(), Fault> {
        // A payload can repeat a value, so a modest event could make a vast one.
        if out.len() > crate::MAX_EVENT_BYTES {
            return Err(self.unfit(value, "would make the payload larger than the limit of 100MB"));
        } else if self.is_plain {
            value.write(out);
            return Ok(());
        }
        self.style
            .write(value, out)
            .map_err(|problem| self.unfit(value, problem.to_string()).or_discreetly(problem.discreet()))
    }

    pub(super) fn is_constant(&self) -> bool {
        matches!(self.origin, Origin::Constant(_))
    }

    pub(super) fn unfit(&self, value: Value, problem: impl Into<String>) -> Fault {
        let mut found = Vec::new();
        value.write(&mut found);
        Fault::unfit(&self.name, &found, problem)
    }

    /// Adds a value, or an array's items with `delimiter` between them. `finish` gets each one with its offset in
    /// `out`, to escape it.
    #[inline]
    pub(super) fn write_items(
        &self,
        value: Value,
        delimiter: &[u8],
        out: &mut Vec<u8>,
        finish: impl Fn(Value, &mut Vec<u8>, usize) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let write = |value, out: &mut Vec<u8>| {
            let start = out.len();
            self.write(value, out).and_then(|()| finish(value, out, start)).map(|()| start)
        };
        let Value::List(list) = value else { return write(value, out).map(drop) };
        for (index, item) in list.items().enumerate() {
            out.extend_from_slice(if index > 0 { delimiter } else { b"" });
            let start = write(item, out)?;
            if out[start..].iter().any(|byte| delimiter.contains(byte)) {
                return Err(self.unfit(item, "has the `array_delimiter` in it"));
            }
        }
        Ok(())
    }
}
