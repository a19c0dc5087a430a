//! A map: typed inputs, the conditions on them, and the payload that they become.

use jiff::Timestamp;
use serde::Deserialize;
use towline_charset::Charset;
use towline_settings::{SettingsError, Shorthand};

use crate::compute::{Program, ProgramSpec};
use crate::write::{Ascii, Json, Scope, Template, Xml};
use crate::{
    AsciiSettings, ComputeSettings, Event, Fault, Field, InputType, Inputs, InputsSettings, JsonSettings,
    Lookups, Macros, OnChangeSettings, PairsSettings, PreviousSettings, ReadSettings, TemplateSettings,
    Trigger, Value, WriteSettings, XmlSettings,
};

/// A payload format that needs no plugin.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each choice is described by its settings")]
pub enum Format {
    Ascii(AsciiSettings),
    Template(Shorthand<TemplateSettings>),
    Json(JsonSettings),
    Xml(XmlSettings),
    Pairs(PairsSettings),
}

/// What a map's payloads are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PayloadKind {
    /// Any text.
    Text,
    /// One JSON value.
    Json,
    /// An XML document.
    Xml,
    /// Name-value pairs, held as a flat JSON object.
    Pairs,
}

/// Everything that a map is made of.
#[derive(Default)]
#[expect(missing_docs, reason = "each is the map's setting of the same name")]
pub struct MapSpec<'a> {
    pub name: &'a str,
    /// The node's name.
    pub node: &'a str,
    pub inputs: InputsSettings,
    pub read: ReadSettings,
    pub write: WriteSettings,
    /// With none, the payload is left to a plugin.
    pub payload: Option<Format>,
    pub event_time: Option<&'a str>,
    pub compute: ComputeSettings,
    /// The tables that its expressions can read.
    pub lookups: Lookups,
    pub previous: Option<PreviousSettings>,
    pub when: Option<&'a str>,
    pub on_change: Option<OnChangeSettings>,
}

#[derive(Debug)]
enum Payload {
    Ascii(Ascii),
    Template(Template),
    Json(Json),
    Xml(Xml),
}

impl Payload {
    fn compile(format: &Format, scope: &Scope) -> Result<Self, SettingsError> {
        let (key, compiled) = match format {
            Format::Ascii(settings) => ("ascii", Ascii::compile(settings, scope).map(Self::Ascii)),
            Format::Template(settings) => {
                ("template", Template::compile(&settings.0, scope).map(Self::Template))
            }
            Format::Json(settings) => ("json", Json::compile(settings, scope).map(Self::Json)),
            Format::Xml(settings) => ("xml", Xml::compile(settings, scope).map(Self::Xml)),
            Format::Pairs(settings) => ("pairs", Json::pairs(settings, scope).map(Self::Json)),
        };
        compiled.map_err(|error| error.under(key).under("payload"))
    }
}

/// A compiled map.
#[derive(Debug)]
pub struct Map {
    /// What it remembers from event to event.
    pub trigger: Trigger,
    /// What its payloads are.
    pub kind: PayloadKind,
    /// How its input is read.
    pub read: ReadSettings,
    /// For `pairs`, each name, the type of its value, and whether that can be null.
    pub pairs: Vec<(String, InputType, bool)>,
    /// Its `compute` and `when`, if it has either.
    program: Option<Program>,
    scope: Scope,
    payload: Option<Payload>,
}

impl Map {
    /// Checks the settings, and resolves every name once.
    pub fn compile(spec: MapSpec) -> Result<Self, SettingsError> {
        let mut inputs = spec.read.compile_inputs(&spec.inputs).map_err(|error| error.under("inputs"))?;
        spec.read.check_inputs(&inputs).map_err(|error| error.under("read"))?;
        let zone = match (&spec.read.time_zone, spec.write.zone()) {
            (Some(read), Some(write)) => Some(&read.0).filter(|read| **read == write.0),
            (read, write) => read.as_ref().or(write).map(|zone| &zone.0),
        };
        let expressions = ProgramSpec {
            zone,
            compute: &spec.compute,
            when: spec.when,
            previous: spec.previous.as_ref(),
            lookups: &spec.lookups,
        };
        let program = Program::compile(&expressions, &mut inputs)?;
        let event_time = spec.event_time.map(|name| event_time_slot(name, &inputs)).transpose();
        let event_time = event_time.map_err(|error| error.under("event_time"))?;
        let remembered = program.as_ref().map_or(&[][..], |program| &program.remembered);
        let trigger = Trigger::new(spec.previous.as_ref(), spec.on_change.as_ref(), &inputs, remembered)?;
        let scope = Scope::new(inputs, spec.name, spec.node, event_time, spec.write)
            .map_err(|error| error.under("write"))?;
        let payload = spec.payload.as_ref().map(|format| Payload::compile(format, &scope)).transpose()?;
        let kind = match spec.payload {
            None | Some(Format::Json(_)) => PayloadKind::Json,
            Some(Format::Ascii(_) | Format::Template(_)) => PayloadKind::Text,
            Some(Format::Xml(_)) => PayloadKind::Xml,
            Some(Format::Pairs(_)) => PayloadKind::Pairs,
        };
        let pairs =
            if let Some(Format::Pairs(each)) = &spec.payload { each.describe(&scope)? } else { Vec::new() };
        if scope.charset != Charset::Utf8 && kind == PayloadKind::Pairs {
            return Err(SettingsError::new("this payload has no encoding to choose")
                .under("encoding")
                .under("write"));
        }
        Ok(Self { trigger, kind, pairs, read: spec.read, program, scope, payload })
    }

