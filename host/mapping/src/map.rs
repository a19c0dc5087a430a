//! A map: typed inputs, and the payload that they become.

use indexmap::IndexMap;
use serde::Deserialize;
use towline_settings::SettingsError;

use crate::ascii::Ascii;
use crate::inputs::Inputs;
use crate::json_payload::Json;
use crate::{AsciiSettings, Event, InputType, JsonSettings};

/// A payload format that needs no plugin.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each choice is described by its settings")]
pub enum Format {
    Ascii(AsciiSettings),
    Json(JsonSettings),
}

#[derive(Debug)]
enum Payload {
    Ascii(Ascii),
    Json(Json),
}

/// A compiled map.
#[derive(Debug)]
pub struct Map {
    pub(crate) inputs: Inputs,
    payload: Option<Payload>,
}

impl Map {
    /// Checks the settings, and resolves every name once. With no format, the payload is left to a plugin.
    pub fn compile(
        inputs: &IndexMap<String, InputType>,
        format: Option<&Format>,
    ) -> Result<Self, SettingsError> {
        if inputs.is_empty() && format.is_some() {
            return Err(SettingsError::new("this payload needs at least one input").under("inputs"));
        }
        let inputs = Inputs(inputs.clone());
        let payload = format.map(|format| match format {
            Format::Ascii(ascii) => {
                Ascii::compile(ascii, &inputs).map(Payload::Ascii).map_err(|error| error.under("ascii"))
            }
            Format::Json(json) => {
                Json::compile(json, &inputs).map(Payload::Json).map_err(|error| error.under("json"))
            }
        });
        Ok(Self { payload: payload.transpose().map_err(|error| error.under("payload"))?, inputs })
    }

    /// Whether its payloads are JSON.
    pub fn makes_json(&self) -> bool {
        !matches!(self.payload, Some(Payload::Ascii(_)))
    }

    /// The event's payload, made in `buffer`. With no format, that is the `input` that it was read from.
    #[inline]
    pub fn render<'a>(&self, event: &Event, input: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        match &self.payload {
            Some(Payload::Ascii(ascii)) => ascii.render(event, buffer),
            Some(Payload::Json(json)) => json.render(event, buffer),
            None => return input,
        }
        buffer
    }

    /// The inputs' names, in the order of an event's slots.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.inputs.0.keys().map(String::as_str)
    }
}
