//! The `queue` listener: a local queue's messages become events, in the commit that takes them off it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_settings::SettingsError;
use towline_store::{Batch, QueueId, Reason, Selection, Transaction};
use towline_transports::{
    DEAD_LETTER_QUEUE, Intake, Known, Rejection, RejectionKind, Removal, Target, has_secret,
};

use crate::Config;
use crate::config::{EVENT_QUEUE, QueueSettings};
use crate::intake::{Body, Receiver, unavailable};
use crate::queues::EventKind;

const MAX_BATCH: usize = 5000;
const MAX_BATCH_BYTES: u64 = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Takes the messages of one of this node's queues as events, exactly once. With NODE.EVENTS, the node's own events feed a map.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct QueueListenerSettings {
    /// The local queue. A message that the map refuses moves to that queue's backout queue.
    name: String,
    /// The map or router that the events are for.
    map: String,
}

struct Feeder {
    listener: String,
    queue: String,
    backout_queue: String,
    map: String,
    receiver: Arc<Receiver>,
}

impl QueueListenerSettings {
    pub fn check(&self, known: &Known, config: &Config) -> Result<(), SettingsError> {
        known
            .check_target(&Target::Queue(self.name.clone(), Box::default()))
            .map_err(|error| SettingsError::new(error.message()).under("name"))?;
        match config.queues.base(&self.name) {
            Some((name, QueueSettings::Local(_))) if name != DEAD_LETTER_QUEUE => {
                super::check_stored_map(&self.map, known, config)
            }
            _ => Err(SettingsError::new(
                "this must be a local queue, with another queue for what the map refuses",
            )
            .under("name")),
        }
    }

    pub fn listen(
        &self,
        name: &str,
        receiver: Arc<Receiver>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let plan = receiver.node.plan();
        let Some((queue, QueueSettings::Local(local))) = plan.config.queues.base(&self.name) else {
            return Err(io::Error::other("its queue is not local"));
        };
        let (queue, backout_queue) = (queue.clone(), local.backout.queue.clone());
        let feeder = Feeder { listener: name.into(), queue, backout_queue, map: self.map.clone(), receiver };
        Ok((format!("queue {}", self.name), tokio::spawn(feeder.run(stop))))
    }
}

impl Feeder {
    async fn run(self, mut stop: watch::Receiver<()>) {
        let (store, id) = (&self.receiver.node.store, QueueId::of(&self.queue));
        let (mut reader, mut arrivals, mut limit, mut logged) =
            (store.reader(), store.arrivals(id), MAX_BATCH, None);
        while !stop.has_changed().unwrap_or(true) {
            arrivals.mark_unchanged();
            let claimed = tokio::task::block_in_place(|| {
                reader.claim(id, Selection::default(), limit, MAX_BATCH_BYTES)
            });
            let count = claimed.as_ref().map_or(1, Batch::len);
            let result = match claimed {
                Ok(batch) if batch.is_empty() => {
                    tokio::select! { _ = arrivals.changed() => continue, _ = stop.changed() => return }
                }
                Ok(batch) => self.feed(batch).await,
                Err(error) => Err(unavailable(error)),
            };
            // Halving finds a bad message, or the number that the map's queues have room for.
            limit = if result.is_ok() { (2 * limit).min(MAX_BATCH) } else { count.div_ceil(2) };
            match result {
                Ok(()) => {
                    if logged.take().is_some() {
                        self.receiver.report(None)
                    }
                }
                Err(_) if count > 1 => {}
                Err(Rejection { error, .. }) => {
                    if logged.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::warn!("listener {}: it is waiting, as {error}", self.listener);
                        self.receiver.report(Some(error));
                    }
                    if tokio::time::timeout(RETRY_INTERVAL, stop.changed()).await.is_ok() {
                        return;
                    }
                }
            }
        }
    }

    async fn feed(&self, batch: Batch) -> Result<(), Rejection> {
        let node = &self.receiver.node;
        let bodies =
            batch.messages().iter().map(|message| Bytes::copy_from_slice(message.payload()).into()).collect();
        let format = self
            .receiver
            .format
            .or((self.queue == EVENT_QUEUE).then_some(towline_mapping::InputFormat::Json));
        let rejection = match node.prepare_events(&self.map, Body::Sent(bodies, format)).await {
            Ok(prepared) if prepared.is_direct() => {
                return Err(unavailable("its transport has store and forward off"));
            }
            Ok(prepared) => {
                let mut change = Transaction::default();
                change.remove(batch, Reason::Delivered);
                let events = prepared.accepted.accepted;
                return node
                    .commit_at_once(prepared, change)
                    .await
                    .map(|()| self.receiver.state.count(events))
                    .map_err(unavailable);
            }
            Err(rejection) if batch.len() > 1 || rejection.kind == RejectionKind::Unavailable => {
                return Err(rejection);
            }
            Err(rejection) => rejection,
        };
        let (id, reason) = (batch.messages()[0].id(), format!("map {}: {rejection}", self.map));
        let message = batch.messages()[0].clone();
        let removal = Removal {
            origin: &self.queue,
            backout_queue: &self.backout_queue,
            reason: &reason,
            is_secret: self.receiver.may_be_secret(Some(&self.map)),
        };
        let detail = format!(
            "message {id} moved to {}: {reason}",
            removal.carry_out(&node.store, batch).await.map_err(unavailable)?
        );
        node.count_failed(&self.map, &rejection);
        self.receiver.log_refusal(
            id,
            &self.queue,
            Some(&self.map),
            (message.payload(), has_secret(&message.attributes().headers)),
            &detail,
        );
        tracing::warn!("listener {}: {detail}", self.listener);
        // An event about an event would come straight back.
        if self.queue != EVENT_QUEUE {
            node.events.record(EventKind::DeadLettered, &self.queue, Some(1), Some(detail));
        }
        Ok(())
    }
}
