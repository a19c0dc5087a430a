//! Gets a batch of messages under syncpoint, and commits only after the node has synced them all.
//!
//! Backing out raises the count of every message in the batch. So after one, the messages that were stored are got again
//! and committed by themselves, and the one that stopped the batch is then tried alone.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use libmqm_sys as mq;
use tokio::time::timeout;
use towline_connector::{
    Accepted, BadRecord, Failure, FailureKind, Position, Received, Rejection, Revoked, SourceContext,
    Subscription, async_trait,
};

use crate::backout::Backout;
use crate::batch::{self, Waiting};
use crate::call::{Answer, Call, GET_OPTIONS, Id, MqMessage, Value};
use crate::client::Client;
use crate::repeats::Repeats;
use crate::{reasons, reply};

const GET_WAIT_MS: i32 = 1000;
/// A call that takes longer than this has hung.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What a listener reads, and how.
pub(crate) struct Input {
    pub handle: i32,
    /// The queue's name, unless it is a subscription's.
    pub queue: Option<Arc<str>>,
    pub backout: Backout,
    pub position_key: String,
    pub max_batch: usize,
    pub answers_requests: bool,
    /// False if its messages are passed on as ready payloads.
    pub is_for_map: bool,
}

/// The open unit of work.
#[derive(Default)]
struct OpenBatch {
    /// The MsgIds of all of its messages.
    ids: Vec<Id>,
    /// The messages that are not yet stored. The pending records are the first of them.
    waiting: VecDeque<Waiting>,
    /// When its first message expires, if it does.
    expires_at: Option<Instant>,
    /// The reply to the first waiting message, once the node has answered.
    reply: Option<Vec<u8>>,
    is_revoked: bool,
}

impl OpenBatch {
    fn done(&self) -> usize {
        self.ids.len() - self.waiting.len()
    }
}

/// A batch's gets, which have the client until they end.
type Gets = Pin<Box<dyn Future<Output = (Client, Result<Answer, Failure>)> + Send>>;

pub(crate) struct WmqSubscription {
    client: Client,
    /// Gets in progress are kept here, so that a stop can wait for them and disconnect. Dropping them would kill the worker.
    gets: Option<Gets>,
    input: Input,
    context: SourceContext,
    repeats: Repeats,
    batch: OpenBatch,
    /// The size of the next batch. It starts at 1, and grows tenfold with each commit.
    size: usize,
    /// True if the next batch ends just before a message that must go alone.
    is_before_trouble: bool,
    /// The fingerprint of the last message that the node rejected.
    rejected: Option<u128>,
}

async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let hung = |_| Failure::new(FailureKind::LinkDown, format!("no answer within {CALL_TIMEOUT:?}"));
    timeout(CALL_TIMEOUT, work).await.map_err(hung)?
}

impl WmqSubscription {
    pub async fn new(client: Client, input: Input, context: &SourceContext) -> Self {
        let repeats = Repeats::resume(&context.position(&input.position_key).await.unwrap_or_default());
        Self {
            client,
            gets: None,
            input,
            context: context.clone(),
            repeats,
            batch: OpenBatch::default(),
            size: 1,
            is_before_trouble: false,
            rejected: None,
        }
    }

    /// Gets up to a batch of messages, waiting a little for the first. Gives None if it had to back them out.
    async fn get_batch(&mut self) -> Result<Option<Vec<MqMessage>>, Failure> {
        let get = |index| {
            let wait_ms = if index == 0 { GET_WAIT_MS } else { 0 };
            Call::Get {
                queue: self.input.handle,
                options: GET_OPTIONS,
                wait_ms,
                correlation_id: None,
                needed: true,
            }
        };
        let calls = (0..self.size).map(get).collect();
        let mut client = std::mem::take(&mut self.client);
        let gets = self.gets.insert(Box::pin(async move {
            let answer = in_time(client.run(calls)).await;
            (client, answer)
        }));
        let answer;
        (self.client, answer) = gets.await;
        self.gets = None;

        let Answer { values, failure } = answer?;
        let messages = Vec::from_iter(values.into_iter().filter_map(Value::into_message));
        let next_size = match failure {
            None | Some(mq::MQRC_NO_MSG_AVAILABLE) => return Ok(Some(messages)),
            // The worker now has room to convert the last.
            Some(mq::MQRC_CONVERTED_MSG_TOO_BIG) => messages.len(),
            Some(reason) if messages.is_empty() => return Err(reasons::failure("MQGET", reason)),
            Some(mq::MQRC_SYNCPOINT_LIMIT_REACHED) => {
                self.input.max_batch = messages.len();
                messages.len()
            }
            // The get that failed may have taken its message, so this must not be committed.
            Some(_) => messages.len(),
        };
        self.back_out(next_size).await?;
        Ok(None)
    }

