//! TLS for outgoing connections. The server's certificate is always verified.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use towline_settings::{FilePath, SettingsError};

use super::{Stream, broken};
use crate::stages::Stages;
use crate::{Failure, FailureKind};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// TLS 1.2 or 1.3. The server's certificate is always verified.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSettings {
    /// A PEM file of the authorities to trust, in place of the system's.
    pub(crate) ca_file: Option<FilePath>,
    /// A PEM file with this node's client certificate and its chain.
    pub(crate) cert_file: Option<FilePath>,
    /// A PEM file with that certificate's private key, unencrypted.
    pub(crate) key_file: Option<FilePath>,
    /// The name that the server's certificate must bear, if it is not the host's.
    pub(crate) server_name: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Tls {
    connector: TlsConnector,
    server_name: Option<String>,
}

impl TlsSettings {
    pub(crate) fn build(&self) -> Result<Tls, SettingsError> {
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder
            .with_safe_default_protocol_versions()
            .map_err(SettingsError::new)?
            .with_root_certificates(self.roots().map_err(|error| error.under("ca_file"))?);
        let config = match (&self.cert_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert_file), Some(key_file)) => {
                let (chain, key) = identity(cert_file, key_file)?;
                let config = builder.with_client_auth_cert(chain, key);
                config.map_err(|error| unreadable(key_file, error).under("key_file"))?
            }
            _ => return Err(SettingsError::new("`cert_file` and `key_file` go together")),
        };
        if self.server_name.as_deref().is_some_and(|name| ServerName::try_from(name).is_err()) {
            return Err(SettingsError::new("this is not a host name or an IP address").under("server_name"));
        }
        Ok(Tls { connector: Arc::new(config).into(), server_name: self.server_name.clone() })
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, SettingsError> {
        self.ca_file.as_ref().map_or_else(|| Ok(SYSTEM_ROOTS.clone()), authorities)
    }
}

pub(super) fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and quick to build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn authorities(file: &FilePath) -> Result<Arc<RootCertStore>, SettingsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|error| unreadable(file, error))?;
    }
    Ok(Arc::new(roots))
}

pub(super) fn identity(
    cert_file: &FilePath,
    key_file: &FilePath,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), SettingsError> {
    let chain = certificates(cert_file).map_err(|error| error.under("cert_file"))?;
    let key = PrivateKeyDer::from_pem_file(&key_file.0);
    Ok((chain, key.map_err(|error| unreadable(key_file, error).under("key_file"))?))
}

fn certificates(file: &FilePath) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    match CertificateDer::pem_file_iter(&file.0).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unreadable(file, "it holds no PEM certificate")),
        found => found.map_err(|error| unreadable(file, error)),
    }
}

pub(super) fn unreadable(file: &FilePath, cause: impl std::fmt::Display) -> SettingsError {
    SettingsError::new(format!("cannot use {}: {cause}", file.0.display()))
}

impl Tls {
    pub async fn handshake(
        &self,
        host: &str,
        stream: TcpStream,
        stages: &mut Stages,
    ) -> Result<Box<dyn Stream>, Failure> {
        stages.begin("tls");
        let name = self.server_name.as_deref().unwrap_or(host);
        let server = ServerName::try_from(name.to_owned())
            .map_err(|error| Failure::new(FailureKind::Misconfigured, error))?;
        let stream = self
            .connector
            .connect(server, stream)
            .await
            .map_err(|error| broken(FailureKind::LinkDown, &error))?;
        let version =
            stream.get_ref().1.protocol_version().and_then(|version| version.as_str()).unwrap_or("TLS");
        stages.pass(format!("{}, with a certificate verified for {name}", version.replace('_', ".")));
        Ok(Box::new(stream))
    }
}

/// The failure, if TLS itself turned the connection down.
pub(crate) fn tls_failure(error: &io::Error) -> Option<Failure> {
    use AlertDescription as Alert;
    use CertificateError as Certificate;
    use rustls::Error;
    let error: &Error = error.get_ref()?.downcast_ref()?;
    let hint = match error {
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "the server's certificate comes from an authority that is not trusted; name that authority in `tls.ca_file`"
        }
        Error::InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        ) => "the certificate is for another name; connect by that name, or set `tls.server_name`",
        Error::InvalidCertificate(_) => {
            "the certificate has expired or is unfit for a server, or this machine's clock is wrong"
        }
        Error::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::DecryptError,
        ) => "the server wants a client certificate that it trusts; see `tls.cert_file`",
        Error::InvalidMessage(_) => "that port does not speak TLS",
        _ => "the two ends have no TLS version or cipher in common, or the server wants a client certificate",
    };
    Some(Failure::new(FailureKind::Misconfigured, format!("TLS: {error}")).hint(hint))
}
