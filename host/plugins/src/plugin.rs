//! Plugin files: finding, pinning and loading them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest, Sha256};
use towline_plugin::wire::CONTRACT;
use towline_settings::{SettingsError, suggest};

use crate::instance::{Instance, call_once};
use crate::log::Log;
use crate::settings::Limits;
use crate::{Fault, Isolation, PluginSettings, Transform, native, request, wasm};

/// The two kinds of plugin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A sandboxed module.
    Wasm,
    /// A dynamic library.
    Native,
}

/// What `plugin inspect` shows.
#[derive(Debug, Serialize)]
pub struct Description {
    /// The file.
    pub file: String,
    /// Its kind.
    pub kind: Kind,
    /// Its size.
    pub bytes: usize,
    /// Its hash.
    pub sha256: String,
    /// The contract version that it speaks.
    pub contract: u32,
    /// Its transforms.
    pub transforms: Vec<String>,
    /// The WASI functions that a module imports.
    pub imports: Vec<String>,
}

enum Code {
    Wasm(wasm::Compiled),
    /// The bytes that were hashed are the bytes that run, whatever becomes of the file.
    Native(Vec<u8>),
}

/// A loaded plugin file.
pub struct Plugin {
    /// Its name in the configuration.
    pub name: String,
    /// Its hash, in hex.
    pub sha256: String,
    size: usize,
    code: Code,
    pub(crate) log: Log,
}

/// Loads plugins from one folder, each only once.
#[derive(Clone)]
pub struct Plugins {
    folder: PathBuf,
    cache: Option<PathBuf>,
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
            loaded: HashMap::new(),
            in_use: HashMap::new(),
            inherited: HashMap::new(),
        }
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
        let key = format!("{user} {has_secrets} {} {settings:?}", self.load(settings)?.sha256);
        let transform = match self.in_use.get(&key).cloned().or_else(|| self.inherited.remove(&key)) {
            Some(transform) => transform,
            None => Arc::new(self.ready(settings, has_secrets)?),
        };
        self.in_use.insert(key, transform.clone());
        Ok(transform)
    }

    /// The name and the hash of each file that has been loaded.
    pub fn hashes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.loaded.values().map(|plugin| (&plugin.name, &plugin.sha256))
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
        let limits = settings.limits()?;
        let log = if has_secrets { plugin.log.hiding_lines() } else { plugin.log.clone() };
        let isolation = settings.isolation.unwrap_or(Isolation::Process);
        let (instance, known) = plugin.first_instance(limits, isolation, &log)?;
        let error = match (&settings.transform, &known[..]) {
            (Some(name), _) | (None, [name]) if known.contains(name) => {
                let opened =
                    Transform::open(plugin.clone(), name, settings, limits, isolation, log, instance);
                return opened.map_err(|fault| {
                    plugin.error(&settings.without_config_values(fault.to_string())).under("config")
                });
            }
            (Some(name), _) => SettingsError::new(format!("{} has no transform `{name}`", plugin.name))
                .help(suggest(name, known.iter().map(String::as_str))),
            (None, _) => {
                SettingsError::new(format!("{} has several transforms, so one must be named", plugin.name))
                    .help(suggest("", known.iter().map(String::as_str)))
            }
        };
        Err(error.under("transform"))
    }

    /// Loads a plugin and describes it. A native one runs in a worker process for this.
    pub fn inspect(&mut self, settings: &PluginSettings) -> Result<Description, SettingsError> {
        let plugin = self.load(settings)?;
        let (_, transforms) = plugin.first_instance(settings.limits()?, Isolation::Process, &plugin.log)?;
        let (kind, imports) = match &plugin.code {
            Code::Wasm(compiled) => (Kind::Wasm, compiled.imports()),
            Code::Native(_) => (Kind::Native, Vec::new()),
        };
        let file = plugin.name.clone();
        let sha256 = plugin.sha256.clone();
        Ok(Description { file, kind, bytes: plugin.size, sha256, contract: CONTRACT, transforms, imports })
    }

    /// Keeps the modules that had to be compiled, for the next start. A failure costs only time.
    pub fn fill_cache(&self) {
        for plugin in self.loaded.values() {
            if let (Code::Wasm(compiled), Some(cache)) = (&plugin.code, &self.cache)
                && let Err(error) = compiled.save(cache, &plugin.name, &plugin.sha256)
            {
                tracing::warn!(
                    "cannot cache the compiled code of {} in {}: {error}",
                    plugin.name,
                    cache.display()
                );
            }
        }
    }

    fn load(&mut self, settings: &PluginSettings) -> Result<Arc<Plugin>, SettingsError> {
        let name = settings.plugin.as_ref().ok_or_else(|| SettingsError::new("`plugin` is missing"))?;
        let plugin = match self.loaded.get(name) {
            Some(plugin) => plugin.clone(),
            None => Arc::new(self.read(name, settings)?),
        };
        check_pin(name, &plugin.sha256, settings)?;
        if matches!(plugin.code, Code::Wasm(_)) && settings.isolation.is_some() {
            return Err(SettingsError::new(
                "this is for native libraries; a WASM module is always sandboxed",
            )
            .under("isolation"));
        }
        self.loaded.insert(name.clone(), plugin.clone());
        Ok(plugin)
    }

    fn read(&self, name: &str, settings: &PluginSettings) -> Result<Plugin, SettingsError> {
        let path = self.folder.join(name);
        let unusable = |cause: &dyn std::fmt::Display| {
            SettingsError::new(format!("cannot load {}: {cause}", path.display())).under("plugin")
        };
        let bytes = std::fs::read(&path)
            .map_err(|error| unusable(&error).help("`plugin` is a path inside the staging folder"))?;
        let size = bytes.len();
        let sha256: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        check_pin(name, &sha256, settings)?;
        let code = match bytes.first_chunk() {
            Some(b"\0asm") => Code::Wasm(
                wasm::Compiled::load(&bytes, self.cache.as_deref(), name, &sha256)
                    .map_err(|fault| unusable(&fault))?,
            ),
            // A name that ends in `.wasm` tells a reader of the configuration that the code is sandboxed.
            Some(b"\x7fELF") if name.to_lowercase().ends_with(".wasm") => {
                return Err(unusable(&"it is a native library, named as a WASM module"));
            }
            Some(b"\x7fELF") => Code::Native(bytes),
            _ => return Err(unusable(&"it is neither a WASM module nor a Linux library")),
        };
        Ok(Plugin { name: name.into(), sha256, size, code, log: Log::new(name) })
    }
}

