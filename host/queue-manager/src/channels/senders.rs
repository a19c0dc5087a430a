//! Lets one connection at a time commit each sender's batches.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, watch};
use towline_connector::channel::Traffic;
use towline_connector::queues::{InboundBatch, NoTurn, NotCommitted, Obstacle, Sender, SenderTurn};
use towline_connector::{BatchStamp, Envelope, async_trait};
use towline_pipeline::{ListenerState, Pipeline};
use towline_store::{CommitError, Transaction};

use super::receipts::{self, MAX_SENDERS, Receipt, ReceiverStatus, Totals};
use crate::directory::CurrentDirectory;
use crate::writing::MultiQueueWrite;

/// How many times each queue has turned a sender's messages away since it last took one.
type FailedAttempts = HashMap<String, u64>;

/// The senders that have connected since the node started.
pub struct Senders {
    pipeline: Arc<Pipeline>,
    directory: CurrentDirectory,
    /// By the key of each one's receipt.
    states: Mutex<HashMap<String, Arc<SenderState>>>,
}

/// What outlasts one of a sender's connections.
#[derive(Default)]
struct SenderState {
    /// The channel that it last connected on.
    channel: Mutex<String>,
    /// The connection whose turn it is holds this lock.
    turn: Arc<tokio::sync::Mutex<FailedAttempts>>,
    /// Tells that connection to give way.
    superseded: watch::Sender<()>,
    /// Set while the sender is connected.
    status: Mutex<Option<ReceiverStatus>>,
}

impl Senders {
    pub fn new(pipeline: Arc<Pipeline>, directory: CurrentDirectory) -> Self {
        Self { pipeline, directory, states: Mutex::default() }
    }

    /// Ends any earlier connection of this sender, and reads the receipt once that connection has gone.
    pub async fn take_turn(
        &self,
        sender: Sender,
        listener: Arc<ListenerState>,
    ) -> Result<Box<dyn SenderTurn>, NoTurn> {
        let key = receipts::key_of(&sender);
        let (state, superseded) = {
            let mut states = self.states.lock();
            if states.len() >= MAX_SENDERS {
                states.retain(|_, state| Arc::strong_count(state) > 1);
            }
            let state = states.entry(key.clone()).or_default();
            state.channel.lock().clone_from(&sender.channel);
            state.superseded.send_replace(());
            (state.clone(), state.superseded.subscribe())
        };
        let failed_attempts = state.turn.clone().lock_owned().await;
        // The check comes after the subscription, so that a stop is either seen here or ends the turn.
        if self.is_stopped(&sender.channel) {
            return Err(NoTurn::Stopped(sender.channel));
        }
        let stored = receipts::read(self.pipeline.store(), &key)
            .map_err(|error| NoTurn::UnreadableReceipt(error.into()))?;
        let has_receipt = stored.is_some();
        let (stamp, totals) = stored.map(|(receipt, totals)| (receipt.stamp, totals)).unwrap_or_default();
        Ok(Box::new(Turn {
            pipeline: self.pipeline.clone(),
            directory: self.directory.clone(),
            listener,
            sender,
            key,
            state,
            failed_attempts,
            superseded,
            stamp,
            totals,
            has_receipt,
        }))
    }

    pub fn is_stopped(&self, channel: &str) -> bool {
        self.pipeline.store().value(&stop_key(channel)).is_some()
    }

    /// Stops or starts a channel's receiving end, now and after restarts. A stop waits for any batch that is being
    /// committed, so that nothing arrives after it.
    pub async fn set_stopped(&self, channel: &str, is_stopped: bool) -> Result<(), CommitError> {
        let mut transaction = Transaction::default();
        transaction.set(stop_key(channel), is_stopped.then(Vec::new));
        self.pipeline.store().commit(transaction).await?;
        let is_meant = |state: &&Arc<SenderState>| is_stopped && *state.channel.lock() == channel;
        let states = Vec::from_iter(self.states.lock().values().filter(is_meant).cloned());
        for state in states {
            state.superseded.send_replace(());
            drop(state.turn.lock().await);
        }
        Ok(())
    }

    pub fn is_connected(&self, channel: &str, node: &str) -> bool {
        let is_meant = |status: &ReceiverStatus| status.channel == channel && status.sender == node;
        self.states.lock().values().any(|state| state.status.lock().as_ref().is_some_and(is_meant))
    }

