//! Runs the conformance suite on every connector. Each file has the far ends of one protocol.

mod amqp;
mod caller;
mod channel;
mod file;
mod flaws;
mod http;
mod inner_listeners;
#[cfg(feature = "kafka")]
mod kafka;
mod machines;
mod mqtt;
mod pollers;
mod postgres;
mod real_server;
mod tcp;
mod wmq;

use std::net::SocketAddr;

use towline_conformance::{Credentials, FarEnd, Report, Suite};

use crate::support::*;

fn suite() -> Suite {
    Suite::new(env!("CARGO_BIN_EXE_towline"))
}

#[track_caller]
fn assert_passed(report: &Report) {
    println!("{report}");
    assert!(report.is_ok());
}

#[track_caller]
fn check_destination(mut far_end: impl FarEnd) {
    assert_passed(&suite().check_destination(&mut far_end));
}

#[track_caller]
fn check_source(mut far_end: impl FarEnd) {
    assert_passed(&suite().check_source(&mut far_end));
}

fn host_and_port(address: SocketAddr) -> String {
    format!("host: {}, port: {}", address.ip(), address.port())
}

/// A server's second port, which has TLS and no relay.
struct TlsPort {
    address: SocketAddr,
    authority: Authority,
}

impl TlsPort {
    fn new() -> Self {
        Self { address: free_address(), authority: Authority::new() }
    }

    /// Writes the files that [`Self::choose`] names.
    fn install(&self, site: &towline_conformance::Site) {
        let site = Site::from(site);
        Authority::new().install(&site);
        site.write("stranger.pem", site.read("ca.pem"));
        self.authority.install(&site);
    }

    /// The address for these credentials, and the `tls` setting if they have one.
    fn choose(&self, credentials: Credentials, relay: &Relay) -> (SocketAddr, String) {
        let ca_file = match credentials {
            Credentials::Valid | Credentials::WrongPassword => return (relay.address, String::new()),
            Credentials::TrustedCertificate => "ca.pem",
            Credentials::UntrustedCertificate => "stranger.pem",
        };
        (self.address, format!("tls: {{ca_file: {ca_file}, cert_file: client.pem, key_file: client.key}}"))
    }
}
