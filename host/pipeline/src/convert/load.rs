//! Builds the converter of each map and router, and loads the plugins that it needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use tokio::sync::Mutex;
use towline_connector::content_type::CONTENT_TYPE;
use towline_plugins::{PluginChoice, PluginSettings, Plugins, Transform};
use towline_settings::SettingsError;

use super::encoding::content_type;
use super::{Converter, MapTransport, Mapper, SharedState, Step};
use crate::config::{ConverterConfig, HeaderSource, MapConfig, TransportConfig};

type Transports = IndexMap<String, TransportConfig>;

/// The maps and routers that a node can take events for.
#[derive(Clone)]
pub struct Converters {
    pub(crate) by_name: IndexMap<String, Arc<Converter>>,
    /// Each map once, however many routers share it.
    pub(crate) mappers: HashMap<String, Arc<Mapper>>,
    /// True if the configuration has no other maps.
    pub(crate) is_complete: bool,
    plugins: Plugins,
}

struct Loader<'a> {
    loaded: Converters,
    transports: &'a Transports,
    /// The maps whose events can have secrets: their own, or those of another map of the same router.
    given_secrets: HashSet<&'a str>,
    /// The states that the maps had before a reload, by name.
    states: HashMap<String, Arc<Mutex<SharedState>>>,
}

impl Converters {
    /// No converters, for a command that only looks or controls. A broken plugin then does not stand in its way.
    pub fn none(plugins: Plugins) -> Self {
        Self { by_name: IndexMap::new(), mappers: HashMap::new(), is_complete: false, plugins }
    }

    /// Builds all converters. Every plugin that the configuration names is loaded, and given its config.
    pub fn all(
        plugins: Plugins,
        configs: &IndexMap<String, ConverterConfig>,
        transports: &Transports,
    ) -> Result<Self, SettingsError> {
        Loader::new(plugins, configs.values(), transports).load_all(configs)
    }

    /// Like [`Self::all`], but each map keeps its state, and plugins that have not changed stay loaded.
    pub fn reload(
        &self,
        configs: &IndexMap<String, ConverterConfig>,
        transports: &Transports,
    ) -> Result<Self, SettingsError> {
        let mut loader = Loader::new(self.plugins.successor(), configs.values(), transports);
        for (name, mapper) in &self.mappers {
            loader.states.extend(mapper.state.clone().map(|state| (name.clone(), state)));
        }
        loader.load_all(configs)
    }

    /// Builds just one converter. It can tell a bad event even if its transports are missing from `transports`.
    pub fn one(
        plugins: Plugins,
        name: &str,
        config: &ConverterConfig,
        transports: &Transports,
    ) -> Result<(Self, Arc<Converter>), SettingsError> {
        let mut loader = Loader::new(plugins, [config], transports);
        let converter = loader.converter(name, config)?;
        Ok((loader.loaded, converter))
    }

    /// The map or router of this name, if it has been loaded.
    pub fn get(&self, name: &str) -> Option<&Arc<Converter>> {
        self.by_name.get(name)
    }

    /// The plugins that have been loaded.
    pub fn plugins(&self) -> &Plugins {
        &self.plugins
    }
}

impl<'a> Loader<'a> {
    fn new(
        plugins: Plugins,
        configs: impl IntoIterator<Item = &'a ConverterConfig>,
        transports: &'a Transports,
    ) -> Self {
        // A router gives each of its maps the whole event, so this must be known before any map is built.
        let with_secrets = configs.into_iter().filter(|config| config.schema.has_secrets());
        let given_secrets =
            with_secrets.flat_map(|config| &config.maps).map(|map| map.name.as_str()).collect();
        Self { loaded: Converters::none(plugins), transports, given_secrets, states: HashMap::new() }
    }

    fn load_all(mut self, configs: &IndexMap<String, ConverterConfig>) -> Result<Converters, SettingsError> {
        for (name, config) in configs {
            self.converter(name, config)?;
        }
        for (name, transport) in self.transports {
            let Some(settings) = &transport.custom_payload else { continue };
            if settings.transform.is_some() {
                self.shared_transform(name, settings, false)?;
            } else {
                // The transport may leave the choice of a transform to its maps, but its plugin must still load.
                self.loaded.plugins.inspect(settings).map_err(|error| in_transport(error, name))?;
            }
        }
        self.loaded.plugins.drop_inherited();
        self.loaded.is_complete = true;
        Ok(self.loaded)
    }

