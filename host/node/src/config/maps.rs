//! Checks a map against its transports.

use std::sync::Arc;

use indexmap::IndexMap;
use towline_mapping::{Format, Map};
use towline_plugins::PluginSettings;
use towline_settings::{SettingsError, suggest};

use towline_transports::{Attribute, AttributeSettings, Destination, check_defined};

use super::TransportConfig;
use super::settings::{MapSettings, PayloadSettings};
use crate::convert::HeaderSource;

pub(crate) struct MapConfig {
    pub map: Arc<Map>,
    pub transports: Vec<String>,
    /// What `payload: {custom: …}` says.
    pub custom: Option<PluginSettings>,
    pub decoder: Option<PluginSettings>,
    attributes: AttributeSettings,
    has_format: bool,
}

impl MapConfig {
    pub(super) fn compile(settings: MapSettings) -> Result<Self, SettingsError> {
        if settings.transport.is_empty() {
            return Err(SettingsError::new("a map needs at least one transport").under("transport"));
        }
        let (format, custom) = match settings.payload {
            Some(PayloadSettings::Ascii(ascii)) => (Some(Format::Ascii(ascii)), None),
            Some(PayloadSettings::Json(json)) => (Some(Format::Json(json)), None),
            Some(PayloadSettings::Custom(choice)) => (None, Some(choice.0)),
            None => (None, None),
        };
        let map = Arc::new(Map::compile(&settings.inputs.unwrap_or_default(), format.as_ref())?);
        Ok(Self {
            map,
            transports: settings.transport,
            custom,
            decoder: settings.decoder,
            attributes: settings.attributes.unwrap_or_default(),
            has_format: format.is_some(),
        })
    }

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
        destinations().try_for_each(|destination| self.headers_for(destination).map(drop))
    }

    /// The attributes that each message must carry: the map's, and those of the destination's that take an input.
    pub fn headers_for(
        &self,
        destination: &dyn Destination,
    ) -> Result<Vec<(String, HeaderSource)>, SettingsError> {
        let Some(inherited) = destination.attributes() else { return Ok(Vec::new()) };
        let is_needed = |(name, attribute): &(&String, &Attribute)| {
            matches!(attribute, Attribute::Input(_)) && !self.attributes.contains_key(*name)
        };
        let header = |(name, attribute): (&String, &Attribute)| {
            let source = destination.check_attribute(name, attribute).and_then(|()| match attribute {
                Attribute::Constant(value) => Ok(HeaderSource::Constant(value.clone())),
                Attribute::Input(input) => {
                    self.map.input_names().position(|each| each == input).map(HeaderSource::Input).ok_or_else(
                        || {
                            format!(
                                "`{input}` is not one of the map's inputs; {}",
                                suggest(input, self.map.input_names())
                            )
                        },
                    )
                }
            });
            source
                .map(|source| (name.clone(), source))
                .map_err(|problem| SettingsError::new(problem).under(name).under("attributes"))
        };
        inherited.iter().filter(is_needed).chain(&self.attributes).map(header).collect()
    }

    fn check_fit(&self, name: &str, transport: &TransportConfig) -> Result<(), SettingsError> {
        if !transport.stores && self.transports.len() > 1 {
            return Err(SettingsError::new(format!(
                "`{name}` has store and forward off, so it cannot share a map"
            ))
            .help("only the queue can promise that all of a map's transports accept an event, or none"));
        }
        if transport.custom_payload.is_some()
            || self.custom.as_ref().is_some_and(|custom| custom.plugin.is_some())
        {
            return Ok(());
        }
        let problem = match (&self.custom, self.has_format) {
            (Some(_), _) => {
                format!("the map's `custom` payload names no `plugin`, and `{name}` has no `custom_payload`")
            }
            (None, false) => format!("`payload` is missing, and `{name}` has no `custom_payload`"),
            _ if transport.destination.needs_json() && !self.map.makes_json() => {
                format!("`{name}` sends a JSON array, so the map's payload must be `json`")
            }
            _ => return Ok(()),
        };
        Err(SettingsError::new(problem))
    }
}
