//! Reads the frames of one connection, and answers them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};
use towline_connector::{Metadata, Rejection, RejectionKind};
use towline_net::{Peer, Stream, linger};

use super::server::TcpServer;
use super::submitter::Submitter;
use crate::framing::{FrameReader, Framing};

/// How long a caller may stall within a frame or a TLS handshake, or leave its answers unread.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(30);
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

/// Takes a connection's frames until it ends or the listener stops.
pub(super) async fn serve(server: &TcpServer, stream: Box<dyn Stream>, peer: &Peer, origin: &str) {
    let reader = FrameReader::new(&server.framing, server.max_frame);
    let connection = Connection { server, stream, reader, received: BytesMut::new(), origin };
    if server.answering.is_silent() {
        connection.serve_silently(peer).await;
    } else {
        connection.serve_with_answers(peer).await;
    }
}

struct Connection<'a> {
    server: &'a TcpServer,
    stream: Box<dyn Stream>,
    reader: FrameReader<'a>,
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
            let rejection = Rejection::new(RejectionKind::Malformed, &error);
            answering.write(framing, &self.received, &Err(rejection), &mut answer);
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
        let Self { server, mut stream, received, origin, .. } = self;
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
            is_lost = submitter.keep_fragment(received.freeze(), origin, &reason).await.is_err();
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
        // A caller whose message ends with its connection has closed its side, and still awaits the answer.
        let caller_awaits_delivery = !is_silent
            && server.framing != Framing::Connection
            && server.submitter.intake.is_direct(&server.submitter.target);
        let mut memory = None;
        let mut is_open = self.receive(&mut memory, FIRST_READ_SIZE).await?;
        // Any web page can make a browser call loopback, and its request could pass for frames.
        if !server.dials && HTTP_STARTS.iter().any(|start| self.received.starts_with(start.as_bytes())) {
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
            let framed = self.reader.take_all(&mut self.received, &mut frames);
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
            if let Ok(Some(stray)) = &framed {
                server.set_aside(stray, origin, &mut answers).await;
            }
            let stream = &mut self.stream;
            within_stall_limit(async { stream.write_all(&answers).await.and(stream.flush().await) }).await?;
            is_open = framed?.is_some()
                || self.received.len() > unframed
                || self.receive(&mut memory, READ_SIZE).await?;
        }
        Ok(())
    }

    /// Reads more, and gives false at a clean end. `memory` holds the share of [`LARGE_FRAMES`] for a large frame.
    async fn receive(
        &mut self,
        memory: &mut Option<SemaphorePermit<'static>>,
        room: usize,
    ) -> io::Result<bool> {
        let Self { server, stream, reader, received, origin } = self;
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
            Err(error) if !is_within_frame && server.dials && server.answering.is_silent() => {
                let detail =
                    format!("the connection to {origin} broke, so what it sent since may be lost: {error}");
                server.submitter.record_gap(None, &detail).await;
                Ok(false)
            }
            _ if !is_within_frame => Ok(false),
            Ok(0) if server.framing == Framing::Connection => {
                reader.has_ended = true;
                Ok(true)
            }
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

pub(super) async fn within_stall_limit<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(STALL_LIMIT, work)
        .await
        .map_err(|_| io::Error::other(format!("it stalled for {STALL_LIMIT:?}")))?
}
