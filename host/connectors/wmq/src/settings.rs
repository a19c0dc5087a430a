//! The settings that the transport and the listener share, which say how to reach a queue manager.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_net::{Address, Exposure};
use towline_settings::{FilePath, Period, Secret, SettingsError, Size};

use crate::call::Login;
use crate::connection::QueueManager;
use crate::names::{MAX_NAME_LENGTH, checked_name, name_setting};

const MAX_CHANNEL_LENGTH: usize = 20;
const DEFAULT_PORT: u16 = 1414;
const MAX_MESSAGE_LENGTH: u64 = 100 << 20;

/// Declares settings that start with the keys of a connection. `#[serde(flatten)]` would lose the lines of errors.
macro_rules! connection_settings {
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
            /// A client channel definition table at an `http://`, `ftp://` or `file://` URL.
            ccdt_url: Option<towline_settings::Secret>,
            /// The queue manager's name. `*GROUP` is any of a table's group. Without this or with `*`, whichever answers.
            #[serde(default)]
            manager: String,
            /// A server-connection channel.
            channel: Option<String>,
            /// The queue.
            queue: Option<String>,
            /// In place of `queue`, a topic string, such as `plant/line3/parts`.
            topic: Option<String>,
            /// The name that administrators see for the connection. Without this, `towline`.
            application_name: Option<String>,
            /// The user name.
            user: Option<String>,
            /// Its password. Beyond loopback it needs `tls`.
            password: Option<towline_settings::Secret>,
            /// Lets the password cross the network without TLS.
            #[serde(default)]
            password_in_clear: bool,
            /// Turns on TLS.
            tls: Option<$crate::settings::WmqTls>,
            /// How often an idle channel is checked. The channel's own HBINT counts if it is longer. Without this, 30s.
            heartbeat: Option<towline_settings::Period>,
            /// The longest message, up to 100MiB. Without this, 4MiB.
            max_message_length: Option<towline_settings::Size>,
            /// IBM's `libmqm_r.so`, if it is not in /opt/mqm or on the library path.
            library: Option<towline_settings::FilePath>,
            $($rest)*
        }

        impl $name {
            fn queue_manager(&self) -> Result<$crate::connection::QueueManager, towline_settings::SettingsError> {
                let settings = $crate::settings::ConnectionSettings {
                    host: self.host.as_deref(),
                    port: self.port,
                    connections: self.connections.as_deref(),
                    ccdt: $crate::settings::table_url(self.ccdt.as_ref(), self.ccdt_url.as_ref())?,
                    manager: &self.manager,
                    channel: self.channel.as_deref(),
                    application_name: self.application_name.as_deref(),
                    user: self.user.as_deref(),
                    password: self.password.as_ref(),
                    password_in_clear: self.password_in_clear,
                    tls: self.tls.as_ref(),
                    heartbeat: self.heartbeat,
                    max_message_length: self.max_message_length,
                    library: self.library.as_ref(),
                };
                settings.build()
            }

            fn object(&self) -> Result<$crate::call::Object, towline_settings::SettingsError> {
                $crate::names::queue_or_topic(self.queue.as_deref(), self.topic.as_deref())
            }
        }
    };
}
pub(crate) use connection_settings;

/// TLS as IBM's client does it, with a key repository rather than PEM files.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WmqTls {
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

/// The fields that [`connection_settings`] declares.
pub(crate) struct ConnectionSettings<'a> {
    pub host: Option<&'a str>,
    pub port: Option<u16>,
    pub connections: Option<&'a str>,
    /// The table's URL.
    pub ccdt: Option<String>,
    pub manager: &'a str,
    pub channel: Option<&'a str>,
    pub application_name: Option<&'a str>,
    pub user: Option<&'a str>,
    pub password: Option<&'a Secret>,
    pub password_in_clear: bool,
    pub tls: Option<&'a WmqTls>,
    pub heartbeat: Option<Period>,
    pub max_message_length: Option<Size>,
    pub library: Option<&'a FilePath>,
}

