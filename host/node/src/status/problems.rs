//! What in a node's status needs an operator.

use std::sync::atomic::Ordering;

use towline_transports::{DEAD_LETTER_QUEUE, State};

use super::{QueueReport, Status, TransportReport};
use crate::Node;

/// A queue is a problem from this share of its `max_storage` on.
const NEARLY_FULL: f64 = 0.8;

impl Node {
    /// Why it can accept nothing. A destination's outage is no reason, since that is what the queue is for.
    pub(crate) fn unreadiness(&self) -> Option<String> {
        if self.running.load(Ordering::Relaxed) {
            self.store.fault()
        } else {
            Some("the node is not running".into())
        }
    }

    pub(super) fn problems(&self, status: &Status) -> Vec<String> {
        let mut problems = Vec::from_iter(self.unreadiness());
        if self.shelf.disk.space().is_ok_and(|(free, reserve)| free < reserve) {
            problems.push("the disk is nearly full, so mapping logs are not written".into());
        }
        problems.extend(
            self.reload_error
                .lock()
                .iter()
                .map(|error| format!("the last reload failed: {}", error.lines().next().unwrap_or_default())),
        );
        let listeners = status.listeners.iter();
        problems.extend(listeners.filter_map(|(name, listener)| {
            Some(format!("listener {name} can take nothing: {}", listener.trouble.as_ref()?))
        }));
        for (name, transport) in &status.transports {
            problems.extend(
                of_transport(transport)
                    .into_iter()
                    .chain(of_queue(name, &transport.queue))
                    .map(|what| format!("transport {name} {what}")),
            );
        }
        problems.extend(
            status
                .queues
                .iter()
                .filter_map(|(name, queue)| Some(format!("queue {name} {}", of_queue(name, queue)?))),
        );
        problems
    }
}

/// One that an operator has stopped is as they want it.
fn of_transport(TransportReport { status, .. }: &TransportReport) -> Option<String> {
    let cause = status.last_error.as_ref().map_or("", |error| &error.message);
    match status.state {
        State::Stopped if !status.stop_requested => Some(format!("has stopped: {cause}")),
        State::Retrying | State::Paused | State::Binding
            if status.storing_and_forwarding && !cause.is_empty() =>
        {
            Some(format!("cannot deliver: {cause}"))
        }
        _ => None,
    }
}

fn of_queue(name: &str, queue: &QueueReport) -> Option<String> {
    let share = queue.stored_bytes as f64 / queue.max_storage.unwrap_or(u64::MAX) as f64;
    match queue.depth {
        depth if !queue.declared => {
            Some(format!("has a depth of {depth}, and is no longer in the configuration"))
        }
        _ if share >= NEARLY_FULL => Some(format!("is {:.0}% full", share * 100.0)),
        depth @ 1.. if name == DEAD_LETTER_QUEUE => Some(format!("has a depth of {depth}")),
        _ => None,
    }
}
