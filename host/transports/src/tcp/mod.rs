//! Payloads over a plain TCP or TLS stream.

mod ack;
mod connection;
mod destination;
mod framing;
mod listener;

pub use self::destination::TcpSettings;
pub use self::listener::TcpListenerSettings;
