//! A connection that carries frames both ways, with heartbeats. A task does its writing, so that sending never blocks.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use towline_connector::channel::{Terms, Traffic};
use towline_connector::{BatchStamp, Message, excerpt};
use towline_net::Stream;

use super::frame::{Control, Decoder, Frame, SEGMENT_SIZE, preamble};
use super::{ConnectionError, batch, terms};

/// How long a peer has to get as far as agreeing terms.
pub const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// A peer is given up after this many heartbeat intervals of silence.
const MISSED_HEARTBEATS: u32 = 3;
/// A peer that lets this many writes pile up is not reading.
const MAX_WAITING_WRITES: usize = 256;
const CLOSE_LIMIT: Duration = Duration::from_secs(1);
const BUFFER_SIZE: usize = 4 * SEGMENT_SIZE;
/// An idle connection reserves only this much for its next read.
const IDLE_BUFFER_SIZE: usize = 512;

/// A job for the task that writes.
enum Write {
    Frames { bytes: Vec<u8>, frames: u64 },
    StartHeartbeats(Duration),
}

/// How far that task has got.
#[derive(Clone, Copy, Default)]
struct Written {
    /// How many writes it has finished, not counting its heartbeats.
    writes: u64,
    frames: u64,
    bytes: u64,
}

pub struct Connection {
    input: ReadHalf<Box<dyn Stream>>,
    decoder: Decoder,
    heard_at: Instant,
    silence_limit: Duration,
    /// True once each byte renews the peer's time. Before terms are agreed, a trickle must not hold a connection open.
    is_established: bool,
    output: Option<mpsc::Sender<Write>>,
    writes: u64,
    written: watch::Receiver<Written>,
    /// Dropping this ends the task that writes.
    _writer: JoinSet<io::Result<()>>,
    traffic: Traffic,
    has_dropped_write: bool,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (input, sink) = tokio::io::split(stream);
        let (output, waiting) = mpsc::channel(MAX_WAITING_WRITES);
        let (progress, written) = watch::channel(Written::default());
        let mut writer = JoinSet::new();
        writer.spawn(write_all(sink, waiting, progress));
        let mut connection = Self {
            input,
            decoder: Decoder::default(),
            heard_at: Instant::now(),
            silence_limit: HANDSHAKE_LIMIT,
            is_established: false,
            output: Some(output),
            writes: 0,
            written,
            _writer: writer,
            traffic: Traffic::default(),
            has_dropped_write: false,
        };
        connection.send_frames(preamble(), 0);
        connection
    }

    /// Starts the heartbeats, and expects the peer's.
    pub fn establish(&mut self, terms: Terms) {
        let heartbeat = terms::heartbeat(terms);
        self.silence_limit = heartbeat * MISSED_HEARTBEATS;
        self.is_established = true;
        self.heard_at = Instant::now();
        self.enqueue(Write::StartHeartbeats(heartbeat));
    }

    pub fn traffic(&self) -> Traffic {
        let Written { frames, bytes, .. } = *self.written.borrow();
        Traffic { buffers_sent: frames, bytes_sent: bytes, ..self.traffic }
    }

    /// Starts a control frame on its way. If it cannot be written, the next read fails.
    pub fn send(&mut self, control: &Control) {
        let mut frame = Vec::new();
        control.write(&mut frame);
        self.send_frames(frame, 1);
    }

    /// Starts a batch on its way, and gives the number by which [`Self::has_written`] knows that write.
    pub fn send_batch(&mut self, messages: &[Message], stamp: Option<BatchStamp>) -> u64 {
        let (bytes, frames) = batch::encode(messages, stamp);
        self.send_frames(bytes, frames);
        self.writes
    }

    fn send_frames(&mut self, bytes: Vec<u8>, frames: u64) {
        self.enqueue(Write::Frames { bytes, frames });
        self.writes += 1;
    }

    fn enqueue(&mut self, write: Write) {
        let result = self.output.as_ref().map(|output| output.try_send(write));
        self.has_dropped_write |= matches!(result, Some(Err(mpsc::error::TrySendError::Full(_))));
    }

    /// Says whether a write has left. If it has not, this first waits for some progress.
    pub async fn has_written(&mut self, write: u64) -> Result<bool, ConnectionError> {
        if self.written.borrow_and_update().writes < write {
            self.written.changed().await.or(Err(ConnectionError::Lost))?;
        }
        Ok(self.written.borrow().writes >= write)
    }

    /// Waits until the peer has shown that it speaks this version of the protocol. Reading a frame does that too.
    pub async fn read_preamble(&mut self) -> Result<(), ConnectionError> {
        while !self.decoder.read_preamble()? {
            self.fill().await?;
        }
        Ok(())
    }

    /// The next control frame that is not a heartbeat. Dropping the future loses nothing.
    pub async fn read_control(&mut self) -> Result<Control, ConnectionError> {
        loop {
            return match self.next_frame().await? {
                Frame::Control(Control::Heartbeat) => continue,
                Frame::Control(Control::Close) => Err(ConnectionError::Closed),
                Frame::Control(Control::Deny { reason, lasting }) => {
                    Err(ConnectionError::DeniedByPeer { reason: excerpt(reason.as_bytes()), lasting })
                }
                Frame::Control(control) => Ok(control),
                Frame::Segment(_) => Err(ConnectionError::unexpected("a control frame")),
            };
        }
    }

    /// The next segment of a batch. Nothing may come between segments, not even a heartbeat, and a trickle of bytes does
    /// not renew the time for one.
    pub async fn read_segment(&mut self) -> Result<Bytes, ConnectionError> {
        let limit = self.silence_limit;
        match timeout(limit, self.next_frame()).await {
            Ok(Ok(Frame::Segment(segment))) => Ok(segment),
            Ok(Ok(Frame::Control(_))) => Err(ConnectionError::unexpected("a segment")),
            Err(_) | Ok(Err(ConnectionError::Silent(_))) => Err(ConnectionError::Stalled(limit)),
            Ok(Err(error)) => Err(error),
        }
    }

    async fn next_frame(&mut self) -> Result<Frame, ConnectionError> {
        while !self.has_dropped_write {
            if let Some(frame) = self.decoder.next()? {
                self.traffic.buffers_received += 1;
                return Ok(frame);
            }
            self.fill().await?;
        }
        Err(ConnectionError::NotReading)
    }

    async fn fill(&mut self) -> Result<(), ConnectionError> {
        let deadline = self.heard_at + self.silence_limit;
        if !self.is_established && deadline <= Instant::now() {
            return Err(ConnectionError::Silent(self.silence_limit));
        }
        let received = &mut self.decoder.received;
        received.reserve(if received.is_empty() { IDLE_BUFFER_SIZE } else { BUFFER_SIZE });
        let count = match timeout_at(deadline, self.input.read_buf(received)).await {
            Err(_) => return Err(ConnectionError::Silent(self.silence_limit)),
            Ok(Ok(0)) => return Err(ConnectionError::Lost),
            Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(ConnectionError::Lost);
            }
            Ok(count) => count?,
        };
        self.traffic.bytes_received += count as u64;
        if self.is_established {
            self.heard_at = Instant::now();
        }
        Ok(())
    }

    /// Sends a last frame, and gives the peer a moment to read it.
    pub async fn close(&mut self, last: &Control) {
        self.send(last);
        self.output = None;
        _ = timeout(CLOSE_LIMIT, tokio::io::copy(&mut self.input, &mut tokio::io::sink())).await;
    }

    /// Ends the connection with the last frame that `result` calls for, and passes on any error that is worth logging.
    pub async fn end(mut self, result: Result<(), ConnectionError>) -> Result<(), ConnectionError> {
        match &result {
            Ok(()) | Err(ConnectionError::Closed) => {
                self.close(&Control::Close).await;
                return Ok(());
            }
            Err(ConnectionError::Denied { reason, lasting }) => {
                self.close(&Control::Deny { reason: reason.clone(), lasting: *lasting }).await;
            }
            Err(ConnectionError::Protocol(error)) => {
                self.close(&Control::Deny { reason: format!("dropped, as {error}"), lasting: false }).await;
            }
            // A monitor that only probes the port is not worth logging.
            Err(ConnectionError::Lost | ConnectionError::Io(_)) if self.decoder.has_received_nothing() => {
                return Ok(());
            }
            Err(_) => {}
        }
        result
    }
}

async fn write_all(
    mut sink: WriteHalf<Box<dyn Stream>>,
    mut waiting: mpsc::Receiver<Write>,
    progress: watch::Sender<Written>,
) -> io::Result<()> {
    let mut heartbeat = Vec::new();
    Control::Heartbeat.write(&mut heartbeat);
    let mut interval = Duration::MAX;
    loop {
        let (bytes, frames, is_heartbeat) = match timeout(interval, waiting.recv()).await {
            Ok(Some(Write::Frames { bytes, frames })) => (bytes, frames, false),
            Ok(Some(Write::StartHeartbeats(agreed))) => {
                interval = agreed;
                continue;
            }
            Ok(None) => return sink.shutdown().await,
            Err(_) => (heartbeat.clone(), 1, true),
        };
        for part in bytes.chunks(BUFFER_SIZE) {
            sink.write_all(part).await?;
            progress.send_modify(|written| written.bytes += part.len() as u64);
        }
        sink.flush().await?;
        progress.send_modify(|written| {
            written.writes += u64::from(!is_heartbeat);
            written.frames += frames;
        });
    }
}
