//! Each protocol's own behaviour.

mod amqp;
mod channel_accounts;
mod channel_faults;
mod channels;
mod file_destination;
mod file_framing;
mod file_listener;
mod follow;
mod http_destination;
mod http_listener;
mod http_logins;
mod http_poll;
mod inner_listeners;
#[cfg(feature = "kafka")]
mod kafka;
mod modbus;
mod mqtt;
#[cfg(feature = "opcua")]
mod opcua;
mod postgres;
mod postgres_listener;
mod tcp_destination;
mod tcp_devices;
mod tcp_listener;
mod tls;
mod wmq_destination;
mod wmq_exactly_once;
mod wmq_headers;
mod wmq_listener;
