//! IBM MQ, through IBM's own client library or its messaging REST API.
//!
//! The library blocks, so it runs in a worker process that a deadline can kill. That worker only makes the
//! calls that it is sent (`call.rs`, `mqi.rs`); every decision is taken here, in safe code.

mod call;
mod client;
mod connection;
mod destination;
mod headers;
mod listener;
mod message;
mod mqi;
mod probe;
mod reasons;
mod rest;
mod structures;

pub use self::destination::WmqSettings;
pub use self::listener::WmqListenerSettings;
pub use self::mqi::{WORKER_ROLE, serve_worker};
pub use self::rest::WmqRestSettings;
