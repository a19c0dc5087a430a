//! The shell around the engine: does what it asks, and tells it what happened.

mod operator;
mod outcome;
mod report;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use towline_settings::{Period, mask};
use towline_store::{Bookmark, Reader, Selection, Store, Transaction};

use super::board::Board;
use super::doubt::Doubt;
use super::job::{Cargo, Direct, Done, Job};
use super::{Command, TransportSpec, TransportStatus};
use crate::engine::{Engine, Seat, Step};
use crate::{Control, Failure, FailureKind, Link, News, Pipeline, Stamp, State, Timeouts};

/// What a transport's drivers have in common.
pub(super) struct Common {
    pub spec: TransportSpec,
    pub store: Arc<Store>,
    pub doubt: Doubt,
    pub board: Board,
}

pub(super) struct Driver {
    common: Arc<Common>,
    /// Its number among the drivers, which is also that of its first address.
    index: usize,
    seat: Seat,
    /// The seat's addresses as operators see them, with no secret.
    shown_addresses: Vec<String>,
    reader: Reader,
    engine: Engine,
    /// What the operator last asked for. The engine may have stopped by itself since.
    control: Control,
    /// Until it is activated, it only obeys commands.
    active: bool,
    epoch: Instant,
    /// A link with a pipeline stays here while it is in use.
    idle_links: Vec<Box<dyn Link>>,
    /// The batches in that pipeline, oldest first, and when there was last news of the oldest.
    piped: VecDeque<Cargo>,
    heard_at: Instant,
    jobs: JoinSet<Done>,
    closing: JoinSet<()>,
    directs: VecDeque<Direct>,
    /// What the store has of [`Engine::moved_in_a_row`].
    saved_moves: u32,
    /// Whether the queue was found empty and nothing has arrived since.
    drained: bool,
    /// Where the queue ended when the engine was last told of a new message.
    known_end: Bookmark,
    /// Where the backlog ends and live messages start, and whose turn it is, for `process_queue_first: false`.
    backlog_end: Bookmark,
    live_turn: bool,
    /// The failure that the node's log last heard of, so that retries do not flood it.
    logged: Option<String>,
    status: TransportStatus,
}

impl Driver {
    pub fn new(common: Arc<Common>, index: usize, seat: Seat, control: Control) -> Self {
        let Common { spec, store, .. } = &*common;
        let saved_moves = store
            .value(&moves_key(spec))
            .and_then(|value| value.try_into().ok())
            .map_or(0, u32::from_le_bytes);
        let mut driver = Self {
            engine: Engine::new(spec.rules.clone(), seat.own.len(), control, saved_moves),
            saved_moves,
            control,
            active: false,
            closing: JoinSet::new(),
            reader: store.reader(),
            shown_addresses: seat.own.iter().map(|address| mask(address).into_owned()).collect(),
            known_end: store.end(spec.queue),
            backlog_end: store.end(spec.queue),
            epoch: Instant::now(),
            idle_links: Vec::new(),
            piped: VecDeque::new(),
            heard_at: Instant::now(),
            jobs: JoinSet::new(),
            directs: VecDeque::new(),
            drained: false,
            live_turn: false,
            logged: None,
            status: TransportStatus::default(),
            common,
            index,
            seat,
        };
        driver.publish();
        driver
    }

