//! Looks the node over several times a second, and raises an event when a problem starts or ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use towline_store::Transaction;

use super::Problem;
use crate::Node;
use crate::queues::{EventKind, Levels};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const LOOKS_PER_SAMPLE: u32 = 4;
/// A problem has ended once it has been gone for this long, so that one that comes and goes is not a flood of events.
const QUIET_TIME: Duration = Duration::from_secs(1);
const OPEN_PROBLEMS_KEY: &str = "problems";

/// The problems that have had their first event, by kind and source, and when each was last seen. The store keeps
/// them, so that each has one start and one end across restarts.
struct OpenProblems(BTreeMap<(String, String), (Problem, Instant)>);

impl OpenProblems {
    fn load(node: &Node) -> Self {
        let stored = node.store.value(OPEN_PROBLEMS_KEY).unwrap_or_default();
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

    fn update(&mut self, node: &Node) {
        let mut has_changed = false;
        for problem in node.problems() {
            if self.insert(problem.clone()) {
                node.events.record_problem(EventKind::ProblemStarted, problem);
                has_changed = true;
            }
        }
        for (_, (problem, _)) in self.0.extract_if(.., |_, (_, seen_at)| seen_at.elapsed() > QUIET_TIME) {
            node.events.record_problem(EventKind::ProblemEnded, problem);
            has_changed = true;
        }
        if has_changed {
            let open = Vec::from_iter(self.0.values().map(|(problem, _)| problem));
            let mut change = Transaction::default();
            change.set(OPEN_PROBLEMS_KEY, serde_json::to_vec(&open).ok());
            node.store.commit_later(change);
        }
    }
}

impl Node {
    /// Watches the queues' levels and the problems, until `stop` changes.
    pub(crate) async fn keep_watch(self: Arc<Self>, mut stop: watch::Receiver<()>) {
        let mut levels = Levels::default();
        let mut problems = OpenProblems::load(&self);
        let mut looks = tokio::time::interval(LOOK_INTERVAL);
        looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for look in (0..LOOKS_PER_SAMPLE).cycle() {
            tokio::select! {
                biased;
                _ = stop.changed() => return,
                _ = looks.tick() => {}
            }
            levels.look(&self.events, &self.store);
            problems.update(&self);
            if look == 0 {
                self.history.add(self.store.statuses());
                self.note_findings();
            }
        }
    }
}
