//! The channel protocol, as both ends speak it.

pub mod batch;
mod connection;
mod error;
mod frame;
pub mod terms;
#[cfg(test)]
mod tests;

pub use self::connection::{Connection, HANDSHAKE_LIMIT};
pub use self::error::{ConnectionError, ProtocolError, link_down};
pub use self::frame::{Control, Role, SEGMENT_SIZE};

/// The port of a `channel` listener, unless the settings give another.
pub const DEFAULT_PORT: u16 = 1414;
