//! What the driver tells the mapping log, the node's log and `status`.

use jiff::Timestamp;
use towline_store::{IdRuns, Message};

use super::Driver;
use crate::engine::{Account, Books};
use crate::{
    Attempt, ChannelStatus, Control, Failure, Fate, LastError, LinkReport, SavedBatch, SenderChannel, Unit,
};

impl Driver {
    pub(super) fn record(&self, messages: &[Message], fate: Fate, detail: &str) {
        self.journal(|| messages.iter().map(Message::id).collect(), fate, detail);
    }

    pub(super) fn journal(&self, ids: impl FnOnce() -> IdRuns, fate: Fate, detail: &str) {
        if let Some(journal) = &self.common.spec.journal {
            journal(&Attempt { ids: &ids(), fate, detail });
        }
    }

    pub(super) fn report(&mut self, failure: &Failure) {
        let mut message = failure.to_string();
        if self.engine.has_run_out_of_retries() {
            message.push_str("; no retries are left, so the transport has stopped");
        }
        if self.logged.replace(message.clone()).as_ref() != Some(&message) {
            tracing::warn!("transport {}: {message}", self.common.spec.name);
        }
        self.status.last_error = Some(LastError { time: Timestamp::now(), kind: failure.kind, message });
    }

    pub(super) fn report_possible_loss(&mut self, failure: Failure) {
        let failure = self.at_address(failure);
        self.report(&failure);
        self.status.possible_losses += 1;
        self.status.last_possible_loss = Some(failure.to_string());
    }

    /// How many messages are in open batches that no link will answer for.
    pub(super) fn in_doubt(&self) -> u64 {
        let is_unanswered =
            |account: &&Account| !self.engine.is_connected() || account.address != self.address();
        self.common
            .doubt
            .read(|books| books.accounts(&self.seat).filter(is_unanswered).map(Account::open_messages).sum())
    }

    pub(super) fn publish(&mut self) {
        let (in_doubt, address) = (self.in_doubt(), self.shown_address().to_owned());
        let link = self.pipeline().map(|pipeline| pipeline.report());
        let link = link.or_else(|| self.status.channel.take()?.link);
        let channel = self.common.spec.destination.channel();
        let channel =
            channel.map(|channel| self.common.doubt.read(|books| self.describe(channel, books, link)));
        let status = &mut self.status;
        (status.in_doubt, status.address, status.channel) = (in_doubt, address, channel);
        status.state = self.engine.state();
        status.stop_requested = self.control != Control::Started;
        // A link that was closed while idle is opened again with no report, and is no failure.
        status.is_failing = self.engine.is_failing() && self.logged.is_some();
        status.storing_and_forwarding = self.engine.is_storing();
        (status.short_retries_left, status.long_retries_left) = self.engine.retries_left();
        self.common.board.post(self.index, status);
    }

    fn describe(&self, channel: &SenderChannel, books: &Books, link: Option<LinkReport>) -> ChannelStatus {
        let accounts = || books.accounts(&self.seat);
        let here = accounts().find(|account| account.address == self.address()).or_else(|| accounts().last());
        let (last, last_sequence) =
            here.map_or((Unit::default(), 0), |account| (account.confirmed, account.sequence));
        let current = here.and_then(|account| account.open.last());
        let shown = |unit: Unit| (unit != Unit::default()).then(|| unit.to_string());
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
            saved_batches: SavedBatch::all_at(books, &self.seat),
            link,
        }
    }
}