    /// Its inputs.
    pub fn inputs(&self) -> &Inputs {
        &self.scope.inputs
    }

    /// What its payloads are to be encoded in.
    pub fn charset(&self) -> Charset {
        self.scope.charset
    }

    /// Compiles what stands in a placeholder, for use outside the payload.
    pub fn field(&self, expression: &str) -> Result<Field, SettingsError> {
        self.scope.placeholder(expression).and_then(Field::single)
    }

    /// Whether any field that has been compiled is `$id`.
    pub fn uses_id(&self) -> bool {
        self.scope.uses_id()
    }

    /// Whether any field that has been compiled is `$sequence`.
    pub fn uses_sequence(&self) -> bool {
        self.scope.uses_sequence()
    }

    /// Whether any field that has been compiled is `$time`, and the map has no `event_time` to stand for it.
    pub fn uses_time(&self) -> bool {
        self.scope.uses_time()
    }

    /// Rejects `read` and `write` settings that no value would use. Its transports' placeholders must have been
    /// compiled by then, as they can use `write` too.
    pub fn check_settings_used(&self) -> Result<(), SettingsError> {
        self.read.check_used(self.inputs()).map_err(|error| error.under("read"))?;
        self.scope.check_write().map_err(|error| error.under("write"))
    }

    /// Whether it makes a payload of its own, rather than leaving the event as it is for a plugin.
    pub fn has_format(&self) -> bool {
        self.payload.is_some()
    }

    /// Computes the values that the key of `previous` needs. A map with that setting needs this before [`Self::evaluate`].
    pub fn compute_keys(&self, event: &mut Event) -> Result<(), Fault> {
        self.program.as_ref().map_or(Ok(()), |program| program.compute_keys(event, self.inputs()))
    }

    /// Computes the event's values, and says whether `when` holds. If it does not, only those that the next event
    /// can read as `previous.NAME` are sure to be there.
    #[inline]
    pub fn evaluate(&self, event: &mut Event, previous: Option<&Event>) -> Result<bool, Fault> {
        self.program.as_ref().map_or(Ok(true), |program| program.evaluate(event, previous, self.inputs()))
    }

    /// When the event happened, if one of its inputs says.
    #[inline]
    pub fn event_time(&self, event: &Event) -> Option<Timestamp> {
        if let Value::Time(time, _) = event.value(self.scope.event_time?) { Some(time) } else { None }
    }

    /// Replaces the content of `buffer` with the event's payload, in UTF-8.
    #[inline]
    pub fn render(&self, event: &Event, macros: &Macros, buffer: &mut Vec<u8>) -> Result<(), Fault> {
        buffer.clear();
        match &self.payload {
            Some(Payload::Ascii(ascii)) => ascii.render(event, macros, buffer),
            Some(Payload::Template(template)) => template.render(event, macros, buffer),
            Some(Payload::Json(json)) => json.render(event, macros, buffer),
            Some(Payload::Xml(xml)) => xml.render(event, macros, buffer),
            None => Ok(()),
        }
    }
}

fn event_time_slot(name: &str, inputs: &Inputs) -> Result<usize, SettingsError> {
    let slot = inputs.slot(name)?;
    let input = &inputs.by_name[slot];
    if input.settings.secret {
        Err(SettingsError::new("this input cannot be a secret, as logs show each event's time"))
    } else if input.settings.kind != InputType::Timestamp || input.is_array || input.settings.optional {
        Err(SettingsError::new("this input must be one timestamp, and not optional"))
    } else {
        Ok(slot)
    }
}
