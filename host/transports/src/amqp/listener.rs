//! The `amqp` listener. A message is accepted after its sync, and only that frees its credit. None is ever rejected.

use std::num::NonZeroU16;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use towline_settings::SettingsError;

use super::connection::Conversation;
use super::session::{Delivery, Session};
use super::stream::Cursor;
use crate::names::check_no_placeholder;
use crate::server::{Server, server_settings};
use crate::stages::Stages;
use crate::subscription::{Keeper, STOP_LIMIT, Start, Subscriber, out_of_time, subscribe};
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
        /// Where it first starts in a RabbitMQ stream: at the oldest message, or at the last few.
        #[serde(default)]
        start: Start,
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
    start: Start,
    position_key: String,
}

impl AmqpListenerSettings {
    /// Checks the settings, and that what they name is defined.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        known.check_target(&Target::one_of(&self.map, &self.transport)?)?;
        check_no_placeholder("address", &self.address)?;
        self.server(super::PORTS).map(drop)
    }

    /// Gives its address, and a task that ends once `stop` has changed.
    pub fn listen(
        &self,
        name: &str,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> Result<(String, JoinHandle<()>), SettingsError> {
        let subscription = Subscription {
            server: self.server(super::PORTS)?,
            address: self.address.clone(),
            virtual_host: self.virtual_host.clone(),
            credit: self.credit.get(),
            start: self.start,
            position_key: format!(
                "amqp/{name}/{}/{}",
                self.virtual_host.as_deref().unwrap_or_default(),
                self.address
            ),
        };
        Ok(subscribe(subscription, Target::one_of(&self.map, &self.transport)?, intake, stop))
    }
}

#[async_trait]
impl Subscriber for Subscription {
    type Session = Session;

    fn addresses(&self) -> Vec<String> {
        self.server.addresses(&self.address)
    }

    async fn subscribe(&self, address: usize, keeper: &Keeper) -> Result<Session, Failure> {
        let conversation =
            Conversation::open(&self.server, address, self.virtual_host.as_deref(), &mut Stages::default())
                .await?;
        let cursor = Cursor::load(&self.position_key, keeper).await;
        Session::attach(conversation, &self.address, cursor, self.start, keeper).await
    }

    async fn take(
        &self,
        mut session: Session,
        keeper: &Keeper,
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let mut window = FIRST_CREDIT.min(self.credit.into());
        tokio::select! {
            () = session.wait_for_room(keeper) => {}
            _ = stop.changed() => return Ok(()),
        }
        while !stop.has_changed().unwrap_or(true) {
            session.grant(window as u32).await?;
            let deliveries = tokio::select! {
                deliveries = session.receive(keeper) => deliveries?,
                _ = stop.changed() => break,
            };
            let largest = deliveries.iter().map(Delivery::size).max().unwrap_or(0);
            window = (CREDIT_BYTES / largest.max(1)).clamp(1, (window * 4).min(self.credit.into()));
            tokio::select! {
                kept = session.keep_all(&deliveries, keeper) => kept?,
                () = out_of_time(stop.clone()) => break,
            }
        }
        _ = timeout(STOP_LIMIT / 2, session.close()).await;
        Ok(())
    }
}
