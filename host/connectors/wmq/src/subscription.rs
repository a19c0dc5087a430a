//! Gets a batch of messages under syncpoint, and commits only after the node has synced them all.
//!
//! A bad message or a full node is faced only at the head of a batch. Anywhere else the batch is backed out, so that the
//! messages before it are got again, recognised by their keys and committed at once, and not left for another reader.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use libmqm_sys as mq;
use parking_lot::Mutex;
use tokio::time::timeout;
use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{
    BadRecord, Content, Failure, FailureKind, IdempotencyKey, Metadata, Received, Record, Revoked,
    Subscription, Unfit, async_trait,
};
use xxhash_rust::xxh3::xxh3_128;

use crate::backout::Backout;
use crate::call::{Answer, Call, GET_OPTIONS, MqMessage, Value};
use crate::client::Client;
use crate::headers::{self, Decoded};
use crate::metadata::describe;
use crate::reasons;

/// Twins were put within 10 ms of each other, so only recent messages need counting.
const MAX_COUNTED: usize = 10_000;
const GET_WAIT_MS: i32 = 1000;
/// A call that takes longer than this has hung.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// How many messages have had each fingerprint. "Twins" share one, and only their order tells them apart.
type TwinCounts = HashMap<u128, u32>;

/// What a listener remembers from one connection to the next.
pub(crate) struct History {
    pub max_batch: usize,
    /// The size of the next batch. It is small after a back-out, and then doubles up to `max_batch`.
    pub next_batch: usize,
    pub committed: TwinCounts,
}

/// The messages of the open unit of work.
#[derive(Default)]
struct OpenBatch {
    queue: Arc<str>,
    /// Those that the node has not been given yet, with their keys.
    unread: VecDeque<(MqMessage, IdempotencyKey)>,
    /// The first as it came, since it may have to be moved to another queue.
    head: Option<MqMessage>,
    size: usize,
    /// How many are stored or moved.
    done: usize,
    twins: TwinCounts,
    is_revoked: bool,
}

/// A batch's gets, which have the client until they end.
type Gets = Pin<Box<dyn Future<Output = (Client, Result<Answer, Failure>)> + Send>>;

pub(crate) struct WmqSubscription {
    client: Client,
    /// Gets in progress are kept here, so that a stop can wait for them and disconnect. Dropping them would kill the worker.
    gets: Option<Gets>,
    handle: i32,
    backout: Backout,
    history: Arc<Mutex<History>>,
    batch: OpenBatch,
}

async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let hung = |_| Failure::new(FailureKind::LinkDown, format!("no answer within {CALL_TIMEOUT:?}"));
    timeout(CALL_TIMEOUT, work).await.map_err(hung)?
}

/// Identifies a message. A MsgId alone will not do, since producers may reuse theirs.
fn fingerprint(queue: &str, message: &MqMessage) -> u128 {
    let MqMessage { descriptor: md, body } = message;
    let sequence = md.group_sequence.to_be_bytes();
    let time = md.put_time.as_bytes();
    xxh3_128(
        &[queue.as_bytes(), &md.message_id, &md.correlation_id, &md.group_id, &sequence, time, body].concat(),
    )
}

fn to_record(queue: &Arc<str>, message: &MqMessage) -> Result<Record, Unfit> {
    let Decoded { payload, content, mut properties } = headers::decode(message)?;
    let origin = (queue.clone(), message.descriptor.clone(), properties.clone());
    let metadata = Metadata::on_demand("wmq", move || {
        let (queue, descriptor, properties) = &origin;
        describe(queue, descriptor, properties)
    });
    if content == Content::Text {
        // It has been converted, whatever an XML declaration in it says.
        properties.push((CONTENT_TYPE.into(), "text/plain; charset=utf-8".into()));
    }
    Ok(Record { content, headers: properties, metadata, ..Record::new(payload) })
}

impl OpenBatch {
    fn new(queue: &str, messages: Vec<MqMessage>, committed: &TwinCounts) -> Self {
        let mut batch = Self { queue: queue.into(), size: messages.len(), ..Self::default() };
        for message in messages {
            let print = fingerprint(queue, &message);
            let twins = batch.twins.entry(print).or_default();
            *twins += 1;
            let ordinal = *twins + committed.get(&print).unwrap_or(&0);
            let bytes = [&print.to_be_bytes()[..], &ordinal.to_be_bytes()].concat();
            let key = IdempotencyKey { bytes, is_first_delivery: message.descriptor.backout_count == 0 };
            batch.unread.push_back((message, key));
        }
        batch
    }

    /// Decodes the unread messages, up to one that cannot be decoded.
    fn read(&mut self) -> Received {
        let mut records = Vec::new();
        while let Some((message, key)) = self.unread.pop_front() {
            let decoded = to_record(&self.queue, &message);
            match decoded {
                Ok(record) => records.push(Record { key: Some(key), ..record }),
                Err(unfit) if records.is_empty() => {
                    let record = Record { key: Some(key), ..Record::new(message.body.clone()) };
                    self.head.get_or_insert(message);
                    return Received::Undecodable { record, reason: unfit.to_string() };
                }
                Err(_) => {
                    self.unread.push_front((message, key));
                    break;
                }
            }
            self.head.get_or_insert(message);
        }
        Received::Records(records)
    }
}

