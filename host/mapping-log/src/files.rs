//! Where a mapping log's files are, and what they are called.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::{FORMAT_VERSION, HEADER_START, logs};

/// The folders of a node's mapping logs.
#[derive(Clone)]
pub struct Folders {
    pub(crate) data: PathBuf,
    pub(crate) live: PathBuf,
    pub(crate) staging: PathBuf,
    pub(crate) indexes: PathBuf,
}

impl Folders {
    /// The folders under a data directory, and the one to which rolled logs are copied.
    pub fn new(data_dir: &Path, staging_dir: &Path) -> Self {
        let logs = logs::folder(data_dir);
        Self {
            data: data_dir.into(),
            live: logs.join("mapping"),
            staging: staging_dir.into(),
            indexes: logs.join("index"),
        }
    }

    /// Opens a log file, or else its copy in staging. Gives `None` if both have gone.
    pub(crate) fn open(&self, name: &str) -> io::Result<Option<File>> {
        match File::open(self.live.join(name)).or_else(|_| File::open(self.staging.join(name))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.live.join(name).exists() => {
                Ok(None)
            }
            opened => opened
                .map(Some)
                .map_err(|error| io::Error::new(error.kind(), format!("cannot read {name}: {error}"))),
        }
    }
}

/// A log file, or its copy.
#[derive(Clone)]
pub(crate) struct LogFile {
    pub transport: String,
    pub serial: u64,
    pub path: PathBuf,
    pub metadata: fs::Metadata,
}

/// The files in `directory` of the wanted transports, in order.
pub(crate) fn describe(directory: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<LogFile>> {
    let wanted = list(directory)?.into_iter().filter(|(transport, _)| is_wanted(transport));
    let described = wanted.filter_map(|(transport, serial)| {
        let path = directory.join(name(&transport, serial));
        Some(LogFile { metadata: path.metadata().ok()?, transport, serial, path })
    });
    Ok(described.collect())
}

/// Deletes a file, unless it has gone already.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

pub(crate) fn name(transport: &str, serial: u64) -> String {
    format!("{transport}_{serial:06}.log")
}

/// The transport and serial of every log file in `directory`, in order.
pub(crate) fn list(directory: &Path) -> io::Result<Vec<(String, u64)>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let parse = |entry: &fs::DirEntry| {
        let file = entry.file_name().into_string().ok()?;
        let (transport, serial) = file.strip_suffix(".log")?.rsplit_once('_')?;
        let serial = serial.parse().ok()?;
        (name(transport, serial) == file).then(|| (transport.to_owned(), serial))
    };
    let mut files: Vec<_> = entries.iter().filter_map(parse).collect();
    files.sort();
    Ok(files)
}

/// True if a file starts with a mapping log's header. Staging can hold other people's files, which must not be deleted.
pub(crate) fn is_mapping_log(path: &Path) -> bool {
    let mut start = [0; HEADER_START.len()];
    File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok()
        && start == HEADER_START.as_bytes()
}

/// Whether a later release has written a log.
pub(crate) fn is_newer(log: &File) -> bool {
    let mut start = [0; 300];
    let length = log.read_at(&mut start, 0).unwrap_or(0);
    let header = serde_json::Deserializer::from_slice(&start[..length])
        .into_iter::<serde_json::Value>()
        .next()
        .and_then(Result::ok);
    header.is_some_and(|header| {
        header["type"] == "log" && header["format"].as_u64() > Some(FORMAT_VERSION.into())
    })
}
