//! Reads certificates and keys from PEM files.

use std::fmt;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use towline_settings::{FilePath, SettingsError};

/// A certificate with its chain, and its private key.
pub(super) struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

impl Identity {
    pub fn read(cert_file: &FilePath, key_file: &FilePath) -> Result<Self, SettingsError> {
        let chain = certificates(cert_file).map_err(|error| error.under("cert_file"))?;
        let key = PrivateKeyDer::from_pem_file(&key_file.0)
            .map_err(|error| unusable(key_file, error).under("key_file"))?;
        Ok(Self { chain, key })
    }
}

pub(super) fn authorities(file: &FilePath) -> Result<Arc<RootCertStore>, SettingsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|error| unusable(file, error))?;
    }
    Ok(Arc::new(roots))
}

fn certificates(file: &FilePath) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    match CertificateDer::pem_file_iter(&file.0).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(file, "it holds no PEM certificate")),
        found => found.map_err(|error| unusable(file, error)),
    }
}

pub(super) fn unusable(file: &FilePath, cause: impl fmt::Display) -> SettingsError {
    SettingsError::new(format!("cannot use {}: {cause}", file.0.display()))
}

/// Blames the certificate or the key, for a pair that the TLS library has turned down.
pub(super) fn unusable_pair(
    cert_file: &FilePath,
    key_file: &FilePath,
    error: rustls::Error,
) -> SettingsError {
    match error {
        rustls::Error::InvalidCertificate(_) => {
            unusable(cert_file, error).help("it must be an X.509 version 3 certificate").under("cert_file")
        }
        _ => unusable(key_file, error).under("key_file"),
    }
}
