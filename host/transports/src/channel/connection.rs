//! A connection that carries frames both ways, with heartbeats. Writing never blocks its user.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::frame::{Breach, Control, Decoder, Frame, SEGMENT_SIZE, Terms, preamble};
use crate::failure::excerpt;
use crate::net::{Stream, broken};
use crate::{Failure, FailureKind};

/// How long a peer has to get as far as agreeing terms.
pub(super) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// A peer is given up after this many heartbeat intervals of silence.
const MISSED_HEARTBEATS: u32 = 3;
/// A peer that lets this many writes pile up is not reading.
const MAX_WAITING_WRITES: usize = 256;
const CLOSE_LIMIT: Duration = Duration::from_secs(1);
const BUFFER_SIZE: usize = 4 * SEGMENT_SIZE;

/// What has crossed one connection. A buffer is a frame.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Traffic {
    pub buffers_sent: u64,
    pub buffers_received: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

/// Why a connection has ended.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Breach(#[from] Breach),
    #[error("it sent nothing for {0:?}")]
    Silent(Duration),
    #[error("it stalled for {0:?} within a batch")]
    Stalled(Duration),
    #[error("it does not read what it is sent")]
    Deaf,
    #[error("the connection was lost")]
    Lost,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the other end closed the channel")]
    Closed,
    #[error("the other end says: {reason}")]
    Refused { reason: String, lasting: bool },
    /// This end turns the other away.
    #[error("{reason}")]
    Denied { reason: String, lasting: bool },
}

impl Fault {
    /// Turns the other end away until someone mends the settings.
    pub fn denied(reason: impl ToString) -> Self {
        Self::Denied { reason: reason.to_string(), lasting: true }
    }

    /// `kind` is what it means unless the settings are to blame.
    pub fn into_failure(self, kind: FailureKind) -> Failure {
        let misconfigured = || Failure::new(FailureKind::Misconfigured, &self);
        match &self {
            Self::Io(error) => broken(kind, error),
            Self::Refused { lasting: true, .. } => misconfigured(),
            Self::Breach(Breach::Foreign) => {
                misconfigured().hint("the port is not a node's `channel` listener, or only one end has `tls`")
            }
            Self::Breach(Breach::Version(_)) => misconfigured().hint("upgrade the older node"),
            _ => Failure::new(kind, self),
        }
    }
}

enum Write {
    /// So many frames.
    Frames(Vec<u8>, u64),
    StartHeartbeats(Duration),
}

/// How far the writer has got.
#[derive(Clone, Copy, Default)]
struct Written {
    /// How many writes it has finished, not counting its heartbeats.
    writes: u64,
    frames: u64,
    bytes: u64,
}

