//! Writes a backup.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use tar::{Builder, Header};
use towline_store::SnapshotFile;

use crate::{FORMAT_VERSION, MANIFEST, Manifest, QUEUE_FOLDER};

/// A higher level would keep a snapshot's files from being reused for longer.
const LEVEL: i32 = 1;
/// A log is compressed from the second of these folders into the third, so this order misses none.
const LOG_FOLDERS: [&str; 3] = ["logs", "logs/mapping", "logs/history"];

/// What is to be in a backup.
pub struct Contents<'a> {
    /// The node's name.
    pub node: &'a str,
    /// Its data directory.
    pub data_dir: &'a Path,
    /// The files of a snapshot of its store, which must last until the backup is written.
    pub queue_files: &'a [SnapshotFile],
    /// Whether its logs are wanted too.
    pub with_logs: bool,
}

/// How much has gone into a backup, before compression.
#[derive(Debug, Default, Serialize)]
pub struct Totals {
    /// How many files.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
}

struct Backup<'a, W: Write> {
    archive: Builder<W>,
    data_dir: &'a Path,
    totals: Totals,
}

/// Writes a backup to `out`.
pub fn write(contents: &Contents, out: impl Write) -> io::Result<Totals> {
    let mut compressor = zstd::Encoder::new(out, LEVEL)?;
    compressor.include_checksum(true)?;
    let mut backup =
        Backup { archive: Builder::new(compressor), data_dir: contents.data_dir, totals: Totals::default() };
    let time = Timestamp::now();
    let manifest =
        serde_json::to_vec(&Manifest { towline_backup: FORMAT_VERSION, node: contents.node.into(), time })?;
    backup.add(Path::new(MANIFEST), manifest.len() as u64, time.as_second(), &manifest[..])?;
    backup.add_folder("", |name| name.ends_with(".token"))?;
    // The logs go first, so that they have little that happened after the snapshot.
    for folder in LOG_FOLDERS.iter().filter(|_| contents.with_logs) {
        backup.add_folder(folder, |name| !name.starts_with('.'))?;
    }
    for SnapshotFile { name, length, size } in contents.queue_files {
        let path = Path::new(QUEUE_FOLDER).join(name);
        let file = File::open(contents.data_dir.join(&path)).map_err(|error| about(&path, &error))?;
        if file.metadata()?.len() < *length {
            return Err(about(&path, &io::Error::other("it has been cut short")));
        }
        backup.add(&path, *size, time.as_second(), file.take(*length))?;
    }
    backup.archive.into_inner()?.finish()?.flush()?;
    Ok(backup.totals)
}

impl<W: Write> Backup<'_, W> {
    /// Adds the wanted files that lie directly in a folder, as far as each reaches now.
    fn add_folder(&mut self, folder: &str, is_wanted: fn(&str) -> bool) -> io::Result<()> {
        let entries = match fs::read_dir(self.data_dir.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        for entry in entries.iter().filter(|entry| is_wanted(&entry.file_name().to_string_lossy())) {
            let path = Path::new(folder).join(entry.file_name());
            let file = match File::open(entry.path()) {
                // The node has deleted or compressed the file since the listing.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file.map_err(|error| about(&path, &error))?,
            };
            let metadata = file.metadata()?;
            if metadata.is_file() {
                self.add(&path, metadata.len(), metadata.mtime(), file)?;
            }
        }
        Ok(())
    }

    /// Adds a member of `size` bytes, with zeros for any that `content` lacks.
    fn add(&mut self, path: &Path, size: u64, modified: i64, content: impl Read) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(modified.try_into().unwrap_or(0));
        self.totals.files += 1;
        self.totals.bytes += size;
        self.archive.append_data(&mut header, path, content.chain(io::repeat(0)).take(size))
    }
}

fn about(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
