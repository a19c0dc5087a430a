//! Builds each map's and router's converter, loading the plugins that it needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use towline_charset::Charset;
use towline_mapping::{Map, Memory, PayloadKind};
use towline_plugins::{PluginSettings, Plugins, Transform};
use towline_settings::SettingsError;
use towline_transports::CONTENT_TYPE;

use super::{Converter, HeaderSource, Mapper, Outlet};
use crate::config::{Entrance, MapConfig, TransportConfig};
use crate::{Config, Project};

type Transports = IndexMap<String, TransportConfig>;

/// The maps and routers that a node can take events for.
#[derive(Clone)]
pub struct Converters {
    pub(crate) by_name: IndexMap<String, Arc<Converter>>,
    pub(crate) mappers: HashMap<String, Arc<Mapper>>,
    pub(crate) plugins: Plugins,
    /// What the maps of the same names remembered before a reload.
    memories: HashMap<String, Arc<tokio::sync::Mutex<Memory>>>,
    /// The maps whose events can have secrets: their own, or those of another map of the same router.
    given_secrets: HashSet<String>,
}

impl Converters {
    /// None, for a command that only looks or controls. A broken plugin then does not stand in its way.
    pub fn none(project: &Project) -> Self {
        let plugins = Plugins::new(&project.staging_dir, Some(project.data_dir.join("cache")));
        Self {
            by_name: IndexMap::new(),
            mappers: HashMap::new(),
            plugins,
            memories: HashMap::new(),
            given_secrets: HashSet::new(),
        }
    }

    /// All of them. Every plugin that the configuration names is loaded, and given its config.
    pub fn all(project: &Project, config: &Config) -> Result<Self, SettingsError> {
        Self::none(project).add_all(config).map_err(|error| project.locate(error))
    }

    /// The same, but with these ones' memories, and with any of their plugins that have not changed.
    pub(crate) fn reload(&self, project: &Project, config: &Config) -> Result<Self, SettingsError> {
        let memories =
            self.mappers.iter().filter_map(|(name, mapper)| Some((name.clone(), mapper.memory.clone()?)));
        let next =
            Self { plugins: self.plugins.successor(), memories: memories.collect(), ..Self::none(project) };
        next.add_all(config).map_err(|error| project.locate(error))
    }

    fn add_all(mut self, config: &Config) -> Result<Self, SettingsError> {
        // A router gives each of its maps the whole event, so this must be known before any map is built.
        for entrance in config.entrances.values() {
            self.note_secrets(entrance);
        }
        for (name, entrance) in &config.entrances {
            self.add(name, entrance, &config.transports)?;
        }
        for (name, transport) in &config.transports {
            let Some(settings) = &transport.custom_payload else { continue };
            // With no transform of its own it may leave the choice to its maps, but its file must be right.
            match settings.transform {
                Some(_) => self.shared(name, settings, false).map(drop)?,
                None => {
                    self.plugins.inspect(settings).map(drop).map_err(|error| in_transport(error, name))?
                }
            }
        }
        self.plugins.drop_inherited();
        Ok(self)
    }

    /// Just one. Without a `config`, it can tell a bad event but knows nothing of the transports.
    pub fn one(
        project: &Project,
        config: Option<&Config>,
        name: &str,
    ) -> Result<(Self, Arc<Converter>), SettingsError> {
        let (mut converters, none) = (Self::none(project), IndexMap::new());
        let transports = config.map_or(&none, |config| &config.transports);
        let entrance = project.entrance(name)?;
        converters.note_secrets(&entrance);
        let converter = converters.add(name, &entrance, transports).map_err(|error| project.locate(error))?;
        Ok((converters, converter))
    }

    /// The map or router of this name, if it has been loaded.
    pub fn get(&self, name: &str) -> Option<&Arc<Converter>> {
        self.by_name.get(name)
    }

