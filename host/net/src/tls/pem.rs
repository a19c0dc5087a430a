//! Reads certificates and keys from PEM files.

use std::fmt;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use towline_settings::{FilePath, SettingsError};

use super::certificate::Certificate;
use super::provider;
use super::trust::Authorities;

/// Reads a certificate with its chain, and its private key.
pub(super) fn identity(
    cert_file: &FilePath,
    key_file: &FilePath,
) -> Result<Arc<CertifiedKey>, SettingsError> {
    let bad_key = |cause: &dyn fmt::Display| unusable(key_file, cause).under("key_file");
    let chain = certificates(cert_file).map_err(|error| error.under("cert_file"))?;
    let key = PrivateKeyDer::from_pem_file(&key_file.0).map_err(|error| bad_key(&error))?;
    let key = provider().key_provider.load_private_key(key).map_err(|error| bad_key(&error))?;
    let certificate =
        Certificate::parse(&chain[0]).map_err(|error| unusable(cert_file, error).under("cert_file"))?;
    if key.public_key().is_some_and(|public| public != certificate.public_key()) {
        return Err(bad_key(&"it is not the key of the first certificate in `cert_file`"));
    }
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

pub(super) fn authorities(file: &FilePath) -> Result<Authorities, SettingsError> {
    let listed = certificates(file)?;
    let mut roots = RootCertStore::empty();
    for certificate in &listed {
        roots.add(certificate.clone()).map_err(|error| unusable(file, error))?;
    }
    Ok(Authorities { roots, listed })
}

/// Reads all the certificates in a file. There is at least one.
pub(super) fn certificates(file: &FilePath) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    match CertificateDer::pem_file_iter(&file.0).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(file, "it holds no PEM certificate")),
        found => found.map_err(|error| unusable(file, error)),
    }
}

fn unusable(file: &FilePath, cause: impl fmt::Display) -> SettingsError {
    SettingsError::new(format!("cannot use {}: {cause}", file.0.display()))
}
