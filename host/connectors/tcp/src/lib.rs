//! The `tcp` destination and listener, which carry framed payloads over a plain TCP or TLS stream.

mod destination;
mod framing;
mod hl7;
mod listener;

use towline_connector::Registry;

/// Adds the `tcp` destination and listener.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::TcpSettings>("tcp");
    registry.add_listener::<listener::TcpListenerSettings>("tcp");
}
