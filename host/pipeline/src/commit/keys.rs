//! Idempotency keys. Each is a message on a queue of the node's own, committed with the events that it
//! names, so the two cannot come apart in a crash.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OnceCell};
use tokio::task::spawn_blocking;
use towline_connector::{Accepted, IdempotencyKey, Record, Rejection, RejectionKind};
use towline_store::{
    Content, Draft, MessageId, Messages, Overflow, Pick, Policy, QueueId, Selection, Store, Transaction,
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::health::KEYS_QUEUE;

/// A key is remembered for this long, unless this many newer ones come first.
const WINDOW: Duration = Duration::from_secs(24 * 3600);
const MAX_KEYS: usize = 100_000;
/// The most that the replies of all remembered requests may take. The oldest are dropped first.
const MAX_OUTPUT_BYTES: usize = 64_000_000;

/// What became of a submission.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub accepted: Accepted,
    /// With store and forward off, how many of its messages were delivered before the rest failed.
    pub delivered_part: Option<usize>,
    /// With `delivered_part`: the index of the event at which it failed, and how many of that event's messages were
    /// delivered. Unlike a count of messages, this does not depend on what `on_change` filters out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_at: Option<(usize, usize)>,
    /// Why the replies could not be given, although the messages were delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_reply: Option<Box<Rejection>>,
}

impl From<Accepted> for Outcome {
    fn from(accepted: Accepted) -> Self {
        Self { accepted, ..Self::default() }
    }
}

impl Outcome {
    /// What the caller is told, once all of the submission has been accepted or delivered.
    pub fn answer(self) -> Result<Accepted, Rejection> {
        self.bad_reply.map_or(Ok(self.accepted), |rejection| Err(*rejection))
    }

    fn output_bytes(&self) -> usize {
        self.accepted.outputs.iter().map(|outputs| size_of::<Box<str>>() + outputs.get().len()).sum()
    }
}

/// What a key was used for.
struct Entry {
    body_hash: u64,
    outcome: Outcome,
}

/// The part of a stored entry that is not its outcome. The two share one JSON object.
#[derive(Deserialize)]
struct StoredHash {
    body_hash: u64,
}

#[derive(Serialize)]
struct StoredEntry<'a> {
    body_hash: u64,
    #[serde(flatten)]
    outcome: &'a Outcome,
}

#[derive(Default)]
struct Table {
    entries: HashMap<MessageId, Entry>,
    /// Each key and when it lapses, oldest first.
    order: VecDeque<(MessageId, Instant)>,
    /// The keys that have outputs, oldest first, with the size of those.
    with_outputs: VecDeque<(MessageId, usize)>,
    output_bytes: usize,
    /// The keys that are reserved.
    in_progress: HashSet<MessageId>,
}

impl Table {
    fn insert(&mut self, key: MessageId, entry: Entry, age: Duration) {
        let size = entry.outcome.output_bytes();
        self.entries.insert(key, entry);
        self.order.push_back((key, Instant::now() + WINDOW.saturating_sub(age)));
        if size > 0 {
            self.with_outputs.push_back((key, size));
            self.output_bytes += size;
            self.drop_old_outputs();
        }
    }

    fn drop_old_outputs(&mut self) {
        while self.output_bytes > MAX_OUTPUT_BYTES
            && let Some((key, size)) = self.with_outputs.pop_front()
        {
            self.output_bytes -= size;
            if let Some(Entry { outcome, .. }) = self.entries.get_mut(&key) {
                let error = "an earlier request with this key was delivered, and its reply is no longer kept";
                outcome.accepted.outputs = Vec::new();
                outcome.bad_reply = Some(Box::new(Rejection::new(RejectionKind::BadReply, error)));
            }
        }
    }

    fn forget_lapsed(&mut self) {
        let now = Instant::now();
        while let Some(&(key, lapses)) = self.order.front()
            && (lapses <= now || self.order.len() > MAX_KEYS)
        {
            self.order.pop_front();
            self.entries.remove(&key);
            if let Some((_, size)) = self.with_outputs.pop_front_if(|(oldest, _)| *oldest == key) {
                self.output_bytes -= size;
            }
        }
    }
}

#[derive(Default)]
struct Loaded {
    table: Mutex<Table>,
    released: Notify,
}

/// The keys of one node.
pub(crate) struct Keys {
    store: Arc<Store>,
    queue: QueueId,
    /// The table is read at the first request that has a key, so that starting the node does not wait for it.
    loaded: OnceCell<Arc<Loaded>>,
}

