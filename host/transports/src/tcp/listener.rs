//! The `tcp` listener: each frame is a submission, answered after its sync.

use std::io;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use towline_settings::{Marker, SettingsError, Size};

use super::framing::{Frames, Framing};
use crate::failure::excerpt;
use crate::net::{
    Bind, Network, ServerTls, ServerTlsSettings, Stream, Visitor, accept_until, admit, check_caller,
    check_exposure, linger,
};
use crate::{Accepted, FRAGMENT_MARK, Intake, Known, Rejection, RejectionKind, Sent, Submission, Target};

/// How long a caller may stall within a frame or a TLS handshake, or leave its answers unread.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// The wait before a frame that cannot be answered is offered to a full queue again.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const LAST_READING: Duration = Duration::from_secs(1);
const READ_SIZE: usize = 64 * 1024;
const MAX_BUFFERED_BYTES: u64 = 1_100_000_000;

/// Takes a submission in each frame of a TCP stream.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TcpListenerSettings {
    /// The address and port. A port alone means loopback. Any other needs `tls.client_ca_file`, `allow` or `open`.
    bind: Bind,
    /// The map or router that their events are for.
    map: Option<String>,
    /// In place of `map`, the transport that takes them as ready payloads.
    transport: Option<String>,
    /// How frames, and our replies, are set apart.
    #[serde(default)]
    framing: Framing,
    #[serde(default)]
    ack: Answering,
    /// The only addresses and networks that may connect, such as `10.1.0.0/16`.
    #[schemars(extend("type" = ["string", "array"]))]
    allow: Option<Vec<Network>>,
    /// Says that anyone who can reach the address may send.
    #[serde(default)]
    open: bool,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// The largest frame.
    #[serde(default = "max_frame")]
    max_frame: Size,
    /// The most connections at once. With `max_frame`, it may not come to more than 1.1GB.
    #[serde(default = "max_connections")]
    max_connections: NonZeroU32,
}

fn max_frame() -> Size {
    Size(4_000_000)
}

fn max_connections() -> NonZeroU32 {
    const { NonZeroU32::new(256).unwrap() }
}

/// How each frame is answered, once it is synced. Without this, `reply`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Answering {
    /// With a frame that starts with one of these words. A reason, or the map's outputs, follows a space.
    Reply(Answers),
    /// With just one of these words, unframed, such as the single byte `0x06`.
    Bytes(Answers),
    /// Not at all. A bad frame goes to DEAD.LETTER, and a full queue stops the reading.
    None,
}

impl Default for Answering {
    fn default() -> Self {
        Self::Reply(Answers::default())
    }
}

/// The words.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Answers {
    /// The frame was accepted.
    confirmed: Marker,
    /// It is bad.
    refused: Marker,
    /// It was not accepted, but may be later.
    not_now: Marker,
}

impl Default for Answers {
    fn default() -> Self {
        Self {
            confirmed: Marker(b"OK".into()),
            refused: Marker(b"NAK".into()),
            not_now: Marker(b"BUSY".into()),
        }
    }
}

struct Listener {
    target: Target,
    framing: Framing,
    answering: Answering,
    max_frame: usize,
    tls: Option<ServerTls>,
    allow: Option<Vec<Network>>,
    intake: Arc<dyn Intake>,
    stop: watch::Receiver<()>,
    stopped_at: OnceLock<Instant>,
}

impl TcpListenerSettings {
    /// Checks the settings, and that what they name is defined.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        known.check_target(&Target::one_of(&self.map, &self.transport)?)?;
        self.framing.check().map_err(|error| error.under("framing"))?;
        if self.max_frame.0 > 100_000_000
            || self.max_frame.0 * u64::from(self.max_connections.get()) > MAX_BUFFERED_BYTES
        {
            return Err(SettingsError::new(
                "`max_frame` is up to 100MB, and times `max_connections` up to 1.1GB",
            ));
        }
        let has_login = self.tls.as_ref().is_some_and(ServerTlsSettings::checks_callers);
        check_exposure(
            &self.bind,
            has_login || self.allow.is_some() || self.open,
            "a `tls.client_ca_file` or an `allow` list",
        )?;
        self.tls().map(drop)
    }

    fn tls(&self) -> Result<Option<ServerTls>, SettingsError> {
        self.tls.as_ref().map(ServerTlsSettings::build).transpose().map_err(|error| error.under("tls"))
    }

    /// Gives its address, and a task that ends once `stop` has changed and the frames in progress are answered.
    pub async fn listen(
        &self,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let listener = Arc::new(Listener {
            target: Target::one_of(&self.map, &self.transport).map_err(io::Error::other)?,
            framing: self.framing.clone(),
            answering: self.ack.clone(),
            max_frame: self.max_frame.0 as usize,
            allow: self.allow.clone(),
            tls: self.tls().map_err(io::Error::other)?,
            intake,
            stop: stop.clone(),
            stopped_at: OnceLock::new(),
        });
        let (socket, limit) = (self.bind.listen().await?, self.max_connections.get() as usize);
        let address = format!("tcp://{}", socket.local_addr()?);
        let serve = move |stream, peer| listener.clone().serve(stream, peer);
        let refuse = move |_| async move {
            tracing::warn!("a TCP caller is dropped: the limit of {limit} connections is reached")
        };
        Ok((address, tokio::spawn(accept_until(stop, socket, limit, serve, refuse))))
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(STALL_LIMIT, work)
        .await
        .map_err(|_| io::Error::other(format!("it stalled for {STALL_LIMIT:?}")))?
}

