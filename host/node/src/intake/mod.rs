//! Takes events in: maps them, commits them, logs them, and only then says yes.

mod body;
mod cost;
mod direct;
mod file;
mod gather;
mod growth;
mod keys;
mod part;
mod prepare;
mod receiver;
mod replay;
mod seen_through;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use towline_settings::suggest;
use towline_store::{CommitError, Messages, QueueId, Transaction};
use towline_transports::{Accepted, Rejection, RejectionKind};

pub(crate) use self::body::{decode_text, empty};
pub(crate) use self::cost::Cost;
pub(crate) use self::file::FileClaim;
pub use self::file::FileProgress;
pub(crate) use self::keys::{KEYS_QUEUE, Keys};
use self::keys::{Outcome, Reservation};
pub(crate) use self::part::Part;
pub(crate) use self::prepare::{Body, MAX_INLINE_BYTES, Prepared, Waiter, counter};
pub(crate) use self::receiver::Receiver;
pub use self::replay::Replayed;
use self::seen_through::{is_backed_up, seen_through};
pub use self::upload::{Chunk, Upload};
use crate::Node;
use crate::config::OnOverflow;

/// A listener that will offer a submission again hears this soon that there is no room, so that it can report
/// the wait and notice a stop.
const RETRYING_PATIENCE: Duration = Duration::from_secs(1);

impl Prepared {
    /// The memory that its messages and log lines take.
    fn size(&self) -> usize {
        self.parts.iter().map(|part| part.messages.stored_size() as usize + part.log_size()).sum()
    }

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

    /// Whether it is known to come again if it is turned away for now. A file goes on from where it stopped.
    fn comes_again(&self) -> bool {
        self.will_retry || self.file.is_some()
    }

    fn transaction(&self, outcome: &Outcome, mut change: Transaction) -> Transaction {
        for part in self.prepared.parts.iter().filter(|part| part.is_stored()) {
            change.append(part.queue, part.messages.clone());
        }
        self.prepared.mapped.iter().for_each(|mapped| mapped.add_to(&mut change));
        for (key, value) in &self.prepared.values {
            change.set(key, Some(value.clone()));
        }
        if let Some(key) = &self.key {
            key.add_to(&mut change, outcome);
        }
        if let Some(file) = &self.file {
            file.add_to(&mut change);
        }
        change
    }
}

impl Node {
    async fn admit(self: &Arc<Self>, admission: Admission) -> Result<Accepted, Rejection> {
        let admission = Arc::new(admission);
        let prepared = &admission.prepared;
        if is_backed_up() {
            self.count_all_refused(&admission);
            return Err(unavailable(
                "too many earlier requests are still waiting for the disk or a destination",
            ));
        }
        if prepared.is_direct() {
            // A caller with a key will ask again, so what it started must be seen through even if it goes.
            let is_keyed = admission.key.is_some();
            let delivery = self.clone().deliver(admission.clone());
            return if is_keyed { seen_through(prepared.size(), delivery).await } else { delivery.await };
        }
        let mut first_refusal = None;
        loop {
            // The commit goes ahead if the caller hangs up, so its log and its key must too.
            let commit = self.clone().commit(admission.clone(), Transaction::default());
            let error = match seen_through(prepared.size(), commit).await {
                Ok(accepted) => return Ok(accepted),
                Err(error) => error,
            };
            if let CommitError::QueueFull { queue } = &error
                && let Some(part) = prepared.parts.iter().find(|part| part.queue == QueueId::of(queue))
            {
                self.events.overflowed(part.queue);
                let since = *first_refusal.get_or_insert_with(Instant::now);
                tokio::select! {
                    found = self.wait_for_room(part, admission.file.is_some()) => if found { continue },
                    () = self.out_of_patience(&admission, since) => {}
                }
            }
            if let CommitError::TooLarge { .. } = error {
                for part in &prepared.parts {
                    self.count_refused(part.queue, part.messages.len());
                }
                return Err(Rejection::new(RejectionKind::TooLarge, error));
            }
            self.count_all_refused(&admission);
            return Err(unavailable(error));
        }
    }

    /// Ends when a submission that has waited for room `since` then must stop waiting.
    async fn out_of_patience(&self, admission: &Admission, since: Instant) {
        let mut stop = self.stop.subscribe();
        tokio::select! {
            _ = stop.changed() => {}
            () = sleep_until(since + RETRYING_PATIENCE), if admission.will_retry => {}
            () = admission.prepared.cost.wanted(), if admission.file.is_none() => {}
        }
    }

    /// Commits stored messages along with `change`, with no waiting for room and nothing counted as refused.
    pub(crate) async fn commit_at_once(
        self: &Arc<Self>,
        prepared: Prepared,
        change: Transaction,
    ) -> Result<(), CommitError> {
        let size = prepared.size();
        let committing = self.clone().commit(Arc::new(Admission::new(prepared)), change);
        let result = seen_through(size, committing).await;
        if let Err(CommitError::QueueFull { queue }) = &result {
            self.events.overflowed(QueueId::of(queue));
        }
        result.map(drop)
    }

    async fn commit(
        self: Arc<Self>,
        admission: Arc<Admission>,
        change: Transaction,
    ) -> Result<Accepted, CommitError> {
        let outcome = Outcome::from(admission.prepared.accepted.clone());
        self.store.commit(admission.transaction(&outcome, change)).await?;
        for part in &admission.prepared.parts {
            part.log();
        }
        if let Some(mapped) = &admission.prepared.mapped {
            mapped.memories.lock().keep();
            mapped.mapping.refusals.end();
        }
        if let Some(key) = &admission.key {
            key.remember(outcome.clone());
        }
        Ok(outcome.accepted)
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

    fn count_all_refused(&self, admission: &Admission) {
        if !admission.comes_again() {
            for part in &admission.prepared.parts {
                self.count_refused(part.queue, part.messages.len());
            }
        }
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
