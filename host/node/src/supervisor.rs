//! Restarts a listener, a trigger or a transport that has crashed, and ends a node that has lost a part it cannot do without.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::{IncidentKind, Node};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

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
            tokio::time::sleep(LOOK_INTERVAL).await;
            // The look has a task of its own, so that stopping never cuts a restart off half way.
            match tokio::spawn(self.clone().restart_crashed()).await {
                Ok(Ok(())) => {}
                Ok(Err(fatal)) => return fatal,
                Err(_) => return Fatal::Crashed("supervisor"),
            }
        }
    }

    async fn restart_crashed(self: Arc<Self>) -> Result<(), Fatal> {
        // A reload ends parts on purpose.
        let Ok(mut services) = self.services.try_lock() else { return Ok(()) };
        if !self.running.load(Ordering::Relaxed) {
            return Ok(());
        } else if self.store.has_ended() {
            return Err(Fatal::Crashed("store"));
        } else if self.upkeep.iter().any(|task| task.is_finished()) || services.has_lost_essential() {
            return Err(Fatal::Crashed("admin socket or upkeep"));
        }
        let plan = self.plan();
        let mut crashed = services.take_crashed().await;
        let ended = plan.routes.iter().filter(|(_, route)| route.transport.has_ended());
        crashed.extend(ended.map(|(name, _)| format!("transport {name}")));
        if crashed.is_empty() {
            return Ok(());
        }
        let detail = format!("{} has crashed, and has been restarted", crashed.join(", "));
        tracing::error!("{detail}");
        self.note_incident(IncidentKind::Crash, &self.project.name, &detail);
        Ok(self.switch(&mut services, plan.config.clone(), plan.converters.clone()).await?)
    }
}
