//! The node's own events, which go to its event queue. Recording one never waits, and never causes another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use towline_settings::mask;
use towline_store::{CommitError, Content, IdSource, Loss, Messages, QueueId, Reason, Store, Transaction};
use towline_transports::{Happening, Parcel};

use crate::config::EVENT_QUEUE;
use crate::status::Problem;

/// More than this cannot be waiting unless the disk hangs or fails. Further ones are dropped.
const MAX_WAITING: usize = 1000;
/// Losses within this time of each other are one event, so that a flood does not push the rest out.
const GATHERING: Duration = Duration::from_millis(250);
/// A queue must fall below this share before it can be half full, or full, once more.
const EASED: f64 = 0.4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventKind {
    StoreAndForwardEntered,
    StoreAndForwardLeft,
    HalfFull,
    Full,
    TransportStopped,
    Expired,
    Evicted,
    Damaged,
    DeadLettered,
    FileFailed,
    Gap,
    ProblemStarted,
    ProblemEnded,
}

#[derive(Serialize)]
struct Event {
    event: EventKind,
    time: Timestamp,
    node: String,
    /// The transport, queue, channel or listener.
    source: String,
    /// The kind of a problem that has started or ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
}

pub(crate) struct Events {
    node: String,
    /// The queues whose losses and levels are events.
    names: Mutex<Arc<HashMap<QueueId, String>>>,
    waiting: Mutex<Vec<Event>>,
    /// Wakes the writer, perhaps to say when it has caught up.
    bell: mpsc::Sender<Option<oneshot::Sender<()>>>,
    overflowed: Mutex<HashSet<QueueId>>,
}

/// The other end of [`Events::bell`].
pub(crate) struct Bell(mpsc::Receiver<Option<oneshot::Sender<()>>>);

impl Events {
    pub fn new(node: &str) -> (Arc<Self>, Bell) {
        let (bell, rung) = mpsc::channel(1);
        (
            Arc::new(Self {
                node: node.into(),
                names: Mutex::default(),
                waiting: Mutex::default(),
                bell,
                overflowed: Mutex::default(),
            }),
            Bell(rung),
        )
    }

