//! One connection to the `tcp` listener.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{sleep, timeout};
use towline_settings::Marker;

use super::Answering;
use crate::failure::excerpt;
use crate::net::{Network, ServerTls, Stream, Visitor, admit, check_caller, linger};
use crate::tcp::framing::{Frames, Framing};
use crate::{Accepted, FRAGMENT_MARK, Intake, Rejection, RejectionKind, Sent, Submission, Target};

/// How long a caller may stall within a frame or a TLS handshake, or leave its answers unread.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// The wait before a frame that cannot be answered is offered to a full queue again.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// A frame whose answer takes longer than this is reported as the listener's trouble.
const LONG_WAIT: Duration = Duration::from_secs(3);
/// How long a listener that is stopping goes on taking frames from callers that get no answers.
const LAST_READING: Duration = Duration::from_secs(3);
/// A caller that sends nothing for this long has nothing more on its way.
const QUIET: Duration = Duration::from_millis(50);
const READ_SIZE: usize = 64 * 1024;
/// A frame that grows past this is read further only once there is memory for the largest that it could be.
const SMALL_FRAME_BYTES: usize = 128 * 1024;

/// The bytes that the larger frames of all listeners may take together.
static LARGE_FRAMES: Semaphore = Semaphore::const_new(128_000_000);

pub(super) struct Listener {
    pub target: Target,
    pub framing: Framing,
    pub answering: Answering,
    pub max_frame: usize,
    pub tls: Option<ServerTls>,
    pub allow: Option<Vec<Network>>,
    pub intake: Arc<dyn Intake>,
    pub stop: watch::Receiver<()>,
    pub stopped_at: OnceLock<Instant>,
    /// How many callers have a frame that is waiting for room.
    pub waiting: Mutex<usize>,
}

/// A caller's wait for room. It is the listener's trouble until the last such wait is dropped.
struct Wait<'a>(&'a Listener);

impl<'a> Wait<'a> {
    fn new(listener: &'a Listener, cause: &str) -> Self {
        let mut waiting = listener.waiting.lock();
        *waiting += 1;
        listener.intake.report(Some(cause.into()));
        Self(listener)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.lock();
        *waiting -= 1;
        if *waiting == 0 {
            self.0.intake.report(None);
        }
    }
}

/// Records a gap if the connection of a caller that gets no answers is closed from outside, as it is to make room.
struct CutOff<'a> {
    listener: &'a Arc<Listener>,
    origin: &'a str,
}

impl Drop for CutOff<'_> {
    fn drop(&mut self) {
        self.listener.record_gap_later(format!(
            "{} was dropped to make room, or as the listener stopped, and its next frame may be lost",
            self.origin
        ));
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(STALL_LIMIT, work)
        .await
        .map_err(|_| io::Error::other(format!("it stalled for {STALL_LIMIT:?}")))?
}

impl Listener {
    /// With `ack: none`, a caller cannot tell what has been accepted.
    fn is_silent(&self) -> bool {
        matches!(self.answering, Answering::None)
    }

    fn is_stopping(&self) -> bool {
        self.stop.has_changed().unwrap_or(true)
    }

    /// Whether a listener that is stopping must leave whatever it has not taken yet.
    fn is_out_of_time(&self) -> bool {
        self.is_stopping() && self.stopped_at.get_or_init(Instant::now).elapsed() >= LAST_READING
    }

    /// Records a loss, and logs it if even that fails.
    async fn record_gap(&self, frames: Option<u64>, detail: &str) {
        if let Err(error) = self.intake.record_gap(frames, detail, None).await {
            tracing::error!("{detail}; that cannot be recorded, as {error}");
        }
    }

