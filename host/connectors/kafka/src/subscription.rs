//! Reads the partitions that the group assigns, and keeps the offset that each has been stored up to.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Message, Offset};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep, sleep_until};
use towline_connector::{
    Failure, Gap, Position, Received, Record, Revoked, SourceContext, Subscription, async_trait,
};

use crate::errors::{check_consumer_error, topic_is_new};
use crate::member::Member;
use crate::monitor::Monitor;
use crate::offsets::{NextOffset, Offsets, is_same_topic};
use crate::record::Batch;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// A batch that takes longer than this pauses the partitions, so that the listener can go on answering its group.
const PAUSE_AFTER: Duration = Duration::from_millis(500);
/// Records are stored only if the topic's id was confirmed this recently. The library follows a name to a new topic.
const MAX_ID_AGE: Duration = Duration::from_secs(5);

pub(crate) struct KafkaSubscription {
    member: Member,
    /// The task that runs the [`Monitor`].
    monitor: JoinSet<()>,
    context: SourceContext,
    position_key: String,
    /// When the last question was asked that confirmed the topic's id.
    id_confirmed_at: watch::Receiver<Instant>,
    /// The group's assignment. A change that has not been seen means that `partitions` is out of date.
    assignment: watch::Receiver<Option<Vec<i32>>>,
    partitions: Vec<i32>,
    state: State,
    /// How far each partition is stored.
    offsets: Offsets,
    /// The offsets that the group was last told.
    committed: Offsets,
    commits: Interval,
    /// The partitions that have given a record since fetching last began.
    fetched: BTreeSet<i32>,
    /// Each pending record's partition and offset.
    pending: VecDeque<(i32, i64)>,
    pending_since: Instant,
}

/// What is happening to the assigned partitions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// They are newly assigned, and their offsets are not yet settled.
    Assigned,
    /// One of them no longer has the offset that it is to be read from.
    OutOfRange,
    /// Fetching has stopped because the node is slow to store.
    Paused,
    Fetching,
}

pub(crate) async fn stored_offsets(context: &SourceContext, key: &str) -> Option<Offsets> {
    postcard::from_bytes(&context.position(key).await?).ok()
}

/// Serves the group while nothing is fetched. It ends only with a failure.
async fn serve_group(member: &Member) -> Failure {
    loop {
        if let Err(failure) = member.consumer.recv().await.map(drop).or_else(check_consumer_error) {
            return failure;
        }
    }
}

#[async_trait]
impl Subscription for KafkaSubscription {
    async fn receive(&mut self) -> Result<Received, Failure> {
        let member = self.member.clone();
        loop {
            let mut assignment = self.assignment.clone();
            tokio::select! {
                biased;
                failure = member.group().fatal_error.wait() => return Err(failure),
                _ = assignment.changed() => {
                    self.partitions = self.assignment.borrow_and_update().clone().unwrap_or_default();
                    self.state = State::Assigned;
                }
                records = self.read() => match records? {
                    records if records.is_empty() => {}
                    records => return Ok(Received::Records(records)),
                }
            }
        }
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        let mut offsets = self.offsets.clone();
        for (partition, offset) in self.pending.iter().take(count) {
            offsets.advance(*partition, offset + 1);
        }
        Some(offsets.position(&self.position_key))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        for (partition, offset) in self.pending.drain(..count) {
            self.offsets.advance(partition, offset + 1);
        }
        self.member.note_stored(&self.partitions, &self.offsets);
        Ok(())
    }

    /// Once the pending records are slow to be stored, pauses the partitions and serves the group until it rebalances.
    async fn keep_alive(&mut self) -> Result<Revoked, Failure> {
        if self.state == State::Fetching {
            sleep_until(self.pending_since + PAUSE_AFTER).await;
            self.stop_fetching(State::Paused)?;
        }
        let mut assignment = self.assignment.clone();
        // Rebalances happen within the first branch. The second must see one at once, before more records are stored.
        tokio::select! {
            biased;
            failure = serve_group(&self.member) => Err(failure),
            _ = assignment.changed() => Ok(Revoked),
            failure = self.member.group().fatal_error.wait() => Err(failure),
        }
    }

    /// Closing the consumer commits the offsets and leaves the group.
    async fn close(mut self: Box<Self>, _has_failed: bool) {
        self.monitor.shutdown().await;
        self.member.consumer.close().await;
    }
}

