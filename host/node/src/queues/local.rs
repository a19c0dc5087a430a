//! A queue that applications read, and who is using it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use towline_store::{QueueId, Reader, Store};
use towline_transports::{DEAD_LETTER_QUEUE, Rejection, RejectionKind, definition_of};

use super::lease::Lease;
use crate::config::{EVENT_QUEUE, LocalQueue};

/// A local queue, or a temporary one. A model's temporary queues share one queue of the store, and each of
/// their messages has its own queue's name as its target.
pub(super) struct Local {
    pub name: String,
    pub id: QueueId,
    pub lease_time: Duration,
    /// How many backouts move a message, and where to.
    pub backout: Option<(u64, String)>,
    /// Kept from get to get, since it has read ahead.
    pub reader: Mutex<Reader>,
    pub leases: Arc<Mutex<HashMap<String, Lease>>>,
    pub is_deleted: watch::Sender<bool>,
    is_exclusive: bool,
    access: Arc<Mutex<Access>>,
}

struct Access {
    visits: usize,
    left_at: Instant,
    owner: Option<Owner>,
    /// Signals the end of each visit.
    ended: watch::Sender<()>,
}

/// A consumer with exclusive use.
struct Owner {
    name: Option<String>,
    /// How long that outlasts its last visit.
    hold: Duration,
}

/// A get, from its start to the end of its lease.
pub(super) struct Visit(Arc<Mutex<Access>>);

impl Drop for Visit {
    fn drop(&mut self) {
        let mut access = self.0.lock();
        access.visits -= 1;
        access.left_at = Instant::now();
        access.ended.send_replace(());
    }
}

impl Local {
    pub fn new(name: &str, settings: &LocalQueue, store: &Store) -> Self {
        let moves = ![DEAD_LETTER_QUEUE, EVENT_QUEUE].contains(&name);
        Self {
            name: name.into(),
            id: QueueId::of(definition_of(name)),
            lease_time: settings.lease.0,
            backout: settings
                .backout
                .threshold
                .0
                .filter(|_| moves)
                .map(|limit| (limit, settings.backout.queue.clone())),
            reader: Mutex::new(store.reader()),
            leases: Arc::default(),
            is_deleted: watch::Sender::new(false),
            is_exclusive: settings.exclusive,
            access: Arc::new(Mutex::new(Access {
                visits: 0,
                left_at: Instant::now(),
                owner: None,
                ended: watch::Sender::default(),
            })),
        }
    }

    /// Takes over the leases and the consumers of the same queue from before a reload.
    pub fn succeeding(self, old: &Self) -> Self {
        Self { leases: old.leases.clone(), access: old.access.clone(), ..self }
    }

    /// The target that its messages have, if it is temporary.
    pub fn tag(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| definition_of(name) != *name)
    }

    /// A message is given on its own from this many backouts on, so that its neighbours never share its fate.
    pub fn isolation_threshold(&self) -> u64 {
        self.backout.as_ref().map_or(u64::MAX, |(threshold, _)| (threshold - 1).max(1))
    }

    pub fn open_gets(&self) -> usize {
        self.access.lock().visits
    }

    /// Changes whenever a get has ended.
    pub fn ended_gets(&self) -> watch::Receiver<()> {
        self.access.lock().ended.subscribe()
    }

    pub fn idle_for(&self) -> Duration {
        let access = self.access.lock();
        if access.visits > 0 { Duration::ZERO } else { access.left_at.elapsed() }
    }

    pub fn enter(&self, consumer: Option<&str>, exclusive: bool) -> Result<Visit, Rejection> {
        let conflict =
            |problem| Err(Rejection::new(RejectionKind::Conflict, format!("queue {} {problem}", self.name)));
        let mut access = self.access.lock();
        let (visits, away) = (access.visits, access.left_at.elapsed());
        access.owner.take_if(|owner| visits == 0 && away >= owner.hold);
        match &access.owner {
            Some(owner) if consumer.is_some() && owner.name.as_deref() == consumer => {}
            Some(_) => return conflict("is in another consumer's exclusive use"),
            None if !exclusive && !self.is_exclusive => {}
            None if visits > 0 => return conflict("is in use, so it cannot be had exclusively"),
            None => {
                let hold = consumer.map_or(Duration::ZERO, |_| self.lease_time);
                access.owner = Some(Owner { name: consumer.map(Into::into), hold });
            }
        }
        access.visits += 1;
        Ok(Visit(self.access.clone()))
    }

    /// Ends a consumer's exclusive use once its gets have ended. Says whether it had that.
    pub fn close(&self, consumer: &str) -> bool {
        let mut access = self.access.lock();
        let owner = access.owner.as_mut().filter(|owner| owner.name.as_deref() == Some(consumer));
        owner.map(|owner| owner.hold = Duration::ZERO).is_some()
    }
}