    fn record_gap_later(self: &Arc<Self>, detail: String) {
        let listener = self.clone();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { listener.record_gap(None, &detail).await });
        }
    }

    /// Records that a caller is being dropped because there are too many.
    pub fn turn_away(self: &Arc<Self>, stream: &TcpStream, limit: usize) {
        let peer = stream.peer_addr().ok();
        let origin = peer.map_or("a TCP caller".into(), |peer| format!("TCP caller {peer}"));
        let reason = format!("the limit of {limit} connections is reached, or that of open files");
        self.intake.refused(&origin, self.target.map(), &[], &reason);
        if self.is_silent() && peer.is_none_or(|peer| check_caller(self.allow.as_deref(), peer).is_ok()) {
            self.record_gap_later(format!(
                "{origin} was dropped, and anything that it sent is lost: {reason}"
            ));
        } else {
            tracing::warn!("{origin} is dropped: {reason}");
        }
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, visitor: Visitor) {
        let peer = visitor.address;
        // Machines are switched off without closing, and must not use up the connections.
        _ = rustix::net::sockopt::set_socket_keepalive(&stream, true)
            .and(rustix::net::sockopt::set_tcp_keepidle(&stream, 2 * STALL_LIMIT));
        let origin = format!("TCP caller {peer}");
        if let Err(reason) = check_caller(self.allow.as_deref(), peer) {
            return self.intake.refused(&origin, None, &[], reason);
        }
        let mut stream = match in_time(admit(stream, self.tls.as_ref())).await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return self.intake.refused(&origin, None, &[], &format!("TLS: {error}"));
            }
            // A port check connects and says nothing.
            Err(_) => return,
        };
        let mut received = BytesMut::new();
        if self.is_silent() {
            let cut_off = CutOff { listener: &self, origin: &origin };
            let ended = self.converse(&mut stream, &mut received, (&origin, &visitor)).await;
            self.keep_rest(ended, &mut stream, received, &origin).await;
            return std::mem::forget(cut_off);
        }
        if let Err(error) = self.converse(&mut stream, &mut received, (&origin, &visitor)).await {
            tracing::warn!("{origin} is dropped: {error}");
            let mut answer = Vec::new();
            self.answer(&Err(Rejection::new(RejectionKind::Malformed, &error)), &mut answer);
            _ = timeout(RETRY_INTERVAL, stream.write_all(&answer)).await;
            self.intake.refused(&origin, self.target.map(), &received, &error.to_string());
        }
        linger(stream).await;
    }

    /// Accounts for all that a caller who gets no answers has sent beyond its last whole frame.
    async fn keep_rest(
        &self,
        ended: io::Result<()>,
        stream: &mut Box<dyn Stream>,
        received: BytesMut,
        origin: &str,
    ) {
        let reason = match &ended {
            Ok(()) => "the listener was stopping".into(),
            Err(error) => error.to_string(),
        };
        if let Err(error) = &ended {
            tracing::warn!("{origin} is dropped: {error}");
            if received.is_empty() {
                return self.intake.refused(origin, self.target.map(), &[], &reason);
            }
        }
        let mut is_lost = false;
        if ended.is_err() || !received.trim_ascii().is_empty() {
            let fragment =
                Sent { headers: vec![(FRAGMENT_MARK.into(), "true".into())], ..received.freeze().into() };
            is_lost = self.intake.dead_letter(&self.target, &fragment, origin, &reason).await.is_err();
        }
        // Reading on for longer would let the caller's writes succeed, and throw them away.
        if is_lost || matches!(timeout(QUIET, stream.read(&mut [0])).await, Ok(Ok(1..))) {
            self.record_gap(
                None,
                &format!("{origin} was dropped, and the rest of what it sent is lost: {reason}"),
            )
            .await;
        }
    }

    async fn converse(
        &self,
        stream: &mut Box<dyn Stream>,
        received: &mut BytesMut,
        (origin, visitor): (&str, &Visitor),
    ) -> io::Result<()> {
        let mut frames = Frames::new(&self.framing, self.max_frame);
        let is_awaited = !self.is_silent() && self.intake.is_direct(&self.target);
        let mut share = None;
        let mut is_open = self.receive(stream, received, &mut share, 512).await?;
        // Any web page can make a browser call loopback, and its request could pass for frames.
        if ["POST /", "GET /", "HEAD /", "OPTIONS /"]
            .iter()
            .any(|start| received.starts_with(start.as_bytes()))
        {
            received.clear();
            return Err(io::Error::other("it speaks HTTP"));
        }
        // A caller that gets no answers would lose its next frame if it gave way, so once it has sent data it never does.
        let _settled = self.is_silent().then(|| visitor.work());
        while is_open {
            let (mut whole, mut answers) = (Vec::new(), Vec::new());
            let ended = std::iter::from_fn(|| frames.take(received).transpose())
                .try_for_each(|frame| frame.map(|frame| whole.push(Sent::from(frame))));
            whole.retain(|frame| !self.framing.is_blank(&frame.body));
            let unframed = received.len();
            let working = (!whole.is_empty() && !self.is_silent()).then(|| visitor.work());
            tokio::select! {
                biased;
                () = self.submit_all(whole, origin, &mut answers) => {}
                // A request whose caller has gone is not to be sent later.
                () = self.hung_up(stream, received), if is_awaited => return Err(io::Error::other("it has closed its side with a request unanswered")),
            }
            drop(working);
            in_time(async { stream.write_all(&answers).await.and(stream.flush().await) }).await?;
            ended?;
            is_open =
                received.len() > unframed || self.receive(stream, received, &mut share, READ_SIZE).await?;
        }
        Ok(())
    }

    /// Says whether there is more, rather than a clean end. `share` holds the memory for a large frame.
    async fn receive(
        &self,
        stream: &mut Box<dyn Stream>,
        received: &mut BytesMut,
        share: &mut Option<SemaphorePermit<'static>>,
        room: usize,
    ) -> io::Result<bool> {
        let (is_within_frame, mut stop) = (!received.trim_ascii().is_empty(), self.stop.clone());
        let is_large = received.len() > SMALL_FRAME_BYTES;
        if share.take_if(|_| !is_large).is_some() {
            // What is left would keep all of the large frame's buffer.
            *received = BytesMut::from(&received[..]);
        }
        let read = async {
            if is_large && share.is_none() {
                *share = LARGE_FRAMES.acquire_many(self.max_frame as u32).await.ok();
            }
            received.reserve(room);
            if is_within_frame {
                in_time(stream.read_buf(received)).await
            } else {
                stream.read_buf(received).await
            }
        };
        let stopped = async {
            _ = stop.changed().await;
            // A caller that gets no answers cannot know what to send again, so what is on its way is still taken.
            if self.is_silent() && !self.is_out_of_time() {
                sleep(QUIET).await;
            }
        };
        let count = tokio::select! {
            biased;
            () = stopped => return Ok(false),
            count = read => count,
        };
        match count {
            Ok(1..) => Ok(true),
            _ if !is_within_frame => Ok(false),
            Ok(0) => Err(io::Error::other("it closed the connection within a frame")),
            Err(error) => Err(error),
        }
    }

    /// Reads ahead, as far as one frame may reach, and ends only if the stream does.
    async fn hung_up(&self, stream: &mut Box<dyn Stream>, received: &mut BytesMut) {
        while received.len() < self.max_frame {
            if !matches!(stream.read_buf(received).await, Ok(1..)) {
                return;
            }
        }
        std::future::pending().await
    }

    /// Frames that came together share one sync, unless one of them is turned away.
    async fn submit_all(&self, frames: Vec<Sent>, origin: &str, answers: &mut Vec<u8>) {
        if frames.len() > 1 && self.intake.accept_together(&self.target, &frames).await {
            return frames.iter().for_each(|_| self.answer(&Ok(Accepted::default()), answers));
        }
        if self.is_silent() {
            return self.keep_all(frames, origin).await;
        }
        for frame in frames {
            self.answer(&self.submit(frame.body, origin).await, answers);
        }
    }

    async fn submit(&self, frame: Bytes, origin: &str) -> Result<Accepted, Rejection> {
        let mut accepting = self.intake.accept(Submission::new(self.target.clone(), frame.clone()));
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
            self.intake.refused(origin, self.target.map(), &frame, &rejection.error);
        }
        result
    }

    /// Accepts or dead-letters the frames of a caller that gets no answers, and records any that are lost.
    async fn keep_all(&self, frames: Vec<Sent>, origin: &str) {
        let mut last_refusal = None;
        let mut wait = None;
        for (index, frame) in frames.iter().enumerate() {
            while let Err(error) = self.keep(frame, origin, &mut last_refusal).await {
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

    /// Offers a frame once. A bad one is dead-lettered. So is one that finds no room while the listener stops, and
    /// then, to keep their order, so are all that follow it: `last_refusal` has the reason.
    async fn keep(
        &self,
        frame: &Sent,
        origin: &str,
        last_refusal: &mut Option<Rejection>,
    ) -> Result<(), Rejection> {
        if self.is_out_of_time() {
            return Err(Rejection::new(RejectionKind::Unavailable, "it ran out of time"));
        }
        let rejection = match last_refusal {
            Some(rejection) => rejection.clone(),
            None => {
                let submission =
                    Submission { will_retry: true, ..Submission::new(self.target.clone(), frame.clone()) };
                match self.intake.accept(submission).await {
                    Err(rejection) if rejection.kind != RejectionKind::BadReply => rejection,
                    _ => return Ok(()),
                }
            }
        };
        if rejection.kind == RejectionKind::Unavailable {
            if !self.is_stopping() {
                return Err(rejection);
            }
            *last_refusal = Some(rejection.clone());
        }
        self.intake.dead_letter(&self.target, frame, origin, &rejection.error).await
    }

    fn answer(&self, result: &Result<Accepted, Rejection>, out: &mut Vec<u8>) {
        let (Answering::Reply(words) | Answering::Bytes(words)) = &self.answering else { return };
        let (Marker(word), detail) = match result {
            Ok(accepted) => {
                (&words.confirmed, accepted.outputs.iter().map(|outputs| format!(" {outputs}")).collect())
            }
            Err(rejection) if rejection.kind == RejectionKind::Unavailable => {
                (&words.not_now, format!(" {}", excerpt(rejection.error.as_bytes())))
            }
            Err(rejection) => (&words.refused, format!(" {}", excerpt(rejection.error.as_bytes()))),
        };
        if let Answering::Bytes(_) = self.answering {
            return out.extend_from_slice(word);
        }
        // A reason repeats what the caller sent, which could have the terminator in it.
        let full = Some([word, detail.as_bytes()].concat())
            .filter(|full| detail.is_empty() || self.framing.check_payload(full).is_ok());
        self.framing.write(full.as_ref().unwrap_or(word), out);
    }
}
