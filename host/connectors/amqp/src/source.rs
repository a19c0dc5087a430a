//! The `amqp` listener.

use std::num::NonZeroU16;

use towline_connector::pattern::check_no_placeholder;
use towline_connector::{
    ClientId, Failure, ListenerContext, Source, SourceContext, SourceSettings, Start, Subscription, Target,
    Trace, async_trait,
};
use towline_net::server_settings;
use towline_settings::SettingsError;

use crate::PORTS;
use crate::connection::{Broker, Mechanism};
use crate::origin::Origin;
use crate::stream::Cursor;
use crate::subscription::AmqpSubscription;

server_settings! {
    /// Takes the messages of a queue or a topic over AMQP 1.0. Several nodes can share a queue.
    pub struct AmqpListenerSettings {
        /// The queue. RabbitMQ's are written `/queues/NAME`.
        address: String,
        /// Takes the address for a topic, and subscribes under this name. The broker keeps its messages while the node is away.
        subscription: Option<String>,
        /// Whom the broker keeps the subscription for. Without this, `towline-NODE-LISTENER`.
        client_id: Option<String>,
        /// The map or router that their events are for. A map message is an event as it is.
        map: Option<String>,
        /// In place of `map`, the transport that takes them as ready payloads.
        transport: Option<String>,
        /// The broker's virtual host. RabbitMQ's are written `vhost:NAME`.
        virtual_host: Option<String>,
        #[serde(default)]
        mechanism: Mechanism,
        /// The most messages that the broker may send ahead. It starts with a few, and gets fewer while they are large.
        #[serde(default = "default_credit")]
        credit: NonZeroU16,
        /// Where it first starts in a RabbitMQ stream: at the oldest message, or at the last few.
        #[serde(default)]
        start: Start,
    }
}

fn default_credit() -> NonZeroU16 {
    const { NonZeroU16::new(500).unwrap() }
}

struct AmqpSource {
    broker: Broker,
    origin: Origin,
    /// It is set if there is a durable subscription.
    client_id: Option<String>,
    settings: AmqpListenerSettings,
    target: Target,
    position_key: String,
}

impl SourceSettings for AmqpListenerSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        let target = Target::one_of(self.map.as_deref(), self.transport.as_deref())?;
        check_no_placeholder("address", &self.address)?;
        let virtual_host = self.virtual_host.as_deref().unwrap_or_default();
        let position_key = format!("amqp/{}/{virtual_host}/{}", context.name, self.address);
        if self.client_id.is_some() && self.subscription.is_none() {
            return Err(SettingsError::new("this needs a `subscription`").under("client_id"));
        }
        let client_id = self.subscription.as_ref().map(|_| {
            self.client_id.clone().unwrap_or_else(|| format!("towline-{}-{}", context.node, context.name))
        });
        let origin =
            Origin { address: self.address.as_str().into(), subscription: self.subscription.clone() };
        let broker = Broker::new(
            self.server(PORTS)?,
            self.tls.as_ref(),
            self.mechanism,
            self.virtual_host.as_deref(),
        )?;
        Ok(Box::new(AmqpSource { broker, origin, client_id, settings: self, target, position_key }))
    }
}

#[async_trait]
impl Source for AmqpSource {
    fn addresses(&self) -> Vec<String> {
        self.broker.server.addresses(&self.settings.address)
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    fn client_id(&self) -> Option<ClientId> {
        self.client_id.clone().map(|id| self.broker.server.client_id(id))
    }

    async fn open(&self, address: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let connection =
            self.broker.connect(address, self.client_id.as_deref(), &mut Trace::default()).await?;
        let cursor = Cursor::load(&self.position_key, self.settings.start, context).await;
        Ok(Box::new(
            AmqpSubscription::open(connection, self.origin.clone(), cursor, self.settings.credit).await?,
        ))
    }

    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure> {
        let mut connection = self.broker.connect(address, None, trace).await?;
        trace.begin("source");
        // A link that never gets credit is sent no message.
        let receiver = self.origin.attach_briefly(&mut connection, None).await?;
        trace.pass(format!("a link from {} is attached", self.settings.address));
        _ = receiver.close().await;
        connection.close().await;
        Ok(())
    }
}
