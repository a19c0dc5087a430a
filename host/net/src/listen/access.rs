//! Who may reach a listener that takes events.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::SettingsError;

use super::Bind;

/// An address or a network.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = SettingsError;

    fn try_from(text: String) -> Result<Self, SettingsError> {
        let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| {
            SettingsError::new("expected an address or a network, such as 10.1.2.3 or 10.1.0.0/16")
        })
    }
}

/// A caller that the listener's `allow` leaves out.
#[derive(Debug, thiserror::Error)]
#[error("its address is not in `allow`")]
pub struct NotAllowed;

/// Checks a caller against a listener's `allow`, if it has one.
pub fn check_caller(allow: Option<&[Network]>, caller: SocketAddr) -> Result<(), NotAllowed> {
    // On a socket for both families, an IPv4 caller has an IPv6 form.
    let address = caller.ip().to_canonical();
    let is_listed = |networks: &[Network]| networks.iter().any(|network| network.0.contains(&address));
    if allow.is_none_or(is_listed) { Ok(()) } else { Err(NotAllowed) }
}

/// The settings that say who may send to a listener.
pub struct Access<'a> {
    /// True if callers need a token or a certificate.
    pub has_login: bool,
    /// The listener's `allow`.
    pub allow: Option<&'a [Network]>,
    /// The listener's `open`.
    pub open: bool,
    /// Names the settings that could keep others out, for the help of an error.
    pub guards: &'a str,
}

impl Access<'_> {
    /// Refuses settings that contradict each other, or that let anyone in without saying `open`.
    pub fn check(&self, bind: &Bind) -> Result<(), SettingsError> {
        let guards = self.guards;
        let is_guarded = self.has_login || self.allow.is_some();
        let error = if self.allow.is_some_and(<[_]>::is_empty) {
            SettingsError::new("nobody could connect").help("list an address or a network").under("allow")
        } else if self.open && is_guarded {
            SettingsError::new(format!("this would be ignored beside {guards}"))
                .help("remove it")
                .under("open")
        } else if !self.open && !is_guarded && !bind.is_loopback() {
            SettingsError::new("anyone who can reach this address could send to the node")
                .help(format!("give the listener {guards}; or say `open: true`"))
                .under("bind")
        } else {
            return Ok(());
        };
        Err(error)
    }
}
