//! The `kafka` listener: joins a group, reads each assignment, and checks that the cluster still answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use towline_settings::{Period, SettingsError};

use super::client::{Client, Cluster, Mechanism, library_failure};
use super::member::{Group, Member};
use super::offsets::{Next, Offsets, is_same_topic};
use super::reader::{Reader, position, serve_group, topic_is_new};
use crate::server::server_settings;
use crate::stages::Stages;
use crate::subscription::{Concern, Keeper, STOP_LIMIT, Start, Subscriber, out_of_time, subscribe};
use crate::{Failure, FailureKind, Intake, Known, Target};

/// How often the cluster is asked for the topic's id, and whether the leaders and the group's coordinator answer.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A rebalance may take the session timeout and this much more, before it is reported.
const REBALANCE_MARGIN: Duration = Duration::from_secs(10);

const CONSUMER: [(&str, &str); 8] = [
    ("check.crcs", "true"),
    // The listener commits its offsets itself, and must hear of one that a partition no longer has.
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "10"),
    ("isolation.level", "read_committed"),
    // This is how soon new partitions are noticed.
    ("topic.metadata.refresh.interval.ms", "10000"),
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
        #[serde(default = "session_timeout")]
        session_timeout: Period,
        #[serde(default)]
        mechanism: Mechanism,
    }
}

fn session_timeout() -> Period {
    Period::seconds(20)
}

struct Subscription {
    cluster: Cluster,
    topic: String,
    start: Start,
    session_timeout: Duration,
    position_key: String,
}

struct Session {
    member: Member,
    topic_id: u128,
}

impl KafkaListenerSettings {
    /// Checks the settings, and that what they name is defined.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        known.check_target(&Target::one_of(&self.map, &self.transport)?)?;
        self.subscription("").map(drop)
    }

    /// Gives its address, and a task that ends once `stop` has changed.
    pub fn listen(
        &self,
        name: &str,
        intake: Arc<dyn Intake>,
        stop: watch::Receiver<()>,
    ) -> Result<(String, JoinHandle<()>), SettingsError> {
        Ok(subscribe(self.subscription(name)?, Target::one_of(&self.map, &self.transport)?, intake, stop))
    }

    fn subscription(&self, name: &str) -> Result<Subscription, SettingsError> {
        super::check_topic(&self.topic)?;
        if self.group.is_empty() {
            return Err(SettingsError::new("this cannot be empty").under("group"));
        }
        let mut cluster = Cluster::new(self.server(super::PORTS)?, self.tls.as_ref(), self.mechanism)?;
        let (config, session) = (&mut cluster.config, self.session_timeout.0.as_millis());
        CONSUMER.iter().for_each(|(key, value)| _ = config.set(*key, *value));
        config
            .set("group.id", &self.group)
            .set("session.timeout.ms", session.to_string())
            .set("heartbeat.interval.ms", (session / 6).to_string());
        Ok(Subscription {
            cluster,
            topic: self.topic.clone(),
            start: self.start,
            session_timeout: self.session_timeout.0,
            position_key: format!("kafka/{name}/{}/{}", self.topic, self.group),
        })
    }
}

#[async_trait]
impl Subscriber for Subscription {
    type Session = Session;

    fn addresses(&self) -> Vec<String> {
        self.cluster.server.addresses(&self.topic)
    }

    async fn subscribe(&self, address: usize, keeper: &Keeper) -> Result<Session, Failure> {
        let config = self.cluster.reach(address, &mut Stages::default()).await?;
        let consumer = Client::new(config.create_with_context(Group::default()))?;
        let member = Member { consumer, topic: self.topic.clone() };
        // Errors are handed over only to a consumer that is waiting for messages.
        let trouble = async {
            loop {
                tokio::select! {
                    _ = member.consumer.recv() => {}
                    failure = member.group().trouble.arisen() => return failure,
                }
            }
        };
        let topic_id = tokio::select! {
            topic_id = self.fix_start(&member, keeper) => topic_id?,
            failure = trouble => return Err(failure),
        };
        member.consumer.subscribe(&[&self.topic]).map_err(library_failure)?;
        Ok(Session { member, topic_id })
    }

    async fn take(
        &self,
        session: Session,
        keeper: &Keeper,
        stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let (confirmed, confirmed_at) = watch::channel(Instant::now());
        let ended = tokio::select! {
            ended = self.read(&session.member, keeper, confirmed_at, stop.clone()) => ended,
            failure = self.watch_cluster(&session, keeper, confirmed) => Err(failure),
            failure = session.member.group().trouble.arisen() => Err(failure),
            () = out_of_time(stop) => Ok(()),
        };
        // Closing commits the offsets and leaves the group.
        _ = timeout(STOP_LIMIT / 2, session.member.consumer.close()).await;
        ended
    }
}

impl Subscription {
    async fn stored_offsets(&self, keeper: &Keeper) -> Option<Offsets> {
        postcard::from_bytes(&keeper.position(&self.position_key).await?).ok()
    }

