//! Where a mapping log's files are, and what they are called.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::history::Archive;
use crate::{FORMAT_VERSION, HEADER_START, logs};

/// The folders of a node's mapping logs.
#[derive(Clone)]
pub struct Folders {
    pub(crate) data: PathBuf,
    pub(crate) live: PathBuf,
    pub(crate) history: PathBuf,
    pub(crate) staging: PathBuf,
    pub(crate) indexes: PathBuf,
}

/// How a log's file is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    Compressed,
}

/// A log's file that is open for reading.
pub(crate) enum Opened {
    Plain(File),
    Compressed(Archive),
}

impl Folders {
    /// The folders under a data directory, and the one to which rolled logs are copied.
    pub fn new(data_dir: &Path, staging_dir: &Path) -> Self {
        let logs = logs::folder(data_dir);
        Self {
            data: data_dir.into(),
            live: logs.join("mapping"),
            history: logs.join("history"),
            staging: staging_dir.into(),
            indexes: logs.join("index"),
        }
    }

    /// The name and serial of each file in any form, in order. A file is listed even if it is compressed meanwhile.
    pub(crate) fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut names = list(&self.live, Form::Plain)?;
        names.extend(list(&self.history, Form::Compressed)?);
        names.extend(list(&self.staging, Form::Plain)?);
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Opens a log's file, or else its archive, or else its copy in staging. Gives `None` if all have gone.
    pub(crate) fn open(&self, transport: &str, serial: u64) -> io::Result<Option<Opened>> {
        let places =
            [(&self.live, Form::Plain), (&self.history, Form::Compressed), (&self.staging, Form::Plain)];
        for (folder, form) in places {
            let name = form.name(transport, serial);
            let opened = match (File::open(folder.join(&name)), form) {
                (Err(error), _) if error.kind() == io::ErrorKind::NotFound => continue,
                (file, Form::Plain) => file.map(Opened::Plain),
                (file, Form::Compressed) => file.and_then(Archive::open).map(Opened::Compressed),
            };
            return opened.map(Some).map_err(|error| unreadable(&name, &error));
        }
        Ok(None)
    }

    /// Reads a part of a log's file. It is empty if the file has gone.
    pub(crate) fn read(&self, transport: &str, serial: u64, span: &Range<u64>) -> io::Result<Vec<u8>> {
        match self.open(transport, serial)? {
            None => Ok(Vec::new()),
            Some(Opened::Plain(mut file)) => {
                let mut bytes = Vec::with_capacity((span.end - span.start) as usize);
                file.seek(SeekFrom::Start(span.start))?;
                file.take(span.end - span.start).read_to_end(&mut bytes).map(|_| bytes)
            }
            Some(Opened::Compressed(archive)) => archive
                .read(span)
                .map_err(|error| unreadable(&Form::Compressed.name(transport, serial), &error)),
        }
    }
}

fn unreadable(name: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {name}: {error}"))
}

impl Form {
    fn extension(self) -> &'static str {
        match self {
            Self::Plain => ".log",
            Self::Compressed => ".log.zst",
        }
    }

    pub fn name(self, transport: &str, serial: u64) -> String {
        format!("{transport}_{serial:06}{}", self.extension())
    }
}

/// A log file, or its copy.
#[derive(Clone)]
pub(crate) struct LogFile {
    pub transport: String,
    pub serial: u64,
    pub form: Form,
    pub path: PathBuf,
    pub metadata: fs::Metadata,
}

/// The files in `directory` of the wanted transports, in order.
pub(crate) fn describe(
    directory: &Path,
    form: Form,
    is_wanted: impl Fn(&str) -> bool,
) -> io::Result<Vec<LogFile>> {
    let wanted = list(directory, form)?.into_iter().filter(|(transport, _)| is_wanted(transport));
    let described = wanted.filter_map(|(transport, serial)| {
        let path = directory.join(form.name(&transport, serial));
        Some(LogFile { metadata: path.metadata().ok()?, transport, serial, form, path })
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

/// The transport and serial of every log file in `directory`, in order.
pub(crate) fn list(directory: &Path, form: Form) -> io::Result<Vec<(String, u64)>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let parse = |entry: &fs::DirEntry| {
        let file = entry.file_name().into_string().ok()?;
        let (transport, serial) = file.strip_suffix(form.extension())?.rsplit_once('_')?;
        let serial = serial.parse().ok()?;
        (form.name(transport, serial) == file).then(|| (transport.to_owned(), serial))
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
