//! A member of a consumer group: what the group assigns to it, and its questions to the cluster.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::watch;
use towline_connector::{Failure, FailureKind};

use crate::client::Client;
use crate::errors::{FatalError, library_failure};
use crate::offsets::{Committed, NextOffset, Offsets};
use crate::topic_id::topic_id;

/// A cluster that takes longer than this over a question is reported.
const ANSWER_LIMIT: Duration = Duration::from_secs(8);

/// What the library's callbacks share with the listener.
#[derive(Default)]
pub(crate) struct Group {
    pub fatal_error: FatalError,
    /// This member's partitions. It is None before the member has joined, and during a rebalance.
    pub assignment: watch::Sender<Option<Vec<i32>>>,
    /// The offsets up to which this member's partitions are stored.
    stored: Mutex<TopicPartitionList>,
}

impl ClientContext for Group {
    fn error(&self, error: KafkaError, reason: &str) {
        self.fatal_error.note(&error, reason);
    }
}

impl ConsumerContext for Group {
    /// Completes a rebalance at once, with nothing to fetch. The listener starts fetching when it has settled the offsets.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let stored = std::mem::take(&mut *self.stored.lock());
        if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            _ = consumer.assign(&TopicPartitionList::new());
            self.assignment
                .send_replace(Some(partitions.elements().iter().map(|each| each.partition()).collect()));
            return;
        }
        // The library waits for this commit before it rejoins or leaves. If it fails, the next owner repeats some records.
        if stored.count() > 0 {
            _ = consumer.commit(&stored, CommitMode::Async);
        }
        _ = consumer.unassign();
        self.assignment.send_replace(None);
    }
}

#[derive(Clone)]
pub(crate) struct Member {
    pub consumer: Client<StreamConsumer<Group>>,
    pub topic: String,
}

impl Member {
    pub fn group(&self) -> &Group {
        self.consumer.context()
    }

    fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<TopicPartitionList, Failure> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition(&self.topic, partition).set_offset(offset).map_err(library_failure)?;
        }
        Ok(list)
    }

    /// Runs `work` before the member has subscribed, and gives up at a fatal error such as a wrong login.
    pub async fn unless_fatal<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        // Errors are handed over only to a consumer that is waiting for messages.
        let poll = async {
            loop {
                _ = self.consumer.recv().await;
            }
        };
        tokio::select! {
            done = work => Ok(done),
            failure = self.group().fatal_error.wait() => Err(failure),
            never = poll => never,
        }
    }

    pub async fn partitions(&self) -> Result<Vec<i32>, Failure> {
        Ok(Vec::from_iter(0..self.consumer.partitions(&self.topic).await? as i32))
    }

    pub async fn topic_id(&self) -> Result<u128, Failure> {
        let topic = self.topic.clone();
        self.consumer.ask(move |consumer| topic_id(consumer.client(), &topic, ANSWER_LIMIT)).await
    }

    /// Has the library learn the cluster's brokers and the topic's partitions anew.
    pub async fn refresh(&self) -> Result<(), Failure> {
        let topic = self.topic.clone();
        self.consumer.ask(move |consumer| consumer.fetch_metadata(Some(&topic), ANSWER_LIMIT).map(drop)).await
    }

    /// The group's offsets, for those of these partitions that have one.
    pub async fn committed(&self, partitions: &[i32]) -> Result<BTreeMap<i32, Committed>, Failure> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let list = self.list(partitions.iter().map(|partition| (*partition, Offset::Invalid)))?;
        let answer =
            self.consumer.ask(move |consumer| consumer.committed_offsets(list, ANSWER_LIMIT)).await?;
        let mut committed = BTreeMap::new();
        for each in answer.elements() {
            each.error().map_err(library_failure)?;
            if let Offset::Offset(offset) = each.offset() {
                // The library panics at metadata that is not UTF-8.
                let metadata = catch_unwind(AssertUnwindSafe(|| each.metadata())).unwrap_or_default();
                committed.insert(each.partition(), Committed::new(offset, metadata));
            }
        }
        Ok(committed)
    }

    /// Asks each partition's leader for its offset at `Beginning` or at `End`.
    pub async fn bounds(&self, partitions: &[i32], side: Offset) -> Result<BTreeMap<i32, i64>, Failure> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let list = self.list(partitions.iter().map(|partition| (*partition, side)))?;
        let answer =
            self.consumer.ask(move |consumer| consumer.offsets_for_times(list, ANSWER_LIMIT)).await?;
        let mut bounds = BTreeMap::new();
        for each in answer.elements() {
            each.error().map_err(library_failure)?;
            let Offset::Offset(offset) = each.offset() else {
                return Err(Failure::new(
                    FailureKind::NotNow,
                    format!("partition {} has no leader", each.partition()),
                ));
            };
            bounds.insert(each.partition(), offset);
        }
        Ok(bounds)
    }

    /// Fetches these partitions from their offsets, and no others. Whatever was fetched ahead is discarded.
    pub fn fetch(&self, partitions: &[i32], offsets: &Offsets) -> Result<(), Failure> {
        let list = self.list(
            each_next(partitions, offsets).map(|(partition, next)| (partition, Offset::Offset(next.offset))),
        )?;
        self.consumer.assign(&list).map_err(library_failure)
    }

    /// The offsets of these partitions, with the metadata that a commit has.
    fn commit_list(&self, partitions: &[i32], offsets: &Offsets) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, next) in each_next(partitions, offsets) {
            let mut element = list.add_partition(&self.topic, partition);
            element.set_offset(Offset::Offset(next.offset))?;
            element.set_metadata(offsets.metadata(next));
        }
        Ok(list)
    }

    /// Notes the offsets to commit when these partitions are taken away.
    pub fn note_stored(&self, partitions: &[i32], offsets: &Offsets) {
        if let Ok(list) = self.commit_list(partitions, offsets) {
            *self.group().stored.lock() = list;
        }
    }

    /// Starts a commit of these partitions' offsets to the group.
    pub fn commit(&self, partitions: &[i32], offsets: &Offsets) {
        if let Some(list) = self.commit_list(partitions, offsets).ok().filter(|list| list.count() > 0) {
            _ = self.consumer.commit(&list, CommitMode::Async);
        }
    }
}

fn each_next(partitions: &[i32], offsets: &Offsets) -> impl Iterator<Item = (i32, NextOffset)> {
    partitions.iter().filter_map(|partition| Some((*partition, *offsets.partitions.get(partition)?)))
}
