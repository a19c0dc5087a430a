//! Takes events in: maps them, commits them, logs them, and only then says yes.

mod file;
mod keys;
mod part;
mod prepare;

use std::sync::Arc;

use async_trait::async_trait;
use towline_queue::{CommitError, Message, Messages, QueueId, Transaction};
use towline_transports::{
    Accepted, Attempt, FailureKind, Fate, Intake, Rejection, RejectionKind, Submission, Target, Undelivered,
};

pub use self::file::FileProgress;
pub(crate) use self::keys::{KEYS_QUEUE, Keys};
use self::keys::{Lookup, Reservation};
pub(crate) use self::part::Part;
use self::prepare::Body;
pub(crate) use self::prepare::{MAX_INLINE_BYTES, Prepared, counter, decode_text, empty, unknown};
use crate::Node;
use crate::config::OnOverflow;
use crate::node::Route;

/// The node, for listeners.
pub(crate) struct Receiver(pub Arc<Node>);

#[async_trait]
impl Intake for Receiver {
    async fn accept(&self, submission: Submission) -> Result<Accepted, Rejection> {
        let node = &self.0;
        let key = match node.keys.look_up(&submission).await? {
            Lookup::Seen(accepted) => return Ok(accepted),
            Lookup::New(key) => key,
        };
        let Submission { target, body, headers, .. } = submission;
        let prepared = match target {
            Target::Map(map) => node.prepare_events(&map, Body::Sent(body, headers)).await?,
            Target::Transport(transport, content) => node.prepare_payload(&transport, &body, content)?,
            Target::Queue(queue, put) => node.prepare_put(&queue, *put, body).await?,
        };
        node.admit(Admission { prepared, key, file: None }).await
    }
}

/// Messages, and what is committed along with them.
struct Admission {
    prepared: Prepared,
    key: Option<Reservation>,
    file: Option<FileProgress>,
}

impl Admission {
    fn transaction(&self, accepted: Accepted) -> Transaction {
        let mut change = Transaction::default();
        for part in self.prepared.parts.iter().filter(|part| part.is_stored()) {
            change.append(part.queue, part.messages.clone());
        }
        if let Some(mapping) = self.prepared.mapping.as_ref().filter(|_| accepted.filtered > 0) {
            change.add(counter(&mapping.converter.name, "filtered"), accepted.filtered);
        }
        self.key.iter().for_each(|key| key.add_to(&mut change, accepted, None));
        self.file.iter().for_each(|file| file.add_to(&mut change));
        change
    }
}

impl Node {
    async fn admit(self: &Arc<Self>, admission: Admission) -> Result<Accepted, Rejection> {
        let admission = Arc::new(admission);
        let parts = &admission.prepared.parts;
        if !parts.iter().all(|part| part.is_stored()) {
            // A caller with a key will ask again, so what it started must be seen through even if it goes.
            let keyed = admission.key.is_some();
            let delivery = self.clone().deliver(admission);
            return if keyed { tokio::spawn(delivery).await.map_err(unavailable)? } else { delivery.await };
        }
        let mut stop = None;
        loop {
            // The commit goes ahead if the caller hangs up, so its log and its key must too.
            let error = match tokio::spawn(self.clone().commit(admission.clone(), false))
                .await
                .map_err(unavailable)?
            {
                Ok(accepted) => return Ok(accepted),
                Err(error) => error,
            };
            if let CommitError::QueueFull { queue } = &error
                && let Some(part) = parts.iter().find(|part| part.queue == QueueId::of(queue))
            {
                self.events.overflowed(part.queue);
                let room = self.wait_for_room(part, admission.file.is_some());
                tokio::select! {
                    found = room => if found { continue },
                    _ = stop.get_or_insert_with(|| self.stop.subscribe()).changed() => {}
                }
            }
            for part in parts {
                self.count_refused(part.queue, part.messages.len());
            }
            let too_large = matches!(error, CommitError::TooLarge { .. });
            return Err(if too_large {
                Rejection::new(RejectionKind::TooLarge, error)
            } else {
                unavailable(error)
            });
        }
    }