impl Listener {
    async fn serve(self: Arc<Self>, stream: TcpStream, visitor: Visitor) {
        let peer = visitor.address;
        // Machines are switched off without closing, and must not use up the connections.
        _ = rustix::net::sockopt::set_socket_keepalive(&stream, true)
            .and(rustix::net::sockopt::set_tcp_keepidle(&stream, 2 * STALL_LIMIT));
        let (origin, mut received) = (format!("TCP caller {peer}"), BytesMut::new());
        if let Err(reason) = check_caller(self.allow.as_deref(), peer) {
            return self.intake.refused(&origin, None, &[], reason);
        }
        let Ok((mut stream, _)) = in_time(admit(stream, self.tls.as_ref())).await else { return };
        if let Err(error) = self.converse(&mut stream, &mut received, (&origin, &visitor)).await {
            tracing::warn!("{origin} is dropped: {error}");
            let mut answer = Vec::new();
            self.answer(&Err(Rejection::new(RejectionKind::Malformed, &error)), &mut answer);
            _ = timeout(RETRY_INTERVAL, stream.write_all(&answer)).await;
            if matches!(self.answering, Answering::None) && !received.is_empty() {
                let fragment =
                    Sent { headers: vec![(FRAGMENT_MARK.into(), "true".into())], ..received.freeze().into() };
                _ = self.intake.dead_letter(&self.target, &fragment, &origin, &error.to_string()).await;
            } else {
                self.intake.refused(&origin, self.target.map(), &received, &error.to_string());
            }
        }
        // Reading on would let such a caller's writes succeed, and throw them away.
        if !matches!(self.answering, Answering::None) {
            linger(stream).await;
        }
    }

    async fn converse(
        &self,
        stream: &mut Box<dyn Stream>,
        received: &mut BytesMut,
        (origin, visitor): (&str, &Visitor),
    ) -> io::Result<()> {
        let mut frames = Frames::new(&self.framing, self.max_frame);
        let is_awaited = !matches!(self.answering, Answering::None) && self.intake.is_direct(&self.target);
        let mut is_open = self.receive(stream, received, 512).await?;
        // Any web page can make a browser call loopback, and its request could pass for frames.
        if ["POST /", "GET /", "HEAD /", "OPTIONS /"]
            .iter()
            .any(|start| received.starts_with(start.as_bytes()))
        {
            received.clear();
            return Err(io::Error::other("it speaks HTTP"));
        }
        let mut settled = None;
        while is_open {
            let (mut whole, mut answers) = (Vec::new(), Vec::new());
            let ended = std::iter::from_fn(|| frames.take(received).transpose())
                .try_for_each(|frame| frame.map(|frame| whole.push(Sent::from(frame))));
            whole.retain(|frame| !self.framing.is_blank(&frame.body));
            let (unframed, working) =
                (received.len(), (!whole.is_empty() && settled.is_none()).then(|| visitor.work()));
            tokio::select! {
                biased;
                () = self.submit_all(whole, origin, &mut answers) => {}
                // A request whose caller has gone is not to be sent later.
                () = self.hung_up(stream, received), if is_awaited => return Err(io::Error::other("it has closed its side with a request unanswered")),
            }
            // One that gets no answers would lose its next frame if it gave way, so once it has sent one it never does.
            if matches!(self.answering, Answering::None) {
                settled = settled.or(working)
            } else {
                drop(working)
            }
            in_time(async { stream.write_all(&answers).await.and(stream.flush().await) }).await?;
            ended?;
            is_open = received.len() > unframed || self.receive(stream, received, READ_SIZE).await?;
        }
        Ok(())
    }

    /// Says whether there is more, rather than a clean end.
    async fn receive(
        &self,
        stream: &mut Box<dyn Stream>,
        received: &mut BytesMut,
        room: usize,
    ) -> io::Result<bool> {
        let (is_within_frame, mut stop) = (!received.trim_ascii().is_empty(), self.stop.clone());
        received.reserve(room);
        let read = async {
            if is_within_frame {
                in_time(stream.read_buf(received)).await
            } else {
                stream.read_buf(received).await
            }
        };
        let stopped = async {
            _ = stop.changed().await;
            // A caller that gets no answers cannot know what to send again, so what is on its way is still taken.
            if matches!(self.answering, Answering::None)
                && self.stopped_at.get_or_init(Instant::now).elapsed() < LAST_READING
            {
                sleep(LAST_READING / 20).await;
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
        for frame in frames {
            self.answer(&self.submit(frame.body, origin).await, answers);
        }
    }

    async fn submit(&self, frame: Bytes, origin: &str) -> Result<Accepted, Rejection> {
        let mut stop = self.stop.clone();
        loop {
            let result = self.intake.accept(Submission::new(self.target.clone(), frame.clone())).await;
            let Err(rejection) = &result else { return result };
            if !matches!(self.answering, Answering::None) {
                self.intake.refused(origin, self.target.map(), &frame, &rejection.error);
                return result;
            }
            let is_stopping = rejection.kind == RejectionKind::Unavailable
                && timeout(RETRY_INTERVAL, stop.changed()).await.is_ok();
            if rejection.kind != RejectionKind::Unavailable || is_stopping {
                match self
                    .intake
                    .dead_letter(&self.target, &frame.clone().into(), origin, &rejection.error)
                    .await
                {
                    Ok(()) => return result,
                    Err(error) if is_stopping || timeout(RETRY_INTERVAL, stop.changed()).await.is_ok() => {
                        tracing::error!("{origin}: a frame is lost, as the node is stopping and {error}");
                        return result;
                    }
                    Err(_) => {}
                }
            }
        }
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
