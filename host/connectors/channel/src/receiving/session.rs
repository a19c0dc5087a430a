//! Receives one sender's batches, and commits each whole or not at all.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use towline_connector::queues::{InboundBatch, NotCommitted, Obstacle, SenderTurn};
use towline_connector::{BatchStamp, Envelope, Gap, excerpt};

use super::receiver::{Agreement, LocalNode, Receiver};
use crate::protocol::batch::{self, MAX_BATCH_BYTES};
use crate::protocol::{Connection, ConnectionError, Control, ProtocolError, SEGMENT_SIZE};

/// While a batch is arriving, its sender is told so this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// A sender can name any number of unknown queues, so its counts of failed attempts start again beyond this many.
const MAX_COUNTED_QUEUES: usize = 1000;

/// The bytes that all batches on their way in may hold together.
static BATCH_MEMORY: Semaphore = Semaphore::const_new(128_000_000);
/// A batch that is one large message takes long to arrive, so such batches have an allowance of their own.
static LARGE_MESSAGE_MEMORY: Semaphore = Semaphore::const_new(208_000_000);

/// One connection of a sender, from its handshake to its end.
pub(super) struct Session<'a> {
    pub receiver: &'a Receiver,
    pub node: &'a LocalNode,
    pub connection: &'a mut Connection,
    pub agreement: Agreement,
    pub turn: Box<dyn SenderTurn>,
}

/// A batch that has arrived whole.
struct ReceivedBatch {
    stamp: Option<BatchStamp>,
    messages: u32,
    content: Vec<u8>,
    _memory: Option<SemaphorePermit<'static>>,
}

/// What happens to a message that its queue does not take.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Retry {
    /// It is the first of its batch, so sending it back uses up one of its retries.
    Counted,
    /// It is sent back free, so that the messages before it can be sent again without it.
    Free,
    /// Its batch has no stamp and cannot be sent again, so it is dead-lettered at once.
    Impossible,
}

impl Session<'_> {
    pub async fn run(mut self) -> Result<(), ConnectionError> {
        let mut stop = self.node.stop.clone();
        let mut superseded = self.turn.superseded();
        loop {
            self.turn.report(self.connection.traffic());
            let received = tokio::select! {
                biased;
                _ = stop.changed() => return Ok(()),
                _ = superseded.changed() => return Ok(()),
                received = self.read_batch() => received?,
            };
            let answer = match received.stamp {
                Some(stamp) if stamp.previous != self.turn.last_stamp().unit => {
                    Control::OutOfStep { batch: stamp.unit.number }
                }
                _ => self.place(&received).await?,
            };
            if received.stamp.is_some() {
                self.connection.send(&answer);
            } else if let Control::NotPlaced { reason, .. } = answer {
                let detail = format!("{}: non-persistent messages are lost: {reason}", self.agreement.origin);
                let gap = Gap { messages: Some(received.messages.into()), detail: &detail, position: None };
                if self.node.intake.record_gap(gap).await.is_err() {
                    tracing::warn!("{detail}");
                }
            }
        }
    }

    async fn read_batch(&mut self) -> Result<ReceivedBatch, ConnectionError> {
        let Control::Batch { stamp, messages, bytes } = self.connection.read_control().await? else {
            return Err(ConnectionError::unexpected("a batch"));
        };
        if !batch::is_allowed(self.agreement.terms, messages, bytes) {
            return Err(ProtocolError::Batch("it is larger than was agreed").into());
        }
        let allowance = if bytes > MAX_BATCH_BYTES { &LARGE_MESSAGE_MEMORY } else { &BATCH_MEMORY };
        let mut reserving = pin!(allowance.acquire_many(bytes as u32));
        let _memory = loop {
            match timeout(PROGRESS_INTERVAL, &mut reserving).await {
                Ok(memory) => break memory.ok(),
                Err(_) if stamp.is_some() => self.connection.send(&Control::Progress),
                Err(_) => {}
            }
        };
        let mut content = Vec::with_capacity(bytes as usize);
        let mut told_at = Instant::now();
        while content.len() < bytes as usize {
            let segment = self.connection.read_segment().await?;
            if segment.len() != SEGMENT_SIZE.min(bytes as usize - content.len()) {
                return Err(
                    ProtocolError::Batch("its segments do not come to the length that it said").into()
                );
            }
            content.extend_from_slice(&segment);
            if stamp.is_some() && told_at.elapsed() >= PROGRESS_INTERVAL {
                told_at = Instant::now();
                self.connection.send(&Control::Progress);
            }
        }
        Ok(ReceivedBatch { stamp, messages, content, _memory })
    }

    /// Commits all of a batch or none of it, and gives the answer.
    async fn place(&mut self, received: &ReceivedBatch) -> Result<Control, ConnectionError> {
        let number = received.stamp.map_or(0, |stamp| stamp.unit.number);
        let mut placement = Placement {
            receiver: self.receiver,
            agreement: &self.agreement,
            batch: self.turn.begin(received.content.len()),
            dead_lettered: 0,
        };
        let mut rest = &received.content[..];
        for index in 0..received.messages {
            let envelope = batch::decode_next(&mut rest, self.agreement.terms)?;
            let retry = match received.stamp {
                None => Retry::Impossible,
                Some(_) if index == 0 => Retry::Counted,
                Some(_) => Retry::Free,
            };
            if let Err(obstacle) = placement.add(envelope, retry) {
                return Ok(Control::NotPlaced { batch: number, fits: index, reason: obstacle.to_string() });
            }
        }
        if !rest.is_empty() {
            return Err(ProtocolError::Batch("it has bytes after its last message").into());
        }
        match placement.batch.commit(received.stamp).await {
            Ok(()) => Ok(Control::Committed { batch: number, dead_lettered: placement.dead_lettered }),
            Err(NotCommitted::Stopping) => Err(ConnectionError::Closed),
            Err(error) => Ok(Control::NotPlaced { batch: number, fits: 0, reason: error.to_string() }),
        }
    }
}

/// The messages of one batch that have been given a queue so far.
struct Placement<'a> {
    receiver: &'a Receiver,
    agreement: &'a Agreement,
    batch: Box<dyn InboundBatch + 'a>,
    dead_lettered: u32,
}

impl Placement<'_> {
    /// Adds a message for its queue or, once it has had its retries, as a dead letter.
    fn add(&mut self, mut envelope: Envelope, retry: Retry) -> Result<(), Obstacle> {
        let target = envelope.attributes.target.take();
        let queue = target.as_deref().unwrap_or(&self.agreement.queue);
        let added = self.receiver.check_permission(queue).and_then(|()| self.batch.add(queue, &mut envelope));
        let Err(obstacle) = added else {
            if retry == Retry::Counted {
                self.batch.failed_attempts().remove(queue);
            }
            return Ok(());
        };
        let limit = self.receiver.retries(queue, &obstacle);
        let queue = excerpt(queue.as_bytes());
        let attempts = self.batch.failed_attempts();
        if attempts.len() >= MAX_COUNTED_QUEUES {
            attempts.clear();
        }
        let tried = attempts.entry(queue.clone()).or_default();
        if retry != Retry::Impossible && limit.0.is_none_or(|limit| *tried < limit) {
            *tried += u64::from(retry == Retry::Counted);
            return Err(obstacle);
        }
        envelope.attributes.target = Some(queue);
        self.batch.add_dead_letter(envelope, &self.agreement.origin, &obstacle.to_string())?;
        self.dead_lettered += 1;
        Ok(())
    }
}
