//! The AMQP 1.0 destination and source.
