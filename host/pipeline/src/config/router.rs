//! The `routers` section.

use std::num::NonZeroUsize;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_mapping::{InputSchema, ReadSettings, Routing};
use towline_plugins::PluginSettings;
use towline_settings::SettingsError;

use super::map::{ConverterConfig, MapConfig, check_decoder};

/// Sends each event to several maps, or to those that one of its fields selects. It is used wherever a map can be.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RouterSettings {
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

impl RouterSettings {
    /// Compiles the router. `find` gives a map by its name.
    pub fn compile(
        self,
        find: impl Fn(&str) -> Result<Arc<MapConfig>, SettingsError>,
    ) -> Result<ConverterConfig, SettingsError> {
        let is_complete = match self.field {
            Some(_) => !self.values.is_empty(),
            None => self.values.is_empty() && self.maps.as_ref().is_some_and(|maps| !maps.is_empty()),
        };
        if !is_complete {
            return Err(SettingsError::new("a router needs `maps`, or a `field` and its `values`"));
        }
        check_decoder(("decoder", self.decoder.as_ref()), ("read", self.read.as_ref()))?;
        let mut maps = IndexMap::new();
        let mut numbers_of = |names: &[String]| {
            let mut numbers = Vec::new();
            for name in names {
                let (number, _) = maps.insert_full(name.clone(), find(name)?);
                if numbers.contains(&number) {
                    return Err(SettingsError::new(format!("`{name}` is listed twice")));
                }
                numbers.push(number);
            }
            Ok(numbers)
        };
        let mut routing = Routing { field: self.field, position: self.position, ..Routing::default() };
        for (value, names) in &self.values {
            let numbers = numbers_of(names).map_err(|error| error.under(value).under("values"))?;
            routing.by_value.insert(value.clone(), numbers);
        }
        routing.default =
            self.maps.as_deref().map(numbers_of).transpose().map_err(|error| error.under("maps"))?;
        let compiled = maps.values().map(|config| config.map.clone()).collect();
        let schema = Arc::new(InputSchema::router(self.read.unwrap_or_default(), compiled, routing)?);
        Ok(ConverterConfig {
            section: "routers",
            schema,
            decoder: self.decoder,
            maps: maps.into_values().collect(),
        })
    }
}