    async fn commit(
        self: Arc<Self>,
        admission: Arc<Admission>,
        delivered: bool,
    ) -> Result<Accepted, CommitError> {
        let accepted = Accepted { delivered, ..admission.prepared.accepted };
        self.store.commit(admission.transaction(accepted)).await?;
        admission.prepared.parts.iter().filter(|part| part.is_stored()).for_each(Part::log);
        admission.key.iter().for_each(|key| key.remember(accepted, None));
        Ok(accepted)
    }

    /// Says whether room has come. Only `block` waits for it, and a file as long as its queue is draining.
    async fn wait_for_room(&self, part: &Part<Arc<Messages>>, is_file: bool) -> bool {
        let Some(route) = &part.route else { return false };
        let (mut status, mut departures) = (route.transport.status(), self.store.departures(route.queue));
        while route.on_overflow == OnOverflow::Block || (is_file && status.borrow_and_update().is_flowing()) {
            if self.store.room(route.queue).takes(&part.messages) {
                return true;
            }
            tokio::select! {
                _ = departures.changed() => {}
                changed = status.changed() => if changed.is_err() { break },
            }
        }
        false
    }

    /// Delivers while the caller waits, for a transport with store and forward off.
    async fn deliver(self: Arc<Self>, admission: Arc<Admission>) -> Result<Accepted, Rejection> {
        let earlier = admission.key.as_ref().map_or(0, |key| key.delivered);
        admission.prepared.parts.iter().for_each(Part::log);
        for part in admission.prepared.parts.iter().filter(|part| part.messages.len() > earlier) {
            let (Some(route), messages) = (&part.route, part.messages.unqueued()) else { continue };
            withdraw(route, &messages[..earlier], "an earlier request with the same key delivered it");
            let Err(Undelivered { delivered, failure }) =
                route.transport.deliver(messages[earlier..].to_vec()).await
            else {
                continue;
            };
            let delivered = earlier + delivered;
            self.count_refused(route.queue, messages.len() - delivered);
            withdraw(route, &messages[delivered..], &failure.message);
            if let Some(key) = admission.key.as_ref().filter(|_| delivered > earlier) {
                let mut change = Transaction::default();
                key.add_to(&mut change, admission.prepared.accepted, Some(delivered));
                _ = self.store.commit(change).await;
                key.remember(admission.prepared.accepted, Some(delivered));
            }
            let kind = if failure.kind == FailureKind::Refused {
                RejectionKind::Invalid
            } else {
                RejectionKind::Unavailable
            };
            let doubt = if failure.kind == FailureKind::InDoubt { ", and more may have arrived" } else { "" };
            let told = format!(
                "transport {} delivered {delivered} of {}{doubt}: {failure}",
                route.name,
                messages.len()
            );
            return Err(Rejection::new(kind, told));
        }
        let accepted = Accepted { delivered: true, ..admission.prepared.accepted };
        if admission.key.is_some() || admission.file.is_some() || accepted.filtered > 0 {
            // The messages have arrived whether or not this note of it can be kept.
            _ = self.commit(admission, true).await;
        }
        Ok(accepted)
    }

    fn count_refused(&self, queue: QueueId, count: usize) {
        let mut change = Transaction::default();
        change.count_refused(queue, count as u64);
        self.store.commit_later(change);
    }
}

fn withdraw(route: &Route, messages: &[Message], detail: &str) {
    if let Some(log) = route.log.as_ref().filter(|_| !messages.is_empty()) {
        log.record(&Attempt {
            ids: &messages.iter().map(Message::id).collect(),
            fate: Fate::Withdrawn,
            detail,
        });
    }
}

pub(crate) fn unavailable(cause: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Unavailable, cause)
}