impl WmqSubscription {
    /// Opens `queue` with these options for input.
    pub async fn open(
        mut client: Client,
        queue: &str,
        input: i32,
        manager: &str,
        history: Arc<Mutex<History>>,
    ) -> Result<Self, Failure> {
        let handle = client.open(queue, input).await?;
        let backout = Backout::inquire(&mut client, queue, manager).await;
        Ok(Self { client, gets: None, handle, backout, history, batch: OpenBatch::default() })
    }

    /// Gets up to a batch of messages, waiting a little for the first. Gives None if it had to back them out.
    async fn get_batch(&mut self) -> Result<Option<Vec<MqMessage>>, Failure> {
        // If this times out on a slow link, the next connection starts from one message.
        let size = std::mem::replace(&mut self.history.lock().next_batch, 1);
        let get = |index| {
            let wait_ms = if index == 0 { GET_WAIT_MS } else { 0 };
            Call::Get {
                queue: self.handle,
                options: GET_OPTIONS,
                wait_ms,
                correlation_id: None,
                needed: true,
            }
        };
        let calls = (0..size).map(get).collect();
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
        let max_batch = self.history.lock().max_batch;
        self.history.lock().next_batch = max_batch.min(2 * size);
        let next_batch = match failure {
            None | Some(mq::MQRC_NO_MSG_AVAILABLE) => return Ok(Some(messages)),
            Some(reason) if messages.is_empty() => return Err(reasons::failure("MQGET", reason)),
            Some(mq::MQRC_SYNCPOINT_LIMIT_REACHED) => {
                // The unit of work needs room to move a bad message, too.
                let half = messages.len().div_ceil(2);
                self.history.lock().max_batch = half;
                half
            }
            // The get that failed may have taken its message, so this must not be committed.
            Some(_) => messages.len(),
        };
        self.back_out(next_batch).await?;
        Ok(None)
    }

    async fn back_out(&mut self, next_batch: usize) -> Result<(), Failure> {
        self.batch = OpenBatch::default();
        in_time(self.client.try_back_out()).await?;
        self.history.lock().next_batch = next_batch.max(1);
        Ok(())
    }
}

#[async_trait]
impl Subscription for WmqSubscription {
    async fn receive(&mut self) -> Result<Received, Failure> {
        if self.batch.is_revoked {
            self.back_out(self.batch.done).await?;
        }
        while self.batch.unread.is_empty() {
            if let Some(messages) = self.get_batch().await? {
                self.batch = OpenBatch::new(&self.backout.queue, messages, &self.history.lock().committed);
                break;
            }
        }
        Ok(self.batch.read())
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.batch.done += count;
        if self.batch.done < self.batch.size {
            return Ok(());
        }
        in_time(self.client.commit()).await?;
        let committed = &mut self.history.lock().committed;
        if committed.len() > MAX_COUNTED {
            committed.clear();
        }
        for (print, count) in std::mem::take(&mut self.batch).twins {
            *committed.entry(print).or_default() += count;
        }
        Ok(())
    }

    fn on_full(&mut self) -> Option<Revoked> {
        self.batch.is_revoked = self.batch.done > 0;
        self.batch.is_revoked.then_some(Revoked)
    }

    async fn on_bad_record(&mut self, reason: &str) -> Result<BadRecord, Failure> {
        let decision = match self.batch.head.take() {
            Some(head) if self.batch.done == 0 => {
                in_time(self.backout.handle(&mut self.client, head, reason)).await?
            }
            _ => BadRecord::Revoked,
        };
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Descriptor;

    fn text(ccsid: i32) -> MqMessage {
        let descriptor = Descriptor { format: headers::STRING_FORMAT.into(), ccsid, ..Descriptor::default() };
        MqMessage { descriptor, body: b"a".into() }
    }

    #[test]
    fn twins_are_numbered_after_those_that_are_committed() {
        let twin = text(headers::UTF_8);
        let committed = [(fingerprint("Q", &twin), 5)].into();
        let batch = OpenBatch::new("Q", vec![twin.clone(), twin], &committed);
        assert_eq!(Vec::from_iter(batch.unread.iter().map(|(_, key)| key.bytes[19])), [6, 7]);
    }

    #[test]
    fn a_message_that_cannot_be_decoded_comes_alone_and_in_its_turn() {
        let messages = vec![text(headers::UTF_8), text(9), text(headers::UTF_8)];
        let mut batch = OpenBatch::new("Q", messages, &TwinCounts::new());
        assert!(matches!(batch.read(), Received::Records(records) if records.len() == 1));
        assert!(matches!(batch.read(), Received::Undecodable { .. }));
        assert!(matches!(batch.read(), Received::Records(records) if records.len() == 1));
    }
}
