//! Where a mapping log's files are, and what they are called.

use std::io;
use std::path::{Path, PathBuf};

use crate::DataDir;

pub(super) fn directory(data_dir: &Path) -> PathBuf {
    DataDir::logs(data_dir).join("mapping")
}

pub(super) fn name(transport: &str, serial: u64) -> String {
    format!("{transport}_{serial:06}.log")
}

/// The transport and serial of every log file in `directory`, in order.
pub(super) fn list(directory: &Path) -> io::Result<Vec<(String, u64)>> {
    let entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let parse = |entry: &std::fs::DirEntry| {
        let file = entry.file_name().into_string().ok()?;
        let (transport, serial) = file.strip_suffix(".log")?.rsplit_once('_')?;
        let serial = serial.parse().ok()?;
        (name(transport, serial) == file).then(|| (transport.to_owned(), serial))
    };
    let mut files: Vec<_> = entries.iter().filter_map(parse).collect();
    files.sort();
    Ok(files)
}
