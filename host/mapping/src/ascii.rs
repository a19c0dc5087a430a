//! The `ascii` payload: delimited text, quoted as in CSV.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{Marker, SettingsError};

use crate::inputs::Inputs;
use crate::{Event, Value};

/// Values in a row, between delimiters. One that holds the delimiter, a quote or a line break is
/// quoted as in CSV.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AsciiSettings {
    /// The inputs to write, in order. Without this, all of them.
    fields: Option<Vec<String>>,
    /// What stands between values.
    delimiter: Marker,
}

impl Default for AsciiSettings {
    fn default() -> Self {
        Self { fields: None, delimiter: Marker(b",".into()) }
    }
}

#[derive(Debug)]
pub(crate) struct Ascii {
    slots: Vec<usize>,
    delimiter: Vec<u8>,
    /// The bytes that make a value need quotes. Any byte of a longer delimiter does, since part of one
    /// at a value's edge could join the real one.
    special: Box<[bool; 256]>,
    /// Whether the delimiter is one that even a number or a time could contain.
    clashes_with_plain_values: bool,
}

impl Ascii {
    pub fn compile(settings: &AsciiSettings, inputs: &Inputs) -> Result<Self, SettingsError> {
        let delimiter = settings.delimiter.0.clone();
        if str::from_utf8(&delimiter).is_err() || delimiter.contains(&b'"') {
            return Err(
                SettingsError::new("a delimiter must be text, with no quote in it").under("delimiter")
            );
        }
        Ok(Self {
            slots: inputs.slots(settings.fields.as_deref())?,
            special: Box::new(std::array::from_fn(|byte| {
                b"\"\r\n".iter().chain(&delimiter).any(|b| usize::from(*b) == byte)
            })),
            clashes_with_plain_values: delimiter
                .iter()
                .any(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(byte)),
            delimiter,
        })
    }

    pub fn render(&self, event: &Event, out: &mut Vec<u8>) {
        let row_start = out.len();
        for (index, &slot) in self.slots.iter().enumerate() {
            match self.delimiter[..] {
                _ if index == 0 => {}
                [byte] => out.push(byte),
                _ => out.extend_from_slice(&self.delimiter),
            }
            let (start, value) = (out.len(), event.value(slot));
            value.write(out);
            let may_clash = self.clashes_with_plain_values || matches!(value, Value::Text(_));
            if may_clash && out[start..].iter().any(|byte| self.special[usize::from(*byte)]) {
                quote(out, start);
            }
        }
        // An empty line would read as no row at all.
        if out.len() == row_start {
            quote(out, row_start);
        }
    }
}

fn quote(out: &mut Vec<u8>, start: usize) {
    let value = out.split_off(start);
    out.push(b'"');
    for byte in value {
        out.extend(std::iter::repeat_n(byte, if byte == b'"' { 2 } else { 1 }));
    }
    out.push(b'"');
}
