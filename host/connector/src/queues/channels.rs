//! What the listeners of a channel protocol can ask of their node.
//!
//! The node keeps a receipt for each sender, and commits it along with each of that sender's batches. That is what makes a
//! channel exactly once, whichever end is restarted.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use crate::channel::{Terms, Traffic};
use crate::{BatchStamp, Destination, Envelope};

/// A node's channel ends, as one listener reaches them.
#[async_trait]
pub trait ChannelHost: Send + Sync {
    /// The node's name, which is also its queue manager's.
    fn node_name(&self) -> &str;

    /// The random id of the node's store.
    fn store_id(&self) -> u128;

    /// Refuses a queue that could take no message, however much room it had.
    fn check_queue(&self, queue: &str) -> Result<(), Obstacle>;

    /// Waits until any earlier connection of this sender has finished its commit and gone. Without that wait, a batch
    /// could be committed after its sender was told that it had not arrived.
    async fn take_turn(&self, sender: Sender) -> Result<Box<dyn SenderTurn>, NoTurn>;

    /// True if an operator has stopped the receiving end of this channel.
    fn is_stopped(&self, channel: &str) -> bool;

    /// True if the node of this name is connected as a sender on this channel, through any listener.
    fn is_receiving(&self, channel: &str, node: &str) -> bool;

    /// The transport of this node that sends on a channel, if there is one.
    fn sending_end(&self, channel: &str) -> Option<SendingEnd>;

    /// Makes that transport connect at once, because a requester has asked for its messages.
    fn wake_sending_end(&self, channel: &str);
}

/// The transport that sends on a channel.
pub struct SendingEnd {
    /// Its destination, which the connector that made it can downcast.
    pub destination: Arc<dyn Destination>,
    /// True if an operator has stopped it.
    pub is_stopped: bool,
}

/// Another node's transport, which has connected to send to this node.
#[derive(Debug, Clone)]
pub struct Sender {
    /// The id of that node's store. With `transport`, it identifies the sender.
    pub store: u128,
    /// The transport's name.
    pub transport: String,
    /// The channel's name.
    pub channel: String,
    /// That node's name.
    pub node: String,
    /// Where it is connected from.
    pub address: String,
    /// What the two ends have agreed.
    pub terms: Terms,
}

/// One connection's sole right to commit a sender's batches. Dropping it passes that right on.
pub trait SenderTurn: Send {
    /// The stamp of the sender's last committed batch.
    fn last_stamp(&self) -> BatchStamp;

    /// Changes when a later connection of the same sender is waiting for the turn, or the channel is stopped.
    fn superseded(&self) -> watch::Receiver<()>;

    /// Shows the sender in `status` as connected, with this traffic.
    fn report(&mut self, traffic: Traffic);

    /// Starts a batch of about so many bytes.
    fn begin(&mut self, bytes: usize) -> Box<dyn InboundBatch + '_>;
}

/// A sender's messages for any of the node's queues. Dropping the batch keeps none of them.
#[async_trait]
pub trait InboundBatch: Send {
    /// Adds a message, if its queue can take it now. The message may be changed to suit that queue.
    fn add(&mut self, queue: &str, envelope: &mut Envelope) -> Result<(), Obstacle>;

    /// Adds a message for the dead-letter queue.
    fn add_dead_letter(&mut self, envelope: Envelope, origin: &str, reason: &str) -> Result<(), Obstacle>;

    /// The listener's count of this sender's failed attempts at each queue. The node keeps it from one connection to the next.
    fn failed_attempts(&mut self) -> &mut HashMap<String, u64>;

    /// Syncs the messages along with the sender's receipt. With no stamp, the receipt keeps its last one.
    async fn commit(self: Box<Self>, stamp: Option<BatchStamp>) -> Result<(), NotCommitted>;
}

/// Why a message cannot be put on a queue.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    /// The queue of this name has no room now.
    #[error("queue {0} is full")]
    Full(String),
    /// Waiting for room would not help.
    #[error("{0}")]
    Unfit(String),
}

/// Why nothing of an [`InboundBatch`] was kept.
#[derive(Debug, thiserror::Error)]
pub enum NotCommitted {
    /// The store is closed, so no later batch can be committed either.
    #[error("the node is stopping")]
    Stopping,
    /// The store could not take this batch.
    #[error(transparent)]
    Store(Box<dyn std::error::Error + Send + Sync>),
}

/// Why a sender may not commit batches.
#[derive(Debug, thiserror::Error)]
pub enum NoTurn {
    /// Its stored receipt is damaged. Taking that for none would let its last batch in twice.
    #[error("the receiver's record of this sender's last batch cannot be read: {0}")]
    UnreadableReceipt(Box<dyn std::error::Error + Send + Sync>),
    /// The channel of this name is stopped.
    #[error("an operator has stopped channel {0} at the receiver")]
    Stopped(String),
}
