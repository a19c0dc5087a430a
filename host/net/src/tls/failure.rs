//! Tells a failure of TLS, which needs an operator, from a connection that has merely broken.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};
use towline_connector::{Failure, FailureKind};

/// Sorts an error on a link that was open. `kind` is what it means unless TLS is the cause.
pub fn broken(kind: FailureKind, error: &(dyn std::error::Error + 'static)) -> Failure {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    causes().find_map(|cause| tls_failure(cause.downcast_ref()?)).unwrap_or_else(|| {
        // The TLS library's own words for an abrupt end are a lecture with a link.
        let describe = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref::<io::Error>() {
            Some(error) if error.kind() == io::ErrorKind::UnexpectedEof => "unexpected end of file".into(),
            _ => cause.to_string(),
        };
        let message = causes().map(describe).collect::<Vec<_>>().join(": ");
        Failure::new(kind, message).hint("the server closed the connection, or speaks another protocol")
    })
}

/// The failure, if TLS itself turned the connection down.
fn tls_failure(error: &io::Error) -> Option<Failure> {
    let error: &Error = error.get_ref()?.downcast_ref()?;
    let hint = match error {
        Error::InvalidCertificate(error) => certificate_hint(error),
        Error::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::DecryptError,
        ) => "the server wants a client certificate that it trusts; see `tls.cert_file`",
        Error::AlertReceived(Alert::NoApplicationProtocol) => {
            "the server does not offer the protocol in `tls.alpn`"
        }
        Error::InvalidMessage(_) => "that port does not speak TLS",
        _ => "the two ends have no TLS version or cipher in common, or the server wants a client certificate",
    };
    let message = match error {
        Error::InvalidCertificate(Certificate::ApplicationVerificationFailure) => {
            "the certificate is not the pinned one".into()
        }
        Error::InvalidCertificate(Certificate::Other(cause)) => format!("invalid peer certificate: {cause}"),
        error => error.to_string(),
    };
    Some(Failure::new(FailureKind::Misconfigured, format!("TLS: {message}")).hint(hint))
}

fn certificate_hint(error: &Certificate) -> &'static str {
    match error {
        Certificate::UnknownIssuer => {
            "the server's certificate comes from an authority that is not trusted; name that authority in `tls.ca_file`"
        }
        Certificate::BadSignature => {
            "the certificate is not from the authority in `tls.ca_file`, or it has an RSA key of under 2048 bits"
        }
        Certificate::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "the certificate has only a common name, which is an old form; trust it with `tls.pin_file`"
        }
        Certificate::NotValidForName | Certificate::NotValidForNameContext { .. } => {
            "the certificate is for another name; connect by that name, or set `tls.server_name` or `tls.pin_file`"
        }
        Certificate::ApplicationVerificationFailure => {
            "the server has a new certificate, or is not the right one; if it is, renew `tls.pin_file`"
        }
        Certificate::Expired
        | Certificate::ExpiredContext { .. }
        | Certificate::NotValidYet
        | Certificate::NotValidYetContext { .. } => {
            "the certificate has expired, or this machine's clock is wrong"
        }
        Certificate::Other(cause)
            if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
        {
            "the server's certificate is self-signed; name it in `tls.ca_file` or `tls.pin_file`"
        }
        _ => {
            "the certificate is of an old form, such as version 1, or unfit for a server; trust it with `tls.pin_file`"
        }
    }
}
