//! The properties of librdkafka that users may set: those that cannot lose, repeat, reorder or expose a message.

use indexmap::IndexMap;
use rdkafka::config::ClientConfig;
use rdkafka::error::KafkaError;
use towline_settings::{SettingsError, suggest};

const COMMON: &[&str] = &[
    "broker.address.family",
    "broker.address.ttl",
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "connections.max.idle.ms",
    "metadata.max.age.ms",
    "receive.message.max.bytes",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "socket.connection.setup.timeout.ms",
    "socket.keepalive.enable",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "socket.timeout.ms",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.sigalgs.list",
    "topic.metadata.refresh.interval.ms",
];

pub(crate) const FOR_PRODUCERS: &[&str] = &[
    "batch.num.messages",
    "batch.size",
    "compression.level",
    "linger.ms",
    "partitioner",
    "request.timeout.ms",
];

pub(crate) const FOR_CONSUMERS: &[&str] = &[
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.wait.max.ms",
    "max.partition.fetch.bytes",
    "queued.max.messages.kbytes",
];

/// The other partitioners scatter the messages that have no key, which would lose their order.
const PARTITIONERS: [&str; 3] = ["murmur2", "consistent", "fnv1a"];

/// Sets the user's properties, which must be common ones or among `own`.
pub(crate) fn apply(
    properties: &IndexMap<String, String>,
    own: &[&str],
    config: &mut ClientConfig,
) -> Result<(), SettingsError> {
    for (name, value) in properties {
        check(name, value, own).map_err(|error| error.under(name).under("properties"))?;
        config.set(name, value);
    }
    Ok(())
}

fn check(name: &str, value: &str, own: &[&str]) -> Result<(), SettingsError> {
    if !COMMON.contains(&name) && !own.contains(&name) {
        let error = SettingsError::new("this is no property, or one that Towline's promises depend on");
        return Err(error.help(suggest(name, own.iter().chain(COMMON).copied())));
    }
    if name == "partitioner" && !PARTITIONERS.contains(&value) {
        return Err(SettingsError::new(
            "expected murmur2, consistent or fnv1a, which keep messages in order",
        ));
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, reason, ..)) => Err(SettingsError::new(reason)),
        Err(error) => Err(SettingsError::new(error)),
    }
}
