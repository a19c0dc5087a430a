//! The `kafka` transport. The library resends within a link's life, which idempotence makes harmless.

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, PurgeConfig, ThreadedProducer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use towline_charset::Charset;
use towline_settings::SettingsError;
use towline_store::{Content, Message};

use super::client::{Client, Cluster, Mechanism, Trouble, library_failure};
use crate::pattern::{Pattern, Place, is_placeholder_header};
use crate::receipts::{Receipts, Tally};
use crate::server::server_settings;
use crate::stages::Stages;
use crate::{Destination, Failure, FailureKind, Home, Link, Mark, OnRefused};

/// The header that has a message's id, by which a consumer can tell a duplicate.
const ID_HEADER: &str = "towline-id";

const PRODUCER: [(&str, &str); 9] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    // Java's choice of partition for a key. Messages without one all go to one partition, and so keep their order.
    ("partitioner", "murmur2"),
    ("linger.ms", "1"),
    // A broker's limit applies to a whole record batch, so a large one would have good messages refused.
    ("batch.size", "65536"),
    // Time limits are the engine's, and size limits are the broker's.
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

pub(crate) struct KafkaDestination(Arc<Plan>);

struct Plan {
    cluster: Cluster,
    topic: String,
    key: Option<Pattern>,
    headers: Vec<(String, Pattern)>,
    /// How many records may be unconfirmed at once.
    window: usize,
    receipts: Receipts,
}

struct KafkaLink {
    plan: Arc<Plan>,
    producer: Client<ThreadedProducer<Reports>>,
    partitions: usize,
}

/// What the library's thread has heard.
#[derive(Default)]
struct Reports {
    trouble: Trouble,
    /// Each record's place in its batch, and any error.
    answers: Mutex<Vec<(usize, Option<KafkaError>)>>,
    answered: Notify,
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        self.trouble.note(&error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, index: usize) {
        self.answers.lock().push((index, result.as_ref().err().map(|(error, _)| error.clone())));
        self.answered.notify_one();
    }
}

impl KafkaSettings {
    pub(crate) fn build(&self, home: &Home) -> Result<KafkaDestination, SettingsError> {
        super::check_topic(&self.topic)?;
        let mut cluster = Cluster::new(self.server(super::PORTS)?, self.tls.as_ref(), self.mechanism)?;
        PRODUCER.iter().for_each(|(key, value)| _ = cluster.config.set(*key, *value));
        cluster.config.set("compression.type", format!("{:?}", self.compression).to_lowercase());
        let pattern =
            |text: &str, key: &str| Pattern::new(text, Place::Field).map_err(|error| error.under(key));
        let header = |(name, value): (&String, &String)| Ok((name.clone(), pattern(value, name)?));
        let headers: Result<_, SettingsError> = self.headers.iter().map(header).collect();
        Ok(KafkaDestination(Arc::new(Plan {
            cluster,
            topic: self.topic.clone(),
            key: self.key.as_deref().map(|key| pattern(key, "key")).transpose()?,
            headers: headers.map_err(|error| error.under("headers"))?,
            // What is in flight behind a refused message would pass it.
            window: if home.rules.on_refused == OnRefused::Hold { 1 } else { usize::MAX },
            receipts: Receipts::default(),
        })))
    }
}

impl Plan {
    fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.key.iter().chain(self.headers.iter().map(|(_, value)| value))
    }
}

#[async_trait]
impl Destination for KafkaDestination {
    fn addresses(&self) -> Vec<String> {
        self.0.cluster.server.addresses(&self.0.topic)
    }

    fn check_payload(&self, _: &[u8], _: Charset) -> Result<(), &'static str> {
        Ok(())
    }

    fn placeholders(&self) -> Vec<&str> {
        self.0.patterns().flat_map(Pattern::placeholders).collect()
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), String> {
        self.0.patterns().try_for_each(|pattern| pattern.fill(headers).map(drop))
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let (plan, config) = (self.0.clone(), self.0.cluster.reach(address, stages).await?);
        let producer: Client<ThreadedProducer<Reports>> =
            Client::new(config.create_with_context(Reports::default()))?;
        let described = producer.partitions(&plan.topic, |producer, topic, limit| {
            producer.client().fetch_metadata(Some(topic), limit)
        });
        let partitions = tokio::select! {
            partitions = described => partitions,
            failure = producer.context().trouble.arisen() => return Err(failure.before_sending()),
        };
        stages.pass(plan.cluster.server.logged_in());
        stages.begin("destination");
        Ok(Box::new(KafkaLink { plan, partitions: partitions?, producer }))
    }
}

impl KafkaLink {
    fn produce(&self, message: &Message, index: usize) -> Result<(), Failure> {
        let (plan, values) = (&self.plan, message.attributes().headers);
        let fill = |pattern: &Pattern| {
            pattern.fill(&values).map_err(|problem| Failure::new(FailureKind::Refused, problem))
        };
        let add = |headers: OwnedHeaders, key: &str, value: &str| {
            headers.insert(Header { key, value: Some(value) })
        };
        let mut headers = add(OwnedHeaders::new_with_capacity(1), ID_HEADER, &message.id().to_string());
        for (name, pattern) in &plan.headers {
            headers = add(headers, name, &fill(pattern)?);
        }
        for (name, value) in values.iter().filter(|(name, _)| !is_placeholder_header(name)) {
            headers = add(headers, name, value);
        }
        let key = plan.key.as_ref().map(fill).transpose()?;
        // It is stamped with the time of sending. With its event's, a backlog could be past the topic's retention on arrival.
        let record =
            BaseRecord::with_opaque_to(&plan.topic, index).payload(message.payload()).headers(headers);
        self.producer
            .send(BaseRecord { key: key.as_ref(), ..record })
            .map_err(|(error, _)| library_failure(error))
    }

    /// After a failure, it sends no more but hears out what is in flight.
    async fn exchange(&self, tally: &mut Tally<'_>) -> Result<(), Failure> {
        let (reports, mut sent, mut in_flight) = (self.producer.context(), 0, 0);
        let mut failures: Vec<(usize, Failure)> = Vec::new();
        loop {
            while failures.is_empty() && in_flight < self.plan.window && sent < tally.due.len() {
                match self.produce(tally.due[sent], sent) {
                    Ok(()) => in_flight += 1,
                    Err(failure) => failures.push((sent, failure)),
                }
                sent += 1;
            }
            if in_flight == 0 {
                let first = failures.into_iter().min_by_key(|(index, _)| *index);
                return first.map_or(Ok(()), |(index, failure)| Err(tally.blame(index, failure)));
            }
            tokio::select! {
                () = reports.answered.notified() => {}
                failure = reports.trouble.arisen() => return Err(Failure { kind: FailureKind::InDoubt, ..failure }),
            }
            for (index, error) in std::mem::take(&mut *reports.answers.lock()) {
                in_flight -= 1;
                match error {
                    Some(error) => failures.push((index, library_failure(error))),
                    None => tally.confirm(index),
                }
            }
        }
    }
}

#[async_trait]
impl Link for KafkaLink {
    async fn send(&mut self, messages: &[Message], _: &Mark) -> Result<String, Failure> {
        self.exchange(&mut self.plan.receipts.begin(messages)).await.map(|()| "acknowledged".into())
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        stages.pass(format!("{} exists; partitions: {}", self.plan.topic, self.partitions));
        Ok(())
    }
}

impl Drop for KafkaLink {
    /// What the engine has given up on must not be sent later.
    fn drop(&mut self) {
        self.producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}
