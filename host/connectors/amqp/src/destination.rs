//! The `amqp` transport.

use fe2o3_amqp::Sender;
use fe2o3_amqp::link::SendError;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging::Target;
use tokio::sync::mpsc;
use towline_connector::pattern::check_no_placeholder;
use towline_connector::{
    Attribute, AttributeSettings, Batch, Capabilities, Confirmation, Content, Destination,
    DestinationSettings, Failure, FailureKind, Link, Probe, Trace, TransportInfo, Unfit, async_trait,
};
use towline_net::server_settings;
use towline_settings::SettingsError;

use crate::PORTS;
use crate::connection::{Broker, Connection, Mechanism, QUEUE_CAPABILITY, TOPIC_CAPABILITY};
use crate::errors::{failure, is_too_large, link_failure, outcome_failure};
use crate::message::{BodyForm, Sections};

server_settings! {
    /// Sends durable messages over AMQP 1.0.
    #[derive(Clone)]
    pub struct AmqpSettings {
        /// The queue. RabbitMQ's are written `/queues/NAME`.
        address: String,
        /// The address is a topic.
        #[serde(default)]
        is_topic: bool,
        /// The broker's virtual host. RabbitMQ's are written `vhost:NAME`.
        virtual_host: Option<String>,
        #[serde(default)]
        mechanism: Mechanism,
        #[serde(default)]
        body: BodyForm,
        /// `correlation_id`, `group_id`, `subject`, `reply_to_queue`, `priority`, `expiry` and `property.NAME`.
        #[serde(default)]
        attributes: AttributeSettings,
    }
}

/// Each link has a copy of this.
#[derive(Clone)]
struct AmqpDestination {
    settings: AmqpSettings,
    broker: Broker,
    /// The constants among the attributes.
    sections: Sections,
    capabilities: Capabilities,
}

struct AmqpLink {
    destination: AmqpDestination,
    address: usize,
    is_detached: bool,
    sender: Sender,
    connection: Connection,
}

impl DestinationSettings for AmqpSettings {
    fn build(self, transport: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        check_no_placeholder("address", &self.address)?;
        let mut sections = Sections::default();
        for (name, attribute) in &self.attributes {
            let set = sections.set_attribute(name, attribute);
            set.map_err(|unfit| SettingsError::new(unfit).under(name).under("attributes"))?;
        }
        let capabilities = Capabilities {
            // What is in flight behind a refused message would pass it.
            one_at_a_time: transport.is_strictly_ordered,
            takes_pairs: self.body == BodyForm::Jms,
            attributes: Some(self.attributes.clone()),
            leaves_holes: true,
            ..Capabilities::PLAIN
        };
        let broker = Broker::new(
            self.server(PORTS)?,
            self.tls.as_ref(),
            self.mechanism,
            self.virtual_host.as_deref(),
        )?;
        Ok(Box::new(AmqpDestination { broker, settings: self, sections, capabilities }))
    }
}

#[async_trait]
impl Destination for AmqpDestination {
    fn addresses(&self) -> Vec<String> {
        self.broker.server.addresses(&self.settings.address)
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_attribute(&self, name: &str, attribute: &Attribute) -> Result<(), Unfit> {
        Sections::default().set_attribute(name, attribute)
    }

    fn takes_header(&self, _: &str) -> bool {
        true
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), Unfit> {
        if headers.is_empty() { Ok(()) } else { Sections::default().set_headers(headers) }
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        Ok(Box::new(AmqpLink::open(self.clone(), address, trace).await?))
    }
}

impl AmqpLink {
    async fn open(destination: AmqpDestination, address: usize, trace: &mut Trace) -> Result<Self, Failure> {
        let AmqpDestination { settings, broker, .. } = &destination;
        let mut connection = broker.connect(address, None, trace).await?;
        trace.begin("destination");
        let capability = if settings.is_topic { TOPIC_CAPABILITY } else { QUEUE_CAPABILITY };
        let target =
            Target::builder().address(&settings.address).capabilities(vec![capability.into()]).build();
        let builder =
            Sender::builder().name("towline").target(target).sender_settle_mode(SenderSettleMode::Unsettled);
        let attached = builder.attach(&mut connection.session).await;
        let sender = attached.map_err(|error| link_failure(error).before_sending())?;
        Ok(Self { destination, address, sender, connection, is_detached: false })
    }

    /// Sends a batch, and takes in outcomes while later messages still wait for credit.
    async fn transfer(&mut self, batch: &mut Batch<'_>) -> Result<(), Failure> {
        let messages = batch.messages();
        let (started, mut outcomes) = mpsc::unbounded_channel();
        let send = async {
            // Owning the sender ends `settle` once everything that was started has its outcome.
            let started = started;
            for (index, message) in messages.iter().enumerate() {
                let refused = |unfit: Unfit| Ok(Some(Failure::from(unfit).at_message(index)));
                let sent = match self
                    .destination
                    .sections
                    .clone()
                    .into_message(message, self.destination.settings.body)
                {
                    Ok(message) => self.sender.send_batchable(message).await,
                    Err(unfit) => return refused(unfit),
                };
                match sent {
                    Ok(outcome) => _ = started.send((index, outcome)),
                    Err(error @ (SendError::MessageSizeExceeded(_) | SendError::MessageEncodeError)) => {
                        return refused(Unfit::new(error));
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(None)
        };
        let settle = async {
            let mut first_failure = None;
            while let Some((index, outcome)) = outcomes.recv().await {
                match outcome_failure(outcome.await?) {
                    Some(failure) => _ = first_failure.get_or_insert(failure.at_message(index)),
                    None => batch.confirm(index),
                }
            }
            Ok(first_failure)
        };
        let ended = tokio::select! {
            biased;
            ended = async { tokio::try_join!(settle, send) } => ended,
            failure = self.connection.lost() => return Err(failure),
        };
        self.is_detached = ended.is_err();
        match ended {
            Ok((not_taken, not_sent)) => not_taken.or(not_sent).map_or(Ok(()), Err),
            // A broker that has announced no limit can still close the link over one.
            Err(error) if messages.len() == 1 && is_too_large(&error) => {
                Err(failure(FailureKind::Refused, error))
            }
            Err(error) => Err(link_failure(error)),
        }
    }
}

#[async_trait]
impl Link for AmqpLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        if self.is_detached || self.connection.has_ended() {
            *self = Self::open(self.destination.clone(), self.address, &mut Trace::default()).await?;
        }
        self.transfer(batch).await?;
        Ok(Confirmation::new("accepted"))
    }

    async fn probe(&mut self, _: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        trace.pass(format!("a link to {} is attached", self.destination.settings.address));
        Ok(())
    }

    async fn close(&mut self) {
        self.connection.close().await;
    }
}
