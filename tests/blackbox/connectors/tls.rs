//! Which certificates a connector trusts. They are made by OpenSSL, as a server's administrator makes them.

use std::process::Command;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::support::*;

fn openssl(site: &Site, arguments: &str) {
    output_of(Command::new("openssl").args(arguments.split(' ')).current_dir(site.path("")));
}

/// Makes `NAME.pem` and `NAME.key`, self-signed.
fn self_signed(site: &Site, name: &str, options: &str) {
    openssl(site, &format!("req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem {options}"));
}

fn serving(site: &Site, name: &str) -> ServerConfig {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let certificate = CertificateDer::from_pem_file(site.path(&format!("{name}.pem"))).unwrap();
    let key = PrivateKeyDer::from_pem_file(site.path(&format!("{name}.key"))).unwrap();
    let identity = CertifiedKey::new(vec![certificate], provider.key_provider.load_private_key(key).unwrap());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    builder.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
}

fn aim(site: &Site, sink: &Sink, tls: &str) {
    site.configure(&format!("to: {{http: {{url: 'https://{}/', tls: {{{tls}}}}}}}", sink.address), "");
}

#[test]
fn a_self_signed_certificate_is_trusted_as_its_own_authority_but_only_for_its_names() {
    let (site, sink) = (Site::empty(), Sink::down());
    let names = format!("-subj /CN=mes -addext subjectAltName=IP:{}", sink.address.ip());
    self_signed(&site, "mes", &names);
    self_signed(&site, "impostor", &names);
    sink.start(Some(serving(&site, "mes").into()));
    for (tls, cause) in [
        ("", "self-signed"),
        ("ca_file: impostor.pem", "FAILED tls"),
        ("ca_file: mes.pem, server_name: other", "another name"),
    ] {
        aim(&site, &sink, tls);
        assert_has(&site.fails(1, "validate t"), &[cause]);
    }
    aim(&site, &sink, "ca_file: mes.pem");
    site.send(0..2);
    assert_eq!(sink.numbers(), [0, 1]);
}

#[test]
fn a_pin_trusts_one_certificate_of_any_form_and_errors_point_to_it() {
    let (site, sink) = (Site::empty(), Sink::down());
    self_signed(&site, "authority", "-subj /CN=authority");
    openssl(&site, "req -newkey rsa:2048 -nodes -keyout old.key -out old.csr -subj /CN=PLC-7");
    for name in ["old", "renewed"] {
        openssl(
            &site,
            &format!("x509 -req -in old.csr -CA authority.pem -CAkey authority.key -out {name}.pem"),
        );
    }
    sink.start(Some(serving(&site, "old").into()));
    for (tls, cause) in [
        ("ca_file: authority.pem", "`tls.pin_file`"),
        ("pin_file: renewed.pem", "not the pinned one"),
        ("pin_file: authority.pem", "not the pinned one"),
    ] {
        aim(&site, &sink, tls);
        assert_has(&site.fails(1, "validate t"), &["FAILED tls", cause]);
    }
    aim(&site, &sink, "pin_file: old.pem");
    site.send(0..2);
    assert_eq!(sink.numbers(), [0, 1]);
}

#[test]
fn a_pinned_certificate_is_no_use_without_its_key() {
    let (site, sink) = (Site::empty(), Sink::down());
    self_signed(&site, "mes", "-subj /CN=mes");
    self_signed(&site, "impostor", "-subj /CN=mes");
    site.write("impostor.pem", site.read("mes.pem"));
    sink.start(Some(serving(&site, "impostor").into()));
    aim(&site, &sink, "pin_file: mes.pem");
    assert_has(&site.fails(1, "validate t"), &["FAILED tls"]);
}

#[test]
fn the_systems_authorities_are_read_again_at_a_reload() {
    let (mut site, sink) = (Site::empty(), Sink::down());
    self_signed(&site, "other", "-subj /CN=other");
    self_signed(&site, "mes", &format!("-subj /CN=mes -addext subjectAltName=IP:{}", sink.address.ip()));
    sink.start(Some(serving(&site, "mes").into()));
    site.write("system.pem", site.read("other.pem"));
    let system = site.path("system.pem");
    site.set_env("SSL_CERT_FILE", system.to_str().unwrap());
    aim(&site, &sink, "");
    let node = site.start();
    node.accept(0..1);
    site.wait_until("/last_error/kind", "misconfigured");
    site.write("system.pem", site.read("other.pem") + &site.read("mes.pem"));
    site.ok("reload");
    assert_eq!(sink.wait_for(1), [0]);
}

#[test]
fn a_protocol_is_asked_for_with_alpn() {
    let (site, sink) = (Site::empty(), Sink::down());
    self_signed(&site, "mes", "-subj /CN=mes");
    let mut server = serving(&site, "mes");
    server.alpn_protocols = vec![b"http/1.1".into()];
    sink.start(Some(server.into()));
    aim(&site, &sink, "pin_file: mes.pem, alpn: mqtt");
    assert_has(&site.fails(1, "validate t"), &["FAILED tls", "`tls.alpn`"]);
    aim(&site, &sink, "pin_file: mes.pem, alpn: http/1.1");
    site.ok("validate t");
}

#[test]
fn a_server_that_is_silent_after_tcp_is_not_called_down() {
    let silent = std::net::TcpListener::bind(free_address()).unwrap();
    let to = format!("to: {{http: {{url: 'https://{}/'}}}}", silent.local_addr().unwrap());
    let said = Site::new(&format!("{to}, timeouts: {{connection: 200ms}}")).fails(1, "validate t");
    assert_has(&said, &["FAILED tls", "the port is open, but does not answer TLS"]);
}
