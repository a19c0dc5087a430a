//! Stores a broker's messages with their position, waits out a full queue, and reports what holds the listener up.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::RETRY_INTERVAL;
use crate::intake::Position;
use crate::{Failure, FailureKind, Intake, Rejection, RejectionKind, Sent, Submission, Target};

/// A shorter wait for room is ordinary back-pressure, and is not reported.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// The kinds of trouble that a listener can have at once. The first that it has is the one reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Concern {
    /// The broker cannot be reached, or does not answer.
    Link,
    /// The node does not take the next message.
    Room,
    /// The broker grants less than the settings ask for.
    #[cfg(feature = "mqtt")]
    Terms,
}

pub(crate) struct Keeper {
    /// The listener's addresses, as operators see them.
    address: String,
    target: Target,
    intake: Arc<dyn Intake>,
    troubles: Mutex<BTreeMap<Concern, String>>,
    /// The most messages to try in one commit. It stays small through a run of bad messages, or while room is short.
    batch_limit: AtomicUsize,
}

/// Ends the report of a wait, also when the wait is abandoned.
struct ReportedWait<'a>(&'a Keeper);

impl Drop for ReportedWait<'_> {
    fn drop(&mut self) {
        self.0.report(Concern::Room, None);
    }
}

impl Keeper {
    pub fn new(address: String, target: Target, intake: Arc<dyn Intake>) -> Self {
        Self { address, target, intake, troubles: Mutex::default(), batch_limit: usize::MAX.into() }
    }

    /// Sets or ends one kind of trouble, and says whether that is a change.
    pub fn report(&self, concern: Concern, trouble: Option<String>) -> bool {
        let mut troubles = self.troubles.lock();
        let before = match &trouble {
            Some(trouble) => troubles.insert(concern, trouble.clone()),
            None => troubles.remove(&concern),
        };
        self.intake.report(troubles.values().next().cloned());
        before != trouble
    }

    pub async fn position(&self, key: &str) -> Option<Vec<u8>> {
        self.intake.position(key).await
    }

    pub async fn save_position(&self, position: Position) -> Result<(), Failure> {
        self.intake.save_position(position).await.map_err(cannot_store)
    }

    pub async fn record_gap(
        &self,
        messages: Option<u64>,
        detail: &str,
        position: Option<Position>,
    ) -> Result<(), Failure> {
        self.intake.record_gap(messages, detail, position).await.map_err(cannot_store)
    }

    /// Stores the first of these messages, and as many more as can share its sync, and gives how many that is.
    /// A bad one goes to the dead-letter queue, and a full queue is waited out.
    /// `position_after` gives the source's position after so many of them.
    pub async fn keep(&self, messages: &[Sent], position_after: impl Fn(usize) -> Option<Position>) -> usize {
        let Some(first) = messages.first() else { return 0 };
        let obstacle = Mutex::new(None);
        let work = async {
            let limit = self.batch_limit.load(Ordering::Relaxed);
            let mut count = messages.len().min(limit);
            // Halving finds a bad message, or the number that there is room for.
            while count > 1
                && !self
                    .intake
                    .accept_together_at(&self.target, &messages[..count], position_after(count))
                    .await
            {
                count /= 2;
            }
            if count == 1 {
                self.keep_one(first, position_after(1), &obstacle).await;
            }
            if count < messages.len() {
                self.batch_limit.store(2 * count, Ordering::Relaxed);
            }
            count
        };
        self.reporting_wait(work, &obstacle).await
    }

    /// Puts a message that cannot be decoded on the dead-letter queue, as it came.
    #[cfg(feature = "amqp")]
    pub async fn keep_undecoded(&self, bytes: bytes::Bytes, reason: &str, position: Option<Position>) {
        let message = Sent { headers: vec![(crate::FRAGMENT_MARK.into(), "true".into())], ..bytes.into() };
        let obstacle = Mutex::new(None);
        self.reporting_wait(self.dead_letter(&message, reason, position, &obstacle), &obstacle).await;
    }

    /// Waits until the node is likely to take a message.
    #[cfg(feature = "amqp")]
    pub async fn wait_for_room(&self) {
        let obstacle = Mutex::new(None);
        let wait = async {
            while let Some(cause) = self.intake.lack_of_room(&self.target) {
                *obstacle.lock() = Some(cause);
                sleep(RETRY_INTERVAL).await;
            }
        };
        self.reporting_wait(wait, &obstacle).await;
    }

    /// Runs `work`, and reports it as trouble while it takes long. `obstacle` is the last reason why it had to wait.
    async fn reporting_wait<T>(&self, work: impl Future<Output = T>, obstacle: &Mutex<Option<String>>) -> T {
        let mut work = pin!(work);
        let mut reported = None;
        loop {
            if let Ok(done) = timeout(LONG_WAIT, &mut work).await {
                return done;
            }
            let known = obstacle.lock().clone();
            // A slow destination with store and forward off is still taking messages.
            if known.is_none() && self.intake.is_direct(&self.target) {
                continue;
            }
            let cause =
                known.unwrap_or_else(|| "the node's queue is full, or its disk or map is slow".into());
            let trouble = format!("messages wait at {}, as {cause}", self.address);
            if reported.is_none() {
                tracing::warn!("{trouble}");
                reported = Some(ReportedWait(self));
            }
            self.report(Concern::Room, Some(trouble));
        }
    }

    async fn keep_one(&self, message: &Sent, position: Option<Position>, obstacle: &Mutex<Option<String>>) {
        let submission =
            Submission { will_retry: true, ..Submission::new(self.target.clone(), message.clone()) };
        loop {
            match self.intake.accept_at(submission.clone(), position.clone()).await {
                Ok(_) | Err(Rejection { kind: RejectionKind::BadReply, .. }) => return,
                Err(Rejection { kind: RejectionKind::Unavailable, error, .. }) => {
                    *obstacle.lock() = Some(error)
                }
                Err(rejection) => {
                    return self.dead_letter(message, &rejection.error, position, obstacle).await;
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn dead_letter(
        &self,
        message: &Sent,
        reason: &str,
        position: Option<Position>,
        obstacle: &Mutex<Option<String>>,
    ) {
        let source = self.source_of(message);
        while let Err(rejection) =
            self.intake.dead_letter_at(&self.target, message, &source, reason, position.clone()).await
        {
            *obstacle.lock() = Some(rejection.error);
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// The listener's address, with the message's own topic, partition and offset where it has them.
    fn source_of(&self, message: &Sent) -> String {
        let object = format!("{{{}}}", message.members.as_deref().unwrap_or_default());
        let members: BTreeMap<String, serde_json::Value> = serde_json::from_str(&object).unwrap_or_default();
        let mut source = self.address.clone();
        for metadata in members.values() {
            for name in ["topic", "partition", "offset"] {
                match &metadata[name] {
                    serde_json::Value::Null => {}
                    serde_json::Value::String(text) => source += &format!(", {name} {text}"),
                    number => source += &format!(", {name} {number}"),
                }
            }
        }
        source
    }
}

fn cannot_store(rejection: Rejection) -> Failure {
    Failure::new(FailureKind::NotNow, format!("its position cannot be stored: {rejection}"))
}