fn check_pin(name: &str, sha256: &str, settings: &PluginSettings) -> Result<(), SettingsError> {
    match &settings.sha256 {
        Some(pinned) if !pinned.trim().eq_ignore_ascii_case(sha256) => {
            Err(SettingsError::new(format!("{name} is not the pinned file: its SHA-256 is {sha256}"))
                .under("sha256"))
        }
        _ => Ok(()),
    }
}

impl Plugin {
    pub(crate) fn instance(
        &self,
        limits: Limits,
        isolation: Isolation,
        log: &Log,
    ) -> Result<Box<dyn Instance>, Fault> {
        Ok(match (&self.code, isolation) {
            (Code::Wasm(compiled), _) => compiled.instantiate(limits, log)?,
            (Code::Native(bytes), Isolation::Process) => {
                Box::new(native::Isolated::start(bytes, limits, log)?)
            }
            (Code::Native(bytes), Isolation::None) => {
                Box::new(native::Library::load(bytes, limits.max_output)?)
            }
        })
    }

    /// An instance, and the names of its transforms.
    fn first_instance(
        &self,
        limits: Limits,
        isolation: Isolation,
        log: &Log,
    ) -> Result<(Box<dyn Instance>, Vec<String>), SettingsError> {
        let started = self.instance(limits, isolation, log).and_then(|mut instance| {
            let known = call_once(&mut *instance, &request::describe(), &self.log)?;
            Ok((instance, known.iter().map(|name| name.replace(char::is_control, " ")).collect()))
        });
        started.map_err(|fault| self.error(&fault).under("plugin"))
    }

    fn error(&self, fault: &dyn std::fmt::Display) -> SettingsError {
        SettingsError::new(format!("{}: {fault}", self.name))
    }
}