impl KafkaSubscription {
    pub fn start(monitor: Monitor, position_key: &str) -> Self {
        let mut commits = interval(COMMIT_INTERVAL);
        commits.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            member: monitor.member.clone(),
            context: monitor.context.clone(),
            position_key: position_key.into(),
            id_confirmed_at: monitor.id_confirmed.subscribe(),
            assignment: monitor.member.group().assignment.subscribe(),
            monitor: JoinSet::from_iter([monitor.run()]),
            partitions: Vec::new(),
            state: State::Assigned,
            offsets: Offsets::default(),
            committed: Offsets::default(),
            commits,
            fetched: BTreeSet::new(),
            pending: VecDeque::new(),
            pending_since: Instant::now(),
        }
    }

    fn stop_fetching(&mut self, state: State) -> Result<(), Failure> {
        self.state = state;
        self.member.fetch(&[], &self.offsets)
    }

    /// Reads a batch, which may have nothing to store. The caller drops the future at a rebalance.
    async fn read(&mut self) -> Result<Vec<Record>, Failure> {
        if self.state != State::Fetching {
            self.start_fetching().await?;
        }
        let batch = self.next_batch().await?;
        // The partitions' next owner starts at the offsets that the rebalance has just committed.
        if self.assignment.has_changed().unwrap_or(true) {
            return Ok(Vec::new());
        }
        self.pending = batch.places.into();
        self.pending_since = Instant::now();
        let mut id_confirmed_at = self.id_confirmed_at.clone();
        // A monitor that has ended confirms nothing, and `keep_alive` then gives its failure.
        let is_same_topic = async { id_confirmed_at.wait_for(|at| at.elapsed() < MAX_ID_AGE).await.is_ok() };
        tokio::select! {
            biased;
            true = is_same_topic => Ok(batch.records),
            revoked = self.keep_alive() => revoked.map(|Revoked| Vec::new()),
        }
    }

    /// Settles where the partitions are read from, and serves the group meanwhile.
    async fn start_fetching(&mut self) -> Result<(), Failure> {
        let member = self.member.clone();
        let settle = async {
            match self.state {
                State::Assigned if self.partitions.is_empty() => std::future::pending().await,
                State::Assigned => self.take_over().await,
                State::OutOfRange => self.move_into_range().await,
                State::Paused | State::Fetching => Ok(()),
            }
        };
        tokio::select! {
            biased;
            settled = settle => settled?,
            failure = serve_group(&member) => return Err(failure),
        }
        self.state = State::Fetching;
        self.fetched.clear();
        self.member.fetch(&self.partitions, &self.offsets)
    }

    /// Waits for a record, and takes those that have come behind it. Meanwhile it commits to the group now and then.
    async fn next_batch(&mut self) -> Result<Batch, Failure> {
        let member = self.member.clone();
        let first = loop {
            tokio::select! {
                first = member.consumer.recv() => break first,
                _ = self.commits.tick() => {
                    self.pass_markers();
                    if self.committed != self.offsets {
                        self.commit(&self.partitions.clone());
                    }
                }
            }
        };
        let mut batch = Batch::default();
        let mut next = Some(first);
        while let Some(result) = next {
            match result {
                Ok(record) => {
                    self.fetched.insert(record.partition());
                    batch.add(&record);
                }
                Err(error) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                    self.stop_fetching(State::OutOfRange)?;
                    return Ok(Batch::default());
                }
                Err(error) => check_consumer_error(error)?,
            }
            next = batch.has_room().then(|| member.consumer.recv().now_or_never()).flatten();
        }
        Ok(batch)
    }

    /// Tells the group how far these partitions are stored.
    fn commit(&mut self, partitions: &[i32]) {
        self.committed = self.offsets.clone();
        self.member.note_stored(&self.partitions, &self.offsets);
        self.member.commit(partitions, &self.offsets);
    }

    async fn take_over(&mut self) -> Result<(), Failure> {
        // A rebalance can cut a commit short, so only the store knows how far the last assignment got.
        self.offsets = stored_offsets(&self.context, &self.position_key).await.unwrap_or_default();
        let known: BTreeSet<i32> = self.offsets.partitions.keys().chain(&self.partitions).copied().collect();
        let committed = self.member.committed(&Vec::from_iter(known)).await?;
        let before = self.offsets.clone();
        for partition in &self.partitions {
            self.offsets.take_over(*partition, committed.get(partition).copied());
        }
        if self.offsets != before {
            self.context.save_position(self.offsets.position(&self.position_key)).await?;
        }
        // Other members' partitions get their start too, if the group has none for them.
        let mut due = Vec::new();
        for (partition, next) in &self.offsets.partitions {
            let is_behind = committed.get(partition) != Some(&self.offsets.committed(*next));
            if !committed.contains_key(partition) || (is_behind && self.partitions.contains(partition)) {
                due.push(*partition);
            }
        }
        self.commit(&due);
        Ok(())
    }

    /// Moves past tombstones and transaction markers, so that their removal by retention is no gap.
    /// Every record that the library has handed over must be stored by now.
    fn pass_markers(&mut self) {
        let Ok(positions) = self.member.consumer.position() else { return };
        for each in positions.elements().iter().filter(|each| self.fetched.contains(&each.partition())) {
            if let Offset::Offset(offset) = each.offset() {
                self.offsets.advance(each.partition(), offset);
            }
        }
    }

    /// Records a gap for each partition that has lost our offset, and moves to its oldest record.
    async fn move_into_range(&mut self) -> Result<(), Failure> {
        let firsts = self.member.bounds(&self.partitions, Offset::Beginning).await?;
        let ends = self.member.bounds(&self.partitions, Offset::End).await?;
        if !is_same_topic(self.member.topic_id().await?, self.offsets.topic_id) {
            return Err(topic_is_new());
        }
        let topic = &self.member.topic;
        let mut has_moved = false;
        for ((partition, first), end) in firsts.into_iter().zip(ends.into_values()) {
            let Some(NextOffset { offset, epoch }) = self.offsets.partitions.get(&partition).copied() else {
                continue;
            };
            let (size, epoch, what) = if offset < first {
                let what = format!("offsets {offset} to {} were removed before they were read", first - 1);
                (Some(first.abs_diff(offset)), epoch, what)
            } else if offset > end {
                let what =
                    format!("it ends at {end}, before our offset {offset}, so it is read again from {first}");
                (None, fastrand::u32(..), what)
            } else {
                continue;
            };
            self.offsets.partitions.insert(partition, NextOffset { offset: first, epoch });
            let detail = format!("partition {partition} of {topic}: {what}");
            let position = Some(self.offsets.position(&self.position_key));
            self.context.record_gap(Gap { messages: size, detail: &detail, position }).await?;
            has_moved = true;
        }
        if !has_moved {
            let detail = format!(
                "a partition of {topic} was cut back and has grown again, so some of its new records may be skipped"
            );
            self.context.record_gap(Gap { messages: None, detail: &detail, position: None }).await?;
            sleep(COMMIT_INTERVAL).await;
        }
        self.commit(&self.partitions.clone());
        Ok(())
    }
}
