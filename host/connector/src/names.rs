//! Checks on the names, tokens and client ids in a configuration.

use std::net::IpAddr;

use towline_settings::{Secret, SettingsError, suggest};

const MAX_NAME_LENGTH: usize = 64;

/// Refuses a name that is not plain, since names end up in URLs and file names.
pub fn check_name(name: &str) -> Result<(), SettingsError> {
    let is_plain = name.chars().all(|each| each.is_ascii_alphanumeric() || "_-.".contains(each));
    if is_plain && (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    let help = format!("a name has up to {MAX_NAME_LENGTH} letters, digits, `_`, `-` and `.`");
    Err(SettingsError::new("this is not a usable name").help(help))
}

/// Refuses an empty token, as from a variable that was set to nothing, since it would let everyone in.
pub fn check_token(token: Option<&Secret>) -> Result<(), SettingsError> {
    match token.map(|token| token.reveal().len()) {
        None | Some(1..=1000) => Ok(()),
        Some(_) => Err(SettingsError::new("a token has 1 to 1000 characters").under("token")),
    }
}

/// Refuses a name that is not among those `defined`. `what` is its kind, such as `map`.
pub fn check_defined<'a>(
    what: &str,
    name: &str,
    defined: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), SettingsError> {
    if defined.clone().any(|each| each == name) {
        return Ok(());
    }
    Err(SettingsError::new(format!("there is no {what} `{name}`")).help(suggest(name, defined)))
}

/// The value of a `client_id` setting, where a broker allows only one connection for each id.
#[derive(Debug, Clone)]
pub struct ClientId {
    /// The id.
    pub id: String,
    /// The brokers at which it is used.
    pub servers: Vec<ServerAddress>,
}

/// Where a server listens.
#[derive(Debug, Clone)]
pub struct ServerAddress {
    /// Its host name or IP address.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// Whether that port speaks TLS.
    pub has_tls: bool,
}

impl ClientId {
    /// True if `other` is the same id at the same broker.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.id == other.id
            && self.servers.iter().any(|one| other.servers.iter().any(|other| one.is_same_broker(other)))
    }
}

impl ServerAddress {
    /// True if two listeners on this machine could not both have their ports. Port 0 is any free one.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_any_host = |address: &Self| address.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
        let shares_host = self.host == other.host || is_any_host(self) || is_any_host(other);
        self.port != 0 && self.port == other.port && shares_host
    }

    /// A broker has one port with TLS and another without. Two ports of the same kind are taken for two brokers.
    fn is_same_broker(&self, other: &Self) -> bool {
        self.plain_host() == other.plain_host() && (self.port == other.port || self.has_tls != other.has_tls)
    }

    fn plain_host(&self) -> String {
        match self.host.to_lowercase().trim_end_matches('.') {
            "127.0.0.1" | "::1" => "localhost".to_owned(),
            name => name.to_owned(),
        }
    }
}
