//! What a node knows of those who send to it over channels: the last batch of each, and which are connected.

mod receipts;
mod senders;

pub use self::receipts::ReceiverStatus;
pub use self::senders::Senders;
