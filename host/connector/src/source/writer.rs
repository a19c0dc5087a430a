//! Stores a subscription's records in order, and acknowledges each only after its sync.

use std::pin::pin;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::context::{LONG_WAIT, RoomWait};
use crate::{
    Accepted, BadRecord, Concern, DeadLetter, FRAGMENT_MARK, Failure, Position, Received, Record, Rejection,
    RejectionKind, Revoked, SourceContext, Submission, Subscription,
};

/// Once a subscription must end, its pending records get this long, and so does its closing.
pub(super) const STOP_LIMIT: Duration = Duration::from_millis(1500);
/// The pause after an empty answer, which keeps a source that never waits from taking a whole core.
const IDLE_PAUSE: Duration = Duration::from_millis(10);

/// Why the pending records will not all be stored.
pub(super) enum Interruption {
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
    /// It has synced or delivered a lone record, and gives this answer.
    Answered(Result<Accepted, Rejection>),
    /// It took none of several, so fewer must be tried.
    TooMany,
    /// It cannot take the record now, for this reason.
    NotNow(String),
    /// It will never take the record, for this reason.
    Bad(String),
}

/// Gives one listener's records to the node. It outlasts the listener's subscriptions.
pub(super) struct Writer<'a> {
    context: &'a SourceContext,
    /// The most records to try in one commit. It stays small through a run of bad records, or while room is short.
    batch_limit: usize,
    /// True if all the records of some `receive` have been acknowledged since the driver last reset this.
    pub has_worked: bool,
}

impl<'a> Writer<'a> {
    pub fn new(context: &'a SourceContext) -> Self {
        Self { context, batch_limit: usize::MAX, has_worked: false }
    }

    /// Runs until the subscription fails or `stop` changes.
    pub async fn run(
        &mut self,
        subscription: &mut dyn Subscription,
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let mut stop_for_deadline = stop.clone();
        // Finishing the pending records spares their destination duplicates.
        let mut deadline = pin!(async {
            _ = stop_for_deadline.changed().await;
            sleep(STOP_LIMIT).await;
        });
        loop {
            let received = tokio::select! {
                biased;
                _ = stop.changed() => return Ok(()),
                received = subscription.receive() => received?,
            };
            let taken = tokio::select! {
                taken = self.take(subscription, received) => taken,
                () = &mut deadline => return Ok(()),
            };
            match taken {
                Ok(()) => {
                    self.has_worked = true;
                    self.context.set_problem(Concern::Link, None);
                }
                Err(Interruption::Revoked) => {}
                Err(Interruption::Failed(failure)) => return Err(failure),
            }
        }
    }

    async fn take(
        &mut self,
        subscription: &mut dyn Subscription,
        received: Received,
    ) -> Result<(), Interruption> {
        match received {
            Received::Records(records) if records.is_empty() => {
                sleep(IDLE_PAUSE).await;
                Ok(())
            }
            Received::Records(records) => self.store(subscription, &records).await,
            Received::Undecodable { mut record, reason } => {
                record.headers.push((FRAGMENT_MARK.into(), "true".into()));
                self.set_aside(subscription, &record, &reason).await
            }
        }
    }

    /// Stores and acknowledges the pending records. A bad one is set aside, and a full node is waited out.
    pub async fn store(
        &mut self,
        subscription: &mut dyn Subscription,
        mut pending: &[Record],
    ) -> Result<(), Interruption> {
        while !pending.is_empty() {
            let count = self.store_some(subscription, pending).await?;
            self.batch_limit = self.batch_limit.max(2 * count);
            pending = &pending[count..];
        }
        Ok(())
    }

    /// Stores the first pending record, and as many more as can share its sync. Gives how many that is.
    async fn store_some(
        &mut self,
        subscription: &mut dyn Subscription,
        pending: &[Record],
    ) -> Result<usize, Interruption> {
        let context = self.context;
        let mut wait = RoomWait::new(context);
        let reason = loop {
            // The node looks a key up only for a record that is offered alone.
            let keyless = pending.iter().take(self.batch_limit).take_while(|record| record.key.is_none());
            let count = keyless.count().max(1);
            let commit = offer(context, &pending[..count], subscription.position_after(count));
            match run_commit(subscription, commit, &mut wait).await? {
                Outcome::Stored(count) => return Ok(count),
                Outcome::Answered(_) => return Ok(1),
                // Halving finds a bad record, or the number that there is room for.
                Outcome::TooMany => self.batch_limit = count / 2,
                Outcome::NotNow(cause) => pause(subscription, &mut wait, cause).await?,
                Outcome::Bad(reason) => break reason,
            }
        };
        drop(wait);
        self.set_aside(subscription, &pending[0], &reason).await?;
        Ok(1)
    }

