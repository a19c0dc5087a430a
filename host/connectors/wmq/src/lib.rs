//! The IBM MQ destinations and source.
