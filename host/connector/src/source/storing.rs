//! Stores a subscription's records in order, and acknowledges each only after its sync.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::context::{LONG_WAIT, RETRY_INTERVAL, RoomWait};
use crate::{
    BadRecord, DeadLetter, Failure, IdempotencyKey, Position, Received, Record, RejectionKind, SourceContext,
    Submission, Subscription,
};

/// Once a subscription must end, the commit in progress gets this long, and so does its closing.
pub(super) const STOP_LIMIT: Duration = Duration::from_millis(1500);

/// Why the pending records will not all be stored.
enum Interruption {
    Stopped,
    Revoked,
    Failed(Failure),
}

impl From<Failure> for Interruption {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// What the node did with the records that it was offered.
enum Outcome {
    /// It has synced this many.
    Stored(usize),
    /// It took none of several, so fewer must be tried.
    TooMany,
    /// It cannot take the record now, for this reason.
    NotNow(String),
    /// It will never take the record, for this reason.
    Bad(String),
}

pub(super) struct Storing<'a> {
    subscription: &'a mut dyn Subscription,
    context: &'a SourceContext,
    stop: watch::Receiver<()>,
    /// The most records to try in one commit. It stays small through a run of bad records, or while room is short.
    batch_limit: usize,
    /// The key of the last bad record that went back to its source, so that it is counted only once.
    last_refused: Option<IdempotencyKey>,
}

impl<'a> Storing<'a> {
    pub fn new(
        subscription: &'a mut dyn Subscription,
        context: &'a SourceContext,
        stop: watch::Receiver<()>,
    ) -> Self {
        Self { subscription, context, stop, batch_limit: usize::MAX, last_refused: None }
    }

    /// Runs until the subscription fails or `stop` changes.
    pub async fn run(mut self) -> Result<(), Failure> {
        loop {
            let received = tokio::select! {
                biased;
                _ = self.stop.changed() => return Ok(()),
                received = self.subscription.receive(self.context) => received?,
            };
            let stored = match received {
                Received::Records(records) => self.store(&records).await,
                Received::Undecodable { record, reason } => self.set_aside(&record, &reason).await,
            };
            match stored {
                Ok(()) | Err(Interruption::Revoked) => {}
                Err(Interruption::Stopped) => return Ok(()),
                Err(Interruption::Failed(failure)) => return Err(failure),
            }
        }
    }

    async fn store(&mut self, mut pending: &[Record]) -> Result<(), Interruption> {
        let context = self.context;
        let mut wait = RoomWait::new(context);
        while let Some(first) = pending.first() {
            // The node looks a key up only for a record that is offered alone.
            let count = if first.key.is_some() { 1 } else { pending.len().min(self.batch_limit) };
            let position = self.subscription.position_after(count);
            let done = match self.commit(offer(context, &pending[..count], position), &wait).await? {
                Outcome::Stored(count) => count,
                // Halving finds a bad record, or the number that there is room for.
                Outcome::TooMany => {
                    self.batch_limit = count / 2;
                    continue;
                }
                Outcome::NotNow(cause) => {
                    self.pause(&wait, &cause).await?;
                    continue;
                }
                Outcome::Bad(reason) => self.set_aside(first, &reason).await.map(|()| 1)?,
            };
            self.batch_limit = self.batch_limit.max(2 * done);
            pending = &pending[done..];
            wait = RoomWait::new(context);
        }
        Ok(())
    }

    /// Deals with the first pending record, which the node will never accept.
    async fn set_aside(&mut self, record: &Record, reason: &str) -> Result<(), Interruption> {
        let context = self.context;
        let decision = self.subscription.reject(reason).await;
        if !matches!(decision, Ok(BadRecord::DeadLetter)) {
            self.log_refusal(record, reason);
        }
        match decision? {
            BadRecord::Revoked => return Err(Interruption::Revoked),
            BadRecord::Moved => return Ok(self.subscription.acknowledge(1).await?),
            BadRecord::DeadLetter => {}
        }
        let source = match self.subscription.origin() {
            Some(origin) => format!("{}, {origin}", context.address),
            None => context.address.clone(),
        };
        let wait = RoomWait::new(context);
        loop {
            let position = self.subscription.position_after(1);
            let letter = DeadLetter { target: &context.target, record, source: &source, reason, position };
            match self.commit(dead_letter(context, letter), &wait).await? {
                Outcome::NotNow(cause) => self.pause(&wait, &cause).await?,
                _ => return Ok(()),
            }
        }
    }

