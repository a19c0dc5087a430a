//! Opens a node.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use towline_mapping_log::logs::Inventory;
use towline_pipeline::Converters;
use towline_settings::SettingsError;
use towline_store::{OpenError, OsDisk};

use super::{Node, Service};
use crate::config::{Config, Project};
use crate::parts::Parts;
use crate::status::Monitor;

/// Why a node did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Its configuration is wrong.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// Its data directory could not be opened.
    #[error("cannot open the data directory {}: {source}", path.display())]
    Data {
        /// The directory.
        path: PathBuf,
        /// Why not.
        source: OpenError,
    },
    /// A socket or a thread could not be had.
    #[error(transparent)]
    System(#[from] io::Error),
}

/// A data directory that this process has to itself.
pub struct DataDir {
    path: PathBuf,
    disk: OsDisk,
    inventory: Arc<Inventory>,
}

impl DataDir {
    /// Takes the directory, making it if it is missing.
    pub fn lock(path: &Path) -> Result<Self, StartError> {
        let disk = OsDisk::open(&path.join("queue"))
            .map_err(|source| StartError::Data { path: path.into(), source })?;
        Ok(Self { path: path.into(), disk, inventory: Arc::new(Inventory::load(path)) })
    }

    /// The list of its log files.
    pub fn inventory(&self) -> &Arc<Inventory> {
        &self.inventory
    }
}

/// Collects what a node is opened with. Whatever is not given, it makes from the project.
pub struct NodeBuilder {
    project: Project,
    config: Option<Config>,
    converters: Option<Converters>,
    data: Option<DataDir>,
    services: Vec<Arc<dyn Service>>,
}

impl NodeBuilder {
    pub(super) fn new(project: Project) -> Self {
        Self { project, config: None, converters: None, data: None, services: Vec::new() }
    }

    /// Uses a configuration that is compiled already.
    #[must_use]
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Loads only these maps and routers, rather than all.
    #[must_use]
    pub fn converters(self, converters: Converters) -> Self {
        Self { converters: Some(converters), ..self }
    }

    /// Uses a data directory that is locked already.
    #[must_use]
    pub fn data_dir(self, data: DataDir) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Adds a service, which [`Node::serve`] starts.
    #[must_use]
    pub fn service(mut self, service: impl Service) -> Self {
        self.services.push(Arc::new(service));
        self
    }

    /// Opens the store. Nothing listens or connects until [`Node::serve`].
    pub fn open(self) -> Result<Arc<Node>, StartError> {
        let Self { project, config, converters, data, services } = self;
        let config = Arc::new(config.map_or_else(|| project.compile(), Ok)?);
        let converters = converters.map_or_else(|| project.converters(&config), Ok)?;
        let DataDir { path, disk, inventory } = data.map_or_else(|| DataDir::lock(&project.data_dir), Ok)?;
        let stop = watch::Sender::default();
        let parts = Parts::open(&project, config.clone(), disk, inventory, stop.subscribe());
        let parts = Arc::new(parts.map_err(|source| StartError::Data { path, source })?);
        parts.configure(config, converters, None)?;
        parts.enforce_limits();
        let monitor = Arc::new(Monitor::new(parts.clone()));
        Ok(Arc::new(Node { project, parts, monitor, services, tasks: Mutex::default(), stop }))
    }
}
