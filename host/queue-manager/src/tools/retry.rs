//! Sends dead letters on to where they were going. Each leaves its queue in the commit that accepts it again.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::{
    DEAD_LETTER_HEADER, Envelope, FRAGMENT_MARK, Rejection, RejectionKind, Target, check_name,
};
use towline_delivery::Transport;
use towline_mapping::InputFormat;
use towline_mapping_log::Fate;
use towline_pipeline::{Commit, Pipeline, QueueWrite, record_of_dead_letter};
use towline_store::{Attributes, Batch, IdRun, Message, MessageId, QueueId, Reason, Store, Transaction};

use super::search::dead_letter_field;
use super::{LastRetry, Search, log_removed, log_requeued};
use crate::directory::{CurrentDirectory, Directory};
use crate::invalid;
use crate::view::time_left;
use crate::writing::PutTarget;

/// The most messages in one commit.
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

/// Where a retry sends a message.
#[derive(PartialEq)]
enum RetryTarget {
    /// It is a record as a listener had it, and is submitted again in any format that the listener insisted on.
    Intake(Target, Option<InputFormat>),
    /// It goes back to the transport or the queue that it was on.
    Origin(String),
    /// It goes on to a queue that it has never been on.
    NewQueue(String),
    /// It is not a whole message, and goes nowhere unless the operator says where.
    Fragment,
    /// Its headers do not say.
    Unknown,
}

impl RetryTarget {
    /// `to` is the operator's choice.
    fn of(message: &Message, to: Option<&str>) -> Self {
        let Attributes { headers, target, .. } = message.attributes();
        if to.is_none() && headers.iter().any(|(name, _)| name == FRAGMENT_MARK) {
            return Self::Fragment;
        }
        let field = |name| dead_letter_field(&headers, name);
        let format = field("format").and_then(|format| format.parse().ok());
        if let Some(map) = field("map") {
            return Self::Intake(Target::Map(to.unwrap_or(map).into()), format);
        }
        if let Some(transport) = field("transport") {
            return Self::Intake(Target::Transport(to.unwrap_or(transport).into()), format);
        }
        // A channel's origin is several words, and names no queue to go back to.
        let origin = field("origin");
        match (origin.filter(|origin| check_name(origin).is_ok()), to) {
            (Some(origin), to) if to.is_none_or(|to| to == origin) => Self::Origin(origin.into()),
            (_, Some(to)) => Self::NewQueue(to.into()),
            _ => target.filter(|_| origin.is_some()).map_or(Self::Unknown, Self::NewQueue),
        }
    }
}

/// Retries what `search` finds on the queue of this name, in order. With `to`, it can also move a backlog.
pub async fn retry(
    pipeline: &Arc<Pipeline>,
    directory: &CurrentDirectory,
    name: &str,
    mut search: Search,
    to: Option<String>,
    last_retry: &LastRetry,
) -> Result<Retried, Rejection> {
    last_retry.clear();
    let mut done = Retried::default();
    let mut limit = MAX_AT_ONCE;
    loop {
        let batch = match claim_in_order(&search, limit, to.as_deref()).await? {
            Claim::Batch(batch) => batch,
            Claim::BlockedBy(id) => {
                let cause = explain_blockage(pipeline.store(), name, id)?;
                return Err(Rejection::unavailable(format!(
                    "{} were retried, and then {cause}",
                    done.retried
                )));
            }
        };
        let Some(first) = batch.messages().first() else { return Ok(done) };
        let id = first.id();
        let target = RetryTarget::of(first, to.as_deref());
        let positions = batch.positions().to_vec();
        let mut left_origins = if to.is_some() { super::origins_of(&batch) } else { Default::default() };
        left_origins.retain(|origin, _| Some(*origin) != to.as_deref().map(QueueId::of));
        match send_again(pipeline, &directory.get(), batch, search.queue, &target).await {
            Ok(sent) => {
                last_retry.add(sent);
                for (origin, ids) in left_origins {
                    log_removed(pipeline, origin, &ids, Fate::Moved, Timestamp::now());
                }
                done.retried += positions.len() as u64;
                limit = (2 * limit).min(MAX_AT_ONCE);
            }
            // Halving finds the message that cannot go, or the number that there is room for.
            Err(_) if positions.len() > 1 => {
                limit = positions.len() as u64 / 2;
                continue;
            }
            // Going on would let later messages pass this one as soon as there is room.
            Err(rejection) if rejection.kind == RejectionKind::Unavailable => {
                return Err(Rejection::unavailable(format!(
                    "{} were retried, and then {rejection}; the same command goes on from there",
                    done.retried
                )));
            }
            Err(rejection) => {
                done.failed += 1;
                if done.reasons.len() < MAX_REASONS {
                    done.reasons.push((id, rejection.error));
                }
            }
        }
        search.advance(&positions);
    }
}

