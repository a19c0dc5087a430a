//! The `kafka` transport. The library resends within a link's life, which idempotence makes harmless.

use std::pin::pin;

use indexmap::IndexMap;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, PurgeConfig, ThreadedProducer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;
use towline_connector::pattern::{Pattern, Place, is_placeholder_header};
use towline_connector::{
    Batch, Capabilities, Confirmation, Content, Destination, DestinationSettings, Failure, FailureKind, Link,
    Message, Probe, Trace, TransportInfo, Unfit, async_trait,
};
use towline_net::http::client::OAuth2Settings;
use towline_net::server_settings;
use towline_settings::SettingsError;

use crate::client::Client;
use crate::cluster::{Access, Cluster, Mechanism, check_topic};
use crate::errors::{FatalError, library_failure};
use crate::{PORTS, properties, replicas};

/// The header that has a message's id, by which a consumer can tell a duplicate.
const ID_HEADER: &str = "towline-id";

const PRODUCER_OPTIONS: [(&str, &str); 9] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    // Java's choice of partition for a key. Messages without one all go to one partition, and so keep their order.
    ("partitioner", "murmur2"),
    ("linger.ms", "1"),
    // A broker's limit applies to a whole record batch, so a large one would have good messages refused.
    ("batch.size", "65536"),
    // Time limits are the node's, and size limits are the broker's.
    ("message.timeout.ms", "0"),
    ("message.max.bytes", "1000000000"),
    ("queue.buffering.max.messages", "0"),
    ("topic.metadata.propagation.max.ms", "0"),
];

server_settings! {
    /// Produces to a Kafka topic, idempotently and with `acks=all`.
    pub struct KafkaSettings {
        /// The topic, which must exist.
        topic: String,
        /// Each record's key, which picks its partition. It can have placeholders. Without one, all go to one partition.
        key: Option<String>,
        /// Each record's headers, by name. Their values can have placeholders.
        #[serde(default)]
        headers: IndexMap<String, String>,
        #[serde(default)]
        mechanism: Mechanism,
        /// In place of `user`, logs in with tokens from an OAuth2 server (SASL OAUTHBEARER).
        oauth2: Option<OAuth2Settings>,
        /// What is sent with each token, such as Confluent Cloud's `logicalCluster` and `identityPoolId`.
        #[serde(default)]
        sasl_extensions: IndexMap<String, String>,
        /// Properties of librdkafka, such as `client.id` or `linger.ms`. Those that could break a promise are refused.
        #[serde(default)]
        properties: IndexMap<String, String>,
        #[serde(default)]
        compression: Compression,
    }
}

/// How batches of records are compressed.
#[derive(Debug, Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// Each link has a copy of this.
#[derive(Clone)]
struct KafkaDestination {
    cluster: Cluster,
    topic: String,
    key: Option<Pattern>,
    headers: Vec<(String, Pattern)>,
    max_in_flight: usize,
    capabilities: Capabilities,
}

struct KafkaLink {
    destination: KafkaDestination,
    producer: Client<ThreadedProducer<DeliveryReports>>,
    partitions: usize,
}

/// What the library's thread has heard from the cluster.
#[derive(Default)]
struct DeliveryReports {
    fatal_error: FatalError,
    /// Each record's index in its batch, and any error.
    answers: Mutex<Vec<(usize, Option<KafkaError>)>>,
    answered: Notify,
}

impl ClientContext for DeliveryReports {
    fn error(&self, error: KafkaError, reason: &str) {
        self.fatal_error.note(&error, reason);
    }
}

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, index: usize) {
        self.answers.lock().push((index, result.as_ref().err().map(|(error, _)| error.clone())));
        self.answered.notify_one();
    }
}

impl DestinationSettings for KafkaSettings {
    fn build(self, transport: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        check_topic(&self.topic)?;
        let access = Access {
            server: self.server(PORTS)?,
            tls: self.tls.as_ref(),
            mechanism: self.mechanism,
            oauth2: self.oauth2.as_ref(),
            sasl_extensions: &self.sasl_extensions,
            password_in_clear: self.password_in_clear,
        };
        let mut cluster = Cluster::new(access, &PRODUCER_OPTIONS)?;
        properties::apply(&self.properties, properties::FOR_PRODUCERS, &mut cluster.config)?;
        // librdkafka has the same names for these.
        cluster.config.set("compression.type", json!(self.compression).as_str().unwrap_or_default());
        let pattern =
            |text: &str, key: &str| Pattern::new(text, Place::Field).map_err(|error| error.under(key));
        let key = self.key.as_deref().map(|key| pattern(key, "key")).transpose()?;
        let mut headers = Vec::new();
        for (name, value) in self.headers {
            let value = pattern(&value, &name).map_err(|error| error.under("headers"))?;
            headers.push((name, value));
        }
        // What is in flight behind a refused message would pass it.
        let max_in_flight = if transport.is_strictly_ordered { 1 } else { usize::MAX };
        let capabilities = Capabilities { fails_in_parts: true, leaves_holes: true, ..Capabilities::PLAIN };
        let mut destination =
            KafkaDestination { cluster, topic: self.topic, key, headers, max_in_flight, capabilities };
        destination.capabilities.placeholders =
            destination.patterns().flat_map(Pattern::placeholders).map(Into::into).collect();
        Ok(Box::new(destination))
    }
}

