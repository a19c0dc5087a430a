//! A certificate authority made for one test.

use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::Site;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: String) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new([name]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// Settings for a server at `address` that demands a client certificate from this authority.
    pub fn server(&self, address: SocketAddr) -> Arc<ServerConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
        let (certificate, key) = self.issue(address.ip().to_string());
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        Arc::new(
            builder
                .with_client_cert_verifier(verifier)
                .with_single_cert(vec![certificate.into()], key)
                .unwrap(),
        )
    }

    /// Writes `ca.pem`, and `server.pem` and `server.key` for a listener at `address`.
    pub fn install_server(&self, site: &Site, address: SocketAddr) {
        let (certificate, key) = self.issue(address.ip().to_string());
        site.write("ca.pem", self.0.pem());
        site.write("server.pem", certificate.pem());
        site.write("server.key", key.serialize_pem());
    }

    /// Writes `ca.pem`, `client.pem` and `client.key`.
    pub fn install(&self, site: &Site) {
        let (certificate, key) = self.issue("client".into());
        site.write("ca.pem", self.0.pem());
        site.write("client.pem", certificate.pem());
        site.write("client.key", key.serialize_pem());
    }
}
