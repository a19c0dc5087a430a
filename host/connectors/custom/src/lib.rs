//! Destinations and sources that users write as plugins, in Python or as native libraries.
//!
//! Each connection is a worker process of its own, so a crash or a hang costs only that connection. The node's own engine
//! and source driver do the rest, as for any connector.

mod destination;
mod program;
mod progress;
mod secrets;
mod session;
mod source;

use towline_connector::Registry;

/// Adds `to: {custom: …}` and `from: {custom: …}`.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::CustomDestinationSettings>("custom");
    registry.add_source::<source::CustomSourceSettings>("custom");
}
