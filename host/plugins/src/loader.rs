//! Loads the plugins of a configuration, and readies their transforms.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use towline_settings::{SettingsError, suggest};

use crate::file::unusable;
use crate::instance::Options;
use crate::{Description, Isolation, Kind, Plugin, PluginFile, PluginSettings, Transform};

/// Loads plugins from one folder, each only once.
#[derive(Clone)]
pub struct Plugins {
    folder: PathBuf,
    cache: Option<PathBuf>,
    fixed_time: Option<Timestamp>,
    loaded: HashMap<String, Arc<Plugin>>,
    /// The open transforms, by their user, their settings and their file's hash.
    in_use: HashMap<String, Arc<Transform>>,
    /// The transforms from before a reload, which are taken over if their key is unchanged.
    inherited: HashMap<String, Arc<Transform>>,
}

impl Plugins {
    /// Loads from `folder`, and looks in `cache` for compiled modules. Nothing is written.
    pub fn new(folder: &Path, cache: Option<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            cache,
            fixed_time: None,
            loaded: HashMap::new(),
            in_use: HashMap::new(),
            inherited: HashMap::new(),
        }
    }

    /// For test cases, whose output must never change: modules and scripts see this time and the same random numbers, and
    /// an error's stack goes to the log.
    #[must_use]
    pub fn at_fixed_time(self, time: Timestamp) -> Self {
        Self { fixed_time: Some(time), ..self }
    }

    /// The loader for a reload. It reads the files again, and takes over the transforms that have not changed.
    #[must_use]
    pub fn successor(&self) -> Self {
        Self { inherited: self.in_use.clone(), ..Self::new(&self.folder, self.cache.clone()) }
    }

    /// Like [`Self::transform`], but each `user` of these settings shares one. If its events have secrets, nothing that
    /// the plugin says about an event is shown.
    pub fn transform_for(
        &mut self,
        user: &str,
        settings: &PluginSettings,
        has_secrets: bool,
    ) -> Result<Arc<Transform>, SettingsError> {
        let key = format!("{user} {has_secrets} {} {settings:?}", self.load(settings)?.file.sha256);
        let transform = match self.in_use.get(&key).cloned().or_else(|| self.inherited.remove(&key)) {
            Some(transform) => transform,
            None => Arc::new(self.ready(settings, has_secrets)?),
        };
        self.in_use.insert(key, transform.clone());
        Ok(transform)
    }

    /// The name and the hash of each file that has been loaded.
    pub fn hashes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.loaded.values().map(|plugin| (&plugin.file.name, &plugin.file.sha256))
    }

    /// Ends the transforms that were not taken over.
    pub fn drop_inherited(&mut self) {
        self.inherited.clear();
    }

    /// Loads a plugin, checks all that can be checked without an event, and readies its transform.
    pub fn transform(&mut self, settings: &PluginSettings) -> Result<Transform, SettingsError> {
        self.ready(settings, false)
    }

    fn ready(&mut self, settings: &PluginSettings, has_secrets: bool) -> Result<Transform, SettingsError> {
        let plugin = self.load(settings)?;
        let options = self.options(&plugin, settings, has_secrets)?;
        let (instance, exports) = plugin.first_instance(&options)?;
        let known = exports.transforms;
        let file = &plugin.file.name;
        let error = match (&settings.transform, &known[..]) {
            (Some(name), _) | (None, [name]) if known.contains(name) => {
                let opened = Transform::open(plugin.clone(), name, settings, options, instance);
                return opened.map_err(|fault| {
                    plugin.error(&settings.without_config_values(fault.to_string())).under("config")
                });
            }
            (_, []) => {
                let help = match plugin.file.kind {
                    Kind::JavaScript => "write `export function record(event, context)`",
                    Kind::Python => {
                        "write `def record(event, context)`; a connector goes under `to` or `from`"
                    }
                    Kind::Wasm | Kind::Native => "a connector goes under `to` or `from`",
                };
                return Err(SettingsError::new(format!("{file} has no transform"))
                    .help(help)
                    .under("plugin"));
            }
            (Some(name), _) => SettingsError::new(format!("{file} has no transform `{name}`"))
                .help(suggest(name, known.iter().map(String::as_str))),
            (None, _) => SettingsError::new(format!("{file} has several transforms, so one must be named"))
                .help(suggest("", known.iter().map(String::as_str))),
        };
        Err(error.under("transform"))
    }

    /// Loads a plugin and describes it. A native one runs in a worker process for this.
    pub fn inspect(&mut self, settings: &PluginSettings) -> Result<Description, SettingsError> {
        let plugin = self.load(settings)?;
        plugin.describe(&Options { isolation: Isolation::Process, ..self.options(&plugin, settings, false)? })
    }

    /// Keeps the modules that had to be compiled, for the next start. A failure costs only time.
    pub fn fill_cache(&self) {
        let Some(cache) = &self.cache else { return };
        for plugin in self.loaded.values() {
            if let Err(error) = plugin.save_compiled(cache) {
                let name = &plugin.file.name;
                tracing::warn!("cannot cache the compiled code of {name} in {}: {error}", cache.display());
            }
        }
    }

    fn options(
        &self,
        plugin: &Plugin,
        settings: &PluginSettings,
        has_secrets: bool,
    ) -> Result<Options, SettingsError> {
        Ok(Options {
            limits: settings.limits()?,
            isolation: settings.isolation.unwrap_or(Isolation::Process),
            python: settings.python.as_ref().map(|path| path.0.clone()),
            fixed_time: self.fixed_time,
            log: if has_secrets { plugin.log.hiding_lines() } else { plugin.log.clone() },
        })
    }

    fn load(&mut self, settings: &PluginSettings) -> Result<Arc<Plugin>, SettingsError> {
        let name = settings.plugin.as_ref().ok_or_else(|| SettingsError::new("`plugin` is missing"))?;
        if let Some(plugin) = self.loaded.get(name) {
            return settings.check_against(&plugin.file).map(|()| plugin.clone());
        }
        let file = PluginFile::read(&self.folder, name)?;
        settings.check_against(&file)?;
        let plugin = Plugin::load(file, self.cache.as_deref(), self.fixed_time.is_some());
        let plugin = Arc::new(plugin.map_err(|fault| unusable(&self.folder.join(name), fault))?);
        self.loaded.insert(name.clone(), plugin.clone());
        Ok(plugin)
    }
}
