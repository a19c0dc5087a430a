//! TLS 1.2 and 1.3, for both ends of a connection.

mod certificate;
mod client;
mod failure;
mod pem;
mod server;
mod trust;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use self::client::{ClientTls, TlsSettings};
pub use self::failure::broken;
pub use self::server::{PeerCertificate, ServerTls, ServerTlsSettings, accept_tls};
pub use self::trust::forget_system_authorities;

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
