//! TLS for outgoing connections. The server's certificate is always verified.

use std::sync::{Arc, LazyLock};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use towline_connector::{Failure, FailureKind, Trace};
use towline_settings::{FilePath, SettingsError};

use super::pem::{Identity, authorities, unusable_pair};
use super::{broken, provider};
use crate::Stream;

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
    pub ca_file: Option<FilePath>,
    /// A PEM file with this node's client certificate and its chain.
    pub cert_file: Option<FilePath>,
    /// A PEM file with that certificate's private key, unencrypted.
    pub key_file: Option<FilePath>,
    /// The name that the server's certificate must bear, if it is not the host's.
    pub server_name: Option<String>,
}

/// A client's TLS settings, with their files read.
#[derive(Clone)]
pub struct ClientTls {
    connector: TlsConnector,
    server_name: Option<String>,
}

impl TlsSettings {
    pub(crate) fn build(&self) -> Result<ClientTls, SettingsError> {
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder
            .with_safe_default_protocol_versions()
            .map_err(SettingsError::new)?
            .with_root_certificates(self.roots().map_err(|error| error.under("ca_file"))?);
        let config = match (&self.cert_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert_file), Some(key_file)) => {
                let Identity { chain, key } = Identity::read(cert_file, key_file)?;
                let config = builder.with_client_auth_cert(chain, key);
                config.map_err(|error| unusable_pair(cert_file, key_file, error))?
            }
            _ => return Err(SettingsError::new("`cert_file` and `key_file` go together")),
        };
        if self.server_name.as_deref().is_some_and(|name| ServerName::try_from(name).is_err()) {
            return Err(SettingsError::new("this is not a host name or an IP address").under("server_name"));
        }
        Ok(ClientTls { connector: Arc::new(config).into(), server_name: self.server_name.clone() })
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, SettingsError> {
        self.ca_file.as_ref().map_or_else(|| Ok(SYSTEM_ROOTS.clone()), authorities)
    }
}

impl ClientTls {
    pub(crate) async fn handshake(
        &self,
        host: &str,
        stream: TcpStream,
        trace: &mut Trace,
    ) -> Result<Box<dyn Stream>, Failure> {
        trace.begin("tls");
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
        trace.pass(format!("{}, with a certificate verified for {name}", version.replace('_', ".")));
        Ok(Box::new(stream))
    }
}
