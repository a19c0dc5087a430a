//! Uses a node that is open for one command, such as `towline send`, rather than serving.

use std::io;
use std::sync::Arc;

use towline_delivery::TransportStatus;
use towline_store::Ledger;

use super::{Node, Service};
use crate::config::ListenerConfig;

impl Node {
    /// Starts one service, and nothing else.
    pub async fn start_service(self: &Arc<Self>, service: impl Service) -> io::Result<()> {
        self.launch(&service, &mut *self.tasks.lock().await).await
    }

    /// Starts some transports, and any listener by which they reach this node's own queues. Gives those that it has started.
    pub async fn deliver_for_command<'a>(&self, transports: &'a [String]) -> Vec<&'a String> {
        let mut tasks = self.tasks.lock().await;
        let routing = self.pipeline().routing();
        let own_channel = |name: &String| {
            let channel = routing.routes.get(name)?.destination.capabilities().channel.as_ref();
            channel.filter(|channel| channel.manager == self.project.name)
        };
        let is_needed = |listener: &ListenerConfig| {
            transports.iter().filter_map(own_channel).any(|channel| listener.has_channel(&channel.name))
        };
        let listening =
            self.start_listeners(&mut tasks, is_needed).await.inspect_err(|error| tracing::warn!("{error}"));
        // Whatever else has that port is not this node, so the messages for it must wait.
        let started =
            Vec::from_iter(transports.iter().filter(|name| listening.is_ok() || own_channel(name).is_none()));
        for route in started.iter().filter_map(|name| routing.routes.get(*name)) {
            route.transport.activate();
        }
        started
    }

    /// A transport's counts before this node started it.
    pub fn opening_ledger(&self, transport: &str) -> Option<Ledger> {
        self.pipeline().routing().routes.get(transport).map(|route| route.opening_ledger)
    }

    /// Waits until a transport has delivered all that it can without waiting for its destination.
    pub async fn drain(&self, transport: &str) {
        let Some(route) = self.pipeline().routing().routes.get(transport).cloned() else { return };
        let store = &self.parts.store;
        let mut status = route.transport.status();
        let mut departures = store.departures(route.queue);
        let has_work = |status: &TransportStatus| {
            status.is_flowing() && store.status(route.queue).ledger.queued > status.stranded()
        };
        while has_work(&status.borrow_and_update().clone()) {
            tokio::select! {
                changed = status.changed() => if changed.is_err() { return },
                _ = departures.changed() => {}
            }
        }
    }
}
