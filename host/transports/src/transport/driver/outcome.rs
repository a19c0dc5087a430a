//! What the driver does when a connection or a batch has had its answer.

use std::borrow::Cow;

use jiff::Timestamp;
use tokio::time::Instant;
use towline_settings::mask;
use towline_store::{Batch, Message, Transaction};

use super::Driver;
use crate::engine::{Mismatch, Poison, Verdict};
use crate::transport::doubt::Unsettled;
use crate::transport::job::{Cargo, Done};
use crate::{Failure, FailureKind, Fate, Happening, Link, News, Record, Removal, has_secret};

impl Driver {
    pub(super) async fn conclude(&mut self, done: Done) {
        match done {
            Done::Connected(Ok((link, record))) => self.connected(link, record).await,
            Done::Connected(Err(failure)) => self.connect_failed(failure),
            Done::Sent(link, cargo, result) => {
                self.idle_links.extend(link);
                self.answered(cargo, result).await;
            }
        }
    }

    pub(super) async fn heard(&mut self, news: Result<News, Failure>) {
        self.heard_at = Instant::now();
        let result = match news {
            Ok(News::Progress) => return,
            Ok(News::Confirmed(reply)) => Ok(reply),
            Err(failure) => Err(failure),
        };
        match (self.piped.pop_front(), result) {
            (Some(cargo), result) => self.answered(cargo, result).await,
            (None, Ok(_)) => {}
            (None, Err(failure)) => {
                tracing::info!("transport {}: {}", self.common.spec.name, self.at_address(failure).message);
                self.engine.link_lost(self.epoch.elapsed());
            }
        }
    }

