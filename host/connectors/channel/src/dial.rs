//! What a sender and a requester have in common: naming a channel, and dialling its other end.

use towline_connector::{Failure, Trace, check_name};
use towline_net::{Address, Server, TlsSettings};
use towline_settings::{Secret, SettingsError};

use crate::protocol::{Connection, Control, DEFAULT_PORT, Role, link_down};

/// The settings that say which listener to dial and how to log in, as they were written.
pub struct DialSettings<'a> {
    pub host: Option<&'a str>,
    pub port: Option<u16>,
    pub connections: Option<&'a str>,
    pub manager: &'a str,
    pub channel: &'a str,
    pub token: Option<&'a Secret>,
    pub tls: Option<&'a TlsSettings>,
}

/// Opens one channel at another node's `channel` listener.
pub struct Dialler {
    pub server: Server,
    login: Control,
}

impl DialSettings<'_> {
    pub fn build(&self, role: Role) -> Result<Dialler, SettingsError> {
        check_name(self.manager).map_err(|error| error.under("manager"))?;
        check_name(self.channel).map_err(|error| error.under("channel"))?;
        let host = self.host.or(self.connections.is_none().then_some("localhost"));
        let addresses = Address::chosen(host, self.port.or(Some(DEFAULT_PORT)), self.connections)?;
        if addresses.iter().enumerate().any(|(index, address)| addresses[..index].contains(address)) {
            return Err(SettingsError::new("an address is listed twice").under("connections"));
        }
        let server = Server::new(addresses, self.tls)?;
        if self.token.is_some() {
            server.exposure().check_token("add `tls: {}`").map_err(|error| error.under("token"))?;
        }
        let token = self.token.map(|token| token.reveal().to_owned());
        let login = Control::Open { channel: self.channel.into(), manager: self.manager.into(), role, token };
        Ok(Dialler { server, login })
    }
}

impl Dialler {
    /// The listener's addresses, in order of preference.
    pub fn addresses(&self) -> Vec<String> {
        self.server.endpoints.iter().map(|endpoint| endpoint.address.to_string()).collect()
    }

    /// Connects to the address at this index, without logging in.
    pub async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Connection, Failure> {
        Ok(Connection::new(self.server.endpoints[address].dial(trace).await?))
    }

    /// Connects and logs in, and gives the listener's answer. The `login` stage is left in progress.
    pub async fn log_in(&self, address: usize, trace: &mut Trace) -> Result<(Connection, Control), Failure> {
        let mut connection = self.connect(address, trace).await?;
        trace.begin("login");
        connection.send(&self.login);
        let answer = connection.read_control().await.map_err(link_down)?;
        Ok((connection, answer))
    }
}
