//! The commands that a driver obeys.

use std::num::NonZeroU64;

use jiff::Timestamp;
use tokio::sync::oneshot;
use towline_connector::Failure;
use towline_mapping_log::Fate;
use towline_store::IdRuns;

use super::Driver;
use crate::transport::direct::Direct;
use crate::transport::spec::ControlError;
use crate::{Arrived, Control, State};

/// Takes the number of messages that a command affected.
pub(in crate::transport) type Reply = oneshot::Sender<Result<u64, ControlError>>;

/// Each is the method of [`crate::Transport`] with the same name.
pub(in crate::transport) enum Command {
    Activate,
    Control(Control, Reply),
    Resolve(Arrived, Reply),
    Reset(NonZeroU64, Reply),
    Request,
    Retry,
    Deliver(Direct),
    Finish,
}

impl Driver {
    pub(super) async fn obey(&mut self, command: Command) {
        match command {
            Command::Activate if self.active => {}
            Command::Activate => {
                self.active = true;
                self.status.started_at = (self.engine.state() == State::Inactive).then(Timestamp::now);
            }
            Command::Control(control, done) => {
                self.take_control(control);
                _ = done.send(Ok(0));
            }
            Command::Resolve(arrived, done) => _ = done.send(self.resolve(arrived).await),
            Command::Reset(sequence, done) => _ = done.send(self.reset(sequence).await.map(|()| 0)),
            Command::Request => {
                if self.engine.has_run_out_of_retries() {
                    self.engine.command(self.control);
                }
                self.engine.request();
            }
            Command::Retry => self.engine.retry_all_now(),
            Command::Deliver(direct) => match &self.status.last_error {
                Some(error) if self.engine.spares_login(self.epoch.elapsed()) => {
                    direct.fail(&Failure::new(error.kind, &error.message));
                }
                _ => {
                    self.engine.retry_now();
                    self.directs.push_back(direct);
                }
            },
            Command::Finish => {}
        }
    }

    fn take_control(&mut self, control: Control) {
        self.control = control;
        self.engine.command(control);
        self.backlog_end = self.shared.store.end(self.shared.spec.queue);
        if control == Control::Started {
            self.status.started_at = Some(Timestamp::now());
        }
        self.publish();
    }

    async fn resolve(&mut self, arrived: Arrived) -> Result<u64, ControlError> {
        // A link that is up has been settled, and its batches in flight are not the operator's to decide.
        let connected = self.engine.is_connected().then(|| self.scope.own[self.engine.address()].as_str());
        let (count, ids) =
            self.shared.journal.resolve(&mut self.reader, &self.scope, connected, arrived).await?;
        self.settled(ids, "an operator said that it had arrived");
        self.go_on();
        Ok(count)
    }

    async fn reset(&mut self, sequence: NonZeroU64) -> Result<(), ControlError> {
        let wrap = self.shared.spec.sequence_wrap();
        match self.in_doubt() {
            _ if sequence.get() > wrap => return Err(ControlError::PastWrap(wrap)),
            0 => self.shared.journal.reset(&self.scope, self.engine.is_connected(), sequence).await?,
            count => return Err(ControlError::InDoubt(count)),
        }
        self.go_on();
        Ok(())
    }

    fn go_on(&mut self) {
        self.engine.command(self.control);
        self.publish();
    }

    pub(super) fn settled(&mut self, arrived: IdRuns, detail: &str) {
        self.drained = false;
        if !arrived.0.is_empty() {
            self.log_attempt(|| arrived, Fate::Delivered, detail);
        }
    }
}