    async fn connected(&mut self, mut link: Box<dyn Link>, record: Option<Record>) {
        let place = (&self.seat, self.seat.own[self.engine.address()].as_str());
        let arrived = match self.common.doubt.settle(&mut self.reader, place, record).await {
            Ok(arrived) => arrived,
            Err(unsettled) => {
                _ = tokio::time::timeout(self.common.spec.rules.timeouts.execution.0, link.close()).await;
                return self.start_over(unsettled);
            }
        };
        self.engine.connected(self.epoch.elapsed());
        if let Some(report) = link.pipeline().map(|pipeline| pipeline.report()) {
            self.engine.agreed(report.window, report.terms.batch_size as usize);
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

    async fn answered(&mut self, cargo: Cargo, result: Result<String, Failure>) {
        let failure = match result {
            Ok(reply) => return self.confirmed(cargo, &reply).await,
            Err(failure) => failure,
        };
        let behind: Vec<Cargo> = self.piped.drain(..).collect();
        self.engine.abandoned(behind.len());
        // Unless it is known that nothing arrived, the books stay open until the next link settles them.
        let is_known = failure.kind != FailureKind::InDoubt;
        let open: Vec<&Batch> = [&cargo].into_iter().chain(&behind).filter_map(Cargo::queued).collect();
        let cancelled =
            if is_known { self.common.doubt.did_not_arrive(self.address(), &open).await } else { Ok(()) };
        behind.into_iter().for_each(|cargo| self.let_go(cargo));
        self.failed(cargo, failure).await;
        if let Err(error) = cancelled {
            self.start_over(error.into());
        }
    }

    async fn confirmed(&mut self, cargo: Cargo, reply: &str) {
        self.engine.confirmed(self.epoch.elapsed(), cargo.sent());
        self.record(cargo.messages(), Fate::Delivered, &self.without_echo(reply, cargo.messages()));
        let (messages, status) = (cargo.messages(), &mut self.status);
        status.batches_sent += 1;
        status.messages_sent += messages.len() as u64;
        status.bytes_sent += messages.iter().map(|message| message.payload().len() as u64).sum::<u64>();
        status.last_sent_at = Some(Timestamp::now());
        if self.logged.take().is_some() {
            tracing::info!("transport {} is delivering again", self.common.spec.name);
        }
        match cargo {
            Cargo::Queued(batch) => {
                if let Err(error) = self.common.doubt.arrived(self.address(), batch).await {
                    self.start_over(error.into());
                }
            }
            Cargo::Fast(batch) => self.common.doubt.forget(batch),
            Cargo::Direct(mut direct, count) => {
                let mut change = Transaction::default();
                change.count_passed(self.common.spec.queue, count as u64);
                self.common.store.commit_later(change);
                direct.delivered += count;
                if direct.delivered < direct.messages.len() {
                    self.directs.push_front(direct);
                } else {
                    _ = direct.reply.send(Ok(direct.answers.unwrap_or_default()));
                }
            }
        }
    }

    pub(super) async fn failed(&mut self, cargo: Cargo, failure: Failure) {
        let is_own = matches!(failure.kind, FailureKind::LinkDown | FailureKind::InDoubt);
        let message = self.without_echo(&failure.message, if is_own { &[] } else { cargo.messages() }).into();
        let mut failure = self.at_address(Failure { message, ..failure });
        let verdict = self.engine.failed(self.epoch.elapsed(), cargo.sent(), &failure);
        if verdict == Verdict::Shrink
            || (verdict == Verdict::Reconnecting && failure.kind == FailureKind::LinkDown)
        {
            // Nothing arrived, and neither a batch too large nor a link closed while idle is news.
            return self.let_go(cargo);
        }
        self.record(cargo.messages(), Fate::Failed(failure.kind), &failure.message);
        if failure.kind != FailureKind::Refused {
            self.fail_directs(&failure);
        } else if self.engine.suspects_settings() {
            failure = Failure { kind: FailureKind::Misconfigured, ..failure }
                .hint("ten messages in a row were refused, so the map or the destination is likely at fault");
        }
        self.report(&failure);
        match (cargo, verdict) {
            (Cargo::Direct(direct, _), _) => direct.fail(&failure),
            (Cargo::Queued(batch), Verdict::BackOut { last }) => {
                self.back_out(batch, last, &failure.message).await
            }
            (cargo, _) => self.let_go(cargo),
        }
    }

    /// Puts a batch that was not confirmed back where it came from, unless it may go only once.
    fn let_go(&mut self, cargo: Cargo) {
        match cargo {
            Cargo::Queued(_) => {}
            Cargo::Direct(direct, _) => self.directs.push_front(direct),
            Cargo::Fast(batch) => {
                let loss =
                    format!("{} non-persistent message(s) were not confirmed, and may be lost", batch.len());
                self.report_possible_loss(Failure::new(FailureKind::InDoubt, loss));
                self.record(batch.messages(), Fate::Delivered, "sent without confirmation; it may be lost");
                self.common.doubt.forget(batch);
            }
        }
    }

    async fn back_out(&mut self, batch: Batch, last: bool, reason: &str) {
        let store = &self.common.store;
        let stuck = last && self.removal(reason).shelter(store, batch.messages()).is_none();
        let mut change = Transaction::default();
        change.back_out(batch);
        if let Err(error) = store.commit(change).await {
            self.engine.pause(self.epoch.elapsed(), None);
            self.report(&Failure::new(FailureKind::NotNow, format!("cannot count a backout: {error}")));
        } else if stuck {
            self.halt("its backout queue and the dead-letter queue are full", reason);
        }
    }

    /// What is in doubt is settled on connecting, so after any trouble with it the link must be made anew.
    pub(super) fn start_over(&mut self, unsettled: Unsettled) {
        let remedy = match &unsettled {
            Unsettled::Mismatch(Mismatch::Elsewhere { .. }) => {
                return self.connect_failed(Failure::new(FailureKind::LinkDown, unsettled));
            }
            Unsettled::Mismatch(Mismatch::Twice { .. }) => {
                let failure = Failure::new(FailureKind::Misconfigured, unsettled);
                return self.connect_failed(failure.hint("`spread` needs a node of its own at each address"));
            }
            Unsettled::Mismatch(mismatch) if self.in_doubt() == 0 && *mismatch != Mismatch::Damaged => {
                Some("`towline transport reset` goes on from there")
            }
            Unsettled::Mismatch(_) => Some(
                "look at the destination, then use `towline transport resolve` with --commit or --backout",
            ),
            Unsettled::Store(_) => None,
        };
        let piped: Vec<Cargo> = self.piped.drain(..).collect();
        self.engine.abandoned(piped.len());
        piped.into_iter().for_each(|cargo| self.let_go(cargo));
        self.engine.start_over(self.epoch.elapsed());
        match remedy {
            Some(remedy) => {
                self.engine.halt();
                self.report(&Failure::new(FailureKind::InDoubt, unsettled).hint(remedy));
            }
            None => self.report(&Failure::new(FailureKind::NotNow, unsettled)),
        }
    }

    fn removal<'a>(&'a self, reason: &'a str) -> Removal<'a> {
        let spec = &self.common.spec;
        Removal { origin: &spec.name, backout_queue: &spec.rules.backout.queue, reason, is_secret: false }
    }

    pub(super) async fn move_aside(&mut self, Poison { position, reason }: &Poison) {
        let batch = match self.reader.claim_at(self.common.spec.queue, *position) {
            Ok(batch) => batch,
            Err(error) => return self.halt(&error.to_string(), reason),
        };
        let Some(id) = batch.messages().first().map(|message| message.id()) else { return };
        match self.removal(reason).carry_out(&self.common.store, batch).await {
            Ok(queue) => {
                let detail = format!("moved to {queue}: {reason}");
                tracing::warn!("transport {}: message {id} {detail}", self.common.spec.name);
                self.journal(|| [id].into_iter().collect(), Fate::DeadLettered, &detail);
                self.common.board.tell(Happening::DeadLettered(format!("message {id} {detail}")));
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

    /// A destination can quote what it was sent, so its words about a secret are left out.
    fn without_echo<'a>(&self, words: &'a str, messages: &[Message]) -> Cow<'a, str> {
        let is_secret = |message: &Message| {
            !message.encoded_attributes().is_empty() && has_secret(&message.attributes().headers)
        };
        if !self.common.spec.destination.can_quote() || !messages.iter().any(is_secret) {
            return words.into();
        }
        let status = words
            .get(.."HTTP 200".len())
            .filter(|start| start.starts_with("HTTP ") && start[5..].parse::<u16>().is_ok());
        format!("{}, in words that may have a secret", status.unwrap_or("it answered")).into()
    }

    pub(super) fn at_address(&self, failure: Failure) -> Failure {
        Failure { message: format!("{}: {}", self.shown_address(), mask(&failure.message)), ..failure }
    }
}
