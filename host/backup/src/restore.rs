//! Unpacks a backup into an empty data directory. The queues get their name last, once all of it is checked and synced.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use tar::Archive;

use crate::{FORMAT_VERSION, Manifest, QUEUE_FOLDER, RestoreError};

/// The start of the name of the folder that a backup is unpacked in.
const UNPACKING: &str = ".restoring";
const MAX_MANIFEST_BYTES: u64 = 1 << 16;

/// Restores a backup, and gives what that says of itself. After an error, the directory is as empty as it was.
pub fn restore(backup: impl Read, data_dir: &Path) -> Result<Manifest, RestoreError> {
    check_empty(data_dir)?;
    let mut archive = Archive::new(zstd::Decoder::new(backup)?);
    let mut members = archive.entries().map_err(RestoreError::Unpacking)?;
    let first = members.next().and_then(Result::ok).ok_or(RestoreError::NoBackup)?;
    let manifest: Manifest =
        serde_json::from_reader(first.take(MAX_MANIFEST_BYTES)).or(Err(RestoreError::NoBackup))?;
    if manifest.towline_backup > FORMAT_VERSION {
        return Err(RestoreError::NewerFormat);
    }
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let unpacked = tempfile::Builder::new().prefix(UNPACKING).tempdir_in(data_dir)?;
    for member in members {
        let mut member = member.map_err(RestoreError::Unpacking)?;
        // A link could lead a later member out of the directory.
        if !member.header().entry_type().is_file()
            || !member.unpack_in(unpacked.path()).map_err(RestoreError::Unpacking)?
        {
            return Err(RestoreError::NoBackup);
        }
    }
    // The checksum comes after the archive's end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(RestoreError::Unpacking)?;
    let directory = File::open(data_dir)?;
    rustix::fs::syncfs(&directory).map_err(io::Error::from)?;
    let mut names = Vec::from_iter(fs::read_dir(unpacked.path())?.flatten().map(|entry| entry.file_name()));
    names.sort_by_key(|name| name == QUEUE_FOLDER);
    // A node may have started meanwhile.
    check_empty(data_dir)?;
    for name in names {
        fs::rename(unpacked.path().join(&name), data_dir.join(&name))?;
    }
    directory.sync_all()?;
    Ok(manifest)
}

fn check_empty(data_dir: &Path) -> Result<(), RestoreError> {
    let entries = match fs::read_dir(data_dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    let owner = data_dir.metadata()?.uid();
    if owner != rustix::process::geteuid().as_raw() {
        return Err(RestoreError::OtherOwner(owner));
    }
    for entry in entries {
        let entry = entry?.file_name().to_string_lossy().into_owned();
        // A new disk has `lost+found`, and `towline check` makes `cache`.
        if !["lost+found", "cache"].contains(&&*entry) && !entry.starts_with(UNPACKING) {
            return Err(RestoreError::NotEmpty { path: data_dir.into(), entry });
        }
    }
    Ok(())
}
