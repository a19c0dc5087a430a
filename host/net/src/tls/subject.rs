//! The name that a certificate gives its holder.

use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

/// The object identifier 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
/// The tags of UTF8String, PrintableString, TeletexString and IA5String.
const TEXT_TAGS: [u8; 4] = [0x0c, 0x13, 0x14, 0x16];

/// The subject's common name, or else the certificate's first DNS name.
pub(super) fn name_in(certificate: &CertificateDer) -> Option<String> {
    let certificate = EndEntityCert::try_from(certificate).ok()?;
    common_name(certificate.subject()).or_else(|| certificate.valid_dns_names().next()).map(Into::into)
}

/// The last common name in a subject, which is its most specific. The library gives a subject only as DER.
fn common_name(subject: &[u8]) -> Option<&str> {
    let attributes = values(subject).flat_map(|(_, set)| values(set));
    let names = attributes.filter_map(|(_, attribute)| {
        let mut parts = values(attribute);
        let (_, kind) = parts.next()?;
        let (tag, text) = parts.next()?;
        str::from_utf8(text).ok().filter(|_| kind == COMMON_NAME && TEXT_TAGS.contains(&tag))
    });
    names.last()
}

/// The tag and the content of each DER value in some bytes, up to any that is malformed.
fn values(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (tag, length, rest) = match *bytes {
            [tag, length @ ..=0x7f, ref rest @ ..] | [tag, 0x81, length, ref rest @ ..] => {
                (tag, length.into(), rest)
            }
            [tag, 0x82, high, low, ref rest @ ..] => (tag, u16::from_be_bytes([high, low]), rest),
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length.into())?;
        bytes = rest;
        Some((tag, content))
    })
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
        name_in(parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der())
    }

    #[test]
    fn the_common_name_comes_before_a_dns_name() {
        let long = "x".repeat(300);
        let subject = [(DnType::OrganizationName, long.as_str()), (DnType::CommonName, "Presse Süd")];
        assert_eq!(name_with(&subject).as_deref(), Some("Presse Süd"));
        assert_eq!(name_with(&subject[..1]).as_deref(), Some("press1.example.com"));
    }
}
