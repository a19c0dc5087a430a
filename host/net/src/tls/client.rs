//! TLS for outgoing connections. The server's certificate is always verified.

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::TlsConnector;
use towline_connector::{Failure, FailureKind, Trace};
use towline_settings::{FilePath, SettingsError};

use super::pem::{authorities, certificates, identity};
use super::trust::{Trust, Verifier};
use super::{broken, provider};
use crate::Stream;

/// TLS 1.2 or 1.3. The server's certificate is always verified.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSettings {
    /// A PEM file of the authorities to trust, in place of the system's. A server's self-signed certificate can be one.
    pub ca_file: Option<FilePath>,
    /// In place of any authority, a PEM file with the very certificate that the server must show, whatever its names and dates.
    pub pin_file: Option<FilePath>,
    /// A PEM file with this node's client certificate and its chain.
    pub cert_file: Option<FilePath>,
    /// A PEM file with that certificate's private key, unencrypted.
    pub key_file: Option<FilePath>,
    /// The name that the server's certificate must bear, if it is not the host's.
    pub server_name: Option<String>,
    /// A protocol name to ask for with ALPN, for a server that shares its port, such as `x-amzn-mqtt-ca`.
    pub alpn: Option<String>,
}

/// A client's TLS settings, with their files read.
#[derive(Clone)]
pub struct ClientTls {
    connector: TlsConnector,
    server_name: Option<String>,
    is_pinned: bool,
}

impl TlsSettings {
    pub(crate) fn build(&self) -> Result<ClientTls, SettingsError> {
        let builder = ClientConfig::builder_with_provider(provider());
        let verifier =
            Verifier { trust: self.trust()?, algorithms: provider().signature_verification_algorithms };
        let builder = builder.with_safe_default_protocol_versions().map_err(SettingsError::new)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.cert_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert_file), Some(key_file)) => builder
                .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity(cert_file, key_file)?))),
            _ => return Err(SettingsError::new("`cert_file` and `key_file` go together")),
        };
        if self.server_name.as_deref().is_some_and(|name| ServerName::try_from(name).is_err()) {
            return Err(SettingsError::new("this is not a host name or an IP address").under("server_name"));
        }
        if self.alpn.as_ref().is_some_and(|name| !(1..256).contains(&name.len())) {
            return Err(SettingsError::new("a protocol's name has 1 to 255 bytes").under("alpn"));
        }
        config.alpn_protocols.extend(self.alpn.clone().map(String::into_bytes));
        let is_pinned = self.pin_file.is_some();
        Ok(ClientTls { connector: Arc::new(config).into(), server_name: self.server_name.clone(), is_pinned })
    }

    /// The settings that can hold for another server of the same company: its authorities and our own certificate.
    #[must_use]
    pub fn for_another_server(&self) -> Self {
        Self { pin_file: None, server_name: None, alpn: None, ..self.clone() }
    }

    fn trust(&self) -> Result<Trust, SettingsError> {
        match (&self.ca_file, &self.pin_file) {
            (None, None) => Ok(Trust::System),
            (Some(file), None) => {
                Ok(Trust::Authorities(authorities(file).map_err(|error| error.under("ca_file"))?.into()))
            }
            (None, Some(file)) => {
                Ok(Trust::Pinned(certificates(file).map_err(|error| error.under("pin_file"))?))
            }
            (Some(_), Some(_)) => Err(SettingsError::new("give either `ca_file` or `pin_file`")),
        }
    }
}

impl ClientTls {
    pub(crate) async fn handshake(
        &self,
        host: &str,
        stream: impl Stream + 'static,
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
        let certificate = if self.is_pinned {
            "the pinned certificate".into()
        } else {
            format!("a certificate verified for {name}")
        };
        trace.pass(format!("{}, with {certificate}", version.replace('_', ".")));
        Ok(Box::new(stream))
    }
}
