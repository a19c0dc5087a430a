//! One connection to a `tcp` destination's receiver.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::sockopt::{set_socket_linger, socket_error};
use tokio::io::{AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::{Endpoint, Stream, broken};

use super::ack::Ack;
use crate::framing::Framing;

/// Only the start of what a receiver says unasked is kept.
const MAX_UNASKED_BYTES: usize = 256;

const RESET: &str = "the receiver may not have read to the end, so with `ack: none` messages that count as delivered may be \
                     lost; `towline log replay` can send them again";
const OUT_OF_STEP: &str = "an earlier message may have been confirmed by a greeting or by an answer that was not its own; \
                           `towline log replay` can send it again";

/// The place where connections leave a sign that messages which count as delivered did not arrive.
pub(super) type LossReport = Arc<Mutex<Option<Failure>>>;

pub(super) struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    /// The socket under the stream. Only it shows a reset that followed a clean close.
    socket: OwnedFd,
    /// False with `ack: none`.
    is_acknowledged: bool,
    /// True once a message has been written whole.
    has_sent: bool,
    has_warned: bool,
    loss: LossReport,
}

impl Connection {
    pub async fn open(
        endpoint: &Endpoint,
        ack: &Ack,
        loss: LossReport,
        trace: &mut Trace,
    ) -> Result<Self, Failure> {
        let stream = endpoint.reach(trace).await?;
        let socket = stream.as_fd().try_clone_to_owned();
        let socket = socket.map_err(|error| Failure::new(FailureKind::LinkDown, error))?;
        let is_acknowledged = !matches!(ack, Ack::None);
        let stream = BufReader::new(endpoint.secure(stream, trace).await?);
        Ok(Self { stream, socket, is_acknowledged, has_sent: false, has_warned: false, loss })
    }

    /// Waits until the receiver says something, or closes the connection.
    pub async fn has_input(&mut self) -> bool {
        self.stream.fill_buf().await.is_ok_and(|input| !input.is_empty())
    }

    /// Takes what the receiver says within `window`, so that it cannot confirm the next message, and gives its start.
    /// Fails if the receiver has closed the connection.
    pub async fn read_unasked(&mut self, window: Duration) -> Result<Vec<u8>, Failure> {
        let mut said = Vec::new();
        let waited = async {
            // Yielding lets the runtime notice what has come in on the socket.
            if window.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(window).await }
        };
        let error = tokio::select! {
            biased;
            error = self.read_until_closed(&mut said) => Some(error),
            () = waited => None,
        };
        error.map_or(Ok(said), |error| Err(self.failure(FailureKind::LinkDown, &error)))
    }

    /// Checks before a message that the connection is open, and that the receiver has not taken back a confirmation.
    pub async fn check_idle(&mut self, ack: &Ack, framing: &Framing) -> Result<(), Failure> {
        let said = self.read_unasked(Duration::ZERO).await?;
        if said.trim_ascii().is_empty() || !self.has_sent {
            return Ok(());
        }
        // The receiver's words are left out of these reports, since they may quote an earlier message's secret.
        let answer = ack.read(framing, &mut &said[..]).await.map(|reply| ack.outcome(&reply));
        if let Ok(Err(Failure { kind: FailureKind::Refused | FailureKind::NotNow, .. })) = answer {
            let failure =
                Failure::new(FailureKind::LinkDown, "the receiver turned a message down after confirming it");
            *self.loss.lock() = Some(failure.clone().hint(OUT_OF_STEP));
            return Err(failure);
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "a `tcp` receiver has said something unasked, which is ignored; check that `ack` suits it"
            );
        }
        Ok(())
    }

    /// Writes framed messages, and gives the reply. A receiver that turns a message down before it has read all of it
    /// may read no more, so that is a failure here, after which the connection cannot be used.
    pub async fn send(&mut self, bytes: &[u8], ack: &Ack, framing: &Framing) -> Result<Vec<u8>, Failure> {
        // The reply is read during the write. `is_whole` says that the write was not given up or broken before it came.
        let (is_whole, written, reply) = {
            let (mut reader, mut writer) = tokio::io::split(&mut self.stream);
            let mut write = pin!(write(&mut writer, bytes, framing, &self.socket));
            let mut read = pin!(ack.read(framing, &mut reader));
            tokio::select! {
                biased;
                written = &mut write => (written.is_ok(), written, read.await),
                reply = &mut read => match &reply {
                    Ok(words) if ack.outcome(words).is_ok() => (true, write.await, reply),
                    _ => (false, Ok(()), reply),
                },
            }
        };
        if !is_whole && let Ok(reply) = &reply {
            ack.outcome(reply)?;
        }
        let reply = written.and(reply).map_err(|error| self.failure(FailureKind::InDoubt, &error))?;
        self.has_sent = true;
        Ok(reply)
    }

    pub async fn shut_down(&mut self) {
        _ = self.stream.shutdown().await;
    }

    /// Waits for the receiver to read to the end. Closing sooner resets the connection
    /// if the receiver says anything, and that destroys what it has not read yet.
    pub async fn close(mut self) {
        self.shut_down().await;
        let error = self.read_until_closed(&mut Vec::new()).await;
        self.check_for_reset(&error);
    }

    async fn read_until_closed(&mut self, said: &mut Vec<u8>) -> io::Error {
        loop {
            let input = match self.stream.fill_buf().await {
                Ok([]) => return io::ErrorKind::UnexpectedEof.into(),
                Ok(input) => input,
                Err(error) => return error,
            };
            let length = input.len();
            said.extend_from_slice(&input[..length.min(MAX_UNASKED_BYTES - said.len())]);
            self.stream.consume(length);
        }
    }

    /// A receiver that has read everything closes cleanly. Any other end may have cost messages that had no acknowledgement.
    fn check_for_reset(&self, error: &io::Error) {
        if self.is_acknowledged || !self.has_sent {
            return;
        }
        if error.kind() != io::ErrorKind::UnexpectedEof || matches!(socket_error(&self.socket), Ok(Err(_))) {
            *self.loss.lock() =
                Some(Failure::new(FailureKind::InDoubt, "the connection was reset").hint(RESET));
        }
    }

    fn failure(&self, kind: FailureKind, error: &io::Error) -> Failure {
        self.check_for_reset(error);
        broken(kind, error)
    }
}

async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    bytes: &[u8],
    framing: &Framing,
    socket: &OwnedFd,
) -> io::Result<()> {
    if *framing != Framing::Connection {
        writer.write_all(bytes).await?;
        return writer.flush().await;
    }
    // A clean close would pass part of a message off as all of it, so until then any close is a reset.
    set_socket_linger(socket, Some(Duration::ZERO))?;
    writer.write_all(bytes).await?;
    writer.shutdown().await?;
    Ok(set_socket_linger(socket, None)?)
}
