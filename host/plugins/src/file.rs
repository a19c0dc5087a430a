//! A plugin's file: its kind, its hash and its pin.

use std::path::Path;

use serde::Serialize;
use sha2::{Digest, Sha256};
use towline_settings::SettingsError;

/// The kinds of plugin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A sandboxed module.
    Wasm,
    /// A dynamic library.
    Native,
    /// A script for the embedded engine.
    JavaScript,
    /// A script for the machine's Python.
    Python,
}

impl Kind {
    /// The kind that a file's name stands for, if its ending is one of a plugin's.
    pub fn of_name(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1.to_lowercase().as_str() {
            "wasm" => Some(Self::Wasm),
            "so" => Some(Self::Native),
            "js" | "mjs" => Some(Self::JavaScript),
            "py" => Some(Self::Python),
            _ => None,
        }
    }

    /// Whether it runs from its source.
    pub fn is_script(self) -> bool {
        matches!(self, Self::JavaScript | Self::Python)
    }
}

/// A plugin as it was read. The bytes that were hashed are the bytes that run, whatever becomes of the file.
pub struct PluginFile {
    /// Its name in the configuration.
    pub name: String,
    /// Its kind.
    pub kind: Kind,
    /// Its hash, in hex.
    pub sha256: String,
    pub(crate) bytes: Vec<u8>,
}

impl PluginFile {
    /// Reads the file of this name in `folder`.
    pub fn read(folder: &Path, name: &str) -> Result<Self, SettingsError> {
        let path = folder.join(name);
        let bytes = std::fs::read(&path)
            .map_err(|error| unusable(&path, error).help("`plugin` is a path inside the staging folder"))?;
        let kind = match (bytes.first_chunk(), Kind::of_name(name)) {
            (Some(b"\0asm"), _) => Kind::Wasm,
            // Such a name tells a reader of the configuration that the code cannot reach files or the network.
            (Some(b"\x7fELF"), Some(Kind::Wasm)) => {
                return Err(unusable(&path, "it is a native library, named as a WASM module"));
            }
            (Some(b"\x7fELF"), Some(Kind::JavaScript | Kind::Python)) => {
                return Err(unusable(&path, "it is a native library, named as a script"));
            }
            (Some(b"\x7fELF"), _) => Kind::Native,
            (_, Some(kind)) if kind.is_script() => kind,
            _ => {
                let problem = "it is neither a WASM module, a Linux library, nor named `.js` or `.py`";
                return Err(unusable(&path, problem));
            }
        };
        let sha256 = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { name: name.into(), kind, sha256, bytes })
    }

    /// Refuses the file unless it has the pinned hash, or none is pinned.
    pub fn check_pin(&self, pinned: Option<&str>) -> Result<(), SettingsError> {
        let Self { name, sha256, .. } = self;
        if pinned.is_none_or(|pinned| pinned.trim().eq_ignore_ascii_case(sha256)) {
            return Ok(());
        }
        Err(SettingsError::new(format!("{name} is not the pinned file: its SHA-256 is {sha256}"))
            .under("sha256"))
    }

    /// Refuses the setting `python` for a plugin in another language.
    pub fn check_python(&self, python: Option<&Path>) -> Result<(), SettingsError> {
        if python.is_some() && self.kind != Kind::Python {
            return Err(SettingsError::new(format!("{} is not a Python script", self.name)).under("python"));
        }
        Ok(())
    }
}

pub(crate) fn unusable(path: &Path, cause: impl std::fmt::Display) -> SettingsError {
    SettingsError::new(format!("cannot load {}: {cause}", path.display())).under("plugin")
}
