//! Reaching a queue manager: the settings that the transport and the listener share.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{FilePath, Period, Secret, SettingsError, Size};

use super::call::{Call, Login, Value};
use super::client::Client;
use super::reasons;
use crate::net::{Address, Endpoint, look_up};
use crate::stages::Stages;
use crate::{Failure, FailureKind};

const DEFAULT_PORT: u16 = 1414;
const MAX_MESSAGE_LENGTH: u64 = 100 << 20;
const GET_THE_LIBRARY: &str = "download IBM's free redistributable client from https://ibm.biz/mq94redistclients, \
                               unpack it in /opt/mqm or set `library`; or use `wmq_rest`, which needs none";

/// Declares settings that start with the keys of a connection. `#[serde(flatten)]` would lose the lines of errors.
macro_rules! with_connection {
    ($(#[$about:meta])* pub struct $name:ident { $($rest:tt)* }) => {
        $(#[$about])*
        #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// The queue manager's host.
            host: Option<String>,
            /// Its listener's port, and the default port in `connections`. Without this, 1414.
            port: Option<u16>,
            /// In place of `host`, several to try in order: `mq1(1414),(1422),mq3`.
            connections: Option<String>,
            /// In place of `host` and `channel`, a client channel definition table.
            ccdt: Option<towline_settings::FilePath>,
            /// The queue manager's name.
            manager: String,
            /// A server-connection channel.
            channel: Option<String>,
            /// The queue.
            queue: String,
            /// The user name.
            user: Option<String>,
            /// Its password. Beyond loopback it needs `tls`.
            password: Option<towline_settings::Secret>,
            /// Lets the password cross the network without TLS.
            #[serde(default)]
            password_in_clear: bool,
            /// Turns on TLS.
            tls: Option<$crate::wmq::connection::WmqTls>,
            /// How often an idle channel is checked. The channel's own HBINT counts if it is longer. Without this, 30s.
            heartbeat: Option<towline_settings::Period>,
            /// The longest message, up to 100MiB. Without this, 4MiB.
            max_message_length: Option<towline_settings::Size>,
            /// IBM's `libmqm_r.so`, if it is not in /opt/mqm or on the library path.
            library: Option<towline_settings::FilePath>,
            $($rest)*
        }

        impl $name {
            fn connector(&self) -> Result<$crate::wmq::connection::Connector, towline_settings::SettingsError> {
                let Self { host, port, connections, ccdt, manager, channel, queue, user, password, tls, .. } = self;
                let (heartbeat, max_message_length, library) = (self.heartbeat, self.max_message_length, &self.library);
                $crate::wmq::connection::Keys {
                    host, port: *port, connections, ccdt, manager, channel, queue, user, password, tls, heartbeat,
                    max_message_length, library, password_in_clear: self.password_in_clear,
                }
                .check()
            }
        }
    };
}
pub(super) use with_connection;

/// TLS as IBM's client does it, with a key repository rather than PEM files.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WmqTls {
    /// The CipherSpec. Without this, ANY_TLS12_OR_HIGHER, or what a CCDT says.
    cipher: Option<String>,
    /// A CMS `.kdb` file, or with IBM's client 9.3 or later a PKCS#12 file.
    key_repository: Option<FilePath>,
    /// Its password, unless it has a stash file.
    key_repository_password: Option<Secret>,
    /// The label of this node's certificate in it.
    label: Option<String>,
    /// The distinguished name that the queue manager's certificate must match.
    peer_name: Option<String>,
}

pub(super) struct Keys<'a> {
    pub host: &'a Option<String>,
    pub port: Option<u16>,
    pub connections: &'a Option<String>,
    pub ccdt: &'a Option<FilePath>,
    pub manager: &'a str,
    pub channel: &'a Option<String>,
    pub queue: &'a str,
    pub user: &'a Option<String>,
    pub password: &'a Option<Secret>,
    pub password_in_clear: bool,
    pub tls: &'a Option<WmqTls>,
    pub heartbeat: Option<Period>,
    pub max_message_length: Option<Size>,
    pub library: &'a Option<FilePath>,
}

