//! What needs an operator. `status --check`, the metrics, the events and the console all take this one list.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use towline_settings::mask;
use towline_store::QueueId;
use towline_transports::{DEAD_LETTER_QUEUE, State, TransportStatus};

use crate::Node;
use crate::config::{EVENT_QUEUE, QueueSettings};
use crate::intake::KEYS_QUEUE;
use crate::plan::Plan;

/// A queue is a problem from this share of its `max_storage` or its `max_depth` on.
const NEARLY_FULL: f64 = 0.8;

/// A problem stays the same one, whatever its text, for as long as its kind and source do.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub kind: String,
    pub source: String,
    pub text: String,
}

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, kind: &str, source: &str, text: String) {
        self.0.push(Problem { kind: kind.into(), source: source.into(), text: mask(&text).into() });
    }
}

impl Node {
    /// Why it can accept nothing. A destination's outage is no reason, since that is what the queue is for.
    pub(crate) fn unreadiness(&self) -> Option<String> {
        if self.running.load(Ordering::Relaxed) {
            self.store.fault()
        } else {
            Some("the node is not running".into())
        }
    }

    /// Reads nothing from disk, so a disk that hangs cannot hide its own problem.
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let plan = self.plan();
        let mut problems = Problems::default();
        self.find_own_problems(&mut problems);
        for (name, listener) in self.listeners.lock().iter() {
            if let Some(trouble) = &*listener.trouble.lock() {
                problems.add("listener_trouble", name, format!("listener {name} is in trouble: {trouble}"));
            }
        }
        self.find_failures(&plan, &mut problems);
        for (name, route) in &plan.routes {
            if let Some(what) = of_transport(&route.transport.status().borrow(), route.stores) {
                problems.add("cannot_deliver", name, format!("transport {name} {what}"));
            }
        }
        self.find_queue_problems(&plan, &mut problems);
        for report in self.incidents().iter().filter(|report| report.unacknowledged > 0) {
            let text = format!("{} (`status --acknowledge` clears this)", report.describe());
            problems.add(&report.kind.word(), &report.source, text);
        }
        problems.0
    }

    /// Ends the runs of refusals and failures, whose next try may never come, and gives those that were problems.
    pub(super) fn forget_failures(&self) -> Vec<String> {
        let plan = self.plan();
        let mut problems = Problems::default();
        self.find_failures(&plan, &mut problems);
        for listener in self.listeners.lock().values() {
            listener.refusals.end();
        }
        for mapping in plan.maps.values() {
            mapping.refusals.end();
        }
        self.failing_triggers.lock().clear();
        problems.0.into_iter().map(|problem| problem.text).collect()
    }

    fn find_own_problems(&self, problems: &mut Problems) {
        let node = &self.project.name;
        if let Some(cause) = self.unreadiness() {
            problems.add("not_ready", node, cause);
        }
        if self.shelf.disk.is_short() {
            problems.add(
                "disk_nearly_full",
                node,
                "the disk is nearly full, so mapping logs are not written".into(),
            );
        }
        if let Some(error) = &*self.reload_error.lock() {
            let first_line = error.lines().next().unwrap_or_default();
            problems.add("reload_failed", node, format!("the last reload failed: {first_line}"));
        }
        if let Some(trouble) = self.shelf.disk.staging.trouble() {
            problems.add("staging_failing", node, trouble);
        }
        if self.audit.is_stalled() {
            problems.add("log_stalled", node, "the audit log waits for a disk that does not answer".into());
        }
        for log in self.shelf.all().iter().filter(|log| log.is_stalled()) {
            let text = format!("the mapping log of {} waits for a disk that does not answer", log.name());
            problems.add("log_stalled", log.name(), text);
        }
    }

    fn find_failures(&self, plan: &Plan, problems: &mut Problems) {
        for (name, listener) in self.listeners.lock().iter() {
            if let Some(what) = listener.refusals.problem() {
                problems.add("listener_refusing", name, format!("listener {name} {what}"));
            }
        }
        for (name, mapping) in &plan.maps {
            if let Some(what) = mapping.refusals.problem() {
                problems.add("map_refusing", name, format!("map {name} {what}"));
            }
        }
        for (queue, failure) in &*self.failing_triggers.lock() {
            problems.add("trigger_failing", queue, format!("the trigger of queue {queue} fails: {failure}"));
        }
    }

    fn find_queue_problems(&self, plan: &Plan, problems: &mut Problems) {
        let declared = plan.declared_queues();
        let backout_queues = backout_queues(plan);
        let mut queues = self.store.statuses();
        queues.retain(|queue| {
            queue.ledger.queued > 0 && ![EVENT_QUEUE, KEYS_QUEUE].contains(&queue.name.as_str())
        });
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        for queue in queues {
            let (name, depth) = (&queue.name, queue.ledger.queued);
            let subject = if plan.routes.contains_key(name) { "transport" } else { "queue" };
            let capacity = self.store.capacity(QueueId::of(name));
            let share =
                (queue.bytes as f64 / capacity.bytes as f64).max(depth as f64 / capacity.messages as f64);
            if !declared.contains(name) {
                let text =
                    format!("queue {name} has a depth of {depth}, and is no longer in the configuration");
                problems.add("queue_retired", name, text);
            } else if share >= NEARLY_FULL {
                problems.add(
                    "queue_nearly_full",
                    name,
                    format!("{subject} {name} is {:.0}% full", share * 100.0),
                );
            } else if backout_queues.contains(name.as_str()) {
                problems.add("dead_letters", name, format!("queue {name} has a depth of {depth}"));
            }
        }
    }
}

/// The queues to which messages are moved aside.
fn backout_queues(plan: &Plan) -> HashSet<&str> {
    let of_transports = plan.config.transports.values().map(|transport| &transport.rules.backout.queue);
    let of_queues = plan.config.queues.0.values().filter_map(|queue| match queue {
        QueueSettings::Local(local) => Some(&local.backout.queue),
        _ => None,
    });
    of_transports.chain(of_queues).map(String::as_str).chain([DEAD_LETTER_QUEUE]).collect()
}

/// A transport that an operator has stopped is as they want it.
fn of_transport(status: &TransportStatus, stores: bool) -> Option<String> {
    let cause = status.last_error.as_ref().map_or("", |error| &error.message);
    let has_work = status.storing_and_forwarding || !stores;
    match status.state {
        _ if status.stop_requested => None,
        State::Stopped => Some(format!("has stopped: {cause}")),
        _ if status.is_failing => Some(format!("cannot deliver: {cause}")),
        State::Retrying | State::Paused | State::Binding if has_work && !cause.is_empty() => {
            Some(format!("cannot deliver: {cause}"))
        }
        _ => {
            let receiver =
                status.receivers.iter().find(|receiver| receiver.is_failing || !receiver.is_flowing())?;
            let cause = receiver.last_error.as_ref().map_or("", |error| &error.message);
            Some(format!("cannot deliver to {}: {cause}", receiver.address))
        }
    }
}
