//! The `http` listener.

mod body;
mod handler;
mod metadata;
mod queues;

use std::io;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{
    Listener, ListenerContext, ListenerInfo, ListenerSettings, Listening, NodeHandle, Validation,
    async_trait, check_token,
};
use towline_net::http::server::serve;
use towline_net::{Access, Bind, Network, ServerTls, ServerTlsSettings};
use towline_settings::{Secret, SettingsError, Size};

use self::handler::Handler;

const MAX_BODY_LIMIT: u64 = 100_000_000;

/// Takes events at `POST /maps/NAME` and ready payloads at `POST /transports/NAME`, and serves queues at `/queues/NAME`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HttpListenerSettings {
    /// The address and port. A port alone means loopback. Any other needs `send_token`, `tls.client_ca_file`, `allow` or `open`.
    bind: Bind,
    /// The bearer token for reading queues. Without it, nobody can read them here. Beyond loopback it needs `tls`.
    token: Option<Secret>,
    /// The bearer token for posting. `token` will then do as well. Beyond loopback it needs `tls`.
    send_token: Option<Secret>,
    /// The only addresses and networks that may connect, such as `10.1.0.0/16`.
    #[schemars(extend("type" = ["string", "array"]))]
    allow: Option<Vec<Network>>,
    /// Says that anyone who can reach the address may post.
    open: bool,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// The largest request body, up to 100MB.
    max_body: Size,
    /// The most connections at once.
    max_connections: NonZeroU32,
}

impl Default for HttpListenerSettings {
    fn default() -> Self {
        Self {
            bind: Bind::loopback(8080),
            token: None,
            send_token: None,
            allow: None,
            open: false,
            tls: None,
            max_body: Size(16_000_000),
            max_connections: const { NonZeroU32::new(1024).unwrap() },
        }
    }
}

impl ListenerSettings for HttpListenerSettings {
    fn build(self, _: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError> {
        if self.max_body.0 > MAX_BODY_LIMIT {
            return Err(SettingsError::new("the limit is 100MB").under("max_body"));
        }
        let exposure = self.bind.exposure(self.tls.is_some());
        for (key, token) in [("token", &self.token), ("send_token", &self.send_token)] {
            check_token(token.as_ref()).map_err(|error| SettingsError::new(error.message()).under(key))?;
            if token.is_some() {
                let help = "give the listener `tls`, or bind it to loopback";
                exposure.check_token(help).map_err(|error| error.under(key))?;
            }
        }
        let access = Access {
            has_login: self.send_token.is_some()
                || self.tls.as_ref().is_some_and(ServerTlsSettings::checks_callers),
            allow: self.allow.as_deref(),
            open: self.open,
            guards: "a `send_token`, a `tls.client_ca_file` or an `allow` list",
        };
        access.check(&self.bind)?;
        let tls = ServerTls::from_settings(self.tls.as_ref())?;
        Ok(Box::new(HttpListener { settings: self, tls }))
    }
}

struct HttpListener {
    settings: HttpListenerSettings,
    tls: Option<ServerTls>,
}

#[async_trait]
impl Listener for HttpListener {
    fn info(&self) -> ListenerInfo {
        ListenerInfo { port: self.settings.bind.port(self.tls.is_some()), ..ListenerInfo::default() }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        let socket = self.settings.bind.listen().await?;
        let handler = Handler { intake: node.intake, queues: node.queues, settings: self.settings.clone() };
        serve(handler, socket, self.tls.clone(), self.settings.max_connections.get() as usize, node.stop)
    }

    async fn validate(&self, is_running: bool) -> Vec<Validation> {
        vec![self.settings.bind.validate(self.tls.as_ref(), is_running).await]
    }

    async fn check_ports(&self) -> io::Result<()> {
        self.settings.bind.listen().await.map(drop)
    }
}
