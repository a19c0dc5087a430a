//! The listener's settings.

use std::sync::Arc;

use indexmap::IndexMap;
use opcua::core::comms::url::hostname_port_from_url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::{ListenerContext, Source, SourceSettings};
use towline_machine::MachineSettings;
use towline_net::{Address, Endpoint, Exposure};
use towline_settings::{FilePath, Period, Secret, SettingsError};

use crate::certificates::{Certificates, read_pin};
use crate::connect::Server;
use crate::machine::OpcUa;
use crate::node_id::TagId;

const USUAL_PORT: u16 = 4840;

/// Reads a machine's tags from its OPC UA server: on a trigger, on change or at an interval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OpcUaSettings {
    /// The server's address, such as `opc.tcp://line3:4840`.
    url: String,
    #[serde(default)]
    security: Security,
    /// The server's own certificate, in DER or PEM. No other is trusted. `validate` fetches it for you to compare.
    pin_file: Option<FilePath>,
    /// The user to log in as.
    user: Option<String>,
    /// The password of `user`.
    password: Option<Secret>,
    /// Lets the password cross the network where `security` does not protect it.
    #[serde(default)]
    password_in_clear: bool,
    /// The node id of each tag, such as `nsu=urn:line3;s=Torque`, by the name that it has in events.
    #[serde(default)]
    tags: IndexMap<String, TagId>,
    trigger: Option<Trigger>,
    /// In place of `trigger`, the time between events. With neither, each change makes one.
    every: Option<Period>,
    /// How often to look for a change. Without this, 10ms for a trigger, and 100ms for tags.
    poll: Option<Period>,
    /// Makes an event for each tag, with `tag`, `value`, `quality` and `time`.
    #[serde(default)]
    each_tag: bool,
    /// The map or router that the events are for.
    map: Option<String>,
    /// In place of `map`, the transport that takes them as JSON.
    transport: Option<String>,
    /// How long an answer may take. After that, the node connects anew.
    #[serde(default = "timeout")]
    timeout: Period,
}

/// How the connection is protected. The node takes the strongest policy that the server has for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Security {
    #[default]
    SignAndEncrypt,
    Sign,
    None,
}

/// The handshake, which counts each part once.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Trigger {
    /// The counter or the bit with which the machine says that its tags are ready.
    pub tag: TagId,
    /// The tag of the same type to which the node copies it after the sync.
    pub ack: TagId,
    /// A number or a bit that the node first sets to 1 if the map has refused the part, and else to 0.
    pub error: Option<TagId>,
}

fn timeout() -> Period {
    Period::seconds(5)
}

impl SourceSettings for OpcUaSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        self.timeout.check_above_zero("timeout")?;
        self.check_trigger().map_err(|error| error.under("trigger"))?;
        let server = self.server(context)?;
        let settings = MachineSettings {
            protocol: "opcua",
            tags: self.tags.keys().cloned().collect(),
            map: self.map.as_deref(),
            transport: self.transport.as_deref(),
            has_trigger: self.trigger.is_some(),
            every: self.every,
            poll: self.poll,
            each_tag: self.each_tag,
        };
        settings
            .build(OpcUa { server, tags: self.tags.into_values().collect(), trigger: self.trigger }, context)
    }
}

impl OpcUaSettings {
    fn check_trigger(&self) -> Result<(), SettingsError> {
        let Some(Trigger { tag, ack, error }) = &self.trigger else { return Ok(()) };
        let read = || self.tags.values().chain([tag]);
        let key = if read().any(|other| other == ack) {
            "ack"
        } else if read().chain([ack]).any(|other| Some(other) == error.as_ref()) {
            "error"
        } else {
            return Ok(());
        };
        Err(SettingsError::new("the node writes this, so it needs a tag of its own").under(key))
    }

    fn address(&self) -> Result<Address, SettingsError> {
        let is_plain = self.url.starts_with("opc.tcp://") && !self.url.contains('@');
        let parts = hostname_port_from_url(&self.url, USUAL_PORT).ok().filter(|_| is_plain);
        let (host, port) =
            parts.ok_or_else(|| SettingsError::new("expected an address such as opc.tcp://line3:4840"))?;
        Address::new(&host, port)
    }

    fn server(&self, context: &ListenerContext) -> Result<Server, SettingsError> {
        let address = self.address().map_err(|error| error.under("url"))?;
        let login = match (&self.user, &self.password) {
            (Some(user), Some(password)) => Some((user.clone(), password.clone())),
            (None, None) => None,
            _ => return Err(SettingsError::new("give both `user` and `password`, or neither")),
        };
        let exposure =
            Exposure { is_encrypted: self.security != Security::None, is_loopback: address.is_loopback() };
        if login.is_some() {
            let help = "remove `security: none`, or add `password_in_clear: true`";
            exposure.check_secret("the password", self.password_in_clear, help)?;
        }
        let pin = match &self.pin_file {
            Some(_) if self.security == Security::None => {
                Err(SettingsError::new("with `security: none`, no certificate is checked"))
            }
            file => file.as_ref().map(|file| read_pin(&file.0)).transpose(),
        };
        Ok(Server {
            url: self.url.clone(),
            may_expose_password: self.password_in_clear || address.is_loopback(),
            endpoint: Endpoint { address, tls: None },
            security: self.security,
            pin: pin.map_err(|error| error.under("pin_file"))?,
            login,
            timeout: self.timeout.0,
            certificates: Arc::new(Certificates::new(context.folders.data, context.node)),
        })
    }
}
