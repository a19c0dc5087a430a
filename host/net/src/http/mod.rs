//! HTTP/1.1, for the connectors that speak it and for the node's console.

pub mod client;
pub mod server;
