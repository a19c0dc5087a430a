//! Switches a running node over to its files as they are now.

use std::io;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::{Rejection, RejectionKind};
use towline_pipeline::Converters;
use towline_settings::SettingsError;

use super::Node;
use crate::config::{Config, Project};
use crate::tasks::Tasks;

/// What a reload did. Parts have names such as `transport mes` or `plugin record.wasm`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    /// The parts that are new.
    pub added: Vec<String>,
    /// Those that have been switched over.
    pub changed: Vec<String>,
    /// Those that have gone.
    pub removed: Vec<String>,
    /// The depth of each queue that the configuration no longer names.
    pub kept: IndexMap<String, u64>,
}

impl Node {
    /// Reads the files again, and replaces the parts that have changed. On failure, the old configuration stays.
    pub async fn reload(self: &Arc<Self>) -> Result<Reloaded, Rejection> {
        let mut tasks = self.tasks.lock().await;
        if !self.monitor.is_running() {
            return Err(Rejection::unavailable("the node is not running"));
        }
        towline_net::forget_system_authorities();
        let result = self.load_and_switch(&mut tasks).await;
        self.monitor.set_reload_error(result.as_ref().err().map(ToString::to_string));
        match &result {
            Ok(Reloaded { added, changed, removed, .. }) => {
                tracing::info!("reloaded: added {added:?}, changed {changed:?}, removed {removed:?}")
            }
            Err(error) => tracing::error!("the reload has failed, so the old configuration stays: {error}"),
        }
        result
    }

    async fn load_and_switch(self: &Arc<Self>, tasks: &mut Tasks) -> Result<Reloaded, Rejection> {
        let old_config = self.config();
        let old_converters = self.pipeline().routing().converters.clone();
        let before = self.versions();
        let node = self.clone();
        let loaded =
            tokio::task::spawn_blocking(move || node.load()).await.map_err(Rejection::unavailable)?;
        let (config, converters) = loaded.map_err(|error| Rejection::new(RejectionKind::Unknown, error))?;
        if let Err(error) = self.switch(tasks, Arc::new(config), converters).await {
            let restored = self.switch(tasks, old_config, old_converters).await;
            let more = restored.err().map(|again| format!("; going back has failed too: {again}"));
            return Err(Rejection::unavailable(format!("{error}{}", more.unwrap_or_default())));
        }
        let after = self.versions();
        let mut reloaded = Reloaded { kept: self.report_kept_queues().await, ..Reloaded::default() };
        for (name, version) in &after {
            match before.get(name) {
                None => reloaded.added.push(name.clone()),
                Some(old) if old != version => reloaded.changed.push(name.clone()),
                Some(_) => {}
            }
        }
        reloaded.removed.extend(before.into_keys().filter(|name| !after.contains_key(name)));
        Ok(reloaded)
    }

    fn load(&self) -> Result<(Config, Converters), SettingsError> {
        let project = self.project.reopen()?;
        let node_section = |project: &Project| {
            (
                project.name.clone(),
                project.data_dir.clone(),
                project.staging_dir.clone(),
                project.disk_reserve,
            )
        };
        if node_section(&project) != node_section(&self.project) {
            return Err(project.locate(SettingsError::new("a change here needs a restart").under("node")));
        }
        let config = project.compile()?;
        project.check_code(&config)?;
        let converters = self.pipeline().routing().converters.reload(&config.converters, &config.transports);
        Ok((config, converters.map_err(|error| project.locate(error))?))
    }

    /// Replaces whatever has changed or crashed, while intake goes on. A transport's successor starts only once the
    /// batches in flight are answered and recorded.
    pub(super) async fn switch(
        self: &Arc<Self>,
        tasks: &mut Tasks,
        config: Arc<Config>,
        converters: Converters,
    ) -> io::Result<()> {
        let routing = self.pipeline().routing();
        let stale = routing.routes.values().filter(|route| !route.suits(config.transports.get(&route.name)));
        for finished in Vec::from_iter(stale.map(|route| route.transport.finish())) {
            finished.await;
        }
        self.parts.note_incidents();
        tasks.stop_changed(|name| config.fingerprints.get(name)).await;
        // A port that is taken is found before anything has been switched over.
        for (name, listener) in &config.listeners {
            let part = format!("listener {name}");
            if !tasks.has(&part) {
                listener
                    .listener
                    .check_ports()
                    .await
                    .map_err(|error| io::Error::other(format!("{part}: {error}")))?;
            }
        }
        _ = self.parts.store.settle().await;
        self.parts.configure(config, converters, Some(&self.config()))?;
        self.start_missing(tasks).await
    }

    /// Warns of the messages on queues that the configuration does not name, and gives each such queue's depth.
    pub(super) async fn report_kept_queues(&self) -> IndexMap<String, u64> {
        let kept = self.monitor.status().await.queues.into_iter().filter(|(_, queue)| !queue.declared);
        let kept: IndexMap<String, u64> = kept.map(|(name, queue)| (name, queue.depth)).collect();
        for (name, depth) in &kept {
            tracing::warn!("{depth} messages are kept for {name}, which the configuration no longer names");
        }
        kept
    }

    /// The fingerprint of each part of the configuration, and the hash of each plugin.
    fn versions(&self) -> IndexMap<String, String> {
        let config = self.config();
        let routing = self.pipeline().routing();
        let settings = config
            .fingerprints
            .parts
            .iter()
            .map(|(name, fingerprint)| (name.clone(), fingerprint.to_string()));
        let plugins = routing
            .converters
            .plugins()
            .hashes()
            .map(|(name, hash)| (format!("plugin {name}"), hash.clone()));
        settings.chain(plugins).collect()
    }
}