    fn log_refusal(&mut self, record: &Record, reason: &str) {
        let name = |key: &Option<IdempotencyKey>| key.as_ref().map(|key| key.bytes.clone());
        if record.key.is_none() || name(&record.key) != name(&self.last_refused) {
            self.last_refused.clone_from(&record.key);
            let SourceContext { intake, address, target, .. } = self.context;
            intake.log_refusal(address, target.map(), &record.body, reason);
        }
    }

    /// Runs a commit while the subscription keeps itself alive, and acknowledges what it has stored.
    async fn commit(
        &mut self,
        commit: impl Future<Output = Outcome>,
        wait: &RoomWait<'_>,
    ) -> Result<Outcome, Interruption> {
        let context = self.context;
        let mut commit = pin!(commit);
        let interruption = loop {
            tokio::select! {
                biased;
                outcome = &mut commit => return Ok(self.acknowledge(outcome).await?),
                interruption = self.interruption(false) => break interruption,
                // A slow destination with store and forward off is still taking messages.
                () = sleep(LONG_WAIT) => if !context.intake.is_direct(&context.target) {
                    wait.report("the node's queue is full, or its disk or map is slow");
                },
            }
        };
        // Finishing the commit spares the destination a duplicate. Revoked records can no longer be acknowledged.
        if !matches!(interruption, Interruption::Revoked) {
            _ = timeout(STOP_LIMIT, async { self.acknowledge(commit.await).await }).await;
        }
        Err(interruption)
    }

    async fn acknowledge(&mut self, outcome: Outcome) -> Result<Outcome, Failure> {
        if let Outcome::Stored(count) = outcome {
            self.subscription.acknowledge(count).await?;
        }
        Ok(outcome)
    }

    async fn pause(&mut self, wait: &RoomWait<'_>, cause: &str) -> Result<(), Interruption> {
        wait.report(cause);
        timeout(RETRY_INTERVAL, self.interruption(true)).await.map_or(Ok(()), Err)
    }

    async fn interruption(&mut self, is_waiting_for_room: bool) -> Interruption {
        tokio::select! {
            _ = self.stop.changed() => Interruption::Stopped,
            ended = self.subscription.keep_alive(self.context, is_waiting_for_room) => {
                ended.map_or_else(Interruption::Failed, |_| Interruption::Revoked)
            }
        }
    }
}

async fn offer(context: &SourceContext, records: &[Record], position: Option<Position>) -> Outcome {
    let [record] = records else {
        let is_stored = context.intake.try_submit_all(&context.target, records, position).await;
        return if is_stored { Outcome::Stored(records.len()) } else { Outcome::TooMany };
    };
    let submission =
        Submission { target: context.target.clone(), record: record.clone(), position, will_retry: true };
    match context.intake.submit(submission).await {
        Ok(_) => Outcome::Stored(1),
        // A message whose reply was bad has still been delivered.
        Err(rejection) if rejection.kind == RejectionKind::BadReply => Outcome::Stored(1),
        Err(rejection) if rejection.kind == RejectionKind::Unavailable => Outcome::NotNow(rejection.error),
        Err(rejection) => Outcome::Bad(rejection.error),
    }
}

async fn dead_letter(context: &SourceContext, letter: DeadLetter<'_>) -> Outcome {
    match context.intake.dead_letter(letter).await {
        Ok(()) => Outcome::Stored(1),
        Err(rejection) => Outcome::NotNow(rejection.error),
    }
}

/// Stores records that need no acknowledgement. If the future is dropped, `rest` has those that are not stored.
pub(super) async fn store_all(context: &SourceContext, rest: &mut &[Record]) {
    let mut limit = rest.len();
    while let Some(record) = rest.first() {
        let count = limit.min(rest.len());
        let mut outcome = offer(context, &rest[..count], None).await;
        if let Outcome::Bad(reason) = &outcome {
            let letter = DeadLetter {
                target: &context.target,
                record,
                source: &context.address,
                reason,
                position: None,
            };
            outcome = dead_letter(context, letter).await;
        }
        match outcome {
            Outcome::Stored(count) => {
                *rest = &rest[count..];
                limit = 2 * count;
            }
            Outcome::TooMany => limit = count / 2,
            Outcome::NotNow(_) | Outcome::Bad(_) => sleep(RETRY_INTERVAL).await,
        }
    }
}