impl KafkaDestination {
    fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.key.iter().chain(self.headers.iter().map(|(_, value)| value))
    }
}

#[async_trait]
impl Destination for KafkaDestination {
    fn addresses(&self) -> Vec<String> {
        self.cluster.server.addresses(&self.topic)
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn takes_header(&self, _: &str) -> bool {
        true
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), Unfit> {
        self.patterns().try_for_each(|pattern| pattern.fill(headers).map(drop))
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        let producer: Client<ThreadedProducer<DeliveryReports>> =
            self.cluster.connect(address, DeliveryReports::default(), trace).await?;
        let partitions = tokio::select! {
            partitions = producer.partitions(&self.topic) => partitions,
            failure = producer.context().fatal_error.wait() => return Err(failure.before_sending()),
        };
        trace.pass(self.cluster.logged_in());
        trace.begin("destination");
        Ok(Box::new(KafkaLink { destination: self.clone(), partitions: partitions?, producer }))
    }
}

impl KafkaLink {
    fn produce(&self, message: &Message, index: usize) -> Result<(), Failure> {
        let values = message.attributes().headers;
        let add = |headers: OwnedHeaders, key: &str, value: &str| {
            headers.insert(Header { key, value: Some(value) })
        };
        let mut headers = add(OwnedHeaders::new_with_capacity(1), ID_HEADER, &message.id().to_string());
        for (name, pattern) in &self.destination.headers {
            headers = add(headers, name, &pattern.fill(&values)?);
        }
        for (name, value) in values.iter().filter(|(name, _)| !is_placeholder_header(name)) {
            headers = add(headers, name, value);
        }
        let key = self.destination.key.as_ref().map(|key| key.fill(&values)).transpose()?;
        // It is stamped with the time of sending. With its event's, a backlog could be past the topic's retention on arrival.
        let record = BaseRecord::with_opaque_to(&self.destination.topic, index)
            .payload(message.payload())
            .headers(headers);
        self.producer
            .send(BaseRecord { key: key.as_ref(), ..record })
            .map_err(|(error, _)| library_failure(error))
    }
}

#[async_trait]
impl Link for KafkaLink {
    /// After a failure it sends no more, but waits for the answers to what is in flight.
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let reports = self.producer.context();
        let mut unsent = batch.messages().iter().enumerate();
        let mut in_flight = 0;
        let mut failures = Vec::new();
        let mut shortage =
            pin!(replicas::shortage(&self.producer, &self.destination.topic, batch.time_limit));
        loop {
            while failures.is_empty()
                && in_flight < self.destination.max_in_flight
                && let Some((index, message)) = unsent.next()
            {
                match self.produce(message, index) {
                    Ok(()) => in_flight += 1,
                    Err(failure) => failures.push((index, failure)),
                }
            }
            if in_flight == 0 {
                break;
            }
            tokio::select! {
                () = reports.answered.notified() => {}
                failure = reports.fatal_error.wait() => return Err(Failure { kind: FailureKind::InDoubt, ..failure }),
                failure = &mut shortage => return Err(failure),
            }
            for (index, error) in std::mem::take(&mut *reports.answers.lock()) {
                in_flight -= 1;
                match error {
                    Some(error) => failures.push((index, library_failure(error))),
                    None => batch.confirm(index),
                }
            }
        }
        match failures.into_iter().min_by_key(|(index, _)| *index) {
            Some((index, failure)) => Err(failure.at_message(index)),
            None => Ok(Confirmation::new("acknowledged")),
        }
    }

    async fn probe(&mut self, _: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        trace.pass(format!("{} exists; partitions: {}", self.destination.topic, self.partitions));
        Ok(())
    }
}

impl Drop for KafkaLink {
    /// What the node has given up on must not be sent later.
    fn drop(&mut self) {
        self.producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}
