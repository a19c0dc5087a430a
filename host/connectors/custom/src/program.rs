//! A connector's plugin with its settings, from which worker processes are started.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indexmap::IndexMap;
use towline_connector::{Code, NodeFolders};
use towline_plugin::wire::{kind, put};
use towline_plugins::{Exports, Kind, Launch, Log, PluginFile};
use towline_settings::{FilePath, Megabytes, Secret, SettingsError, Size};
use towline_worker::{Printed, Worker};
use xxhash_rust::xxh3::xxh3_64;

use crate::secrets::Secrets;

const USUAL_MAX_MEMORY: u64 = 1_000_000_000;
const MAX_DESCRIPTION_BYTES: usize = 1 << 20;

pub(crate) type Config = serde_json::Map<String, serde_json::Value>;

/// Defines a connector's settings: those of its plugin, and then any of its own. `#[serde(flatten)]` would let a misspelt
/// key pass.
macro_rules! settings_with_plugin {
    ($(#[$about:meta])* struct $name:ident { $($own:tt)* }) => {
        $(#[$about])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            /// A Python script or a native library in the staging folder.
            plugin: String,
            /// Settings for the plugin, in whatever form it expects.
            config: Option<$crate::program::Config>,
            /// The file's SHA-256, to refuse any other.
            sha256: Option<String>,
            /// For a Python script: an interpreter's path, or a virtual environment's folder. Without this, `python3` on the path.
            python: Option<towline_settings::FilePath>,
            /// Environment variables that its libraries need, such as `ORACLE_HOME`. It gets few of the node's own.
            env: Option<indexmap::IndexMap<String, towline_settings::Secret>>,
            /// How much memory each of its processes may have. Without this, 1GB.
            max_memory: Option<towline_settings::Megabytes>,
            $($own)*
        }

        impl $name {
            fn plugin_settings(&self) -> $crate::program::PluginSettings<'_> {
                $crate::program::PluginSettings {
                    plugin: &self.plugin,
                    config: self.config.as_ref(),
                    sha256: self.sha256.as_deref(),
                    python: self.python.as_ref(),
                    env: self.env.as_ref(),
                    max_memory: self.max_memory,
                }
            }
        }
    };
}
pub(crate) use settings_with_plugin;

/// The settings that a destination and a source share.
pub(crate) struct PluginSettings<'a> {
    pub plugin: &'a str,
    pub config: Option<&'a Config>,
    pub sha256: Option<&'a str>,
    pub python: Option<&'a FilePath>,
    pub env: Option<&'a IndexMap<String, Secret>>,
    pub max_memory: Option<Megabytes>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Destination,
    Source,
}

pub(crate) struct Program {
    pub name: String,
    pub role: Role,
    /// The config, as JSON.
    pub config: Vec<u8>,
    pub max_memory: Size,
    pub secrets: Arc<Secrets>,
    /// True once it handles events with secrets. It can print one in any form, so its own words are then not shown.
    pub handles_secrets: Arc<AtomicBool>,
    file: Result<PluginFile, SettingsError>,
    python: Option<PathBuf>,
    env: Vec<(String, String)>,
    folder: PathBuf,
    log: Log,
}

impl Program {
    pub fn new(settings: &PluginSettings, role: Role, folders: NodeFolders) -> Self {
        let python = settings.python.map(|path| path.0.clone());
        let file = PluginFile::read(folders.staging, settings.plugin).and_then(|file| {
            file.check_pin(settings.sha256)?;
            file.check_python(python.as_deref())?;
            if matches!(file.kind, Kind::Wasm | Kind::JavaScript) {
                let error =
                    SettingsError::new(format!("{} runs in a sandbox, with no files or network", file.name));
                return Err(error.help("a connector is a Python script or a native library").under("plugin"));
            }
            Ok(file)
        });
        let config = settings.config.cloned().unwrap_or_default();
        let env = settings.env.into_iter().flatten();
        let env = Vec::from_iter(env.map(|(name, value)| (name.clone(), value.reveal().to_owned())));
        Self {
            name: settings.plugin.into(),
            role,
            config: serde_json::to_vec(&config).unwrap_or_default(),
            max_memory: Size(settings.max_memory.map_or(USUAL_MAX_MEMORY, |size| size.0)),
            secrets: Arc::new(Secrets::among(&config, &env)),
            handles_secrets: Arc::default(),
            file,
            python,
            env,
            folder: folders.project.into(),
            log: Log::new(settings.plugin),
        }
    }

    /// Starts a worker with the plugin loaded, and makes sure that it has the connector. This blocks.
    pub fn start(&self) -> Result<(Worker, Exports), SettingsError> {
        let file = self.file.as_ref().map_err(Clone::clone)?;
        let unusable = |cause: &dyn std::fmt::Display| {
            SettingsError::new(format!("{}: {}", self.name, self.secrets.mask(&cause.to_string())))
                .under("plugin")
        };
        let launch = Launch {
            file,
            python: self.python.as_deref(),
            env: &self.env,
            folder: Some(&self.folder),
            max_memory: self.max_memory,
            fixed_time: None,
        };
        let mut worker = launch.start(self.printed()).map_err(|fault| unusable(&fault))?;
        let mut request = Vec::new();
        put(&mut request, kind::DESCRIBE, b"", b"");
        let reply = worker.send(&request).and_then(|()| worker.receive(MAX_DESCRIPTION_BYTES));
        let exports = Exports::read(reply.map_err(|_| unusable(&"it ended before it had said what it has"))?);
        let exports = exports.map_err(|fault| unusable(&fault))?;
        let missing = match (self.role, file.kind) {
            (Role::Destination, _) if exports.destination => return Ok((worker, exports)),
            (Role::Source, _) if exports.source => return Ok((worker, exports)),
            (Role::Destination, Kind::Python) => "it has no class `Destination` with a method `send`",
            (Role::Source, Kind::Python) => "it has no class `Source` with a method `poll`",
            (Role::Destination, _) => "it exports no destination",
            (Role::Source, _) => "it exports no source",
        };
        Err(unusable(&missing))
    }

    fn printed(&self) -> Printed {
        let logs = [self.log.clone(), self.log.hiding_lines()];
        let secrets = self.secrets.clone();
        let handles_secrets = self.handles_secrets.clone();
        Printed::new(move |line| {
            logs[usize::from(handles_secrets.load(Ordering::Relaxed))].line(&secrets.mask(line))
        })
    }
}

impl Code for Program {
    fn fingerprint(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| xxh3_64(file.sha256.as_bytes()))
    }

    fn check(&self) -> Result<(), SettingsError> {
        self.start().map(drop)
    }
}
