//! The `http` destination, which posts payloads to a URL, the `http` listener, which takes events and serves queues, and
//! the `http_poll` listener, which asks a URL for records.

mod destination;
mod listener;
mod poller;

use towline_connector::Registry;

/// Adds the `http` destination, and the `http` and `http_poll` listeners.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::HttpSettings>("http");
    registry.add_listener::<listener::HttpListenerSettings>("http");
    registry.add_source::<poller::HttpPollSettings>("http_poll");
}
