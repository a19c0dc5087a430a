//! The node's own certificate, which it makes once, and the servers' certificates.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use opcua::crypto::{CertificateStore, X509, X509Data};
use towline_net::Address;
use towline_settings::SettingsError;

/// A certificate that ran out would stop the line, and every server would have to be told of the next one.
const VALID_DAYS: u32 = 20 * 365;

/// The node's folder of certificates. The library decides its layout.
pub(crate) struct Certificates {
    pub folder: PathBuf,
    node: String,
}

impl Certificates {
    /// The certificate has the node's name in it, so each name has a folder.
    pub fn new(data: &Path, node: &str) -> Self {
        Self { folder: data.join("opcua").join(node), node: node.into() }
    }

    pub fn application_name(&self) -> String {
        format!("Towline {}", self.node)
    }

    pub fn application_uri(&self) -> String {
        format!("urn:towline:{}", self.node)
    }

    /// The file that a server must be told to trust.
    pub fn own_file(&self) -> PathBuf {
        CertificateStore::new(&self.folder).own_certificate_path()
    }

    /// Makes the node's certificate unless it has one, and checks that it can be used.
    pub fn ensure_own(&self) -> io::Result<()> {
        if !self.folder.exists() {
            self.make_own()?;
        }
        let store = CertificateStore::new(&self.folder);
        store.read_own_cert().and(store.read_own_pkey()).map(drop).map_err(io::Error::other)
    }

    /// The folder appears whole, and only its owner can read it. If two listeners race, the first one's stays.
    fn make_own(&self) -> io::Result<()> {
        let parent = self.folder.parent().unwrap_or(&self.folder);
        fs::create_dir_all(parent)?;
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        let store = CertificateStore::new(draft.path());
        let subject = X509Data {
            key_size: 2048,
            common_name: self.application_name(),
            organization: "Towline".into(),
            organizational_unit: String::new(),
            country: String::new(),
            state: String::new(),
            alt_host_names: X509Data::alt_host_names(&self.application_uri(), None, false, true, false),
            certificate_duration_days: VALID_DAYS,
        };
        store.create_and_store_application_instance_cert(&subject, false).map_err(io::Error::other)?;
        fs::set_permissions(store.own_private_key_path(), Permissions::from_mode(0o600))?;
        for file in [store.own_certificate_path(), store.own_private_key_path()] {
            file.ancestors().take(3).try_for_each(|path| File::open(path)?.sync_all())?;
        }
        if let Err(error) = fs::rename(draft.path(), &self.folder)
            && !self.folder.exists()
        {
            return Err(error);
        }
        File::open(parent)?.sync_all()
    }

    /// Saves a certificate that is not trusted, where an engineer can look at it.
    pub fn save_offered(&self, server: &Address, certificate: &[u8]) -> io::Result<PathBuf> {
        let folder = self.folder.join("offered");
        fs::create_dir_all(&folder)?;
        let file = folder.join(format!("{}-{}.der", server.host, server.port));
        fs::write(&file, certificate).map(|()| file)
    }
}

/// The certificate in a `pin_file`, in DER.
pub(crate) fn read_pin(path: &Path) -> Result<Vec<u8>, SettingsError> {
    let bytes = fs::read(path)
        .map_err(|error| SettingsError::new(format!("cannot read {}: {error}", path.display())))?;
    if X509::from_der(&bytes).is_ok() {
        return Ok(bytes);
    }
    let from_pem = X509::from_pem(bytes.trim_ascii()).and_then(|certificate| certificate.to_der());
    from_pem
        .map_err(|_| SettingsError::new(format!("{} is not one certificate in DER or PEM", path.display())))
}

/// A certificate's name, and the SHA-1 thumbprint by which servers show it.
pub(crate) fn describe(certificate: &X509) -> String {
    let name = certificate.common_name().unwrap_or_default();
    format!(
        "\"{}\", thumbprint {}",
        name.escape_debug(),
        certificate.thumbprint().as_hex_string().to_uppercase()
    )
}
