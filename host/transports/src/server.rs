//! The settings that reach a broker or a database, and log in to it.

use towline_settings::{Secret, SettingsError};

use crate::net::{Address, Endpoint, TlsSettings};

/// Declares a struct that begins with those settings. `serde(flatten)` would lose the positions of errors.
macro_rules! server_settings {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// The server's host name or address.
            host: Option<String>,
            /// Its port. Without this, the protocol's usual one.
            port: Option<u16>,
            /// In place of `host`, a list such as `a(1883),b`, tried in order.
            connections: Option<String>,
            /// The user to log in as.
            user: Option<String>,
            /// That user's password. Beyond loopback it needs `tls`.
            password: Option<towline_settings::Secret>,
            /// Lets the password cross the network without TLS.
            #[serde(default)]
            password_in_clear: bool,
            /// Turns on TLS.
            tls: Option<$crate::net::TlsSettings>,
            $($fields)*
        }

        impl $name {
            /// `ports` are the usual ones, without TLS and with it.
            fn server(&self, ports: (u16, u16)) -> Result<$crate::server::Server, towline_settings::SettingsError> {
                let port = self.port.unwrap_or(if self.tls.is_some() { ports.1 } else { ports.0 });
                $crate::server::Server::new(
                    (self.host.as_deref(), port, self.connections.as_deref()),
                    (self.user.as_deref(), self.password.as_ref(), self.password_in_clear),
                    self.tls.as_ref(),
                )
            }
        }
    };
}

pub(crate) use server_settings;

#[derive(Clone)]
pub(crate) struct Server {
    pub endpoints: Vec<Endpoint>,
    pub user: Option<String>,
    password: Option<Secret>,
}

impl Server {
    pub fn new(
        (host, port, connections): (Option<&str>, u16, Option<&str>),
        (user, password, may_be_clear): (Option<&str>, Option<&Secret>, bool),
        tls: Option<&TlsSettings>,
    ) -> Result<Self, SettingsError> {
        let addresses = Address::chosen(host, Some(port), connections)?;
        if password.is_some() && user.is_none() {
            return Err(SettingsError::new("a password needs a `user`"));
        } else if password.is_some()
            && tls.is_none()
            && !may_be_clear
            && !addresses.iter().all(Address::is_loopback)
        {
            let error = SettingsError::new("the password could cross the network in the clear");
            return Err(error.help("add `tls: {}`, or `password_in_clear: true` if the server has no TLS"));
        }
        let tls = tls.map(TlsSettings::build).transpose().map_err(|error| error.under("tls"))?;
        Ok(Self {
            endpoints: addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect(),
            user: user.map(Into::into),
            password: password.cloned(),
        })
    }

    pub fn password(&self) -> &str {
        self.password.as_ref().map_or("", Secret::reveal)
    }

    /// What operators see: `what` on each address.
    pub fn addresses(&self, what: &str) -> Vec<String> {
        self.endpoints.iter().map(|endpoint| format!("{what} on {}", endpoint.address)).collect()
    }

    /// What `validate` says of a login that has passed.
    pub fn logged_in(&self) -> String {
        self.user.as_ref().map_or("accepted with no user".into(), |user| format!("accepted as {user}"))
    }
}
