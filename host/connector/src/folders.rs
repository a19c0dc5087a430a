//! Where a node's own files are.

use std::path::Path;

/// The folders in which a connector may need to find files.
#[derive(Debug, Clone, Copy)]
pub struct NodeFolders<'a> {
    /// The folder of the main configuration file.
    pub project: &'a Path,
    /// The staging folder, which has the plugins.
    pub staging: &'a Path,
    /// The data directory. A connector can keep files there, in a folder of its own name.
    pub data: &'a Path,
}
