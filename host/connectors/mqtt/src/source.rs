//! The `mqtt` listener: a persistent session, which the broker keeps while the node is away.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::timeout;
use towline_connector::pattern::check_no_placeholder;
use towline_connector::{
    ClientId, Concern, Failure, Gap, ListenerContext, Source, SourceContext, SourceSettings, Subscription,
    Target, Trace, async_trait,
};
use towline_net::server_settings;
use towline_settings::{Period, SettingsError};

use crate::connection::{Broker, default_keep_alive, random_client_id};
use crate::packets::{Persistence, Version};
use crate::session::{MAX_WAITING, Session, StoredSession};
use crate::subscription::MqttSubscription;
use crate::usual_ports;

/// How long `validate` waits for the broker to hang up.
const CLOSE_LIMIT: Duration = Duration::from_secs(1);

server_settings! {
    /// Subscribes to topics at QoS 1, in a session that the broker keeps while the node is away.
    pub struct MqttListenerSettings {
        /// A topic, or a list. Each can have the wildcards `+` and `#`.
        #[schemars(extend("type" = ["string", "array"]))]
        topic: Vec<String>,
        /// The map or router that their events are for. It can read metadata such as `mqtt.topic` and `mqtt.levels`.
        map: Option<String>,
        /// In place of `map`, the transport that takes them as ready payloads.
        transport: Option<String>,
        /// Connects through a WebSocket at this path, such as `/mqtt`. The usual port is then 80, or 443 with `tls`.
        websocket: Option<String>,
        #[serde(default)]
        version: Version,
        /// The session's name at the broker. Without this, `towline-NODE-LISTENER`.
        client_id: Option<String>,
        /// With version 5, how long the broker is to keep the session while the node is away. Without this, for ever.
        session_expiry: Option<Period>,
        /// A broker that says nothing for twice this long is given up.
        #[serde(default = "default_keep_alive")]
        keep_alive: Period,
    }
}

struct MqttSource {
    broker: Broker,
    target: Target,
    client_id: String,
    filters: Vec<String>,
    expiry_seconds: u32,
    /// True if a session has been lost, and its gap is not yet recorded. The next connection would not show it.
    has_lost_session: AtomicBool,
}

impl SourceSettings for MqttListenerSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        let target = Target::one_of(self.map.as_deref(), self.transport.as_deref())?;
        if self.topic.is_empty() || !self.topic.iter().all(|filter| rumqttc::valid_filter(filter)) {
            let error =
                SettingsError::new("`+` stands for one whole level, and `#` for all those at the end");
            return Err(error.under("topic"));
        }
        check_no_placeholder("client_id", self.client_id.as_deref().unwrap_or_default())?;
        if self.session_expiry.is_some() && self.version == Version::V3 {
            return Err(SettingsError::new("only version 5 has this").under("session_expiry"));
        }
        let expiry_seconds = self.session_expiry.and_then(|expiry| expiry.0.as_secs().try_into().ok());
        let websocket = self.websocket.as_deref();
        Ok(Box::new(MqttSource {
            broker: Broker::new(
                self.server(usual_ports(websocket))?,
                websocket,
                self.version,
                self.keep_alive,
            )?,
            target,
            client_id: self.client_id.unwrap_or_else(|| format!("towline-{}-{}", context.node, context.name)),
            filters: self.topic,
            expiry_seconds: expiry_seconds.unwrap_or(u32::MAX),
            has_lost_session: AtomicBool::new(false),
        }))
    }
}

#[async_trait]
impl Source for MqttSource {
    fn addresses(&self) -> Vec<String> {
        self.broker.server.addresses(&self.filters.join(" "))
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    fn client_id(&self) -> Option<ClientId> {
        Some(self.broker.server.client_id(self.client_id.clone()))
    }

    async fn open(&self, address: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let mut positions = Vec::new();
        for address in 0..self.broker.server.endpoints.len() {
            positions.push(context.position(&self.position_key(address)).await);
        }
        let persistence = Some(Persistence { window: MAX_WAITING, expiry: self.expiry_seconds });
        let connection =
            self.broker.connect(address, &self.client_id, persistence, &mut Trace::default()).await?;
        self.report_expiry(connection.terms.session_expiry, context);
        let mut stored = StoredSession::default();
        if connection.terms.has_session {
            stored = resumed_session(&positions, address);
        } else if positions.iter().any(Option::is_some) {
            self.has_lost_session.store(true, Ordering::Relaxed);
        }
        let mut session = Session::new(connection, self.position_key(address), stored, &self.filters)?;
        // The broker should keep messages for us even if our disk is failing.
        session.connection.flush().await?;
        let position = session.position();
        if self.has_lost_session.load(Ordering::Relaxed) {
            let detail = format!(
                "the broker no longer had the session {}; whatever was published while the node was away is lost",
                self.client_id
            );
            context.record_gap(Gap { messages: None, detail: &detail, position: Some(position) }).await?;
            self.has_lost_session.store(false, Ordering::Relaxed);
        } else if positions[address].as_ref() != Some(&position.value) {
            context.save_position(position).await?;
        }
        session.confirm_filters().await?;
        Ok(Box::new(MqttSubscription::new(session, context.clone())))
    }

    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure> {
        // The listener's own client id would cut its connection, so this is a clean session under another.
        let mut connection = self.broker.connect(address, &random_client_id(), None, trace).await?;
        trace.begin("source");
        // Another subscriber gets only copies, but one to `$share/…` or a vendor's like of it would take messages.
        let filters = Vec::from_iter(self.filters.iter().filter(|filter| !filter.starts_with('$')).cloned());
        if filters.is_empty() {
            trace.pass("a filter that starts with `$` is not tried, since that could take a message");
        } else {
            let mut session = Session::new(connection, String::new(), StoredSession::default(), &filters)?;
            session.confirm_filters().await?;
            trace.pass(format!("a session of another name is granted {} at QoS 1", filters.join(" ")));
            connection = session.connection;
        }
        _ = timeout(CLOSE_LIMIT, connection.close()).await;
        Ok(())
    }
}

impl MqttSource {
    fn position_key(&self, address: usize) -> String {
        format!("mqtt/{}/{}", self.broker.server.endpoints[address].address, self.client_id)
    }

    fn report_expiry(&self, granted: Option<u32>, context: &SourceContext) {
        let problem = granted.filter(|granted| *granted < self.expiry_seconds).map(|granted| {
            let granted = Period::seconds(granted.into());
            format!(
                "the broker keeps the session for only {granted}, so a longer outage would lose messages \
                 (raise its limit, or accept it with `session_expiry: {granted}`)"
            )
        });
        if context.set_problem(Concern::Terms, problem.as_deref())
            && let Some(problem) = problem
        {
            tracing::warn!("{problem}");
        }
    }
}

/// What is known of the session at `address`, from the positions of all addresses. A cluster has one session behind all of
/// its addresses, so a filter from any of them may be there.
fn resumed_session(positions: &[Option<Vec<u8>>], address: usize) -> StoredSession {
    let mut session = StoredSession::default();
    for (index, bytes) in positions.iter().enumerate() {
        let stored: StoredSession =
            bytes.as_ref().and_then(|bytes| postcard::from_bytes(bytes).ok()).unwrap_or_default();
        session.filters.extend(stored.filters);
        if index == address {
            session.caught_up = stored.caught_up;
        }
    }
    session.filters.sort();
    session.filters.dedup();
    session
}
