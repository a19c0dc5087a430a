//! Checks a map against its transports.

use std::sync::Arc;

use indexmap::IndexMap;
use towline_mapping::{Format, Map};
use towline_plugins::PluginSettings;
use towline_settings::{SettingsError, suggest};

use super::TransportConfig;
use super::settings::{MapSettings, PayloadSettings};

pub(crate) struct MapConfig {
    pub map: Arc<Map>,
    pub transports: Vec<String>,
    /// What `payload: {custom: …}` says.
    pub custom: Option<PluginSettings>,
    pub decoder: Option<PluginSettings>,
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
                None => Err(SettingsError::new(format!("there is no transport `{name}`"))
                    .help(suggest(name, transports.keys().map(String::as_str)))),
            };
            checked.map_err(|error| error.under(index.to_string()).under("transport"))?;
        }
        Ok(())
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