    pub fn watch<'a>(&self, queues: impl Iterator<Item = &'a String>) {
        let names = queues.filter(|name| *name != EVENT_QUEUE).map(|name| (QueueId::of(name), name.clone()));
        *self.names.lock() = Arc::new(names.collect());
    }

    pub fn record(&self, event: EventKind, source: &str, count: Option<u64>, detail: Option<String>) {
        self.add(Event { count, detail, ..self.event(event, source.into()) });
    }

    pub fn record_problem(&self, event: EventKind, Problem { kind, source, text }: Problem) {
        self.add(Event { problem: Some(kind), detail: Some(text), ..self.event(event, source) });
    }

    fn event(&self, event: EventKind, source: String) -> Event {
        Event {
            event,
            time: Timestamp::now(),
            node: self.node.clone(),
            source,
            problem: None,
            count: None,
            detail: None,
        }
    }

    fn add(&self, mut event: Event) {
        event.detail = event.detail.map(|detail| mask(&detail).into());
        let mut waiting = self.waiting.lock();
        let is_alike = |other: &&mut Event| {
            event.count.and(other.count).is_some()
                && other.event == event.event
                && other.source == event.source
        };
        if let Some(alike) = waiting.iter_mut().find(is_alike) {
            alike.count = alike.count.zip(event.count).map(|(earlier, more)| earlier + more);
            alike.detail = event.detail;
        } else if waiting.len() < MAX_WAITING {
            waiting.push(event);
        }
        _ = self.bell.try_send(None);
    }

    pub fn happened(&self, transport: &str, happening: Happening) {
        let (event, count, detail) = match happening {
            Happening::StoringBegan(cause) => (EventKind::StoreAndForwardEntered, None, Some(cause)),
            Happening::StoringEnded => (EventKind::StoreAndForwardLeft, None, None),
            Happening::Stopped(cause) => (EventKind::TransportStopped, None, Some(cause)),
            Happening::DeadLettered(detail) => (EventKind::DeadLettered, Some(1), Some(detail)),
        };
        self.record(event, transport, count, detail);
    }

    pub fn lost(&self, loss: &Loss) {
        let Some(name) = &self.names.lock().get(&loss.queue).cloned() else { return };
        let event = match loss.reason {
            Reason::Expired => EventKind::Expired,
            Reason::Damaged => EventKind::Damaged,
            _ => {
                self.overflowed(loss.queue);
                EventKind::Evicted
            }
        };
        self.record(event, name, Some(loss.count), None);
    }

    /// A queue has had no room for something.
    pub fn overflowed(&self, queue: QueueId) {
        self.overflowed.lock().insert(queue);
    }

    /// Waits until all that has been recorded is on the queue.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        if !self.waiting.lock().is_empty() && self.bell.send(Some(done)).await.is_ok() {
            _ = written.await;
        }
    }

    /// Puts events on their queue, for as long as the node lasts.
    pub async fn write(self: Arc<Self>, Bell(mut rung): Bell, store: Arc<Store>, ids: IdSource) {
        while let Some(mut asker) = rung.recv().await {
            let gathered = tokio::time::Instant::now() + GATHERING;
            while asker.is_none()
                && let Ok(Some(next)) = tokio::time::timeout_at(gathered, rung.recv()).await
            {
                asker = next;
            }
            let mut receipts = Vec::new();
            // Each has its own transaction, so that a queue too small for all of them keeps the newest.
            for event in std::mem::take(&mut *self.waiting.lock()) {
                let (mut messages, mut change) = (Messages::default(), Transaction::default());
                let payload = serde_json::to_vec(&event).unwrap_or_default();
                Parcel::new(ids.series().take(), event.time.as_microsecond(), Content::Json, &payload)
                    .add_to(&mut messages);
                change.append(QueueId::of(EVENT_QUEUE), Arc::new(messages));
                receipts.push((event, store.commit(change)));
            }
            let mut unwritten = Vec::new();
            for (event, receipt) in receipts {
                if let Err(CommitError::Disk(_) | CommitError::DiskFull) = receipt.await {
                    unwritten.push(event);
                }
            }
            if !unwritten.is_empty() {
                // The events that tell of a failing disk are written once it works again.
                self.waiting.lock().splice(..0, unwritten);
                _ = self.bell.try_send(None);
            }
            asker.into_iter().for_each(|asker| _ = asker.send(()));
        }
    }
}

/// The queues that are known to be half full, and full.
#[derive(Default)]
pub(crate) struct Levels {
    half: HashSet<QueueId>,
    full: HashSet<QueueId>,
}

impl Levels {
    /// Records those that have become so since the last look.
    pub fn look(&mut self, events: &Events, store: &Store) {
        let (overflowed, names) =
            (std::mem::take(&mut *events.overflowed.lock()), events.names.lock().clone());
        for (&queue, name) in &*names {
            let (room, capacity) = (store.room(queue), store.capacity(queue));
            let used =
                |room: u64, capacity: u64| capacity.saturating_sub(room) as f64 / capacity.max(1) as f64;
            let share = used(room.bytes, capacity.bytes).max(used(room.messages, capacity.messages));
            let report = |event| {
                events.record(event, name, None, Some(format!("{:.0}% of its limit is used", share * 100.0)))
            };
            if share < EASED {
                self.half.remove(&queue);
                self.full.remove(&queue);
            } else if share >= 0.5 {
                self.half.insert(queue).then(|| report(EventKind::HalfFull));
                ((share >= 1.0 || overflowed.contains(&queue)) && self.full.insert(queue))
                    .then(|| report(EventKind::Full));
            }
        }
    }
}
