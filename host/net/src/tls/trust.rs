//! Decides whether a server's certificate is trusted.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use webpki::RawPublicKeyEntity;

use super::certificate::Certificate;

static SYSTEM: Mutex<Option<Arc<Authorities>>> = Mutex::new(None);

/// Makes the next connection that trusts the system's authorities read them again.
pub fn forget_system_authorities() {
    SYSTEM.lock().take();
}

fn system_authorities() -> Arc<Authorities> {
    let read = || {
        let listed = rustls_native_certs::load_native_certs().certs;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        Arc::new(Authorities { roots, listed })
    };
    SYSTEM.lock().get_or_insert_with(read).clone()
}

#[derive(Debug)]
pub(super) struct Authorities {
    pub roots: RootCertStore,
    /// The same certificates, whole. A server may show one of them as its own.
    pub listed: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
pub(super) enum Trust {
    System,
    Authorities(Arc<Authorities>),
    /// Exactly these certificates, whatever their names and dates.
    Pinned(Vec<CertificateDer<'static>>),
}

#[derive(Debug)]
pub(super) struct Verifier {
    pub trust: Trust,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authorities = match &self.trust {
            Trust::Pinned(pins) if pins.contains(own) => return Ok(ServerCertVerified::assertion()),
            Trust::Pinned(_) => return Err(CertificateError::ApplicationVerificationFailure.into()),
            Trust::Authorities(authorities) => authorities.clone(),
            Trust::System => system_authorities(),
        };
        if authorities.listed.contains(own) {
            let certificate = Certificate::parse(own)?;
            certificate.check_dates(now)?;
            certificate.check_name(name)?;
        } else {
            let certificate = ParsedCertificate::try_from(own)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                &authorities.roots,
                intermediates,
                now,
                algorithms,
            )?;
            verify_server_name(&certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // The library's own checks of a handshake's signature turn down a version 1 certificate, so these use its bare key.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(certificate)?.public_key();
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(certificate)?.public_key();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
