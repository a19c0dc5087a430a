//! The `kafka` listener. An offset is marked for commit only after its message's sync.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientContext, Message};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use towline_settings::{Period, SettingsError};

use super::client::{Client, Cluster, Mechanism, Trouble, library_failure};
use crate::server::server_settings;
use crate::stages::Stages;
use crate::subscription::{Keeper, STOP_LIMIT, Subscriber, subscribe};
use crate::{Failure, FailureKind, Intake, Known, Sent, Target};

/// The most messages, and bytes, that share a sync.
const MAX_IN_HAND: (usize, usize) = (2000, 4 << 20);

const CONSUMER: [(&str, &str); 6] = [
    ("check.crcs", "true"),
    ("enable.auto.offset.store", "false"),
    ("auto.commit.interval.ms", "1000"),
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
        #[serde(default)]
        start: Start,
        /// How long the group waits for a node that has gone silent, before others take its partitions.
        #[serde(default = "session_timeout")]
        session_timeout: Period,
        #[serde(default)]
        mechanism: Mechanism,
    }
}

fn session_timeout() -> Period {
    Period::seconds(20)
}

/// Where a group starts in a partition for which it has no offset, or one whose record the broker no longer keeps.
#[derive(Debug, Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Start {
    #[default]
    Earliest,
    Latest,
}

struct Subscription {
    cluster: Cluster,
    topic: String,
}

impl ClientContext for Trouble {
    fn error(&self, error: KafkaError, reason: &str) {
        self.note(&error, reason);
    }
}

impl ConsumerContext for Trouble {}

type Member = Client<StreamConsumer<Trouble>>;

impl KafkaListenerSettings {
    /// Checks the settings, and that what they name is defined.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        known.check_target(&Target::one_of(&self.map, &self.transport)?)?;
        self.subscription().map(drop)
    }

    /// Gives its address, and a task that ends once `stop` has changed.
    pub fn listen(
        &self,
        _name: &str,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> Result<(String, JoinHandle<()>), SettingsError> {
        Ok(subscribe(self.subscription()?, Target::one_of(&self.map, &self.transport)?, intake, stop))
    }

    fn subscription(&self) -> Result<Subscription, SettingsError> {
        super::check_topic(&self.topic)?;
        if self.group.is_empty() {
            return Err(SettingsError::new("this cannot be empty").under("group"));
        }
        let mut cluster = Cluster::new(self.server(super::PORTS)?, self.tls.as_ref(), self.mechanism)?;
        let (config, session) = (&mut cluster.config, self.session_timeout.0.as_millis());
        CONSUMER.iter().for_each(|(key, value)| _ = config.set(*key, *value));
        config
            .set("group.id", &self.group)
            .set("auto.offset.reset", format!("{:?}", self.start).to_lowercase());
        config
            .set("session.timeout.ms", session.to_string())
            .set("heartbeat.interval.ms", (session / 6).to_string());
        Ok(Subscription { cluster, topic: self.topic.clone() })
    }
}

fn open(record: &BorrowedMessage) -> Sent {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    // The library panics at a name that is not UTF-8. No map could ask for that header, so it is left out.
    let readable = |index| catch_unwind(AssertUnwindSafe(|| record.headers()?.try_get(index))).ok()?;
    let headers = (0..record.headers().map_or(0, Headers::count)).filter_map(readable);
    let place = serde_json::json!({
        "topic": record.topic(), "partition": record.partition(), "offset": record.offset(), "key": record.key().map(text),
    });
    Sent {
        body: Bytes::copy_from_slice(record.payload().unwrap_or_default()),
        headers: headers.map(|header| (header.key.into(), text(header.value.unwrap_or_default()))).collect(),
        members: Some(format!("\"kafka\":{place}")),
    }
}

/// Messages that are not yet safe, and the last offset among them in each partition.
#[derive(Default)]
struct InHand {
    messages: Vec<Sent>,
    bytes: usize,
    offsets: HashMap<i32, i64>,
}

impl InHand {
    fn add(&mut self, heard: KafkaResult<BorrowedMessage>) -> Result<(), Failure> {
        match heard {
            Ok(record) => {
                // One with no value only deletes its key.
                self.messages.extend(record.payload().map(|_| open(&record)));
                self.bytes += record.payload_len();
                self.offsets.insert(record.partition(), record.offset());
                Ok(())
            }
            Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown) => {
                Err(library_failure(error))
            }
            Err(error) => match library_failure(error) {
                failure if failure.kind == FailureKind::Misconfigured => Err(failure),
                // The library reconnects, and rejoins the group, by itself.
                failure => {
                    tracing::warn!("Kafka: {failure}");
                    Ok(())
                }
            },
        }
    }

    fn has_room(&self) -> bool {
        self.messages.len() < MAX_IN_HAND.0 && self.bytes < MAX_IN_HAND.1
    }
}

#[async_trait]
impl Subscriber for Subscription {
    type Session = Member;

    fn addresses(&self) -> Vec<String> {
        self.cluster.server.addresses(&self.topic)
    }

    async fn subscribe(&self, address: usize) -> Result<Member, Failure> {
        let config = self.cluster.reach(address, &mut Stages::default()).await?;
        let member: Member = Client::new(config.create_with_context(Trouble::default()))?;
        // Errors are handed over only to a consumer that is waiting for messages.
        let errors = async { while member.recv().await.is_err() {} };
        tokio::select! {
            found = member.partitions(&self.topic, |member, topic, limit| member.fetch_metadata(Some(topic), limit)) => { found?; }
            failure = member.context().arisen() => return Err(failure),
            () = errors => {}
        }
        member.subscribe(&[&self.topic]).map_err(library_failure)?;
        Ok(member)
    }

    async fn take(
        &self,
        member: Member,
        keeper: &Keeper,
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        while !stop.has_changed().unwrap_or(true) {
            let mut in_hand = InHand::default();
            tokio::select! {
                heard = member.recv() => in_hand.add(heard)?,
                failure = member.context().arisen() => return Err(failure),
                _ = stop.changed() => break,
            }
            while in_hand.has_room()
                && let Some(heard) = member.recv().now_or_never()
            {
                in_hand.add(heard)?;
            }
            let InHand { mut messages, offsets, .. } = in_hand;
            let keep_all = async {
                while !messages.is_empty() {
                    let count = keeper.keep(messages.clone()).await;
                    messages.drain(..count);
                }
            };
            let mut stop = stop.clone();
            tokio::select! {
                () = keep_all => {}
                () = async { stop.changed().then(|_| sleep(STOP_LIMIT / 2)).await } => break,
            }
            // This fails for a partition that has gone to another member, which then takes those messages again.
            offsets
                .into_iter()
                .for_each(|(partition, offset)| _ = member.store_offset(&self.topic, partition, offset));
        }
        // Closing commits the offsets and leaves the group.
        _ = timeout(STOP_LIMIT / 2, member.close()).await;
        Ok(())
    }
}
