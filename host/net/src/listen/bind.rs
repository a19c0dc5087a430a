//! A listener's `bind` setting, and the port that it opens.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::time::timeout;
use towline_connector::{Failure, FailureKind, ServerAddress, Trace, Validation};
use towline_settings::SettingsError;

use crate::address::is_loopback;
use crate::{Exposure, ServerTls};

const BACKLOG: u32 = 1024;
/// How long `validate` waits for a name server.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// An address and a port.
#[derive(Debug, Clone, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, extend("type" = ["string", "integer"]))]
pub struct Bind(String);

impl TryFrom<String> for Bind {
    type Error = SettingsError;

    fn try_from(text: String) -> Result<Self, SettingsError> {
        let (host, port) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
        let port: u16 = port
            .parse()
            .map_err(|_| SettingsError::new("expected an address and a port, such as 127.0.0.1:8080"))?;
        Ok(if host.is_empty() { Self::loopback(port) } else { Self(format!("{host}:{port}")) })
    }
}

impl Bind {
    /// A port that only this machine can reach.
    pub fn loopback(port: u16) -> Self {
        Self(format!("127.0.0.1:{port}"))
    }

    /// True if only this machine can reach it.
    pub fn is_loopback(&self) -> bool {
        self.0.rsplit_once(':').is_some_and(|(host, _)| is_loopback(host))
    }

    /// The host and the port, for a listener's [`towline_connector::ListenerInfo`].
    pub fn port(&self, has_tls: bool) -> Option<ServerAddress> {
        let (host, port) = self.0.rsplit_once(':')?;
        let host = if host == "localhost" { "127.0.0.1" } else { host.trim_matches(['[', ']']) };
        Some(ServerAddress { host: host.into(), port: port.parse().ok()?, has_tls })
    }

    /// How far others could read a connection to this port.
    pub fn exposure(&self, has_tls: bool) -> Exposure {
        Exposure { is_encrypted: has_tls, is_loopback: self.is_loopback() }
    }

    /// Opens the port.
    pub async fn listen(&self) -> io::Result<TcpListener> {
        let opened = async { self.bound_socket().await?.listen(BACKLOG) };
        opened.await.map_err(|error| self.explain(&error))
    }

    /// For `validate`: checks that the port can be bound, and that any certificate is in date.
    /// If the listener `is_running`, the node itself holds the port, so it is left alone.
    pub async fn validate(&self, tls: Option<&ServerTls>, is_running: bool) -> Validation {
        let mut trace = Trace::for_validation();
        let attempt = async {
            trace.begin("bind");
            if is_running {
                trace.pass("the running node holds this port");
            } else {
                self.try_bind().await?;
                trace.pass("the port is free");
            }
            tls.map_or(Ok(()), |tls| tls.validate(&mut trace))
        };
        let result = attempt.await;
        trace.finish(&self.0, result)
    }

    /// The socket never listens, so no caller can connect to it and lose what it sends.
    async fn try_bind(&self) -> Result<(), Failure> {
        let bound = timeout(LOOKUP_TIMEOUT, self.bound_socket()).await;
        let Err(error) = bound.unwrap_or_else(|elapsed| Err(elapsed.into())) else { return Ok(()) };
        let hint = match error.kind() {
            io::ErrorKind::AddrInUse => "another program listens on that port",
            io::ErrorKind::PermissionDenied => "a port below 1024 needs CAP_NET_BIND_SERVICE",
            _ => "this machine has no such address; see `bind`",
        };
        Err(Failure::new(FailureKind::Misconfigured, self.explain(&error)).hint(hint))
    }

    async fn bound_socket(&self) -> io::Result<TcpSocket> {
        let address: SocketAddr =
            lookup_host(&self.0).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(socket)
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot listen on {}: {error}", self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn validate_fails_a_port_that_is_taken_unless_the_node_holds_it() {
        assert!(Bind::loopback(0).validate(None, false).await.ok);
        let holder = Bind::loopback(0).listen().await.unwrap();
        let bind = Bind::loopback(holder.local_addr().unwrap().port());
        let taken = bind.validate(None, false).await;
        assert_eq!((taken.ok, taken.stages[0].stage.as_str()), (false, "bind"));
        assert!(bind.validate(None, true).await.ok);
    }
}
