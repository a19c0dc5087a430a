//! The MQTT destination and source.
