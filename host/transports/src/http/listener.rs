//! The `http` listener's settings.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_settings::{Secret, SettingsError, Size};

use super::request::Handler;
use super::server::serve;
use crate::net::{Bind, Network, ServerTls, ServerTlsSettings};
use crate::{QueueManager, check_token};

/// Takes events at `POST /maps/NAME` and ready payloads at `POST /transports/NAME`, and serves queues at `/queues/NAME`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpListenerSettings {
    /// The address and port. A port alone means loopback. Any other needs `send_token`, `tls.client_ca_file`, `allow` or `open`.
    bind: Bind,
    /// The bearer token for reading queues. Without it, nobody can read them here. Beyond loopback it needs `tls`.
    pub(super) token: Option<Secret>,
    /// The bearer token for posting. `token` will then do as well. Beyond loopback it needs `tls`.
    pub(super) send_token: Option<Secret>,
    /// The only addresses and networks that may connect, such as `10.1.0.0/16`.
    #[schemars(extend("type" = ["string", "array"]))]
    pub(super) allow: Option<Vec<Network>>,
    /// Says that anyone who can reach the address may post.
    open: bool,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// The largest request body, up to 100MB.
    pub(super) max_body: Size,
    /// The most connections at once.
    max_connections: NonZeroU32,
}

impl Default for HttpListenerSettings {
    fn default() -> Self {
        let (max_connections, max_body) = (const { NonZeroU32::new(1024).unwrap() }, Size(16_000_000));
        let (token, send_token, allow, open, tls) = Default::default();
        Self { bind: Bind::loopback(8080), token, send_token, allow, open, tls, max_body, max_connections }
    }
}

impl HttpListenerSettings {
    /// Checks the settings, and anything that they name.
    pub fn check(&self) -> Result<(), SettingsError> {
        if self.max_body.0 > 100_000_000 {
            return Err(SettingsError::new("the limit is 100MB").under("max_body"));
        }
        for (key, token) in [("token", &self.token), ("send_token", &self.send_token)] {
            check_token(token.as_ref()).map_err(|error| SettingsError::new(error.message()).under(key))?;
            if token.is_some() && self.tls.is_none() && !self.bind.is_loopback() {
                let error = SettingsError::new("the token would cross the network in the clear");
                return Err(error.help("give the listener `tls`, or bind it to loopback").under(key));
            }
        }
        let has_login =
            self.send_token.is_some() || self.tls.as_ref().is_some_and(ServerTlsSettings::checks_callers);
        let guards = "a `send_token`, a `tls.client_ca_file` or an `allow` list";
        self.bind.check_access(has_login, self.allow.as_deref(), self.open, guards)?;
        self.tls().map(drop)
    }

    fn tls(&self) -> Result<Option<ServerTls>, SettingsError> {
        self.tls.as_ref().map(ServerTlsSettings::build).transpose().map_err(|error| error.under("tls"))
    }

    /// Gives its address, and a task that ends once `stop` has changed and its work in progress is done.
    pub async fn listen(
        &self,
        manager: Arc<dyn QueueManager>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let (tls, listener) = (self.tls().map_err(io::Error::other)?, self.bind.listen().await?);
        serve(Handler::new(manager, self.clone()), (listener, tls, self.max_connections.get() as usize), stop)
    }
}