/// Says what is wrong with a name by IBM's rules, if anything is.
pub(super) fn check_name(name: &str, max_length: usize) -> Result<(), String> {
    let is_allowed = |each: char| each.is_ascii_alphanumeric() || "./_%".contains(each);
    match (1..=max_length).contains(&name.len()) && name.chars().all(is_allowed) {
        true => Ok(()),
        false => Err(format!(
            "IBM MQ allows 1 to {max_length} letters, digits, `.`, `/`, `_` and `%` in this name"
        )),
    }
}

pub(super) fn name_at(key: &str, name: &str, max_length: usize) -> Result<String, SettingsError> {
    check_name(name, max_length)
        .map(|()| name.to_owned())
        .map_err(|problem| SettingsError::new(problem).under(key))
}

fn bounded(key: &str, text: Option<&str>, max_length: usize) -> Result<String, SettingsError> {
    let too_long = || SettingsError::new(format!("IBM MQ allows at most {max_length} bytes here")).under(key);
    Some(text.unwrap_or_default())
        .filter(|text| text.len() <= max_length)
        .map(Into::into)
        .ok_or_else(too_long)
}

fn absolute(path: &Path) -> String {
    std::path::absolute(path).unwrap_or(path.into()).to_string_lossy().into_owned()
}

impl Keys<'_> {
    pub fn check(&self) -> Result<Connector, SettingsError> {
        let port = self.port.unwrap_or(DEFAULT_PORT);
        let addresses = match (self.host, self.connections, self.ccdt, self.channel) {
            (Some(host), None, None, Some(_)) => {
                vec![Address::new(host, port).map_err(|error| error.under("host"))?]
            }
            (None, Some(list), None, Some(_)) => Address::parse_list(list, Some(port))?,
            (None, None, Some(_), None) => Vec::new(),
            _ => {
                return Err(SettingsError::new(
                    "give `channel` with either `host` or `connections`, or else just `ccdt`",
                ));
            }
        };
        self.check_password(&addresses)?;
        let in_table = [("port", self.port.is_some()), ("heartbeat", self.heartbeat.is_some())];
        if let Some((key, _)) = in_table.into_iter().find(|(_, is_set)| *is_set && self.ccdt.is_some()) {
            return Err(SettingsError::new("with `ccdt`, this comes from that table").under(key));
        }
        let max_message_length = self.max_message_length.map_or(4 << 20, |size| size.0);
        if max_message_length > MAX_MESSAGE_LENGTH {
            return Err(SettingsError::new("the limit is 100MiB").under("max_message_length"));
        }
        name_at("queue", self.queue, 48)?;
        // With a CCDT, a leading star names a group of queue managers.
        name_at(
            "manager",
            self.manager.strip_prefix('*').filter(|_| self.ccdt.is_some()).unwrap_or(self.manager),
            48,
        )?;
        let mut login = Login {
            manager: bounded("manager", Some(self.manager), 48)?,
            channel: self
                .channel
                .as_ref()
                .map(|name| name_at("channel", name, 20).map(|name| (name, String::new())))
                .transpose()?,
            ccdt: self.ccdt.as_ref().map(|path| format!("file://{}", absolute(&path.0))).unwrap_or_default(),
            user: bounded("user", self.user.as_deref(), 1024)?,
            password: bounded("password", self.password.as_ref().map(Secret::reveal), 256)?,
            heartbeat_seconds: self.heartbeat.map_or(30, |time| time.0.as_secs().min(999_999) as i32),
            max_message_length: max_message_length as i32,
            ..Login::default()
        };
        if let Some(tls) = self.tls {
            tls.apply(&mut login).map_err(|error| error.under("tls"))?;
        }
        Ok(Connector { login, addresses, libraries: self.libraries() })
    }

    fn check_password(&self, addresses: &[Address]) -> Result<(), SettingsError> {
        if self.password.is_none() {
            return Ok(());
        } else if self.user.is_none() {
            return Err(SettingsError::new("a password needs a `user`").under("password"));
        }
        // A CCDT's hosts are not known here.
        let is_local = self.ccdt.is_none() && addresses.iter().all(Address::is_loopback);
        let encrypts = |tls: &WmqTls| !tls.cipher.as_deref().is_some_and(|cipher| cipher.contains("NULL"));
        if is_local || self.password_in_clear || self.tls.as_ref().is_some_and(encrypts) {
            return Ok(());
        }
        let error = SettingsError::new("the password could cross the network in the clear");
        Err(error.help("add `tls`, or `password_in_clear: true` if the channel has no TLS").under("password"))
    }

    fn libraries(&self) -> Vec<String> {
        if let Some(path) = self.library {
            return vec![absolute(&path.0)];
        }
        let homes = std::env::var("MQ_INSTALLATION_PATH").into_iter().chain(["/opt/mqm".into()]);
        let folders: Vec<String> =
            homes.map(|home| format!("{home}/lib64/")).chain([String::new()]).collect();
        folders
            .iter()
            .flat_map(|folder| ["libmqm_r.so", "libmqic_r.so"].map(|name| format!("{folder}{name}")))
            .collect()
    }
}

