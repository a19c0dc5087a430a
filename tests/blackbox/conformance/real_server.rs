//! What the far ends that are real servers share.

use rustix::process::Signal;
use towline_conformance::{Credentials, Guarantee, Profile, Route};

use super::{TlsPort, host_and_port};
use crate::support::*;

/// A server of `tests/servers`, with a relay in front of its plain port.
pub struct RealServer {
    pub server: Server,
    pub relay: Relay,
    pub tls: TlsPort,
}

impl RealServer {
    pub fn new(name: &'static str) -> Self {
        let authority = Authority::new();
        let server = Server::down(name, &authority);
        let relay = Relay::to(server.address).unwrap();
        Self { tls: TlsPort { address: server.tls_address, authority }, server, relay }
    }

    pub fn profile(&self, name: &str, guarantee: Guarantee) -> Profile {
        Profile::new(name, guarantee, Route::NodeDials(self.relay.clone()))
    }

    /// The settings that reach it and log in. They must come last among a connector's.
    pub fn login(&self, credentials: Credentials) -> String {
        let (address, tls) = self.tls.choose(credentials, &self.relay);
        format!("{}, user: app, password: {}, {tls}", host_and_port(address), credentials.password())
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        self.server.signal(if is_frozen { Signal::STOP } else { Signal::CONT });
    }
}
