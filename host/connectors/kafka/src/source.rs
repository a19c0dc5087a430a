//! The `kafka` listener: one member of a consumer group, which reads its partitions while it watches the cluster.

use std::time::Duration;

use indexmap::IndexMap;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use towline_connector::{
    Failure, FailureKind, Gap, ListenerContext, Source, SourceContext, SourceSettings, Start, Subscription,
    Target, Trace, async_trait,
};
use towline_net::http::client::OAuth2Settings;
use towline_net::server_settings;
use towline_settings::{Period, SettingsError};

use crate::cluster::{Access, Cluster, Mechanism, check_topic};
use crate::errors::library_failure;
use crate::member::{Group, Member};
use crate::monitor::Monitor;
use crate::offsets::{NextOffset, Offsets, is_same_topic};
use crate::subscription::{KafkaSubscription, stored_offsets};
use crate::{PORTS, properties};

/// How long `validate` waits for the group's coordinator.
const COORDINATOR_LIMIT: Duration = Duration::from_secs(3);

const CONSUMER_OPTIONS: [(&str, &str); 7] = [
    ("check.crcs", "true"),
    // The listener commits its offsets itself, and must hear of one that a partition no longer has.
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "10"),
    ("isolation.level", "read_committed"),
];

server_settings! {
    /// Takes the records of a Kafka topic, as one member of a consumer group. Several nodes can share one.
    pub struct KafkaListenerSettings {
        /// The topic, which must exist.
        topic: String,
        /// The consumer group. Nodes of one group split the topic's partitions.
        group: String,
        /// The map or router that their events are for.
        map: Option<String>,
        /// In place of `map`, the transport that takes them as ready payloads.
        transport: Option<String>,
        /// Where a new group starts. A partition that is added later is always read from its beginning.
        #[serde(default)]
        start: Start,
        /// How long the group waits for a node that has gone silent, before others take its partitions.
        #[serde(default = "default_session_timeout")]
        session_timeout: Period,
        #[serde(default)]
        mechanism: Mechanism,
        /// In place of `user`, logs in with tokens from an OAuth2 server (SASL OAUTHBEARER).
        oauth2: Option<OAuth2Settings>,
        /// What is sent with each token, such as Confluent Cloud's `logicalCluster` and `identityPoolId`.
        #[serde(default)]
        sasl_extensions: IndexMap<String, String>,
        /// Properties of librdkafka, such as `client.id` or `fetch.max.bytes`. Those that could break a promise are refused.
        #[serde(default)]
        properties: IndexMap<String, String>,
    }
}

fn default_session_timeout() -> Period {
    Period::seconds(20)
}

struct KafkaSource {
    settings: KafkaListenerSettings,
    cluster: Cluster,
    target: Target,
    position_key: String,
}

impl SourceSettings for KafkaListenerSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        let target = Target::one_of(self.map.as_deref(), self.transport.as_deref())?;
        check_topic(&self.topic)?;
        if self.group.is_empty() {
            return Err(SettingsError::new("this cannot be empty").under("group"));
        }
        let access = Access {
            server: self.server(PORTS)?,
            tls: self.tls.as_ref(),
            mechanism: self.mechanism,
            oauth2: self.oauth2.as_ref(),
            sasl_extensions: &self.sasl_extensions,
            password_in_clear: self.password_in_clear,
        };
        let mut cluster = Cluster::new(access, &CONSUMER_OPTIONS)?;
        properties::apply(&self.properties, properties::FOR_CONSUMERS, &mut cluster.config)?;
        let session_ms = self.session_timeout.0.as_millis();
        cluster
            .config
            .set("group.id", &self.group)
            .set("session.timeout.ms", session_ms.to_string())
            .set("heartbeat.interval.ms", (session_ms / 6).to_string());
        let position_key = format!("kafka/{}/{}/{}", context.name, self.topic, self.group);
        Ok(Box::new(KafkaSource { settings: self, cluster, target, position_key }))
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn addresses(&self) -> Vec<String> {
        self.cluster.server.addresses(&self.settings.topic)
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    async fn open(&self, address: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let member = self.connect(address, &mut Trace::default()).await?;
        let topic_id = member.unless_fatal(self.fix_start(&member, context)).await??;
        member.consumer.subscribe(&[&self.settings.topic]).map_err(library_failure)?;
        let monitor = Monitor {
            member,
            context: context.clone(),
            address: self.addresses().join(", "),
            topic_id,
            id_confirmed: watch::Sender::new(Instant::now()),
            session_timeout: self.settings.session_timeout.0,
            problems: Default::default(),
        };
        Ok(Box::new(KafkaSubscription::start(monitor, &self.position_key)))
    }

    /// The consumer never subscribes, so it joins no group and causes no rebalance.
    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure> {
        let member = self.connect(address, trace).await?;
        let partitions = member.unless_fatal(member.partitions()).await?;
        trace.pass(self.cluster.logged_in());
        trace.begin("source");
        let partitions = partitions?;
        // Reading the group's offsets shows that the user may use it. A new cluster can be slow to choose its coordinator.
        if let Ok(Err(failure)) = timeout(COORDINATOR_LIMIT, member.committed(&partitions)).await
            && failure.kind == FailureKind::Misconfigured
        {
            return Err(failure);
        }
        trace.pass(format!("{} exists; partitions: {}", self.settings.topic, partitions.len()));
        Ok(())
    }
}

impl KafkaSource {
    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Member, Failure> {
        let consumer = self.cluster.connect(address, Group::default(), trace).await?;
        Ok(Member { consumer, topic: self.settings.topic.clone() })
    }

    /// Makes sure that the node has offsets stored for the topic as it is now, and gives the topic's id.
    async fn fix_start(&self, member: &Member, context: &SourceContext) -> Result<u128, Failure> {
        let key = &self.position_key;
        let mut partitions = member.partitions().await?;
        let topic_id = member.topic_id().await?;
        let mut offsets = Offsets { topic_id, ..Offsets::default() };
        match stored_offsets(context, key).await {
            Some(stored) if stored.topic_id == topic_id => {}
            Some(stored) if is_same_topic(stored.topic_id, topic_id) => {
                context.save_position(Offsets { topic_id, ..stored }.position(key)).await?;
            }
            Some(_) => {
                offsets
                    .partitions
                    .extend(partitions.iter().map(|partition| (*partition, NextOffset::first(0))));
                let detail = format!(
                    "topic {} was deleted and made again; whatever was unread in the old one is lost",
                    self.settings.topic
                );
                context
                    .record_gap(Gap {
                        messages: None,
                        detail: &detail,
                        position: Some(offsets.position(key)),
                    })
                    .await?;
            }
            None => {
                let committed = member.committed(&partitions).await?;
                // Once a group has begun, a partition that it has no offset for may hold records from since then.
                let starts_at_end = self.settings.start == Start::Latest && committed.is_empty();
                let side = if starts_at_end { Offset::End } else { Offset::Beginning };
                partitions.retain(|partition| !committed.contains_key(partition));
                for (partition, offset) in member.bounds(&partitions, side).await? {
                    offsets.partitions.insert(partition, NextOffset::first(offset));
                }
                context.save_position(offsets.position(key)).await?;
            }
        }
        Ok(topic_id)
    }
}