    /// Deals with the first pending record, which the node will never accept.
    async fn set_aside(
        &mut self,
        subscription: &mut dyn Subscription,
        record: &Record,
        reason: &str,
    ) -> Result<(), Interruption> {
        let decision = subscription.on_bad_record(reason).await;
        // The node itself logs a dead letter.
        if !matches!(decision, Ok(BadRecord::DeadLetter)) && !record.was_rejected {
            let SourceContext { intake, target, address, queue_name, .. } = self.context;
            intake.log_rejection(queue_name.as_ref().unwrap_or(address), target.map(), &record.body, reason);
        }
        match decision? {
            BadRecord::DeadLetter => self.dead_letter(subscription, record, reason).await,
            BadRecord::Moved => Ok(subscription.acknowledge(1).await?),
            BadRecord::Revoked => Err(Interruption::Revoked),
        }
    }

    async fn dead_letter(
        &mut self,
        subscription: &mut dyn Subscription,
        record: &Record,
        reason: &str,
    ) -> Result<(), Interruption> {
        let SourceContext { intake, target, address, .. } = self.context;
        let source = &origin(address, record);
        let mut wait = RoomWait::new(self.context);
        loop {
            let letter =
                DeadLetter { target, record, source, reason, position: subscription.position_after(1) };
            let commit = async {
                match intake.dead_letter(letter).await {
                    Ok(()) => Outcome::Stored(1),
                    Err(rejection) => Outcome::NotNow(rejection.error),
                }
            };
            let Outcome::NotNow(cause) = run_commit(subscription, commit, &mut wait).await? else {
                return Ok(());
            };
            pause(subscription, &mut wait, cause).await?;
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
        Ok(accepted) => Outcome::Answered(Ok(accepted)),
        // A message whose reply was bad has still been delivered.
        Err(rejection) if rejection.kind == RejectionKind::BadReply => Outcome::Answered(Err(rejection)),
        Err(rejection) if rejection.kind == RejectionKind::Unavailable => Outcome::NotNow(rejection.error),
        Err(rejection) => Outcome::Bad(rejection.error),
    }
}

/// Runs a commit while the subscription keeps itself alive, and acknowledges what it has stored.
async fn run_commit(
    subscription: &mut dyn Subscription,
    commit: impl Future<Output = Outcome>,
    wait: &mut RoomWait<'_>,
) -> Result<Outcome, Interruption> {
    let mut commit = pin!(commit);
    let failure = loop {
        tokio::select! {
            biased;
            outcome = &mut commit => return Ok(acknowledge(subscription, outcome).await?),
            ended = subscription.keep_alive() => match ended {
                Ok(Revoked) => return Err(Interruption::Revoked),
                Err(failure) => break failure,
            },
            () = sleep(LONG_WAIT) => wait.report(),
        }
    };
    // The subscription must hear of this commit, or it would give the same records up as unrepeatable.
    _ = timeout(STOP_LIMIT, async { acknowledge(subscription, commit.await).await }).await;
    Err(failure.into())
}

async fn acknowledge(subscription: &mut dyn Subscription, outcome: Outcome) -> Result<Outcome, Failure> {
    let count = match outcome {
        Outcome::Stored(count) => count,
        Outcome::Answered(answer) => {
            subscription.on_answer(answer);
            1
        }
        outcome => return Ok(outcome),
    };
    subscription.acknowledge(count).await?;
    Ok(Outcome::Stored(count))
}

/// Waits a little for a full node, while the subscription keeps itself alive.
async fn pause(
    subscription: &mut dyn Subscription,
    wait: &mut RoomWait<'_>,
    cause: String,
) -> Result<(), Interruption> {
    if subscription.on_full().is_some() {
        return Err(Interruption::Revoked);
    }
    wait.cause = Some(cause);
    wait.report();
    let Ok(ended) = timeout(wait.pause(), subscription.keep_alive()).await else { return Ok(()) };
    let Revoked = ended?;
    Err(Interruption::Revoked)
}

/// The source's address, with the record's own file name, topic, partition and offset where it has them.
fn origin(address: &str, record: &Record) -> String {
    let mut origin = address.to_owned();
    for facts in record.metadata.facts().into_iter().flat_map(|fields| fields.values()) {
        for name in ["name", "topic", "partition", "offset"] {
            match &facts[name] {
                Value::Null => {}
                Value::String(text) => origin += &format!(", {name} {text}"),
                number => origin += &format!(", {name} {number}"),
            }
        }
    }
    origin
}
