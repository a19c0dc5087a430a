//! The `mqtt` listener: a lasting session, whose messages are acknowledged after their sync.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use towline_settings::{Period, SettingsError};

use super::connection::{Broker, Connection, keep_alive};
use super::packets::{Incoming, PING, Publication, Version, acknowledgement};
use crate::server::server_settings;
use crate::stages::Stages;
use crate::subscription::{Keeper, STOP_LIMIT, Subscriber, subscribe};
use crate::{Failure, FailureKind, Intake, Known, Sent, Target};

/// Beyond these, nothing more is read until some messages are safe.
const MAX_WAITING: u16 = 2000;
const MAX_WAITING_BYTES: usize = 8 << 20;

server_settings! {
    /// Subscribes to topics at QoS 1, in a session that the broker keeps while the node is away.
    pub struct MqttListenerSettings {
        /// A topic, or a list. Each can have the wildcards `+` and `#`.
        #[schemars(extend("type" = ["string", "array"]))]
        topic: Vec<String>,
        /// The map or router that their events are for. Each has the further fields `mqtt.topic` and `mqtt.levels`.
        map: Option<String>,
        /// In place of `map`, the transport that takes them as ready payloads.
        transport: Option<String>,
        #[serde(default)]
        version: Version,
        /// The session's name at the broker. Without this, `towline-NODE-LISTENER`.
        client_id: Option<String>,
        /// A broker that says nothing for twice this long is given up.
        #[serde(default = "keep_alive")]
        keep_alive: Period,
    }
}

struct Subscription {
    broker: Broker,
    client_id: String,
    filters: Vec<String>,
}

struct Session {
    connection: Connection,
    /// Each message that is not yet safe, with its packet's id.
    waiting: VecDeque<(u16, Sent)>,
    waiting_bytes: usize,
    is_subscribed: bool,
}

impl MqttListenerSettings {
    /// Checks the settings, and that what they name is defined.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        known.check_target(&Target::one_of(&self.map, &self.transport)?)?;
        if self.topic.is_empty() || !self.topic.iter().all(|filter| rumqttc::valid_filter(filter)) {
            return Err(SettingsError::new(
                "`+` stands for one whole level, and `#` for all those at the end",
            )
            .under("topic"));
        }
        self.broker().map(drop)
    }

    fn broker(&self) -> Result<Broker, SettingsError> {
        Broker::new(self.server(super::PORTS)?, self.version, self.keep_alive)
    }

    /// `name` is the node's and the listener's. Gives its address, and a task that ends once `stop` has changed.
    pub fn listen(
        &self,
        name: &str,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> Result<(String, JoinHandle<()>), SettingsError> {
        let client_id = self.client_id.clone().unwrap_or_else(|| format!("towline-{name}"));
        let subscription = Subscription { broker: self.broker()?, client_id, filters: self.topic.clone() };
        Ok(subscribe(subscription, Target::one_of(&self.map, &self.transport)?, intake, stop))
    }
}

#[async_trait]
impl Subscriber for Subscription {
    type Session = Session;

    fn addresses(&self) -> Vec<String> {
        self.broker.server.addresses(&self.filters.join(" "))
    }

    async fn subscribe(&self, address: usize) -> Result<Session, Failure> {
        let mut connection =
            self.broker.connect(address, &self.client_id, Some(MAX_WAITING), &mut Stages::default()).await?;
        connection.version.subscribe(&self.filters, &mut connection.outgoing)?;
        let mut session =
            Session { connection, waiting: VecDeque::new(), waiting_bytes: 0, is_subscribed: false };
        // A resumed session's backlog can come before the answer.
        while !session.is_subscribed && session.has_room() {
            let packet = session.connection.next().await?;
            session.note(packet, &self.filters)?;
        }
        Ok(session)
    }