    fn note_secrets(&mut self, entrance: &Entrance) {
        if entrance.source.has_secrets() {
            self.given_secrets.extend(entrance.maps.iter().map(|map| map.name.clone()));
        }
    }

    fn add(
        &mut self,
        name: &str,
        entrance: &Entrance,
        transports: &Transports,
    ) -> Result<Arc<Converter>, SettingsError> {
        let mappers =
            entrance.maps.iter().map(|map| self.mapper(map, transports)).collect::<Result<_, _>>()?;
        let has_secrets = entrance.source.has_secrets();
        let decoder = entrance
            .decoder
            .as_ref()
            .map(|settings| self.plugins.transform_for(&format!("decoder {name}"), settings, has_secrets))
            .transpose();
        let decoder = decoder.map_err(|error| error.under("decoder").under(name).under(entrance.section))?;
        let converter =
            Arc::new(Converter { name: name.into(), source: entrance.source.clone(), decoder, mappers });
        self.by_name.insert(name.into(), converter.clone());
        Ok(converter)
    }

    fn mapper(&mut self, map: &MapConfig, transports: &Transports) -> Result<Arc<Mapper>, SettingsError> {
        if let Some(mapper) = self.mappers.get(&map.name) {
            return Ok(mapper.clone());
        }
        let in_map = |error: SettingsError| error.under(&map.name).under("maps");
        let has_secrets = self.given_secrets.contains(&map.name);
        let mut outlets = Vec::new();
        for transport in &map.transports {
            let Some(config) = transports.get(transport) else {
                outlets.push(Outlet { transport: transport.clone(), ..Outlet::default() });
                continue;
            };
            let transform = match (&map.custom, &config.custom_payload) {
                (Some(custom), inherited) => {
                    let user = format!("map {} {transport}", map.name);
                    let loaded = self.plugins.transform_for(
                        &user,
                        &custom.clone().or(inherited.as_ref()),
                        has_secrets,
                    );
                    Some(loaded.map_err(|error| in_map(error.under("custom").under("payload")))?)
                }
                (None, Some(settings)) => Some(self.shared(transport, settings, has_secrets)?),
                (None, None) => None,
            };
            let mut headers = map.headers_for(&*config.destination).map_err(in_map)?;
            headers.extend(
                content_type(&map.map)
                    .filter(|_| transform.is_none())
                    .map(|value| (CONTENT_TYPE.into(), HeaderSource::Constant(value))),
            );
            outlets.push(Outlet {
                transport: transport.clone(),
                destination: Some(config.destination.clone()),
                transform,
                headers,
                has_secrets,
            });
        }
        let mapper = Mapper::new(&map.name, map.map.clone(), outlets);
        let memory = mapper.memory.clone().map(|fresh| self.memories.remove(&map.name).unwrap_or(fresh));
        let mapper = Arc::new(Mapper { reply: map.reply.clone(), memory, ..mapper });
        self.mappers.insert(map.name.clone(), mapper.clone());
        Ok(mapper)
    }

    /// A transport's `custom_payload`, which its maps share.
    fn shared(
        &mut self,
        transport: &str,
        settings: &PluginSettings,
        has_secrets: bool,
    ) -> Result<Arc<Transform>, SettingsError> {
        self.plugins
            .transform_for(&format!("transport {transport}"), settings, has_secrets)
            .map_err(|error| in_transport(error, transport))
    }
}

/// What a map's payloads must be labelled as, where their kind of content does not say.
fn content_type(map: &Map) -> Option<String> {
    let kind = match map.kind {
        PayloadKind::Xml => "application/xml",
        _ if map.charset() == Charset::Utf8 => return None,
        PayloadKind::Json | PayloadKind::Pairs => "application/json",
        PayloadKind::Text => "text/plain",
    };
    Some(format!("{kind}; charset={}", map.charset().name()))
}

fn in_transport(error: SettingsError, transport: &str) -> SettingsError {
    error.under("custom_payload").under(transport).under("transports")
}
