//! What the driver does when a connection or a batch has had its answer.

use std::borrow::Cow;

use jiff::Timestamp;
use tokio::time::Instant;
use towline_connector::pattern::has_secret;
use towline_connector::{Confirmation, Failure, FailureKind, LastCommit, Link, Progress, Status};
use towline_mapping_log::Fate;
use towline_settings::mask;
use towline_store::{Batch, Message, Transaction};

use super::Driver;
use crate::DeadLetterMove;
use crate::engine::{Mismatch, Poison, Verdict};
use crate::transport::call::{Answer, Outgoing};
use crate::transport::journal::SettleError;
use crate::transport::spec::TransportEvent;

impl Driver {
    pub(super) async fn conclude(&mut self, answer: Answer) {
        match answer {
            Answer::Connected(Ok((link, record))) => self.connected(link, record).await,
            Answer::Connected(Err(failure)) => self.connect_failed(failure),
            Answer::Sent(link, outgoing, result, took) => {
                let is_broken = |failure: &Failure| failure.kind == FailureKind::InDoubt || failure.ends_link;
                match link {
                    // With `order_by` the other links go on, so the engine does not close this one.
                    Some(link) if self.lanes.is_some() && result.as_ref().is_err_and(is_broken) => {
                        self.close(link)
                    }
                    link => self.idle_links.extend(link),
                }
                self.time_round_trip(&outgoing, result.is_ok(), took);
                self.answered(outgoing, result).await;
            }
        }
    }

    pub(super) async fn progressed(&mut self, progress: Result<Progress, Failure>) {
        self.progressed_at = Instant::now();
        let result = match progress {
            Ok(Progress::Transferring) => return,
            Ok(Progress::Confirmed(confirmation)) => Ok(confirmation),
            Err(failure) => Err(failure),
        };
        match (self.in_pipe.pop_front(), result) {
            (Some(outgoing), result) => self.answered(outgoing, result).await,
            (None, Ok(_)) => {}
            (None, Err(failure)) => {
                tracing::info!("transport {}: {}", self.shared.spec.name, self.at_address(failure).message);
                self.engine.link_lost(self.epoch.elapsed());
            }
        }
    }

    async fn connected(&mut self, mut link: Box<dyn Link>, record: Option<LastCommit>) {
        let address = &self.scope.own[self.engine.address()];
        let arrived = match self.shared.journal.settle(&mut self.reader, &self.scope, address, record).await {
            Ok(arrived) => arrived,
            Err(error) => {
                _ = tokio::time::timeout(self.shared.spec.rules.timeouts.execution.0, link.close()).await;
                return self.start_over(error);
            }
        };
        self.engine.connected(self.epoch.elapsed());
        if let Some(report) = link.pipelined().map(|pipeline| pipeline.report()) {
            self.engine.set_link_limits(report.window, report.terms.batch_size as usize);
        }
        self.idle_links.push(link);
        self.settled(arrived, "the destination had committed it");
    }

    fn connect_failed(&mut self, failure: Failure) {
        let failure = self.at_address(failure);
        if self.engine.connect_failed(self.epoch.elapsed(), &failure) {
            self.fail_directs(&failure);
            self.report(&failure);
        }
    }

    async fn answered(&mut self, outgoing: Outgoing, result: Result<Confirmation, Failure>) {
        let failure = match result {
            Ok(confirmation) => return self.confirmed(outgoing, &confirmation).await,
            Err(failure) => failure,
        };
        let behind: Vec<Outgoing> = self.in_pipe.drain(..).collect();
        self.engine.abandoned(behind.len());
        // Unless it is known that nothing arrived, the batches stay open until the next link settles them.
        let is_known = failure.kind != FailureKind::InDoubt;
        let open: Vec<&Batch> = [&outgoing].into_iter().chain(&behind).filter_map(Outgoing::queued).collect();
        let cancelled =
            if is_known { self.shared.journal.did_not_arrive(self.address(), &open).await } else { Ok(()) };
        for outgoing in behind {
            self.release(outgoing);
        }
        self.failed(outgoing, failure).await;
        if let Err(error) = cancelled {
            self.start_over(error.into());
        }
    }

