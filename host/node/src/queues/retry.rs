//! Sends dead letters back the way that they were going. Each leaves its queue in the commit that accepts it again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_store::{Attributes, Batch, Content, IdRuns, Message, MessageId, QueueId, Reason, Transaction};
use towline_transports::{
    Attempt, Browse, DEAD_LETTER_HEADER, FRAGMENT_MARK, Fate, Parcel, Rejection, RejectionKind, SECRET_MARK,
    Sent, Target, Transport, check_name,
};

use super::browse::{Sieve, story};
use super::invalid;
use crate::Node;
use crate::intake::{Prepared, Receiver, unavailable};

const MAX_AT_ONCE: u64 = 5000;
const MAX_REASONS: usize = 10;

/// A message in flight is waited for this often and this long, since its attempt may be about to end.
const CLAIM_TRIES: u32 = 10;
const CLAIM_INTERVAL: Duration = Duration::from_millis(50);

/// What a retry did.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Retried {
    /// How many have been accepted again.
    pub retried: u64,
    /// How many could not be, and stay where they were.
    pub failed: u64,
    /// The first few of those, and why.
    pub reasons: Vec<(MessageId, String)>,
}

#[derive(PartialEq)]
enum Way {
    /// It is an input as a listener had it, in any format that the listener insisted on.
    Intake(Target, Option<String>),
    /// Back to the transport or the queue that it was on.
    Back(String),
    /// On to a queue that it has never been on.
    Onward(String),
    Fragment,
    Unknown,
}

impl Way {
    /// `to` is the operator's choice.
    fn of(message: &Message, to: Option<&str>) -> Self {
        let Attributes { headers, target, .. } = message.attributes();
        let (part, or_to) = (|name| story(&headers, name), |name: &str| to.unwrap_or(name).to_owned());
        let format = part("format").map(Into::into);
        match (part("map"), part("transport"), part("origin").filter(|name| check_name(name).is_ok()), to) {
            _ if to.is_none() && headers.iter().any(|(name, _)| name == FRAGMENT_MARK) => Self::Fragment,
            (Some(map), ..) => Self::Intake(Target::Map(or_to(map)), format),
            (_, Some(transport), ..) => {
                Self::Intake(Target::Transport(or_to(transport), Content::Text), format)
            }
            (.., Some(origin), to) if to.is_none_or(|to| to == origin) => Self::Back(origin.into()),
            (.., Some(to)) => Self::Onward(to.into()),
            _ => target.filter(|_| part("origin").is_some()).map_or(Self::Unknown, Self::Onward),
        }
    }
}

fn without_story(headers: Vec<(String, String)>) -> Vec<(String, String)> {
    headers.into_iter().filter(|(name, _)| !name.starts_with(DEAD_LETTER_HEADER)).collect()
}

impl Node {
    /// With `to`, it can also move a backlog.
    pub(crate) async fn retry(
        self: &Arc<Self>,
        name: &str,
        filter: Browse,
        to: Option<String>,
    ) -> Result<Retried, Rejection> {
        let (mut sieve, mut tally, mut limit) = (self.sieve(name, filter)?, Retried::default(), MAX_AT_ONCE);
        loop {
            let batch = match self.claim_in_order(&sieve, limit, to.as_deref()).await? {
                Ok(batch) => batch,
                Err(id) => {
                    let obstacle = self.why_held(name, id)?;
                    return Err(unavailable(format!("{} were retried, and then {obstacle}", tally.retried)));
                }
            };
            let Some(first) = batch.messages().first() else { return Ok(tally) };
            let (id, way, positions) =
                (first.id(), Way::of(first, to.as_deref()), batch.positions().to_vec());
            match self.send_again(batch, &way, sieve.queue).await {
                Ok(()) => {
                    (tally.retried, limit) =
                        (tally.retried + positions.len() as u64, (2 * limit).min(MAX_AT_ONCE))
                }
                // Halving finds the one that cannot go, or the number that there is room for.
                Err(_) if positions.len() > 1 => {
                    limit = positions.len() as u64 / 2;
                    continue;
                }
                // Going on would let later ones pass it as soon as there is room.
                Err(rejection) if rejection.kind == RejectionKind::Unavailable => {
                    return Err(unavailable(format!(
                        "{} were retried, and then {rejection}; the same command goes on from there",
                        tally.retried
                    )));
                }
                Err(rejection) => {
                    tally.failed += 1;
                    tally
                        .reasons
                        .extend((tally.reasons.len() < MAX_REASONS).then_some((id, rejection.error)));
                }
            }
            sieve.pass(&positions);
        }
    }

