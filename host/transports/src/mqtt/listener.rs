//! The `mqtt` listener: a lasting session, whose messages are acknowledged after their sync.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use towline_settings::{Period, SettingsError};

use super::connection::{Broker, keep_alive};
use super::packets::{Lasting, Version};
use super::session::{MAX_WAITING, Record, Session};
use crate::names::{ClientId, check_no_placeholder};
use crate::server::server_settings;
use crate::stages::Stages;
use crate::subscription::{Concern, Keeper, STOP_LIMIT, Subscriber, subscribe};
use crate::{Failure, FailureKind, Intake, Known, Target};

/// While a broker goes on dropping messages, a gap is recorded this often.
const GAP_INTERVAL: Duration = Duration::from_secs(1);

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
        /// With version 5, how long the broker is to keep the session while the node is away. Without this, for ever.
        session_expiry: Option<Period>,
        /// A broker that says nothing for twice this long is given up.
        #[serde(default = "keep_alive")]
        keep_alive: Period,
    }
}

struct Subscription {
    broker: Broker,
    client_id: String,
    filters: Vec<String>,
    expiry: u32,
    /// Whether a session has been lost, and its gap is not yet recorded. The next connection would not show it.
    has_lost_session: AtomicBool,
}

/// A commit in progress, which gives the number of messages that it has stored.
type Storing<'a> = Option<Pin<Box<dyn Future<Output = usize> + Send + 'a>>>;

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
        check_no_placeholder("client_id", self.client_id.as_deref().unwrap_or_default())?;
        if self.session_expiry.is_some() && self.version == Version::V3 {
            return Err(SettingsError::new("only version 5 has this").under("session_expiry"));
        }
        self.broker().map(drop)
    }

    /// The session that it keeps. `name` is the node's and the listener's.
    pub fn client_id(&self, name: &str) -> Option<ClientId> {
        Some(ClientId::new(self.session_name(name), self.server(super::PORTS).ok()?))
    }

    fn session_name(&self, name: &str) -> String {
        self.client_id.clone().unwrap_or_else(|| format!("towline-{name}"))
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
        let subscription = Subscription {
            broker: self.broker()?,
            client_id: self.session_name(name),
            filters: self.topic.clone(),
            expiry: self
                .session_expiry
                .and_then(|expiry| expiry.0.as_secs().try_into().ok())
                .unwrap_or(u32::MAX),
            has_lost_session: AtomicBool::new(false),
        };
        Ok(subscribe(subscription, Target::one_of(&self.map, &self.transport)?, intake, stop))
    }
}

#[async_trait]
impl Subscriber for Subscription {
    type Session = Session;

    fn addresses(&self) -> Vec<String> {
        self.broker.server.addresses(&self.filters.join(" "))
    }

    async fn subscribe(&self, address: usize, keeper: &Keeper) -> Result<Session, Failure> {
        let mut stored = Vec::new();
        for address in 0..self.broker.server.endpoints.len() {
            stored.push(keeper.position(&self.key(address)).await);
        }
        let lasting = Lasting { window: MAX_WAITING, expiry: self.expiry };
        let connection =
            self.broker.connect(address, &self.client_id, Some(lasting), &mut Stages::default()).await?;
        self.report_expiry(connection.welcome.session_expiry, keeper);
        let mut record = Record::default();
        if connection.welcome.has_session {
            // A cluster has one session behind all of its addresses, so a filter from any of them may be there.
            for (index, bytes) in stored.iter().enumerate() {
                let other: Record =
                    bytes.as_ref().and_then(|bytes| postcard::from_bytes(bytes).ok()).unwrap_or_default();
                record.filters.extend(other.filters);
                if index == address {
                    record.caught_up = other.caught_up;
                }
            }
            record.filters.sort();
            record.filters.dedup();
        } else if stored.iter().any(Option::is_some) {
            self.has_lost_session.store(true, Ordering::Relaxed);
        }
        let mut session = Session::new(connection, self.key(address), record, &self.filters)?;
        // The broker should keep messages for us even if our disk is failing.
        session.connection.flush().await?;
        let position = session.position();
        if self.has_lost_session.load(Ordering::Relaxed) {
            let detail = format!(
                "the broker no longer had the session {}; whatever was published while the node was away is lost",
                self.client_id
            );
            keeper.record_gap(None, &detail, Some(position)).await?;
            self.has_lost_session.store(false, Ordering::Relaxed);
        } else if stored[address].as_ref() != Some(&position.1) {
            keeper.save_position(position).await?;
        }
        // A resumed session's backlog can come before the answers.
        while session.answers_due > 0 && session.has_room() {
            session.hear().await?;
        }
        Ok(session)
    }

