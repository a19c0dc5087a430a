//! The receiving end of one connection: agrees terms, then commits each batch with its stamp.

use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{SemaphorePermit, watch};
use tokio::time::timeout;
use towline_settings::{Count, Period, SettingsError, Size};
use towline_store::{CommitError, Transaction};

use super::batch;
use super::connection::{Connection, Fault};
use super::dial::{DEFAULT_HEARTBEAT, MAX_MESSAGE_LENGTH, terms};
use super::frame::{Breach, Control, SEGMENT_SIZE, Terms};
use super::receivers::{Receipt, ReceiverStatus, Totals, Turn};
use crate::failure::excerpt;
use crate::{Consignment, Obstacle, Parcel, QueueManager, Stamp, check_name, definition_of};

/// While a batch is arriving, its sender hears so this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const MAX_COUNTED_QUEUES: usize = 1000;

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

/// What the receiving end of one channel keeps to.
pub(super) struct Receiver {
    channel: String,
    /// The queues that it may write to. Without this, any.
    queues: Option<Vec<String>>,
    terms: Terms,
    settings: ReceiveSettings,
}

impl Receiver {
    pub fn new(
        channel: &str,
        queues: Option<&Vec<String>>,
        settings: &ReceiveSettings,
    ) -> Result<Self, SettingsError> {
        let terms = terms(settings.batch_size.get(), settings.heartbeat, settings.max_message_length);
        let terms = terms.map_err(|error| error.under("receive"))?;
        Ok(Self { channel: channel.into(), queues: queues.cloned(), terms, settings: settings.clone() })
    }

    fn permits(&self, queue: &str) -> Result<(), Obstacle> {
        match &self.queues {
            Some(queues) if !queues.iter().any(|allowed| allowed == definition_of(queue)) => {
                Err(Obstacle::Unfit(format!(
                    "channel {} may not write to queue {}",
                    self.channel,
                    excerpt(queue.as_bytes())
                )))
            }
            _ => Ok(()),
        }
    }

    /// Receives until the connection or the node ends.
    pub async fn serve(
        &self,
        mut connection: Connection,
        address: String,
        manager: Arc<dyn QueueManager>,
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Fault> {
        let opened = tokio::select! {
            opened = self.open(&mut connection, &*manager) => opened,
            _ = stop.changed() => Err(Fault::Closed),
        };
        let result = match opened {
            Ok(Opening { node, queue, terms, turn }) => {
                let (channel, address) = (self.channel.clone(), Some(address));
                let status = ReceiverStatus {
                    channel,
                    sender: node,
                    address,
                    terms: Some(terms),
                    ..Default::default()
                };
                let (receiver, manager, connection) = (self, &*manager, &mut connection);
                Session { receiver, manager, connection, queue, terms, turn, status }.run(stop).await
            }
            Err(fault) => Err(fault),
        };
        connection.end(result).await
    }

    async fn open(&self, connection: &mut Connection, manager: &dyn QueueManager) -> Result<Opening, Fault> {
        let Control::Propose { node, manager: expected, queue, terms } = connection.read_control().await?
        else {
            return Err(Breach::Unexpected("a proposal").into());
        };
        check_manager(&expected, manager)?;
        self.permits(&queue).and_then(|()| manager.check_queue(&queue)).map_err(Fault::denied)?;
        let terms = self.terms.meet(terms);
        connection.send(&Control::Agree { terms });
        connection.establish(terms);
        let sender = match connection.read_control().await? {
            Control::Ask { store, transport } => u128::from_str_radix(&store, 16).ok().zip(Some(transport)),
            _ => None,
        };
        let sender = sender.filter(|(_, transport)| check_name(transport).is_ok());
        let (store, transport) = sender.ok_or(Breach::Unexpected("its store and transport"))?;
        let turn = manager.receivers().take_turn(store, &transport).await.map_err(|error| {
            Fault::denied(format!(
                "the receiver's record of this sender's last batch cannot be read: {error}"
            ))
        })?;
        connection.send(&Control::Record {
            store: format!("{:032x}", manager.receivers().store_id()),
            last: turn.stamp.unit,
        });
        Ok(Opening { node: excerpt(node.as_bytes()), queue, terms, turn })
    }
}

pub(super) fn check_manager(expected: &str, manager: &dyn QueueManager) -> Result<(), Fault> {
    match expected == manager.name() {
        true => Ok(()),
        false => Err(Fault::denied(format!(
            "this is queue manager {}, not {}",
            manager.name(),
            excerpt(expected.as_bytes())
        ))),
    }
}

struct Opening {
    node: String,
    queue: String,
    terms: Terms,
    turn: Turn,
}

struct Session<'a> {
    receiver: &'a Receiver,
    manager: &'a dyn QueueManager,
    connection: &'a mut Connection,
    /// For messages that name none.
    queue: String,
    terms: Terms,
    turn: Turn,
    status: ReceiverStatus,
}

