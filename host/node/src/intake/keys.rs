//! Idempotency keys. Each is a message on a queue of the node's own, committed with the events that it
//! names, so the two cannot come apart in a crash.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OnceCell};
use towline_queue::{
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

/// What a key was used for, and what its caller was told.
#[derive(Clone, Serialize, Deserialize)]
struct Outcome {
    body_hash: u64,
    accepted: Accepted,
    /// With store and forward off: so many of its messages were delivered, and the rest failed.
    delivered_part: Option<usize>,
}

#[derive(Default)]
struct Table {
    outcomes: HashMap<MessageId, Outcome>,
    /// Each key and when it lapses, oldest first.
    order: VecDeque<(MessageId, Instant)>,
    in_progress: HashSet<MessageId>,
}

impl Table {
    fn insert(&mut self, key: MessageId, outcome: Outcome, age: Duration) {
        self.outcomes.insert(key, outcome);
        self.order.push_back((key, Instant::now() + WINDOW.saturating_sub(age)));
    }

    fn forget_lapsed(&mut self) {
        let now = Instant::now();
        while let Some(&(key, lapses)) = self.order.front()
            && (lapses <= now || self.order.len() > MAX_KEYS)
        {
            self.order.pop_front();
            self.outcomes.remove(&key);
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
    /// How many of its messages an earlier attempt delivered.
    pub delivered: usize,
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
                let delivered = match table.outcomes.get(&key).filter(|_| !submission.is_first_delivery) {
                    Some(seen) if seen.body_hash == body_hash => match seen.delivered_part {
                        Some(delivered) => delivered,
                        None => {
                            return Ok(Lookup::Seen(Accepted { duplicate: true, ..seen.accepted.clone() }));
                        }
                    },
                    Some(_) => {
                        return Err(Rejection::new(
                            RejectionKind::Invalid,
                            "this Idempotency-Key was used for another body",
                        ));
                    }
                    None => 0,
                };
                if table.in_progress.insert(key) {
                    return Ok(Lookup::New(Some(Reservation {
                        keys: keys.clone(),
                        queue: self.queue,
                        key,
                        body_hash,
                        delivered,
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
                if let Ok(outcome) = serde_json::from_slice(message.payload()) {
                    table.insert(message.id(), outcome, message.age());
                }
                Pick::Skip
            })?;
            std::io::Result::Ok(Arc::new(Loaded { table: Mutex::new(table), ..Loaded::default() }))
        };
        tokio::task::spawn_blocking(read).await.map_err(unavailable)?.map_err(unavailable)
    }
}

impl Reservation {
    pub fn add_to(&self, change: &mut Transaction, accepted: &Accepted, delivered_part: Option<usize>) {
        let outcome = serde_json::to_vec(&Outcome {
            body_hash: self.body_hash,
            accepted: accepted.clone(),
            delivered_part,
        })
        .unwrap_or_default();
        let mut record = Messages::default();
        record.push(&Draft::new(self.key, 0, Content::Json), &outcome);
        change.append(self.queue, Arc::new(record));
    }

    /// Makes the key known, once its transaction is committed.
    pub fn remember(&self, accepted: &Accepted, delivered_part: Option<usize>) {
        self.keys.table.lock().insert(
            self.key,
            Outcome { body_hash: self.body_hash, accepted: accepted.clone(), delivered_part },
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
