//! The `amqp` listener.

use std::num::NonZeroU16;

use towline_connector::pattern::check_no_placeholder;
use towline_connector::{
    Failure, ListenerContext, Source, SourceContext, SourceSettings, Start, Subscription, Target, Trace,
    async_trait,
};
use towline_net::{Server, server_settings};
use towline_settings::SettingsError;

use crate::PORTS;
use crate::connection::Connection;
use crate::stream::Cursor;
use crate::subscription::{AmqpSubscription, attach};

server_settings! {
    /// Takes the messages of a queue over AMQP 1.0. Several nodes can share one.
    pub struct AmqpListenerSettings {
        /// The queue. RabbitMQ's are written `/queues/NAME`.
        address: String,
        /// The map or router that their events are for. A map message is an event as it is.
        map: Option<String>,
        /// In place of `map`, the transport that takes them as ready payloads.
        transport: Option<String>,
        /// The broker's virtual host. RabbitMQ's are written `vhost:NAME`.
        virtual_host: Option<String>,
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
    server: Server,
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
        Ok(Box::new(AmqpSource { server: self.server(PORTS)?, settings: self, target, position_key }))
    }
}

impl AmqpSource {
    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Connection, Failure> {
        Connection::open(&self.server, address, self.settings.virtual_host.as_deref(), trace).await
    }
}

#[async_trait]
impl Source for AmqpSource {
    fn addresses(&self) -> Vec<String> {
        self.server.addresses(&self.settings.address)
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    async fn open(&self, address: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let AmqpListenerSettings { address: queue, start, credit, .. } = &self.settings;
        let connection = self.connect(address, &mut Trace::default()).await?;
        let cursor = Cursor::load(&self.position_key, *start, context).await;
        Ok(Box::new(AmqpSubscription::open(connection, queue, cursor, *credit).await?))
    }

    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure> {
        let queue = &self.settings.address;
        let mut connection = self.connect(address, trace).await?;
        trace.begin("source");
        // A link that never gets credit is sent no message.
        let receiver = attach(&mut connection, "towline-probe", queue, None).await?;
        trace.pass(format!("a link from {queue} is attached"));
        _ = receiver.close().await;
        connection.close().await;
        Ok(())
    }
}
