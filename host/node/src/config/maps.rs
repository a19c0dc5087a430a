//! The `maps` and `routers` sections, and their checks against the transports.

use std::num::NonZeroUsize;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_charset::Charset;
use towline_mapping::{
    AsciiSettings, Field, Format, InputType, InputsSettings, JsonSettings, Map, MapSpec, OnChangeSettings,
    PairsSettings, PayloadKind, ReadSettings, Routing, Source, TemplateSettings, WriteSettings, XmlSettings,
    check_constant,
};
use towline_plugins::{PluginChoice, PluginSettings};
use towline_settings::{SettingsError, Shorthand};
use towline_transports::{
    Attribute, AttributeSettings, Destination, Pair, PairKind, check_defined, placeholder_header,
};

use super::TransportConfig;
use crate::convert::HeaderSource;

/// Turns one kind of event into one kind of payload.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MapSettings {
    /// The transport that delivers its payloads, or a list. Either all of them accept an event or none does.
    #[schemars(extend("type" = ["string", "array"]))]
    transport: Vec<String>,
    /// The fields of an event, and their types. Other fields are ignored.
    inputs: Option<InputsSettings>,
    read: Option<ReadSettings>,
    /// A plugin that turns what callers send into JSON events. It takes the keys of `custom_payload`.
    decoder: Option<PluginSettings>,
    /// The timestamp input that says when the event happened. Without this, it is when it came in.
    event_time: Option<String>,
    /// A condition on the inputs, such as `torque > 40 and not ok`. Other events are accepted and filtered out.
    when: Option<String>,
    on_change: Option<OnChangeSettings>,
    /// The payload's format. A transport's `custom_payload` makes this optional, and gets its result.
    payload: Option<PayloadSettings>,
    write: Option<WriteSettings>,
    /// Extended attributes for its `wmq`, `amqp` and `node` transports, which replace theirs of the same name.
    attributes: Option<AttributeSettings>,
    /// The fields of the destination's reply, which the caller gets. Each is as in `inputs`.
    #[schemars(with = "Option<IndexMap<String, serde_json::Value>>")]
    outputs: Option<InputsSettings>,
    /// How that reply is read, with the keys of `read`. Without a format, JSON, XML or `delimited`, as it starts.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    reply: Option<ReadSettings>,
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

/// Sends each event to several maps, or to those that one of its fields selects. It is used wherever a map can be.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RouterSettings {
    /// The maps that take every event; with `field`, those that take any other value. Without this, another value is an error.
    #[schemars(extend("type" = ["string", "array"]))]
    maps: Option<Vec<String>>,
    /// The path or the column of the field that selects the maps.
    field: Option<String>,
    /// Its position in a `delimited` row, from 1. Without this, the first.
    position: Option<NonZeroUsize>,
    /// The map or the maps for each value of that field. An empty list drops such events.
    #[schemars(with = "IndexMap<String, serde_json::Value>")]
    values: IndexMap<String, Vec<String>>,
    /// How its input is read, with the keys of a map's `read`, but for those about times.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    read: Option<ReadSettings>,
    /// A plugin that turns what callers send into JSON events. It takes the keys of `custom_payload`.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    decoder: Option<PluginSettings>,
}

pub(crate) struct MapConfig {
    pub name: String,
    pub map: Arc<Map>,
    pub transports: Vec<String>,
    /// What `payload: {custom: …}` says.
    pub custom: Option<PluginSettings>,
    /// How a reply becomes its outputs.
    pub reply: Option<Arc<Source>>,
    attributes: AttributeSettings,
    has_format: bool,
}

/// A map or a router: a name that events can be sent to.
#[derive(Clone)]
pub(crate) struct Entrance {
    /// The section that defines it.
    pub section: &'static str,
    pub source: Arc<Source>,
    pub decoder: Option<PluginSettings>,
    /// As the source numbers them.
    pub maps: Vec<Arc<MapConfig>>,
}

