//! A loaded plugin, of which instances are made.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use serde::Serialize;
use towline_plugin::wire::{CONTRACT, Items, kind};
use towline_settings::SettingsError;

use crate::instance::{Instance, Options};
use crate::process::Isolated;
use crate::{Fault, Isolation, Kind, Log, PluginFile, native, one_line, request, wasm};

/// What a plugin has in it.
#[derive(Debug, Default, Serialize)]
pub struct Exports {
    /// The names of its transforms.
    pub transforms: Vec<String>,
    /// Whether it has a destination.
    pub destination: bool,
    /// Whether it has a source.
    pub source: bool,
    /// Whether that source tells its far end what has been synced.
    #[serde(skip)]
    pub acknowledges: bool,
}

impl Exports {
    /// Reads the reply to a `describe` request.
    pub fn read(reply: &[u8]) -> Result<Self, Fault> {
        let mut exports = Self::default();
        for item in Items(reply) {
            match item.kind {
                kind::TEXT => exports.transforms.push(one_line(item.data)),
                kind::DESTINATION => exports.destination = true,
                kind::SOURCE => {
                    exports.source = true;
                    exports.acknowledges = item.data == [1];
                }
                kind::ERROR | kind::PANIC => return Err(Fault::contract(one_line(item.data))),
                _ => {}
            }
        }
        Ok(exports)
    }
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
    /// Its transforms and connectors.
    #[serde(flatten)]
    pub exports: Exports,
    /// The WASI functions that a module imports.
    pub imports: Vec<String>,
}

/// A loaded plugin.
pub struct Plugin {
    /// Its file.
    pub file: PluginFile,
    /// Its compiled code, if it is a module.
    module: Option<wasm::Compiled>,
    pub(crate) log: Log,
}

impl Plugin {
    pub(crate) fn load(file: PluginFile, cache: Option<&Path>, logs_stacks: bool) -> Result<Self, Fault> {
        let compile = || wasm::Compiled::load(&file.bytes, cache, &file.name, &file.sha256);
        let module = (file.kind == Kind::Wasm).then(compile).transpose()?;
        let log = Log::new(&file.name);
        Ok(Self { file, module, log: if logs_stacks { log.taking_stacks() } else { log } })
    }

    pub(crate) fn save_compiled(&self, cache: &Path) -> io::Result<()> {
        self.module.as_ref().map_or(Ok(()), |module| module.save(cache, &self.file.name, &self.file.sha256))
    }

    pub(crate) fn instance(&self, options: &Options) -> Result<Box<dyn Instance>, Fault> {
        Ok(match (&self.module, options.isolation) {
            (Some(module), _) => module.instantiate(options)?,
            (None, Isolation::Process) => Box::new(Isolated::start(&self.file, options)?),
            (None, Isolation::None) => {
                Box::new(native::Library::load(&self.file.bytes, options.limits.max_output)?)
            }
        })
    }

    /// An instance, and what it has in it.
    pub(crate) fn first_instance(
        &self,
        options: &Options,
    ) -> Result<(Box<dyn Instance>, Exports), SettingsError> {
        let started = self.instance(options).and_then(|mut instance| {
            let mut exports = Ok(Exports::default());
            instance.call_all(&request::describe(), &mut |reply| {
                exports = Exports::read(reply);
                ControlFlow::Continue(())
            })?;
            Ok((instance, exports?))
        });
        started.map_err(|fault| self.error(&fault).under("plugin"))
    }

    pub(crate) fn describe(&self, options: &Options) -> Result<Description, SettingsError> {
        let PluginFile { name, kind, sha256, bytes } = &self.file;
        Ok(Description {
            file: name.clone(),
            kind: *kind,
            bytes: bytes.len(),
            sha256: sha256.clone(),
            contract: CONTRACT,
            exports: self.first_instance(options)?.1,
            imports: self.module.as_ref().map(wasm::Compiled::imports).unwrap_or_default(),
        })
    }

    pub(crate) fn error(&self, fault: &dyn std::fmt::Display) -> SettingsError {
        SettingsError::new(format!("{}: {fault}", self.file.name))
    }
}