    fn begin(&mut self, messages: Vec<MqMessage>) {
        let marks = self.repeats.marks(&messages);
        let tenths = messages.first().and_then(|first| u64::try_from(first.descriptor.expiry).ok());
        let expires_at = tenths.map(|tenths| Instant::now() + Duration::from_millis(100 * tenths));
        self.batch = OpenBatch { expires_at, ..OpenBatch::default() };
        for (message, mark) in messages.into_iter().zip(marks) {
            self.batch.ids.push(message.descriptor.message_id);
            if !self.repeats.recognise(mark) {
                let is_answered =
                    self.input.answers_requests && message.descriptor.message_type == mq::MQMT_REQUEST;
                let was_rejected =
                    self.rejected == Some(mark.fingerprint) && message.descriptor.backout_count > 0;
                self.batch.waiting.push_back(Waiting {
                    message,
                    mark,
                    is_answered,
                    was_rejected,
                    is_moved: false,
                });
            }
        }
    }

    /// Backs out. The next batch has the first `count` messages, and the one after them then goes alone.
    async fn back_out(&mut self, count: usize) -> Result<(), Failure> {
        self.batch = OpenBatch::default();
        in_time(self.client.try_back_out()).await?;
        self.repeats.backed_out();
        (self.size, self.is_before_trouble) = (count.max(1), count > 0);
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), Failure> {
        let ids = std::mem::take(&mut self.batch).ids;
        in_time(self.client.commit()).await?;
        let is_before_trouble = std::mem::take(&mut self.is_before_trouble);
        self.size = if is_before_trouble { 1 } else { self.input.max_batch.min(10 * self.size) };
        // Until this is synced, a twin that is got next could pass for one of these.
        if self.repeats.committed(&ids) {
            self.context.save_position(self.position(0)).await?;
        }
        Ok(())
    }

    fn position(&self, count: usize) -> Position {
        let stored = self.batch.waiting.iter().take(count).filter(|each| each.is_done_once_stored());
        Position {
            key: self.input.position_key.clone(),
            value: self.repeats.position(stored.map(|each| &each.mark)),
        }
    }
}

#[async_trait]
impl Subscription for WmqSubscription {
    async fn receive(&mut self) -> Result<Received, Failure> {
        if self.batch.is_revoked {
            self.back_out(self.batch.done()).await?;
        }
        while self.batch.waiting.is_empty() {
            let Some(messages) = self.get_batch().await? else { continue };
            if messages.is_empty() {
                break;
            }
            self.begin(messages);
            if self.batch.waiting.is_empty() {
                self.commit().await?;
            }
        }
        Ok(batch::read(&self.batch.waiting, &self.input))
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        Some(self.position(count))
    }

    fn on_answer(&mut self, answer: Result<Accepted, Rejection>) {
        if self.batch.waiting.front().is_some_and(|first| first.is_answered) {
            self.batch.reply =
                Some(reply::body(answer.as_ref().map_err(|rejection| rejection.error.as_str())));
        }
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        for done in Vec::from_iter(self.batch.waiting.drain(..count)) {
            if done.is_done_once_stored() {
                self.repeats.stored(done.mark);
            } else if let Some(body) = self.batch.reply.take() {
                in_time(reply::put(&mut self.client, &done.message.descriptor, body, &self.context)).await?;
            }
        }
        if self.batch.waiting.is_empty() { self.commit().await } else { Ok(()) }
    }

    /// What is stored must not wait uncommitted, and a message that has expired here must expire at the queue manager.
    fn on_full(&mut self) -> Option<Revoked> {
        self.batch.is_revoked =
            self.batch.done() > 0 || self.batch.expires_at.is_some_and(|time| time <= Instant::now());
        self.batch.is_revoked.then_some(Revoked)
    }

    async fn on_bad_record(&mut self, reason: &str) -> Result<BadRecord, Failure> {
        let is_alone = self.batch.ids.len() == 1;
        let Some(first) = self.batch.waiting.front_mut() else { return Ok(BadRecord::Revoked) };
        self.rejected = Some(first.mark.fingerprint);
        let backout = &self.input.backout;
        let decision = match (backout.is_set(), is_alone) {
            (false, _) => BadRecord::DeadLetter,
            (true, false) => BadRecord::Revoked,
            (true, true) => in_time(backout.handle(&mut self.client, first.message.clone(), reason)).await?,
        };
        first.is_moved = decision == BadRecord::Moved;
        self.batch.reply = first.is_answered.then(|| reply::body(Err(reason)));
        self.batch.is_revoked = decision == BadRecord::Revoked;
        Ok(decision)
    }

    async fn close(self: Box<Self>, _has_failed: bool) {
        let mut client = match self.gets {
            Some(gets) => gets.await.0,
            None => self.client,
        };
        client.disconnect().await;
    }
}
