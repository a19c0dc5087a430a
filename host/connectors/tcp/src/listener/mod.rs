//! The `tcp` listener: each frame is a submission, answered after its sync.

mod answering;
mod connection;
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
use self::connection::TcpServer;
use self::submitter::Submitter;
use crate::framing::Framing;

const MAX_FRAME_LIMIT: u64 = 100_000_000;
const MAX_BUFFERED_BYTES: u64 = 1_100_000_000;

/// Takes a submission in each frame of a TCP stream.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TcpListenerSettings {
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

impl ListenerSettings for TcpListenerSettings {
    fn build(self, _: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError> {
        let target = Target::one_of(self.map.as_deref(), self.transport.as_deref())?;
        self.framing.check().map_err(|error| error.under("framing"))?;
        if self.max_frame.0 > MAX_FRAME_LIMIT
            || self.max_frame.0 * u64::from(self.max_connections.get()) > MAX_BUFFERED_BYTES
        {
            return Err(SettingsError::new(
                "`max_frame` is up to 100MB, and times `max_connections` up to 1.1GB",
            ));
        }
        self.ack.check().map_err(|error| error.under("ack"))?;
        let access = Access {
            has_login: self.tls.as_ref().is_some_and(ServerTlsSettings::checks_callers),
            allow: self.allow.as_deref(),
            open: self.open,
            guards: "a `tls.client_ca_file` or an `allow` list",
        };
        access.check(&self.bind)?;
        let tls = ServerTls::from_settings(self.tls.as_ref())?;
        Ok(Box::new(TcpListener { settings: self, target, tls }))
    }
}

struct TcpListener {
    settings: TcpListenerSettings,
    target: Target,
    tls: Option<ServerTls>,
}

#[async_trait]
impl Listener for TcpListener {
    fn info(&self) -> ListenerInfo {
        let port = self.settings.bind.port(self.tls.is_some());
        ListenerInfo { target: Some(self.target.clone()), port, ..ListenerInfo::default() }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        let settings = &self.settings;
        let socket = settings.bind.listen().await?;
        let address = format!("tcp://{}", socket.local_addr()?);
        let limit = settings.max_connections.get() as usize;
        let server = Arc::new(TcpServer {
            framing: settings.framing.clone(),
            answering: settings.ack.clone(),
            max_frame: settings.max_frame.0 as usize,
            allow: settings.allow.clone(),
            tls: self.tls.clone(),
            submitter: Arc::new(Submitter::new(self.target.clone(), node.intake, node.stop.clone())),
        });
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
        vec![self.settings.bind.validate(self.tls.as_ref(), is_running).await]
    }

    async fn check_ports(&self) -> io::Result<()> {
        self.settings.bind.listen().await.map(drop)
    }
}
