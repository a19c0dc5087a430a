//! AMQP 1.0. The library neither reconnects nor sends again by itself.

mod connection;
mod decode;
mod destination;
mod encoding;
mod json;
mod listener;
mod message;
mod session;
mod stream;
mod wire;

pub use self::destination::AmqpSettings;
pub use self::listener::AmqpListenerSettings;

const PORTS: (u16, u16) = (5672, 5671);
