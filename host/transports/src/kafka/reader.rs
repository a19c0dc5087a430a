//! Reads the partitions of one assignment, and stores each record's offset with it.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::client::library_failure;
use super::member::Member;
use super::offsets::{Next, Offsets, is_same_topic};
use super::record::Batch;
use crate::intake::Position;
use crate::subscription::Keeper;
use crate::{Failure, FailureKind};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// A batch that takes longer than this pauses the partitions, so that the listener can go on answering its group.
const PAUSE_AFTER: Duration = Duration::from_millis(500);
/// Records are stored only if the topic's id was confirmed this recently. The library follows a name to a new topic.
const MAX_ID_AGE: Duration = Duration::from_secs(5);

pub(super) struct Reader<'a> {
    pub member: &'a Member,
    pub keeper: &'a Keeper,
    pub key: &'a str,
    pub offsets: Offsets,
    /// When the last question was asked that confirmed the topic's id.
    pub confirmed_at: watch::Receiver<Instant>,
    pub partitions: Vec<i32>,
    /// The partitions that have given a record since fetching last began.
    pub fetched: BTreeSet<i32>,
}

/// Why fetching must begin again.
enum Interruption {
    /// A partition does not have the offset that was asked for.
    OutOfRange,
    Failed(Failure),
}

impl From<Failure> for Interruption {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub(super) fn position(key: &str, offsets: &Offsets) -> Position {
    (key.into(), postcard::to_stdvec(offsets).unwrap_or_default())
}

pub(super) fn topic_is_new() -> Failure {
    Failure::new(FailureKind::NotNow, "the topic is a new one, and will be read from its start")
}

/// Passes over the errors that the library gets round by itself, as it reconnects and rejoins the group.
fn judge(error: KafkaError) -> Result<(), Interruption> {
    let is_fatal = matches!(error, KafkaError::MessageConsumptionFatal(_));
    let code = error.rdkafka_error_code();
    let failure = library_failure(error);
    match code {
        Some(Code::AutoOffsetReset) => Err(Interruption::OutOfRange),
        // The library would go on behind the records that it cannot read.
        Some(Code::BadMessage | Code::BadCompression | Code::NotImplemented) => Err(failure
            .hint("some records are damaged or unreadable; to skip them, reset the group's offsets")
            .into()),
        Some(Code::InvalidSessionTimeout) => {
            Err(failure.hint("the brokers do not allow this `session_timeout`").into())
        }
        Some(Code::AllBrokersDown) => Err(failure.into()),
        _ if is_fatal || failure.kind == FailureKind::Misconfigured => Err(failure.into()),
        _ => {
            tracing::warn!("Kafka: {failure}");
            Ok(())
        }
    }
}

/// Serves the group while nothing is fetched. It ends only with a failure.
pub(super) async fn serve_group(member: &Member) -> Failure {
    loop {
        if let Err(error) = member.consumer.recv().await
            && let Err(Interruption::Failed(failure)) = judge(error)
        {
            return failure;
        }
    }
}

impl Reader<'_> {
    /// Reads until something fails, or until `stop` changes. The caller drops it at the next rebalance.
    pub async fn run(mut self, stop: &mut watch::Receiver<()>) -> Result<(), Failure> {
        let member = self.member;
        tokio::select! {
            settled = self.take_over() => settled?,
            failure = serve_group(member) => return Err(failure),
        }
        loop {
            match self.read(stop).await {
                Ok(()) => return Ok(()),
                Err(Interruption::Failed(failure)) => return Err(failure),
                Err(Interruption::OutOfRange) => member.fetch(&[], &self.offsets)?,
            }
            tokio::select! {
                moved = self.move_into_range() => moved?,
                failure = serve_group(member) => return Err(failure),
            }
        }
    }

