//! What a node knows of those who send to it: the last batch of each, and which are connected.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedMutexGuard, Semaphore, SemaphorePermit, watch};
use towline_store::{Store, Transaction};

use super::batch::MAX_BATCH_BYTES;
use super::{Terms, Traffic};
use crate::{Stamp, Unit};

const KEY_PREFIX: &str = "channel/";
/// Every segment of the store repeats these records. Beyond this many, the longest unused is forgotten.
const MAX_SENDERS: usize = 10_000;
/// The most that the batches on their way in may hold together. Those that are one large message take long to
/// arrive, so they have a share of their own.
const ORDINARY_BUDGET: usize = 128_000_000;
const LARGE_BUDGET: usize = 208_000_000;

/// What is committed with each of a sender's batches.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub channel: String,
    pub node: String,
    pub stamp: Stamp,
    pub time: Timestamp,
}

/// What a sender has ever had committed. It is stored behind the receipt, where format 1 has nothing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub batches: u64,
    pub messages: u64,
    pub dead_lettered: u64,
}

fn decode(value: &[u8]) -> postcard::Result<(Receipt, Totals)> {
    let (receipt, rest) = postcard::take_from_bytes(value)?;
    Ok((receipt, if rest.is_empty() { Totals::default() } else { postcard::from_bytes(rest)? }))
}

/// One sender, as its receiver sees it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ReceiverStatus {
    /// The channel's name.
    pub channel: String,
    /// The sending node's name.
    pub sender: String,
    /// Where it is connected from, if it is connected.
    pub address: Option<String>,
    /// The sequence number of its last message.
    pub last_sequence: u64,
    /// Its last batch.
    pub last_unit_of_work: Option<String>,
    /// When that was committed.
    #[schemars(with = "Option<String>")]
    pub last_received_at: Option<Timestamp>,
    /// Its batches that have ever been committed.
    pub batches_received: u64,
    /// Their messages.
    pub messages_received: u64,
    /// How many of those were dead-lettered.
    pub dead_lettered: u64,
    /// What this connection's ends agreed.
    pub terms: Option<Terms>,
    /// What has crossed it.
    pub traffic: Option<Traffic>,
}

/// How many times each queue has turned one sender's messages away since it last took one.
pub(super) type Attempts = HashMap<String, u64>;

#[derive(Default)]
struct Sender {
    /// Held by the one connection that may commit this sender's batches.
    turn: Arc<tokio::sync::Mutex<Attempts>>,
    /// Tells that connection to give way.
    rivals: watch::Sender<()>,
    status: Mutex<Option<ReceiverStatus>>,
}

/// The receiving ends of all of a node's channels.
pub struct Receivers {
    store: Arc<Store>,
    senders: Mutex<HashMap<String, Arc<Sender>>>,
    ordinary: Semaphore,
    large: Semaphore,
}

/// One connection's right to commit a sender's batches.
pub(super) struct Turn {
    key: String,
    sender: Arc<Sender>,
    pub attempts: OwnedMutexGuard<Attempts>,
    pub rivals: watch::Receiver<()>,
    /// The stamp of the sender's last committed batch.
    pub stamp: Stamp,
    pub totals: Totals,
    /// Whether the store has a receipt of this sender's.
    pub is_known: bool,
}

impl Receivers {
    /// For the node that has this store.
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            senders: Mutex::default(),
            ordinary: Semaphore::new(ORDINARY_BUDGET),
            large: Semaphore::new(LARGE_BUDGET),
        }
    }

    /// Waits until there is memory for a batch.
    pub(super) async fn reserve(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        let budget = if bytes > MAX_BATCH_BYTES { &self.large } else { &self.ordinary };
        budget.acquire_many(bytes as u32).await.ok()
    }

    pub(super) fn store_id(&self) -> u128 {
        self.store.id()
    }

    /// Waits until any earlier connection of this sender has finished its commit and gone. Without that, a
    /// batch could be committed after its sender was told that it had not arrived. A receipt that cannot be read is
    /// an error, since taking it for none would let that sender's last batch in twice.
    pub(super) async fn take_turn(&self, store: u128, transport: &str) -> postcard::Result<Turn> {
        let key = format!("{KEY_PREFIX}{store:032x}/{transport}");
        let (sender, rivals) = {
            let mut senders = self.senders.lock();
            if senders.len() >= MAX_SENDERS {
                senders.retain(|_, sender| Arc::strong_count(sender) > 1);
            }
            let sender = senders.entry(key.clone()).or_default().clone();
            sender.rivals.send_replace(());
            (sender.clone(), sender.rivals.subscribe())
        };
        let attempts = sender.turn.clone().lock_owned().await;
        let stored = self.store.value(&key).as_deref().map(decode).transpose()?;
        let is_known = stored.is_some();
        let (stamp, totals) = stored.map(|(receipt, totals)| (receipt.stamp, totals)).unwrap_or_default();
        Ok(Turn { key, sender, attempts, rivals, stamp, totals, is_known })
    }

    /// Makes `change` record a batch.
    pub(super) fn sign(&self, turn: &Turn, receipt: &Receipt, totals: Totals, change: &mut Transaction) {
        if !turn.is_known {
            let receipts = self.receipts();
            let oldest = receipts.iter().min_by_key(|(_, (receipt, _))| receipt.time);
            oldest.filter(|_| receipts.len() >= MAX_SENDERS).map(|(key, _)| change.set(key, None));
        }
        change.set(&turn.key, postcard::to_stdvec(&(receipt, totals)).ok());
    }

    fn receipts(&self) -> Vec<(String, (Receipt, Totals))> {
        let read = |(key, value): (String, Vec<u8>)| Some((key, decode(&value).ok()?));
        self.store.values(KEY_PREFIX).into_iter().filter_map(read).collect()
    }

    pub(super) fn is_connected(&self, channel: &str, node: &str) -> bool {
        let is_on = |sender: &Arc<Sender>| {
            sender
                .status
                .lock()
                .as_ref()
                .is_some_and(|status| status.channel == channel && status.sender == node)
        };
        self.senders.lock().values().any(is_on)
    }

    /// Every sender that is connected or has ever committed a batch, by channel.
    pub fn statuses(&self) -> Vec<ReceiverStatus> {
        let connected =
            |(key, sender): (&String, &Arc<Sender>)| Some((key.clone(), sender.status.lock().clone()?));
        let mut statuses: BTreeMap<String, ReceiverStatus> =
            self.senders.lock().iter().filter_map(connected).collect();
        for (key, (Receipt { channel, node, stamp, time }, totals)) in self.receipts() {
            let status =
                statuses.entry(key).or_insert(ReceiverStatus { channel, sender: node, ..Default::default() });
            (status.last_sequence, status.last_received_at) = (stamp.sequence, Some(time));
            status.last_unit_of_work = (stamp.unit != Unit::default()).then(|| stamp.unit.to_string());
            status.batches_received = totals.batches;
            status.messages_received = totals.messages;
            status.dead_lettered = totals.dead_lettered;
        }
        let mut statuses: Vec<ReceiverStatus> = statuses.into_values().collect();
        statuses
            .sort_by_key(|status| (status.channel.clone(), status.sender.clone(), status.last_received_at));
        statuses
    }
}

impl Turn {
    pub fn publish(&self, status: &ReceiverStatus) {
        *self.sender.status.lock() = Some(status.clone());
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *self.sender.status.lock() = None;
    }
}
