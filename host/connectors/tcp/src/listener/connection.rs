//! Reads the frames of one connection, and answers them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustix::net::sockopt::{set_socket_keepalive, set_tcp_keepidle};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};
use towline_connector::{Accepted, FRAGMENT_MARK, Metadata, Record, Rejection, RejectionKind};
use towline_net::{Network, Peer, ServerTls, Stream, accept_tls, check_caller, linger};

use super::answering::Answering;
use super::submitter::Submitter;
use crate::framing::{FrameReader, Framing};

/// How long a caller may stall within a frame or a TLS handshake, or leave its answers unread.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// How long a caller that is being dropped has to take the reason.
const LAST_ANSWER_LIMIT: Duration = Duration::from_millis(200);
/// A caller that sends nothing for this long has nothing more on its way.
const QUIET: Duration = Duration::from_millis(50);
/// The first read is small, so that a connection which sends nothing holds little memory.
const FIRST_READ_SIZE: usize = 512;
const READ_SIZE: usize = 64 * 1024;
/// A frame that grows past this is read further only once there is memory for the largest that it could be.
const SMALL_FRAME_BYTES: usize = 128 * 1024;

const HTTP_STARTS: [&str; 4] = ["POST /", "GET /", "HEAD /", "OPTIONS /"];

/// The bytes that the larger frames of all listeners may take together.
static LARGE_FRAMES: Semaphore = Semaphore::const_new(128_000_000);

/// What the connections of a running listener share.
pub(super) struct TcpServer {
    pub framing: Framing,
    pub answering: Answering,
    pub max_frame: usize,
    pub tls: Option<ServerTls>,
    pub allow: Option<Vec<Network>>,
    pub submitter: Arc<Submitter>,
}

impl TcpServer {
    /// Records that a caller is being dropped because there are too many.
    pub fn turn_away(&self, stream: &TcpStream, limit: usize) {
        let peer = stream.peer_addr().ok();
        let origin = peer.map_or("a TCP caller".into(), |peer| format!("TCP caller {peer}"));
        let reason = format!("the limit of {limit} connections is reached, or that of open files");
        self.submitter.log_rejection(&origin, &[], &reason);
        let is_allowed = peer.is_none_or(|peer| check_caller(self.allow.as_deref(), peer).is_ok());
        if self.answering.is_silent() && is_allowed {
            let detail = format!("{origin} was dropped, and anything that it sent is lost: {reason}");
            self.submitter.record_gap_later(detail);
        } else {
            tracing::warn!("{origin} is dropped: {reason}");
        }
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, mut peer: Peer) {
        // Machines are switched off without closing, and must not use up the connections.
        _ = set_socket_keepalive(&stream, true).and(set_tcp_keepidle(&stream, 2 * STALL_LIMIT));
        let origin = format!("TCP caller {}", peer.address);
        let intake = &self.submitter.intake;
        if let Err(reason) = check_caller(self.allow.as_deref(), peer.address) {
            return intake.log_rejection(&origin, None, &[], &reason.to_string());
        }
        let (stream, certificate) = match within_stall_limit(accept_tls(stream, self.tls.as_ref())).await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return intake.log_rejection(&origin, None, &[], &format!("TLS: {error}"));
            }
            // A port check connects and says nothing.
            Err(_) => return,
        };
        peer.name = certificate.name();
        let connection = Connection { server: &self, stream, received: BytesMut::new(), origin: &origin };
        if self.answering.is_silent() {
            connection.serve_silently(&peer).await;
        } else {
            connection.serve_with_answers(&peer).await;
        }
    }

    /// Frames that came together share one sync, unless one of them is rejected.
    async fn submit_all(&self, frames: Vec<Record>, origin: &str, answers: &mut Vec<u8>) {
        let Self { submitter, answering, framing, .. } = self;
        if frames.len() > 1 && submitter.intake.try_submit_all(&submitter.target, &frames, None).await {
            for _ in &frames {
                answering.write(framing, &Ok(Accepted::default()), answers);
            }
        } else if answering.is_silent() {
            submitter.store_all(frames, origin).await;
        } else {
            for frame in frames {
                answering.write(framing, &submitter.submit(frame, origin).await, answers);
            }
        }
    }
}

struct Connection<'a> {
    server: &'a TcpServer,
    stream: Box<dyn Stream>,
    /// What has been read beyond the last whole frame.
    received: BytesMut,
    /// The caller, as logs and dead letters name it.
    origin: &'a str,
}

/// Records a gap when it is dropped, which happens only if its connection's task is aborted.
struct AbortGuard<'a> {
    submitter: &'a Arc<Submitter>,
    origin: &'a str,
}

impl Drop for AbortGuard<'_> {
    fn drop(&mut self) {
        self.submitter.record_gap_later(format!(
            "{} was dropped to make room, or as the listener stopped, and its next frame may be lost",
            self.origin
        ));
    }
}