    async fn take(
        &self,
        mut session: Session,
        keeper: &Keeper,
        stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let mut storing = None;
        let ended = read(&mut session, &mut storing, keeper, stop).await;
        _ = timeout(STOP_LIMIT / 2, finish(&mut session, storing, keeper)).await;
        let unrepeatable = session.take_unrepeatable();
        let mut rest = &unrepeatable[..];
        let store_rest = async {
            while !rest.is_empty() {
                rest = &rest[keeper.keep(rest, |_| None).await..];
            }
        };
        // It does not unsubscribe, so the broker keeps what comes meanwhile.
        let close = async {
            if ended.is_ok() {
                session.connection.close().await;
            }
        };
        _ = timeout(STOP_LIMIT / 2, async { tokio::join!(store_rest, close) }).await;
        if !rest.is_empty() {
            let detail = format!(
                "{} messages of QoS 0 were still waiting for room when the connection ended",
                rest.len()
            );
            keeper.record_gap(Some(rest.len() as u64), &detail, None).await?;
        }
        ended
    }
}

impl Subscription {
    fn key(&self, address: usize) -> String {
        format!("mqtt/{}/{}", self.broker.server.endpoints[address].address, self.client_id)
    }

    fn report_expiry(&self, granted: Option<u32>, keeper: &Keeper) {
        let trouble = granted.filter(|granted| *granted < self.expiry).map(|granted| {
            let granted = Period::seconds(granted.into());
            format!(
                "the broker keeps the session for only {granted}, so a longer outage would lose messages \
                 (raise its limit, or accept it with `session_expiry: {granted}`)"
            )
        });
        if keeper.report(Concern::Terms, trouble.clone())
            && let Some(trouble) = trouble
        {
            tracing::warn!("{trouble}");
        }
    }
}

/// Reads and stores at once, until the link fails or `stop` changes.
async fn read<'a>(
    session: &mut Session,
    storing: &mut Storing<'a>,
    keeper: &'a Keeper,
    mut stop: watch::Receiver<()>,
) -> Result<(), Failure> {
    let keep_alive = session.connection.keep_alive;
    let mut heard_at = Instant::now();
    let mut has_dropped = false;
    let mut pings = interval(keep_alive / 2);
    let mut gaps = interval(GAP_INTERVAL);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    gaps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        if storing.is_none() {
            let batch = session.next_batch();
            if !batch.is_empty() {
                *storing = Some(Box::pin(async move { keeper.keep(&batch, |_| None).await }));
            } else if has_dropped && session.has_stalled {
                // Later versions of Mosquitto also drop packets for a slow reader. It counts those as sent until the next connection.
                session.connection.flush().await?;
                return Err(Failure::new(
                    FailureKind::NotNow,
                    "the broker left messages out; connecting again for any that it has kept",
                ));
            } else if let Some(position) = session.catch_up() {
                // Without this, some retained messages would only come again.
                _ = keeper.save_position(position).await;
            }
        }
        let stored =
            async { if let Some(storing) = storing { storing.await } else { std::future::pending().await } };
        let has_gap = session.dropped > 0;
        tokio::select! {
            _ = stop.changed() => return Ok(()),
            count = stored => {
                session.acknowledge(count);
                *storing = None;
                heard_at = Instant::now();
            }
            heard = session.hear() => heard_at = heard.map(|()| Instant::now())?,
            _ = gaps.tick(), if has_gap => {
                has_dropped = true;
                record_dropped(session, keeper).await;
            }
            _ = pings.tick() => {
                if session.has_room() && heard_at.elapsed() > 2 * keep_alive {
                    return Err(Failure::execution_timeout(2 * keep_alive).hint("the broker is hung, or the network is cut"));
                }
                session.ping();
            }
        }
    }
}

/// Completes what was in progress when reading ended.
async fn finish(session: &mut Session, storing: Storing<'_>, keeper: &Keeper) {
    record_dropped(session, keeper).await;
    if let Some(storing) = storing {
        session.acknowledge(storing.await);
    }
}

/// If the disk fails, the count stays for the next attempt.
async fn record_dropped(session: &mut Session, keeper: &Keeper) {
    let count = session.dropped;
    let detail = format!(
        "the broker skipped {count} packet ids, which is how Mosquitto shows messages that it has dropped; see its `max_queued_messages`"
    );
    if count > 0 && keeper.record_gap(Some(count), &detail, None).await.is_ok() {
        session.dropped = 0;
    }
}
