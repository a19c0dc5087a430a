//! Gives frames to the node, and accounts for those that it does not take.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use towline_connector::{
    Accepted, Bytes, DeadLetter, FRAGMENT_MARK, Gap, Intake, Record, Rejection, RejectionKind, Submission,
    Target,
};

/// The wait before a frame that cannot be answered is offered to a full queue again.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// A frame whose answer takes longer than this is reported as the listener's problem.
const LONG_WAIT: Duration = Duration::from_secs(3);
/// How long a listener that is stopping goes on taking frames from callers that get no answers.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// One listener's way to its node. In its methods, `origin` names the caller.
pub(super) struct Submitter {
    pub target: Target,
    pub intake: Arc<dyn Intake>,
    pub stop: watch::Receiver<()>,
    stopped_at: OnceLock<Instant>,
    /// How many callers have a frame that is waiting for room.
    waiting: Mutex<usize>,
}

/// A caller's wait for room. It shows as the listener's problem until the last such wait is dropped.
struct Wait<'a>(&'a Submitter);

impl<'a> Wait<'a> {
    fn new(submitter: &'a Submitter, cause: &str) -> Self {
        let mut waiting = submitter.waiting.lock();
        *waiting += 1;
        submitter.intake.set_problem(Some(cause.into()));
        Self(submitter)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.lock();
        *waiting -= 1;
        if *waiting == 0 {
            self.0.intake.set_problem(None);
        }
    }
}

impl Submitter {
    pub fn new(target: Target, intake: Arc<dyn Intake>, stop: watch::Receiver<()>) -> Self {
        Self { target, intake, stop, stopped_at: OnceLock::new(), waiting: Mutex::default() }
    }

    fn is_stopping(&self) -> bool {
        self.stop.has_changed().unwrap_or(true)
    }

    /// True once a listener that is stopping must leave whatever it has not taken yet.
    pub fn is_out_of_time(&self) -> bool {
        self.is_stopping() && self.stopped_at.get_or_init(Instant::now).elapsed() >= STOP_GRACE
    }

    /// Offers a frame once, for a caller that will hear the result.
    pub async fn submit(&self, frame: Record, origin: &str) -> Result<Accepted, Rejection> {
        let body = frame.body.clone();
        let mut accepting = self.intake.submit(Submission::new(self.target.clone(), frame));
        let result = match timeout(LONG_WAIT, &mut accepting).await {
            Ok(result) => result,
            Err(_) if self.intake.is_direct(&self.target) => accepting.await,
            Err(_) => {
                let _wait = Wait::new(self, "a frame is waiting for room in its queue, or for the disk");
                accepting.await
            }
        };
        if let Err(rejection) = &result
            && rejection.kind != RejectionKind::BadReply
        {
            self.log_rejection(origin, &body, &rejection.error);
        }
        result
    }

    /// Accepts or dead-letters the frames of a caller that gets no answers, and records any that are lost.
    pub async fn store_all(&self, frames: Vec<Record>, origin: &str) {
        let mut no_room = None;
        let mut wait = None;
        for (index, frame) in frames.iter().enumerate() {
            while let Err(error) = self.store(frame, origin, &mut no_room).await {
                if self.is_stopping() {
                    let lost = (frames.len() - index) as u64;
                    let detail = format!(
                        "{lost} frame(s) from {origin} are lost, as the listener was stopping and {error}"
                    );
                    return self.record_gap(Some(lost), &detail).await;
                }
                wait.get_or_insert_with(|| Wait::new(self, &error.error));
                _ = timeout(RETRY_INTERVAL, self.stop.clone().changed()).await;
            }
        }
    }

    /// Offers a frame once, and dead-letters it if it is bad. A frame that finds no room while the listener stops is
    /// dead-lettered too. `no_room` then keeps the reason, and all later frames follow it so that they stay in order.
    async fn store(
        &self,
        frame: &Record,
        origin: &str,
        no_room: &mut Option<Rejection>,
    ) -> Result<(), Rejection> {
        if self.is_out_of_time() {
            return Err(Rejection::unavailable("it ran out of time"));
        }
        let rejection = match no_room {
            Some(rejection) => rejection.clone(),
            None => {
                let submission = Submission::new(self.target.clone(), frame.clone());
                match self.intake.submit(Submission { will_retry: true, ..submission }).await {
                    Err(rejection) if rejection.kind != RejectionKind::BadReply => rejection,
                    _ => return Ok(()),
                }
            }
        };
        if rejection.kind == RejectionKind::Unavailable {
            if !self.is_stopping() {
                return Err(rejection);
            }
            *no_room = Some(rejection.clone());
        }
        self.dead_letter(frame, origin, &rejection.error).await
    }

    /// Dead-letters what is not a whole frame, marked so that it is not retried as one.
    pub async fn keep_fragment(&self, bytes: Bytes, origin: &str, reason: &str) -> Result<(), Rejection> {
        let fragment = Record { headers: vec![(FRAGMENT_MARK.into(), "true".into())], ..Record::new(bytes) };
        self.dead_letter(&fragment, origin, reason).await
    }

    async fn dead_letter(&self, record: &Record, origin: &str, reason: &str) -> Result<(), Rejection> {
        let letter = DeadLetter { target: &self.target, record, source: origin, reason, position: None };
        self.intake.dead_letter(letter).await
    }

    pub fn log_rejection(&self, origin: &str, body: &[u8], reason: &str) {
        self.intake.log_rejection(origin, self.target.map(), body, reason);
    }

    /// Records a loss, and logs it if even that fails.
    pub async fn record_gap(&self, frames: Option<u64>, detail: &str) {
        if let Err(error) = self.intake.record_gap(Gap { messages: frames, detail, position: None }).await {
            tracing::error!("{detail}; that cannot be recorded, as {error}");
        }
    }

    /// Records a loss from code that cannot wait.
    pub fn record_gap_later(self: &Arc<Self>, detail: String) {
        let submitter = self.clone();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { submitter.record_gap(None, &detail).await });
        }
    }
}
