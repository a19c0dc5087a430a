//! Writes the files of a new project or plugin.

use std::fs;
use std::path::PathBuf;

use crate::error::{Error, Result};

/// Writes all of the files, or none if any exists.
pub fn write_files(files: &[(PathBuf, impl AsRef<[u8]>)]) -> Result {
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Error::Failed(format!("{} already exists, so nothing was written", path.display())));
    }
    for (path, content) in files {
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| fs::write(path, content)).map_err(|error| Error::write(path, error))?;
    }
    Ok(())
}
