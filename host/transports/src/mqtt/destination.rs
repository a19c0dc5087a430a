//! The `mqtt` transport.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::Instant;
use towline_charset::Charset;
use towline_settings::{Period, SettingsError};
use towline_store::{Content, Message};

use super::connection::{Broker, Connection, keep_alive};
use super::packets::{Incoming, MAX_PACKET_BYTES, Publication, Version, refusal};
use crate::names::{ClientId, check_no_placeholder};
use crate::pattern::{Pattern, Place, is_placeholder_header};
use crate::receipts::{Receipts, Tally};
use crate::server::server_settings;
use crate::stages::Stages;
use crate::{Destination, Failure, FailureKind, Home, Link, Mark, OnRefused};

/// The user property that has a message's id, by which a subscriber can tell a duplicate.
const ID_PROPERTY: &str = "towline-id";

server_settings! {
    /// Publishes to an MQTT broker.
    pub struct MqttSettings {
        /// The topic. It can have placeholders.
        topic: String,
        /// 1, or 0 to have nothing confirmed and lose what is in transit when the link breaks.
        #[serde(default = "qos")]
        qos: u8,
        /// Has the broker keep each topic's last message for later subscribers.
        #[serde(default)]
        retain: bool,
        #[serde(default)]
        version: Version,
        /// Its name at the broker. Without this, a new one for each connection.
        client_id: Option<String>,
        /// The most messages that are unconfirmed at once, unless the broker asks for fewer.
        #[serde(default = "max_in_flight")]
        max_in_flight: NonZeroU16,
        /// A connection that has been idle this long is made anew.
        #[serde(default = "keep_alive")]
        keep_alive: Period,
    }
}

fn qos() -> u8 {
    1
}

fn max_in_flight() -> NonZeroU16 {
    const { NonZeroU16::new(100).unwrap() }
}

pub(crate) struct MqttDestination(Arc<Plan>);

struct Plan {
    broker: Broker,
    addresses: Vec<String>,
    client_id: Option<String>,
    topic: Pattern,
    is_confirmed: bool,
    retain: bool,
    window: u16,
    receipts: Receipts,
}

struct MqttLink {
    plan: Arc<Plan>,
    address: usize,
    connection: Connection,
    last_id: u16,
    used_at: Instant,
}

impl MqttSettings {
    /// The name that it connects under, if that is fixed.
    pub fn fixed_client_id(&self) -> Option<ClientId> {
        Some(ClientId::new(self.client_id.clone()?, self.server(super::PORTS).ok()?))
    }

    pub(crate) fn build(&self, home: &Home) -> Result<MqttDestination, SettingsError> {
        let topic = Pattern::new(&self.topic, Place::Topic).map_err(|error| error.under("topic"))?;
        check_topic(&topic.example()).map_err(|problem| SettingsError::new(problem).under("topic"))?;
        check_no_placeholder("client_id", self.client_id.as_deref().unwrap_or_default())?;
        if self.qos > 1 {
            let error = SettingsError::new("this is 0 or 1")
                .help("2 would not survive a restart, so a message could still come twice");
            return Err(error.under("qos"));
        } else if self.client_id.is_some() && home.rules.concurrency.get() > 1 {
            return Err(SettingsError::new("with `concurrency`, each connection needs a name of its own")
                .under("client_id"));
        }
        let broker = Broker::new(self.server(super::PORTS)?, self.version, self.keep_alive)?;
        Ok(MqttDestination(Arc::new(Plan {
            addresses: broker.server.addresses(&self.topic),
            broker,
            client_id: self.client_id.clone(),
            topic,
            is_confirmed: self.qos == 1,
            retain: self.retain,
            // What is in flight behind a refused message would pass it.
            window: if home.rules.on_refused == OnRefused::Hold { 1 } else { self.max_in_flight.get() },
            receipts: Receipts::default(),
        })))
    }
}

/// A broker drops the connection over any of these, which would stall the queue.
fn check_topic(topic: &str) -> Result<(), String> {
    if topic.is_empty() || topic.contains(['+', '#']) {
        return Err("a topic to publish on cannot be empty, or have `+` or `#` in it".into());
    }
    check_text(topic)
}

fn check_text(text: &str) -> Result<(), String> {
    let is_barred = |each: char| {
        each.is_control() || u32::from(each) & 0xfffe == 0xfffe || ('\u{fdd0}'..='\u{fdef}').contains(&each)
    };
    if text.len() > u16::MAX.into() || text.contains(is_barred) {
        return Err("a topic or a property cannot have a control character, or more than 65,535 bytes".into());
    }
    Ok(())
}

impl Plan {
    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Connection, Failure> {
        // Every broker takes 23 letters and digits.
        let client_id =
            self.client_id.clone().unwrap_or_else(|| format!("towline{:016x}", fastrand::u64(..)));
        let connection = self.broker.connect(address, &client_id, None, stages).await?;
        stages.begin("destination");
        if (self.is_confirmed && connection.welcome.lacks_qos_1)
            || (self.retain && connection.welcome.lacks_retain)
        {
            return Err(Failure::new(
                FailureKind::Misconfigured,
                "the broker does not offer this `qos` or `retain`",
            ));
        }
        Ok(connection)
    }

