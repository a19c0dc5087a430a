//! Messages, their ids and their byte layout. The store keeps them and connectors carry them, so both depend on this
//! crate and neither needs the other.

mod id;
mod message;

pub use id::{IdRun, IdRuns, IdSeries, IdSource, InvalidMessageId, MessageId, random_id};
pub use message::{Attributes, Content, Draft, MAX_PRIORITY, MESSAGE_OVERHEAD, Message, Messages};

/// Reads a stored message's bytes in place, for the store's own use.
pub mod layout {
    pub use crate::message::{correlation_id_of, expiry_ms, field, id_of, is_whole};
}
