//! A model queue, and the temporary queues that are made from it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use towline_store::{MessageId, Pick, QueueId, Reason, Selection, Store, Transaction};
use towline_transports::{Rejection, RejectionKind, TEMPORARY_MARK};

use super::local::Local;
use crate::config::{LocalQueue, ModelQueue};
use crate::intake::unavailable;

const MAX_PURGED_BYTES: u64 = 4 << 20;
const LONGEST_ROUND: Duration = Duration::from_secs(5);

pub(super) struct Model {
    pub name: String,
    settings: ModelQueue,
    store: Arc<Store>,
    open: Arc<Mutex<HashMap<String, Arc<Local>>>>,
}

impl Model {
    pub fn new(name: &str, settings: &ModelQueue, store: &Arc<Store>) -> Self {
        Self { name: name.into(), settings: settings.clone(), store: store.clone(), open: Arc::default() }
    }

    /// Takes over the temporary queues from before a reload.
    pub fn succeeding(self, old: &Self) -> Self {
        Self { open: old.open.clone(), ..self }
    }

    pub fn find(&self, name: &str) -> Result<Arc<Local>, Rejection> {
        let gone = || {
            Rejection::new(RejectionKind::Unknown, format!("this temporary queue of {} has ended", self.name))
        };
        self.open.lock().get(name).cloned().ok_or_else(gone)
    }

    /// Gives the new queue's name. `id` is never used again, so neither is that.
    pub fn open(&self, id: MessageId) -> Result<String, Rejection> {
        let (name, mut open) = (format!("{}{TEMPORARY_MARK}{id}", self.name), self.open.lock());
        if open.len() >= self.settings.max_queues.get().into() {
            return Err(unavailable(format!("model {} has its `max_queues` of {}", self.name, open.len())));
        }
        open.insert(name.clone(), Arc::new(Local::new(&name, &LocalQueue::default(), &self.store)));
        Ok(name)
    }

    /// Gives how many messages were purged.
    pub async fn delete(&self, name: &str) -> Result<u64, Rejection> {
        self.end(&*self.find(name)?);
        self.purge_orphans().await
    }

    fn end(&self, local: &Local) {
        self.open.lock().remove(&local.name);
        local.is_deleted.send_replace(true);
        local.leases.lock().clear();
    }

    /// Ends idle queues. It also purges what a put has left as its queue ended, or an earlier run.
    pub async fn keep_tidy(self: Arc<Self>, mut stop: watch::Receiver<()>) {
        loop {
            let is_idle = |local: &&Arc<Local>| local.idle_for() >= self.settings.idle.0;
            let idle: Vec<Arc<Local>> = self.open.lock().values().filter(is_idle).cloned().collect();
            idle.iter().for_each(|local| self.end(local));
            // The store reports a failing disk, and the next round tries again.
            _ = self.purge_orphans().await;
            tokio::select! {
                () = tokio::time::sleep((self.settings.idle.0 / 2).min(LONGEST_ROUND)) => {}
                _ = stop.changed() => return,
            }
        }
    }

    async fn purge_orphans(&self) -> Result<u64, Rejection> {
        let (queue, mut purged) = (QueueId::of(&self.name), 0);
        while self.store.has_unclaimed(queue) {
            // A queue that is opened after this list is made can only have messages past this line.
            let end = self.store.end(queue);
            let open: HashSet<String> = self.open.lock().keys().cloned().collect();
            let (mut reader, mut bytes) = (self.store.reader(), 0);
            let scan = move || {
                reader.scan(queue, Selection { is_sparse: true, ..Selection::default() }, |at, message| {
                    if !end.has_passed(at)
                        || message.attributes().target.is_some_and(|name| open.contains(&name))
                    {
                        return Pick::Skip;
                    }
                    bytes += message.stored_size();
                    if bytes < MAX_PURGED_BYTES { Pick::Take } else { Pick::TakeLast }
                })
            };
            let orphans = spawn_blocking(scan).await.map_err(unavailable)?.map_err(unavailable)?;
            if orphans.is_empty() {
                break;
            }
            purged += orphans.len() as u64;
            let mut change = Transaction::default();
            change.remove(orphans, Reason::Purged);
            self.store.commit(change).await.map_err(unavailable)?;
        }
        Ok(purged)
    }
}
