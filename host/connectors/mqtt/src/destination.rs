//! The `mqtt` transport.

use std::collections::HashMap;
use std::num::NonZeroU16;

use tokio::time::Instant;
use towline_connector::pattern::{Pattern, Place, check_no_placeholder, is_placeholder_header};
use towline_connector::{
    Batch, Bytes, Capabilities, Confirmation, Content, Destination, DestinationSettings, Failure,
    FailureKind, Link, Message, Probe, Trace, TransportInfo, Unfit, async_trait,
};
use towline_net::server_settings;
use towline_settings::{Period, SettingsError};

use crate::connection::{Broker, Connection, default_keep_alive, random_client_id};
use crate::packets::{Incoming, MAX_PACKET_BYTES, Publication, Version};
use crate::reasons::publish_failure;
use crate::usual_ports;

/// The user property that has a message's id, by which a subscriber can tell a duplicate.
const ID_PROPERTY: &str = "towline-id";

server_settings! {
    /// Publishes to an MQTT broker.
    #[derive(Clone)]
    pub struct MqttSettings {
        /// The topic. It can have placeholders.
        topic: String,
        /// 1, or 0 to have nothing confirmed and lose what is in transit when the link breaks.
        #[serde(default = "default_qos")]
        qos: u8,
        /// Has the broker keep each topic's last message for later subscribers.
        #[serde(default)]
        retain: bool,
        /// Connects through a WebSocket at this path, such as `/mqtt`. The usual port is then 80, or 443 with `tls`.
        websocket: Option<String>,
        #[serde(default)]
        version: Version,
        /// Its name at the broker. Without this, a new one for each connection.
        client_id: Option<String>,
        /// The most messages that are unconfirmed at once, unless the broker asks for fewer.
        #[serde(default = "default_max_in_flight")]
        max_in_flight: NonZeroU16,
        /// A connection that has been idle this long is made anew.
        #[serde(default = "default_keep_alive")]
        keep_alive: Period,
    }
}

fn default_qos() -> u8 {
    1
}

fn default_max_in_flight() -> NonZeroU16 {
    const { NonZeroU16::new(100).unwrap() }
}

/// Each link has a copy of this.
#[derive(Clone)]
struct MqttDestination {
    settings: MqttSettings,
    broker: Broker,
    topic: Pattern,
    max_in_flight: u16,
    capabilities: Capabilities,
}

struct MqttLink {
    destination: MqttDestination,
    address: usize,
    connection: Connection,
    last_id: u16,
    used_at: Instant,
}

impl DestinationSettings for MqttSettings {
    fn build(self, transport: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let topic = Pattern::new(&self.topic, Place::Topic).map_err(|error| error.under("topic"))?;
        check_topic(&topic.example()).map_err(|unfit| SettingsError::new(unfit).under("topic"))?;
        check_no_placeholder("client_id", self.client_id.as_deref().unwrap_or_default())?;
        if self.qos > 1 {
            let error = SettingsError::new("this is 0 or 1")
                .help("2 would not survive a restart, so a message could still come twice");
            return Err(error.under("qos"));
        }
        if self.client_id.is_some() && transport.concurrency > 1 {
            let error = SettingsError::new("with `concurrency`, each connection needs a name of its own");
            return Err(error.under("client_id"));
        }
        let websocket = self.websocket.as_deref();
        let broker =
            Broker::new(self.server(usual_ports(websocket))?, websocket, self.version, self.keep_alive)?;
        let capabilities = Capabilities {
            placeholders: topic.placeholders().map(Into::into).collect(),
            client_id: self.client_id.clone().map(|id| broker.server.client_id(id)),
            leaves_holes: true,
            ..Capabilities::PLAIN
        };
        // What is in flight behind a refused message would pass it.
        let max_in_flight = if transport.is_strictly_ordered { 1 } else { self.max_in_flight.get() };
        Ok(Box::new(MqttDestination { settings: self, broker, topic, max_in_flight, capabilities }))
    }
}

/// A broker drops the connection over a bad topic or property, which would stall the queue.
fn check_topic(topic: &str) -> Result<(), Unfit> {
    if topic.is_empty() || topic.contains(['+', '#']) {
        return Err(Unfit::new("a topic to publish on cannot be empty, or have `+` or `#` in it"));
    }
    check_text(topic)
}

fn check_text(text: &str) -> Result<(), Unfit> {
    let is_barred = |each: char| {
        each.is_control() || u32::from(each) & 0xfffe == 0xfffe || ('\u{fdd0}'..='\u{fdef}').contains(&each)
    };
    if text.len() > u16::MAX.into() || text.contains(is_barred) {
        return Err(Unfit::new(
            "a topic or a property cannot have a control character, or more than 65,535 bytes",
        ));
    }
    Ok(())
}

impl MqttDestination {
    fn is_confirmed(&self) -> bool {
        self.settings.qos == 1
    }

