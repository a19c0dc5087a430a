//! TLS for listeners.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use towline_connector::{Failure, FailureKind, Trace};
use towline_settings::{FilePath, SettingsError};

use super::certificate::Certificate;
use super::pem::{authorities, identity};
use super::provider;
use crate::{Stream, linger};

/// TLS 1.2 or 1.3.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerTlsSettings {
    /// A PEM file with this node's certificate and its chain.
    cert_file: FilePath,
    /// A PEM file with that certificate's private key, unencrypted.
    key_file: FilePath,
    /// A PEM file of authorities. With it, every caller must show a certificate from one of them.
    client_ca_file: Option<FilePath>,
}

impl ServerTlsSettings {
    /// True if every caller must show a certificate.
    pub fn checks_callers(&self) -> bool {
        self.client_ca_file.is_some()
    }

    fn build(&self) -> Result<ServerTls, SettingsError> {
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(SettingsError::new)?;
        let builder = match &self.client_ca_file {
            Some(file) => {
                let roots = authorities(file).map_err(|error| error.under("client_ca_file"))?.roots.into();
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build();
                builder.with_client_cert_verifier(verifier.map_err(SettingsError::new)?)
            }
            None => builder.with_no_client_auth(),
        };
        let identity = identity(&self.cert_file, &self.key_file)?;
        let config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone())));
        Ok(ServerTls { acceptor: Arc::new(config).into(), identity })
    }
}

/// A listener's TLS settings, with their files read.
#[derive(Clone)]
pub struct ServerTls {
    acceptor: TlsAcceptor,
    identity: Arc<CertifiedKey>,
}

impl ServerTls {
    /// Reads the files that a listener's `tls` names, if it has that setting.
    pub fn from_settings(tls: Option<&ServerTlsSettings>) -> Result<Option<Self>, SettingsError> {
        tls.map(ServerTlsSettings::build).transpose().map_err(|error| error.under("tls"))
    }

    /// The `tls` stage of `validate`. Reading the files has shown that the key fits, so this checks the dates.
    pub(crate) fn validate(&self, trace: &mut Trace) -> Result<(), Failure> {
        trace.begin("tls");
        let check = |der| Certificate::parse(der)?.check_dates(UnixTime::now());
        if let Some(Err(error)) = self.identity.cert.first().map(check) {
            let hint = "`tls.cert_file` needs renewing, or this machine's clock is wrong";
            return Err(Failure::new(FailureKind::Misconfigured, error).hint(hint));
        }
        trace.pass("the certificate is in date, and the key fits it");
        Ok(())
    }
}

/// The verified certificate that a caller has shown, if it has shown one.
#[derive(Default)]
pub struct PeerCertificate(Option<CertificateDer<'static>>);

impl PeerCertificate {
    /// The common name of its subject, or else its first DNS name.
    pub fn name(&self) -> Option<String> {
        Certificate::parse(self.0.as_ref()?).ok()?.name()
    }

    /// True if there is a certificate, and it bears this DNS name or IP address.
    pub fn is_named(&self, name: &str) -> bool {
        let certificate = self.0.as_ref().and_then(|der| ParsedCertificate::try_from(der).ok());
        certificate
            .zip(ServerName::try_from(name).ok())
            .is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}

/// Goes through the listener's TLS handshake, if it has TLS.
pub async fn accept_tls(
    stream: TcpStream,
    tls: Option<&ServerTls>,
) -> io::Result<(Box<dyn Stream>, PeerCertificate)> {
    let Some(tls) = tls else { return Ok((Box::new(stream), PeerCertificate::default())) };
    match tls.acceptor.accept(stream).into_fallible().await {
        Ok(stream) => {
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
            Ok((Box::new(stream), PeerCertificate(certificate)))
        }
        Err((error, stream)) => {
            linger(stream).await;
            Err(error)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes_validation(expiry_year: i32) -> bool {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut parameters = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
        parameters.not_after = rcgen::date_time_ymd(expiry_year, 1, 1);
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, pem: String| {
            let path = folder.path().join(name);
            std::fs::write(&path, pem).unwrap();
            FilePath(path)
        };
        let settings = ServerTlsSettings {
            cert_file: write("cert.pem", parameters.self_signed(&key).unwrap().pem()),
            key_file: write("key.pem", key.serialize_pem()),
            client_ca_file: None,
        };
        settings.build().unwrap().validate(&mut Trace::for_validation()).is_ok()
    }

    #[test]
    fn validate_fails_an_expired_certificate() {
        assert!(passes_validation(4000));
        assert!(!passes_validation(2001));
    }
}
