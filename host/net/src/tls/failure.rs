//! Tells a failure of TLS, which needs an operator, from a connection that has merely broken.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};
use towline_connector::{Failure, FailureKind};

/// Sorts an error on a link that was open. `kind` is what it means unless TLS is the cause.
pub fn broken(kind: FailureKind, error: &(dyn std::error::Error + 'static)) -> Failure {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    causes().find_map(|cause| tls_failure(cause.downcast_ref()?)).unwrap_or_else(|| {
        let message = causes().map(ToString::to_string).collect::<Vec<_>>().join(": ");
        Failure::new(kind, message).hint("the destination closed the connection, or speaks another protocol")
    })
}

/// The failure, if TLS itself turned the connection down.
fn tls_failure(error: &io::Error) -> Option<Failure> {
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
