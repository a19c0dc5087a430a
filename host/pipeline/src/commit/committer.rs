//! Hands commits to the store, and decides what a full queue means for each.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use towline_connector::{Accepted, Rejection, RejectionKind};
use towline_store::{CommitError, QueueId, Store, Transaction};

use super::abandoned::AbandonedWork;
use super::{Commit, direct};
use crate::config::OnOverflow;
use crate::health::Events;

/// A listener that will offer a submission again hears this soon that there is no room, so that it can report
/// the wait and notice a stop.
const MAX_WAIT_BEFORE_RETRY: Duration = Duration::from_secs(1);

/// The one way by which submissions reach the store.
pub(crate) struct Committer {
    store: Arc<Store>,
    events: Arc<Events>,
    stop: watch::Receiver<()>,
    abandoned: AbandonedWork,
}

impl Committer {
    pub fn new(store: Arc<Store>, events: Arc<Events>, stop: watch::Receiver<()>) -> Self {
        Self { store, events, stop, abandoned: AbandonedWork::default() }
    }

    pub async fn admit(&self, mut commit: Commit) -> Result<Accepted, Rejection> {
        if self.abandoned.is_backed_up() {
            commit.count_rejected_for_now(&self.store);
            let cause = "too many earlier requests are still waiting for the disk or a destination";
            return Err(Rejection::unavailable(cause));
        }
        if commit.is_direct() {
            return self.deliver(commit).await;
        }
        let mut waiting_since = None;
        loop {
            let result;
            (commit, result) = self.sync(commit, Transaction::default()).await;
            let Err(error) = result else { return Ok(commit.accepted) };
            if let CommitError::QueueFull { queue } = &error {
                self.events.overflowed(QueueId::of(queue));
                let since = *waiting_since.get_or_insert_with(Instant::now);
                tokio::select! {
                    has_room = self.wait_for_room(&commit, QueueId::of(queue)) => if has_room { continue },
                    () = self.wait_is_over(&commit, since) => {}
                }
            }
            if let CommitError::TooLarge { .. } = error {
                commit.count_rejected(&self.store);
                return Err(Rejection::new(RejectionKind::TooLarge, error));
            }
            commit.count_rejected_for_now(&self.store);
            return Err(Rejection::unavailable(error));
        }
    }

    /// Makes one attempt to store a commit, and neither counts nor reports a failure. It gives the commit back, and says
    /// whether that is stored.
    pub async fn try_once(&self, commit: Commit) -> (Commit, bool) {
        if self.abandoned.is_backed_up() || commit.is_direct() {
            return (commit, false);
        }
        let (commit, result) = self.sync(commit, Transaction::default()).await;
        (commit, result.is_ok())
    }

    pub async fn commit_now(&self, commit: Commit, transaction: Transaction) -> Result<(), CommitError> {
        let (_, result) = self.sync(commit, transaction).await;
        if let Err(CommitError::QueueFull { queue }) = &result {
            self.events.overflowed(QueueId::of(queue));
        }
        result
    }

    /// Makes one attempt to store `commit` along with `transaction`, and gives the commit back for another.
    fn sync(
        &self,
        mut commit: Commit,
        mut transaction: Transaction,
    ) -> impl Future<Output = (Commit, Result<(), CommitError>)> {
        let size = commit.size();
        commit.add_to(&mut transaction, &commit.accepted.clone().into());
        let mut receipt = commit.offer(transaction, &self.store);
        let mut pending = commit;
        // Unlike an `async` block, this can move to another task after its first poll, and so needs no box.
        let syncing = poll_fn(move |context| {
            let result = ready!(Pin::new(&mut receipt).poll(context));
            if result.is_ok() {
                pending.after_sync();
            }
            Poll::Ready((std::mem::take(&mut pending), result))
        });
        // The store goes ahead if the caller hangs up, so the log lines and the key must follow too.
        self.abandoned.run_to_end(size, syncing)
    }

    async fn deliver(&self, commit: Commit) -> Result<Accepted, Rejection> {
        let is_keyed = commit.key.is_some();
        let size = commit.size();
        // The box keeps this seldom-used future from enlarging that of every submission.
        let delivery = Box::pin(direct::deliver(self.store.clone(), commit));
        // A caller with a key will ask again, so the outcome must be recorded even if it hangs up.
        if is_keyed { self.abandoned.run_to_end(size, delivery).await } else { delivery.await }
    }

    /// Says whether room has come. A submission waits for it only under `on_overflow: block`, and a file also for as long
    /// as the queue is draining.
    async fn wait_for_room(&self, commit: &Commit, queue: QueueId) -> bool {
        let Some(write) = commit.writes.iter().find(|write| write.queue == queue) else { return false };
        let Some(route) = &write.route else { return false };
        let mut status = route.transport.status();
        let mut departures = self.store.departures(queue);
        while route.on_overflow == OnOverflow::Block
            || (commit.file.is_some() && status.borrow_and_update().is_flowing())
        {
            if self.store.room(queue).takes(&write.messages) {
                return true;
            }
            tokio::select! {
                _ = departures.changed() => {}
                changed = status.changed() => if changed.is_err() { break },
            }
        }
        false
    }

    /// Ends when a submission that has waited for room `since` then must stop waiting.
    async fn wait_is_over(&self, commit: &Commit, since: Instant) {
        let mut stop = self.stop.clone();
        let memory_is_wanted = async {
            match &commit.memory {
                Some(memory) if commit.file.is_none() => memory.wanted().await,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = stop.changed() => {}
            () = sleep_until(since + MAX_WAIT_BEFORE_RETRY), if commit.will_retry => {}
            () = memory_is_wanted => {}
        }
    }
}