impl MapSettings {
    pub(super) fn compile(self, name: &str, node: &str) -> Result<Entrance, SettingsError> {
        if self.transport.is_empty() {
            return Err(SettingsError::new("a map needs at least one transport").under("transport"));
        } else if self.reply.is_some() && self.outputs.is_none() {
            return Err(SettingsError::new("`reply` needs `outputs`"));
        }
        check_decoder(self.decoder.as_ref(), self.read.as_ref())?;
        let (payload, custom) = match self.payload {
            Some(PayloadSettings::Ascii(ascii)) => (Some(Format::Ascii(ascii)), None),
            Some(PayloadSettings::Template(template)) => (Some(Format::Template(template)), None),
            Some(PayloadSettings::Json(json)) => (Some(Format::Json(json)), None),
            Some(PayloadSettings::Xml(xml)) => (Some(Format::Xml(xml)), None),
            Some(PayloadSettings::Pairs(pairs)) => (Some(Format::Pairs(pairs)), None),
            Some(PayloadSettings::Custom(choice)) => (None, Some(choice.0)),
            None => (None, None),
        };
        let has_format = payload.is_some();
        let map = Arc::new(Map::compile(MapSpec {
            name,
            node,
            inputs: self.inputs.unwrap_or_default(),
            read: self.read.unwrap_or_default(),
            write: self.write.unwrap_or_default(),
            payload,
            event_time: self.event_time.as_deref(),
            when: self.when.as_deref(),
            on_change: self.on_change,
        })?);
        let reply = self
            .outputs
            .map(|outputs| {
                Source::of_reply(outputs, self.reply.unwrap_or_default(), map.inputs()).map(Arc::new)
            })
            .transpose()?;
        let (source, attributes) = (Arc::new(Source::of(map.clone())?), self.attributes.unwrap_or_default());
        let config = MapConfig {
            name: name.into(),
            map,
            transports: self.transport,
            custom,
            reply,
            attributes,
            has_format,
        };
        Ok(Entrance { section: "maps", source, decoder: self.decoder, maps: vec![Arc::new(config)] })
    }
}

impl RouterSettings {
    /// `find` gives a map by its name.
    pub(super) fn compile(
        self,
        find: impl Fn(&str) -> Result<Arc<MapConfig>, SettingsError>,
    ) -> Result<Entrance, SettingsError> {
        if self.field.is_some() == self.values.is_empty()
            || (self.field.is_none() && self.maps.as_ref().is_none_or(Vec::is_empty))
        {
            return Err(SettingsError::new("a router needs `maps`, or a `field` and its `values`"));
        }
        check_decoder(self.decoder.as_ref(), self.read.as_ref())?;
        let mut maps: Vec<Arc<MapConfig>> = Vec::new();
        let mut number = |names: &[String]| {
            let mut numbers = Vec::new();
            for name in names {
                let known = maps.iter().position(|map| map.name == *name);
                maps.extend(known.is_none().then(|| find(name)).transpose()?);
                numbers.push(known.unwrap_or(maps.len() - 1));
                if numbers[..numbers.len() - 1].contains(&numbers[numbers.len() - 1]) {
                    return Err(SettingsError::new(format!("`{name}` is listed twice")));
                }
            }
            Ok(numbers)
        };
        let mut routing = Routing { field: self.field, position: self.position, ..Routing::default() };
        for (value, names) in &self.values {
            routing
                .by_value
                .insert(value.clone(), number(names).map_err(|error| error.under(value).under("values"))?);
        }
        routing.default =
            self.maps.as_deref().map(number).transpose().map_err(|error| error.under("maps"))?;
        let source = Source::router(
            self.read.unwrap_or_default(),
            maps.iter().map(|config| config.map.clone()).collect(),
            routing,
        )?;
        Ok(Entrance { section: "routers", source: Arc::new(source), decoder: self.decoder, maps })
    }
}

fn check_decoder(decoder: Option<&PluginSettings>, read: Option<&ReadSettings>) -> Result<(), SettingsError> {
    match (decoder, read) {
        (Some(_), Some(read)) => read.check_with_decoder().map_err(|error| error.under("read")),
        _ => Ok(()),
    }
}

impl MapConfig {
    pub(super) fn check(&self, transports: &IndexMap<String, TransportConfig>) -> Result<(), SettingsError> {
        for (index, name) in self.transports.iter().enumerate() {
            let checked = match transports.get(name) {
                Some(_) if self.transports[..index].contains(name) => {
                    Err(SettingsError::new(format!("`{name}` is listed twice")))
                }
                Some(transport) => self.check_fit(name, transport),
                None => check_defined("transport", name, transports.keys().map(String::as_str)),
            };
            checked.map_err(|error| error.under(index.to_string()).under("transport"))?;
        }
        let destinations = || self.transports.iter().map(|name| &*transports[name].destination);
        if !self.attributes.is_empty() && destinations().all(|destination| destination.attributes().is_none())
        {
            return Err(
                SettingsError::new("none of the map's transports takes attributes").under("attributes")
            );
        }
        destinations().try_for_each(|destination| self.headers_for(destination).map(drop))?;
        self.map.check_settings_used()
    }

