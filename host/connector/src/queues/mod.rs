//! The node's queue manager, as listeners see it.

mod calls;
mod channels;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::calls::{Browse, Consumer, Ending, Format, Get, Lease, Put, QueueCall, Reply};
pub use self::channels::{
    ChannelHost, InboundBatch, NoTurn, NotCommitted, Obstacle, Sender, SenderTurn, SendingEnd,
};
use crate::{Accepted, Record, Rejection};

/// Separates a temporary queue's id from its model's name. No declared name contains it.
pub const TEMPORARY_MARK: char = '~';

/// The declared queue that a name stands for: itself, or a temporary queue's model.
pub fn definition_of(queue: &str) -> &str {
    queue.split_once(TEMPORARY_MARK).map_or(queue, |(model, _)| model)
}

/// A node's queues, as one listener reaches them.
#[async_trait]
pub trait QueueManager: Any + Send + Sync {
    /// Puts the messages in a record's body on a queue. Success means that they are synced.
    async fn put(&self, queue: &str, put: Put, record: Record) -> Result<Accepted, Rejection>;

    /// Answers an application's call on a queue.
    async fn call(&self, queue: &str, call: QueueCall) -> Result<Reply, Rejection>;

    /// A queue manager gives itself here if it can be one end of a channel.
    fn channel_host(self: Arc<Self>) -> Option<Arc<dyn ChannelHost>> {
        None
    }
}