    async fn confirmed(&mut self, outgoing: Outgoing, confirmation: &Confirmation) {
        self.key_confirmed(&outgoing);
        self.engine.confirmed(self.epoch.elapsed(), outgoing.summary());
        let messages = outgoing.messages();
        self.record(
            messages,
            Fate::Delivered,
            &self.without_secrets(&confirmation.detail, confirmation.status, messages),
        );
        let status = &mut self.status;
        status.batches_sent += 1;
        status.messages_sent += messages.len() as u64;
        status.bytes_sent += messages.iter().map(|message| message.payload().len() as u64).sum::<u64>();
        status.last_sent_at = Some(Timestamp::now());
        if self.engine.held_keys() == 0 && self.logged.take().is_some() {
            tracing::info!("transport {} is delivering again", self.shared.spec.name);
        }
        match outgoing {
            Outgoing::Queued(batch, _) => {
                if let Err(error) = self.shared.journal.arrived(self.address(), batch).await {
                    self.start_over(error.into());
                }
            }
            Outgoing::Unconfirmed(batch) => self.shared.journal.remove_delivered(batch),
            Outgoing::Direct(mut direct, count) => {
                let mut change = Transaction::default();
                change.count_passed(self.shared.spec.queue, count as u64);
                self.shared.store.commit_later(change);
                direct.delivered += count;
                if direct.delivered < direct.messages.len() {
                    self.directs.push_front(direct);
                } else {
                    _ = direct.caller.send(Ok(direct.replies.unwrap_or_default()));
                }
            }
        }
    }

    pub(super) async fn failed(&mut self, outgoing: Outgoing, failure: Failure) {
        let is_unanswered = matches!(failure.kind, FailureKind::LinkDown | FailureKind::InDoubt);
        let quotable = if is_unanswered { &[] } else { outgoing.messages() };
        let message = self.without_secrets(&failure.message, failure.status, quotable).into();
        let mut failure = self.at_address(Failure { message, ..failure });
        let verdict = self.engine.failed(self.epoch.elapsed(), outgoing.summary(), &failure);
        self.key_failed(&outgoing, &verdict);
        if verdict == Verdict::Shrink
            || (verdict == Verdict::Reconnecting && failure.kind == FailureKind::LinkDown)
        {
            // Nothing arrived, and a batch that was too large or a link that was closed while idle is not worth a report.
            return self.release(outgoing);
        }
        self.record(outgoing.messages(), Fate::Failed(failure.kind), &failure.message);
        if failure.kind != FailureKind::Refused {
            self.fail_directs(&failure);
        } else if self.engine.suspects_settings() {
            failure = Failure { kind: FailureKind::Misconfigured, ..failure }
                .hint("ten messages in a row were refused, so the map or the destination is likely at fault");
        }
        self.report(&failure);
        match (outgoing, verdict) {
            (Outgoing::Direct(direct, _), _) => direct.fail(&failure),
            (Outgoing::Queued(batch, _), Verdict::BackOut { last }) => {
                self.back_out(batch, last, &failure.message).await
            }
            (Outgoing::Queued(batch, _), Verdict::KeyWaits { backs_out: true }) => {
                self.back_out(batch, false, &failure.message).await
            }
            (outgoing, _) => self.release(outgoing),
        }
    }

    /// Puts a batch that was not confirmed back where it came from, unless it may go only once.
    fn release(&mut self, outgoing: Outgoing) {
        match outgoing {
            Outgoing::Queued(..) => {}
            Outgoing::Direct(direct, _) => self.directs.push_front(direct),
            Outgoing::Unconfirmed(batch) => {
                let loss =
                    format!("{} non-persistent message(s) were not confirmed, and may be lost", batch.len());
                self.report_possible_loss(Failure::new(FailureKind::InDoubt, loss));
                self.record(batch.messages(), Fate::Delivered, "sent without confirmation; it may be lost");
                self.shared.journal.remove_delivered(batch);
            }
        }
    }

    async fn back_out(&mut self, batch: Batch, last: bool, reason: &str) {
        let store = &self.shared.store;
        let stuck = last && self.dead_letter_move(reason).prepare(store, batch.messages()).is_none();
        let mut change = Transaction::default();
        change.back_out(batch);
        if let Err(error) = store.commit(change).await {
            self.engine.pause(self.epoch.elapsed(), None);
            self.report(&Failure::new(FailureKind::NotNow, format!("cannot count a backout: {error}")));
        } else if stuck {
            self.halt("its backout queue and the dead-letter queue are full", reason);
        }
    }