    async fn take_over(&mut self) -> Result<(), Failure> {
        let known: BTreeSet<i32> = self.offsets.partitions.keys().chain(&self.partitions).copied().collect();
        let committed = self.member.committed(&Vec::from_iter(known)).await?;
        let before = self.offsets.clone();
        for partition in &self.partitions {
            self.offsets.take_over(*partition, committed.get(partition).copied());
        }
        if self.offsets != before {
            self.keeper.save_position(position(self.key, &self.offsets)).await?;
        }
        // Other members' partitions get their start too, if the group has none for them.
        let mut due = Vec::new();
        for (partition, next) in &self.offsets.partitions {
            let is_behind = committed.get(partition) != Some(&self.offsets.committed(*next));
            if !committed.contains_key(partition) || (is_behind && self.partitions.contains(partition)) {
                due.push(*partition);
            }
        }
        self.member.commit(&due, &self.offsets);
        self.member.note_stored(&self.partitions, &self.offsets);
        Ok(())
    }

    fn fetch(&mut self) -> Result<(), Failure> {
        self.fetched.clear();
        self.member.fetch(&self.partitions, &self.offsets)
    }

    async fn read(&mut self, stop: &mut watch::Receiver<()>) -> Result<(), Interruption> {
        let member = self.member;
        let mut committed = self.offsets.clone();
        let mut commits = interval(COMMIT_INTERVAL);
        commits.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let assignment = member.group().assignment.subscribe();
        self.fetch()?;
        while !stop.has_changed().unwrap_or(true) {
            let mut batch = Batch::default();
            let mut next = tokio::select! {
                heard = member.consumer.recv() => Some(heard),
                _ = stop.changed() => break,
                _ = commits.tick() => {
                    self.pass_markers();
                    if committed != self.offsets {
                        committed = self.offsets.clone();
                        member.note_stored(&self.partitions, &self.offsets);
                        member.commit(&self.partitions, &self.offsets);
                    }
                    continue;
                }
            };
            while let Some(heard) = next {
                match heard {
                    Ok(record) => {
                        self.fetched.insert(record.partition());
                        batch.add(&record);
                    }
                    Err(error) => judge(error)?,
                }
                next = batch.has_room().then(|| member.consumer.recv().now_or_never()).flatten();
            }
            // The partitions' next owner starts at the offsets that the rebalance has just committed.
            if assignment.has_changed().unwrap_or(true) {
                return std::future::pending().await;
            }
            if self.store_or_pause(&batch).await? {
                self.fetch()?;
            }
        }
        Ok(())
    }

    /// Stores a batch, and says whether it had to pause the partitions meanwhile.
    async fn store_or_pause(&mut self, batch: &Batch) -> Result<bool, Failure> {
        let member = self.member;
        let mut storing = pin!(self.store(batch));
        tokio::select! {
            () = &mut storing => return Ok(false),
            () = sleep(PAUSE_AFTER) => member.fetch(&[], &Offsets::default())?,
        }
        tokio::select! {
            () = storing => Ok(true),
            failure = serve_group(member) => Err(failure),
        }
    }

    async fn store(&mut self, batch: &Batch) {
        _ = self.confirmed_at.wait_for(|at| at.elapsed() < MAX_ID_AGE).await;
        let mut done = 0;
        while done < batch.messages.len() {
            let after = |count: usize| {
                let mut offsets = self.offsets.clone();
                for (partition, offset) in &batch.places[done..done + count] {
                    offsets.advance(*partition, offset + 1);
                }
                offsets
            };
            let count = self
                .keeper
                .keep(&batch.messages[done..], |count| Some(position(self.key, &after(count))))
                .await;
            self.offsets = after(count);
            self.member.note_stored(&self.partitions, &self.offsets);
            done += count;
        }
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
            let Some(Next { offset, epoch }) = self.offsets.partitions.get(&partition).copied() else {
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
            self.offsets.partitions.insert(partition, Next { offset: first, epoch });
            let detail = format!("partition {partition} of {topic}: {what}");
            self.keeper.record_gap(size, &detail, Some(position(self.key, &self.offsets))).await?;
            has_moved = true;
        }
        if !has_moved {
            let detail = format!(
                "a partition of {topic} was cut back and has grown again, so some of its new records may be skipped"
            );
            self.keeper.record_gap(None, &detail, None).await?;
            sleep(COMMIT_INTERVAL).await;
        }
        self.member.note_stored(&self.partitions, &self.offsets);
        self.member.commit(&self.partitions, &self.offsets);
        Ok(())
    }
}
