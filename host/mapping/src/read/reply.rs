//! A destination's reply, read as a map's typed outputs.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::value::RawValue;
use towline_settings::SettingsError;

use super::{InputFormat, ReadSettings, Source};
use crate::json_events::BYTE_ORDER_MARK;
use crate::{
    Event, EventError, Fault, Format, Inputs, InputsSettings, JsonEvents, JsonSettings, Macros, Map, MapSpec,
    Next, ReadError,
};

impl Source {
    /// For replies that have these outputs, to the requests that a map makes of these `inputs`.
    pub fn of_reply(
        outputs: InputsSettings,
        read: ReadSettings,
        inputs: &Inputs,
    ) -> Result<Self, SettingsError> {
        let has_any = if outputs.is_empty() { Err(SettingsError::new("there are none")) } else { Ok(()) };
        let compiled = has_any
            .and_then(|()| Inputs::compile(&outputs, &read))
            .map_err(|error| error.under("outputs"))?;
        read.check_inputs(&compiled)
            .and_then(|()| read.check_used(&compiled))
            .map_err(|error| error.under("reply"))?;
        let payload = Some(Format::Json(JsonSettings::default()));
        let map = Map::compile(MapSpec { inputs: outputs, read, payload, ..MapSpec::default() })?;
        let may_echo_secret = inputs.has_secrets() || compiled.has_secrets();
        let mut source = Self::of(Arc::new(map))?;
        source.may_echo_secret = may_echo_secret;
        Ok(source)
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
        let (mut json, mut outputs, map) = (Vec::new(), Vec::new(), &self.maps[0]);
        self.stream(format, reply)?.fill(&mut json, super::MAX_EVENT_BYTES)?;
        let (mut events, mut event) = (JsonEvents::default(), Event::default());
        let not_one = |problem: &str| Fault::Syntax("reply", problem.into()).at(1);
        if events.next(&json, true, map.inputs(), &mut event)? == Next::End {
            return Err(not_one("it is empty").into());
        }
        let macros = Macros { id: "", sequence: 0, time: (Timestamp::UNIX_EPOCH, "") };
        map.render(&event, &macros, &mut outputs).map_err(|fault| fault.at(1))?;
        if events.next(&json, true, map.inputs(), &mut event)? != Next::End {
            return Err(not_one("it has more than one record").into());
        }
        Ok(serde_json::from_slice(&outputs).map_err(std::io::Error::from)?)
    }
}