    async fn take(
        &self,
        mut session: Session,
        keeper: &Keeper,
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let (keep_alive, mut heard_at, mut keeping) = (session.connection.keep_alive, Instant::now(), None);
        let mut pings = interval(keep_alive / 2);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if keeping.is_none() && !session.waiting.is_empty() {
                // An empty message only clears a retained one.
                session
                    .acknowledge(session.waiting.iter().take_while(|(_, sent)| sent.body.is_empty()).count());
                let full =
                    session.waiting.iter().map(|(_, sent)| sent).take_while(|sent| !sent.body.is_empty());
                keeping = Some(Box::pin(keeper.keep(full.cloned().collect())));
            }
            let kept = async {
                if let Some(keeping) = &mut keeping { keeping.await } else { std::future::pending().await }
            };
            tokio::select! {
                _ = stop.changed() => break,
                count = kept => {
                    session.acknowledge(count);
                    (keeping, heard_at) = (None, Instant::now());
                }
                heard = session.hear(&self.filters) => heard_at = heard.map(|()| Instant::now())?,
                _ = pings.tick() => {
                    if session.has_room() && heard_at.elapsed() > 2 * keep_alive {
                        return Err(Failure::execution_timeout(2 * keep_alive).hint("the broker is hung, or the network is cut"));
                    }
                    session.connection.outgoing.extend(PING);
                }
            }
        }
        // It does not unsubscribe, so the broker keeps what comes meanwhile.
        let finish = async {
            session.acknowledge(if let Some(keeping) = keeping { keeping.await } else { 0 });
            session.connection.close().await;
        };
        _ = timeout(STOP_LIMIT, finish).await;
        Ok(())
    }
}

fn size(Sent { body, headers, members }: &Sent) -> usize {
    body.len()
        + members.as_ref().map_or(0, String::len)
        + headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
}

impl Session {
    fn has_room(&self) -> bool {
        self.waiting.len() <= MAX_WAITING.into() && self.waiting_bytes < MAX_WAITING_BYTES
    }

    /// Reads what has come. With no room it only writes, so that pings go on. Dropping the future loses nothing.
    async fn hear(&mut self, filters: &[String]) -> Result<(), Failure> {
        if !self.has_room() {
            self.connection.flush().await?;
            return std::future::pending().await;
        }
        let mut next = Some(self.connection.next().await?);
        while let Some(packet) = next {
            self.note(packet, filters)?;
            next = if self.has_room() { self.connection.ready()? } else { None };
        }
        Ok(())
    }

    fn note(&mut self, packet: Incoming, filters: &[String]) -> Result<(), Failure> {
        match packet {
            Incoming::Publication(Publication { topic, payload, id, retain, is_repeat, properties }) => {
                // Version 3.1.1 sends each retained message again for every connection.
                let is_stale = retain
                    && !is_repeat
                    && self.connection.version == Version::V3
                    && self.connection.welcome.has_session;
                let levels: Vec<&str> = topic.split('/').collect();
                let members = format!("\"mqtt\":{}", serde_json::json!({"topic": topic, "levels": levels}));
                let body = if is_stale { Default::default() } else { payload };
                let sent = Sent { body, headers: properties, members: Some(members) };
                self.waiting_bytes += size(&sent);
                self.waiting.push_back((id, sent));
            }
            Incoming::Subscribed(lacks) => {
                if let Some((filter, lack)) =
                    filters.iter().zip(lacks).find_map(|(filter, lack)| Some((filter, lack?)))
                {
                    return Err(Failure::new(
                        FailureKind::Misconfigured,
                        format!("the broker does not grant {filter} at QoS 1: {lack}"),
                    ));
                }
                self.is_subscribed = true;
            }
            _ => {}
        }
        Ok(())
    }

    /// Acknowledgements must go in the order of their messages.
    fn acknowledge(&mut self, count: usize) {
        for (id, sent) in self.waiting.drain(..count) {
            self.waiting_bytes -= size(&sent);
            if id != 0 {
                self.connection.outgoing.extend(acknowledgement(id));
            }
        }
    }
}
