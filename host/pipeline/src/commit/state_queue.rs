//! The keys of a map's `previous` and `on_change`, as messages on a hidden queue.
//!
//! Every segment repeats all of the store's values, so those cannot hold many keys. On a queue, a commit appends only
//! the keys that it has changed. Once most of the queue is out of date, one transaction replaces it with all of the
//! present keys. That costs no more than the commits since the last time did.

use std::io;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;
use towline_connector::Rejection;
use towline_mapping::MapState;
use towline_store::{
    Bookmark, Content, Draft, MessageId, Messages, Policy, QueueId, Reason, Selection, Store, Transaction,
};

use crate::convert::{Converters, Mapper, SharedState, StoredKeys};
use crate::health::{Incident, IncidentKind};

/// A map's name follows this in the name of its queue.
const NAME_PREFIX: &str = "#map-state/";
/// A queue is rewritten when it is larger by this than twice its present keys.
const SLACK_BYTES: u64 = 256 * 1024;
/// Messages are read in order to be removed, this much at a time.
const CLAIM_BYTES: u64 = 1 << 20;

type Locked = OwnedMutexGuard<SharedState>;

/// The queue of one map.
pub(crate) struct StateQueue<'a> {
    mapper: &'a Mapper,
    store: &'a Store,
    name: String,
    id: QueueId,
}

/// Blocks of keys on their way to a map's queue.
#[derive(Default)]
pub(super) struct Blocks(Messages);

fn queue_name(mapper: &Mapper) -> String {
    [NAME_PREFIX, &mapper.name].concat()
}

impl Blocks {
    pub fn push(&mut self, block: &[u8]) {
        self.0.push(&Draft::new(MessageId(0), 0, Content::Bytes), block);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_to(self, transaction: &mut Transaction, mapper: &Mapper) {
        if !self.is_empty() {
            transaction.append(QueueId::of(&queue_name(mapper)), Arc::new(self.0));
        }
    }
}

impl<'a> StateQueue<'a> {
    fn of(mapper: &'a Mapper, store: &'a Store) -> Self {
        let name = queue_name(mapper);
        Self { mapper, store, id: QueueId::of(&name), name }
    }

    /// Whether [`Self::make_ready`] has nothing to do.
    pub(super) fn is_ready(mapper: &Mapper, shared: &SharedState, store: &Store) -> bool {
        shared.keys == StoredKeys::Same
            && shared.ready_for.as_ptr() == Arc::as_ptr(&mapper.map)
            && !StateQueue::of(mapper, store).is_oversized(&shared.state)
    }

    /// Makes a map's keys ready for a submission: read, suited to the map's settings, and within their limits.
    /// The keys are read at the first event, so that starting the node does not wait for them.
    pub(super) async fn make_ready(
        mapper: &Arc<Mapper>,
        mut shared: Locked,
        store: &Arc<Store>,
    ) -> Result<Locked, Rejection> {
        let mapper = mapper.clone();
        let store = store.clone();
        // The task has the lock, so it ends its work even if the caller hangs up.
        let task = tokio::task::spawn_blocking(move || {
            let queue = StateQueue::of(&mapper, &store);
            if shared.keys == StoredKeys::Unread {
                queue.read(&mut shared.state).map_err(Rejection::unavailable)?;
                shared.keys = StoredKeys::Same;
            }
            if queue.has_other_paths() {
                shared.state.forget_previous();
                shared.keys = StoredKeys::Stale;
            }
            if queue.needs_rewrite(&mut shared) {
                shared.keys = StoredKeys::Stale;
                queue.trim(&mut shared.state);
                queue.rewrite(&shared.state)?;
                shared.keys = StoredKeys::Same;
            }
            queue.note_paths();
            shared.ready_for = Arc::downgrade(&mapper.map);
            Ok(shared)
        });
        task.await.map_err(Rejection::unavailable)?
    }

