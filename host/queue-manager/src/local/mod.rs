//! The queues that applications read: local ones, and the temporary ones that are made from a model.

mod consumers;
mod get;
mod lease;
mod model;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use towline_connector::DEAD_LETTER_QUEUE;
use towline_connector::queues::definition_of;
use towline_mapping_log::{Attempt, Fate, MappingLog};
use towline_pipeline::{EVENT_QUEUE, Pipeline};
use towline_store::{Batch, QueueId, Reader};

use self::consumers::Consumers;
pub use self::lease::LeaseGuard;
use self::lease::Leases;
pub use self::model::Model;
use crate::config::LocalQueue;

/// A local queue, or a temporary one. A model's temporary queues share one queue of the store, and each of their messages
/// has its own queue's name as its target.
pub struct Queue {
    pub name: String,
    pub id: QueueId,
    /// Where its bad messages are moved to.
    pub backout_queue: String,
    pub consumers: Consumers,
    pipeline: Arc<Pipeline>,
    lease_time: Duration,
    /// How many backouts move a message aside, if any number does.
    backout_threshold: Option<u64>,
    is_exclusive: bool,
    /// It is kept from get to get, since it has read ahead.
    reader: Mutex<Reader>,
    leases: Leases,
    is_deleted: watch::Sender<bool>,
}

impl Queue {
    pub fn new(name: &str, settings: &LocalQueue, pipeline: &Arc<Pipeline>) -> Self {
        let keeps_its_messages = [DEAD_LETTER_QUEUE, EVENT_QUEUE].contains(&name);
        Self {
            name: name.into(),
            id: QueueId::of(definition_of(name)),
            backout_queue: settings.backout.queue.clone(),
            consumers: Consumers::default(),
            pipeline: pipeline.clone(),
            lease_time: settings.lease.0,
            backout_threshold: settings.backout.threshold.0.filter(|_| !keeps_its_messages),
            is_exclusive: settings.exclusive,
            reader: Mutex::new(pipeline.store().reader()),
            leases: Leases::default(),
            is_deleted: watch::Sender::new(false),
        }
    }

    /// Takes over the leases and the consumers of the same queue from before a reload.
    pub fn take_over_from(&mut self, previous: &Self) {
        self.leases = previous.leases.clone();
        self.consumers = previous.consumers.clone();
    }

    /// Its log, if it has one.
    pub fn log(&self) -> Option<Arc<MappingLog>> {
        self.pipeline.logs().of(self.id)
    }

    /// Gives a function that tells its log, if it has one, what has become of these messages.
    pub fn recorder(&self, batch: &Batch) -> impl FnOnce(Fate, &str) + use<> {
        let logged = self.log().map(|log| (log, batch.ids()));
        move |fate, detail| {
            if let Some((log, ids)) = logged {
                log.record(&Attempt { ids: &ids, fate, detail }, Timestamp::now());
            }
        }
    }

    /// Its name if it is temporary, which is then also the target of each of its messages.
    pub fn temporary_name(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| definition_of(name) != *name)
    }
}
