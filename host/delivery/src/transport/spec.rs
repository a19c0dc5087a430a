//! What a transport is built from, and what it tells its owner.

use std::sync::Arc;

use towline_connector::Destination;
use towline_mapping_log::{Attempt, MappingLogs};
use towline_store::{CommitError, QueueId};

use crate::{Control, Rules};

/// Records each attempt to deliver.
pub type AttemptLog = Box<dyn Fn(&Attempt) + Send + Sync>;

/// A change in a transport that the node records as an event.
#[derive(Debug)]
pub enum TransportEvent {
    /// Messages have begun to pile up, for this reason.
    StoringBegan(String),
    /// The messages that had piled up are delivered.
    StoringEnded,
    /// It has stopped, for this reason.
    Stopped(String),
    /// It has moved a message aside.
    DeadLettered(String),
}

/// Receives each [`TransportEvent`].
pub type Observer = Box<dyn Fn(TransportEvent) + Send + Sync>;

/// Everything that a transport is made of.
pub struct TransportSpec {
    /// Its name.
    pub name: String,
    /// The queue that it drains.
    pub queue: QueueId,
    /// Where it delivers.
    pub destination: Arc<dyn Destination>,
    /// Its time limits, retries and batch sizes.
    pub rules: Rules,
    /// Its state until an operator first says otherwise.
    pub initial_state: Control,
    /// Where attempts are recorded, if anywhere.
    pub attempt_log: Option<AttemptLog>,
    /// The node's logs, in case its backout queue has one.
    pub logs: Option<Arc<MappingLogs>>,
}

impl TransportSpec {
    pub(super) fn sequence_wrap(&self) -> u64 {
        self.destination
            .capabilities()
            .channel
            .as_ref()
            .map_or(u32::MAX.into(), |channel| channel.sequence_wrap)
    }
}

/// Why a transport did not do as an operator asked.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    /// A reset would hide a doubt.
    #[error("{0} message(s) are in doubt; `towline transport resolve` must say what became of them first")]
    InDoubt(u64),
    /// A sequence number is too high.
    #[error("its sequence numbers go up to {0}")]
    PastWrap(u64),
    /// An address was given that is none of its receivers'.
    #[error("it spreads no batches to that address; give it as HOST:PORT, as `status` shows it")]
    NoSuchReceiver,
    /// The change could not be recorded.
    #[error(transparent)]
    Store(#[from] CommitError),
}
