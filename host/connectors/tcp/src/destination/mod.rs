//! The `tcp` destination.

mod ack;
mod connection;
mod link;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{
    Capabilities, Charset, Destination, DestinationSettings, Failure, Link, Replies, Trace, TransportInfo,
    Unfit, async_trait,
};
use towline_net::{Address, Server, TlsSettings};
use towline_outcomes::OutcomeSettings;
use towline_settings::SettingsError;

use self::ack::Ack;
use self::link::{Lifetime, Protocol, TcpLink};
use crate::framing::{Framing, FramingSettings};
use crate::hl7;

/// Writes each payload to a TCP stream.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TcpSettings {
    /// The host's name or address.
    host: Option<String>,
    /// Its port, and the default port in `connections`.
    port: Option<u16>,
    /// In place of `host`, several to try in order: `a(9000),b(9000)`.
    connections: Option<String>,
    /// How the receiver confirms a message. It must be given, since a socket write proves nothing.
    #[schemars(required)]
    ack: Option<Ack>,
    /// Conditions on a reply's `text`, and on `reply`, which is that text read as JSON or XML.
    outcomes: Option<OutcomeSettings>,
    /// How messages, and the receiver's replies, are set apart. Without this, by a line feed.
    framing: Option<FramingSettings>,
    /// Whether the connection is kept, or made anew for each message.
    #[serde(default)]
    connection: Lifetime,
    /// Turns on TLS. `tls: {}` trusts the system's authorities.
    tls: Option<TlsSettings>,
}

impl DestinationSettings for TcpSettings {
    fn build(self, _: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let addresses = Address::chosen(self.host.as_deref(), self.port, self.connections.as_deref())?;
        let ack = self.ack.ok_or_else(|| {
            SettingsError::new("`ack` is missing, and a socket write does not prove delivery").help(
                "use `ack: {reply: {confirmed: OK}}`, or `ack: none` to accept losses when the link breaks",
            )
        })?;
        let framing = Framing::from_settings(self.framing.as_ref())?;
        let lifetime = if framing == Framing::Connection { Lifetime::PerMessage } else { self.connection };
        ack.check(&framing).map_err(|error| error.under("ack"))?;
        let outcomes = self.outcomes.map(|outcomes| outcomes.build(false));
        let outcomes = outcomes.transpose().map_err(|error| error.under("outcomes"))?;
        if outcomes.is_some() && matches!(ack, Ack::None | Ack::Bytes(_)) {
            return Err(SettingsError::new("this needs `ack: any_reply`, or `ack.reply`").under("outcomes"));
        }
        let capabilities = Capabilities {
            one_at_a_time: lifetime == Lifetime::PerMessage || !matches!(ack, Ack::None),
            replies: match ack {
                Ack::Reply(_) | Ack::AnyReply | Ack::Hl7 => Replies::Given,
                Ack::None | Ack::Bytes(_) => Replies::NotAsSet("it needs `ack: any_reply`, or `ack.reply`"),
            },
            ..Capabilities::PLAIN
        };
        Ok(Box::new(TcpDestination {
            server: Server::new(addresses, self.tls.as_ref())?,
            protocol: Arc::new(Protocol::new(ack, outcomes, framing, lifetime)),
            capabilities,
        }))
    }
}

struct TcpDestination {
    server: Server,
    protocol: Arc<Protocol>,
    capabilities: Capabilities,
}

#[async_trait]
impl Destination for TcpDestination {
    fn addresses(&self) -> Vec<String> {
        self.server.endpoints.iter().map(|endpoint| endpoint.address.to_string()).collect()
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_payload(&self, payload: &[u8], charset: Charset) -> Result<(), Unfit> {
        if matches!(self.protocol.ack, Ack::Hl7) {
            hl7::check_message(payload)?;
        }
        self.protocol.framing.check_payload(payload)?;
        self.protocol.framing.check_last_character(payload, charset)
    }

    fn take_possible_loss(&self) -> Option<Failure> {
        self.protocol.loss.lock().take()
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        let endpoint = self.server.endpoints[address].clone();
        Ok(Box::new(TcpLink::open(endpoint, self.protocol.clone(), trace).await?))
    }
}
