//! WASM modules, on wasmtime.

mod cache;
mod clock;
mod instance;
mod stack;
mod wasi;

use std::io;
use std::path::Path;
use std::sync::LazyLock;

use wasmtime::{Config, Engine, InstancePre, Module};

use self::instance::{Guest, WasmInstance};
use crate::Fault;
use crate::instance::{Instance, Options};

static ENGINE: LazyLock<wasmtime::Result<Engine>> =
    LazyLock::new(|| Engine::new(Config::new().epoch_interruption(true)));

/// A module, compiled and linked.
pub(crate) struct Compiled {
    linked: InstancePre<Guest>,
    was_cached: bool,
}

impl Compiled {
    pub fn load(bytes: &[u8], cache: Option<&Path>, name: &str, sha256: &str) -> Result<Self, Fault> {
        let engine = ENGINE.as_ref().map_err(|error| Fault::unavailable(format!("{error:#}")))?;
        let cached = cache.and_then(|cache| cache::read(engine, cache, name, sha256));
        let was_cached = cached.is_some();
        let module = cached.map_or_else(|| Module::from_binary(engine, bytes), Ok);
        let module =
            module.map_err(|error| Fault::contract(format!("it is not a usable core module: {error:#}")))?;
        Ok(Self { linked: wasi::link(&module)?, was_cached })
    }

    pub fn save(&self, cache: &Path, name: &str, sha256: &str) -> io::Result<()> {
        if self.was_cached { Ok(()) } else { cache::write(self.linked.module(), cache, name, sha256) }
    }

    pub fn imports(&self) -> Vec<String> {
        let mut names: Vec<String> =
            self.linked.module().imports().map(|import| import.name().to_owned()).collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn instantiate(&self, options: &Options) -> Result<Box<dyn Instance>, Fault> {
        Ok(Box::new(WasmInstance::new(&self.linked, options)?))
    }
}
