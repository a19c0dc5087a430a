//! Compiled modules on disk. Each plugin name has one file, so old versions do not pile up. It holds a
//! checksum over the module's hash and the code, then the code.

use std::path::{Path, PathBuf};
use std::{fs, io};

use wasmtime::{Engine, Module};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

fn path(cache: &Path, name: &str) -> PathBuf {
    cache.join(format!("{:016x}.cwasm", xxh3_64(name.as_bytes())))
}

fn checksum(sha256: &str, code: &[u8]) -> [u8; 16] {
    let mut hash = Xxh3::new();
    hash.update(sha256.as_bytes());
    hash.update(code);
    hash.digest128().to_le_bytes()
}

pub(super) fn read(engine: &Engine, cache: &Path, name: &str, sha256: &str) -> Option<Module> {
    let bytes = fs::read(path(cache, name)).ok()?;
    let (_, code) = bytes.split_first_chunk().filter(|(sum, code)| **sum == checksum(sha256, code))?;
    #[expect(unsafe_code, reason = "wasmtime cannot verify machine code")]
    // SAFETY: only the node's own user can write to the data directory, and the checksum shows that these
    // are the bytes that `write` got from wasmtime. Wasmtime itself refuses those of another version or CPU.
    unsafe { Module::deserialize(engine, code) }.ok()
}

pub(super) fn write(module: &Module, cache: &Path, name: &str, sha256: &str) -> io::Result<()> {
    let code = module.serialize().map_err(io::Error::other)?;
    fs::create_dir_all(cache)?;
    fs::write(path(cache, name), [&checksum(sha256, &code), &code[..]].concat())
}