    /// Works until told to finish.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let mut arrivals = self.common.store.arrivals(self.common.spec.queue);
        let mut finishing = false;
        loop {
            let wake_at = if self.active { self.work().await.map(|time| self.epoch + time) } else { None };
            self.save_moves();
            self.check_for_loss();
            if !finishing {
                self.publish();
            } else if self.jobs.is_empty() && self.piped.is_empty() {
                while self.closing.join_next().await.is_some() {}
                return self.check_for_loss();
            }
            let limit = self.engine.execution_timeout();
            let deadline = (!self.piped.is_empty()).then(|| (self.heard_at + limit, limit));
            let pipeline = self.idle_links.first_mut().and_then(|link| link.pipeline());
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
                Some(done) = self.jobs.join_next() => match done {
                    Ok(done) => self.conclude(done).await,
                    Err(panic) => return tracing::error!("transport {} has crashed: {panic}", self.common.spec.name),
                },
                // Closing a link can show a loss.
                Some(_) = self.closing.join_next() => {}
                Some(news) = hear(pipeline, deadline) => self.heard(news).await,
                // While it waits for something else, arrivals would only wake it for nothing.
                _ = arrivals.changed(), if self.drained || self.engine.awaits_new_messages() => self.note_arrival(),
                () = sleep_until(wake_at.unwrap_or(self.epoch)), if wake_at.is_some() => {}
            }
        }
    }

    fn check_for_loss(&mut self) {
        if let Some(failure) = self.common.spec.destination.take_possible_loss() {
            self.report_possible_loss(failure);
        }
    }

    fn note_arrival(&mut self) {
        self.drained = false;
        // A batch that is given back is announced too, but leaves the queue's end where it was.
        if self.engine.awaits_new_messages() {
            let end = self.common.store.end(self.common.spec.queue);
            if std::mem::replace(&mut self.known_end, end) != end {
                self.engine.message_arrived();
            }
        }
    }

    /// Takes the engine's steps until it waits, and says until when.
    async fn work(&mut self) -> Option<Duration> {
        loop {
            self.directs.retain(|direct| !direct.reply.is_closed());
            self.drained = self.drained || !self.common.store.has_unclaimed(self.common.spec.queue);
            let must_settle = !self.engine.is_connected() && self.in_doubt() > 0;
            match self
                .engine
                .next(self.epoch.elapsed(), !self.drained || !self.directs.is_empty() || must_settle)
            {
                Step::Connect { .. } => {
                    let job = self.job(Stamp::default());
                    self.jobs.spawn(async move { Done::Connected(job.open().await) });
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
        for mut link in self.idle_links.drain(..) {
            let limit = self.common.spec.rules.timeouts.execution.0;
            self.closing.spawn(async move { _ = tokio::time::timeout(limit, link.close()).await });
        }
        // No batch is in flight, so this abandons at most an attempt to connect.
        self.jobs = JoinSet::new();
    }

    fn address(&self) -> &str {
        &self.seat.own[self.engine.address()]
    }

    fn shown_address(&self) -> &str {
        &self.shown_addresses[self.engine.address()]
    }

    fn pipeline(&mut self) -> Option<&mut dyn Pipeline> {
        self.idle_links.first_mut()?.pipeline()
    }

    fn job(&self, stamp: Stamp) -> Job {
        Job {
            destination: self.common.spec.destination.clone(),
            timeouts: Timeouts {
                execution: Period(self.engine.execution_timeout()),
                ..self.common.spec.rules.timeouts
            },
            address: self.index + self.engine.address(),
            first_ip: self.engine.first_ip(),
            mark: self.common.doubt.mark(stamp),
        }
    }

    async fn dispatch(&mut self, limit: usize, after: Bookmark) {
        let Some(cargo) = self.load(limit, after) else { return };
        if let Some(Err(failure)) = self.pipeline().map(|pipeline| pipeline.check(cargo.messages())) {
            // Those ahead may yet fail, and a refusal would have the engine look past them.
            if !self.piped.is_empty() {
                return self.engine.drain();
            }
            self.engine.dispatched();
            return self.failed(cargo, failure).await;
        }
        let destination = &self.common.spec.destination;
        let (cargo, stamp) = match cargo {
            Cargo::Queued(batch) if destination.needs_no_confirmation(batch.messages()) => {
                (Cargo::Fast(batch), None)
            }
            Cargo::Queued(batch) => {
                let wrap = self.common.spec.sequence_wrap();
                match self.common.doubt.before_send(self.address(), &batch, wrap).await {
                    Ok(stamp) => (Cargo::Queued(batch), Some(stamp)),
                    Err(error) => return self.start_over(error.into()),
                }
            }
            direct => (direct, None),
        };
        self.engine.dispatched();
        let job = self.job(stamp.unwrap_or_default());
        match self.pipeline() {
            Some(pipeline) => {
                pipeline.push(cargo.messages(), stamp.map(|_| &job.mark));
                if self.piped.is_empty() {
                    self.heard_at = Instant::now();
                }
                self.piped.push_back(cargo);
            }
            None => _ = self.jobs.spawn(job.send(self.idle_links.pop(), cargo)),
        }
    }

    /// The next batch, or nothing after telling the engine why not.
    fn load(&mut self, limit: usize, after: Bookmark) -> Option<Cargo> {
        if let Some(direct) = self.directs.pop_front() {
            return Some(direct.into_cargo(limit, self.common.spec.rules.batch.max_bytes.0));
        }
        match self.claim(limit, after) {
            Ok(batch) if !batch.is_empty() => {
                if batch.len() < limit && !self.common.store.has_unclaimed(self.common.spec.queue) {
                    self.engine.caught_up(batch.len());
                }
                return Some(Cargo::Queued(batch));
            }
            Ok(_) => {
                self.drained = after == Bookmark::default();
                self.engine.found_nothing(self.epoch.elapsed());
            }
            Err(error) => {
                self.engine.pause(self.epoch.elapsed(), None);
                self.report(&Failure::new(FailureKind::NotNow, format!("cannot read the queue: {error}")));
            }
        }
        None
    }

    fn claim(&mut self, limit: usize, after: Bookmark) -> std::io::Result<towline_store::Batch> {
        let Common { spec, store, .. } = &*self.common;
        let (queue, bytes) = (spec.queue, spec.rules.batch.max_bytes.0);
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
            change.set(moves_key(&self.common.spec), (moves > 0).then(|| moves.to_le_bytes().into()));
            self.common.store.commit_later(change);
        }
    }

    fn fail_directs(&mut self, failure: &Failure) {
        self.directs.drain(..).for_each(|direct| direct.fail(failure));
    }
}

/// News from a pipeline, if there is one. `deadline` is for its oldest batch, with the limit that gave it.
async fn hear(
    pipeline: Option<&mut dyn Pipeline>,
    deadline: Option<(Instant, Duration)>,
) -> Option<Result<News, Failure>> {
    let news = pipeline?.hear();
    Some(match deadline {
        Some((at, limit)) => {
            timeout_at(at, news).await.unwrap_or_else(|_| Err(Failure::execution_timeout(limit)))
        }
        None => news.await,
    })
}

fn moves_key(spec: &TransportSpec) -> String {
    format!("transport/{}/moved-in-a-row", spec.name)
}
