//! Checks the node several times a second, and raises an event when a problem starts or ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use towline_pipeline::{EventKind, QueueLevels};
use towline_store::{Store, Transaction};

use super::{Monitor, Problem};
use crate::parts::Parts;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const CHECKS_PER_SAMPLE: u32 = 4;
/// A problem has ended once it has been gone for this long, so that one that comes and goes is not a flood of events.
const QUIET_TIME: Duration = Duration::from_secs(1);
const OPEN_PROBLEMS_KEY: &str = "problems";

/// The problems that have had their first event, by kind and source, and when each was last seen. The store keeps
/// them, so that each has one start and one end across restarts.
struct OpenProblems(BTreeMap<(String, String), (Problem, Instant)>);

impl OpenProblems {
    fn load(store: &Store) -> Self {
        let stored = store.value(OPEN_PROBLEMS_KEY).unwrap_or_default();
        let mut open = Self(BTreeMap::new());
        for problem in serde_json::from_slice::<Vec<Problem>>(&stored).unwrap_or_default() {
            open.insert(problem);
        }
        open
    }

    /// Says whether the problem is new.
    fn insert(&mut self, problem: Problem) -> bool {
        self.0.insert((problem.kind.clone(), problem.source.clone()), (problem, Instant::now())).is_none()
    }

    fn update(&mut self, current: Vec<Problem>, parts: &Parts) {
        let record = |kind, problem: &Problem| {
            parts.events.record_problem(kind, &problem.kind, &problem.source, &problem.text)
        };
        let mut has_changed = false;
        for problem in current {
            if self.insert(problem.clone()) {
                record(EventKind::ProblemStarted, &problem);
                has_changed = true;
            }
        }
        for (_, (problem, _)) in self.0.extract_if(.., |_, (_, seen_at)| seen_at.elapsed() > QUIET_TIME) {
            record(EventKind::ProblemEnded, &problem);
            has_changed = true;
        }
        if has_changed {
            let open = Vec::from_iter(self.0.values().map(|(problem, _)| problem));
            let mut change = Transaction::default();
            change.set(OPEN_PROBLEMS_KEY, serde_json::to_vec(&open).ok());
            parts.store.commit_later(change);
        }
    }
}

impl Monitor {
    /// Watches the queues' levels and the problems, until `stop` changes.
    pub(crate) async fn watch(self: Arc<Self>, mut stop: watch::Receiver<()>) {
        let mut levels = QueueLevels::default();
        let mut problems = OpenProblems::load(&self.parts.store);
        let mut checks = tokio::time::interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for check in (0..CHECKS_PER_SAMPLE).cycle() {
            tokio::select! {
                biased;
                _ = stop.changed() => return,
                _ = checks.tick() => {}
            }
            levels.check(&self.parts.events, &self.parts.store);
            problems.update(self.problems(), &self.parts);
            if check == 0 {
                self.history.add(self.parts.store.statuses());
                self.parts.note_incidents();
            }
        }
    }
}
