//! HTTP/1.1, in and out.

mod answer;
mod client;
mod destination;
mod link;
mod listener;
pub(crate) mod queues;
mod request;
pub(crate) mod response;
mod secrets;
pub(crate) mod server;
mod socket;

pub use self::destination::HttpSettings;
pub(crate) use self::destination::{Auth, HttpDestination};
pub use self::listener::HttpListenerSettings;
