//! The shell around the engine: does what it asks, and tells it what happened.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use towline_queue::{Batch, Bookmark, CommitError, IdRuns, Message, Reader, Selection, Store, Transaction};

use super::doubt::{Doubt, Unsettled};
use super::job::{Cargo, Direct, Done, Job};
use super::{Attempt, Command, Fate, LastError, TransportSpec, TransportStatus, dead_letter};
use crate::engine::{Engine, Poison, Step, Verdict};
use crate::{Control, Failure, FailureKind, Link, OnDoubt, State};

pub(super) struct Driver {
    spec: TransportSpec,
    store: Arc<Store>,
    reader: Reader,
    engine: Engine,
    /// What the operator last asked for. The engine may have stopped by itself since.
    control: Control,
    doubt: Doubt,
    addresses: Vec<String>,
    epoch: Instant,
    idle_links: Vec<Box<dyn Link>>,
    jobs: JoinSet<Done>,
    closing: JoinSet<()>,
    directs: VecDeque<Direct>,
    /// What the store has of [`Engine::moved_in_a_row`].
    saved_moves: u32,
    /// Whether the queue was found empty and nothing has arrived since.
    drained: bool,
    /// Where the backlog ends and live messages start, and whose turn it is, for `process_queue_first: false`.
    backlog_end: Bookmark,
    live_turn: bool,
    /// The failure that the node's log last heard of, so that retries do not flood it.
    logged: Option<String>,
    status: watch::Sender<TransportStatus>,
}

impl Driver {
    pub fn new(
        mut spec: TransportSpec,
        store: Arc<Store>,
        control: Control,
    ) -> (Self, watch::Receiver<TransportStatus>) {
        if spec.destination.takes_one_at_a_time() {
            spec.rules.batch.max_messages = std::num::NonZeroU32::MIN;
        }
        let addresses = spec.destination.addresses();
        let (status, watcher) = watch::channel(TransportStatus::default());
        let saved_moves = store
            .value(&moves_key(&spec))
            .and_then(|value| value.try_into().ok())
            .map_or(0, u32::from_le_bytes);
        let driver = Self {
            engine: Engine::new(spec.rules.clone(), addresses.len(), control, saved_moves),
            saved_moves,
            control,
            doubt: Doubt::new(spec.destination.on_doubt(), store.clone(), spec.queue, &spec.name),
            closing: JoinSet::new(),
            reader: store.reader(),
            backlog_end: store.end(spec.queue),
            epoch: Instant::now(),
            idle_links: Vec::new(),
            jobs: JoinSet::new(),
            directs: VecDeque::new(),
            drained: false,
            live_turn: false,
            logged: None,
            addresses,
            spec,
            store,
            status,
        };
        driver.publish();
        (driver, watcher)
    }

