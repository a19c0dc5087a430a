//! What a source can ask of its node: stored positions, records of gaps, and reports of problems.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Failure, FailureKind, Gap, Intake, Position, Rejection, Source, Target};

/// How often a full node is tried again.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_DIRECT_PAUSE: Duration = Duration::from_secs(10);
/// A shorter wait for room is ordinary back-pressure, and is not reported.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(2);

/// The kinds of problem that a source can have at once. `status` shows the first that it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    /// The source cannot be opened, or its subscription has failed. The driver reports this.
    Link,
    /// The subscription is open, but its source does not answer. This ends with the subscription.
    Silence,
    /// The node does not take the next record. The driver reports this.
    Room,
    /// The source grants less than the settings ask for.
    Terms,
    /// Part of the source cannot be read, such as one tag or one file.
    Part,
}

/// The node, as a source sees it. It cannot submit records, since only the driver does that. A subscription can keep a clone.
#[derive(Clone)]
pub struct SourceContext {
    pub(super) intake: Arc<dyn Intake>,
    pub(super) target: Target,
    /// The source's addresses, as operators see them.
    pub(super) address: String,
    pub(super) queue_name: Option<String>,
    problems: Arc<Mutex<BTreeMap<Concern, String>>>,
}

impl SourceContext {
    pub(super) fn new(intake: Arc<dyn Intake>, source: &dyn Source) -> Self {
        let addresses = source.addresses().join(", ");
        let queue_name = source.queue_name().map(str::to_owned);
        let address = match &queue_name {
            Some(queue) => format!("{queue} on {addresses}"),
            None => addresses,
        };
        Self { intake, target: source.target(), address, queue_name, problems: Arc::default() }
    }

    /// The source's addresses, as operators see them.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The position that is stored under `key`, once the commits in progress have ended.
    pub async fn position(&self, key: &str) -> Option<Vec<u8>> {
        self.intake.position(key).await
    }

    /// Syncs a position with no record.
    pub async fn save_position(&self, position: Position) -> Result<(), Failure> {
        self.intake.save_position(position).await.map_err(cannot_store)
    }

    /// Syncs the record of a gap.
    pub async fn record_gap(&self, gap: Gap<'_>) -> Result<(), Failure> {
        self.intake.record_gap(gap).await.map_err(cannot_store)
    }

    /// Sets or ends one kind of problem, and says whether that is a change.
    pub fn set_problem(&self, concern: Concern, problem: Option<&str>) -> bool {
        let mut problems = self.problems.lock();
        if problems.get(&concern).map(String::as_str) == problem {
            return false;
        }
        match problem {
            Some(problem) => problems.insert(concern, problem.to_owned()),
            None => problems.remove(&concern),
        };
        self.intake.set_problem(problems.values().next().cloned());
        true
    }

    pub(super) fn has_problem(&self, concern: Concern) -> bool {
        self.problems.lock().contains_key(&concern)
    }

    /// Waits until the node is likely to take a record, for a source that counts each delivery against its message.
    pub async fn wait_for_room(&self) {
        let mut wait = RoomWait::new(self);
        while let Some(cause) = self.intake.lack_of_room(&self.target) {
            wait.cause = Some(cause);
            wait.report();
            sleep(RETRY_INTERVAL).await;
        }
    }
}

/// A wait for the node to take a record. It is a problem once it is long, and until this is dropped.
pub(super) struct RoomWait<'a> {
    context: &'a SourceContext,
    since: Instant,
    /// The last reason that the node gave.
    pub cause: Option<String>,
    is_reported: bool,
}

impl<'a> RoomWait<'a> {
    pub fn new(context: &'a SourceContext) -> Self {
        Self { context, since: Instant::now(), cause: None, is_reported: false }
    }

    /// The pause before the next try. With store and forward off each try reaches the destination, so they grow rarer.
    pub fn pause(&self) -> Duration {
        let SourceContext { intake, target, .. } = self.context;
        let longest = if intake.is_direct(target) { LONGEST_DIRECT_PAUSE } else { RETRY_INTERVAL };
        (self.since.elapsed() / 4).clamp(RETRY_INTERVAL, longest)
    }

    pub fn report(&mut self) {
        let SourceContext { intake, target, address, queue_name, .. } = self.context;
        // A slow destination with store and forward off is still taking messages.
        if self.since.elapsed() < LONG_WAIT || (self.cause.is_none() && intake.is_direct(target)) {
            return;
        }
        let cause = self.cause.as_deref().unwrap_or("the node's queue is full, or its disk or map is slow");
        let problem = match queue_name {
            Some(queue) => format!("messages wait on {queue}, as {cause}"),
            None => format!("messages wait at {address}, as {cause}"),
        };
        if !self.is_reported {
            tracing::warn!("{problem}");
            self.is_reported = true;
        }
        self.context.set_problem(Concern::Room, Some(&problem));
    }
}

impl Drop for RoomWait<'_> {
    fn drop(&mut self) {
        if self.is_reported {
            self.context.set_problem(Concern::Room, None);
        }
    }
}

fn cannot_store(rejection: Rejection) -> Failure {
    Failure::new(FailureKind::NotNow, format!("its position cannot be stored: {rejection}"))
}
