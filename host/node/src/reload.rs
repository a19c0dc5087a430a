//! Switches a running node over to its files as they are now.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::SettingsError;
use towline_transports::{Rejection, RejectionKind};

use crate::intake::unavailable;
use crate::plan::Plan;
use crate::services::Services;
use crate::{Config, Converters, Node, Project};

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
    /// On failure, the old configuration stays.
    pub(crate) async fn reload(self: &Arc<Self>) -> Result<Reloaded, Rejection> {
        let mut services = self.services.lock().await;
        if !self.running.load(Ordering::Relaxed) {
            return Err(unavailable("the node is not running"));
        }
        let result = self.load_and_switch(&mut services).await;
        *self.reload_error.lock() = result.as_ref().err().map(ToString::to_string);
        match &result {
            Ok(Reloaded { added, changed, removed, .. }) => {
                tracing::info!("reloaded: added {added:?}, changed {changed:?}, removed {removed:?}")
            }
            Err(error) => tracing::error!("the reload has failed, so the old configuration stays: {error}"),
        }
        result
    }

    async fn load_and_switch(self: &Arc<Self>, services: &mut Services) -> Result<Reloaded, Rejection> {
        let (node, old) = (self.clone(), self.plan());
        let loaded = tokio::task::spawn_blocking(move || node.load()).await.map_err(unavailable)?;
        let (config, converters) = loaded.map_err(|error| Rejection::new(RejectionKind::Unknown, error))?;
        if let Err(error) = self.switch(services, Arc::new(config), converters).await {
            let restored = self.switch(services, old.config.clone(), old.converters.clone()).await;
            let more = restored.err().map(|again| format!("; going back has failed too: {again}"));
            return Err(unavailable(format!("{error}{}", more.unwrap_or_default())));
        }
        let (before, after) = (parts(&old), parts(&self.plan()));
        let names = |of: &IndexMap<String, String>, is_listed: &dyn Fn(&String) -> bool| {
            of.keys().filter(|name| is_listed(name)).cloned().collect()
        };
        Ok(Reloaded {
            added: names(&after, &|name| !before.contains_key(name)),
            changed: names(&after, &|name| before.get(name).is_some_and(|was| *was != after[name])),
            removed: names(&before, &|name| !after.contains_key(name)),
            kept: self.report_kept().await,
        })
    }

    fn load(&self) -> Result<(Config, Converters), SettingsError> {
        let project = Project::open(&self.project.path)?;
        let own = |project: &Project| {
            (
                project.name.clone(),
                project.data_dir.clone(),
                project.staging_dir.clone(),
                project.disk_reserve,
            )
        };
        if own(&project) != own(&self.project) {
            return Err(project.locate(SettingsError::new("a change here needs a restart").under("node")));
        }
        let config = project.compile()?;
        self.plan().converters.reload(&project, &config).map(|converters| (config, converters))
    }

    /// Intake goes on meanwhile. A transport's successor starts once its batches in flight are answered and recorded.
    pub(crate) async fn switch(
        self: &Arc<Self>,
        services: &mut Services,
        config: Arc<Config>,
        converters: Converters,
    ) -> io::Result<()> {
        let old = self.plan();
        let stale = old.routes.values().filter(|route| !route.suits(&config));
        for finished in Vec::from_iter(stale.map(|route| route.transport.finish())) {
            finished.await;
        }
        self.note_findings();
        services.stop_for(Some(&config)).await;
        services.try_ports(&config).await?;
        _ = self.store.settle().await;
        self.replace_plan(Plan::new(config, converters, Some(&old), &self.fixtures())?);
        services.start(self).await
    }

    /// Says what is left on queues that the configuration does not name.
    pub(crate) async fn report_kept(&self) -> IndexMap<String, u64> {
        let kept = self.status().await.queues.into_iter().filter(|(_, queue)| !queue.declared);
        let kept: IndexMap<String, u64> = kept.map(|(name, queue)| (name, queue.depth)).collect();
        for (name, depth) in &kept {
            tracing::warn!("{depth} messages are kept for {name}, which the configuration no longer names");
        }
        kept
    }
}

fn parts(plan: &Plan) -> IndexMap<String, String> {
    let settings =
        plan.config.outline.parts.iter().map(|(name, fingerprint)| (name.clone(), fingerprint.to_string()));
    settings
        .chain(plan.converters.plugins.hashes().map(|(name, hash)| (format!("plugin {name}"), hash.clone())))
        .collect()
}
