//! Finds and merges the files of a configuration.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use towline_settings::{SettingsError, Tree};

/// The files that have been read.
#[derive(Default)]
pub(super) struct Files {
    seen: HashSet<PathBuf>,
    /// Why some files were left out: their names need a variable that this process lacks.
    pub unresolved: Option<SettingsError>,
}

impl Files {
    /// Reads a file with those that it includes, and lays its overrides over them.
    pub fn load(&mut self, path: &Path) -> Result<Tree, SettingsError> {
        let mut tree = Tree::load(path)?;
        self.seen.extend(path.canonicalize());
        let included = self.take_list(&mut tree, "include", path)?;
        let overrides = self.take_list(&mut tree, "override", path)?;
        for file in included {
            // A wildcard may well match the file that holds it, or one of its overrides.
            if !self.has_seen(&file) && !overrides.iter().any(|other| is_same_file(other, &file)) {
                tree.include(self.load(&file)?)?;
            }
        }
        for file in overrides {
            if !self.has_seen(&file) {
                tree.override_with(self.load(&file)?, is_choice)?;
            }
        }
        Ok(tree)
    }

    fn has_seen(&self, file: &Path) -> bool {
        file.canonicalize().is_ok_and(|file| self.seen.contains(&file))
    }

    /// Takes a list of patterns out of the tree of the file at `path`, and gives the files that they match.
    fn take_list(&mut self, tree: &mut Tree, key: &str, path: &Path) -> Result<Vec<PathBuf>, SettingsError> {
        let patterns: Vec<String> = match tree.read_at(key) {
            Err(error) if error.is_unresolved() => {
                self.unresolved.get_or_insert(error);
                Vec::new()
            }
            patterns => patterns?.unwrap_or_default(),
        };
        let mut files = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            let found = find(path.parent().unwrap_or(Path::new("")), pattern);
            files.extend(found.map_err(|error| tree.locate(error.under(index.to_string()).under(key)))?);
        }
        tree.take(key);
        Ok(files)
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Whether the mapping at these keys chooses one of several kinds, as `to` does.
fn is_choice(keys: &[&str]) -> bool {
    matches!(
        keys,
        ["transports", _, "to"]
            | ["listeners", _, "from"]
            | ["maps", _, "payload"]
            | ["queues", _]
            | ["transports" | "listeners", _, "to" | "from", _, "auth"]
    )
}

fn find(directory: &Path, pattern: &str) -> Result<Vec<PathBuf>, SettingsError> {
    let plain = directory.join(pattern);
    if plain.is_file() {
        return Ok(vec![plain]);
    } else if !pattern.contains(['*', '?', '[']) {
        return Err(SettingsError::new(format!("there is no file {}", plain.display())));
    }
    let pattern = Path::new(&glob::Pattern::escape(&directory.to_string_lossy())).join(pattern);
    // Editors and macOS leave hidden files with the same ending.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options).map_err(SettingsError::new)?;
    matches.map(|found| found.map_err(SettingsError::new)).collect()
}
