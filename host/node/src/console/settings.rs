//! The `console` section.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{Secret, SettingsError};
use towline_transports::{Bind, ServerTls, ServerTlsSettings, check_token};

const MIN_TOKEN_LENGTH: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ConsoleSettings {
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
    pub fn check(&self) -> Result<(), SettingsError> {
        check_token(self.token.as_ref())?;
        if self.token.as_ref().is_some_and(|token| token.reveal().len() < MIN_TOKEN_LENGTH) {
            return Err(SettingsError::new(format!("this needs at least {MIN_TOKEN_LENGTH} characters"))
                .under("token"));
        } else if self.tls.is_none() && self.bind.as_ref().is_some_and(|bind| !bind.is_loopback()) {
            let error = SettingsError::new("the token would cross the network in the clear");
            return Err(error.help("give the console `tls`, or bind it to loopback").under("bind"));
        }
        self.tls().map(drop)
    }

    pub fn tls(&self) -> Result<Option<ServerTls>, SettingsError> {
        self.tls.as_ref().map(ServerTlsSettings::build).transpose().map_err(|error| error.under("tls"))
    }
}
