//! AMQP 1.0, as a destination and as a source. The library neither reconnects nor sends again by itself.

mod connection;
mod decode;
mod destination;
mod encoding;
mod errors;
mod external;
mod json;
mod message;
mod metadata;
mod origin;
mod relay;
mod source;
mod stream;
mod subscription;

use towline_connector::Registry;
use towline_net::UsualPorts;

const PORTS: UsualPorts = UsualPorts { plain: 5672, tls: 5671 };

/// Adds the `amqp` transport and the `amqp` listener.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::AmqpSettings>("amqp");
    registry.add_source::<source::AmqpListenerSettings>("amqp");
}
