//! Builds each map's converter, loading the plugins that it needs.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use towline_plugins::{PluginSettings, Plugins, Transform};
use towline_settings::SettingsError;

use super::{Converter, Outlet};
use crate::config::{MapConfig, TransportConfig};
use crate::{Config, Project};

/// The maps that a node can take events for.
pub struct Converters {
    pub(crate) by_map: IndexMap<String, Arc<Converter>>,
    plugins: Plugins,
    /// Each transport's `custom_payload`, which its maps share.
    shared: HashMap<String, Arc<Transform>>,
}

impl Converters {
    /// None, for a command that only looks or controls. A broken plugin then does not stand in its way.
    pub fn none(project: &Project) -> Self {
        let plugins = Plugins::new(&project.staging_dir, Some(project.data_dir.join("cache")));
        Self { by_map: IndexMap::new(), plugins, shared: HashMap::new() }
    }

    /// All of them. Every plugin that the configuration names is loaded, and given its config.
    pub fn all(project: &Project, config: &Config) -> Result<Self, SettingsError> {
        let mut converters = Self::none(project);
        for (name, map) in &config.maps {
            converters.add(name, map, &config.transports).map_err(|error| project.locate(error))?;
        }
        for (name, transport) in &config.transports {
            let Some(settings) = &transport.custom_payload else { continue };
            // With no transform of its own it may leave the choice to its maps, but its file must be right.
            let checked = match settings.transform {
                Some(_) => converters.shared(name, settings).map(drop),
                None => {
                    converters.plugins.inspect(settings).map(drop).map_err(|error| in_transport(error, name))
                }
            };
            checked.map_err(|error| project.locate(error))?;
        }
        Ok(converters)
    }

    /// Just one. Without a `config`, it can tell a bad event but makes no payloads.
    pub fn one(
        project: &Project,
        config: Option<&Config>,
        name: &str,
    ) -> Result<(Self, Arc<Converter>), SettingsError> {
        let (mut converters, none) = (Self::none(project), IndexMap::new());
        let transports = config.map_or(&none, |config| &config.transports);
        let converter =
            converters.add(name, &project.map(name)?, transports).map_err(|error| project.locate(error))?;
        Ok((converters, converter))
    }

    pub(crate) fn fill_cache(&self) {
        self.plugins.fill_cache();
    }

    fn add(
        &mut self,
        name: &str,
        map: &MapConfig,
        transports: &IndexMap<String, TransportConfig>,
    ) -> Result<Arc<Converter>, SettingsError> {
        let in_map = |error: SettingsError| error.under(name).under("maps");
        let mut outlets = Vec::new();
        for (transport, config) in map.transports.iter().filter_map(|name| transports.get_key_value(name)) {
            let transform = match (&map.custom, &config.custom_payload) {
                (Some(custom), inherited) => {
                    let loaded = self.plugins.transform(&custom.clone().or(inherited.as_ref()));
                    Some(Arc::new(loaded.map_err(|error| in_map(error.under("custom").under("payload")))?))
                }
                (None, Some(settings)) => Some(self.shared(transport, settings)?),
                (None, None) => None,
            };
            outlets.push(Outlet {
                transport: transport.clone(),
                destination: Some(config.destination.clone()),
                transform,
                headers: map.headers_for(&*config.destination).map_err(in_map)?,
            });
        }
        let decoder = map.decoder.as_ref().map(|settings| self.plugins.transform(settings)).transpose();
        let decoder = decoder.map_err(|error| in_map(error.under("decoder")))?;
        let converter = Arc::new(Converter { name: name.into(), map: map.map.clone(), decoder, outlets });
        self.by_map.insert(name.into(), converter.clone());
        Ok(converter)
    }

    fn shared(
        &mut self,
        transport: &str,
        settings: &PluginSettings,
    ) -> Result<Arc<Transform>, SettingsError> {
        if !self.shared.contains_key(transport) {
            let located = |error| in_transport(error, transport);
            self.shared
                .insert(transport.into(), Arc::new(self.plugins.transform(settings).map_err(located)?));
        }
        Ok(self.shared[transport].clone())
    }
}

fn in_transport(error: SettingsError, transport: &str) -> SettingsError {
    error.under("custom_payload").under(transport).under("transports")
}
