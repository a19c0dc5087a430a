//! The node's own events, which go to its event queue. Recording one never waits, and never causes another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use towline_connector::{DEAD_LETTER_QUEUE, Envelope};
use towline_delivery::TransportEvent;
use towline_settings::mask;
use towline_store::{CommitError, Content, IdSource, Loss, Messages, QueueId, Reason, Store, Transaction};

use super::EVENT_QUEUE;

/// This many events can be waiting only if the disk hangs or fails. Further ones are dropped.
const MAX_WAITING: usize = 1000;
/// Losses within this time of each other make one event, so that a flood does not push the other events out.
const MERGE_WINDOW: Duration = Duration::from_millis(250);

/// What an event tells of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each is an event of the same name in the manual")]
pub enum EventKind {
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

/// Wakes the writer. If it holds a sender, the writer does not wait for more events, and says when it is done.
type Wake = Option<oneshot::Sender<()>>;

/// Collects the node's events for its [`EventWriter`].
pub struct Events {
    node: String,
    /// The names of the queues whose losses and levels are events.
    pub(super) watched: Mutex<Arc<HashMap<QueueId, String>>>,
    /// The queues that have lacked room since their levels were last checked.
    pub(super) overflowed: Mutex<HashSet<QueueId>>,
    /// When each queue last lacked room.
    last_overflows: Mutex<HashMap<QueueId, Instant>>,
    waiting: Mutex<Vec<Event>>,
    wake: mpsc::Sender<Wake>,
}

/// Puts the recorded events on the event queue.
pub struct EventWriter {
    events: Arc<Events>,
    wakes: mpsc::Receiver<Wake>,
}

impl Events {
    /// The writer is separate because it needs the store, which can cause events while it opens.
    pub fn new(node: &str) -> (Arc<Self>, EventWriter) {
        let (wake, wakes) = mpsc::channel(1);
        let events = Arc::new(Self {
            node: node.into(),
            watched: Mutex::default(),
            overflowed: Mutex::default(),
            last_overflows: Mutex::default(),
            waiting: Mutex::default(),
            wake,
        });
        (events.clone(), EventWriter { events, wakes })
    }

    /// Says which queues' losses and levels are events.
    pub fn watch<'a>(&self, queues: impl IntoIterator<Item = &'a String>) {
        let names = queues.into_iter().filter(|name| *name != EVENT_QUEUE);
        *self.watched.lock() = Arc::new(names.map(|name| (QueueId::of(name), name.clone())).collect());
    }

    /// Records an event. One with a `count` is merged with a waiting event of the same kind and source.
    pub fn record(&self, kind: EventKind, source: &str, count: Option<u64>, detail: Option<String>) {
        self.add(Event { count, detail, ..self.event(kind, source) });
    }

    /// Records that a problem of the kind `problem` has started or ended.
    pub fn record_problem(&self, kind: EventKind, problem: &str, source: &str, text: &str) {
        self.add(Event {
            problem: Some(problem.into()),
            detail: Some(text.into()),
            ..self.event(kind, source)
        });
    }

    /// Logs and records that messages from `origin` have gone to the dead-letter queue.
    pub fn dead_lettered(&self, origin: &str, count: u64, reason: &str) {
        tracing::warn!("{origin}: {count} message(s) moved to {DEAD_LETTER_QUEUE}: {reason}");
        self.record(EventKind::DeadLettered, origin, Some(count), Some(reason.into()));
    }

    /// Records messages that the store has dropped.
    pub fn lost(&self, loss: &Loss) {
        let Some(name) = self.watched.lock().get(&loss.queue).cloned() else { return };
        let kind = match loss.reason {
            Reason::Expired => EventKind::Expired,
            Reason::Damaged => EventKind::Damaged,
            _ => {
                self.overflowed(loss.queue);
                EventKind::Evicted
            }
        };
        self.record(kind, &name, Some(loss.count), None);
    }

    /// Notes that a queue has had no room for something, and so counts as full.
    pub fn overflowed(&self, queue: QueueId) {
        self.overflowed.lock().insert(queue);
        self.last_overflows.lock().insert(queue, Instant::now());
    }

    /// How long ago a queue last had no room for something.
    pub fn since_overflow(&self, queue: QueueId) -> Option<Duration> {
        self.last_overflows.lock().get(&queue).map(Instant::elapsed)
    }

    /// Waits until all that has been recorded is on the queue.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        if !self.waiting.lock().is_empty() && self.wake.send(Some(done)).await.is_ok() {
            _ = written.await;
        }
    }

    pub(crate) fn record_of_transport(&self, transport: &str, event: TransportEvent) {
        let (kind, count, detail) = match event {
            TransportEvent::StoringBegan(cause) => (EventKind::StoreAndForwardEntered, None, Some(cause)),
            TransportEvent::StoringEnded => (EventKind::StoreAndForwardLeft, None, None),
            TransportEvent::Stopped(cause) => (EventKind::TransportStopped, None, Some(cause)),
            TransportEvent::DeadLettered(detail) => (EventKind::DeadLettered, Some(1), Some(detail)),
        };
        self.record(kind, transport, count, detail);
    }

    fn event(&self, kind: EventKind, source: &str) -> Event {
        let node = self.node.clone();
        let time = Timestamp::now();
        Event { event: kind, time, node, source: source.into(), problem: None, count: None, detail: None }
    }

    fn add(&self, mut event: Event) {
        event.detail = event.detail.map(|detail| mask(&detail).into());
        let mut waiting = self.waiting.lock();
        let is_alike = |other: &&mut Event| {
            other.count.is_some() && other.event == event.event && other.source == event.source
        };
        if let Some(more) = event.count
            && let Some(alike) = waiting.iter_mut().find(is_alike)
        {
            alike.count = alike.count.map(|earlier| earlier + more);
            alike.detail = event.detail;
        } else if waiting.len() < MAX_WAITING {
            waiting.push(event);
        }
        _ = self.wake.try_send(None);
    }
}

impl EventWriter {
    /// Writes events until this future is dropped.
    pub async fn run(mut self, store: Arc<Store>, ids: IdSource) {
        while let Some(mut flusher) = self.wakes.recv().await {
            let deadline = Instant::now() + MERGE_WINDOW;
            while flusher.is_none()
                && let Ok(Some(next)) = timeout_at(deadline, self.wakes.recv()).await
            {
                flusher = next;
            }
            self.write_waiting(&store, &ids).await;
            if let Some(flusher) = flusher {
                _ = flusher.send(());
            }
        }
    }

    async fn write_waiting(&self, store: &Store, ids: &IdSource) {
        let waiting = std::mem::take(&mut *self.events.waiting.lock());
        let mut receipts = Vec::new();
        // Each event has its own transaction, so that a queue too small for all of them keeps the newest.
        for event in waiting {
            let payload = serde_json::to_vec(&event).unwrap_or_default();
            let mut messages = Messages::default();
            Envelope::new(ids.series().take(), event.time.as_microsecond(), Content::Json, &payload)
                .add_to(&mut messages);
            let mut transaction = Transaction::default();
            transaction.append(QueueId::of(EVENT_QUEUE), Arc::new(messages));
            receipts.push((event, store.commit(transaction)));
        }
        let mut unwritten = Vec::new();
        for (event, receipt) in receipts {
            if let Err(CommitError::Disk(_) | CommitError::DiskFull) = receipt.await {
                unwritten.push(event);
            }
        }
        if !unwritten.is_empty() {
            // The events that tell of a failing disk are written once it works again.
            self.events.waiting.lock().splice(..0, unwritten);
            _ = self.events.wake.try_send(None);
        }
    }
}
