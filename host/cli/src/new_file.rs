//! A file that gets its name only when it is whole and synced. It is readable by its owner alone.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

pub struct NewFile {
    path: PathBuf,
    folder: PathBuf,
    partial: NamedTempFile,
}

impl NewFile {
    /// Fails if there is a file of that name.
    pub fn create(path: &Path) -> Result<Self> {
        if path.exists() {
            return Err(Error::write(
                path,
                io::Error::new(io::ErrorKind::AlreadyExists, "it exists already"),
            ));
        }
        let folder = std::path::absolute(path)?.with_file_name("");
        let partial = NamedTempFile::new_in(&folder).map_err(|error| Error::write(path, error))?;
        Ok(Self { path: path.into(), folder, partial })
    }

    pub fn file(&self) -> &File {
        self.partial.as_file()
    }

    pub fn finish(self) -> Result {
        let Self { path, folder, partial } = self;
        let named = partial.as_file().sync_all().and_then(|()| Ok(partial.persist_noclobber(&path)?));
        named.and_then(|_| File::open(folder)?.sync_all()).map_err(|error| Error::write(&path, error))
    }
}