    fn converter(&mut self, name: &str, config: &ConverterConfig) -> Result<Arc<Converter>, SettingsError> {
        let mappers = config.maps.iter().map(|map| self.mapper(map)).collect::<Result<_, _>>()?;
        let schema = config.schema.clone();
        let load_decoder = |settings| {
            self.loaded.plugins.transform_for(&format!("decoder {name}"), settings, schema.has_secrets())
        };
        let decoder = config.decoder.as_ref().map(load_decoder).transpose();
        let decoder = decoder.map_err(|error| error.under("decoder").under(name).under(config.section))?;
        let converter = Arc::new(Converter::new(name, schema, decoder, mappers));
        self.loaded.by_name.insert(name.into(), converter.clone());
        Ok(converter)
    }

    fn mapper(&mut self, config: &MapConfig) -> Result<Arc<Mapper>, SettingsError> {
        if let Some(mapper) = self.loaded.mappers.get(&config.name) {
            return Ok(mapper.clone());
        }
        let transports = config.transports.iter().map(|name| self.map_transport(config, name));
        let mut mapper = Mapper::new(&config.name, config.map.clone(), transports.collect::<Result<_, _>>()?);
        mapper.reply.clone_from(&config.reply);
        if let (Some(settings), Some(reply)) = (&config.reply_decoder, &config.reply) {
            let has_secrets = reply.has_secrets() || self.given_secrets.contains(config.name.as_str());
            let loaded =
                self.loaded.plugins.transform_for(&format!("reply {}", config.name), settings, has_secrets);
            mapper.reply_decoder =
                Some(loaded.map_err(|error| error.under("reply_decoder").under(&config.name).under("maps"))?);
        }
        mapper.state = mapper.state.map(|fresh| self.states.remove(&config.name).unwrap_or(fresh));
        let mapper = Arc::new(mapper);
        self.loaded.mappers.insert(config.name.clone(), mapper.clone());
        Ok(mapper)
    }

    fn map_transport(&mut self, map: &MapConfig, name: &str) -> Result<MapTransport, SettingsError> {
        let Some(transport) = self.transports.get(name) else {
            return Ok(MapTransport { name: name.into(), ..MapTransport::default() });
        };
        let in_map = |error: SettingsError| error.under(&map.name).under("maps");
        let has_secrets = self.given_secrets.contains(map.name.as_str());
        let steps = match (&map.custom, &transport.custom_payload) {
            (Some(custom), inherited) => {
                let user = format!("map {} {name}", map.name);
                let steps = self.steps(&user, custom, inherited.as_ref(), has_secrets);
                steps.map_err(|error| in_map(error.under("custom").under("payload")))?
            }
            (None, Some(settings)) => {
                vec![Step::new(self.shared_transform(name, settings, has_secrets)?, settings)]
            }
            (None, None) => Vec::new(),
        };
        let mut headers = map.headers_for(transport).map_err(in_map)?;
        if let Some(value) = content_type(&map.map).filter(|_| steps.is_empty()) {
            headers.push((CONTENT_TYPE.into(), HeaderSource::Constant(value)));
        }
        let destination = Some(transport.destination.clone());
        let size_limit = transport.rules.max_message_size;
        Ok(MapTransport { name: name.into(), destination, size_limit, steps, headers, has_secrets })
    }

    /// Loads the steps of a map's `custom` payload.
    fn steps(
        &mut self,
        user: &str,
        custom: &PluginChoice,
        inherited: Option<&PluginSettings>,
        has_secrets: bool,
    ) -> Result<Vec<Step>, SettingsError> {
        let mut steps = Vec::new();
        for (index, step) in custom.steps().iter().enumerate() {
            let settings = step.settings(inherited);
            let loaded = self.loaded.plugins.transform_for(user, &settings, has_secrets);
            let here = |error: SettingsError| match custom {
                PluginChoice::One(_) => error,
                PluginChoice::List(_) => error.under(index.to_string()),
            };
            steps.push(Step::new(loaded.map_err(here)?, &settings));
        }
        Ok(steps)
    }

    /// Loads a transport's `custom_payload`, which its maps share.
    fn shared_transform(
        &mut self,
        transport: &str,
        settings: &PluginSettings,
        has_secrets: bool,
    ) -> Result<Arc<Transform>, SettingsError> {
        let loaded =
            self.loaded.plugins.transform_for(&format!("transport {transport}"), settings, has_secrets);
        loaded.map_err(|error| in_transport(error, transport))
    }
}

fn in_transport(error: SettingsError, transport: &str) -> SettingsError {
    error.under("custom_payload").under(transport).under("transports")
}
