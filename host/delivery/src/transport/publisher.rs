//! Merges the statuses of a transport's drivers into one, and turns its changes into events.

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Observer, TransportEvent, TransportStatus};
use crate::State;

pub(super) struct Publisher {
    /// The latest status of each driver that has posted one.
    posted: Mutex<Vec<Option<TransportStatus>>>,
    merged: watch::Sender<TransportStatus>,
    observer: Observer,
}

impl Publisher {
    pub fn new(drivers: usize, observer: Observer) -> Self {
        Self { posted: Mutex::new(vec![None; drivers]), merged: watch::Sender::default(), observer }
    }

    /// The merged status. The channel closes once every driver has ended.
    pub fn subscribe(&self) -> watch::Receiver<TransportStatus> {
        self.merged.subscribe()
    }

    pub fn emit(&self, event: TransportEvent) {
        (self.observer)(event);
    }

    pub fn post(&self, driver: usize, status: &TransportStatus) {
        let mut posted = self.posted.lock();
        let is_first = posted[driver].replace(status.clone()).is_none();
        let new = if posted.len() == 1 {
            status.clone()
        } else {
            merge(posted.iter().flatten().cloned().collect())
        };
        let is_storing = new.storing_and_forwarding;
        let is_stopped = new.state == State::Stopped;
        let old = self.merged.send_replace(new);
        if is_first {
            return;
        }
        let cause = || match (&status.last_error, status.stop_requested) {
            (Some(error), false) => error.message.clone(),
            _ => "an operator asked for it".into(),
        };
        match (old.storing_and_forwarding, is_storing) {
            (false, true) => self.emit(TransportEvent::StoringBegan(cause())),
            (true, false) => self.emit(TransportEvent::StoringEnded),
            _ => {}
        }
        if is_stopped && old.state != State::Stopped {
            self.emit(TransportEvent::Stopped(cause()));
        }
    }
}

/// A transport that spreads its batches takes the state of its healthiest receiver.
fn merge(receivers: Vec<TransportStatus>) -> TransportStatus {
    use State::*;
    let ranks = [Running, Binding, Inactive, Paused, Retrying, Stopping, Suspended, Stopped];
    let best = receivers.iter().min_by_key(|each| ranks.iter().position(|state| *state == each.state));
    let sum = |count: fn(&TransportStatus) -> u64| receivers.iter().map(count).sum();
    TransportStatus {
        storing_and_forwarding: receivers.iter().all(|each| each.storing_and_forwarding),
        possible_losses: sum(|each| each.possible_losses),
        last_possible_loss: receivers.iter().find_map(|each| each.last_possible_loss.clone()),
        is_failing: receivers.iter().all(|each| each.is_failing),
        in_doubt: sum(|each| each.in_doubt),
        address: receivers.iter().map(|each| each.address.as_str()).collect::<Vec<_>>().join(", "),
        last_error: receivers
            .iter()
            .filter_map(|each| each.last_error.clone())
            .max_by_key(|error| error.time),
        batches_sent: sum(|each| each.batches_sent),
        messages_sent: sum(|each| each.messages_sent),
        bytes_sent: sum(|each| each.bytes_sent),
        last_sent_at: receivers.iter().filter_map(|each| each.last_sent_at).max(),
        next_retry_at: receivers.iter().filter_map(|each| each.next_retry_at).min(),
        channel: None,
        receivers: receivers.clone(),
        ..best.cloned().unwrap_or_default()
    }
}