    /// The pairs that it makes, if that is its payload.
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

    /// What each message must carry: the map's attributes, those of the destination's that take an input, and the
    /// values for the destination's placeholders.
    pub fn headers_for(
        &self,
        destination: &dyn Destination,
    ) -> Result<Vec<(String, HeaderSource)>, SettingsError> {
        let field = |expression: &str| {
            self.map.field(expression).map(|field: Field| HeaderSource::Field(Box::new(field)))
        };
        let placeholder = |expression: &str| {
            let in_transport = |error: SettingsError| {
                SettingsError::new(format!(
                    "its transport has {}, but {}",
                    placeholder_header(expression),
                    error.message()
                ))
            };
            Ok((
                placeholder_header(expression),
                field(expression).map_err(|error| in_transport(error).under("transport"))?,
            ))
        };
        let attribute = |(name, attribute): (&String, &Attribute)| {
            let source =
                destination.check_attribute(name, attribute).map_err(SettingsError::new).and_then(|()| {
                    match attribute {
                        Attribute::Constant(value) => check_constant(value)
                            .map(|()| HeaderSource::Constant(value.clone()))
                            .map_err(|error| error.help("write {input: NAME} for an input's value")),
                        Attribute::Input(input) => field(input),
                    }
                });
            source.map(|source| (name.clone(), source)).map_err(|error| error.under(name).under("attributes"))
        };
        for (name, attribute) in destination.attributes().into_iter().flatten() {
            if let Attribute::Constant(value) = attribute
                && check_constant(value).is_err()
            {
                let error =
                    SettingsError::new(format!("its transport's attribute `{name}` takes no placeholder"));
                return Err(error.help("write {input: NAME} for an input's value").under("transport"));
            }
        }
        let is_needed = |(name, attribute): &(&String, &Attribute)| {
            matches!(attribute, Attribute::Input(_)) && !self.attributes.contains_key(*name)
        };
        let attributes = destination
            .attributes()
            .into_iter()
            .flat_map(|inherited| inherited.iter().filter(is_needed).chain(&self.attributes));

        attributes.map(attribute).chain(destination.placeholders().into_iter().map(placeholder)).collect()
    }

    fn check_fit(&self, name: &str, transport: &TransportConfig) -> Result<(), SettingsError> {
        if !transport.stores && self.transports.len() > 1 {
            return Err(SettingsError::new(format!(
                "`{name}` has store and forward off, so it cannot share a map"
            ))
            .help("only the queue can promise that all of a map's transports accept an event, or none"));
        }
        let (destination, is_encoded) = (&transport.destination, self.map.charset() != Charset::Utf8);
        let has_plugin = transport.custom_payload.is_some()
            || self.custom.as_ref().is_some_and(|custom| custom.plugin.is_some());
        let problem =
            match (&self.custom, self.has_format, self.reply.as_ref().map(|_| destination.check_replies())) {
                (.., Some(_)) if transport.stores => format!(
                    "the map has `outputs`, so `{name}` needs `store_and_forward: {{enabled: false}}`"
                ),
                (.., Some(Err(lack))) => {
                    format!("the map has `outputs`, but `{name}` can give no reply: {lack}")
                }
                _ if has_plugin && is_encoded => format!(
                    "`{name}` has a plugin, which takes UTF-8 and must itself write any other encoding"
                ),
                _ if has_plugin => return Ok(()),
                (Some(_), ..) => format!(
                    "the map's `custom` payload names no `plugin`, and `{name}` has no `custom_payload`"
                ),
                (None, false, _) => format!("`payload` is missing, and `{name}` has no `custom_payload`"),
                _ if destination.needs_json()
                    && (is_encoded || !matches!(self.map.kind, PayloadKind::Json | PayloadKind::Pairs)) =>
                {
                    format!(
                        "`{name}` takes only JSON, so the map's payload must be `json` or `pairs`, in UTF-8"
                    )
                }
                _ if self.map.kind == PayloadKind::Pairs && !destination.takes_pairs() => {
                    format!("`{name}` has no form for `pairs`; `json` has the same names and values")
                }
                _ => return Ok(()),
            };
        Err(SettingsError::new(problem))
    }
}
