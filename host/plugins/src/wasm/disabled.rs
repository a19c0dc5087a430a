//! Takes the place of the `wasm` module in a build without the `wasm` feature.

use std::io;
use std::path::Path;

use crate::Fault;
use crate::instance::{Instance, Options};

/// No module can be loaded, so this type has no values.
pub(crate) enum Compiled {}

impl Compiled {
    pub fn load(_bytes: &[u8], _cache: Option<&Path>, _name: &str, _sha256: &str) -> Result<Self, Fault> {
        Err(Fault::contract(
            "it is a WASM module, and this program was built without the Cargo feature `wasm`",
        ))
    }

    pub fn save(&self, _cache: &Path, _name: &str, _sha256: &str) -> io::Result<()> {
        match *self {}
    }

    pub fn imports(&self) -> Vec<String> {
        match *self {}
    }

    pub fn instantiate(&self, _options: &Options) -> Result<Box<dyn Instance>, Fault> {
        match *self {}
    }
}