    /// Claims the next messages that go the same way, or gives the id of an earlier one that cannot be claimed.
    async fn claim_in_order(
        &self,
        sieve: &Sieve,
        limit: u64,
        to: Option<&str>,
    ) -> Result<Result<Batch, MessageId>, Rejection> {
        let mut tries_left = CLAIM_TRIES;
        loop {
            let to = to.map(str::to_owned);
            let batch =
                self.claim_alike(sieve, limit, move |message| Way::of(message, to.as_deref())).await?;
            match self.first_skipped(sieve, &batch).await? {
                None => return Ok(Ok(batch)),
                Some(id) if tries_left == 0 => return Ok(Err(id)),
                Some(_) => drop(batch),
            }
            tries_left -= 1;
            tokio::time::sleep(CLAIM_INTERVAL).await;
        }
    }

    fn why_held(&self, name: &str, id: MessageId) -> Result<String, Rejection> {
        let batches = Transport::unanswered_batches(&self.store, name).map_err(unavailable)?;
        let Some(batch) = batches.first() else {
            return Ok(format!(
                "message {id} was in flight or under lease, and later ones must not pass it; \
                 stop its transport or wait for the lease to end, and run the same command"
            ));
        };
        let count: u64 = batches.iter().map(|batch| batch.messages).sum();
        Ok(format!(
            "{count} message(s) were in doubt (first batch {}, sent to {}), and later ones must not pass them; see whether \
             they arrived, use `towline transport resolve {name}` with --commit or --backout, and run the same command",
            batch.unit_of_work, batch.address
        ))
    }

    async fn send_again(self: &Arc<Self>, batch: Batch, way: &Way, from: QueueId) -> Result<(), Rejection> {
        let mut prepared = match way {
            Way::Intake(target, format) => {
                let receiver = Receiver::plain(self, format.as_ref().and_then(|format| format.parse().ok()));
                receiver.prepare(target, batch.messages().iter().map(as_sent).collect()).await?
            }
            Way::Back(name) | Way::Onward(name) => self.prepare_again(name, batch.messages())?,
            Way::Fragment => return Err(invalid("it is only part of a frame, or could not be decoded")),
            Way::Unknown => return Err(invalid("it does not say where it was going; `--to` can")),
        };
        if prepared.is_direct() {
            return Err(invalid("its transport has store and forward off"));
        } else if prepared.parts.iter().any(|part| part.queue == from) {
            return Err(invalid("it is on that queue already"));
        }
        let (ids, time, mut change) = (batch.ids(), Timestamp::now(), Transaction::default());
        let part = prepared.parts.first_mut().filter(|_| !matches!(way, Way::Intake(..)));
        let queue = part.map(|part| {
            // One that goes back has its story in that transport's log already.
            part.lines.take_if(|_| matches!(way, Way::Back(_)));
            part.queue
        });
        change.remove(batch, Reason::Moved);
        self.commit_at_once(prepared, change).await.map_err(unavailable)?;
        queue.into_iter().for_each(|queue| self.log_requeued(queue, &ids, time));
        let moved = Attempt { ids: &ids, fate: Fate::Moved, detail: "by an operator" };
        self.shelf.of(from).iter().for_each(|log| log.record(&moved, time));
        Ok(())
    }

    /// These ids may have left that queue before, and its log must not stop there. `time` is from before their commit.
    pub(super) fn log_requeued(&self, queue: QueueId, ids: &IdRuns, time: Timestamp) {
        self.shelf.of(queue).iter().for_each(|log| {
            log.record(&Attempt { ids, fate: Fate::Retried, detail: "queued by an operator" }, time)
        });
    }

    fn prepare_again(&self, name: &str, messages: &[Message]) -> Result<Prepared, Rejection> {
        let inlet = self.inlet_for_operator(name)?;
        let mut part = inlet.part(Timestamp::now(), 0);
        for message in messages {
            let mut parcel = Parcel { expiry: time_left(message), ..Parcel::of(message) };
            parcel.attributes.headers = without_story(parcel.attributes.headers);
            parcel.attributes.target.take_if(|target| target == name || inlet.route.is_none());
            inlet.restore(&mut parcel)?;
            part.add(&parcel, None);
        }
        Ok(Prepared { parts: vec![part.finish()], ..Prepared::default() })
    }
}

pub(super) fn time_left(message: &Message) -> Option<Duration> {
    message.expiry().map(|expiry| expiry.saturating_sub(message.age()).max(Duration::from_millis(1)))
}

fn as_sent(message: &Message) -> Sent {
    let headers = message.attributes().headers;
    let (members, mut headers) = (story(&headers, "members").map(Into::into), without_story(headers.clone()));
    headers.retain(|(name, _)| name != SECRET_MARK);
    Sent { body: Bytes::copy_from_slice(message.payload()), headers, members }
}
