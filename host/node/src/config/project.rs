//! A configuration as its files have it, of which commands compile as much as they need.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};
use towline_connector::{Code, NodeFolders, Registry};
use towline_mapping::Lookups;
use towline_mapping_log::{Folders, InputPath};
use towline_pipeline::{Converter, ConverterConfig, Converters, MapSettings, RouterSettings};
use towline_plugins::Plugins;
use towline_settings::{SettingsError, Tree, suggest};

use super::compile::Extent;
use super::files::Files;
use super::settings::NodeSettings;
use super::{Config, compile, with_built_in_listeners};

/// The merged files, with only the `node` section read. That is enough to reach a running node, so
/// `status` works in a shell that lacks the variables which the rest refers to.
#[derive(Clone)]
pub struct Project {
    tree: Tree,
    registry: Registry,
    lookups: Lookups,
    /// The main file.
    pub path: PathBuf,
    /// The node's name.
    pub name: String,
    /// Where the node keeps its queues and logs.
    pub data_dir: PathBuf,
    /// The node's file area.
    pub staging_dir: PathBuf,
    pub(crate) disk_reserve: Option<u64>,
    fixed_time: Option<Timestamp>,
    /// Why some files, or the staging folder, are not known.
    unresolved: Option<SettingsError>,
}

/// How many hex digits of a configuration's hash are shown.
const HASH_DIGITS: usize = 16;

impl Project {
    /// Reads the file at `path` and those that it includes. Its transports and listeners may use the connectors in `registry`.
    pub fn open(path: &Path, registry: &Registry) -> Result<Self, SettingsError> {
        if !path.exists() {
            let error = SettingsError::new(format!("there is no {}", path.display()));
            return Err(error.help("`towline init` makes one here, and `--config` names another"));
        }
        let mut files = Files::default();
        let tree = files.load(path)?;
        let (node, unresolved_staging) = NodeSettings::read(&tree)?;
        let beside = |name: &str| path.with_file_name(name);
        Ok(Self {
            lookups: Lookups::of(&tree),
            tree,
            registry: with_built_in_listeners(registry),
            path: path.to_owned(),
            name: node.name,
            fixed_time: None,
            unresolved: files.unresolved.or(unresolved_staging),
            disk_reserve: node.disk_reserve.map(|size| size.0),
            data_dir: node.data_dir.map_or_else(|| beside("data"), |path| path.0),
            staging_dir: node.staging_dir.map_or_else(|| beside("staging"), |path| path.0),
        })
    }

    /// Fails if this process lacks a variable that names some of the files, or the staging folder.
    pub fn check_resolved(&self) -> Result<(), SettingsError> {
        self.unresolved.clone().map_or(Ok(()), Err)
    }

    /// The merged files, with no secret in them.
    pub fn shown(&self) -> Result<Value, SettingsError> {
        self.check_resolved().map(|()| self.tree.shown())
    }

    /// A hash of the merged files, whatever their layout and comments. Passwords and the values of variables are no
    /// part of it, so plants with the same files have the same hash.
    pub fn hash(&self) -> String {
        let digest = Sha256::digest(self.tree.as_written().to_string());
        hex::encode(&digest[..HASH_DIGITS / 2])
    }

    /// Reads the same files again.
    pub(crate) fn reopen(&self) -> Result<Self, SettingsError> {
        Self::open(&self.path, &self.registry)
    }

    /// Reads and checks every section.
    pub fn compile(&self) -> Result<Config, SettingsError> {
        self.compile_to(Extent::Whole)
    }

    /// Compiles what a node with these converters needs. With none, a large or broken lookup does not stand in its way.
    pub fn compile_for(&self, converters: &Converters) -> Result<Config, SettingsError> {
        let has_maps = ["maps", "routers"]
            .iter()
            .flat_map(|section| self.names(section))
            .any(|name| converters.get(name).is_some());
        self.compile_to(if has_maps { Extent::Whole } else { Extent::WithoutLookups })
    }

    fn compile_to(&self, extent: Extent) -> Result<Config, SettingsError> {
        self.check_resolved()?;
        let mut tree = self.tree.clone();
        let project =
            self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folders = NodeFolders { project, staging: &self.staging_dir, data: &self.data_dir };
        compile::compile(&self.name, folders, &mut tree, &self.registry, &self.lookups, extent)
            .map(|config| Config { hash: self.hash(), input_paths: self.input_paths(), ..config })
            .map_err(|error| tree.locate(error))
    }

