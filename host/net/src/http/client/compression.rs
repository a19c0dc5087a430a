//! Compressed bodies.

use std::io::{self, Read, Write};

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a request's body is compressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// It is not.
    #[default]
    None,
    /// With gzip, and `Content-Encoding` says so.
    Gzip,
}

pub(super) fn gzip(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body)?;
    encoder.finish()
}

pub(super) fn gunzip(body: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    if MultiGzDecoder::new(body).take(limit as u64 + 1).read_to_end(&mut plain)? > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(plain)
}
