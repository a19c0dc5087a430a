//! The settings of the `node` destination, and their checks.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::channel::{ChannelInfo, Speed};
use towline_connector::{
    AttributeSettings, Capabilities, Destination, DestinationSettings, OnDoubt, TransportInfo, check_name,
};
use towline_net::TlsSettings;
use towline_settings::{Period, Secret, SettingsError, Size};

use super::NodeDestination;
use crate::dial::DialSettings;
use crate::protocol::Role;
use crate::protocol::terms::{self, DEFAULT_HEARTBEAT, MAX_MESSAGE_LENGTH};

const MAX_SEQUENCE: u64 = 999_999_999;

/// Sends to a queue of another Towline node, or of this one, exactly once.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSettings {
    /// The receiving node's host. Without this, `localhost`.
    host: Option<String>,
    /// The port of its `channel` listener. Without this, 1414.
    port: Option<u16>,
    /// In place of `host`, addresses to try in order, such as `hub1(1414),hub2`.
    connections: Option<String>,
    /// Share the batches among all of `connections` that are up, giving up order.
    #[serde(default)]
    spread: bool,
    /// Dial nobody, and wait for the receiver to dial this node's `channel` listener as a requester.
    #[serde(default)]
    server: bool,
    /// The receiving node's name.
    manager: String,
    /// The channel's name, which is the same at both ends.
    channel: String,
    /// The queue at the far end, for messages that name none of their own.
    queue: String,
    /// The channel's token, if the receiver wants one.
    token: Option<Secret>,
    /// Turns on TLS.
    tls: Option<TlsSettings>,
    /// An idle end sends a heartbeat this often, and gives the other up after three. The lower of the two ends' values holds.
    #[serde(default = "default_heartbeat")]
    heartbeat: Period,
    /// The longest message, with its attributes. The lower of the two ends' values holds.
    #[serde(default = "default_max_message_length")]
    max_message_length: Size,
    /// The highest sequence number, after which they start again at 1. It is at least 100.
    #[serde(default = "default_sequence_wrap")]
    sequence_wrap: u64,
    #[serde(default)]
    non_persistent_speed: Speed,
}

fn default_heartbeat() -> Period {
    DEFAULT_HEARTBEAT
}

fn default_max_message_length() -> Size {
    MAX_MESSAGE_LENGTH
}

fn default_sequence_wrap() -> u64 {
    MAX_SEQUENCE
}

impl NodeSettings {
    fn dial_settings(&self) -> DialSettings<'_> {
        DialSettings {
            host: self.host.as_deref(),
            port: self.port,
            connections: self.connections.as_deref(),
            manager: &self.manager,
            channel: &self.channel,
            token: self.token.as_ref(),
            tls: self.tls.as_ref(),
        }
    }

    fn check(&self) -> Result<(), SettingsError> {
        let has_address = self.host.is_some() || self.connections.is_some() || self.port.is_some();
        if self.server && (has_address || self.token.is_some() || self.tls.is_some() || self.spread) {
            let error = SettingsError::new(
                "a server dials nobody, so it takes no address, `token`, `tls` or `spread`",
            );
            return Err(error
                .help("the `channel` listener that the requester dials has those")
                .under("server"));
        }
        check_name(&self.queue).map_err(|error| error.under("queue"))?;
        if !(100..=MAX_SEQUENCE).contains(&self.sequence_wrap) {
            let error = SettingsError::new(format!("this must be from 100 to {MAX_SEQUENCE}"));
            return Err(error.under("sequence_wrap"));
        }
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        let channel = ChannelInfo {
            name: self.channel.clone(),
            manager: self.manager.clone(),
            sequence_wrap: self.sequence_wrap,
            speed: self.non_persistent_speed,
            is_server: self.server,
        };
        Capabilities {
            takes_pairs: true,
            // It has no attributes of its own, but it carries a map's.
            attributes: Some(AttributeSettings::default()),
            may_quote_messages: false,
            on_doubt: OnDoubt::Ask,
            spreads: self.spread,
            channel: Some(channel),
            ..Capabilities::PLAIN
        }
    }
}

impl DestinationSettings for NodeSettings {
    fn build(self, transport: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let dialler = self.dial_settings().build(Role::Sender)?;
        self.check()?;
        Ok(Box::new(NodeDestination {
            capabilities: self.capabilities(),
            terms: terms::offer(transport.max_batch_messages, self.heartbeat, self.max_message_length)?,
            node: transport.node.into(),
            channel: self.channel,
            manager: self.manager,
            queue: self.queue,
            dialler: (!self.server).then_some(dialler),
            requests: Default::default(),
        }))
    }
}
