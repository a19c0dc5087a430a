//! Apache Kafka, as a destination and as a source, on librdkafka.

mod client;
mod cluster;
mod destination;
mod errors;
mod member;
mod metadata;
mod monitor;
mod oauth;
mod offsets;
mod properties;
mod record;
mod replicas;
mod source;
mod subscription;
mod topic_id;

use towline_connector::Registry;
use towline_net::UsualPorts;

const PORTS: UsualPorts = UsualPorts { plain: 9092, tls: 9093 };

/// Adds the `kafka` transport and the `kafka` listener.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::KafkaSettings>("kafka");
    registry.add_source::<source::KafkaListenerSettings>("kafka");
}