impl Connection<'_> {
    async fn serve_with_answers(mut self, peer: &Peer) {
        if let Err(error) = self.read_frames(peer).await {
            let TcpServer { answering, framing, submitter, .. } = self.server;
            tracing::warn!("{} is dropped: {error}", self.origin);
            let mut answer = Vec::new();
            answering.write(framing, &Err(Rejection::new(RejectionKind::Malformed, &error)), &mut answer);
            _ = timeout(LAST_ANSWER_LIMIT, self.stream.write_all(&answer)).await;
            submitter.log_rejection(self.origin, &self.received, &error.to_string());
        }
        linger(self.stream).await;
    }

    /// With `ack: none` a caller would not notice a loss, so every way in which its connection ends is accounted for.
    async fn serve_silently(mut self, peer: &Peer) {
        let guard = AbortGuard { submitter: &self.server.submitter, origin: self.origin };
        let ended = self.read_frames(peer).await;
        self.account_for_rest(ended).await;
        std::mem::forget(guard);
    }

    /// Keeps what the caller has sent beyond its last whole frame as a dead letter, and records a gap for any more.
    async fn account_for_rest(self, ended: io::Result<()>) {
        let Self { server, mut stream, received, origin } = self;
        let submitter = &server.submitter;
        let reason = match &ended {
            Ok(()) => "the listener was stopping".into(),
            Err(error) => error.to_string(),
        };
        if let Err(error) = &ended {
            tracing::warn!("{origin} is dropped: {error}");
            if received.is_empty() {
                return submitter.log_rejection(origin, &[], &reason);
            }
        }
        let mut is_lost = false;
        if ended.is_err() || !received.trim_ascii().is_empty() {
            let fragment =
                Record { headers: vec![(FRAGMENT_MARK.into(), "true".into())], ..Record::new(received) };
            is_lost = submitter.dead_letter(&fragment, origin, &reason).await.is_err();
        }
        // Reading on for longer would let the caller's writes succeed, and throw them away.
        if is_lost || matches!(timeout(QUIET, stream.read(&mut [0])).await, Ok(Ok(1..))) {
            let detail = format!("{origin} was dropped, and the rest of what it sent is lost: {reason}");
            submitter.record_gap(None, &detail).await;
        }
    }

    /// Submits and answers frames until the caller closes the connection or the listener stops.
    async fn read_frames(&mut self, peer: &Peer) -> io::Result<()> {
        let server = self.server;
        let origin = self.origin;
        let is_silent = server.answering.is_silent();
        let caller_awaits_delivery =
            !is_silent && server.submitter.intake.is_direct(&server.submitter.target);
        let mut reader = FrameReader::new(&server.framing, server.max_frame);
        let mut memory = None;
        let mut is_open = self.receive(&mut memory, FIRST_READ_SIZE).await?;
        // Any web page can make a browser call loopback, and its request could pass for frames.
        if HTTP_STARTS.iter().any(|start| self.received.starts_with(start.as_bytes())) {
            self.received.clear();
            return Err(io::Error::other("it speaks HTTP"));
        }
        // With `ack: none`, a connection that has sent data is never closed to make room, because its sender would not
        // notice the loss.
        let _always_working = is_silent.then(|| peer.work());
        let caller = peer.clone();
        let metadata = Metadata::on_demand("tcp", move || caller.metadata());
        while is_open {
            let mut frames = Vec::new();
            let mut answers = Vec::new();
            let framed = reader.take_all(&mut self.received, &mut frames);
            for frame in &mut frames {
                frame.metadata = metadata.clone();
            }
            let unframed = self.received.len();
            let working = (!frames.is_empty() && !is_silent).then(|| peer.work());
            tokio::select! {
                biased;
                () = server.submit_all(frames, origin, &mut answers) => {}
                // A request whose caller has gone is not to be sent later.
                () = self.hung_up(), if caller_awaits_delivery => {
                    return Err(io::Error::other("it has closed its side with a request unanswered"));
                }
            }
            drop(working);
            let stream = &mut self.stream;
            within_stall_limit(async { stream.write_all(&answers).await.and(stream.flush().await) }).await?;
            framed?;
            is_open = self.received.len() > unframed || self.receive(&mut memory, READ_SIZE).await?;
        }
        Ok(())
    }

    /// Reads more, and gives false at a clean end. `memory` holds the share of [`LARGE_FRAMES`] for a large frame.
    async fn receive(
        &mut self,
        memory: &mut Option<SemaphorePermit<'static>>,
        room: usize,
    ) -> io::Result<bool> {
        let Self { server, stream, received, .. } = self;
        let is_within_frame = !received.trim_ascii().is_empty();
        let is_large = received.len() > SMALL_FRAME_BYTES;
        if memory.take_if(|_| !is_large).is_some() {
            // Without a copy, the few bytes that are left would keep all of the large frame's buffer.
            *received = BytesMut::from(&received[..]);
        }
        let read = async {
            if is_large && memory.is_none() {
                *memory = LARGE_FRAMES.acquire_many(server.max_frame as u32).await.ok();
            }
            received.reserve(room);
            if is_within_frame {
                within_stall_limit(stream.read_buf(received)).await
            } else {
                stream.read_buf(received).await
            }
        };
        let stopped = async {
            _ = server.submitter.stop.clone().changed().await;
            // A caller that gets no answers cannot know what to send again, so what is on its way is still taken.
            if server.answering.is_silent() && !server.submitter.is_out_of_time() {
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
    async fn hung_up(&mut self) {
        while self.received.len() < self.server.max_frame {
            if !matches!(self.stream.read_buf(&mut self.received).await, Ok(1..)) {
                return;
            }
        }
        std::future::pending().await
    }
}

async fn within_stall_limit<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(STALL_LIMIT, work)
        .await
        .map_err(|_| io::Error::other(format!("it stalled for {STALL_LIMIT:?}")))?
}
