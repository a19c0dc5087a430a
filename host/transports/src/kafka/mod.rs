//! Apache Kafka, on librdkafka.

mod client;
mod destination;
mod listener;
mod member;
mod offsets;
mod reader;
mod record;
mod topic_id;

use towline_settings::SettingsError;

pub use self::destination::KafkaSettings;
pub use self::listener::KafkaListenerSettings;

const PORTS: (u16, u16) = (9092, 9093);

fn check_topic(topic: &str) -> Result<(), SettingsError> {
    if (1..250).contains(&topic.len())
        && topic.bytes().all(|each| each.is_ascii_alphanumeric() || b"._-".contains(&each))
    {
        return Ok(());
    }
    Err(SettingsError::new("a topic's name has up to 249 letters, digits, `.`, `_` and `-`").under("topic"))
}
