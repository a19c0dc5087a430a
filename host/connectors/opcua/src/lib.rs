//! The `opcua` listener, which reads a machine's tags from its OPC UA server.

mod browse;
mod certificates;
mod connect;
mod connection;
mod machine;
mod node_id;
mod reports;
mod settings;
mod socket;
mod values;
mod watch;

use towline_connector::Registry;

/// Adds the `opcua` listener.
pub fn register(registry: &mut Registry) {
    registry.add_source::<settings::OpcUaSettings>("opcua");
}
