//! A log that moves to `NAME.1`, `NAME.2` and so on as it fills.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rolling_file::{BasicRollingFileAppender, RollingConditionBasic};

use super::Inventory;

/// A log file and its rolled predecessors.
pub(super) struct RollingFile {
    /// The path of the newest file.
    pub path: PathBuf,
    /// The size in bytes at which the file rolls over.
    pub size: u64,
    /// How many rolled files are kept.
    pub rolled_files: usize,
    /// The inventory that the files are listed in.
    pub inventory: Arc<Inventory>,
}

impl RollingFile {
    /// The paths that a log can have, oldest first.
    pub fn paths(path: &Path, rolled_files: usize) -> impl Iterator<Item = PathBuf> {
        let rolled = (1..=rolled_files).rev().map(|number| path.with_added_extension(number.to_string()));
        rolled.chain([path.into()])
    }

    /// Appends whole lines. The file is opened anew each time, so that no line goes to one that has been removed.
    pub fn append(&self, lines: &[u8]) -> io::Result<()> {
        self.inventory.verify(&self.path);
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file =
            BasicRollingFileAppender::new(&self.path, RollingConditionBasic::new(), self.rolled_files)?;
        if self.path.metadata()?.len() >= self.size {
            for path in Self::paths(&self.path, self.rolled_files) {
                self.inventory.forget(&path);
            }
            file.rollover()?;
            for path in Self::paths(&self.path, self.rolled_files) {
                self.note_length(&path);
            }
        }
        file.write_all(lines)?;
        file.flush()?;
        self.note_length(&self.path);
        Ok(())
    }

    fn note_length(&self, path: &Path) {
        if let Ok(found) = path.metadata() {
            self.inventory.expect(path, found.len());
        }
    }
}
