//! A server to connect to: its addresses, its TLS and the login.

use towline_connector::{ClientId, ServerAddress};
use towline_settings::{Secret, SettingsError};

use crate::{Address, Endpoint, Exposure, TlsSettings};

/// Declares a settings struct that begins with the keys of a [`Server`], and gives it a method `server` that reads them.
/// `serde(flatten)` would lose the positions of errors.
#[macro_export]
macro_rules! server_settings {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        $visibility struct $name {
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
            tls: Option<$crate::TlsSettings>,
            $($fields)*
        }

        impl $name {
            fn server(&self, ports: $crate::UsualPorts) -> Result<$crate::Server, towline_settings::SettingsError> {
                let port = self.port.unwrap_or(if self.tls.is_some() { ports.tls } else { ports.plain });
                let addresses =
                    $crate::Address::chosen(self.host.as_deref(), Some(port), self.connections.as_deref())?;
                $crate::Server::new(addresses, self.tls.as_ref())?
                    .with_login(self.user.as_deref(), self.password.as_ref(), self.password_in_clear)
            }
        }
    };
}

/// The ports that a protocol uses unless the settings name one.
#[derive(Debug, Clone, Copy)]
pub struct UsualPorts {
    /// Without TLS.
    pub plain: u16,
    /// With TLS.
    pub tls: u16,
}

/// A server, or several that stand in for each other.
#[derive(Clone)]
pub struct Server {
    /// Where to connect, in order of preference.
    pub endpoints: Vec<Endpoint>,
    /// The user to log in as.
    pub user: Option<String>,
    password: Option<Secret>,
}

impl Server {
    /// A server with no login. This reads the files that `tls` names.
    pub fn new(addresses: Vec<Address>, tls: Option<&TlsSettings>) -> Result<Self, SettingsError> {
        let tls = tls.map(TlsSettings::build).transpose().map_err(|error| error.under("tls"))?;
        let endpoints = addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect();
        Ok(Self { endpoints, user: None, password: None })
    }

    /// Adds a login, unless its password would be exposed.
    pub fn with_login(
        self,
        user: Option<&str>,
        password: Option<&Secret>,
        password_in_clear: bool,
    ) -> Result<Self, SettingsError> {
        if password.is_some() {
            if user.is_none() {
                return Err(SettingsError::new("a password needs a `user`"));
            }
            let help = "add `tls: {}`, or `password_in_clear: true` if the server has no TLS";
            self.exposure().check_secret("the password", password_in_clear, help)?;
        }
        Ok(Self { user: user.map(Into::into), password: password.cloned(), ..self })
    }

    /// How far others could read a connection to the least private of its addresses.
    pub fn exposure(&self) -> Exposure {
        Exposure {
            is_encrypted: self.endpoints.iter().all(|endpoint| endpoint.tls.is_some()),
            is_loopback: self.endpoints.iter().all(|endpoint| endpoint.address.is_loopback()),
        }
    }

    /// The password, or an empty text if there is none.
    pub fn password(&self) -> &str {
        self.password.as_ref().map_or("", Secret::reveal)
    }

    /// Its addresses as operators see them. `what` is the thing that is used there, such as a topic.
    pub fn addresses(&self, what: &str) -> Vec<String> {
        self.endpoints.iter().map(|endpoint| format!("{what} on {}", endpoint.address)).collect()
    }

    /// What `validate` says of a login that has passed.
    pub fn logged_in(&self) -> String {
        self.user.as_ref().map_or("accepted with no user".into(), |user| format!("accepted as {user}"))
    }

    /// Describes a client id at this server, so that the node can find two uses of it.
    pub fn client_id(&self, id: String) -> ClientId {
        let describe = |Endpoint { address, tls }: &Endpoint| ServerAddress {
            host: address.host.clone(),
            port: address.port,
            has_tls: tls.is_some(),
        };
        ClientId { id, servers: self.endpoints.iter().map(describe).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_beyond_loopback_needs_tls_or_a_waiver() {
        let password = Secret::from("hunter2".to_owned());
        let is_allowed = |list: &str, tls: Option<&TlsSettings>, in_clear| {
            let server = Server::new(Address::parse_list(list, Some(1)).unwrap(), tls).unwrap();
            server.with_login(Some("plant"), Some(&password), in_clear).is_ok()
        };
        assert!(is_allowed("localhost,::1", None, false));
        assert!(!is_allowed("localhost,db.example", None, false));
        assert!(is_allowed("db.example", None, true));
        assert!(is_allowed("db.example", Some(&TlsSettings::default()), false));
    }
}
