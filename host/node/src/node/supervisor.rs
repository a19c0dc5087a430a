//! Restarts a listener, a trigger or a transport that has crashed, and ends a node that has lost a part it cannot do without.

use std::sync::Arc;
use std::time::Duration;

use towline_pipeline::IncidentKind;

use super::Node;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Why a node cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    /// A part that only a new process can replace has ended.
    #[error("the node's {0} has crashed; what was accepted is safe, and a restart goes on from there")]
    Crashed(&'static str),
    /// A part that crashed could not be started again.
    #[error("a part of the node has crashed, and cannot be restarted: {0}")]
    Restart(#[from] std::io::Error),
}

impl Node {
    /// Runs beside a node that serves, and ends only if that cannot go on.
    pub async fn supervise(self: &Arc<Self>) -> Fatal {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            // The check has a task of its own, so that stopping never cuts a restart off half way.
            match tokio::spawn(self.clone().restart_crashed()).await {
                Ok(Ok(())) => {}
                Ok(Err(fatal)) => return fatal,
                Err(_) => return Fatal::Crashed("supervisor"),
            }
        }
    }

    async fn restart_crashed(self: Arc<Self>) -> Result<(), Fatal> {
        // A reload ends parts on purpose.
        let Ok(mut tasks) = self.tasks.try_lock() else { return Ok(()) };
        if !self.monitor.is_running() {
            return Ok(());
        } else if self.parts.store.has_ended() {
            return Err(Fatal::Crashed("store"));
        } else if self.parts.has_lost_upkeep() || tasks.has_lost_essential() {
            return Err(Fatal::Crashed("admin socket or upkeep"));
        }
        let routing = self.pipeline().routing();
        let mut crashed = tasks.take_crashed().await;
        let ended = routing.routes.iter().filter(|(_, route)| route.transport.has_ended());
        crashed.extend(ended.map(|(name, _)| format!("transport {name}")));
        if crashed.is_empty() {
            return Ok(());
        }
        let detail = format!("{} has crashed, and has been restarted", crashed.join(", "));
        tracing::error!("{detail}");
        self.pipeline().incidents().note(IncidentKind::Crash, &self.project.name, &detail);
        Ok(self.switch(&mut tasks, self.config(), routing.converters.clone()).await?)
    }
}
