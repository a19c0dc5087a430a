//! The `tcp` listener: each frame is a submission, answered after its sync.

mod answering;
mod connection;
mod dial;
mod server;
mod submitter;

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{
    Listener, ListenerContext, ListenerInfo, ListenerSettings, Listening, NodeHandle, Target, Validation,
    async_trait,
};
use towline_net::{Access, Bind, Network, ServerTls, ServerTlsSettings, accept_until};
use towline_settings::{SettingsError, Size};

use self::answering::Answering;
use self::dial::Device;
use self::server::TcpServer;
use self::submitter::Submitter;
use crate::framing::{Framing, FramingSettings};

const MAX_FRAME_LIMIT: u64 = 100_000_000;
const MAX_BUFFERED_BYTES: u64 = 1_100_000_000;

/// Takes a submission in each frame of a TCP stream.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TcpListenerSettings {
    /// The address and port. A port alone means loopback. Any other needs `tls.client_ca_file`, `allow` or `open`.
    bind: Option<Bind>,
    /// In place of `bind`, the `HOST:PORT` of a device that waits to be called.
    connect: Option<String>,
    /// The map or router that their events are for.
    map: Option<String>,
    /// In place of `map`, the transport that takes them as ready payloads.
    transport: Option<String>,
    /// How frames, and our replies, are set apart. Without this, by a line feed.
    framing: Option<FramingSettings>,
    ack: Option<Answering>,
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

impl ListenerSettings for TcpListenerSettings {
    fn build(self, _: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError> {
        let target = Target::one_of(self.map.as_deref(), self.transport.as_deref())?;
        let framing = Framing::from_settings(self.framing.as_ref())?;
        if matches!(framing, Framing::FixedLength(length) if length as u64 > self.max_frame.0) {
            return Err(SettingsError::new("`fixed_length` is more than `max_frame`").under("framing"));
        }
        if self.max_frame.0 > MAX_FRAME_LIMIT
            || self.max_frame.0 * u64::from(self.max_connections.get()) > MAX_BUFFERED_BYTES
        {
            return Err(SettingsError::new(
                "`max_frame` is up to 100MB, and times `max_connections` up to 1.1GB",
            ));
        }
        let answering = self.ack.clone().unwrap_or_else(|| Answering::usual(&framing));
        answering.check(&framing).map_err(|error| error.under("ack"))?;
        let side = self.side()?;
        let tls = ServerTls::from_settings(self.tls.as_ref())?;
        Ok(Box::new(TcpListener { settings: self, side, framing, answering, target, tls }))
    }
}

impl TcpListenerSettings {
    fn side(&self) -> Result<Side, SettingsError> {
        match (&self.bind, &self.connect) {
            (Some(bind), None) => {
                let access = Access {
                    has_login: self.tls.as_ref().is_some_and(ServerTlsSettings::checks_callers),
                    allow: self.allow.as_deref(),
                    open: self.open,
                    guards: "a `tls.client_ca_file` or an `allow` list",
                };
                access.check(bind).map(|()| Side::Accepts(bind.clone()))
            }
            (None, Some(_)) if self.tls.is_some() || self.allow.is_some() || self.open => {
                Err(SettingsError::new("`tls`, `allow` and `open` go with `bind`").under("connect"))
            }
            (None, Some(device)) => {
                Device::parse(device).map(Side::Dials).map_err(|error| error.under("connect"))
            }
            _ => Err(SettingsError::new("give either `bind` or `connect`")),
        }
    }
}

/// Who makes the connections.
enum Side {
    Accepts(Bind),
    Dials(Device),
}

struct TcpListener {
    settings: TcpListenerSettings,
    side: Side,
    framing: Framing,
    answering: Answering,
    target: Target,
    tls: Option<ServerTls>,
}

#[async_trait]
impl Listener for TcpListener {
    fn info(&self) -> ListenerInfo {
        let port = self.settings.bind.as_ref().and_then(|bind| bind.port(self.tls.is_some()));
        ListenerInfo { target: Some(self.target.clone()), port, ..ListenerInfo::default() }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        let settings = &self.settings;
        let server = Arc::new(TcpServer {
            framing: self.framing.clone(),
            answering: self.answering.clone(),
            max_frame: settings.max_frame.0 as usize,
            allow: settings.allow.clone(),
            tls: self.tls.clone(),
            dials: matches!(self.side, Side::Dials(_)),
            submitter: Arc::new(Submitter::new(self.target.clone(), node.intake, node.stop.clone())),
        });
        let socket = match &self.side {
            Side::Accepts(bind) => bind.listen().await?,
            Side::Dials(device) => {
                return Ok(Listening {
                    address: device.address(),
                    task: tokio::spawn(device.clone().run(server)),
                });
            }
        };
        let address = format!("tcp://{}", socket.local_addr()?);
        let limit = settings.max_connections.get() as usize;
        let serve = {
            let server = server.clone();
            move |stream, peer| server.clone().serve(stream, peer)
        };
        let turn_away = move |stream| {
            server.turn_away(&stream, limit);
            std::future::ready(())
        };
        Ok(Listening {
            address,
            task: tokio::spawn(accept_until(node.stop, socket, limit, serve, turn_away)),
        })
    }

    async fn validate(&self, is_running: bool) -> Vec<Validation> {
        vec![match &self.side {
            Side::Accepts(bind) => bind.validate(self.tls.as_ref(), is_running).await,
            Side::Dials(device) => device.validate(is_running).await,
        }]
    }

    async fn check_ports(&self) -> io::Result<()> {
        let Side::Accepts(bind) = &self.side else { return Ok(()) };
        bind.listen().await.map(drop)
    }
}