fn bounded(key: &str, text: Option<&str>, max_length: usize) -> Result<String, SettingsError> {
    let text = text.unwrap_or_default();
    if text.len() > max_length {
        return Err(SettingsError::new(format!("IBM MQ allows at most {max_length} bytes here")).under(key));
    }
    Ok(text.into())
}

fn absolute(path: &Path) -> String {
    std::path::absolute(path).unwrap_or(path.into()).to_string_lossy().into_owned()
}

/// The URL of the table that `ccdt` or `ccdt_url` names.
pub(crate) fn table_url(
    file: Option<&FilePath>,
    url: Option<&Secret>,
) -> Result<Option<String>, SettingsError> {
    match (file, url.map(Secret::reveal)) {
        (Some(_), Some(_)) => Err(SettingsError::new("give either `ccdt` or `ccdt_url`")),
        (Some(file), None) if file.0.to_string_lossy().contains("://") => {
            Err(SettingsError::new("this is a file; give a URL as `ccdt_url`").under("ccdt"))
        }
        (Some(file), None) => Ok(Some(format!("file://{}", absolute(&file.0)))),
        (None, Some(url)) if !url.contains("://") => {
            Err(SettingsError::new("this is not a URL").under("ccdt_url"))
        }
        (None, url) => Ok(url.map(Into::into)),
    }
}

impl ConnectionSettings<'_> {
    pub fn build(&self) -> Result<QueueManager, SettingsError> {
        let port = self.port.unwrap_or(DEFAULT_PORT);
        let addresses = match (self.host, self.connections, &self.ccdt, self.channel) {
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
        // A leading star names a group of queue managers, and a blank name is any.
        let manager = self.manager.trim();
        let name = manager.strip_prefix('*').unwrap_or(manager);
        if !name.is_empty() {
            name_setting("manager", name)?;
        }
        let channel = self.channel.map(|name| checked_name(name, MAX_CHANNEL_LENGTH)).transpose();
        let channel = channel.map_err(|unfit| SettingsError::new(unfit).under("channel"))?;
        let mut login = Login {
            manager: bounded("manager", Some(manager), MAX_NAME_LENGTH)?,
            channel: channel.map(|name| (name, String::new())),
            ccdt: self.ccdt.clone().unwrap_or_default(),
            application: bounded("application_name", self.application_name.or(Some("towline")), 28)?,
            user: bounded("user", self.user, 1024)?,
            password: bounded("password", self.password.map(Secret::reveal), 256)?,
            heartbeat_seconds: self.heartbeat.map_or(30, |time| time.0.as_secs().min(999_999) as i32),
            max_message_length: max_message_length as i32,
            ..Login::default()
        };
        if let Some(tls) = self.tls {
            tls.apply(&mut login).map_err(|error| error.under("tls"))?;
        }
        Ok(QueueManager { login, addresses, libraries: self.libraries() })
    }

    fn check_password(&self, addresses: &[Address]) -> Result<(), SettingsError> {
        if self.password.is_none() {
            return Ok(());
        } else if self.user.is_none() {
            return Err(SettingsError::new("a password needs a `user`").under("password"));
        }
        // A CCDT's hosts are not known here.
        let is_loopback = self.ccdt.is_none() && addresses.iter().all(Address::is_loopback);
        let encrypts = |tls: &WmqTls| !tls.cipher.as_deref().is_some_and(|cipher| cipher.contains("NULL"));
        let exposure = Exposure { is_encrypted: self.tls.is_some_and(encrypts), is_loopback };
        let help = "add `tls`, or `password_in_clear: true` if the channel has no TLS";
        exposure
            .check_secret("the password", self.password_in_clear, help)
            .map_err(|error| error.under("password"))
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
        login.key_repository_password =
            self.key_repository_password.as_ref().map_or("", Secret::reveal).into();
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