pub(super) struct Connection {
    input: ReadHalf<Box<dyn Stream>>,
    decoder: Decoder,
    heard_at: Instant,
    patience: Duration,
    /// Whether each byte renews the peer's time. Before terms are agreed, a trickle must not hold a connection.
    is_established: bool,
    output: Option<mpsc::Sender<Write>>,
    writes: u64,
    written: watch::Receiver<Written>,
    /// Dropping this ends the writer.
    _writer: JoinSet<io::Result<()>>,
    traffic: Traffic,
    is_deaf: bool,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let ((input, sink), (output, waiting)) =
            (tokio::io::split(stream), mpsc::channel(MAX_WAITING_WRITES));
        let (mut writer, (progress, written)) = (JoinSet::new(), watch::channel(Written::default()));
        writer.spawn(write_all(sink, waiting, progress));
        let mut connection = Self {
            input,
            decoder: Decoder::default(),
            heard_at: Instant::now(),
            patience: HANDSHAKE_LIMIT,
            is_established: false,
            output: Some(output),
            writes: 0,
            written,
            _writer: writer,
            traffic: Traffic::default(),
            is_deaf: false,
        };
        connection.send_frames(preamble(), 0);
        connection
    }

    /// Starts the heartbeats, and expects the peer's.
    pub fn establish(&mut self, terms: Terms) {
        (self.patience, self.is_established) = (terms.heartbeat() * MISSED_HEARTBEATS, true);
        self.heard_at = Instant::now();
        self.enqueue(Write::StartHeartbeats(terms.heartbeat()));
    }

    pub fn traffic(&self) -> Traffic {
        let Written { frames, bytes, .. } = *self.written.borrow();
        Traffic { buffers_sent: frames, bytes_sent: bytes, ..self.traffic }
    }

    pub fn send(&mut self, control: &Control) {
        let mut frame = Vec::new();
        control.write(&mut frame);
        self.send_frames(frame, 1);
    }

    /// Gives the number by which [`Self::has_written`] knows this write. A failure shows when reading.
    pub fn send_frames(&mut self, bytes: Vec<u8>, frames: u64) -> u64 {
        self.enqueue(Write::Frames(bytes, frames));
        self.writes += 1;
        self.writes
    }

    fn enqueue(&mut self, write: Write) {
        let result = self.output.as_ref().map(|output| output.try_send(write));
        self.is_deaf |= matches!(result, Some(Err(mpsc::error::TrySendError::Full(_))));
    }

    /// Says whether a write has left. If it has not, this first waits for some progress.
    pub async fn has_written(&mut self, write: u64) -> Result<bool, Fault> {
        if self.written.borrow_and_update().writes < write {
            self.written.changed().await.or(Err(Fault::Lost))?;
        }
        Ok(self.written.borrow().writes >= write)
    }

    /// The next control frame that is not a heartbeat. Dropping the future loses nothing.
    pub async fn read_control(&mut self) -> Result<Control, Fault> {
        loop {
            return match self.next_frame().await? {
                Frame::Control(Control::Heartbeat) => continue,
                Frame::Control(Control::Close) => Err(Fault::Closed),
                Frame::Control(Control::Refuse { reason, lasting }) => {
                    Err(Fault::Refused { reason: excerpt(reason.as_bytes()), lasting })
                }
                Frame::Control(control) => Ok(control),
                Frame::Segment(_) => Err(Breach::Unexpected("a control frame").into()),
            };
        }
    }

    /// The next segment of a batch. Nothing may come between those, not even a heartbeat, and a trickle of
    /// bytes does not renew the time for one.
    pub async fn read_segment(&mut self) -> Result<Bytes, Fault> {
        let patience = self.patience;
        match timeout(patience, self.next_frame()).await.map_err(|_| Fault::Stalled(patience))? {
            Ok(Frame::Segment(segment)) => Ok(segment),
            Ok(Frame::Control(_)) => Err(Breach::Unexpected("a segment").into()),
            Err(Fault::Silent(_)) => Err(Fault::Stalled(patience)),
            Err(fault) => Err(fault),
        }
    }

    async fn next_frame(&mut self) -> Result<Frame, Fault> {
        while !self.is_deaf {
            if let Some(frame) = self.decoder.next()? {
                self.traffic.buffers_received += 1;
                return Ok(frame);
            }
            self.fill().await?;
        }
        Err(Fault::Deaf)
    }

    async fn fill(&mut self) -> Result<(), Fault> {
        let deadline = self.heard_at + self.patience;
        if !self.is_established && deadline <= Instant::now() {
            return Err(Fault::Silent(self.patience));
        }
        let received = &mut self.decoder.received;
        received.reserve(if received.is_empty() { 512 } else { BUFFER_SIZE });
        let count = match timeout_at(deadline, self.input.read_buf(received)).await {
            Err(_) => return Err(Fault::Silent(self.patience)),
            Ok(Ok(0)) => return Err(Fault::Lost),
            Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(Fault::Lost),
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

    /// Ends the connection as `result` calls for, and passes on any fault that is worth a line in the log.
    pub async fn end(mut self, result: Result<(), Fault>) -> Result<(), Fault> {
        match &result {
            Ok(()) | Err(Fault::Closed) => {
                self.close(&Control::Close).await;
                return Ok(());
            }
            Err(Fault::Denied { reason, lasting }) => {
                self.close(&Control::Refuse { reason: reason.clone(), lasting: *lasting }).await;
            }
            Err(Fault::Breach(breach)) => {
                self.close(&Control::Refuse { reason: format!("dropped, as {breach}"), lasting: false })
                    .await;
            }
            // A monitor's probe of the port is no news.
            Err(Fault::Lost | Fault::Io(_)) if self.decoder.has_heard_nothing() => return Ok(()),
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
    let (mut heartbeat, mut interval) = (Vec::new(), Duration::MAX);
    Control::Heartbeat.write(&mut heartbeat);
    loop {
        let (bytes, frames, writes) = match timeout(interval, waiting.recv()).await {
            Ok(Some(Write::Frames(bytes, frames))) => (bytes, frames, 1),
            Ok(Some(Write::StartHeartbeats(agreed))) => {
                interval = agreed;
                continue;
            }
            Ok(None) => return sink.shutdown().await,
            Err(_) => (heartbeat.clone(), 1, 0),
        };
        for part in bytes.chunks(BUFFER_SIZE) {
            sink.write_all(part).await?;
            progress.send_modify(|written| written.bytes += part.len() as u64);
        }
        sink.flush().await?;
        progress.send_modify(|written| {
            (written.writes, written.frames) = (written.writes + writes, written.frames + frames)
        });
    }
}