impl WmqTls {
    fn apply(&self, login: &mut Login) -> Result<(), SettingsError> {
        if login.channel.is_none() && (self.cipher.is_some() || self.peer_name.is_some()) {
            return Err(SettingsError::new("with `ccdt`, the cipher and the peer name come from that table"));
        }
        // IBM's client adds `.kdb` itself, and older ones insist on doing so.
        let repository = self.key_repository.as_ref().map(|path| absolute(&path.0));
        login.key_repository =
            bounded("key_repository", repository.as_deref().map(|path| path.trim_end_matches(".kdb")), 256)?;
        login.key_repository_password = bounded(
            "key_repository_password",
            self.key_repository_password.as_ref().map(Secret::reveal),
            128,
        )?;
        login.cipher = bounded(
            "cipher",
            self.cipher.as_deref().filter(|cipher| !cipher.is_empty()).or(Some("ANY_TLS12_OR_HIGHER")),
            32,
        )?;
        login.label = bounded("label", self.label.as_deref(), 64)?;
        login.peer_name = bounded("peer_name", self.peer_name.as_deref(), 1024)?;
        Ok(())
    }
}

/// IBM's library looks a name up by itself, and waits long on its first IP address. After a failure, it is given
/// each of them in turn.
async fn host_to_dial(address: &Address, first_ip: usize) -> String {
    if first_ip > 0
        && let Ok([first, _, ..]) = look_up(address, first_ip).await.as_deref()
    {
        return first.ip().to_string();
    }
    address.host.clone()
}

/// Checked settings for connecting.
pub(super) struct Connector {
    login: Login,
    /// There are none with a CCDT.
    addresses: Vec<Address>,
    libraries: Vec<String>,
}

impl Connector {
    pub fn addresses(&self) -> Vec<String> {
        match &self.login.channel {
            Some((channel, _)) => self
                .addresses
                .iter()
                .map(|address| format!("{}/{channel} at {address}", self.login.manager))
                .collect(),
            None => vec![format!("{} by {}", self.login.manager, self.login.ccdt)],
        }
    }

    pub fn manager(&self) -> &str {
        &self.login.manager
    }

    pub async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Client, Failure> {
        stages.begin("library");
        let mut client = Client::spawn()?;
        let mut loaded = client.run(vec![Call::Load(self.libraries.clone())]).await?;
        let said = if let Some(Value::Text(text)) = loaded.values.pop() { text } else { String::new() };
        if loaded.failure.is_some() {
            let message = format!("IBM's MQ client library cannot be loaded: {said}");
            return Err(Failure::new(FailureKind::Misconfigured, message).hint(GET_THE_LIBRARY));
        }
        stages.pass(said);

        let mut login = self.login.clone();
        if let (Some((_, name)), Some(address)) = (&mut login.channel, self.addresses.get(address)) {
            *name = format!("{}({})", host_to_dial(address, stages.first_ip()).await, address.port);
            // A connection that says nothing is an error in the queue manager's log, so only `validate` makes one.
            if stages.is_thorough() {
                Endpoint { address: address.clone(), tls: None }.dial(stages).await?;
            }
        }
        stages.begin("connect");
        let reason = client.run(vec![Call::Connect(Box::new(login))]).await?.failure;
        if matches!(reason, None | Some(libmqm_sys::MQRC_NOT_AUTHORIZED)) {
            stages.pass(format!("{} answers on that channel", self.login.manager));
            stages.begin("login");
        }
        reason.map_or(Ok(()), |reason| Err(reasons::failure("MQCONNX", reason)))?;
        stages.pass(if self.login.user.is_empty() { "accepted, with no user given" } else { "accepted" });
        Ok(client)
    }
}
