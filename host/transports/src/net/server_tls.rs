//! TLS for listeners.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use towline_settings::{FilePath, SettingsError};

use super::tls::{authorities, identity, provider, unreadable};
use super::{Stream, linger};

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

/// A listener's certificate, ready for use.
#[derive(Clone)]
pub struct ServerTls(TlsAcceptor);

impl ServerTlsSettings {
    pub(crate) fn checks_callers(&self) -> bool {
        self.client_ca_file.is_some()
    }

    /// Reads the files.
    pub fn build(&self) -> Result<ServerTls, SettingsError> {
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(SettingsError::new)?;
        let builder = match &self.client_ca_file {
            Some(file) => {
                let roots = authorities(file).map_err(|error| error.under("client_ca_file"))?;
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build();
                builder.with_client_cert_verifier(verifier.map_err(SettingsError::new)?)
            }
            None => builder.with_no_client_auth(),
        };
        let (chain, key) = identity(&self.cert_file, &self.key_file)?;
        let config = builder.with_single_cert(chain, key);
        let config = config.map_err(|error| unreadable(&self.key_file, error).under("key_file"))?;
        Ok(ServerTls(Arc::new(config).into()))
    }
}

/// Who has connected, as far as TLS can tell.
#[derive(Default)]
pub(crate) struct Caller(Option<CertificateDer<'static>>);

impl Caller {
    /// Whether it has shown a verified certificate with this DNS name or IP address.
    pub fn is_named(&self, name: &str) -> bool {
        let certificate = self.0.as_ref().and_then(|der| ParsedCertificate::try_from(der).ok());
        certificate
            .zip(ServerName::try_from(name).ok())
            .is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}

/// Goes through the listener's TLS handshake, if it has TLS.
pub(crate) async fn admit(
    stream: TcpStream,
    tls: Option<&ServerTls>,
) -> io::Result<(Box<dyn Stream>, Caller)> {
    let Some(ServerTls(acceptor)) = tls else { return Ok((Box::new(stream), Caller::default())) };
    match acceptor.accept(stream).into_fallible().await {
        Ok(stream) => {
            let caller = Caller(stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned());
            Ok((Box::new(stream), caller))
        }
        Err((error, stream)) => {
            linger(stream).await;
            Err(error)
        }
    }
}
