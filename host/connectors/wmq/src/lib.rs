//! IBM MQ, through IBM's own client library or its messaging REST API.
//!
//! The library blocks, so it runs in a worker process that a deadline can kill. That worker only makes the calls that it
//! is sent (`call.rs`, `worker.rs`). Every decision is taken in the node, in safe code.

mod attributes;
mod backout;
mod batch;
mod buffer;
mod call;
mod client;
mod connection;
mod decode;
mod destination;
mod headers;
mod jms;
mod metadata;
mod names;
mod probe;
mod properties;
mod reasons;
mod repeats;
mod reply;
mod rest;
mod settings;
mod source;
mod state;
mod structures;
mod subscription;
mod text;
mod worker;

use towline_connector::Registry;

/// Adds the `wmq` and `wmq_rest` transports, the `wmq` listener, and the worker that runs IBM's library.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::WmqSettings>("wmq");
    registry.add_destination::<rest::WmqRestSettings>("wmq_rest");
    registry.add_source::<source::WmqListenerSettings>("wmq");
    registry.add_worker(worker::ROLE, worker::serve);
}
