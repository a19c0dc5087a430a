//! The `console` section.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_net::{Bind, ServerTls, ServerTlsSettings};
use towline_settings::{Secret, SettingsError};

const TOKEN_LENGTHS: RangeInclusive<usize> = 16..=1000;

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
    /// A second token, which can look and change nothing. Without this the node makes one, in `console-read-only.token`.
    pub read_only_token: Option<Secret>,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    /// Without `tls`, the names by which a proxy reaches it, beside `localhost` and IP addresses.
    #[schemars(extend("type" = ["string", "array"]))]
    pub host_names: Vec<String>,
}

impl Default for ConsoleSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            bind: None,
            token: None,
            read_only_token: None,
            tls: None,
            host_names: Vec::new(),
        }
    }
}

impl ConsoleSettings {
    pub(super) fn check(&self) -> Result<(), SettingsError> {
        for (key, token) in [("token", &self.token), ("read_only_token", &self.read_only_token)] {
            let Some(token) = token.as_ref().map(Secret::reveal) else { continue };
            // A browser can send nothing else in a header.
            if !TOKEN_LENGTHS.contains(&token.len()) || !token.bytes().all(|byte| matches!(byte, b' '..=b'~'))
            {
                let problem = "this needs at least 16 characters and at most 1000, all in ASCII";
                return Err(SettingsError::new(problem).under(key));
            }
        }
        if self.token.is_some() && self.token == self.read_only_token {
            return Err(SettingsError::new("this must differ from `token`").under("read_only_token"));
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
