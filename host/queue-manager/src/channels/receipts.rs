//! The stored record of each sender's last batch, and what `status` shows of a sender.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::channel::{Terms, Traffic};
use towline_connector::queues::Sender;
use towline_connector::{BatchStamp, UnitOfWork};
use towline_store::{Store, Transaction};

const KEY_PREFIX: &str = "channel/";
/// Every segment of the store repeats the receipts, so beyond this many the longest unused is forgotten.
pub(super) const MAX_SENDERS: usize = 10_000;

/// What is committed along with each of a sender's batches.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub channel: String,
    pub node: String,
    pub stamp: BatchStamp,
    pub time: Timestamp,
}

/// What a sender has ever had committed. It is stored behind the receipt, where format 1 has nothing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub batches: u64,
    pub messages: u64,
    pub dead_lettered: u64,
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

impl ReceiverStatus {
    pub(super) fn fill_in(&mut self, receipt: Receipt, totals: Totals) {
        let unit = receipt.stamp.unit;
        self.last_sequence = receipt.stamp.sequence;
        self.last_unit_of_work = (unit != UnitOfWork::default()).then(|| unit.to_string());
        self.last_received_at = Some(receipt.time);
        self.batches_received = totals.batches;
        self.messages_received = totals.messages;
        self.dead_lettered = totals.dead_lettered;
    }
}

/// The store's key for a sender's receipt.
pub(super) fn key_of(sender: &Sender) -> String {
    format!("{KEY_PREFIX}{:032x}/{}", sender.store, sender.transport)
}

pub(super) fn read(store: &Store, key: &str) -> postcard::Result<Option<(Receipt, Totals)>> {
    store.value(key).as_deref().map(decode).transpose()
}

/// Every receipt that can be read, with its key.
pub(super) fn read_all(store: &Store) -> Vec<(String, (Receipt, Totals))> {
    store
        .values(KEY_PREFIX)
        .into_iter()
        .filter_map(|(key, value)| Some((key, decode(&value).ok()?)))
        .collect()
}

pub(super) fn write(key: &str, receipt: &Receipt, totals: Totals, transaction: &mut Transaction) {
    transaction.set(key, postcard::to_stdvec(&(receipt, totals)).ok());
}

/// Makes room for a new sender's receipt, if there are too many.
pub(super) fn make_room(store: &Store, transaction: &mut Transaction) {
    let receipts = read_all(store);
    if receipts.len() >= MAX_SENDERS
        && let Some((oldest, _)) = receipts.iter().min_by_key(|(_, (receipt, _))| receipt.time)
    {
        transaction.set(oldest, None);
    }
}

fn decode(value: &[u8]) -> postcard::Result<(Receipt, Totals)> {
    let (receipt, rest) = postcard::take_from_bytes(value)?;
    Ok((receipt, if rest.is_empty() { Totals::default() } else { postcard::from_bytes(rest)? }))
}