    /// Loads and checks the code that any connector has been given, as before a start.
    pub fn check_code(&self, config: &Config) -> Result<(), SettingsError> {
        let destinations =
            config.transports.iter().map(|(name, each)| ("transports", name, "to", each.destination.code()));
        let listeners =
            config.listeners.iter().map(|(name, each)| ("listeners", name, "from", each.listener.code()));
        for (section, name, key, code) in destinations.chain(listeners) {
            let Some(Err(error)) = code.map(Code::check) else { continue };
            let connector = self.tree.at(&[section, name, key]).map(Tree::keys).unwrap_or_default().concat();
            return Err(self.locate(error.under(connector).under(key).under(name).under(section)));
        }
        Ok(())
    }

    /// Makes its plugins see this time and the same random numbers, for test cases.
    #[must_use]
    pub fn at_fixed_time(self, time: Timestamp) -> Self {
        Self { fixed_time: Some(time), ..self }
    }

    /// Loads every map and router, with the plugins that they need.
    pub fn converters(&self, config: &Config) -> Result<Converters, SettingsError> {
        Converters::all(self.plugins(), &config.converters, &config.transports)
            .map_err(|error| self.locate(error))
    }

    /// Loads no map, for a command that only looks or controls. A broken plugin then does not stand in its way.
    pub fn no_converters(&self) -> Converters {
        Converters::none(self.plugins())
    }

    /// Loads one map or router. Without a `config`, it can tell a bad event but knows nothing of the transports.
    pub fn converter(
        &self,
        config: Option<&Config>,
        name: &str,
    ) -> Result<(Converters, Arc<Converter>), SettingsError> {
        self.check_resolved()?;
        let no_transports = IndexMap::new();
        let transports = config.map_or(&no_transports, |config| &config.transports);
        Converters::one(self.plugins(), name, &self.map_or_router(name)?, transports)
            .map_err(|error| self.locate(error))
    }

    /// Where its mapping logs and their copies are.
    pub fn log_folders(&self) -> Folders {
        Folders::new(&self.data_dir, &self.staging_dir)
    }

    /// Where each map's logged events have its inputs. A map that cannot be read is left out.
    pub fn input_paths(&self) -> Vec<InputPath> {
        let mut paths = Vec::new();
        for map in self.names("maps") {
            let Some(inputs) = self.tree.at(&["maps", map, "inputs"]) else { continue };
            for name in inputs.keys() {
                let setting = |key| inputs.get(name)?.read_at::<String>(key).ok()?;
                let path = setting("path").unwrap_or_else(|| name.into());
                paths.push(InputPath { map: map.into(), name: name.into(), path, pattern: setting("match") });
            }
        }
        paths
    }

    fn plugins(&self) -> Plugins {
        let plugins = Plugins::new(&self.staging_dir, Some(self.data_dir.join("cache")));
        match self.fixed_time {
            Some(time) => plugins.at_fixed_time(time),
            None => plugins,
        }
    }

    /// The names defined in a section, such as `transports`.
    pub fn names(&self, section: &str) -> Vec<&str> {
        self.tree.get(section).map(Tree::keys).unwrap_or_default()
    }

    /// Reads one map or router, whatever is wrong with the rest.
    fn map_or_router(&self, name: &str) -> Result<ConverterConfig, SettingsError> {
        if let Some(router) = self.member::<RouterSettings>("routers", name)? {
            let find = |map: &str| self.map(map).map(|converter| converter.maps[0].clone());
            return router.compile(find).map_err(|error| self.locate(error.under(name).under("routers")));
        }
        self.map(name)
    }

    fn map(&self, name: &str) -> Result<ConverterConfig, SettingsError> {
        let known = [self.names("maps"), self.names("routers")].concat();
        let unknown = || SettingsError::new(format!("there is no map `{name}`")).help(suggest(name, known));
        let settings = self.member::<MapSettings>("maps", name)?.ok_or_else(unknown)?;
        settings
            .compile(name, &self.name, &self.lookups)
            .map_err(|error| self.locate(error.under(name).under("maps")))
    }

    fn member<T: DeserializeOwned>(&self, section: &str, name: &str) -> Result<Option<T>, SettingsError> {
        self.tree
            .get(section)
            .map_or(Ok(None), |members| members.read_at(name))
            .map_err(|error| error.under(section))
    }

    /// The folder of the file that defines a map or a router.
    pub fn folder_of(&self, name: &str) -> Option<&Path> {
        ["maps", "routers"].iter().find_map(|section| self.tree.get(section)?.get(name)).map(Tree::directory)
    }

    /// Points an error at the line of its keys.
    pub(crate) fn locate(&self, error: SettingsError) -> SettingsError {
        self.tree.locate(error)
    }
}