    /// Removes the keys of each map that is gone, or that no longer remembers any.
    pub fn remove_unused(converters: &Converters, store: &Store) -> io::Result<()> {
        for queue in store.statuses().iter().filter(|queue| queue.ledger.queued > 0) {
            let Some(map) = queue.name.strip_prefix(NAME_PREFIX) else { continue };
            let mapper = converters.mappers.get(map);
            if mapper.map_or(!converters.is_complete, |mapper| mapper.map.trigger.remembers()) {
                continue;
            }
            // A state that is locked is emptied by its map's next submission.
            if let Some(Ok(mut shared)) = mapper.and_then(|mapper| Some(mapper.state.as_ref()?.try_lock())) {
                shared.forget_keys();
            }
            store.commit_later(removal_of_all(QueueId::of(&queue.name), store)?);
        }
        Ok(())
    }

    fn paths_key(&self) -> String {
        format!("map/{}/paths", self.mapper.name)
    }

    /// Whether an input that `previous` depends on has another path now, so that what it remembers is of something else.
    fn has_other_paths(&self) -> bool {
        let stored = self.store.value(&self.paths_key()).and_then(|json| serde_json::from_slice(&json).ok());
        let was: Vec<(String, String)> = stored.unwrap_or_default();
        self.mapper
            .map
            .trigger
            .paths()
            .any(|(name, path)| was.iter().any(|was| was.0 == *name && was.1 != *path))
    }

    fn note_paths(&self) {
        let paths = serde_json::to_vec(&Vec::from_iter(self.mapper.map.trigger.paths())).ok();
        if paths != self.store.value(&self.paths_key()) {
            let mut transaction = Transaction::default();
            transaction.set(self.paths_key(), paths);
            self.store.commit_later(transaction);
        }
    }

    /// Also drops the keys that an edit of the map has made meaningless.
    fn needs_rewrite(&self, shared: &mut SharedState) -> bool {
        if shared.state.adopt(&self.mapper.map.trigger) {
            shared.keys = StoredKeys::Stale;
        }
        shared.keys == StoredKeys::Stale || self.is_oversized(&shared.state)
    }

    fn is_oversized(&self, state: &MapState) -> bool {
        state.is_overfull() || self.store.status(self.id).bytes > 2 * state.stored_size() as u64 + SLACK_BYTES
    }

    /// A block that is lost to damage may have changed any key, so all that came before it is dropped. The store counts
    /// it as damaged, which is an incident.
    fn read(&self, state: &mut MapState) -> io::Result<()> {
        self.store.declare(&self.name, Policy::default());
        state.forget_keys();
        let mut next = 0;
        self.store.reader().peek(self.id, Bookmark::default(), false, |position, message| {
            if position.seq != next {
                state.forget_keys();
            }
            if !state.read(message.payload()) {
                state.forget_keys();
            }
            next = position.seq + 1;
            true
        })?;
        if next != self.store.status(self.id).ledger.accepted {
            state.forget_keys();
        }
        Ok(())
    }

    /// Keeps the state within its limits. A key that `previous` forgets can give a wrong result, so that is an incident.
    fn trim(&self, state: &mut MapState) {
        let forgotten = state.trim(&self.mapper.map.trigger);
        if forgotten > 0 {
            let source = &self.mapper.name;
            let detail = &format!(
                "map {source} has too many keys for `previous`, and has forgotten the {forgotten} that it saw longest ago, \
                 so the next event of each counts as its first; if old keys never return, set `previous.ttl`"
            );
            tracing::warn!("{detail}");
            let incident = Incident { kind: IncidentKind::KeysForgotten, source, messages: None, detail };
            self.store.commit_later(incident.transaction());
        }
    }

    fn rewrite(&self, state: &MapState) -> Result<(), Rejection> {
        let mut transaction = removal_of_all(self.id, self.store).map_err(Rejection::unavailable)?;
        let mut blocks = Blocks(Messages::with_capacity(state.stored_size() + state.stored_size() / 64));
        state.write_kept(|block| blocks.push(block));
        blocks.add_to(&mut transaction, self.mapper);
        Handle::current().block_on(self.store.commit(transaction)).map_err(Rejection::unavailable)
    }
}

fn removal_of_all(queue: QueueId, store: &Store) -> io::Result<Transaction> {
    let mut transaction = Transaction::default();
    let mut reader = store.reader();
    loop {
        let batch = reader.claim(queue, Selection::default(), usize::MAX, CLAIM_BYTES)?;
        if batch.is_empty() {
            return Ok(transaction);
        }
        transaction.remove(batch, Reason::Purged);
    }
}
