//! The `http` transport's way in: proxies, OAuth2 tokens, CSRF tokens and passwords.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::support::*;

/// A site that PUTs each event through the proxy, with the tokens of this client.
fn site_for(enterprise: &Enterprise, scheme: &str, client: &str) -> Site {
    let address = |server: &Server| if scheme == "https" { server.tls_address } else { server.address };
    let (api, tokens, proxy) =
        (address(&enterprise.api), address(&enterprise.tokens), enterprise.proxy.address);
    let tls = if scheme == "https" { "tls: {ca_file: ca.pem}" } else { "" };
    let site = Site::new(&format!(
        "concurrency: 8, to: {{http: {{url: '{scheme}://{api}/parts/{{{{ n }}}}', method: put, proxy: 'http://app:secret@{proxy}', \
         auth: {{oauth2: {{token_url: '{scheme}://{tokens}/token', client_id: {client}, client_secret: secret, scope: mes}}}}, {tls}}}}}"
    ));
    enterprise.trust(&site);
    site
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn one_token_serves_every_link_and_is_fetched_again_after_a_401() {
    for scheme in ["https", "http"] {
        let mut enterprise = Enterprise::up();
        let site = site_for(&enterprise, scheme, "app");
        let node = site.start();
        node.accept(0..100);
        site.wait_until("/ledger/delivered", 100);
        assert_eq!((enterprise.part(99), enterprise.count("granted")), ("99,event".into(), 1));
        let passed_on = if scheme == "https" { "CONNECT" } else { "PUT http://" };
        eventually("the proxy has logged it", || enterprise.proxy.home.read("requests").contains(passed_on));

        // The server forgets its tokens when it restarts.
        enterprise.tokens.end(Signal::KILL);
        enterprise.tokens.start();
        node.accept(100..200);
        assert_eq!(site.wait_until("/ledger/delivered", 200)["ledger"]["dead_lettered"], 0);
        assert_eq!((enterprise.part(199), enterprise.count("granted")), ("199,event".into(), 1));
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_token_is_renewed_before_it_ends() {
    let enterprise = Enterprise::up();
    let site = site_for(&enterprise, "https", "brief");
    let (node, mut sent) = (site.start(), 0);
    eventually("it has had three tokens", || {
        node.accept(sent..sent + 1);
        sent += 1;
        enterprise.count("granted") >= 3
    });
    site.wait_until("/ledger/delivered", sent);
    assert!(!enterprise.api.home.read("requests").contains("\" 401 "));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn the_token_servers_outage_is_an_outage() {
    let mut enterprise = Enterprise::up();
    enterprise.tokens.end(Signal::KILL);
    let site = site_for(&enterprise, "https", "app");
    let node = site.start();
    node.accept(0..20);
    assert_has(&site.wait_until("/last_error/kind", "link_down").to_string(), &["the token server"]);
    enterprise.tokens.start();
    assert_eq!(site.wait_until("/ledger/delivered", 20)["ledger"]["dead_lettered"], 0);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn validate_names_the_proxy_or_the_token_as_the_stage_that_fails() {
    let mut enterprise = Enterprise::up();
    for scheme in ["https", "http"] {
        let site = site_for(&enterprise, scheme, "app");
        assert_has(&site.ok("validate t"), &[" proxy ", " token ", "gave a token"]);
        site.edit("client_secret: secret", "client_secret: hunter2hunter2");
        let said = site.fails(1, "validate t");
        assert_has(&said, &["FAILED token", "`client_secret` is wrong"]);
        site.edit("app:secret@", "app:hunter2hunter2@");
        let said = said + &site.fails(1, "validate t");
        assert_has(&said, &["407", "the proxy's login"]);
        assert!(!said.contains("hunter2"), "{said}");
    }
    enterprise.api.end(Signal::KILL);
    let said = site_for(&enterprise, "https", "app").fails(1, "validate t");
    assert_has(&said, &["FAILED proxy", "the proxy cannot reach the server"]);
}

#[test]
fn a_csrf_token_is_sent_with_its_cookie_and_fetched_again_when_it_ends() {
    static SESSION: AtomicUsize = AtomicUsize::new(0);
    let sink = Sink::answering(|request| {
        let session = SESSION.load(Ordering::Relaxed);
        let (token, cookie) = [("first", "SESSION=1"), ("second", "SESSION=2")][session];
        match (request.header("x-csrf-token"), request.header("cookie")) {
            (Some("Fetch"), _) => [
                "200 OK\r\nX-CSRF-Token: first\r\nSet-Cookie: SESSION=1; path=/; HttpOnly",
                "200 OK\r\nX-CSRF-Token: second\r\nSet-Cookie: SESSION=2; path=/; HttpOnly",
            ][session],
            sent if sent == (Some(token), Some(cookie)) => "201 Created",
            _ => "403 Forbidden\r\nX-CSRF-Token: Required",
        }
    });
    let site = Site::new(&sink.to("single, csrf: {path: /service/}"));
    let node = site.start();
    node.accept(0..3);
    sink.wait_for(3);
    SESSION.store(1, Ordering::Relaxed);
    node.accept(3..6);
    assert_eq!(sink.wait_for(6), all(0..6));
    let fetches =
        sink.requests().into_iter().filter(|request| request.first_line.starts_with("GET /service/ "));
    assert_eq!(fetches.count(), 2);
    assert_has(&site.ok("validate t"), &["a token and 1 cookie"]);
}

#[test]
fn validate_tries_a_login_where_the_path_varies_and_knows_a_proxys_401() {
    let sink = Sink::answering(|_| "401 Unauthorized");
    let site = Site::new(&sink.to("single, auth: {bearer: hunter2hunter2}").replace("/in", "/{{ n }}"));
    assert_has(&site.fails(1, "validate t"), &["FAILED login"]);
    site.configure(
        &format!("to: {{http: {{url: 'https://localhost/', proxy: 'http://a:b@{}'}}}}", sink.address),
        "",
    );
    assert_has(&site.fails(1, "validate t"), &["FAILED proxy", "the proxy's login"]);
}

#[test]
fn a_compressed_body_is_what_gzip_reads() {
    let sink = Sink::up();
    let site = Site::new(&sink.to("lines, compression: gzip"));
    site.send(0..1000);
    let mut lines = String::new();
    for request in sink.requests() {
        assert_eq!(request.header("content-encoding"), Some("gzip"));
        site.write("body.gz", &request.body);
        lines += &output_of(Command::new("gzip").arg("-dc").arg(site.path("body.gz")));
    }
    assert_eq!(numbers(&lines), all(0..1000));
}

#[test]
fn a_wrong_password_is_tried_once_for_all_links_and_then_waits_for_the_long_interval() {
    let sink = Sink::answering(|_| "401 Unauthorized");
    let to = sink.to("single, auth: {basic: {user: app, password: old}}");
    let site = Site::new(&format!("{to}, concurrency: 16, retry: {{long_interval: 1h}}"));
    let node = site.start();
    for n in 0..20 {
        node.accept(n * 10..n * 10 + 10);
        site.wait_until("/last_error/kind", "misconfigured");
    }
    assert_eq!(sink.requests().len(), 1);

    sink.answer(|_| "200 OK");
    site.edit("password: old", "password: new");
    site.ok("reload");
    site.wait_until("/ledger/delivered", 200);
}
