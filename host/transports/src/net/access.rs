//! Who may reach a listener that takes events.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::SettingsError;

use super::Bind;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub(crate) struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        network.map(Self).or(Err("expected an address or a network, such as 10.1.2.3 or 10.1.0.0/16"))
    }
}

/// Says why a caller may not connect, if it may not.
pub(crate) fn check_caller(allow: Option<&[Network]>, caller: SocketAddr) -> Result<(), &'static str> {
    // On a socket for both families, an IPv4 caller has an IPv6 form.
    let is_listed =
        |networks: &[Network]| networks.iter().any(|each| each.0.contains(&caller.ip().to_canonical()));
    if allow.is_none_or(is_listed) { Ok(()) } else { Err("its address is not in `allow`") }
}

/// `guards` names the settings, any of which would make it `is_guarded`.
pub(crate) fn check_exposure(bind: &Bind, is_guarded: bool, guards: &str) -> Result<(), SettingsError> {
    if is_guarded || bind.is_loopback() {
        return Ok(());
    }
    let error = SettingsError::new("anyone who can reach this address could send to the node");
    Err(error.help(format!("give the listener {guards}; or say `open: true`")).under("bind"))
}
