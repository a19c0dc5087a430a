//! Takes events in: maps them, commits them, logs them, and only then says yes.

mod body;
mod direct;
mod file;
mod keys;
mod part;
mod prepare;
mod receiver;
mod replay;
mod seen_through;
mod upload;

use std::sync::Arc;

use towline_queue::{CommitError, Messages, QueueId, Transaction};
use towline_settings::suggest;
use towline_transports::{Accepted, Rejection, RejectionKind};

pub(crate) use self::body::{decode_text, empty};
pub use self::file::FileProgress;
use self::keys::Reservation;
pub(crate) use self::keys::{KEYS_QUEUE, Keys};
pub(crate) use self::part::Part;
pub(crate) use self::prepare::{Body, MAX_INLINE_BYTES, Prepared, Waiter, counter};
pub(crate) use self::receiver::Receiver;
pub use self::replay::Replayed;
use self::seen_through::seen_through;
pub use self::upload::{Chunk, Upload};
use crate::Node;
use crate::config::OnOverflow;

impl Prepared {
    /// Whether any of its messages is for a transport with store and forward off.
    pub fn is_direct(&self) -> bool {
        self.parts.iter().any(|part| !part.is_stored() && !part.messages.is_empty())
    }
}

/// Messages, and what is committed along with them.
struct Admission {
    prepared: Prepared,
    key: Option<Reservation>,
    file: Option<FileProgress>,
    /// See [`towline_transports::Submission::will_retry`].
    will_retry: bool,
}

impl Admission {
    fn new(prepared: Prepared) -> Self {
        Self { prepared, key: None, file: None, will_retry: false }
    }

    fn transaction(&self, accepted: &Accepted, mut change: Transaction) -> Transaction {
        for part in self.prepared.parts.iter().filter(|part| part.is_stored()) {
            change.append(part.queue, part.messages.clone());
        }
        self.prepared.mapped.iter().for_each(|mapped| mapped.add_to(&mut change));
        for (key, value) in &self.prepared.values {
            change.set(key, Some(value.clone()));
        }
        self.key.iter().for_each(|key| key.add_to(&mut change, accepted, None));
        self.file.iter().for_each(|file| file.add_to(&mut change));
        change
    }
}

impl Node {
    async fn admit(self: &Arc<Self>, admission: Admission) -> Result<Accepted, Rejection> {
        let admission = Arc::new(admission);
        let parts = &admission.prepared.parts;
        if admission.prepared.is_direct() {
            // A caller with a key will ask again, so what it started must be seen through even if it goes.
            let keyed = admission.key.is_some();
            let delivery = self.clone().deliver(admission);
            return if keyed { seen_through(delivery).await } else { delivery.await };
        }
        let mut stop = None;
        loop {
            // The commit goes ahead if the caller hangs up, so its log and its key must too.
            let error =
                match seen_through(self.clone().commit(admission.clone(), false, Transaction::default()))
                    .await
                {
                    Ok(accepted) => return Ok(accepted),
                    Err(error) => error,
                };
            if let CommitError::QueueFull { queue } = &error
                && let Some(part) = parts.iter().find(|part| part.queue == QueueId::of(queue))
            {
                self.events.overflowed(part.queue);
                let room = self.wait_for_room(part, admission.file.is_some());
                tokio::select! {
                    found = room => if found { continue },
                    _ = stop.get_or_insert_with(|| self.stop.subscribe()).changed() => {}
                }
            }
            let too_large = matches!(error, CommitError::TooLarge { .. });
            if too_large || !admission.will_retry {
                for part in parts {
                    self.count_refused(part.queue, part.messages.len());
                }
            }
            return Err(if too_large {
                Rejection::new(RejectionKind::TooLarge, error)
            } else {
                unavailable(error)
            });
        }
    }

    /// Commits stored messages along with `change`, with no waiting for room and nothing counted as refused.
    pub(crate) async fn commit_at_once(
        self: &Arc<Self>,
        prepared: Prepared,
        change: Transaction,
    ) -> Result<(), CommitError> {
        let committing = self.clone().commit(Arc::new(Admission::new(prepared)), false, change);
        let result = seen_through(committing).await;
        if let Err(CommitError::QueueFull { queue }) = &result {
            self.events.overflowed(QueueId::of(queue));
        }
        result.map(drop)
    }

    async fn commit(
        self: Arc<Self>,
        admission: Arc<Admission>,
        delivered: bool,
        change: Transaction,
    ) -> Result<Accepted, CommitError> {
        let accepted = Accepted { delivered, ..admission.prepared.accepted.clone() };
        self.store.commit(admission.transaction(&accepted, change)).await?;
        admission.prepared.parts.iter().filter(|_| !delivered).for_each(Part::log);
        admission.prepared.mapped.iter().for_each(|mapped| mapped.memories.lock().keep());
        admission.key.iter().for_each(|key| key.remember(&accepted, None));
        Ok(accepted)
    }

    /// Says whether room has come. Only `block` waits for it, and a file as long as its queue is draining.
    async fn wait_for_room(&self, part: &Part<Arc<Messages>>, is_file: bool) -> bool {
        let Some(route) = &part.route else { return false };
        let (mut status, mut departures) = (route.transport.status(), self.store.departures(route.queue));
        while route.on_overflow == OnOverflow::Block || (is_file && status.borrow_and_update().is_flowing()) {
            if self.store.room(route.queue).takes(&part.messages) {
                return true;
            }
            tokio::select! {
                _ = departures.changed() => {}
                changed = status.changed() => if changed.is_err() { break },
            }
        }
        false
    }

    fn count_refused(&self, queue: QueueId, count: usize) {
        let mut change = Transaction::default();
        change.count_refused(queue, count as u64);
        self.store.commit_later(change);
    }
}

pub(crate) fn unavailable(cause: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Unavailable, cause)
}

pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Rejection {
    let help = suggest(name, known.map(String::as_str));
    Rejection::new(RejectionKind::Unknown, format!("there is no {what} `{name}`; {help}"))
}
