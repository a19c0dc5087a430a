//! Finds what needs an operator. `status --check`, the metrics, the events and the console all show this one list.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_delivery::{State, TransportStatus};
use towline_pipeline::{EVENT_QUEUE, is_hidden_queue};
use towline_settings::mask;

use super::Monitor;
use super::level::{Level, NEARLY_FULL};

/// Something that needs an operator. It stays the same problem, whatever its text, while its kind and its source do.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// Its kind, such as `cannot_deliver`.
    pub kind: String,
    /// The name of the transport, listener, queue or node that has it.
    pub source: String,
    /// What to tell the operator.
    pub text: String,
}

impl Problem {
    /// A problem whose text has any secret masked.
    fn new(kind: &str, source: &str, text: impl AsRef<str>) -> Self {
        Self { kind: kind.into(), source: source.into(), text: mask(text.as_ref()).into() }
    }
}

impl Monitor {
    /// Lists the node's problems. It reads nothing from disk, so a disk that hangs cannot hide its own problem.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = self.node_problems();
        for (name, listener) in self.parts.listeners.lock().iter() {
            if let Some(cause) = &*listener.problem.lock() {
                problems.push(Problem::new(
                    "listener_trouble",
                    name,
                    format!("listener {name} is in trouble: {cause}"),
                ));
            }
        }
        problems.extend(self.silences());
        problems.extend(self.streaks());
        for (name, route) in &self.parts.pipeline.routing().routes {
            if let Some(what) = transport_problem(&route.transport.status().borrow(), route.stores) {
                problems.push(Problem::new("cannot_deliver", name, format!("transport {name} {what}")));
            }
        }
        problems.extend(self.queue_problems());
        for report in
            self.parts.pipeline.incidents().reports().iter().filter(|report| report.unacknowledged > 0)
        {
            let text = format!("{} (`status --acknowledge` clears this)", report.describe());
            problems.push(Problem::new(&report.kind.word(), &report.source, text));
        }
        problems
    }

    fn node_problems(&self) -> Vec<Problem> {
        let logs = &self.parts.logs;
        let reload_error = self.reload_error.lock().clone();
        let causes = [
            ("not_ready", self.unreadiness()),
            (
                "disk_nearly_full",
                logs.is_disk_short()
                    .then(|| "the disk is nearly full, so mapping logs are not written".into()),
            ),
            (
                "reload_failed",
                reload_error.map(|error| {
                    format!("the last reload failed: {}", error.lines().next().unwrap_or_default())
                }),
            ),
            ("staging_failing", logs.staging_problem()),
            ("history_failing", logs.history_problem()),
            (
                "log_stalled",
                self.parts
                    .audit
                    .is_stalled()
                    .then(|| "the audit log waits for a disk that does not answer".into()),
            ),
        ];
        let mut problems = Vec::from_iter(
            causes.into_iter().filter_map(|(kind, text)| Some(Problem::new(kind, &self.parts.name, text?))),
        );
        for log in logs.all().iter().filter(|log| log.is_stalled()) {
            let text = format!("the mapping log of {} waits for a disk that does not answer", log.name());
            problems.push(Problem::new("log_stalled", log.name(), text));
        }
        problems
    }

    /// The listeners that have had no event for longer than `expect.event_every`.
    fn silences(&self) -> Vec<Problem> {
        let config = self.parts.config();
        let mut problems = Vec::new();
        for (name, listener) in self.parts.listeners.lock().iter() {
            let longest = config.listeners.get(name).and_then(|listener| listener.longest_silence);
            if let Some(longest) = longest.filter(|longest| listener.silence() > longest.0) {
                let text = format!("listener {name} has had no event for more than {longest}");
                problems.push(Problem::new("listener_silent", name, text));
            }
        }
        problems
    }

    /// The listeners and maps that reject everything, and the triggers that fail.
    fn streaks(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (name, listener) in self.parts.listeners.lock().iter() {
            if let Some(what) = listener.streak.problem() {
                problems.push(Problem::new("listener_refusing", name, format!("listener {name} {what}")));
            }
        }
        for (name, map) in &self.parts.pipeline.routing().maps {
            if let Some(what) = map.streak.problem() {
                problems.push(Problem::new("map_refusing", name, format!("map {name} {what}")));
            }
        }
        for (queue, failure) in self.parts.queues.failing_triggers() {
            problems.push(Problem::new(
                "trigger_failing",
                &queue,
                format!("the trigger of queue {queue} fails: {failure}"),
            ));
        }
        problems
    }

    /// Ends every streak, since the success that would end it may never come. Gives those that were problems.
    pub(super) fn end_streaks(&self) -> Vec<Problem> {
        let problems = self.streaks();
        for listener in self.parts.listeners.lock().values() {
            listener.streak.end();
        }
        for map in self.parts.pipeline.routing().maps.values() {
            map.streak.end();
        }
        self.parts.queues.forget_trigger_failures();
        problems
    }

    fn queue_problems(&self) -> Vec<Problem> {
        let config = self.parts.config();
        let declared: HashSet<&String> = config.policies().map(|(name, _)| name).collect();
        let backout_queues = config.backout_queues();
        let mut queues = self.parts.store.statuses();
        queues.retain(|queue| {
            queue.ledger.queued > 0 && queue.name != EVENT_QUEUE && !is_hidden_queue(&queue.name)
        });
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        let mut problems = Vec::new();
        for queue in queues {
            let name = &queue.name;
            let depth = queue.ledger.queued;
            let Level { used, when_full, is_full } = self.level(&queue, &config);
            let subject = if config.transports.contains_key(name) { "transport" } else { "queue" };
            let (kind, text) = if !declared.contains(name) {
                (
                    "queue_retired",
                    format!("queue {name} has a depth of {depth}, and is no longer in the configuration"),
                )
            } else if is_full {
                (
                    "queue_full",
                    format!("{subject} {name} is {:.0}% full, and {}", used * 100.0, when_full.describe()),
                )
            } else if used >= NEARLY_FULL {
                ("queue_nearly_full", format!("{subject} {name} is {:.0}% full", used * 100.0))
            } else if backout_queues.contains(name.as_str()) {
                ("dead_letters", format!("queue {name} has a depth of {depth}"))
            } else {
                continue;
            };
            problems.push(Problem::new(kind, name, text));
        }
        problems
    }
}

/// Says what is wrong with a transport. One that an operator has stopped has no problem.
fn transport_problem(status: &TransportStatus, stores: bool) -> Option<String> {
    let cause = status.last_error.as_ref().map_or("", |error| &error.message);
    let has_work = status.storing_and_forwarding || !stores;
    match status.state {
        _ if status.stop_requested => None,
        State::Stopped => Some(format!("has stopped: {cause}")),
        _ if status.is_failing => Some(format!("cannot deliver: {cause}")),
        State::Retrying | State::Paused | State::Binding if has_work && !cause.is_empty() => {
            Some(format!("cannot deliver: {cause}"))
        }
        _ if status.held_keys > 0 => {
            Some(format!("holds the messages of {} key(s): {cause}", status.held_keys))
        }
        _ => {
            let receiver =
                status.receivers.iter().find(|receiver| receiver.is_failing || !receiver.is_flowing())?;
            let cause = receiver.last_error.as_ref().map_or("", |error| &error.message);
            Some(format!("cannot deliver to {}: {cause}", receiver.address))
        }
    }
}