/// A batch that has arrived whole.
struct Arrival<'a> {
    stamp: Option<Stamp>,
    messages: u32,
    content: Vec<u8>,
    _budget: Option<SemaphorePermit<'a>>,
}

impl<'a> Session<'a> {
    async fn run(mut self, mut stop: watch::Receiver<()>) -> Result<(), Fault> {
        let mut rivals = self.turn.rivals.clone();
        loop {
            self.status.traffic = Some(self.connection.traffic());
            self.turn.publish(&self.status);
            let arrival = tokio::select! {
                biased;
                _ = stop.changed() => return Ok(()),
                _ = rivals.changed() => return Ok(()),
                arrival = self.read_batch() => arrival?,
            };
            let answer = match arrival.stamp {
                Some(stamp) if stamp.previous != self.turn.stamp.unit => {
                    Control::OutOfStep { batch: stamp.unit.number }
                }
                _ => self.place(&arrival).await?,
            };
            match (arrival.stamp, answer) {
                (Some(_), answer) => self.connection.send(&answer),
                (None, Control::NotPlaced { reason, .. }) => {
                    let detail = format!("{}: non-persistent messages are lost: {reason}", self.origin());
                    if self.manager.record_gap(Some(arrival.messages.into()), &detail, None).await.is_err() {
                        tracing::warn!("{detail}");
                    }
                }
                (None, _) => {}
            }
        }
    }

