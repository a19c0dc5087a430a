//! What a source can ask of its node: stored positions, records of gaps, and reports of trouble.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Failure, FailureKind, Gap, Intake, Position, Rejection, Target};

/// How often a full node is tried again.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// A shorter wait for room is ordinary back-pressure, and is not reported.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(2);

/// The kinds of problem that a source can have at once. `status` shows the first that it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    /// The source cannot be reached, or does not answer.
    Link,
    /// The node does not take the next record.
    Room,
    /// The source grants less than the settings ask for.
    Terms,
}

/// The node, as a source sees it. It cannot submit records, since only the driver does that.
pub struct SourceContext {
    pub(super) intake: Arc<dyn Intake>,
    pub(super) target: Target,
    /// The source's addresses, as operators see them.
    pub(super) address: String,
    problems: Mutex<BTreeMap<Concern, String>>,
}

impl SourceContext {
    pub(super) fn new(intake: Arc<dyn Intake>, target: Target, address: String) -> Self {
        Self { intake, target, address, problems: Mutex::default() }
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
    pub fn set_problem(&self, concern: Concern, problem: Option<String>) -> bool {
        let mut problems = self.problems.lock();
        let before = match &problem {
            Some(problem) => problems.insert(concern, problem.clone()),
            None => problems.remove(&concern),
        };
        let is_change = before != problem;
        if is_change {
            self.intake.set_problem(problems.values().next().cloned());
        }
        is_change
    }

    /// Waits until the node is likely to take a record, for a source that counts each delivery against its message.
    pub async fn wait_for_room(&self) {
        let wait = RoomWait::new(self);
        while let Some(cause) = self.intake.lack_of_room(&self.target) {
            wait.report(&cause);
            sleep(RETRY_INTERVAL).await;
        }
    }
}

/// A wait for the node to take a record. It is a problem once it is long, and until this is dropped.
pub(super) struct RoomWait<'a> {
    context: &'a SourceContext,
    since: Instant,
}

impl<'a> RoomWait<'a> {
    pub fn new(context: &'a SourceContext) -> Self {
        Self { context, since: Instant::now() }
    }

    pub fn report(&self, cause: &str) {
        if self.since.elapsed() >= LONG_WAIT {
            let problem = format!("messages wait at {}, as {cause}", self.context.address);
            if !self.context.problems.lock().contains_key(&Concern::Room) {
                tracing::warn!("{problem}");
            }
            self.context.set_problem(Concern::Room, Some(problem));
        }
    }
}

impl Drop for RoomWait<'_> {
    fn drop(&mut self) {
        self.context.set_problem(Concern::Room, None);
    }
}

fn cannot_store(rejection: Rejection) -> Failure {
    Failure::new(FailureKind::NotNow, format!("its position cannot be stored: {rejection}"))
}
