//! One connection of a plugin: a worker process, and the calls to it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use towline_connector::{Bytes, Failure, FailureKind, Trace};
use towline_plugin::wire::{Items, kind, outcome, put, put_with};
use towline_plugins::{Exports, one_line};
use towline_worker::{Ended, KillGuard, Worker};

use crate::program::{Program, Role};

/// The node sets each call's time limit, and ends the worker by dropping its session.
const NO_DEADLINE: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_REPLY_BYTES: usize = 100_000_000;
const CLOSING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    program: Arc<Program>,
    /// The worker, while it is alive and has no call.
    idle: Option<Worker>,
    in_flight: Option<JoinHandle<(Worker, Outcome)>>,
    _kill_guard: KillGuard,
}

enum Outcome {
    Replied(Bytes),
    /// The worker was gone before it got the request.
    Unsent(Ended),
    Unanswered(Ended),
}

/// A call that has failed.
pub(crate) struct Failed {
    pub failure: Failure,
    /// For each message of a send, 1 if it was confirmed all the same.
    pub confirmed: Box<[u8]>,
}

impl From<Failed> for Failure {
    fn from(failed: Failed) -> Self {
        failed.failure
    }
}

impl Session {
    /// Starts a worker, and has the plugin connect. A source is given its `position`, as JSON.
    pub async fn open(
        program: &Arc<Program>,
        position: &[u8],
        trace: &mut Trace,
    ) -> Result<(Self, Exports), Failure> {
        let cannot_start = |cause: &dyn std::fmt::Display| Failure::new(FailureKind::LinkDown, cause);
        trace.begin("load");
        let starting = program.clone();
        let started = spawn_blocking(move || starting.start()).await.map_err(|error| cannot_start(&error))?;
        let (mut worker, exports) =
            started.map_err(|error| Failure::new(FailureKind::Misconfigured, error.message()))?;
        let guarded = worker.set_timeout(NO_DEADLINE).and_then(|()| worker.kill_guard());
        let _kill_guard = guarded.map_err(|error| cannot_start(&error))?;
        let mut session = Self { program: program.clone(), idle: Some(worker), in_flight: None, _kill_guard };
        trace.pass(format!("{} has loaded", program.name));

        trace.begin("connect");
        let opening = if program.role == Role::Source { kind::OPEN_SOURCE } else { kind::OPEN_DESTINATION };
        let put_settings = |items: &mut Vec<u8>| {
            put(items, kind::JSON, b"config", &program.config);
            if program.role == Role::Source {
                put(items, kind::JSON, b"position", position);
            }
        };
        session.call(opening, put_settings).await.map_err(|Failed { failure, .. }| match failure.kind {
            // No message has been offered yet, so none can be to blame.
            FailureKind::Refused => Failure { kind: FailureKind::Misconfigured, ..failure },
            _ => failure.before_sending(),
        })?;
        trace.pass("the plugin has connected");
        Ok((session, exports))
    }

    /// Makes one call with the data that `fill` writes, and gives the items of its reply.
    pub async fn call(&mut self, kind: u8, fill: impl FnOnce(&mut Vec<u8>)) -> Result<Bytes, Failed> {
        let mut request = Vec::new();
        put_with(&mut request, kind, b"", fill);
        if let Some(mut worker) = self.idle.take() {
            self.in_flight = Some(spawn_blocking(move || {
                let outcome = match worker.send(&request).map(|()| worker.receive(MAX_REPLY_BYTES)) {
                    Ok(Ok(reply)) => Outcome::Replied(Bytes::copy_from_slice(reply)),
                    Ok(Err(ended)) => Outcome::Unanswered(ended),
                    Err(ended) => Outcome::Unsent(ended),
                };
                (worker, outcome)
            }));
        } else {
            // A call whose caller has given up must not have its reply taken for this one's.
            self.in_flight = None;
        }
        self.finish_call().await
    }

    /// Whether a call's caller has gone before its reply came.
    pub fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Waits for the reply to the call in flight.
    pub async fn finish_call(&mut self) -> Result<Bytes, Failed> {
        let failed = |failure: Failure| Failed { failure, confirmed: Box::default() };
        let Some(in_flight) = &mut self.in_flight else {
            return Err(failed(Failure::new(FailureKind::LinkDown, "the plugin's process has ended")));
        };
        let finished = in_flight.await;
        self.in_flight = None;
        match finished.map_err(|error| failed(Failure::new(FailureKind::InDoubt, error)))? {
            (worker, Outcome::Replied(reply)) => {
                self.idle = Some(worker);
                self.check(&reply).map(|()| reply)
            }
            (_, Outcome::Unsent(ended)) => Err(failed(self.death(ended).before_sending())),
            (_, Outcome::Unanswered(ended)) => Err(failed(self.death(ended))),
        }
    }

    /// Lets the plugin close its connection, if it can do so soon.
    pub async fn close(&mut self) {
        _ = tokio::time::timeout(CLOSING_TIME, self.call(kind::CLOSE, |_| {})).await;
    }

    /// Finds any error in a reply. One that the plugin has not classed leaves the messages in doubt.
    fn check(&self, reply: &[u8]) -> Result<(), Failed> {
        let find = |wanted: &[u8]| Items(reply).find(|item| wanted.contains(&item.kind));
        let Some(error) = find(&[kind::ERROR, kind::PANIC]) else { return Ok(()) };
        let kind = match str::from_utf8(error.name).unwrap_or_default() {
            outcome::REFUSED => FailureKind::Refused,
            outcome::NOT_NOW => FailureKind::NotNow,
            outcome::MISCONFIGURED => FailureKind::Misconfigured,
            outcome::LINK_DOWN => FailureKind::LinkDown,
            _ => FailureKind::InDoubt,
        };
        let mut message = self.words(error.data);
        if let Some(stack) = find(&[kind::STACK]).filter(|stack| !stack.data.is_empty()) {
            message = format!("{message}; {}", one_line(stack.data));
        }
        let confirmed = find(&[kind::CONFIRMED]).unwrap_or_default().data.into();
        Err(Failed { failure: Failure::new(kind, message), confirmed })
    }

    fn death(&self, ended: Ended) -> Failure {
        let message = match ended {
            Ended::Died(how) => format!("the plugin crashed: {}", self.words(how.as_bytes())),
            Ended::OutOfMemory => {
                format!("the plugin needs more than its `max_memory` of {}", self.program.max_memory)
            }
            Ended::TooLong => "the plugin gave over 100MB at once".into(),
            Ended::TimedOut => "the plugin gave no answer".into(),
        };
        Failure::new(FailureKind::InDoubt, message)
    }

    /// What the plugin said, as far as it may be shown. The node itself hides what a destination says of a secret message.
    fn words(&self, said: &[u8]) -> String {
        if self.program.role == Role::Source && self.program.handles_secrets.load(Ordering::Relaxed) {
            return "its words are not shown, as the map has a secret".into();
        }
        one_line(self.program.secrets.mask(&String::from_utf8_lossy(said)).as_bytes())
    }
}
