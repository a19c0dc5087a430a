//! The `tcp` listener: each frame is a submission, answered after its sync.

mod connection;

use std::io;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_settings::{Marker, SettingsError, Size};

use self::connection::Listener;
use super::framing::Framing;
use crate::net::{Bind, Network, ServerTls, ServerTlsSettings, accept_until};
use crate::{Intake, Known, Target};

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
        if let Answering::Reply(words) | Answering::Bytes(words) = &self.ack
            && [&words.refused, &words.not_now].contains(&&words.confirmed)
        {
            let error = SettingsError::new("a caller could not tell a refusal from a confirmation");
            return Err(error.help("give `confirmed` a word of its own").under("ack"));
        }
        let has_login = self.tls.as_ref().is_some_and(ServerTlsSettings::checks_callers);
        self.bind.check_access(
            has_login,
            self.allow.as_deref(),
            self.open,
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
            waiting: Mutex::default(),
        });
        let (socket, limit) = (self.bind.listen().await?, self.max_connections.get() as usize);
        let address = format!("tcp://{}", socket.local_addr()?);
        let refuser = listener.clone();
        let serve = move |stream, peer| listener.clone().serve(stream, peer);
        let refuse = move |stream| {
            refuser.turn_away(&stream, limit);
            std::future::ready(())
        };
        Ok((address, tokio::spawn(accept_until(stop, socket, limit, serve, refuse))))
    }
}