    /// Gives the topic.
    fn check(&self, headers: &[(String, String)]) -> Result<String, String> {
        headers.iter().try_for_each(|(name, value)| check_text(name).and_then(|()| check_text(value)))?;
        self.topic.fill(headers).and_then(|topic| check_topic(&topic).map(|()| topic))
    }
}

#[async_trait]
impl Destination for MqttDestination {
    fn addresses(&self) -> Vec<String> {
        self.0.addresses.clone()
    }

    fn check_payload(&self, _: &[u8], _: Charset) -> Result<(), &'static str> {
        Ok(())
    }

    fn placeholders(&self) -> Vec<&str> {
        self.0.topic.placeholders().collect()
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), String> {
        if headers.is_empty() && self.0.topic.is_fixed() { Ok(()) } else { self.0.check(headers).map(drop) }
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let (plan, connection) = (self.0.clone(), self.0.connect(address, stages).await?);
        Ok(Box::new(MqttLink { plan, address, connection, last_id: 0, used_at: Instant::now() }))
    }
}

impl MqttLink {
    /// Adds a message to what is to be written, and gives its packet's id.
    fn write(&mut self, message: &Message) -> Result<u16, String> {
        let (plan, mut properties) = (&self.plan, message.attributes().headers);
        let topic = plan.check(&properties)?;
        properties.retain(|(name, _)| !is_placeholder_header(name));
        properties.push((ID_PROPERTY.into(), message.id().to_string()));
        self.last_id = if plan.is_confirmed { self.last_id % u16::MAX + 1 } else { 0 };
        let payload = Bytes::copy_from_slice(message.payload());
        let publication = Publication {
            topic,
            payload,
            id: self.last_id,
            retain: plan.retain,
            is_repeat: false,
            properties,
        };
        let Connection { outgoing, version, welcome, .. } = &mut self.connection;
        let (start, limit) =
            (outgoing.len(), welcome.max_packet.map_or(MAX_PACKET_BYTES, |limit| limit as usize));
        let written = version.publish(publication, outgoing).and_then(|()| match outgoing.len() - start {
            size if size > limit => Err(format!("its packet has {size} bytes, and the broker takes {limit}")),
            _ => Ok(self.last_id),
        });
        written.inspect_err(|_| outgoing.truncate(start))
    }

    /// After a refusal, it sends no more but hears out what is in flight.
    async fn exchange(&mut self, tally: &mut Tally<'_>) -> Result<(), Failure> {
        let window =
            self.plan.window.min(self.connection.welcome.receive_maximum.unwrap_or(u16::MAX)).max(1).into();
        let (mut in_flight, mut sent, mut failure) = (HashMap::new(), 0, None);
        loop {
            while failure.is_none() && in_flight.len() < window && sent < tally.due.len() {
                match self.write(tally.due[sent]) {
                    Ok(0) => {}
                    Ok(id) => _ = in_flight.insert(id, sent),
                    Err(problem) => failure = Some((sent, Failure::new(FailureKind::Refused, problem))),
                }
                sent += 1;
            }
            if in_flight.is_empty() {
                break;
            }
            // A broker that hangs up on one of several messages leaves the others in doubt.
            let in_doubt = |failure| Failure { kind: FailureKind::InDoubt, ..failure };
            let heard = self
                .connection
                .next()
                .await
                .map_err(|failure| if tally.due.len() > 1 { in_doubt(failure) } else { failure })?;
            if let Incoming::Acknowledgement(id, code) = heard
                && let Some(index) = in_flight.remove(&id)
            {
                match refusal(code, !self.plan.topic.is_fixed()) {
                    Some(refusal) => _ = failure.get_or_insert((index, refusal)),
                    None => tally.confirm(index),
                }
            }
        }
        self.connection.flush().await?;
        if !self.plan.is_confirmed {
            (0..sent - usize::from(failure.is_some())).for_each(|index| tally.confirm(index));
        }
        failure.map_or(Ok(()), |(index, failure)| Err(tally.blame(index, failure)))
    }
}

#[async_trait]
impl Link for MqttLink {
    async fn send(&mut self, messages: &[Message], _: &Mark) -> Result<String, Failure> {
        let has_ended = tokio::select! {
            biased;
            heard = self.connection.next() => heard.is_err(),
            // Yielding lets the runtime notice a broker that has closed the connection meanwhile.
            () = tokio::task::yield_now() => false,
        };
        // An idle connection sends no pings, and its end is no outage.
        if has_ended || self.used_at.elapsed() > self.connection.keep_alive {
            self.connection = self.plan.connect(self.address, &mut Stages::default()).await?;
        }
        let result = self.exchange(&mut self.plan.receipts.begin(messages)).await;
        self.used_at = Instant::now();
        result.map(|()| if self.plan.is_confirmed { "acknowledged" } else { "written" }.into())
    }

    async fn close(&mut self) {
        self.connection.close().await;
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        stages.pass("only a message would show whether this user may publish on the topic");
        Ok(())
    }
}
