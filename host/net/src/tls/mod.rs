//! TLS 1.2 and 1.3, for both ends of a connection.

mod client;
mod failure;
mod pem;
mod server;
mod subject;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use self::client::{ClientTls, TlsSettings};
pub use self::failure::broken;
pub use self::server::{PeerCertificate, ServerTls, ServerTlsSettings, accept_tls};

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and quick to build")]
    Arc::new(rustls::crypto::ring::default_provider())
}