    async fn log_in(&self, address: usize, trace: &mut Trace) -> Result<Connection, Failure> {
        let client_id = self.settings.client_id.clone().unwrap_or_else(random_client_id);
        let connection = self.broker.connect(address, &client_id, None, trace).await?;
        trace.begin("destination");
        let terms = &connection.terms;
        if (self.is_confirmed() && terms.lacks_qos_1) || (self.settings.retain && terms.lacks_retain) {
            return Err(Failure::new(
                FailureKind::Misconfigured,
                "the broker does not offer this `qos` or `retain`",
            ));
        }
        Ok(connection)
    }

    /// Checks a message's headers, and gives its topic.
    fn topic_for(&self, headers: &[(String, String)]) -> Result<String, Unfit> {
        for (name, value) in headers {
            check_text(name)?;
            check_text(value)?;
        }
        let topic = self.topic.fill(headers)?;
        check_topic(&topic)?;
        Ok(topic)
    }
}

#[async_trait]
impl Destination for MqttDestination {
    fn addresses(&self) -> Vec<String> {
        self.broker.server.addresses(&self.settings.topic)
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn takes_header(&self, _: &str) -> bool {
        self.settings.version != Version::V3
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), Unfit> {
        if headers.is_empty() && self.topic.is_fixed() {
            return Ok(());
        }
        self.topic_for(headers).map(drop)
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        let connection = self.log_in(address, trace).await?;
        let destination = self.clone();
        Ok(Box::new(MqttLink { destination, address, connection, last_id: 0, used_at: Instant::now() }))
    }
}

impl MqttLink {
    /// Adds a message to what is to be written, and gives its packet id, which is 0 at QoS 0.
    fn write(&mut self, message: &Message) -> Result<u16, Unfit> {
        let mut properties = message.attributes().headers;
        let topic = self.destination.topic_for(&properties)?;
        properties.retain(|(name, _)| !is_placeholder_header(name));
        properties.push((ID_PROPERTY.into(), message.id().to_string()));
        self.last_id = if self.destination.is_confirmed() { self.last_id % u16::MAX + 1 } else { 0 };
        let publication = Publication {
            topic,
            payload: Bytes::copy_from_slice(message.payload()),
            id: self.last_id,
            retain: self.destination.settings.retain,
            is_repeat: false,
            properties,
        };
        let Connection { outgoing, version, terms, .. } = &mut self.connection;
        let start = outgoing.len();
        let limit = terms.max_packet.map_or(MAX_PACKET_BYTES, |limit| limit as usize);
        let written = version.publish(publication, outgoing).and_then(|()| match outgoing.len() - start {
            size if size > limit => {
                Err(Unfit::new(format!("its packet has {size} bytes, and the broker takes {limit}")))
            }
            _ => Ok(self.last_id),
        });
        written.inspect_err(|_| outgoing.truncate(start))
    }

    /// Publishes a batch. After a refusal it sends no more, but waits for the answers to what is in flight.
    async fn publish(&mut self, batch: &mut Batch<'_>) -> Result<(), Failure> {
        let messages = batch.messages();
        let granted = self.connection.terms.receive_maximum.unwrap_or(u16::MAX);
        let window = usize::from(self.destination.max_in_flight.min(granted).max(1));
        let mut in_flight = HashMap::new();
        let mut written = 0;
        let mut failure = None;
        loop {
            while failure.is_none() && in_flight.len() < window && written < messages.len() {
                match self.write(&messages[written]) {
                    Ok(id) => {
                        in_flight.extend((id != 0).then_some((id, written)));
                        written += 1;
                    }
                    Err(unfit) => failure = Some(Failure::from(unfit).at_message(written)),
                }
            }
            if in_flight.is_empty() {
                break;
            }
            let packet = match self.connection.next().await {
                // A broker that hangs up on one of several messages leaves the others in doubt.
                Err(failure) if messages.len() > 1 => {
                    return Err(Failure { kind: FailureKind::InDoubt, ..failure });
                }
                packet => packet?,
            };
            if let Incoming::PubAck { id, code } = packet
                && let Some(index) = in_flight.remove(&id)
            {
                match publish_failure(code, !self.destination.topic.is_fixed()) {
                    Some(refusal) => _ = failure.get_or_insert(refusal.at_message(index)),
                    None => batch.confirm(index),
                }
            }
        }
        self.connection.flush().await?;
        if !self.destination.is_confirmed() {
            for index in 0..written {
                batch.confirm(index);
            }
        }
        failure.map_or(Ok(()), Err)
    }
}

#[async_trait]
impl Link for MqttLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let has_ended = tokio::select! {
            biased;
            packet = self.connection.next() => packet.is_err(),
            // Yielding lets the runtime notice a broker that has closed the connection meanwhile.
            () = tokio::task::yield_now() => false,
        };
        // An idle connection sends no pings, and its end is no outage.
        if has_ended || self.used_at.elapsed() > self.connection.keep_alive {
            self.connection = self.destination.log_in(self.address, &mut Trace::default()).await?;
        }
        let published = self.publish(batch).await;
        self.used_at = Instant::now();
        published?;
        Ok(Confirmation::new(if self.destination.is_confirmed() { "acknowledged" } else { "written" }))
    }

    async fn probe(&mut self, _: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        trace.pass("only a message would show whether this user may publish on the topic");
        Ok(())
    }

    async fn close(&mut self) {
        self.connection.close().await;
    }
}
