//! The Kafka destination and source.
