//! Payloads over a plain TCP or TLS stream.

mod destination;
mod framing;

pub use self::destination::TcpSettings;