enum Claim {
    /// The next messages that have the same target. With none, the search is over.
    Batch(Batch),
    /// An earlier message cannot be claimed, and later ones must not pass it.
    BlockedBy(MessageId),
}

async fn claim_in_order(search: &Search, limit: u64, to: Option<&str>) -> Result<Claim, Rejection> {
    let mut tries_left = CLAIM_TRIES;
    loop {
        let to = to.map(str::to_owned);
        let batch = search.claim_alike(limit, move |message| RetryTarget::of(message, to.as_deref())).await?;
        match search.first_skipped(&batch).await? {
            None => return Ok(Claim::Batch(batch)),
            Some(id) if tries_left == 0 => return Ok(Claim::BlockedBy(id)),
            Some(_) => drop(batch),
        }
        tries_left -= 1;
        tokio::time::sleep(CLAIM_INTERVAL).await;
    }
}

fn explain_blockage(store: &Arc<Store>, name: &str, id: MessageId) -> Result<String, Rejection> {
    let batches = Transport::unanswered_batches(store, name).map_err(Rejection::unavailable)?;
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

/// Moves a batch from the queue `from` to its target, in one commit, and gives the ids that it has there.
async fn send_again(
    pipeline: &Arc<Pipeline>,
    directory: &Directory,
    batch: Batch,
    from: QueueId,
    target: &RetryTarget,
) -> Result<Vec<IdRun>, Rejection> {
    let mut requeued_on = None;
    let commit = match target {
        RetryTarget::Intake(target, format) => {
            let records = batch.messages().iter().map(record_of_dead_letter).collect();
            pipeline.prepare(target, records, *format, None).await?
        }
        RetryTarget::Origin(name) | RetryTarget::NewQueue(name) => {
            let mut write = requeue(directory, name, batch.messages())?;
            if matches!(target, RetryTarget::Origin(_)) {
                write.skip_log();
            }
            requeued_on = Some(write.queue);
            Commit::of([write])
        }
        RetryTarget::Fragment => {
            return Err(invalid("it is only part of a message, or could not be decoded"));
        }
        RetryTarget::Unknown => return Err(invalid("it does not say where it was going; `--to` can")),
    };
    if commit.is_direct() {
        return Err(invalid("its transport has store and forward off"));
    }
    if commit.writes_to(from) {
        return Err(invalid("it is on that queue already"));
    }
    let ids = batch.ids();
    let sent = commit.ids().collect();
    let time = Timestamp::now();
    let mut transaction = Transaction::default();
    transaction.remove(batch, Reason::Moved);
    pipeline.commit_now(commit, transaction).await.map_err(Rejection::unavailable)?;
    if let Some(queue) = requeued_on {
        log_requeued(pipeline, queue, &ids, time);
    }
    log_removed(pipeline, from, &ids, Fate::Moved, time);
    Ok(sent)
}

/// The messages for the queue of this name, under their own ids and without their dead-letter headers.
fn requeue(directory: &Directory, name: &str, messages: &[Message]) -> Result<QueueWrite, Rejection> {
    let target = PutTarget::for_operator(directory, name)?;
    let mut write = target.start_write(Timestamp::now(), 0);
    for message in messages {
        let mut envelope = Envelope { expiry: time_left(message), ..Envelope::of(message) };
        envelope.attributes.headers.retain(|(name, _)| !name.starts_with(DEAD_LETTER_HEADER));
        envelope.attributes.target.take_if(|far_name| far_name == name || target.route.is_none());
        target.adapt_restored(&mut envelope)?;
        write.add(&envelope);
    }
    Ok(write)
}
