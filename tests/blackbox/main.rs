//! Tests of the real binary, against servers on loopback.
#![allow(clippy::unwrap_used)]

mod channel_faults;
mod channels;
mod configuration;
mod delivery;
mod docs;
mod durability;
mod file_destination;
mod http_destination;
mod http_listener;
mod mapping_log;
mod operating;
mod plugin_faults;
mod plugin_tools;
mod plugins;
mod queue_limits;
mod queues;
mod send;
mod support;
mod tcp_destination;
mod triggers;
mod wmq_destination;
mod wmq_exactly_once;
mod wmq_listener;
