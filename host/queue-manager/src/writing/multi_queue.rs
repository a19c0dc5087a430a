//! Messages from a channel or a trigger, gathered for one commit and checked one by one against their queues' room.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use towline_connector::queues::Obstacle;
use towline_connector::{DEAD_LETTER_QUEUE, Envelope};
use towline_pipeline::{Commit, Pipeline, QueueWrite};
use towline_store::{CommitError, Messages, QueueId, Room, Transaction};

use super::PutTarget;
use crate::directory::Directory;

/// Counts the nodes that have passed a message from one channel to the next. Only a message between two channels has it.
const HOPS_HEADER: &str = "towline-hops";
const MAX_HOPS: u32 = 16;

/// Messages for any of the node's queues, to be committed together.
pub struct MultiQueueWrite {
    pipeline: Arc<Pipeline>,
    directory: Arc<Directory>,
    /// The bytes to reserve for the first queue's messages, since there is usually no other queue.
    first_size: usize,
    writes: Vec<(QueueWrite, Room)>,
    /// The queue that was named last, which saves a look-up for most messages.
    last: Option<NamedQueue>,
    /// How many dead letters there are from each origin, and the last one's reason.
    dead_letters: HashMap<String, (u64, String)>,
}

struct NamedQueue {
    name: String,
    target: PutTarget,
    /// Its place in `writes`.
    index: usize,
}

impl MultiQueueWrite {
    /// Starts a write of about `size` bytes.
    pub fn new(pipeline: Arc<Pipeline>, directory: Arc<Directory>, size: usize) -> Self {
        Self {
            pipeline,
            directory,
            first_size: size,
            writes: Vec::new(),
            last: None,
            dead_letters: HashMap::new(),
        }
    }

    /// How many messages it has, dead letters included.
    pub fn messages(&self) -> u64 {
        self.writes.iter().map(|(write, _)| write.messages.len() as u64).sum()
    }

    pub fn dead_letters(&self) -> u64 {
        self.dead_letters.values().map(|(count, _)| count).sum()
    }

    /// Adds a message, if its queue can take it now. The message may be changed to suit that queue.
    pub fn add(&mut self, name: &str, envelope: &mut Envelope) -> Result<(), Obstacle> {
        let known = self.last.take().filter(|last| last.name == name);
        let found = known.map_or_else(|| self.look_up(name), Ok)?;
        let NamedQueue { target, index, .. } = self.last.insert(found);
        count_hop(envelope, target.is_channel)?;
        target.adapt(envelope).map_err(|rejection| Obstacle::Unfit(rejection.error))?;
        let (write, room) = &mut self.writes[*index];
        let queue = write.queue;
        if write.add_within(envelope, *room) { Ok(()) } else { Err(self.no_room(name, queue, envelope)) }
    }

    pub fn add_dead_letter(
        &mut self,
        envelope: Envelope,
        origin: &str,
        reason: &str,
    ) -> Result<(), Obstacle> {
        let index = self.look_up(DEAD_LETTER_QUEUE)?.index;
        let (write, room) = &mut self.writes[index];
        if !write.add_within(&envelope.into_dead_letter(origin, reason), *room) {
            self.pipeline.events().overflowed(write.queue);
            return Err(Obstacle::Unfit(format!("{reason}, and {DEAD_LETTER_QUEUE} is full")));
        }
        let (count, last_reason) = self.dead_letters.entry(origin.into()).or_default();
        *count += 1;
        *last_reason = reason.into();
        Ok(())
    }

    /// Syncs the messages along with `transaction`.
    pub async fn commit(self, transaction: Transaction) -> Result<(), CommitError> {
        let commit = Commit::of(self.writes.into_iter().map(|(write, _)| write));
        self.pipeline.commit_now(commit, transaction).await?;
        for (origin, (count, reason)) in self.dead_letters {
            self.pipeline.events().dead_lettered(&origin, count, &reason);
        }
        Ok(())
    }

    fn look_up(&mut self, name: &str) -> Result<NamedQueue, Obstacle> {
        let target = PutTarget::for_peer(&self.directory, name)?;
        let index =
            self.writes.iter().position(|(write, _)| write.queue == target.queue).unwrap_or_else(|| {
                let store = self.pipeline.store();
                let evicts = target.route.as_ref().is_some_and(|route| route.evicts());
                let room = if evicts { store.capacity(target.queue) } else { store.room(target.queue) };
                let write = target.start_write(Timestamp::now(), std::mem::take(&mut self.first_size));
                self.writes.push((write, room));
                self.writes.len() - 1
            });
        Ok(NamedQueue { name: name.into(), target, index })
    }

    /// Tells a queue that is full from one that is too small for this message.
    fn no_room(&self, name: &str, queue: QueueId, envelope: &Envelope) -> Obstacle {
        let mut alone = Messages::default();
        envelope.add_to(&mut alone);
        if alone.stored_size() > self.pipeline.store().capacity(queue).bytes {
            let size = envelope.payload.len();
            return Obstacle::Unfit(format!(
                "a message of {size} bytes is more than queue {name} can ever hold"
            ));
        }
        self.pipeline.events().overflowed(queue);
        Obstacle::Full(name.into())
    }
}

/// Counts a hop if the message `goes_on` over another channel, and otherwise takes the count off. Without a limit, remote
/// queues in a ring would keep a message for ever.
#[inline]
fn count_hop(envelope: &mut Envelope, goes_on: bool) -> Result<(), Obstacle> {
    let headers = &mut envelope.attributes.headers;
    let earlier = headers.iter().position(|(name, _)| name == HOPS_HEADER).map(|at| headers.remove(at));
    if !goes_on {
        return Ok(());
    }
    let hops: u32 = earlier.and_then(|(_, value)| value.parse().ok()).unwrap_or(0);
    if hops >= MAX_HOPS {
        return Err(Obstacle::Unfit(format!(
            "the message has been passed on {MAX_HOPS} times, so its remote queues probably form a ring"
        )));
    }
    headers.push((HOPS_HEADER.into(), (hops + 1).to_string()));
    Ok(())
}