    /// Gives up the link after an error with the journal, since batches in doubt are settled only on connecting.
    pub(super) fn start_over(&mut self, error: SettleError) {
        let remedy = match &error {
            SettleError::Mismatch(Mismatch::Elsewhere { .. }) => {
                return self.connect_failed(Failure::new(FailureKind::LinkDown, error));
            }
            SettleError::Mismatch(Mismatch::OtherServer { .. }) => {
                let hint =
                    "they wait for that server; if it is gone for good, use `towline transport resolve`";
                return self.connect_failed(Failure::new(FailureKind::LinkDown, error).hint(hint));
            }
            SettleError::Mismatch(Mismatch::Twice { .. }) => {
                let failure = Failure::new(FailureKind::Misconfigured, error);
                return self.connect_failed(failure.hint("`spread` needs a node of its own at each address"));
            }
            SettleError::Mismatch(mismatch) if self.in_doubt() == 0 && *mismatch != Mismatch::Damaged => {
                Some("`towline transport reset` goes on from there")
            }
            SettleError::Mismatch(_) => Some(
                "look at the destination, then use `towline transport resolve` with --commit or --backout",
            ),
            SettleError::Store(_) => None,
        };
        let in_pipe: Vec<Outgoing> = self.in_pipe.drain(..).collect();
        self.engine.abandoned(in_pipe.len());
        for outgoing in in_pipe {
            self.release(outgoing);
        }
        self.engine.start_over(self.epoch.elapsed());
        match remedy {
            Some(remedy) => {
                self.engine.halt();
                self.report(&Failure::new(FailureKind::InDoubt, error).hint(remedy));
            }
            None => self.report(&Failure::new(FailureKind::NotNow, error)),
        }
    }

    fn dead_letter_move<'a>(&'a self, reason: &'a str) -> DeadLetterMove<'a> {
        let spec = &self.shared.spec;
        DeadLetterMove {
            origin: &spec.name,
            backout_queue: &spec.rules.backout.queue,
            reason,
            is_secret: false,
            logs: spec.logs.as_deref(),
        }
    }

    pub(super) async fn move_aside(&mut self, Poison { position, reason }: &Poison) {
        let batch = match self.reader.claim_at(self.shared.spec.queue, *position) {
            Ok(batch) => batch,
            Err(error) => return self.halt(&error.to_string(), reason),
        };
        let Some(id) = batch.messages().first().map(|message| message.id()) else { return };
        match self.dead_letter_move(reason).commit(&self.shared.store, batch).await {
            Ok(queue) => {
                let detail = format!("moved to {queue}: {reason}");
                tracing::warn!("transport {}: message {id} {detail}", self.shared.spec.name);
                self.log_attempt(|| [id].into_iter().collect(), Fate::DeadLettered, &detail);
                self.shared.publisher.emit(TransportEvent::DeadLettered(format!("message {id} {detail}")));
            }
            Err(obstacle) => self.halt(&obstacle.to_string(), reason),
        }
    }

    fn halt(&mut self, obstacle: &str, reason: &str) {
        self.engine.halt();
        let message =
            format!("a refused message cannot be moved aside, as {obstacle}; it was refused with: {reason}");
        self.report(&Failure::new(FailureKind::Refused, message).hint("make room, then start the transport"));
    }

    /// A destination can quote what it was sent, so of its answer about a secret message only the status is kept.
    fn without_secrets<'a>(
        &self,
        answer: &'a str,
        status: Option<Status>,
        messages: &[Message],
    ) -> Cow<'a, str> {
        let is_secret = |message: &Message| {
            !message.encoded_attributes().is_empty() && has_secret(&message.attributes().headers)
        };
        if !self.shared.spec.destination.capabilities().may_quote_messages || !messages.iter().any(is_secret)
        {
            return answer.into();
        }
        let status = status.map_or("it answered".into(), |status| status.to_string());
        format!("{status}, in words that may have a secret").into()
    }

    pub(super) fn at_address(&self, failure: Failure) -> Failure {
        Failure { message: format!("{}: {}", self.shown_address(), mask(&failure.message)), ..failure }
    }
}
