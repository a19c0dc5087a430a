//! What the driver tells the mapping log, the node's log and `status`.

use std::time::Duration;

use jiff::Timestamp;
use towline_connector::channel::{ChannelInfo, LinkReport};
use towline_connector::{Failure, UnitOfWork};
use towline_mapping_log::{Attempt, Fate};
use towline_store::{IdRuns, Message};

use super::Driver;
use crate::engine::{Journal, Receiver};
use crate::transport::call::Outgoing;
use crate::transport::round_trips::RoundTrips;
use crate::transport::status::{ChannelStatus, LastError, SavedBatch};
use crate::{Control, State};

impl Driver {
    pub(super) fn record(&self, messages: &[Message], fate: Fate, detail: &str) {
        self.log_attempt(|| messages.iter().map(Message::id).collect(), fate, detail);
    }

    pub(super) fn log_attempt(&self, ids: impl FnOnce() -> IdRuns, fate: Fate, detail: &str) {
        if let Some(log) = &self.shared.spec.attempt_log {
            log(&Attempt { ids: &ids(), fate, detail });
        }
    }

    pub(super) fn report(&mut self, failure: &Failure) {
        let mut message = failure.to_string();
        if self.engine.has_run_out_of_retries() {
            message.push_str("; no retries are left, so the transport has stopped");
        }
        if self.logged.replace(message.clone()).as_ref() != Some(&message) {
            tracing::warn!("transport {}: {message}", self.shared.spec.name);
        }
        self.status.last_error = Some(LastError { time: Timestamp::now(), kind: failure.kind, message });
    }

    pub(super) fn report_possible_loss(&mut self, failure: Failure) {
        let failure = self.at_address(failure);
        self.report(&failure);
        self.status.possible_losses += 1;
        self.status.last_possible_loss = Some(failure.to_string());
    }

    /// Round trips are timed only while messages go one to a batch and others wait, since only then would more
    /// `concurrency` be the cure.
    pub(super) fn time_round_trip(&mut self, outgoing: &Outgoing, is_confirmed: bool, took: Duration) {
        let spec = &self.shared.spec;
        let goes_alone = spec.rules.batch.max_messages.get() == 1 && outgoing.queued().is_some();
        if goes_alone && is_confirmed && self.shared.store.has_unclaimed(spec.queue) {
            self.round_trips.confirmed(self.epoch.elapsed(), took);
        } else {
            self.round_trips = RoundTrips::default();
        }
    }

    /// How many messages are in open batches that no link will answer for.
    pub(super) fn in_doubt(&self) -> u64 {
        let is_unanswered =
            |receiver: &&Receiver| !self.engine.is_connected() || receiver.address != self.address();
        self.shared.journal.read(|journal| {
            journal.receivers(&self.scope).filter(is_unanswered).map(Receiver::open_messages).sum()
        })
    }

    pub(super) fn publish(&mut self) {
        self.status.in_doubt = self.in_doubt();
        self.status.address = self.shown_address().to_owned();
        let link = self.pipelined().map(|pipeline| pipeline.report());
        let link = link.or_else(|| self.status.channel.take()?.link);
        let channel = self.shared.spec.destination.capabilities().channel.as_ref();
        let channel =
            channel.map(|channel| self.shared.journal.read(|journal| self.describe(channel, journal, link)));
        let status = &mut self.status;
        status.channel = channel;
        status.state = self.engine.state();
        status.stop_requested = self.control != Control::Started;
        // A link that was closed while idle is opened again with no report, and is no failure.
        status.is_failing = self.engine.is_failing() && self.logged.is_some();
        status.held_keys = self.engine.held_keys() as u64;
        status.round_trip_limit = self.round_trips.limit().filter(|_| status.state == State::Running);
        status.storing_and_forwarding = self.engine.is_storing();
        let wait = self.engine.wait_before_retry(self.epoch.elapsed()).filter(|_| self.active);
        status.next_retry_at = wait.and_then(|wait| Timestamp::now().checked_add(wait).ok());
        (status.short_retries_left, status.long_retries_left) = self.engine.retries_left();
        self.shared.publisher.post(self.index, status);
    }

    fn describe(&self, channel: &ChannelInfo, journal: &Journal, link: Option<LinkReport>) -> ChannelStatus {
        let receivers = || journal.receivers(&self.scope);
        let here =
            receivers().find(|receiver| receiver.address == self.address()).or_else(|| receivers().last());
        let (last, last_sequence) =
            here.map_or((UnitOfWork::default(), 0), |receiver| (receiver.confirmed, receiver.sequence));
        let current = here.and_then(|receiver| receiver.open.last());
        let shown = |unit: UnitOfWork| (unit != UnitOfWork::default()).then(|| unit.to_string());
        ChannelStatus {
            name: channel.name.clone(),
            manager: channel.manager.clone(),
            sequence_wrap: channel.sequence_wrap,
            non_persistent_speed: channel.speed,
            current_sequence: current.map_or(last_sequence, |batch| batch.stamp.sequence),
            last_sequence,
            current_unit_of_work: shown(current.map_or(last, |batch| batch.stamp.unit)),
            last_unit_of_work: shown(last),
            messages_in_current_batch: current.map_or(0, |batch| batch.members.count()),
            saved_batches: SavedBatch::all_at(journal, &self.scope),
            link,
        }
    }
}
