//! The `console` section.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::check_token;
use towline_net::{Bind, ServerTls, ServerTlsSettings};
use towline_settings::{Secret, SettingsError};

const MIN_TOKEN_LENGTH: usize = 16;

/// The web console, with the admin API, metrics and health checks.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConsoleSettings {
    /// With `false` there is none.
    pub enabled: bool,
    /// The address and port. Beyond loopback it needs `tls`. Without this, 127.0.0.1:8090, or any free port if that is taken.
    pub bind: Option<Bind>,
    /// The bearer token, of at least 16 characters. Without this the node makes one, in `console.token` in its data directory.
    pub token: Option<Secret>,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// Without `tls`, the names by which a proxy reaches it, beside `localhost` and IP addresses.
    #[schemars(extend("type" = ["string", "array"]))]
    pub host_names: Vec<String>,
}

impl Default for ConsoleSettings {
    fn default() -> Self {
        Self { enabled: true, bind: None, token: None, tls: None, host_names: Vec::new() }
    }
}

impl ConsoleSettings {
    pub(super) fn check(&self) -> Result<(), SettingsError> {
        check_token(self.token.as_ref())?;
        if self.token.as_ref().is_some_and(|token| token.reveal().len() < MIN_TOKEN_LENGTH) {
            return Err(SettingsError::new(format!("this needs at least {MIN_TOKEN_LENGTH} characters"))
                .under("token"));
        }
        if let Some(bind) = &self.bind {
            let help = "give the console `tls`, or bind it to loopback";
            bind.exposure(self.tls.is_some()).check_token(help).map_err(|error| error.under("bind"))?;
        }
        self.tls().map(drop)
    }

    /// Reads its certificate and key, if it has TLS.
    pub fn tls(&self) -> Result<Option<ServerTls>, SettingsError> {
        ServerTls::from_settings(self.tls.as_ref())
    }
}
