//! The receiving end of one channel: its settings, and its handshake with a sender that is logged in.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use towline_connector::channel::Terms;
use towline_connector::queues::{ChannelHost, NoTurn, Obstacle, Sender, SenderTurn, definition_of};
use towline_connector::{Definitions, Intake, NodeHandle, check_name, excerpt};
use towline_settings::{Count, Period, SettingsError, Size};

use super::session::Session;
use crate::protocol::terms::{self, DEFAULT_HEARTBEAT, MAX_MESSAGE_LENGTH};
use crate::protocol::{Connection, ConnectionError, Control};

/// How batches are received.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ReceiveSettings {
    /// The most messages in a batch. The lower of this and the sender's `batch.max_messages` holds.
    batch_size: NonZeroU32,
    /// An idle end sends a heartbeat this often, and gives the other up after three. The lower of the two ends' values holds.
    heartbeat: Period,
    /// The longest message, with its attributes. The lower of the two ends' values holds.
    max_message_length: Size,
    /// How many times a message for an unknown or forbidden queue is sent back to be tried again, before it is dead-lettered here.
    message_retries: Count,
    /// The same for a message whose queue is full.
    full_queue_retries: Count,
}

impl Default for ReceiveSettings {
    fn default() -> Self {
        Self {
            batch_size: const { NonZeroU32::new(50_000).unwrap() },
            heartbeat: DEFAULT_HEARTBEAT,
            max_message_length: MAX_MESSAGE_LENGTH,
            message_retries: Count(Some(3)),
            full_queue_retries: Count(None),
        }
    }
}

/// The parts of its node that a running channel listener uses.
pub(super) struct LocalNode {
    pub host: Arc<dyn ChannelHost>,
    pub intake: Arc<dyn Intake>,
    pub stop: watch::Receiver<()>,
}

impl LocalNode {
    pub fn new(node: NodeHandle) -> io::Result<Self> {
        let host =
            node.queues.channel_host().ok_or_else(|| io::Error::other("this node takes no channels"))?;
        Ok(Self { host, intake: node.intake, stop: node.stop })
    }

    /// Turns away a peer that expects to reach another queue manager.
    pub fn check_name(&self, expected: &str) -> Result<(), ConnectionError> {
        let own = self.host.node_name();
        if expected == own {
            return Ok(());
        }
        Err(ConnectionError::denied(format!(
            "this is queue manager {own}, not {}",
            excerpt(expected.as_bytes())
        )))
    }
}

/// Refuses a `queues` setting that names a queue which is not defined.
pub(super) fn check_queues(queues: &[String], defined: &Definitions) -> Result<(), SettingsError> {
    queues.iter().try_for_each(|queue| defined.check_queue(queue)).map_err(|error| error.under("queues"))
}

/// The rules by which one channel receives.
pub(super) struct Receiver {
    pub channel: String,
    /// The queues that it may write to. Without this, any.
    queues: Option<Vec<String>>,
    terms: Terms,
    settings: ReceiveSettings,
}

/// What a sender and its receiver have settled before the first batch.
pub(super) struct Agreement {
    /// Where the messages come from, as dead letters and gaps name it.
    pub origin: String,
    /// The queue for messages that name none.
    pub queue: String,
    pub terms: Terms,
}

impl Receiver {
    pub fn new(
        channel: &str,
        queues: Option<Vec<String>>,
        settings: &ReceiveSettings,
    ) -> Result<Self, SettingsError> {
        let terms = terms::offer(settings.batch_size.get(), settings.heartbeat, settings.max_message_length)
            .map_err(|error| error.under("receive"))?;
        Ok(Self { channel: channel.into(), queues, terms, settings: settings.clone() })
    }

    /// Refuses a queue that the channel may not write to.
    pub fn check_permission(&self, queue: &str) -> Result<(), Obstacle> {
        let definition = definition_of(queue);
        if self.queues.as_ref().is_none_or(|queues| queues.iter().any(|allowed| allowed == definition)) {
            return Ok(());
        }
        let queue = excerpt(queue.as_bytes());
        Err(Obstacle::Unfit(format!("channel {} may not write to queue {queue}", self.channel)))
    }

    /// How many times a message that meets this obstacle is sent back, before it is dead-lettered.
    pub fn retries(&self, queue: &str, obstacle: &Obstacle) -> Count {
        match obstacle {
            Obstacle::Full(_) => self.settings.full_queue_retries,
            // A temporary queue that has ended never comes back.
            Obstacle::Unfit(_) if definition_of(queue) != queue => Count(Some(0)),
            Obstacle::Unfit(_) => self.settings.message_retries,
        }
    }

    /// Receives from the sender at `address` until the connection ends or the listener must stop.
    pub async fn serve(
        &self,
        mut connection: Connection,
        address: String,
        node: &LocalNode,
    ) -> Result<(), ConnectionError> {
        let mut stop = node.stop.clone();
        let agreed = tokio::select! {
            agreed = self.handshake(&mut connection, address, node) => agreed,
            _ = stop.changed() => Err(ConnectionError::Closed),
        };
        let result = match agreed {
            Ok((agreement, turn)) => {
                Session { receiver: self, node, connection: &mut connection, agreement, turn }.run().await
            }
            Err(error) => Err(error),
        };
        connection.end(result).await
    }

    async fn handshake(
        &self,
        connection: &mut Connection,
        address: String,
        node: &LocalNode,
    ) -> Result<(Agreement, Box<dyn SenderTurn>), ConnectionError> {
        let Control::Propose { node: sender, manager, queue, terms } = connection.read_control().await?
        else {
            return Err(ConnectionError::unexpected("a proposal"));
        };
        node.check_name(&manager)?;
        self.check_permission(&queue).map_err(ConnectionError::denied)?;
        node.host.check_queue(&queue).map_err(ConnectionError::denied)?;
        let terms = terms::agree(self.terms, terms);
        connection.send(&Control::Agree { terms });
        connection.establish(terms);

        let (store, transport) = read_identity(connection).await?;
        let sender = excerpt(sender.as_bytes());
        let origin = format!("channel {} from {sender}", self.channel);
        let identity =
            Sender { store, transport, channel: self.channel.clone(), node: sender, address, terms };
        let turn = node.host.take_turn(identity).await.map_err(|cause| ConnectionError::Denied {
            reason: cause.to_string(),
            lasting: !matches!(cause, NoTurn::Stopped(_)),
        })?;
        let store = format!("{:032x}", node.host.store_id());
        connection.send(&Control::LastCommit { store, last: turn.last_stamp().unit });
        Ok((Agreement { origin, queue, terms }, turn))
    }
}

/// Reads the id of the sender's store, and the name of its transport.
async fn read_identity(connection: &mut Connection) -> Result<(u128, String), ConnectionError> {
    if let Control::Ask { store, transport } = connection.read_control().await?
        && let Ok(store) = u128::from_str_radix(&store, 16)
        && check_name(&transport).is_ok()
    {
        return Ok((store, transport));
    }
    Err(ConnectionError::unexpected("its store and transport"))
}