pub(crate) enum Lookup {
    /// The record has been accepted before, with this answer.
    Seen(Accepted),
    /// The record is new. If it has a key, that is now reserved.
    New(Option<Reservation>),
}

/// A key in use by a request in progress. Others with the same key wait for it to be dropped.
pub(crate) struct Reservation {
    keys: Arc<Loaded>,
    queue: QueueId,
    key: MessageId,
    body_hash: u64,
    /// How far an earlier attempt got, if it delivered only some of its messages.
    pub(super) earlier: Option<Box<Outcome>>,
}

impl Keys {
    pub fn new(store: Arc<Store>) -> Self {
        let policy = Policy {
            max_depth: MAX_KEYS as u64,
            on_overflow: Overflow::DeleteOldest,
            ttl: Some(WINDOW),
            ..Policy::default()
        };
        Self { queue: store.declare(KEYS_QUEUE, policy), store, loaded: OnceCell::new() }
    }

    /// Looks up a record's key, and reserves it if it is new. A key counts only for one map, transport or queue: the one
    /// of this `name` in this `section` of the configuration.
    pub async fn look_up(&self, section: &str, name: &str, record: &Record) -> Result<Lookup, Rejection> {
        let Some(IdempotencyKey { bytes, is_first_delivery }) = &record.key else {
            return Ok(Lookup::New(None));
        };
        let key = MessageId(xxh3_128(&[section.as_bytes(), b"/", name.as_bytes(), b"/", bytes].concat()));
        let body_hash = xxh3_64(&record.body);
        let keys = self.loaded.get_or_try_init(|| self.load()).await?;
        loop {
            let released = keys.released.notified();
            {
                let mut table = keys.table.lock();
                table.forget_lapsed();
                let earlier = match table.entries.get(&key).filter(|_| !is_first_delivery) {
                    Some(entry) if entry.body_hash != body_hash => {
                        let problem = "this Idempotency-Key was used for another body";
                        return Err(Rejection::new(RejectionKind::Invalid, problem));
                    }
                    Some(Entry { outcome, .. }) if outcome.delivered_part.is_none() => {
                        return Ok(Lookup::Seen(Accepted { duplicate: true, ..outcome.clone().answer()? }));
                    }
                    partly_delivered => partly_delivered.map(|entry| Box::new(entry.outcome.clone())),
                };
                if table.in_progress.insert(key) {
                    let reservation =
                        Reservation { keys: keys.clone(), queue: self.queue, key, body_hash, earlier };
                    return Ok(Lookup::New(Some(reservation)));
                }
            }
            released.await;
        }
    }

    async fn load(&self) -> Result<Arc<Loaded>, Rejection> {
        let mut reader = self.store.reader();
        let queue = self.queue;
        let read = move || {
            let mut table = Table::default();
            reader.scan(queue, Selection::default(), |_, message| {
                // Serde cannot read raw JSON, such as outputs, through a flattened field, so the JSON is read twice.
                if let Ok(StoredHash { body_hash }) = serde_json::from_slice(message.payload())
                    && let Ok(outcome) = serde_json::from_slice(message.payload())
                {
                    table.insert(message.id(), Entry { body_hash, outcome }, message.age());
                }
                Pick::Skip
            })?;
            std::io::Result::Ok(Arc::new(Loaded { table: Mutex::new(table), ..Loaded::default() }))
        };
        spawn_blocking(read).await.map_err(Rejection::unavailable)?.map_err(Rejection::unavailable)
    }
}

impl Reservation {
    pub(super) fn add_to(&self, transaction: &mut Transaction, outcome: &Outcome) {
        let stored =
            serde_json::to_vec(&StoredEntry { body_hash: self.body_hash, outcome }).unwrap_or_default();
        let mut messages = Messages::default();
        messages.push(&Draft::new(self.key, 0, Content::Json), &stored);
        transaction.append(self.queue, Arc::new(messages));
    }

    /// Makes the key known, once its messages are committed or delivered.
    pub(super) fn remember(&self, outcome: Outcome) {
        let entry = Entry { body_hash: self.body_hash, outcome };
        self.keys.table.lock().insert(self.key, entry, Duration::ZERO);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.keys.table.lock().in_progress.remove(&self.key);
        self.keys.released.notify_waiters();
    }
}
