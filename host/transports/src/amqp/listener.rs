//! The `amqp` listener. A message is accepted after its sync, and only that frees its credit.

use std::num::NonZeroU16;
use std::sync::Arc;

use async_trait::async_trait;
use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::RecvError;
use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging::Source;
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::{JoinHandle, coop};
use tokio::time::{sleep, timeout};
use towline_settings::SettingsError;

use super::connection::{Conversation, QUEUE_CAPABILITY, link_failure};
use super::message;
use crate::server::{Server, server_settings};
use crate::stages::Stages;
use crate::subscription::{Keeper, STOP_LIMIT, Subscriber, subscribe};
use crate::{Failure, Intake, Known, Target};

const FIRST_CREDIT: usize = 8;
/// Credit counts messages, so it is set to what would fit in this at the size of the latest ones.
const CREDIT_BYTES: usize = 32 << 20;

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
        #[serde(default = "credit")]
        credit: NonZeroU16,
    }
}

fn credit() -> NonZeroU16 {
    const { NonZeroU16::new(500).unwrap() }
}

struct Subscription {
    server: Server,
    address: String,
    virtual_host: Option<String>,
    credit: u16,
}

impl AmqpListenerSettings {
    /// Checks the settings, and that what they name is defined.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        known.check_target(&Target::one_of(&self.map, &self.transport)?)?;
        self.server(super::PORTS).map(drop)
    }

    /// Gives its address, and a task that ends once `stop` has changed.
    pub fn listen(
        &self,
        _name: &str,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> Result<(String, JoinHandle<()>), SettingsError> {
        let subscription = Subscription {
            server: self.server(super::PORTS)?,
            address: self.address.clone(),
            virtual_host: self.virtual_host.clone(),
            credit: self.credit.get(),
        };
        Ok(subscribe(subscription, Target::one_of(&self.map, &self.transport)?, intake, stop))
    }
}

#[async_trait]
impl Subscriber for Subscription {
    type Session = (Receiver, Conversation);

    fn addresses(&self) -> Vec<String> {
        self.server.addresses(&self.address)
    }

    async fn subscribe(&self, address: usize) -> Result<Self::Session, Failure> {
        let mut conversation =
            Conversation::open(&self.server, address, self.virtual_host.as_deref(), &mut Stages::default())
                .await?;
        let builder = Receiver::builder()
            .name("towline")
            .source(
                Source::builder().address(&self.address).capabilities(vec![QUEUE_CAPABILITY.into()]).build(),
            )
            .sender_settle_mode(SenderSettleMode::Unsettled)
            .auto_accept(false)
            .credit_mode(CreditMode::Auto(FIRST_CREDIT.min(self.credit.into()) as u32));
        Ok((builder.attach(&mut conversation.session).await.map_err(link_failure)?, conversation))
    }

    async fn take(
        &self,
        (mut receiver, mut conversation): Self::Session,
        keeper: &Keeper,
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let mut credit = FIRST_CREDIT.min(self.credit.into());
        while !stop.has_changed().unwrap_or(true) {
            let mut next =
                tokio::select! { delivery = receiver.recv() => Some(delivery), _ = stop.changed() => break };
            let (mut deliveries, mut messages) = (Vec::new(), Vec::new());
            while let Some(delivery) = next {
                match delivery.map(Delivery::into_parts) {
                    Ok((delivery, message)) => {
                        deliveries.push(delivery);
                        messages.push(message::open(message));
                    }
                    // The library does not give its bytes, so it is left to the broker's own dead-letter rules.
                    Err(RecvError::MessageDecode(error)) => {
                        tracing::error!(
                            "a message from {} is rejected, as it is not AMQP: {error}",
                            self.address
                        );
                        receiver.reject(error.info, None).await.map_err(link_failure)?;
                    }
                    Err(error) => return Err(link_failure(error)),
                }
                next = coop::unconstrained(receiver.recv()).now_or_never();
            }
            let largest = messages.iter().map(|sent| sent.body.len()).max().unwrap_or(0).max(1);
            let keep_all = async {
                while !messages.is_empty() {
                    let count = keeper.keep(messages.clone()).await;
                    messages.drain(..count);
                    receiver.accept_all(deliveries.drain(..count)).await.map_err(link_failure)?;
                }
                Ok(())
            };
            let mut stop = stop.clone();
            tokio::select! {
                kept = keep_all => kept?,
                () = async { stop.changed().then(|_| sleep(STOP_LIMIT / 2)).await } => break,
            }
            let fitting = (CREDIT_BYTES / largest).clamp(1, (credit * 4).min(self.credit.into()));
            if std::mem::replace(&mut credit, fitting) != fitting {
                receiver.set_credit(credit as u32).await.map_err(link_failure)?;
            }
        }
        let close = async {
            _ = receiver.close().await;
            conversation.close().await;
        };
        _ = timeout(STOP_LIMIT / 2, close).await;
        Ok(())
    }
}
