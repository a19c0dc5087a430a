//! Checks on the names and tokens in a configuration.

use towline_settings::{Secret, SettingsError, suggest};

use crate::Target;
use crate::net::Endpoint;

const MAX_NAME_LENGTH: usize = 64;

/// Names end up in URLs and file names, so they are kept plain.
pub fn check_name(name: &str) -> Result<(), SettingsError> {
    let plain = name.chars().all(|each| each.is_ascii_alphanumeric() || "_-.".contains(each));
    if plain && (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    let help = format!("a name has up to {MAX_NAME_LENGTH} letters, digits, `_`, `-` and `.`");
    Err(SettingsError::new("this is not a usable name").help(help))
}

/// An empty token, as from a variable that was set to nothing, would let everyone in.
pub fn check_token(token: Option<&Secret>) -> Result<(), SettingsError> {
    match token.map(|token| token.reveal().len()) {
        None | Some(1..=1000) => Ok(()),
        Some(_) => Err(SettingsError::new("a token has 1 to 1000 characters").under("token")),
    }
}

/// Refuses a placeholder in a setting that would send it as text.
#[cfg(any(feature = "amqp", feature = "mqtt"))]
pub(crate) fn check_no_placeholder(key: &str, value: &str) -> Result<(), SettingsError> {
    if value.contains("{{") {
        return Err(SettingsError::new("this cannot have a placeholder").under(key));
    }
    Ok(())
}

/// What a configuration defines, for checking the listeners that refer to it.
#[expect(missing_docs, reason = "each holds the names in the section of the same name")]
pub struct Known<'a> {
    pub maps: Vec<&'a str>,
    pub transports: Vec<&'a str>,
    pub queues: Vec<&'a str>,
    /// The channels of the `node` transports that wait for a requester.
    pub served_channels: Vec<&'a str>,
}

impl Known<'_> {
    /// Checks that a listener's map or transport is defined.
    pub fn check_target(&self, target: &Target) -> Result<(), SettingsError> {
        let (key, name, defined) = match target {
            Target::Map(name) => ("map", name, &self.maps),
            Target::Transport(name, _) => ("transport", name, &self.transports),
            Target::Queue(name, _) => ("queue", name, &self.queues),
        };
        check_defined(key, name, defined.iter().copied()).map_err(|error| error.under(key))
    }

    pub(crate) fn check_queues(&self, queues: &[String]) -> Result<(), SettingsError> {
        let checked =
            queues.iter().try_for_each(|queue| check_defined("queue", queue, self.queues.iter().copied()));
        checked.map_err(|error| error.under("queues"))
    }
}

/// Refuses a name that is not among those `defined`.
pub fn check_defined<'a>(
    what: &str,
    name: &str,
    defined: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), SettingsError> {
    match defined.clone().any(|each| each == name) {
        true => Ok(()),
        false => Err(SettingsError::new(format!("there is no {what} `{name}`")).help(suggest(name, defined))),
    }
}

/// An MQTT client id, and the brokers at which it is used.
pub struct ClientId {
    id: String,
    endpoints: Vec<Endpoint>,
}

impl ClientId {
    #[cfg(feature = "mqtt")]
    pub(crate) fn new(id: String, server: crate::server::Server) -> Self {
        Self { id, endpoints: server.endpoints }
    }

    /// Whether `other` is the same id at the same broker.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.id == other.id
            && self.endpoints.iter().any(|one| other.endpoints.iter().any(|other| is_same_broker(one, other)))
    }
}

/// A broker has one port with TLS and another without. Two ports of the same kind are taken for two brokers.
fn is_same_broker(one: &Endpoint, other: &Endpoint) -> bool {
    let host = |endpoint: &Endpoint| match endpoint.address.host.to_lowercase().trim_end_matches('.') {
        "127.0.0.1" | "::1" => "localhost".to_owned(),
        name => name.to_owned(),
    };
    host(one) == host(other)
        && (one.address.port == other.address.port || one.tls.is_some() != other.tls.is_some())
}
