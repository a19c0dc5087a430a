//! A map: typed inputs, and the payload that they become.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::SettingsError;

use crate::ascii::Ascii;
use crate::inputs::Inputs;
use crate::json_payload::Json;
use crate::{AsciiSettings, Event, InputType, JsonSettings};

/// Turns one kind of event into one kind of payload.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MapSettings {
    /// The transport that delivers its payloads, or a list. Either all of them accept an event or none does.
    #[schemars(extend("type" = ["string", "array"]))]
    pub transport: Vec<String>,
    /// The fields that every event must have, and their types. Other fields are ignored.
    pub inputs: IndexMap<String, InputType>,
    /// The payload's format.
    pub payload: PayloadSettings,
}

/// A payload format.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the schema takes each choice's description from its settings")]
pub enum PayloadSettings {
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
    payload: Payload,
}

impl Map {
    /// Checks the settings, and resolves every name once.
    pub fn compile(settings: &MapSettings) -> Result<Self, SettingsError> {
        if settings.inputs.is_empty() {
            return Err(SettingsError::new("a map needs at least one input").under("inputs"));
        }
        let inputs = Inputs(settings.inputs.clone());
        let payload = match &settings.payload {
            PayloadSettings::Ascii(ascii) => {
                Ascii::compile(ascii, &inputs).map(Payload::Ascii).map_err(|error| error.under("ascii"))
            }
            PayloadSettings::Json(json) => {
                Json::compile(json, &inputs).map(Payload::Json).map_err(|error| error.under("json"))
            }
        };
        Ok(Self { payload: payload.map_err(|error| error.under("payload"))?, inputs })
    }

    /// Whether its payloads are JSON.
    pub fn makes_json(&self) -> bool {
        matches!(self.payload, Payload::Json(_))
    }

    /// Adds the event's payload to `out`.
    pub fn render(&self, event: &Event, out: &mut Vec<u8>) {
        match &self.payload {
            Payload::Ascii(ascii) => ascii.render(event, out),
            Payload::Json(json) => json.render(event, out),
        }
    }
}
