//! Channels between nodes: the `node` transport sends, and the `channel` and `requester` listeners receive.
//! `docs/channel-protocol.md` describes the bytes.

mod batch;
mod connection;
mod destination;
mod dial;
mod frame;
mod link;
mod listener;
mod receiver;
mod receivers;
mod requester;
#[cfg(test)]
mod tests;

pub use self::connection::Traffic;
pub use self::destination::{NodeSettings, SenderChannel, Speed};
pub use self::frame::Terms;
pub use self::link::LinkReport;
pub use self::listener::ChannelListenerSettings;
pub use self::receivers::{ReceiverStatus, Receivers};
pub use self::requester::RequesterSettings;
