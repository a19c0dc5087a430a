//! What can be asked of a node. A command asks a running node through the socket in its data
//! directory, or opens the node itself and asks it the same way.

mod socket;

use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use towline_transports::{
    Arrived, Control, Get, Intake, Put, QueueCall, Rejection, RejectionKind, Submission, Target, Validation,
};

pub(crate) use self::socket::serve;
pub use self::socket::{Connection, Host};
use crate::intake::{Receiver, unavailable, unknown};
use crate::{Config, FileProgress, Node, Project, Tether};

/// A request, and in its documentation the type of its answer.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// A [`Status`](crate::Status).
    Status,
    /// [`Validations`] of one transport or of all, as the configuration file has them now.
    Validate {
        /// The transport.
        transport: Option<String>,
        /// A scratch queue, on which to prove the whole path.
        round_trip: Option<String>,
    },
    /// Says whether a transport's messages in doubt arrived, and gives their number.
    Resolve(Mended, Arrived),
    /// Makes a transport take up its destination's record, and go on with this sequence number.
    Reset(Mended, NonZeroU64),
    /// A [`QueueListing`](crate::QueueListing) for each queue.
    Queues,
    /// Puts the request's body on a queue, and gives an [`Accepted`](towline_transports::Accepted).
    Put(String, Put),
    /// What the same call gives over HTTP.
    Queue(String, QueueCall),
    /// A [`Page`](crate::Page), under a lease that is released if the caller goes.
    Take(String, Get),
    /// Starts, stops or suspends a transport, and gives its [`State`](towline_transports::State).
    Control(String, Control),
    /// The [`Resumption`] for sending a file to a map.
    BeginFile {
        /// The map.
        map: String,
        /// See [`FileProgress::file`].
        file: String,
    },
    /// Accepts the JSON events in the request's body for a map, and gives an [`Accepted`](towline_transports::Accepted).
    Send(String, FileProgress),
}

/// The transport that an operator mends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mended {
    /// Its name.
    pub name: String,
    /// The one receiver that is meant, if it spreads its batches.
    pub address: Option<String>,
}

/// For each transport, the result at each of its addresses.
pub type Validations = IndexMap<String, Vec<Validation>>;

/// How to send a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Resumption {
    /// How many of its events were accepted before an interruption.
    pub accepted: u64,
    /// The `max_storage` of the smallest queue that it goes to.
    pub smallest_queue_bytes: u64,
}

impl Node {
    /// Answers a request. The caller keeps `tether` for as long as it is there.
    pub async fn answer(
        self: &Arc<Self>,
        request: Request,
        body: Bytes,
        tether: &mut Tether,
    ) -> Result<Box<RawValue>, Rejection> {
        let answer = match request {
            Request::Queue(queue, call) => return self.call_queue(&queue, call, None).await?.into_json(),
            Request::Take(queue, get) => {
                return self.call_queue(&queue, QueueCall::Get(get), Some(tether)).await?.into_json();
            }
            Request::Put(queue, put) => {
                let submission = Submission::new(Target::Queue(queue, Box::new(put)), body);
                to_raw_value(&Receiver { node: self.clone(), format: None }.accept(submission).await?)
            }
            Request::Queues => {
                self.catch_up().await;
                to_raw_value(&self.list_queues())
            }
            Request::Reset(Mended { name, address }, sequence) => to_raw_value(
                &self
                    .route(&name)?
                    .transport
                    .reset(sequence, address.as_deref())
                    .await
                    .map_err(unavailable)?,
            ),
            Request::Status => to_raw_value(&self.status().await),
            Request::Resolve(Mended { name, address }, arrived) => {
                let resolved = self.route(&name)?.transport.resolve(arrived, address.as_deref()).await;
                to_raw_value(&resolved.map_err(unavailable)?)
            }
            Request::Validate { transport, round_trip } => {
                let config = Project::open(&self.config_path).and_then(|project| project.compile());
                let config = config.map_err(|error| Rejection::new(RejectionKind::Unknown, error))?;
                to_raw_value(&config.validate(transport.as_deref(), round_trip).await?)
            }
            Request::Control(name, control) => {
                let transport = &self.route(&name)?.transport;
                transport.control(control).await.map_err(unavailable)?;
                to_raw_value(&transport.status().borrow().state)
            }
            Request::BeginFile { map, file } => to_raw_value(&Resumption {
                accepted: self.file_offset(&file),
                smallest_queue_bytes: self.mapping(&map)?.smallest_queue_bytes(),
            }),
            Request::Send(map, progress) => to_raw_value(&self.accept_chunk(map, progress, body).await?),
        };
        answer.map_err(unavailable)
    }
}

impl Config {
    /// Connects to one transport's destination, or to all of them side by side, and sends no message.
    pub async fn validate(
        &self,
        only: Option<&str>,
        round_trip: Option<String>,
    ) -> Result<Validations, Rejection> {
        if let Some(name) = only.filter(|name| !self.transports.contains_key(*name)) {
            return Err(unknown("transport", name, self.transports.keys()));
        }
        let mut running = Vec::new();
        for (name, transport) in
            self.transports.iter().filter(|(name, _)| only.is_none_or(|only| only == *name))
        {
            let (destination, timeouts) = (transport.destination.clone(), transport.rules.timeouts.clone());
            let maps = self
                .entrances
                .values()
                .filter(|entrance| !entrance.source.is_router())
                .flat_map(|entrance| &entrance.maps);
            let maps = maps.filter(|map| map.transports.contains(name) && transport.custom_payload.is_none());
            let (round_trip, maps) = (
                round_trip.clone(),
                Vec::from_iter(maps.filter_map(|map| Some((map.name.clone(), map.pairs()?)))),
            );
            running.push((
                name,
                tokio::spawn(async move {
                    towline_transports::validate(&*destination, &timeouts, round_trip.as_deref(), &maps).await
                }),
            ));
        }
        let mut validations = Validations::new();
        for (name, task) in running {
            validations.insert(name.clone(), task.await.map_err(unavailable)?);
        }
        Ok(validations)
    }
}
