//! The `modbus` listener, which reads a machine's registers and bits over Modbus TCP.

mod connection;
mod decode;
mod plan;
mod settings;
mod tag;

use towline_connector::Registry;

/// Adds the `modbus` listener.
pub fn register(registry: &mut Registry) {
    registry.add_source::<settings::ModbusSettings>("modbus");
}
