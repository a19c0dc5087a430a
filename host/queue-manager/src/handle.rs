//! One listener's handle on the queue manager, which is how connectors reach it.

use std::sync::Arc;

use towline_connector::queues::{
    self, ChannelHost, NoTurn, Obstacle, Put, QueueCall, Reply, Sender, SenderTurn, SendingEnd,
};
use towline_connector::{Accepted, Record, Rejection, async_trait};
use towline_pipeline::ListenerIntake;

use crate::manager::QueueManager;
use crate::writing::PutTarget;

/// Serves one listener, and counts what that listener puts.
pub(crate) struct ListenerHandle {
    pub manager: Arc<QueueManager>,
    pub intake: Arc<ListenerIntake>,
}

impl QueueManager {
    /// The queue manager as the listener that has this intake sees it.
    pub fn for_listener(self: &Arc<Self>, intake: Arc<ListenerIntake>) -> Arc<dyn queues::QueueManager> {
        Arc::new(ListenerHandle { manager: self.clone(), intake })
    }
}

#[async_trait]
impl queues::QueueManager for ListenerHandle {
    async fn put(&self, queue: &str, put: Put, record: Record) -> Result<Accepted, Rejection> {
        let prepare = |body| self.manager.prepare_put(queue, put, body);
        let accepted = self.manager.pipeline.admit_put(queue, record, prepare).await?;
        if !accepted.duplicate {
            self.intake.state.count_accepted(accepted.accepted);
        }
        Ok(accepted)
    }

    async fn call(&self, queue: &str, call: QueueCall) -> Result<Reply, Rejection> {
        self.manager.call(queue, call, None).await
    }

    fn channel_host(self: Arc<Self>) -> Option<Arc<dyn ChannelHost>> {
        Some(self)
    }
}

#[async_trait]
impl ChannelHost for ListenerHandle {
    fn node_name(&self) -> &str {
        &self.manager.node_name
    }

    fn store_id(&self) -> u128 {
        self.manager.pipeline.store().id()
    }

    fn check_queue(&self, queue: &str) -> Result<(), Obstacle> {
        PutTarget::for_peer(&self.manager.directory.get(), queue).map(drop)
    }

    async fn take_turn(&self, sender: Sender) -> Result<Box<dyn SenderTurn>, NoTurn> {
        self.manager.senders.take_turn(sender, self.intake.state.clone()).await
    }

    fn is_stopped(&self, channel: &str) -> bool {
        self.manager.senders.is_stopped(channel)
    }

    fn is_receiving(&self, channel: &str, node: &str) -> bool {
        self.manager.senders.is_connected(channel, node)
    }

    fn sending_end(&self, channel: &str) -> Option<SendingEnd> {
        let directory = self.manager.directory.get();
        let route = directory.channel_route(channel)?;
        let is_stopped = route.transport.status().borrow().stop_requested;
        Some(SendingEnd { destination: route.destination.clone(), is_stopped })
    }

    fn wake_sending_end(&self, channel: &str) {
        if let Some(route) = self.manager.directory.get().channel_route(channel) {
            route.transport.request();
        }
    }
}
