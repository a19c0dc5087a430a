//! The `maps` section.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{AttributeSettings, Pair, PairKind};
use towline_mapping::{
    AsciiSettings, ComputeSettings, Fault, Format, InputSchema, InputType, InputsSettings, JsonSettings,
    Lookups, Map, MapSpec, OnChangeSettings, PairsSettings, PayloadKind, PreviousSettings, ReadSettings,
    TemplateSettings, WriteSettings, XmlSettings,
};
use towline_plugins::{PluginChoice, PluginSettings};
use towline_settings::{SettingsError, Shorthand};

/// Turns one kind of event into one kind of payload.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MapSettings {
    /// The transport that delivers its payloads, or a list. Either all of them accept an event or none does.
    #[schemars(extend("type" = ["string", "array"]))]
    transport: Vec<String>,
    /// The fields of an event, and their types. Other fields are ignored.
    inputs: Option<InputsSettings>,
    read: Option<ReadSettings>,
    /// A plugin that turns what callers send into JSON events. It takes the keys of `custom_payload`.
    decoder: Option<PluginSettings>,
    /// Values that are worked out in order, such as `celsius: (fahrenheit - 32) * 5 / 9`. Each is then used like an input.
    #[schemars(extend("additionalProperties" = {"type": ["string", "number", "boolean"]}))]
    compute: Option<ComputeSettings>,
    /// The timestamp input that says when the event happened. Without this, it is when it came in.
    event_time: Option<String>,
    previous: Option<PreviousSettings>,
    /// A condition on the inputs and computed values, such as `torque > 40 and not ok`. Other events are accepted and filtered out.
    when: Option<String>,
    on_change: Option<OnChangeSettings>,
    /// The payload's format. A transport's `custom_payload` makes this optional, and gets its result.
    payload: Option<PayloadSettings>,
    write: Option<WriteSettings>,
    /// Extended attributes for its `wmq`, `amqp`, `node` and `custom` transports, which replace theirs of the same name.
    attributes: Option<AttributeSettings>,
    /// The fields of the destination's reply, which the caller gets. Each is as in `inputs`.
    #[schemars(with = "Option<IndexMap<String, serde_json::Value>>")]
    outputs: Option<InputsSettings>,
    /// How that reply is read, with the keys of `read`. Without a format, JSON, XML or `delimited`, as it starts.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    reply: Option<ReadSettings>,
    /// A plugin that turns that reply into one JSON object. It takes the keys of `decoder`.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    reply_decoder: Option<PluginSettings>,
}

/// A payload format.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum PayloadSettings {
    Ascii(AsciiSettings),
    Template(Shorthand<TemplateSettings>),
    Json(JsonSettings),
    Xml(XmlSettings),
    Pairs(PairsSettings),
    Custom(PluginChoice),
}

/// A compiled map, whose plugins are not loaded yet.
pub struct MapConfig {
    /// Its name.
    pub name: String,
    /// Its inputs, conditions and format.
    pub map: Arc<Map>,
    /// The names of its transports.
    pub transports: Vec<String>,
    /// What `payload: {custom: …}` says.
    pub(crate) custom: Option<PluginChoice>,
    /// Reads the map's outputs from a destination's reply.
    pub(crate) reply: Option<Arc<InputSchema>>,
    pub(crate) reply_decoder: Option<PluginSettings>,
    pub(super) attributes: AttributeSettings,
}

/// A compiled map or router: a name that events can be sent to.
#[derive(Clone)]
pub struct ConverterConfig {
    /// The section that defines it: `maps` or `routers`.
    pub section: &'static str,
    /// Reads its input, and says which maps each event is for.
    pub schema: Arc<InputSchema>,
    /// The plugin that turns what callers send into JSON events.
    pub decoder: Option<PluginSettings>,
    /// Its maps, as the schema numbers them.
    pub maps: Vec<Arc<MapConfig>>,
}

impl MapSettings {
    /// Whether compiling it may load one of these lookups.
    pub fn may_use(&self, lookups: &Lookups) -> bool {
        let computed = self.compute.iter().flat_map(|compute| compute.values());
        computed.chain(&self.when).any(|expression| lookups.may_be_used_by(expression))
    }

    /// Just its transports and what it reads, for a command that maps nothing.
    #[must_use]
    pub fn outline(self) -> Self {
        Self {
            transport: self.transport,
            inputs: self.inputs,
            read: self.read,
            decoder: self.decoder,
            ..Self::default()
        }
    }

