//! What can be asked of a node.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use towline_store::Bookmark;
use towline_transports::{Arrived, Browse, Control, Get, Put, QueueCall};

use crate::FileProgress;

/// A request, and in its documentation the type of its answer.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// A [`Status`](crate::Status).
    Status,
    /// [`Validations`](super::Validations) of one transport or of all, as the configuration file has them now.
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
    /// Reads the files again, and gives a [`Reloaded`](crate::Reloaded).
    Reload,
    /// Clears the problems that report a past loss or gap, and gives their texts.
    Acknowledge,
    /// Answers once the logs' files have all lines so far.
    FlushLogs,
    /// The console's address, with any token that the node has made for it.
    ConsoleLink,
    /// How many of a queue's messages match, as a [`Chosen`](crate::Chosen).
    Count(String, Browse),
    /// Removes those that match, and lie before any such line. It gives their number.
    Purge(String, Browse, Option<Bookmark>),
    /// Sends those that match back, or to this other place, and gives a [`Retried`](crate::Retried).
    Retry(String, Browse, Option<String>),
    /// An [`ExportPage`](crate::ExportPage).
    Export(String, Browse),
    /// Puts the exported messages in the request's body on a queue.
    Import(String, FileProgress),
    /// Sends the list of [`Replayed`](crate::Replayed) in the request's body, and gives an [`Accepted`](towline_transports::Accepted).
    Replay {
        /// The map.
        map: String,
        /// The one of its transports that gets them.
        transport: String,
        /// Whether only to find out if they could be sent.
        is_rehearsal: bool,
    },
    /// Claims a file for this caller, once no other has it, and gives its [`Resumption`]. A put is then all of that file.
    BeginFile {
        /// The map that it is for, if it is for one.
        map: Option<String>,
        /// See [`FileProgress::file`].
        file: String,
    },
    /// Accepts the JSON events in the request's body for a map, and gives an [`Accepted`](towline_transports::Accepted).
    Send(String, FileProgress),
    /// Forgets how far the caller's file has got, so that sending it again sends it again.
    ForgetFile,
    /// Lets go of the caller's file. If the caller goes without this, `ForgetFile` is undone.
    EndFile,
}

/// The transport that an operator mends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mended {
    /// Its name.
    pub name: String,
    /// The one receiver that is meant, if it spreads its batches.
    pub address: Option<String>,
}

/// How to send a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Resumption {
    /// How many of its events were accepted before an interruption.
    pub accepted: u64,
    /// The `max_storage` of the smallest queue that it goes to.
    pub smallest_queue_bytes: u64,
}
