//! A link to a receiver, which uses one connection or a fresh one for each message.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use towline_connector::{
    Batch, Confirmation, Failure, Link, Message, Probe, RequestReply, Trace, async_trait, excerpt,
};
use towline_net::Endpoint;
use towline_outcomes::{Answer, Outcomes};

use super::ack::Ack;
use super::connection::{Connection, LossReport};
use crate::framing::Framing;
use crate::hl7;

/// How long a new connection is watched for a greeting, or for a refusal that comes after the handshake.
const SETTLING_TIME: Duration = Duration::from_millis(200);
/// How long to wait for a greeting from a receiver that is known to give one.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the rest of a greeting that has begun.
const GREETING_LENGTH: Duration = Duration::from_millis(20);

/// How long a connection lasts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Lifetime {
    #[default]
    Kept,
    PerMessage,
}

/// How to speak to the receiver. All of a destination's links share this.
pub(super) struct Protocol {
    pub ack: Ack,
    outcomes: Option<Outcomes>,
    pub framing: Framing,
    lifetime: Lifetime,
    /// Whether the receiver speaks first, once a connection has shown that.
    greets: OnceLock<bool>,
    pub loss: LossReport,
}

impl Protocol {
    pub fn new(ack: Ack, outcomes: Option<Outcomes>, framing: Framing, lifetime: Lifetime) -> Self {
        Self { ack, outcomes, framing, lifetime, greets: OnceLock::new(), loss: LossReport::default() }
    }

    fn outcome(&self, reply: &[u8]) -> Result<Confirmation, Failure> {
        let usual = self.ack.outcome(reply);
        let Some(outcomes) = &self.outcomes else { return usual };
        let summary = format!("the reply \"{}\"", excerpt(reply));
        let answer = Answer { status: None, text: &String::from_utf8_lossy(reply), summary: &summary, usual };
        outcomes.sort(&answer, 1, drop)
    }

    /// Connects, and reads any greeting, which could otherwise be taken for an acknowledgement.
    async fn dial(&self, endpoint: &Endpoint, trace: &mut Trace) -> Result<Connection, Failure> {
        let mut connection = Connection::open(endpoint, &self.ack, self.loss.clone(), trace).await?;
        if matches!(self.ack, Ack::None) || self.greets.get() == Some(&false) {
            return Ok(connection);
        }
        trace.begin("destination");
        let window = if self.greets.get().is_some() { GREETING_TIMEOUT } else { SETTLING_TIME };
        let greeted = timeout(window, connection.has_input()).await.unwrap_or(false);
        connection.read_unasked(if greeted { GREETING_LENGTH } else { Duration::ZERO }).await?;
        _ = self.greets.set(greeted);
        Ok(connection)
    }
}

pub(super) struct TcpLink {
    endpoint: Endpoint,
    protocol: Arc<Protocol>,
    first_ip: usize,
    /// The next message dials again if this is missing.
    connection: Option<Connection>,
}

impl TcpLink {
    pub async fn open(
        endpoint: Endpoint,
        protocol: Arc<Protocol>,
        trace: &mut Trace,
    ) -> Result<Self, Failure> {
        let mut connection = protocol.dial(&endpoint, trace).await?;
        // With no acknowledgement, nothing else would show that a client certificate was turned down.
        if endpoint.tls.is_some() && matches!(protocol.ack, Ack::None) {
            trace.begin("login");
            connection.read_unasked(SETTLING_TIME).await?;
            trace.pass("the server did not turn the connection down");
        }
        Ok(Self { endpoint, protocol, first_ip: trace.first_ip(), connection: Some(connection) })
    }

    /// Sends messages, and gives the receiver's reply along with the confirmation.
    async fn exchange(&mut self, messages: &[Message]) -> Result<(Confirmation, Vec<u8>), Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.protocol.dial(&self.endpoint, &mut Trace::with_first_ip(self.first_ip)).await?,
        };
        let Protocol { ack, framing, lifetime, .. } = &*self.protocol;
        connection.check_idle(ack, framing).await?;

        let mut bytes = Vec::new();
        for message in messages {
            framing.write(message.payload(), &mut bytes);
        }
        let reply = connection.send(&bytes, ack, framing).await?;
        if let (Ack::Hl7, [message]) = (ack, messages) {
            hl7::check_answers(message.payload(), &reply)?;
        }
        match lifetime {
            Lifetime::Kept => self.connection = Some(connection),
            Lifetime::PerMessage if matches!(ack, Ack::None) => {
                _ = timeout(SETTLING_TIME, connection.close()).await;
            }
            Lifetime::PerMessage => connection.shut_down().await,
        }
        Ok((self.protocol.outcome(&reply)?, reply))
    }
}

#[async_trait]
impl Link for TcpLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let (confirmation, _) = self.exchange(batch.messages()).await?;
        Ok(confirmation)
    }

    async fn close(&mut self) {
        if let Some(connection) = self.connection.take().filter(|_| matches!(self.protocol.ack, Ack::None)) {
            connection.close().await;
        }
    }

    async fn probe(&mut self, _: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        trace.begin("destination");
        if let Some(connection) = &mut self.connection {
            connection.read_unasked(SETTLING_TIME).await?;
        }
        trace.pass("the connection stays open; only a message would show more");
        Ok(())
    }

    fn request_reply(&mut self) -> Option<&mut dyn RequestReply> {
        Some(self)
    }
}

#[async_trait]
impl RequestReply for TcpLink {
    async fn request(&mut self, message: &Message) -> Result<(Confirmation, Vec<u8>), Failure> {
        self.exchange(std::slice::from_ref(message)).await
    }
}
