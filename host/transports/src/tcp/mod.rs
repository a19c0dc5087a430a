//! Payloads over a plain TCP or TLS stream.

mod destination;
mod framing;
mod listener;

pub use self::destination::TcpSettings;
pub use self::listener::TcpListenerSettings;
