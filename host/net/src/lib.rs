//! What connectors share for reaching a host and for being reached.
//!
//! | To | Use |
//! |---|---|
//! | connect to a server | [`Server`], which holds its addresses, TLS and login, and [`Endpoint::dial`] |
//! | listen on a port | [`Bind`], [`accept_until`] and [`accept_tls`] |
//! | keep a secret off the open network | [`Exposure`] |
//! | send to a URL, or answer requests | [`http::client`] and [`http::server`] |

mod address;
mod endpoint;
mod exposure;
pub mod http;
mod listen;
mod server;
mod stream;
mod tls;

pub use address::Address;
pub use endpoint::{Endpoint, look_up};
pub use exposure::Exposure;
pub use listen::{Access, Bind, Network, NotAllowed, Peer, Working, accept_until, check_caller};
pub use server::{Server, UsualPorts};
pub use stream::{Stream, linger};
pub use tls::{
    ClientTls, PeerCertificate, ServerTls, ServerTlsSettings, TlsSettings, accept_tls, broken,
    forget_system_authorities,
};
