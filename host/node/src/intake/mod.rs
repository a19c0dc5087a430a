//! Takes events in: maps them, commits them, logs them, and only then says yes.

mod direct;
mod file;
mod keys;
mod part;
mod prepare;
mod upload;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use towline_mapping::InputFormat;
use towline_queue::{CommitError, Content, Messages, QueueId, Transaction};
use towline_transports::{
    Accepted, Intake, Parcel, QueueManager, Rejection, RejectionKind, Sent, Submission, Target,
};

pub use self::file::FileProgress;
pub(crate) use self::keys::{KEYS_QUEUE, Keys};
use self::keys::{Lookup, Reservation};
pub(crate) use self::part::Part;
pub(crate) use self::prepare::{
    Body, MAX_INLINE_BYTES, Prepared, Waiter, counter, decode_text, empty, unknown,
};
pub use self::upload::{Chunk, Upload};
use crate::Node;
use crate::config::OnOverflow;

/// The node, for a listener.
pub(crate) struct Receiver {
    pub node: Arc<Node>,
    /// The format that the listener insists on.
    pub format: Option<InputFormat>,
}

impl Receiver {
    async fn prepare(&self, target: &Target, mut sent: Vec<Sent>) -> Result<Prepared, Rejection> {
        match target {
            Target::Map(map) => self.node.prepare_events(map, Body::Sent(sent, self.format)).await,
            Target::Transport(transport, content) => self.node.prepare_payloads(transport, &sent, *content),
            Target::Queue(queue, put) => {
                self.node.prepare_put(queue, (**put).clone(), sent.pop().unwrap_or_default().body).await
            }
        }
    }
}

#[async_trait]
impl Intake for Receiver {
    async fn accept(&self, submission: Submission) -> Result<Accepted, Rejection> {
        let key = match self.node.keys.look_up(&submission).await? {
            Lookup::Seen(accepted) => return Ok(accepted),
            Lookup::New(key) => key,
        };
        let Submission { target, sent, .. } = submission;
        let prepared = self.prepare(&target, vec![sent]).await;
        if let (Target::Map(map), Err(rejection)) = (&target, &prepared) {
            self.node.count_failed(map, rejection);
        }
        self.node.admit(Admission { prepared: prepared?, key, file: None }).await
    }

    fn is_direct(&self, target: &Target) -> bool {
        match target {
            Target::Map(name) => self
                .node
                .maps
                .get(name)
                .is_some_and(|mapping| mapping.routes.iter().any(|route| !route.stores)),
            Target::Transport(name, _) => self.node.routes.get(name).is_some_and(|route| !route.stores),
            Target::Queue(..) => false,
        }
    }

    async fn accept_together(&self, target: &Target, bodies: &[Sent]) -> bool {
        if let Target::Queue(..) = target {
            return false;
        }
        match self.prepare(target, bodies.into()).await {
            Ok(prepared) if !prepared.is_direct() => {
                self.node.commit_at_once(prepared, Transaction::default()).await.is_ok()
            }
            _ => false,
        }
    }

    async fn dead_letter(&self, body: Bytes, origin: &str, reason: &str) -> Result<(), Rejection> {
        let content = if str::from_utf8(&body).is_ok() { Content::Text } else { Content::Bytes };
        let parcel = Parcel::new(
            self.node.ids.series().take(),
            jiff::Timestamp::now().as_microsecond(),
            content,
            &body,
        );
        let mut consignment = self.consignment(body.len());
        consignment.add_dead_letter(parcel, origin, reason).map_err(unavailable)?;
        consignment.commit(Transaction::default()).await.map_err(unavailable)
    }
}

impl Prepared {
    /// Whether any of its messages is for a transport with store and forward off.
    fn is_direct(&self) -> bool {
        self.parts.iter().any(|part| !part.is_stored() && !part.messages.is_empty())
    }
}

/// Messages, and what is committed along with them.
struct Admission {
    prepared: Prepared,
    key: Option<Reservation>,
    file: Option<FileProgress>,
}

impl Admission {
    fn transaction(&self, accepted: &Accepted, mut change: Transaction) -> Transaction {
        for part in self.prepared.parts.iter().filter(|part| part.is_stored()) {
            change.append(part.queue, part.messages.clone());
        }
        self.prepared.mapped.iter().for_each(|mapped| mapped.add_to(&mut change));
        self.key.iter().for_each(|key| key.add_to(&mut change, accepted, None));
        self.file.iter().for_each(|file| file.add_to(&mut change));
        change
    }
}

impl Node {
    async fn admit(self: &Arc<Self>, admission: Admission) -> Result<Accepted, Rejection> {
        let admission = Arc::new(admission);
        let parts = &admission.prepared.parts;
        if admission.prepared.is_direct() {
            // A caller with a key will ask again, so what it started must be seen through even if it goes.
            let keyed = admission.key.is_some();
            let delivery = self.clone().deliver(admission);
            return if keyed { tokio::spawn(delivery).await.map_err(unavailable)? } else { delivery.await };
        }
        let mut stop = None;
        loop {
            // The commit goes ahead if the caller hangs up, so its log and its key must too.
            let error =
                match tokio::spawn(self.clone().commit(admission.clone(), false, Transaction::default()))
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

    /// Commits stored messages along with `change`, with no waiting for room and nothing counted as refused.
    pub(crate) async fn commit_at_once(
        self: &Arc<Self>,
        prepared: Prepared,
        change: Transaction,
    ) -> Result<(), CommitError> {
        let committing =
            self.clone().commit(Arc::new(Admission { prepared, key: None, file: None }), false, change);
        let result = tokio::spawn(committing).await.unwrap_or(Err(CommitError::Closed));
        if let Err(CommitError::QueueFull { queue }) = &result {
            self.events.overflowed(QueueId::of(queue));
        }
        result.map(drop)
    }

    async fn commit(
        self: Arc<Self>,
        admission: Arc<Admission>,
        delivered: bool,
        change: Transaction,
    ) -> Result<Accepted, CommitError> {
        let accepted = Accepted { delivered, ..admission.prepared.accepted.clone() };
        self.store.commit(admission.transaction(&accepted, change)).await?;
        admission.prepared.parts.iter().filter(|_| !delivered).for_each(Part::log);
        admission.prepared.mapped.iter().for_each(|mapped| mapped.memories.lock().keep());
        admission.key.iter().for_each(|key| key.remember(&accepted, None));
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

    fn count_refused(&self, queue: QueueId, count: usize) {
        let mut change = Transaction::default();
        change.count_refused(queue, count as u64);
        self.store.commit_later(change);
    }
}

pub(crate) fn unavailable(cause: impl ToString) -> Rejection {
    Rejection::new(RejectionKind::Unavailable, cause)
}