    async fn read_batch(&mut self) -> Result<Arrival<'a>, Fault> {
        let Control::Batch { stamp, messages, bytes } = self.connection.read_control().await? else {
            return Err(Breach::Unexpected("a batch").into());
        };
        if !batch::is_allowed(self.terms, messages, bytes) {
            return Err(Breach::Batch("it is larger than was agreed").into());
        }
        let mut reserving = pin!(self.manager.receivers().reserve(bytes));
        let _budget = loop {
            match timeout(PROGRESS_INTERVAL, &mut reserving).await {
                Ok(budget) => break budget,
                Err(_) => stamp.iter().for_each(|_| self.connection.send(&Control::Progress)),
            }
        };
        let (mut content, mut told_at) = (Vec::with_capacity(bytes as usize), Instant::now());
        while content.len() < bytes as usize {
            let segment = self.connection.read_segment().await?;
            if segment.len() != SEGMENT_SIZE.min(bytes as usize - content.len()) {
                return Err(Breach::Batch("its segments do not come to the length that it said").into());
            }
            content.extend_from_slice(&segment);
            if stamp.is_some() && told_at.elapsed() >= PROGRESS_INTERVAL {
                told_at = Instant::now();
                self.connection.send(&Control::Progress);
            }
        }
        Ok(Arrival { stamp, messages, content, _budget })
    }

    /// Commits all of a batch or none of it, and gives the answer.
    async fn place(&mut self, arrival: &Arrival<'_>) -> Result<Control, Fault> {
        let batch = arrival.stamp.map_or(0, |stamp| stamp.unit.number);
        let (mut consignment, mut content) =
            (self.manager.consignment(arrival.content.len()), &arrival.content[..]);
        let mut dead_lettered = 0;
        for fits in 0..arrival.messages {
            let parcel = batch::decode_one(&mut content, self.terms)?;
            // A batch with no stamp cannot be sent again. One that can is first cut down to start at the obstacle.
            let patience = if arrival.stamp.is_none() {
                Patience::None
            } else if fits == 0 {
                Patience::Count
            } else {
                Patience::Look
            };
            match self.add(&mut *consignment, parcel, patience) {
                Ok(is_dead_letter) => dead_lettered += u32::from(is_dead_letter),
                Err(obstacle) => return Ok(Control::NotPlaced { batch, fits, reason: obstacle.to_string() }),
            }
        }
        if !content.is_empty() {
            return Err(Breach::Batch("it has bytes after its last message").into());
        }
        let mut change = Transaction::default();
        let receipt = Receipt {
            channel: self.status.channel.clone(),
            node: self.status.sender.clone(),
            stamp: arrival.stamp.unwrap_or(self.turn.stamp),
            time: Timestamp::now(),
        };
        let totals = Totals {
            batches: self.turn.totals.batches + 1,
            messages: self.turn.totals.messages + u64::from(arrival.messages),
            dead_lettered: self.turn.totals.dead_lettered + u64::from(dead_lettered),
        };
        self.manager.receivers().sign(&self.turn, &receipt, totals, &mut change);
        match consignment.commit(change).await {
            Ok(()) => {}
            Err(CommitError::Closed) => return Err(Fault::Closed),
            Err(error) => return Ok(Control::NotPlaced { batch, fits: 0, reason: error.to_string() }),
        }
        self.turn.stamp = receipt.stamp;
        self.turn.totals = totals;
        self.turn.is_known = true;
        self.manager.count_received(arrival.messages.into());
        Ok(Control::Committed { batch, dead_lettered })
    }

    /// Adds a message for its queue, or once that has had its retries, as a dead letter. Says whether it is one.
    fn add(
        &mut self,
        consignment: &mut dyn Consignment,
        mut parcel: Parcel,
        patience: Patience,
    ) -> Result<bool, Obstacle> {
        let target = parcel.attributes.target.take();
        let queue = target.as_deref().unwrap_or(&self.queue);
        let attempts = &mut *self.turn.attempts;
        let Err(obstacle) = self.receiver.permits(queue).and_then(|()| consignment.add(queue, &mut parcel))
        else {
            if !attempts.is_empty() && patience == Patience::Count {
                attempts.remove(queue);
            }
            return Ok(false);
        };
        let ReceiveSettings { message_retries, full_queue_retries, .. } = self.receiver.settings;
        let retries = match obstacle {
            Obstacle::Full(_) => full_queue_retries,
            // A temporary queue that has ended never comes back.
            Obstacle::Unfit(_) if definition_of(queue) != queue => Count(Some(0)),
            Obstacle::Unfit(_) => message_retries,
        };
        if attempts.len() >= MAX_COUNTED_QUEUES {
            attempts.clear();
        }
        let queue = excerpt(queue.as_bytes());
        let tried = attempts.entry(queue.clone()).or_default();
        if patience != Patience::None && retries.0.is_none_or(|retries| *tried < retries) {
            *tried += u64::from(patience == Patience::Count);
            return Err(obstacle);
        }
        parcel.attributes.target = Some(queue);
        consignment.add_dead_letter(parcel, &self.origin(), &obstacle.to_string()).map(|()| true)
    }

    fn origin(&self) -> String {
        format!("channel {} from {}", self.status.channel, self.status.sender)
    }
}

/// What an obstacle means for a message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
    /// It is the first of its batch, so this is one of its attempts.
    Count,
    /// Those before it should go first.
    Look,
    /// It has no other attempt.
    None,
}
