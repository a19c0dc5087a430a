//! Moves messages in and out of a node.
//!
//! The `engine` decides when to connect, send, retry and give up; it does no I/O and knows no protocol.
//! A [`Transport`] runs one engine over one queue and one [`Destination`]. Each protocol has a module
//! with its settings, its destination and its listener, and a line in `registry.rs`.

mod attributes;
mod destination;
mod engine;
mod failure;
mod file;
mod http;
mod intake;
mod lines;
mod net;
mod registry;
mod rules;
mod stages;
mod tcp;
mod transport;
mod wmq;

pub use attributes::{Attribute, AttributeSettings};
pub use destination::{Destination, Link, Mark, OnDoubt};
pub use engine::{Control, State};
pub use failure::{Failure, FailureKind, Shortfall};
pub use intake::{Accepted, Intake, Rejection, RejectionKind, Submission, Target};
pub use registry::{DestinationSettings, ListenerSettings};
pub use rules::{Backout, BatchLimits, DEAD_LETTER_QUEUE, OnRefused, Retry, Rules, Timeouts};
pub use stages::{Stage, Validation, validate};
pub use transport::{
    Attempt, Fate, Journal, LastError, Transport, TransportSpec, TransportStatus, Undelivered,
};
pub use wmq::{WORKER_ROLE, serve_worker};
