//! A destination's reply, read as a map's typed outputs.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::value::RawValue;
use towline_settings::SettingsError;

use super::{InputSchema, Reader};
use crate::json::BYTE_ORDER_MARK;
use crate::{
    EventError, Fault, Format, InputFormat, Inputs, InputsSettings, JsonSettings, Macros, Map, MapSpec,
    ReadError, ReadSettings,
};

impl InputSchema {
    /// The schema of replies that have these outputs. `inputs` are those of the map that makes the requests.
    pub fn of_reply(
        outputs: InputsSettings,
        read: ReadSettings,
        inputs: &Inputs,
    ) -> Result<Self, SettingsError> {
        if outputs.is_empty() {
            return Err(SettingsError::new("there are none").under("outputs"));
        }
        let compiled = read.compile_inputs(&outputs).map_err(|error| error.under("outputs"))?;
        read.check_inputs(&compiled)
            .and_then(|()| read.check_used(&compiled))
            .map_err(|error| error.under("reply"))?;
        let payload = Some(Format::Json(JsonSettings::default()));
        let map = Map::compile(MapSpec { inputs: outputs, read, payload, ..MapSpec::default() })?;
        let may_echo_secret = inputs.has_secrets() || compiled.has_secrets();
        let mut schema = Self::of(Arc::new(map))?;
        schema.may_echo_secret = may_echo_secret;
        Ok(schema)
    }

    /// The outputs of a reply, which must be one record, as a JSON object.
    pub fn outputs(&self, reply: &[u8]) -> Result<Box<RawValue>, ReadError> {
        self.read_outputs(reply).map_err(|error| match error {
            ReadError::Event(EventError { line, fault }) if self.may_echo_secret => {
                let cause = match fault.field() {
                    Some(field) => format!("field `{field}` is missing or does not fit"),
                    None => "it is not one record in its format".into(),
                };
                Fault::Layout(format!("{cause}; no more is shown, as the map has a secret")).at(line).into()
            }
            error => error,
        })
    }

    fn read_outputs(&self, reply: &[u8]) -> Result<Box<RawValue>, ReadError> {
        let format = self.read.format.unwrap_or(
            match reply.strip_prefix(BYTE_ORDER_MARK).unwrap_or(reply).trim_ascii_start() {
                [b'{' | b'[', ..] => InputFormat::Json,
                [b'<', ..] => InputFormat::Xml,
                _ => InputFormat::Delimited,
            },
        );
        let mut reader = Reader::of_all(self, format, reply)?;
        let mut events = reader.events();
        let not_one = |problem: &str| Fault::Syntax("reply", problem.into()).at(1);
        events.next_routed()?.ok_or_else(|| not_one("it is empty"))?;
        let macros = Macros { id: "", sequence: 0, time: (Timestamp::UNIX_EPOCH, "") };
        let mut outputs = Vec::new();
        self.maps[0].render(events.values(0), &macros, &mut outputs).map_err(|fault| fault.at(1))?;
        if events.next_routed()?.is_some() {
            return Err(not_one("it has more than one record").into());
        }
        Ok(serde_json::from_slice(&outputs).map_err(std::io::Error::from)?)
    }
}