    /// Works until told to finish. Unless `active`, it only obeys commands.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>, active: bool) {
        let mut arrivals = self.store.arrivals(self.spec.queue);
        let mut finishing = false;
        if active && self.engine.state() == State::Inactive {
            self.status.send_modify(|status| status.started_at = Some(Timestamp::now()));
        }
        loop {
            let wake_at = if active { self.work().await.map(|time| self.epoch + time) } else { None };
            self.publish();
            self.save_moves();
            if finishing && self.jobs.is_empty() {
                while self.closing.join_next().await.is_some() {}
                return;
            }
            tokio::select! {
                command = inbox.recv(), if !finishing => match command {
                    Some(Command::Control(control, done)) => {
                        self.obey(control);
                        _ = done.send(());
                    }
                    Some(Command::Resolve { arrived, done }) => _ = done.send(self.resolve(arrived).await),
                    Some(Command::Deliver(direct)) => {
                        self.engine.retry_now();
                        self.directs.push_back(direct);
                    }
                    Some(Command::Finish) | None => {
                        finishing = true;
                        self.engine.command(Control::Stopped);
                    }
                },
                Some(done) = self.jobs.join_next() => match done {
                    Ok(done) => self.conclude(done).await,
                    Err(panic) => return tracing::error!("transport {} has crashed: {panic}", self.spec.name),
                },
                // While it waits for something else, arrivals would only wake it for nothing.
                _ = arrivals.changed(), if self.drained => self.drained = false,
                () = sleep_until(wake_at.unwrap_or(self.epoch)), if wake_at.is_some() => {}
            }
        }
    }

    /// Takes the engine's steps until it waits, and says until when.
    async fn work(&mut self) -> Option<Duration> {
        loop {
            self.directs.retain(|direct| !direct.reply.is_closed());
            self.drained = self.drained || !self.store.has_unclaimed(self.spec.queue);
            match self.engine.next(self.epoch.elapsed(), !self.drained || !self.directs.is_empty()) {
                Step::Connect { address } => {
                    let job = self.job(address);
                    self.jobs.spawn(async move { Done::Connected(job.open().await) });
                }
                Step::Send { limit, after } => self.dispatch(limit, after).await,
                Step::MoveAside(poison) => self.move_aside(&poison).await,
                Step::Disconnect => {
                    while self.closing.try_join_next().is_some() {}
                    for mut link in self.idle_links.drain(..) {
                        let limit = self.spec.rules.timeouts.execution.0;
                        self.closing
                            .spawn(async move { _ = tokio::time::timeout(limit, link.close()).await });
                    }
                    // No batch is in flight, so this abandons at most an attempt to connect.
                    self.jobs = JoinSet::new();
                }
                Step::Wait(until) => {
                    if matches!(self.engine.state(), State::Stopping | State::Stopped | State::Suspended) {
                        self.fail_directs(&Failure::new(FailureKind::NotNow, "it is stopped or suspended"));
                    }
                    return until;
                }
            }
        }
    }

    fn job(&self, address: usize) -> Job {
        Job {
            destination: self.spec.destination.clone(),
            timeouts: self.spec.rules.timeouts.clone(),
            address,
            mark: self.doubt.mark(),
        }
    }

    async fn dispatch(&mut self, limit: usize, after: Bookmark) {
        let cargo = match self.directs.pop_front() {
            Some(direct) => direct.into_cargo(limit, self.spec.rules.batch.max_bytes.0),
            None => match self.claim(limit, after) {
                Ok(batch) if batch.is_empty() => {
                    self.drained = after == Bookmark::default();
                    return self.engine.found_nothing(self.epoch.elapsed());
                }
                Ok(batch) => match self.doubt.before_send(&batch).await {
                    Ok(()) => Cargo::Queued(batch),
                    Err(error) => return self.start_over(error.into()),
                },
                Err(error) => {
                    self.engine.pause(self.epoch.elapsed(), None);
                    return self.report(&Failure::new(
                        FailureKind::NotNow,
                        format!("cannot read the queue: {error}"),
                    ));
                }
            },
        };
        self.engine.dispatched();
        self.jobs.spawn(self.job(self.engine.address()).send(self.idle_links.pop(), cargo));
    }

    fn claim(&mut self, limit: usize, after: Bookmark) -> std::io::Result<Batch> {
        let (queue, bytes) = (self.spec.queue, self.spec.rules.batch.max_bytes.0);
        if !self.spec.rules.process_queue_first {
            // Taking turns lets live messages pass the backlog without starving it.
            self.live_turn = !self.live_turn;
            if self.engine.is_troubled() {
                self.backlog_end = self.store.end(queue);
            } else if self.live_turn {
                let live = Selection { after: self.backlog_end, ..Selection::default() };
                let batch = self.reader.claim(queue, live, limit, bytes)?;
                if !batch.is_empty() {
                    return Ok(batch);
                }
            }
        }
        self.reader.claim(queue, Selection { after, ..Selection::default() }, limit, bytes)
    }

    async fn conclude(&mut self, done: Done) {
        let now = self.epoch.elapsed();
        match done {
            Done::Connected(Ok((link, last_batch))) => {
                self.idle_links.push(link);
                self.engine.connected(now);
                match self.doubt.settle(&mut self.reader, last_batch).await {
                    Ok(arrived) => self.settled(arrived, "the destination had committed it"),
                    Err(unsettled) => self.start_over(unsettled),
                }
            }
            Done::Connected(Err(failure)) => {
                let failure = self.at_address(failure);
                if self.engine.connect_failed(now, &failure) {
                    self.fail_directs(&failure);
                    self.report(&failure);
                }
            }
            Done::Sent(link, cargo, result) => {
                self.idle_links.extend(link);
                match result {
                    Ok(reply) => self.confirmed(now, cargo, &reply).await,
                    Err(failure) => self.failed(now, cargo, self.at_address(failure)).await,
                }
            }
        }
    }

    async fn confirmed(&mut self, now: Duration, cargo: Cargo, reply: &str) {
        self.engine.confirmed(now);
        self.record(cargo.messages(), Fate::Delivered, reply);
        self.status.send_modify(|status| {
            status.batches_sent += 1;
            status.messages_sent += cargo.messages().len() as u64;
            status.bytes_sent +=
                cargo.messages().iter().map(|message| message.payload().len() as u64).sum::<u64>();
            status.last_sent_at = Some(Timestamp::now());
        });
        if self.logged.take().is_some() {
            tracing::info!("transport {} is delivering again", self.spec.name);
        }
        match cargo {
            Cargo::Queued(batch) => {
                self.doubt.arrived(batch).await.unwrap_or_else(|error| self.start_over(error.into()))
            }
            Cargo::Direct(mut direct, count) => {
                let mut change = Transaction::default();
                change.count_passed(self.spec.queue, count as u64);
                self.store.commit_later(change);
                direct.delivered += count;
                if direct.delivered < direct.messages.len() {
                    self.directs.push_front(direct);
                } else {
                    _ = direct.reply.send(Ok(()));
                }
            }
        }
    }

    async fn failed(&mut self, now: Duration, cargo: Cargo, mut failure: Failure) {
        let verdict = self.engine.failed(now, cargo.sent(), &failure);
        if let Cargo::Queued(batch) = &cargo
            && failure.kind != FailureKind::InDoubt
            && let Err(error) = self.doubt.did_not_arrive(batch).await
        {
            return self.start_over(error.into());
        }
        if verdict == Verdict::Shrink
            || (verdict == Verdict::Reconnecting && failure.kind == FailureKind::LinkDown)
        {
            // Nothing arrived, and neither a batch too large nor a link closed while idle is news.
            if let Cargo::Direct(direct, _) = cargo {
                self.directs.push_front(direct);
            }
            return;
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
                let stuck = last
                    && !dead_letter::has_room(
                        &self.spec,
                        &self.store,
                        &batch.messages()[0],
                        &failure.message,
                    );
                let mut change = Transaction::default();
                change.back_out(batch);
                if let Err(error) = self.store.commit(change).await {
                    self.engine.pause(now, None);
                    self.report(&Failure::new(
                        FailureKind::NotNow,
                        format!("cannot count a backout: {error}"),
                    ));
                } else if stuck {
                    self.halt("its backout queue and the dead-letter queue are full", &failure.message);
                }
            }
            (Cargo::Queued(_), _) => {}
        }
    }

    /// What is in doubt is settled on connecting, so after any trouble with it the link must be made anew.
    fn start_over(&mut self, unsettled: Unsettled) {
        self.engine.start_over(self.epoch.elapsed());
        if let Unsettled::Store(_) = unsettled {
            return self.report(&Failure::new(FailureKind::NotNow, unsettled));
        }
        self.engine.halt();
        let remedy =
            "look at the destination, then use `towline transport resolve` with --commit or --backout";
        self.report(&Failure::new(FailureKind::InDoubt, unsettled).hint(remedy));
    }

    fn settled(&mut self, arrived: Option<IdRuns>, detail: &str) {
        self.drained = false;
        arrived.into_iter().for_each(|ids| self.journal(|| ids, Fate::Delivered, detail));
    }

    async fn resolve(&mut self, arrived: bool) -> Result<u64, CommitError> {
        // A link that is up has been settled, and its batch in flight is not the operator's to decide.
        if self.engine.is_connected() {
            return Ok(0);
        }
        let count = self.store.pinned(self.spec.queue);
        let ids = self.doubt.resolve(&mut self.reader, arrived).await?;
        self.settled(ids, "an operator said that it had arrived");
        tracing::info!(
            "transport {}: an operator resolved {count} message(s) in doubt; arrived: {arrived}",
            self.spec.name
        );
        self.engine.command(self.control);
        self.publish();
        Ok(count)
    }

    async fn move_aside(&mut self, poison: &Poison) {
        match dead_letter::move_aside(&self.spec, &self.store, &mut self.reader, poison).await {
            Ok(Some((ids, queue))) => {
                let detail = format!("moved to {queue}: {}", poison.reason);
                ids.0.iter().for_each(|run| {
                    tracing::warn!("transport {}: message {} {detail}", self.spec.name, run.0)
                });
                self.journal(|| ids, Fate::DeadLettered, &detail);
            }
            Ok(None) => {}
            Err(obstacle) => self.halt(&obstacle, &poison.reason),
        }
    }

    fn halt(&mut self, obstacle: &str, reason: &str) {
        self.engine.halt();
        let message =
            format!("a refused message cannot be moved aside, as {obstacle}; it was refused with: {reason}");
        self.report(&Failure::new(FailureKind::Refused, message).hint("make room, then start the transport"));
    }

    fn obey(&mut self, control: Control) {
        self.control = control;
        self.engine.command(control);
        self.backlog_end = self.store.end(self.spec.queue);
        if control == Control::Started {
            self.status.send_modify(|status| status.started_at = Some(Timestamp::now()));
        }
        tracing::info!(
            "transport {} was {} by an operator",
            self.spec.name,
            format!("{control:?}").to_lowercase()
        );
        self.publish();
    }

    fn save_moves(&mut self) {
        let moves = self.engine.moved_in_a_row();
        if std::mem::replace(&mut self.saved_moves, moves) != moves {
            let mut change = Transaction::default();
            change.set(moves_key(&self.spec), (moves > 0).then(|| moves.to_le_bytes().into()));
            self.store.commit_later(change);
        }
    }

    fn fail_directs(&mut self, failure: &Failure) {
        self.directs.drain(..).for_each(|direct| direct.fail(failure));
    }

    fn at_address(&self, failure: Failure) -> Failure {
        Failure {
            message: format!("{}: {}", self.addresses[self.engine.address()], failure.message),
            ..failure
        }
    }

    fn record(&self, messages: &[Message], fate: Fate, detail: &str) {
        self.journal(|| messages.iter().map(Message::id).collect(), fate, detail);
    }

    fn journal(&self, ids: impl FnOnce() -> IdRuns, fate: Fate, detail: &str) {
        if let Some(journal) = &self.spec.journal {
            journal(&Attempt { ids: &ids(), fate, detail });
        }
    }

    fn report(&mut self, failure: &Failure) {
        let mut message = failure.to_string();
        if self.engine.has_run_out_of_retries() {
            message.push_str("; no retries are left, so the transport has stopped");
        }
        if self.logged.replace(message.clone()).as_ref() != Some(&message) {
            tracing::warn!("transport {}: {message}", self.spec.name);
        }
        let error = LastError { time: Timestamp::now(), kind: failure.kind, message };
        self.status.send_modify(|status| status.last_error = Some(error));
    }

    fn publish(&self) {
        self.status.send_modify(|status| {
            status.state = self.engine.state();
            status.storing_and_forwarding = self.engine.is_storing();
            let may_doubt = self.doubt.policy != OnDoubt::Resend && !self.engine.is_connected();
            status.in_doubt = if may_doubt { self.store.pinned(self.spec.queue) } else { 0 };
            status.address.clone_from(&self.addresses[self.engine.address()]);
            (status.short_retries_left, status.long_retries_left) = self.engine.retries_left();
        });
    }
}

fn moves_key(spec: &TransportSpec) -> String {
    format!("transport/{}/moved-in-a-row", spec.name)
}