    /// Every sender that is connected or has ever committed a batch, by channel.
    pub fn statuses(&self) -> Vec<ReceiverStatus> {
        let mut statuses = BTreeMap::new();
        for (key, state) in &*self.states.lock() {
            statuses.extend(state.status.lock().clone().map(|status| (key.clone(), status)));
        }
        for (key, (receipt, totals)) in receipts::read_all(self.pipeline.store()) {
            let disconnected = || ReceiverStatus {
                channel: receipt.channel.clone(),
                sender: receipt.node.clone(),
                ..ReceiverStatus::default()
            };
            statuses.entry(key).or_insert_with(disconnected).fill_in(receipt, totals);
        }
        let mut statuses = Vec::from_iter(statuses.into_values());
        statuses
            .sort_by_key(|status| (status.channel.clone(), status.sender.clone(), status.last_received_at));
        statuses
    }
}

/// The store's key for the mark that a channel is stopped.
fn stop_key(channel: &str) -> String {
    format!("stopped-channel/{channel}")
}

struct Turn {
    pipeline: Arc<Pipeline>,
    directory: CurrentDirectory,
    listener: Arc<ListenerState>,
    sender: Sender,
    key: String,
    state: Arc<SenderState>,
    failed_attempts: OwnedMutexGuard<FailedAttempts>,
    superseded: watch::Receiver<()>,
    /// The stamp of the sender's last committed batch.
    stamp: BatchStamp,
    totals: Totals,
    has_receipt: bool,
}

impl SenderTurn for Turn {
    fn last_stamp(&self) -> BatchStamp {
        self.stamp
    }

    fn superseded(&self) -> watch::Receiver<()> {
        self.superseded.clone()
    }

    fn report(&mut self, traffic: Traffic) {
        let connected = || ReceiverStatus {
            channel: self.sender.channel.clone(),
            sender: self.sender.node.clone(),
            address: Some(self.sender.address.clone()),
            terms: Some(self.sender.terms),
            ..ReceiverStatus::default()
        };
        self.state.status.lock().get_or_insert_with(connected).traffic = Some(traffic);
    }

    fn begin(&mut self, bytes: usize) -> Box<dyn InboundBatch + '_> {
        let write = MultiQueueWrite::new(self.pipeline.clone(), self.directory.get(), bytes);
        Box::new(SenderBatch { turn: self, write })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *self.state.status.lock() = None;
    }
}

struct SenderBatch<'a> {
    turn: &'a mut Turn,
    write: MultiQueueWrite,
}

#[async_trait]
impl InboundBatch for SenderBatch<'_> {
    fn add(&mut self, queue: &str, envelope: &mut Envelope) -> Result<(), Obstacle> {
        self.write.add(queue, envelope)
    }

    fn add_dead_letter(&mut self, envelope: Envelope, origin: &str, reason: &str) -> Result<(), Obstacle> {
        self.write.add_dead_letter(envelope, origin, reason)
    }

    fn failed_attempts(&mut self) -> &mut FailedAttempts {
        &mut self.turn.failed_attempts
    }

    async fn commit(self: Box<Self>, stamp: Option<BatchStamp>) -> Result<(), NotCommitted> {
        let Self { turn, write } = *self;
        let messages = write.messages();
        let receipt = Receipt {
            channel: turn.sender.channel.clone(),
            node: turn.sender.node.clone(),
            stamp: stamp.unwrap_or(turn.stamp),
            time: Timestamp::now(),
        };
        let totals = Totals {
            batches: turn.totals.batches + 1,
            messages: turn.totals.messages + messages,
            dead_lettered: turn.totals.dead_lettered + write.dead_letters(),
        };
        let mut transaction = Transaction::default();
        if !turn.has_receipt {
            receipts::make_room(turn.pipeline.store(), &mut transaction);
        }
        receipts::write(&turn.key, &receipt, totals, &mut transaction);
        write.commit(transaction).await.map_err(|error| match error {
            CommitError::Closed => NotCommitted::Stopping,
            error => NotCommitted::Store(error.into()),
        })?;
        turn.stamp = receipt.stamp;
        turn.totals = totals;
        turn.has_receipt = true;
        turn.listener.count_accepted(messages);
        Ok(())
    }
}
