//! Channels, which carry messages between nodes exactly once. `docs/channel-protocol.md` describes the bytes.
//!
//! The `node` destination is the sending end. The `channel` and `requester` listeners are the receiving end: the first is
//! dialled by its senders, and the second dials its sender.

mod dial;
mod protocol;
mod receiving;
mod sending;

use towline_connector::Registry;

/// Adds the `node` destination, and the `channel` and `requester` listeners.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<sending::NodeSettings>("node");
    registry.add_listener::<receiving::ChannelListenerSettings>("channel");
    registry.add_listener::<receiving::RequesterSettings>("requester");
}
