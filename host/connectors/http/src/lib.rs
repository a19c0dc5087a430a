//! The `http` destination, which posts payloads to a URL, and the `http` listener, which takes events and serves queues.

mod destination;
mod listener;

use towline_connector::Registry;

/// Adds the `http` destination and listener.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::HttpSettings>("http");
    registry.add_listener::<listener::HttpListenerSettings>("http");
}