    /// Makes sure that the node has offsets stored for the topic as it is now, and gives the topic's id.
    async fn fix_start(&self, member: &Member, keeper: &Keeper) -> Result<u128, Failure> {
        let describe = member
            .consumer
            .partitions(&self.topic, |consumer, topic, limit| consumer.fetch_metadata(Some(topic), limit));
        let partitions = Vec::from_iter(0..describe.await? as i32);
        let topic_id = member.topic_id().await?;
        let mut offsets = Offsets { topic_id, ..Offsets::default() };
        match self.stored_offsets(keeper).await {
            Some(stored) if stored.topic_id == topic_id => {}
            Some(stored) if is_same_topic(stored.topic_id, topic_id) => {
                keeper.save_position(position(&self.position_key, &Offsets { topic_id, ..stored })).await?;
            }
            Some(_) => {
                offsets.partitions.extend(partitions.iter().map(|partition| (*partition, Next::first(0))));
                let detail = format!(
                    "topic {} was deleted and made again; whatever was unread in the old one is lost",
                    self.topic
                );
                keeper.record_gap(None, &detail, Some(position(&self.position_key, &offsets))).await?;
            }
            None => {
                let committed = member.committed(&partitions).await?;
                // Once a group has begun, a partition that it has no offset for may hold records from since then.
                let side = if self.start == Start::Latest && committed.is_empty() {
                    Offset::End
                } else {
                    Offset::Beginning
                };
                let fresh = Vec::from_iter(
                    partitions.into_iter().filter(|partition| !committed.contains_key(partition)),
                );
                let starts = member.bounds(&fresh, side).await?;
                offsets
                    .partitions
                    .extend(starts.into_iter().map(|(partition, offset)| (partition, Next::first(offset))));
                keeper.save_position(position(&self.position_key, &offsets)).await?;
            }
        }
        Ok(topic_id)
    }

    /// Reads one assignment after another, until something fails or `stop` changes.
    async fn read(
        &self,
        member: &Member,
        keeper: &Keeper,
        confirmed_at: watch::Receiver<Instant>,
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let mut assignment = member.group().assignment.subscribe();
        loop {
            let partitions = assignment.borrow_and_update().clone().unwrap_or_default();
            let read = async {
                if partitions.is_empty() {
                    return tokio::select! {
                        failure = serve_group(member) => Err(failure),
                        _ = stop.changed() => Ok(()),
                    };
                }
                // A rebalance can cut a commit short, so only the store knows how far the last assignment got.
                let offsets = self.stored_offsets(keeper).await.unwrap_or_default();
                let confirmed_at = confirmed_at.clone();
                let key = &self.position_key;
                Reader { member, keeper, key, offsets, confirmed_at, partitions, fetched: BTreeSet::new() }
                    .run(&mut stop)
                    .await
            };
            tokio::select! {
                biased;
                _ = assignment.changed() => {}
                ended = read => return ended,
            }
        }
    }

    /// Reports a cluster that has gone silent, which the library waits out without a word. It ends if the topic has gone.
    async fn watch_cluster(
        &self,
        session: &Session,
        keeper: &Keeper,
        confirmed: watch::Sender<Instant>,
    ) -> Failure {
        let Session { member, topic_id } = session;
        let troubles = parking_lot::Mutex::new([None, None]);
        let report = |index: usize, failure: Option<Failure>| {
            let mut troubles = troubles.lock();
            troubles[index] = failure.map(|failure| format!("{}: {failure}", self.addresses().join(", ")));
            let trouble = troubles.iter().flatten().next().cloned();
            if keeper.report(Concern::Link, trouble.clone())
                && let Some(trouble) = trouble
            {
                tracing::warn!("cannot take from {trouble}");
            }
        };
        let check_topic = async {
            loop {
                let asked_at = Instant::now();
                match member.topic_id().await {
                    Ok(id) if is_same_topic(id, *topic_id) => {
                        confirmed.send_replace(asked_at);
                        report(0, None);
                    }
                    Ok(_) => return topic_is_new(),
                    Err(failure) if failure.kind == FailureKind::Misconfigured => return failure,
                    Err(failure) => {
                        report(0, Some(failure.hint("the cluster does not answer")));
                        // The broker that was asked may have left the cluster.
                        _ = member.refresh().await;
                    }
                }
                tokio::time::sleep_until(asked_at + CHECK_INTERVAL).await;
            }
        };
        let check_group = async {
            let mut member_at = Instant::now();
            loop {
                sleep(CHECK_INTERVAL).await;
                let partitions = member.group().assignment.borrow().clone();
                let failure = if let Some(partitions) = partitions {
                    let failure = check_brokers(member, &partitions).await.err();
                    member_at = Instant::now();
                    failure
                } else {
                    let is_late = member_at.elapsed() > self.session_timeout + REBALANCE_MARGIN;
                    let failure = Failure::new(FailureKind::NotNow, "the group's rebalance does not end");
                    is_late.then(|| failure.hint("its coordinator or another member is hung"))
                };
                report(1, failure);
            }
        };
        tokio::select! {
            failure = check_topic => failure,
            failure = check_group => failure,
        }
    }
}

async fn check_brokers(member: &Member, partitions: &[i32]) -> Result<(), Failure> {
    let leaders = member.bounds(partitions, Offset::End).await;
    leaders.map_err(|failure| failure.hint("a partition's leader does not answer"))?;
    let coordinator = member.committed(partitions).await;
    coordinator.map(drop).map_err(|failure| failure.hint("the group's coordinator does not answer"))
}
