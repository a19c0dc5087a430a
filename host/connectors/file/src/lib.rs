//! The `file` destination, which appends payloads to files, and the `file` listener, which takes the files that are
//! dropped into a folder, or follows them as they grow.

mod destination;
mod follow;
mod listener;

use towline_connector::Registry;

/// Adds the `file` destination and listener.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::FileSettings>("file");
    registry.add_listener::<listener::FileListenerSettings>("file");
}
