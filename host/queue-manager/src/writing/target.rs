//! Where the messages for a queue name are really stored, and what they must carry to get further.

use std::sync::Arc;

use jiff::Timestamp;
use towline_connector::queues::{Obstacle, definition_of};
use towline_connector::{Envelope, Rejection, RejectionKind, check_name};
use towline_mapping_log::MappingLog;
use towline_pipeline::{EVENT_QUEUE, QueueWrite, Route};
use towline_store::QueueId;

use crate::directory::{Directory, Entry};
use crate::invalid;

/// The longest queue name that a message may give, or that an error repeats. A temporary queue's fits.
const MAX_NAME_LENGTH: usize = 100;

/// Where the messages for a queue name go.
pub struct PutTarget {
    /// The queue of the store that holds them.
    pub queue: QueueId,
    /// The transport that drains that queue, if one does.
    pub route: Option<Arc<Route>>,
    pub is_channel: bool,
    /// The log of a local queue, if it has one.
    log: Option<Arc<MappingLog>>,
    /// The `target` that each must carry: a far queue's name, or a temporary queue's.
    address: Option<String>,
}

impl PutTarget {
    pub fn for_application(directory: &Directory, name: &str) -> Result<Self, Rejection> {
        if let Entry::Remote { route, far_name } = directory.find(name)? {
            return Ok(Self::routed(route, far_name));
        }
        let queue = directory.local(name)?;
        if queue.name == EVENT_QUEUE {
            return Err(invalid(format!("only the node writes to {EVENT_QUEUE}")));
        }
        Ok(Self {
            queue: queue.id,
            route: None,
            is_channel: false,
            log: queue.log(),
            address: queue.temporary_name().map(Into::into),
        })
    }

    /// An operator may also name a transport.
    pub fn for_operator(directory: &Directory, name: &str) -> Result<Self, Rejection> {
        match directory.routes.get(name) {
            Some(route) if !route.stores => {
                Err(invalid(format!("transport {name} has store and forward off")))
            }
            Some(route) => Ok(Self::routed(route.clone(), None)),
            None => Self::for_application(directory, name),
        }
    }

    /// Another node is told nothing of the queues that it has not named.
    pub fn for_peer(directory: &Directory, name: &str) -> Result<Self, Obstacle> {
        Self::for_application(directory, name).map_err(|rejection| {
            if rejection.kind != RejectionKind::Unknown {
                return Obstacle::Unfit(rejection.error);
            }
            let name: String = name.escape_debug().take(MAX_NAME_LENGTH).collect();
            Obstacle::Unfit(format!("there is no queue {name}"))
        })
    }

    fn routed(route: Arc<Route>, address: Option<String>) -> Self {
        Self { queue: route.queue, is_channel: route.is_channel(), route: Some(route), log: None, address }
    }

    /// Starts the messages of one commit, which will be made from about `size` bytes.
    pub fn start_write(&self, time: Timestamp, size: usize) -> QueueWrite {
        match &self.route {
            Some(route) => QueueWrite::routed(route, time, size),
            None => QueueWrite::local(self.queue, self.log.clone(), time, size),
        }
    }

    /// Makes a message suit this queue, or says why it cannot.
    pub fn adapt(&self, envelope: &mut Envelope) -> Result<(), Rejection> {
        match &envelope.attributes.target {
            None => envelope.attributes.target.clone_from(&self.address),
            Some(_) if !self.is_channel || self.address.is_some() => {
                return Err(invalid(
                    "`target` is only for a remote queue on a channel, which names no `queue`",
                ));
            }
            Some(target) if target.len() > MAX_NAME_LENGTH || check_name(definition_of(target)).is_err() => {
                return Err(invalid("`target` is not a queue's name"));
            }
            Some(_) => {}
        }
        let Some(route) = &self.route else { return Ok(()) };
        if !self.is_channel && route.destination.capabilities().attributes.is_some() {
            envelope.lower_to_headers();
        }
        route.check(envelope)
    }

    /// Like [`Self::adapt`], for a message that has been on a queue before. A local queue takes that just as it is.
    pub fn adapt_restored(&self, envelope: &mut Envelope) -> Result<(), Rejection> {
        if self.route.is_none() && self.address.is_none() { Ok(()) } else { self.adapt(envelope) }
    }
}
