//! Delivers a queue to a destination through any outage.
//!
//! The `engine` decides when to connect, send, retry and give up. It does no I/O and knows no protocol. A [`Transport`] runs
//! an engine on a thread of its own, between one queue and one [`towline_connector::Destination`].

mod dead_letters;
mod engine;
mod rules;
mod transport;

pub use dead_letters::DeadLetterMove;
pub use engine::{Arrived, Control, State};
pub use rules::{Backout, BatchLimits, OnRefused, Retry, Rules, SizeLimit, Timeouts};
pub use transport::{
    AttemptLog, ChannelStatus, ControlError, LastError, Observer, RoundTripLimit, SavedBatch, Transport,
    TransportEvent, TransportSpec, TransportStatus, Undelivered,
};
