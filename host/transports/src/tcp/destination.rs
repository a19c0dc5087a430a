//! The `tcp` destination.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use towline_charset::Charset;
use towline_settings::SettingsError;
use towline_store::Message;

use super::ack::Ack;
use super::connection::{Connection, LossReport};
use super::framing::Framing;
use crate::net::{Address, Endpoint, TlsSettings};
use crate::stages::Stages;
use crate::{Destination, Failure, Home, Link, Mark};

/// How long a new connection is watched for a greeting, or for a refusal that comes after the handshake.
const SETTLING_TIME: Duration = Duration::from_millis(200);
/// How long to wait for a greeting from a receiver that is known to give one, and then for the rest of it.
const GREETING_PATIENCE: Duration = Duration::from_secs(2);
const GREETING_LENGTH: Duration = Duration::from_millis(20);

/// Writes each payload to a TCP stream.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TcpSettings {
    /// The host's name or address.
    host: Option<String>,
    /// Its port, and the default port in `connections`.
    port: Option<u16>,
    /// In place of `host`, several to try in order: `a(9000),b(9000)`.
    connections: Option<String>,
    /// How the receiver confirms a message. It must be given, since a socket write proves nothing.
    #[schemars(required)]
    ack: Option<Ack>,
    /// How messages, and the receiver's replies, are set apart.
    #[serde(default)]
    framing: Framing,
    /// Whether the connection is kept, or made anew for each message.
    #[serde(default)]
    connection: Lifetime,
    /// Turns on TLS. `tls: {}` trusts the system's authorities.
    tls: Option<TlsSettings>,
}

/// How long a connection lasts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Lifetime {
    #[default]
    Kept,
    PerMessage,
}

#[derive(Clone)]
struct Protocol {
    ack: Ack,
    framing: Framing,
    lifetime: Lifetime,
    /// Whether the receiver speaks first, once a connection has shown that.
    greets: Arc<OnceLock<bool>>,
    loss: LossReport,
}

pub(crate) struct TcpDestination {
    endpoints: Vec<Endpoint>,
    protocol: Protocol,
}

impl TcpSettings {
    pub(crate) fn build(&self, _: &Home) -> Result<TcpDestination, SettingsError> {
        let addresses = Address::chosen(self.host.as_deref(), self.port, self.connections.as_deref())?;
        let ack = self.ack.clone().ok_or_else(|| {
            SettingsError::new("`ack` is missing, and a socket write does not prove delivery").help(
                "use `ack: {reply: {confirmed: OK}}`, or `ack: none` to accept losses when the link breaks",
            )
        })?;
        self.framing.check().map_err(|error| error.under("framing"))?;
        ack.check(&self.framing).map_err(|error| error.under("ack"))?;
        let tls =
            self.tls.as_ref().map(TlsSettings::build).transpose().map_err(|error| error.under("tls"))?;
        Ok(TcpDestination {
            endpoints: addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect(),
            protocol: Protocol {
                ack,
                framing: self.framing.clone(),
                lifetime: self.connection,
                greets: Arc::default(),
                loss: LossReport::default(),
            },
        })
    }
}

#[async_trait]
impl Destination for TcpDestination {
    fn addresses(&self) -> Vec<String> {
        self.endpoints.iter().map(|endpoint| endpoint.address.to_string()).collect()
    }

    fn takes_one_at_a_time(&self) -> bool {
        self.protocol.lifetime == Lifetime::PerMessage || !matches!(self.protocol.ack, Ack::None)
    }

    fn check_replies(&self) -> Result<(), &'static str> {
        if matches!(self.protocol.ack, Ack::Reply(_) | Ack::AnyReply) {
            Ok(())
        } else {
            Err("it needs `ack: any_reply`, or `ack.reply`")
        }
    }

    fn take_possible_loss(&self) -> Option<Failure> {
        self.protocol.loss.lock().take()
    }

    fn check_payload(&self, payload: &[u8], _: Charset) -> Result<(), &'static str> {
        self.protocol.framing.check_payload(payload)
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let endpoint = self.endpoints[address].clone();
        let mut connection = self.protocol.dial(&endpoint, stages).await?;
        // With no acknowledgement, nothing else would show that a client certificate was turned down.
        if endpoint.tls.is_some() && matches!(self.protocol.ack, Ack::None) {
            stages.begin("login");
            connection.read_unasked(SETTLING_TIME).await?;
            stages.pass("the server did not turn the connection down");
        }
        Ok(Box::new(TcpLink {
            endpoint,
            protocol: self.protocol.clone(),
            first_ip: stages.first_ip(),
            connection: Some(connection),
        }))
    }
}

struct TcpLink {
    endpoint: Endpoint,
    protocol: Protocol,
    first_ip: usize,
    connection: Option<Connection>,
}

impl Protocol {
    /// Connects, and gets any greeting out of the way, where it could be taken for an acknowledgement.
    async fn dial(&self, endpoint: &Endpoint, stages: &mut Stages) -> Result<Connection, Failure> {
        let mut connection = Connection::open(endpoint, &self.ack, self.loss.clone(), stages).await?;
        if matches!(self.ack, Ack::None) || self.greets.get() == Some(&false) {
            return Ok(connection);
        }
        stages.begin("destination");
        let patience = if self.greets.get().is_some() { GREETING_PATIENCE } else { SETTLING_TIME };
        let greeted = timeout(patience, connection.has_input()).await.unwrap_or(false);
        connection.read_unasked(if greeted { GREETING_LENGTH } else { Duration::ZERO }).await?;
        _ = self.greets.set(greeted);
        Ok(connection)
    }
}

impl TcpLink {
    /// Gives the receiver's reply too.
    async fn exchange(&mut self, messages: &[Message]) -> Result<(String, Vec<u8>), Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.protocol.dial(&self.endpoint, &mut Stages::with_first_ip(self.first_ip)).await?,
        };
        let Protocol { ack, framing, lifetime, .. } = &self.protocol;
        connection.check_idle(ack, framing).await?;

        let mut bytes = Vec::new();
        for message in messages {
            framing.write(message.payload(), &mut bytes);
        }
        let reply = connection.send(&bytes, ack, framing).await?;
        match lifetime {
            Lifetime::Kept => self.connection = Some(connection),
            Lifetime::PerMessage if matches!(ack, Ack::None) => {
                _ = timeout(SETTLING_TIME, connection.close()).await;
            }
            Lifetime::PerMessage => connection.shut_down().await,
        }
        Ok((ack.judge(&reply)?, reply))
    }
}

#[async_trait]
impl Link for TcpLink {
    async fn send(&mut self, messages: &[Message], _: &Mark) -> Result<String, Failure> {
        self.exchange(messages).await.map(|(detail, _)| detail)
    }

    async fn request(&mut self, message: &Message) -> Result<(String, Vec<u8>), Failure> {
        self.exchange(std::slice::from_ref(message)).await
    }

    async fn close(&mut self) {
        if let Some(connection) = self.connection.take().filter(|_| matches!(self.protocol.ack, Ack::None)) {
            connection.close().await;
        }
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        stages.begin("destination");
        if let Some(connection) = &mut self.connection {
            connection.read_unasked(SETTLING_TIME).await?;
        }
        stages.pass("the connection stays open; only a message would show more");
        Ok(())
    }
}
