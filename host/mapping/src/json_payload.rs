//! The `json` payload: one flat object.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::SettingsError;

use crate::inputs::Inputs;
use crate::{Event, Value};

/// One JSON object, with a member for each input.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JsonSettings {
    /// The inputs to write, in order. Without this, all of them.
    fields: Option<Vec<String>>,
}

/// Each member's slot, and the text that comes before its value.
#[derive(Debug)]
pub(crate) struct Json(Vec<(usize, String)>);

impl Json {
    pub fn compile(settings: &JsonSettings, inputs: &Inputs) -> Result<Self, SettingsError> {
        let mut members: Vec<(usize, String)> = Vec::new();
        for slot in inputs.slots(settings.fields.as_deref())? {
            let name = serde_json::Value::from(inputs.0.keys()[slot].as_str());
            if members.iter().any(|(other, _)| *other == slot) {
                return Err(SettingsError::new(format!("{name} is listed twice")).under("fields"));
            }
            members.push((slot, format!("{}{name}:", if members.is_empty() { '{' } else { ',' })));
        }
        Ok(Self(members))
    }

    pub fn render(&self, event: &Event, out: &mut Vec<u8>) {
        for (slot, lead) in &self.0 {
            out.extend_from_slice(lead.as_bytes());
            // Writing to a vector cannot fail.
            match event.value(*slot) {
                Value::Absent => out.extend_from_slice(b"null"),
                Value::Text(text) => _ = serde_json::to_writer(&mut *out, text),
                Value::Float32(number) => _ = serde_json::to_writer(&mut *out, &number),
                Value::Float64(number) => _ = serde_json::to_writer(&mut *out, &number),
                time @ Value::Time(..) => {
                    out.push(b'"');
                    time.write(out);
                    out.push(b'"');
                }
                plain => plain.write(out),
            }
        }
        out.push(b'}');
    }
}
