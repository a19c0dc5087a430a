//! Finds and merges the files of a configuration.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use towline_settings::{SettingsError, Tree, suggest};

use super::Entrance;
use super::maps::{MapSettings, RouterSettings};
use super::settings::NodeSettings;

/// The merged files, with only the `node` section read. That is enough to reach a running node, so
/// `status` works in a shell that lacks the secrets which the rest refers to.
#[derive(Clone)]
pub struct Project {
    pub(super) tree: Tree,
    /// The main file.
    pub path: PathBuf,
    /// The node's name.
    pub name: String,
    /// Where the node keeps its queues and logs.
    pub data_dir: PathBuf,
    /// The node's file area.
    pub staging_dir: PathBuf,
    pub(crate) disk_reserve: Option<u64>,
}

impl Project {
    /// Reads the file at `path` and those that it includes.
    pub fn open(path: &Path) -> Result<Self, SettingsError> {
        if !path.exists() {
            let error = SettingsError::new(format!("there is no {}", path.display()));
            return Err(error.help("`towline init` makes one here, and `--config` names another"));
        }
        let tree = load(path, &mut HashSet::new())?;
        let node: NodeSettings = tree.read_at("node")?.unwrap_or_default();
        let beside = |name: &str| path.with_file_name(name);
        Ok(Self {
            tree,
            path: path.to_owned(),
            name: node.name,
            disk_reserve: node.disk_reserve.map(|size| size.0),
            data_dir: node.data_dir.map_or_else(|| beside("data"), |path| path.0),
            staging_dir: node.staging_dir.map_or_else(|| beside("staging"), |path| path.0),
        })
    }

    /// The names defined in a section, such as `transports`.
    pub fn names(&self, section: &str) -> Vec<&str> {
        self.tree.get(section).map(Tree::keys).unwrap_or_default()
    }

    /// One map or router, read with no regard to the rest.
    pub(crate) fn entrance(&self, name: &str) -> Result<Entrance, SettingsError> {
        if let Some(router) = self.member::<RouterSettings>("routers", name)? {
            let find = |map: &str| self.map(map).map(|entrance| entrance.maps[0].clone());
            return router.compile(find).map_err(|error| self.locate(error.under(name).under("routers")));
        }
        self.map(name)
    }

    fn map(&self, name: &str) -> Result<Entrance, SettingsError> {
        let known = [self.names("maps"), self.names("routers")].concat();
        let unknown = || SettingsError::new(format!("there is no map `{name}`")).help(suggest(name, known));
        let settings = self.member::<MapSettings>("maps", name)?.ok_or_else(unknown)?;
        settings.compile(name, &self.name).map_err(|error| self.locate(error.under(name).under("maps")))
    }

    fn member<T: DeserializeOwned>(&self, section: &str, name: &str) -> Result<Option<T>, SettingsError> {
        self.tree
            .get(section)
            .map_or(Ok(None), |members| members.read_at(name))
            .map_err(|error| error.under(section))
    }

    /// The folder of the file that defines a map or a router.
    pub fn folder_of(&self, name: &str) -> Option<&Path> {
        ["maps", "routers"].iter().find_map(|section| self.tree.get(section)?.get(name)).map(Tree::directory)
    }

    /// Points an error at the line of its keys.
    pub(crate) fn locate(&self, error: SettingsError) -> SettingsError {
        self.tree.locate(error)
    }
}

fn load(path: &Path, seen: &mut HashSet<PathBuf>) -> Result<Tree, SettingsError> {
    let mut tree = Tree::load(path)?;
    seen.extend(path.canonicalize());
    let patterns: Vec<String> = tree.read_at("include")?.unwrap_or_default();
    let mut files = Vec::new();
    for (index, pattern) in patterns.iter().enumerate() {
        let found = find(path.parent().unwrap_or(Path::new("")), pattern);
        files.extend(found.map_err(|error| tree.locate(error.under(index.to_string()).under("include")))?);
    }
    tree.take("include");
    for file in files {
        // A wildcard may well match the file that holds it.
        if !file.canonicalize().is_ok_and(|file| seen.contains(&file)) {
            tree.include(load(&file, seen)?)?;
        }
    }
    Ok(tree)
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
