//! What a certificate says. Unlike the TLS library, this reads version 1 certificates too.

use rustls::CertificateError;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

pub(super) struct Certificate<'a> {
    der: &'a CertificateDer<'a>,
    parsed: X509Certificate<'a>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a CertificateDer<'a>) -> Result<Self, CertificateError> {
        let (_, parsed) = X509Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
        Ok(Self { der, parsed })
    }

    pub fn public_key(&self) -> SubjectPublicKeyInfoDer<'a> {
        self.parsed.tbs_certificate.subject_pki.raw.into()
    }

    /// The subject's common name, or else the certificate's first DNS name.
    pub fn name(&self) -> Option<String> {
        let first_dns_name = || {
            let names = &self.parsed.subject_alternative_name().ok()??.value.general_names;
            names
                .iter()
                .find_map(|name| if let GeneralName::DNSName(name) = name { Some(*name) } else { None })
        };
        self.common_name().or_else(first_dns_name).map(Into::into)
    }

    /// The last common name in the subject, which is its most specific.
    fn common_name(&self) -> Option<&str> {
        self.parsed
            .subject()
            .iter_common_name()
            .filter_map(|name| str::from_utf8(name.as_slice()).ok())
            .last()
    }

    /// Checks the name as OpenSSL does: the common name counts only if there are no alternative names.
    pub fn check_name(&self, name: &ServerName) -> Result<(), rustls::Error> {
        if !matches!(self.parsed.subject_alternative_name(), Ok(None)) {
            return verify_server_name(&ParsedCertificate::try_from(self.der)?, name);
        }
        match self.common_name() {
            Some(common) if common.eq_ignore_ascii_case(&name.to_str()) => Ok(()),
            common => {
                let presented = common.map(Into::into).into_iter().collect();
                Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented }.into())
            }
        }
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = self.parsed.validity();
        match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
            now if now < validity.not_before.timestamp() => Err(CertificateError::NotValidYet),
            now if now > validity.not_after.timestamp() => Err(CertificateError::Expired),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn name_with(subject: &[(DnType, &str)]) -> Option<String> {
        let mut parameters = CertificateParams::new(["press1.example.com".to_owned()]).unwrap();
        parameters.distinguished_name = DistinguishedName::new();
        for (kind, value) in subject {
            parameters.distinguished_name.push(kind.clone(), *value);
        }
        Certificate::parse(parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der())
            .unwrap()
            .name()
    }

    #[test]
    fn the_common_name_comes_before_a_dns_name() {
        let long = "x".repeat(300);
        let subject = [(DnType::OrganizationName, long.as_str()), (DnType::CommonName, "Presse Süd")];
        assert_eq!(name_with(&subject).as_deref(), Some("Presse Süd"));
        assert_eq!(name_with(&subject[..1]).as_deref(), Some("press1.example.com"));
    }
}
