//! The driver does the I/O that its engine asks for, and tells the engine what happened.

mod commands;
mod keyed;
mod outcome;
mod report;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use towline_connector::{BatchStamp, Failure, FailureKind, Link, Pipelined, Progress};
use towline_settings::mask;
use towline_store::{Bookmark, Reader, Selection, Store, Transaction};

pub(super) use self::commands::{Command, Reply};
use super::call::{Answer, Call, Outgoing};
use super::confirmed::ConfirmedIds;
use super::direct::Direct;
use super::journal::StoredJournal;
use super::lanes::Lanes;
use super::publisher::Publisher;
use super::round_trips::RoundTrips;
use super::spec::TransportSpec;
use super::status::TransportStatus;
use crate::engine::{Engine, Scope, Step};
use crate::{Control, State};

/// What a transport's drivers have in common.
pub(super) struct Shared {
    pub spec: TransportSpec,
    pub store: Arc<Store>,
    pub journal: StoredJournal,
    pub confirmed: Arc<ConfirmedIds>,
    pub publisher: Publisher,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    /// Its number among the drivers, which is also that of its first address.
    index: usize,
    scope: Scope,
    /// The scope's addresses as operators see them, with no secret.
    shown_addresses: Vec<String>,
    reader: Reader,
    /// Set with `order_by`.
    lanes: Option<Lanes>,
    /// True if a long search for messages must make way for the calls in flight.
    must_yield: bool,
    engine: Engine,
    /// What the operator last asked for. The engine may have stopped by itself since.
    control: Control,
    /// Until it is activated, it only obeys commands.
    active: bool,
    epoch: Instant,
    /// The open links that no call is using. A pipelined link stays here even while it is in use.
    idle_links: Vec<Box<dyn Link>>,
    /// The batches on a pipelined link, oldest first.
    in_pipe: VecDeque<Outgoing>,
    /// When the oldest of those last made progress.
    progressed_at: Instant,
    calls: JoinSet<Answer>,
    closing: JoinSet<()>,
    directs: VecDeque<Direct>,
    /// The stored value of [`Engine::moved_in_a_row`].
    saved_moves: u32,
    /// Whether the queue was found empty and nothing has arrived since.
    drained: bool,
    /// Where the queue ended when the engine was last told of a new message.
    known_end: Bookmark,
    /// Where the backlog ends and live messages start, and whose turn it is, for `process_queue_first: false`.
    backlog_end: Bookmark,
    live_turn: bool,
    /// The failure that was logged last, so that retries do not flood the node's log.
    logged: Option<String>,
    round_trips: RoundTrips,
    status: TransportStatus,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, index: usize, scope: Scope, control: Control) -> Self {
        let Shared { spec, store, .. } = &*shared;
        let saved_moves = store
            .value(&moves_key(spec))
            .and_then(|value| value.try_into().ok())
            .map_or(0, u32::from_le_bytes);
        let mut driver = Self {
            engine: Engine::new(spec.rules.clone(), scope.own.len(), control, saved_moves),
            saved_moves,
            control,
            active: false,
            closing: JoinSet::new(),
            reader: store.reader(),
            lanes: Lanes::new(store, spec.queue, &spec.rules),
            must_yield: false,
            round_trips: RoundTrips::default(),
            shown_addresses: scope.own.iter().map(|address| mask(address).into_owned()).collect(),
            known_end: store.end(spec.queue),
            backlog_end: store.end(spec.queue),
            epoch: Instant::now(),
            idle_links: Vec::new(),
            in_pipe: VecDeque::new(),
            progressed_at: Instant::now(),
            calls: JoinSet::new(),
            directs: VecDeque::new(),
            drained: false,
            live_turn: false,
            logged: None,
            status: TransportStatus::default(),
            shared,
            index,
            scope,
        };
        driver.publish();
        driver
    }

    /// Works until told to finish.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let mut arrivals = self.shared.store.arrivals(self.shared.spec.queue);
        let mut finishing = false;
        loop {
            let wake_at = if self.active { self.work().await.map(|time| self.epoch + time) } else { None };
            self.save_moves();
            self.check_for_loss();
            if !finishing {
                self.publish();
            } else if self.calls.is_empty() && self.in_pipe.is_empty() {
                while self.closing.join_next().await.is_some() {}
                return self.check_for_loss();
            }
            let limit = self.engine.execution_timeout();
            let deadline = (!self.in_pipe.is_empty()).then(|| (self.progressed_at + limit, limit));
            let pipeline = self.idle_links.first_mut().and_then(|link| link.pipelined());
            tokio::select! {
                command = inbox.recv(), if !finishing => match command {
                    Some(Command::Finish) | None => {
                        finishing = true;
                        inbox.close();
                        while let Ok(command) = inbox.try_recv() {
                            if let Command::Deliver(direct) = command {
                                self.directs.push_back(direct);
                            }
                        }
                        self.engine.command(Control::Stopped);
                    }
                    Some(command) => self.obey(command).await,
                },
                Some(answer) = self.calls.join_next() => match answer {
                    Ok(answer) => self.conclude(answer).await,
                    Err(panic) => return tracing::error!("transport {} has crashed: {panic}", self.shared.spec.name),
                },
                // Closing a link can show a loss.
                Some(_) = self.closing.join_next() => {}
                Some(progress) = progress(pipeline, deadline) => self.progressed(progress).await,
                // While it waits for something else, arrivals would only wake it for nothing.
                _ = arrivals.changed(), if self.drained || self.engine.awaits_new_messages() => self.note_arrival(),
                () = sleep_until(wake_at.unwrap_or(self.epoch)), if wake_at.is_some() => {}
            }
        }
    }

    fn check_for_loss(&mut self) {
        if let Some(failure) = self.shared.spec.destination.take_possible_loss() {
            self.report_possible_loss(failure);
        }
    }

    fn note_arrival(&mut self) {
        self.drained = false;
        // A batch that is given back is announced too, but leaves the queue's end where it was.
        if self.engine.awaits_new_messages() {
            let end = self.shared.store.end(self.shared.spec.queue);
            if std::mem::replace(&mut self.known_end, end) != end {
                self.engine.message_arrived();
            }
        }
    }

    /// Takes the engine's steps until it waits, and says until when.
    async fn work(&mut self) -> Option<Duration> {
        loop {
            if std::mem::take(&mut self.must_yield) {
                return Some(Duration::ZERO);
            }
            self.directs.retain(|direct| !direct.caller.is_closed());
            self.drained = self.drained || !self.shared.store.has_unclaimed(self.shared.spec.queue);
            let must_settle = !self.engine.is_connected() && self.in_doubt() > 0;
            match self
                .engine
                .next(self.epoch.elapsed(), !self.drained || !self.directs.is_empty() || must_settle)
            {
                Step::Connect { .. } => {
                    let call = self.call(BatchStamp::default());
                    self.calls.spawn(async move { Answer::Connected(call.open().await) });
                }
                Step::Send { limit, after } => self.dispatch(limit, after).await,
                Step::MoveAside(poison) => self.move_aside(&poison).await,
                Step::Disconnect => self.disconnect(),
                Step::Wait(until) => {
                    if matches!(self.engine.state(), State::Stopping | State::Stopped | State::Suspended) {
                        self.fail_directs(&Failure::new(FailureKind::NotNow, "it is stopped or suspended"));
                    }
                    return until;
                }
            }
        }
    }

    fn disconnect(&mut self) {
        for link in std::mem::take(&mut self.idle_links) {
            self.close(link);
        }
        // No batch is in flight, so this abandons at most an attempt to connect.
        self.calls = JoinSet::new();
    }

    fn close(&mut self, mut link: Box<dyn Link>) {
        let limit = self.shared.spec.rules.timeouts.execution.0;
        self.closing.spawn(async move { _ = tokio::time::timeout(limit, link.close()).await });
    }

    fn address(&self) -> &str {
        &self.scope.own[self.engine.address()]
    }

    fn shown_address(&self) -> &str {
        &self.shown_addresses[self.engine.address()]
    }

    fn pipelined(&mut self) -> Option<&mut dyn Pipelined> {
        self.idle_links.first_mut()?.pipelined()
    }

    fn call(&self, stamp: BatchStamp) -> Call {
        Call {
            destination: self.shared.spec.destination.clone(),
            confirmed: self.shared.confirmed.clone(),
            connection_timeout: self.shared.spec.rules.timeouts.connection.0,
            execution_timeout: self.engine.execution_timeout(),
            size_limit: self.shared.spec.rules.max_message_size,
            address: self.index + self.engine.address(),
            first_ip: self.engine.first_ip(),
            mark: self.shared.journal.mark(stamp),
        }
    }

    async fn dispatch(&mut self, limit: usize, after: Bookmark) {
        let Some(outgoing) = self.next_batch(limit, after) else { return };
        if let Some(Err(failure)) = self.pipelined().map(|pipeline| pipeline.check(outgoing.messages())) {
            // The batches ahead may yet fail, and a refusal now would make the engine probe past them.
            if !self.in_pipe.is_empty() {
                return self.engine.drain();
            }
            self.engine.dispatched();
            return self.failed(outgoing, failure).await;
        }
        let channel = self.shared.spec.destination.capabilities().channel.as_ref();
        let (outgoing, stamp) = match outgoing {
            Outgoing::Queued(batch, _)
                if channel.is_some_and(|channel| channel.skips_confirmation(batch.messages())) =>
            {
                (Outgoing::Unconfirmed(batch), None)
            }
            Outgoing::Queued(batch, key) => {
                let wrap = self.shared.spec.sequence_wrap();
                match self.shared.journal.before_send(self.address(), &batch, wrap).await {
                    Ok(stamp) => (Outgoing::Queued(batch, key), Some(stamp)),
                    Err(error) => return self.start_over(error.into()),
                }
            }
            direct => (direct, None),
        };
        self.engine.dispatched();
        let call = self.call(stamp.unwrap_or_default());
        match self.pipelined() {
            Some(pipeline) => {
                pipeline.push(outgoing.messages(), stamp.map(|_| &call.mark));
                if self.in_pipe.is_empty() {
                    self.progressed_at = Instant::now();
                }
                self.in_pipe.push_back(outgoing);
            }
            None => _ = self.calls.spawn(call.send(self.idle_links.pop(), outgoing)),
        }
    }

    /// Takes the next batch. If there is none, it tells the engine why.
    fn next_batch(&mut self, limit: usize, after: Bookmark) -> Option<Outgoing> {
        if let Some(direct) = self.directs.pop_front() {
            let count = direct.next_batch_len(limit, self.shared.spec.rules.batch.max_bytes.0);
            return Some(Outgoing::Direct(direct, count));
        }
        let claimed = if self.lanes.is_some() {
            self.claim_by_key(limit).map(|found| found.map(|(key, batch)| Outgoing::Queued(batch, Some(key))))
        } else {
            self.claim_in_order(limit, after)
        };
        claimed.unwrap_or_else(|error| {
            self.engine.pause(self.epoch.elapsed(), None);
            self.report(&Failure::new(FailureKind::NotNow, format!("cannot read the queue: {error}")));
            None
        })
    }

    fn claim_in_order(&mut self, limit: usize, after: Bookmark) -> std::io::Result<Option<Outgoing>> {
        let batch = self.claim(limit, after)?;
        if batch.is_empty() {
            self.drained = after == Bookmark::default();
            self.engine.found_nothing(self.epoch.elapsed());
            return Ok(None);
        }
        if batch.len() < limit && !self.shared.store.has_unclaimed(self.shared.spec.queue) {
            self.engine.caught_up(batch.len());
        }
        Ok(Some(Outgoing::Queued(batch, None)))
    }

    fn claim(&mut self, limit: usize, after: Bookmark) -> std::io::Result<towline_store::Batch> {
        let Shared { spec, store, .. } = &*self.shared;
        let queue = spec.queue;
        let bytes = spec.rules.batch.max_bytes.0;
        if !spec.rules.process_queue_first {
            // Taking turns lets live messages pass the backlog without starving it.
            self.live_turn = !self.live_turn;
            if self.engine.is_troubled() {
                self.backlog_end = store.end(queue);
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

    fn save_moves(&mut self) {
        let moves = self.engine.moved_in_a_row();
        if std::mem::replace(&mut self.saved_moves, moves) != moves {
            let mut change = Transaction::default();
            change.set(moves_key(&self.shared.spec), (moves > 0).then(|| moves.to_le_bytes().into()));
            self.shared.store.commit_later(change);
        }
    }

    fn fail_directs(&mut self, failure: &Failure) {
        for direct in self.directs.drain(..) {
            direct.fail(failure);
        }
    }
}

/// Waits for progress on a pipelined link, if there is one. `deadline` is its oldest batch's, with the limit that gave it.
async fn progress(
    pipeline: Option<&mut dyn Pipelined>,
    deadline: Option<(Instant, Duration)>,
) -> Option<Result<Progress, Failure>> {
    let progress = pipeline?.progress();
    Some(match deadline {
        Some((at, limit)) => {
            timeout_at(at, progress).await.unwrap_or_else(|_| Err(Failure::execution_timeout(limit)))
        }
        None => progress.await,
    })
}

fn moves_key(spec: &TransportSpec) -> String {
    format!("transport/{}/moved-in-a-row", spec.name)
}
