//! Idempotency keys. Each is a message on a queue of the node's own, committed with the events that it
//! names, so the two cannot come apart in a crash.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OnceCell};
use towline_store::{
    Content, Draft, MessageId, Messages, Overflow, Pick, Policy, QueueId, Selection, Store, Transaction,
};
use towline_transports::{Accepted, Rejection, RejectionKind, Submission, Target};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::unavailable;

/// No user's name can start with `#`.
pub(crate) const KEYS_QUEUE: &str = "#idempotency-keys";
/// A key is remembered for this long, unless this many newer ones come first.
const WINDOW: Duration = Duration::from_secs(24 * 3600);
const MAX_KEYS: usize = 100_000;
/// The most that the replies of all remembered requests may take. The oldest are dropped first.
const MAX_OUTPUT_BYTES: usize = 64_000_000;

/// What became of a submission.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub accepted: Accepted,
    /// With store and forward off: so many of its messages were delivered, and the rest failed.
    pub delivered_part: Option<usize>,
    /// With `delivered_part`: the number of the event at which it failed, and how many of that event's messages were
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
struct Record {
    body_hash: u64,
    outcome: Outcome,
}

/// The part of a stored record that is not its outcome. The two share one JSON object.
#[derive(Deserialize)]
struct StoredHash {
    body_hash: u64,
}

#[derive(Serialize)]
struct Stored<'a> {
    body_hash: u64,
    #[serde(flatten)]
    outcome: &'a Outcome,
}

#[derive(Default)]
struct Table {
    records: HashMap<MessageId, Record>,
    /// Each key and when it lapses, oldest first.
    order: VecDeque<(MessageId, Instant)>,
    /// The keys that have outputs, oldest first, with the size of those.
    with_outputs: VecDeque<(MessageId, usize)>,
    output_bytes: usize,
    in_progress: HashSet<MessageId>,
}

impl Table {
    fn insert(&mut self, key: MessageId, record: Record, age: Duration) {
        let size = record.outcome.output_bytes();
        self.records.insert(key, record);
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
            if let Some(Record { outcome, .. }) = self.records.get_mut(&key) {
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
            self.records.remove(&key);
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

pub(crate) struct Keys {
    store: Arc<Store>,
    queue: QueueId,
    /// Read at the first request that has a key, so that starting does not wait for it.
    loaded: OnceCell<Arc<Loaded>>,
}

pub(super) enum Lookup {
    Seen(Accepted),
    /// With a reservation, if the submission has a key.
    New(Option<Reservation>),
}

/// A key in use by a request in progress. Others with the same key wait for it to be dropped.
pub(super) struct Reservation {
    keys: Arc<Loaded>,
    queue: QueueId,
    key: MessageId,
    body_hash: u64,
    /// How far an earlier attempt got, if it delivered only some of its messages.
    pub earlier: Option<Outcome>,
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

    pub(super) async fn look_up(&self, submission: &Submission) -> Result<Lookup, Rejection> {
        let Some(key) = &submission.idempotency_key else { return Ok(Lookup::New(None)) };
        let scope = match &submission.target {
            Target::Map(name) => format!("maps/{name}/"),
            Target::Transport(name, _) => format!("transports/{name}/"),
            Target::Queue(name, _) => format!("queues/{name}/"),
        };
        let (key, body_hash) =
            (MessageId(xxh3_128(&[scope.as_bytes(), key].concat())), xxh3_64(&submission.sent.body));
        let keys = self.loaded.get_or_try_init(|| self.load()).await?;
        loop {
            let released = keys.released.notified();
            {
                let mut table = keys.table.lock();
                table.forget_lapsed();
                let earlier = match table.records.get(&key).filter(|_| !submission.is_first_delivery) {
                    Some(seen) if seen.body_hash != body_hash => {
                        return Err(Rejection::new(
                            RejectionKind::Invalid,
                            "this Idempotency-Key was used for another body",
                        ));
                    }
                    Some(Record { outcome, .. }) if outcome.delivered_part.is_none() => {
                        return Ok(Lookup::Seen(Accepted { duplicate: true, ..outcome.clone().answer()? }));
                    }
                    seen => seen.map(|seen| seen.outcome.clone()),
                };
                if table.in_progress.insert(key) {
                    return Ok(Lookup::New(Some(Reservation {
                        keys: keys.clone(),
                        queue: self.queue,
                        key,
                        body_hash,
                        earlier,
                    })));
                }
            }
            released.await;
        }
    }

    async fn load(&self) -> Result<Arc<Loaded>, Rejection> {
        let (mut reader, queue) = (self.store.reader(), self.queue);
        let read = move || {
            let mut table = Table::default();
            reader.scan(queue, Selection::default(), |_, message| {
                // Serde cannot read raw JSON, such as outputs, through a flattened field.
                if let Ok(StoredHash { body_hash }) = serde_json::from_slice(message.payload())
                    && let Ok(outcome) = serde_json::from_slice(message.payload())
                {
                    table.insert(message.id(), Record { body_hash, outcome }, message.age());
                }
                Pick::Skip
            })?;
            std::io::Result::Ok(Arc::new(Loaded { table: Mutex::new(table), ..Loaded::default() }))
        };
        tokio::task::spawn_blocking(read).await.map_err(unavailable)?.map_err(unavailable)
    }
}

impl Reservation {
    pub fn add_to(&self, change: &mut Transaction, outcome: &Outcome) {
        let stored = serde_json::to_vec(&Stored { body_hash: self.body_hash, outcome }).unwrap_or_default();
        let mut record = Messages::default();
        record.push(&Draft::new(self.key, 0, Content::Json), &stored);
        change.append(self.queue, Arc::new(record));
    }

    /// Makes the key known, once its messages are committed or delivered.
    pub fn remember(&self, outcome: Outcome) {
        self.keys.table.lock().insert(
            self.key,
            Record { body_hash: self.body_hash, outcome },
            Duration::ZERO,
        );
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.keys.table.lock().in_progress.remove(&self.key);
        self.keys.released.notify_waiters();
    }
}
