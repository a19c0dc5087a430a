//! What a sender and a requester have in common: naming a channel, and dialling its other end.

use towline_settings::{Period, Secret, SettingsError, Size};

use super::connection::{Connection, Fault};
use super::frame::{Control, Role, Terms};
use crate::net::{Address, Endpoint, TlsSettings};
use crate::stages::Stages;
use crate::{Failure, FailureKind, check_name};

pub(super) const DEFAULT_PORT: u16 = 1414;
pub(super) const DEFAULT_HEARTBEAT: Period = Period::seconds(15);
pub(super) const MAX_MESSAGE_LENGTH: Size = Size(101_000_000);

pub(super) fn terms(
    batch_size: u32,
    heartbeat: Period,
    max_message_length: Size,
) -> Result<Terms, SettingsError> {
    if !(100..=3_600_000).contains(&heartbeat.0.as_millis()) {
        return Err(SettingsError::new("this must be from 100ms to 1h").under("heartbeat"));
    }
    if max_message_length.0 > MAX_MESSAGE_LENGTH.0 {
        return Err(
            SettingsError::new(format!("the limit is {MAX_MESSAGE_LENGTH}")).under("max_message_length")
        );
    }
    Ok(Terms {
        batch_size,
        heartbeat_ms: heartbeat.0.as_millis() as u64,
        max_message_length: max_message_length.0,
    })
}

/// The settings that say whom to dial, as they were written.
pub(super) struct Whom<'a> {
    pub host: Option<&'a str>,
    pub port: Option<u16>,
    pub connections: Option<&'a str>,
    pub manager: &'a str,
    pub channel: &'a str,
    pub token: Option<&'a Secret>,
    pub tls: Option<&'a TlsSettings>,
}

pub(super) struct Dialler {
    pub endpoints: Vec<Endpoint>,
    open: Control,
}

impl Whom<'_> {
    pub fn dialler(&self, role: Role) -> Result<Dialler, SettingsError> {
        check_name(self.manager).map_err(|error| error.under("manager"))?;
        check_name(self.channel).map_err(|error| error.under("channel"))?;
        let host = self.host.or(self.connections.is_none().then_some("localhost"));
        let addresses = Address::chosen(host, self.port.or(Some(DEFAULT_PORT)), self.connections)?;
        if addresses.iter().enumerate().any(|(index, address)| addresses[..index].contains(address)) {
            return Err(SettingsError::new("an address is listed twice").under("connections"));
        }
        if self.token.is_some() && self.tls.is_none() && !addresses.iter().all(Address::is_loopback) {
            let error = SettingsError::new("the token would cross the network in the clear");
            return Err(error.help("add `tls: {}`").under("token"));
        }
        let tls = self.tls.map(TlsSettings::build).transpose().map_err(|error| error.under("tls"))?;
        let token = self.token.map(|token| token.reveal().to_owned());
        Ok(Dialler {
            endpoints: addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect(),
            open: Control::Open { channel: self.channel.into(), manager: self.manager.into(), role, token },
        })
    }
}

impl Dialler {
    /// Opens the channel, and gives the listener's answer. The `login` stage is left in progress.
    pub async fn dial(&self, address: usize, stages: &mut Stages) -> Result<(Connection, Control), Failure> {
        let mut connection = Connection::new(self.endpoints[address].dial(stages).await?);
        stages.begin("login");
        connection.send(&self.open);
        let answer = connection.read_control().await.map_err(link_down)?;
        Ok((connection, answer))
    }
}

pub(super) fn link_down(fault: impl Into<Fault>) -> Failure {
    fault.into().into_failure(FailureKind::LinkDown)
}
