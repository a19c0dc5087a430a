//! A model queue, and the temporary queues that are made from it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use towline_connector::queues::TEMPORARY_MARK;
use towline_connector::{Rejection, RejectionKind};
use towline_pipeline::Pipeline;
use towline_store::{Message, Pick, QueueId, Reason, Selection, Transaction};

use super::Queue;
use crate::config::{LocalQueue, ModelQueue};
use crate::read_blocking;

/// The most that one commit purges.
const MAX_PURGED_BYTES: u64 = 4 << 20;
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub struct Model {
    pub name: String,
    settings: ModelQueue,
    pipeline: Arc<Pipeline>,
    /// Its temporary queues, by name.
    queues: Arc<Mutex<HashMap<String, Arc<Queue>>>>,
}

impl Model {
    pub fn new(name: &str, settings: &ModelQueue, pipeline: &Arc<Pipeline>) -> Self {
        Self {
            name: name.into(),
            settings: settings.clone(),
            pipeline: pipeline.clone(),
            queues: Arc::default(),
        }
    }

    /// Takes over the temporary queues of the same model from before a reload.
    pub fn take_over_from(&mut self, previous: &Self) {
        self.queues = previous.queues.clone();
    }

    pub fn find(&self, name: &str) -> Result<Arc<Queue>, Rejection> {
        let gone = || {
            Rejection::new(RejectionKind::Unknown, format!("this temporary queue of {} has ended", self.name))
        };
        self.queues.lock().get(name).cloned().ok_or_else(gone)
    }

    /// Makes a temporary queue, and gives its name. That holds a message id, and so is never used again.
    pub fn open(&self) -> Result<String, Rejection> {
        let name = format!("{}{TEMPORARY_MARK}{}", self.name, self.pipeline.ids().series().take());
        let mut queues = self.queues.lock();
        if queues.len() >= self.settings.max_queues.get().into() {
            return Err(Rejection::unavailable(format!(
                "model {} has its `max_queues` of {}",
                self.name,
                queues.len()
            )));
        }
        queues.insert(name.clone(), Arc::new(Queue::new(&name, &LocalQueue::default(), &self.pipeline)));
        Ok(name)
    }

    /// Deletes a temporary queue, and gives how many messages were purged.
    pub async fn delete(&self, name: &str) -> Result<u64, Rejection> {
        self.end(&*self.find(name)?);
        self.purge_orphans().await
    }

    fn end(&self, queue: &Queue) {
        self.queues.lock().remove(&queue.name);
        queue.is_deleted.send_replace(true);
        queue.leases.lock().clear();
    }

    /// Deletes idle queues until `stop` changes. It also purges messages that have no queue: those of an earlier run of the
    /// node, and those that were put just as their queue ended.
    pub async fn sweep(self: Arc<Self>, mut stop: watch::Receiver<()>) {
        let idle_limit = self.settings.idle.0;
        loop {
            let is_idle = |queue: &&Arc<Queue>| queue.consumers.idle_for() >= idle_limit;
            let idle: Vec<Arc<Queue>> = self.queues.lock().values().filter(is_idle).cloned().collect();
            for queue in idle {
                self.end(&queue);
            }
            // The store reports a failing disk, and the next round tries again.
            _ = self.purge_orphans().await;
            if timeout((idle_limit / 2).min(LONGEST_SWEEP_INTERVAL), stop.changed()).await.is_ok() {
                return;
            }
        }
    }

    async fn purge_orphans(&self) -> Result<u64, Rejection> {
        let store = self.pipeline.store();
        let id = QueueId::of(&self.name);
        let mut purged = 0;
        while store.has_unclaimed(id) {
            // The end is noted first, so that a queue which is opened after the list is made has its messages past it.
            let end = store.end(id);
            let open: HashSet<String> = self.queues.lock().keys().cloned().collect();
            let has_queue =
                move |message: &Message| message.attributes().target.is_some_and(|name| open.contains(&name));
            let mut reader = store.reader();
            let mut bytes = 0;
            let scan = move || {
                reader.scan(id, Selection { is_sparse: true, ..Selection::default() }, |at, message| {
                    if !end.has_passed(at) || has_queue(message) {
                        return Pick::Skip;
                    }
                    bytes += message.stored_size();
                    if bytes < MAX_PURGED_BYTES { Pick::Take } else { Pick::TakeLast }
                })
            };
            let orphans = read_blocking(scan).await?;
            if orphans.is_empty() {
                break;
            }
            purged += orphans.len() as u64;
            let mut transaction = Transaction::default();
            transaction.remove(orphans, Reason::Purged);
            store.commit(transaction).await.map_err(Rejection::unavailable)?;
        }
        Ok(purged)
    }
}