    /// Compiles the map with no regard to its transports, which [`MapConfig::check`] looks at.
    pub fn compile(
        self,
        name: &str,
        node: &str,
        lookups: &Lookups,
    ) -> Result<ConverterConfig, SettingsError> {
        if self.transport.is_empty() {
            return Err(SettingsError::new("a map needs at least one transport").under("transport"));
        }
        for (key, is_given) in
            [("reply", self.reply.is_some()), ("reply_decoder", self.reply_decoder.is_some())]
        {
            if is_given && self.outputs.is_none() {
                return Err(SettingsError::new(format!("`{key}` needs `outputs`")));
            }
        }
        check_decoder(("decoder", self.decoder.as_ref()), ("read", self.read.as_ref()))?;
        check_decoder(("reply_decoder", self.reply_decoder.as_ref()), ("reply", self.reply.as_ref()))?;
        let (payload, custom) = match self.payload {
            Some(PayloadSettings::Ascii(ascii)) => (Some(Format::Ascii(ascii)), None),
            Some(PayloadSettings::Template(template)) => (Some(Format::Template(template)), None),
            Some(PayloadSettings::Json(json)) => (Some(Format::Json(json)), None),
            Some(PayloadSettings::Xml(xml)) => (Some(Format::Xml(xml)), None),
            Some(PayloadSettings::Pairs(pairs)) => (Some(Format::Pairs(pairs)), None),
            Some(PayloadSettings::Custom(choice)) => (None, Some(choice)),
            None => (None, None),
        };
        let map = Arc::new(Map::compile(MapSpec {
            name,
            node,
            inputs: self.inputs.unwrap_or_default(),
            read: self.read.unwrap_or_default(),
            write: self.write.unwrap_or_default(),
            payload,
            event_time: self.event_time.as_deref(),
            compute: self.compute.unwrap_or_default(),
            lookups: lookups.clone(),
            previous: self.previous,
            when: self.when.as_deref(),
            on_change: self.on_change,
        })?);
        let read_reply =
            |outputs| InputSchema::of_reply(outputs, self.reply.unwrap_or_default(), map.inputs());
        let reply = self.outputs.map(read_reply).transpose()?.map(Arc::new);
        let schema = Arc::new(InputSchema::of(map.clone())?);
        let attributes = self.attributes.unwrap_or_default();
        let config = MapConfig {
            name: name.into(),
            map,
            transports: self.transport,
            custom,
            reply,
            reply_decoder: self.reply_decoder,
            attributes,
        };
        Ok(ConverterConfig { section: "maps", schema, decoder: self.decoder, maps: vec![Arc::new(config)] })
    }
}

/// Checks a decoder beside the settings for reading the same input. Each comes with its key.
pub(super) fn check_decoder(
    (decoder_key, decoder): (&str, Option<&PluginSettings>),
    (read_key, read): (&str, Option<&ReadSettings>),
) -> Result<(), SettingsError> {
    let Some(decoder) = decoder else { return Ok(()) };
    decoder.check_as_decoder().map_err(|error| error.under(decoder_key))?;
    read.map_or(Ok(()), ReadSettings::check_with_decoder).map_err(|error| error.under(read_key))
}

impl MapConfig {
    /// The name-value pairs that the map makes, if that is its payload.
    pub fn pairs(&self) -> Option<Vec<Pair>> {
        let pair = |(name, kind, is_optional): &(String, InputType, bool)| {
            let kind = match kind {
                InputType::String => PairKind::Text,
                InputType::Bool => PairKind::Boolean,
                InputType::Float32 | InputType::Float64 | InputType::Decimal => PairKind::Number,
                InputType::Timestamp => PairKind::Time,
                InputType::Bytes => PairKind::Bytes,
                _ => PairKind::Integer,
            };
            Pair { name: name.clone(), kind, is_optional: *is_optional }
        };
        (self.map.kind == PayloadKind::Pairs).then(|| self.map.pairs.iter().map(pair).collect())
    }
}

impl ConverterConfig {
    /// Checks that a JSON event has the right inputs. Any event passes if there is a decoder, which is not loaded yet.
    pub fn check_event(&self, json: &[u8]) -> Result<(), Fault> {
        if self.decoder.is_some() {
            return Ok(());
        }
        self.schema.check_json(json)
    }
}
