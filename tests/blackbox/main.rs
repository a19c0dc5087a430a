//! Tests of the real binary, against servers on loopback.
#![allow(clippy::unwrap_used)]

mod access;
mod amqp;
mod channel_faults;
mod channels;
mod configuration;
mod console;
mod contract;
mod delivery;
mod docs;
mod durability;
mod file_destination;
mod file_listener;
mod http_destination;
mod http_listener;
mod inner_listeners;
#[cfg(feature = "kafka")]
mod kafka;
mod log_search;
mod map_tools;
mod mapping_log;
mod monitoring;
mod mqtt;
mod operating;
mod payload_places;
mod plugin_faults;
mod plugin_tools;
mod plugins;
mod postgres;
mod queue_limits;
mod queue_tools;
mod queues;
mod reload;
mod replies;
mod routing;
mod secrets;
mod send;
mod support;
mod tcp_destination;
mod tcp_listener;
mod triggers;
mod wmq_destination;
mod wmq_exactly_once;
mod wmq_listener;
mod worked_projects;
