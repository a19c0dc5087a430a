//! Who may reach the console and the listeners.

use std::io::Read;

use crate::support::*;

const FILE: &str = "to: {file: {path: out}}";

#[test]
fn the_read_only_token_can_look_and_can_change_nothing() {
    let site = Site::new(FILE);
    let (_node, console) = (site.start(), site.console());
    let viewer = Console { token: site.read("data/console-read-only.token").trim().into(), ..site.console() };
    for call in ["GET /metrics", "GET /api/status", "GET /api/log", "GET /api/queues/t"] {
        assert_eq!(viewer.call(call).status(), 200, "{call}");
    }
    let description = console.json("GET /openapi.json");
    let paths = description["paths"].as_object().unwrap().iter();
    let changes = Vec::from_iter(paths.filter(|(_, methods)| methods["post"]["tags"][0] == "console"));
    assert!(changes.len() > 10);
    for (path, _) in changes {
        assert_eq!(viewer.call(&format!("POST {}", path.replace("{name}", "t"))).status(), 403, "{path}");
    }
    assert_eq!(viewer.call("GET /api/staging/plugin.wasm").status(), 403);
}

#[test]
fn the_console_needs_its_token_its_own_name_and_its_own_origin() {
    let site = Site::new(FILE);
    let node = site.start();
    let console @ Console { address, token, .. } = &site.console();
    assert!(
        site.read("stderr").contains(&format!("the console is at http://{address}"))
            && !site.read("stderr").contains(token)
    );
    let (host, login) = (format!("Host: {address}\r\n"), console.login());
    let cases = [
        ("GET /api/status", host.clone(), 401),
        ("GET /metrics", format!("{host}Authorization: Bearer guess\r\n"), 401),
        ("GET /api/status", format!("{host}Cookie: token={token}\r\n"), 401),
        ("GET /", "Host: rebound.example:8090\r\n".into(), 403),
        ("GET /api/status", format!("Host: localhost.example\r\n{login}"), 403),
        ("POST /api/transports/t/stop", format!("{host}{login}Origin: http://other.example\r\n"), 403),
        ("POST /api/transports/t/stop", format!("{host}{login}Origin: null\r\n"), 403),
        ("GET /api/transports/t/stop", format!("{host}{login}"), 404),
        ("GET /api/status", format!("Host: localhost:1\r\n{login}Origin: http://localhost:1\r\n"), 200),
        ("GET /", host.clone(), 200),
        ("GET /readyz", host.clone(), 200),
    ];
    for (call, headers, status) in cases {
        let answer = Client::call(*address, call, &headers, "");
        assert_eq!(answer.status(), status, "{call}\n{headers}");
        assert!(answer.header("content-security-policy").unwrap().contains("default-src 'self'"));
    }
    assert_eq!(site.transport()["stop_requested"], false);

    node.stop();
    let _node = site.start();
    assert_eq!(&site.console().token, token);
}

#[test]
fn only_plain_files_in_staging_can_be_downloaded() {
    let site = Site::new(FILE);
    site.write("staging/a b.txt", "plain");
    std::os::unix::fs::symlink(site.path("towline.yaml"), site.path("staging/link")).unwrap();
    let (_node, console) = (site.start(), site.console());
    assert_eq!(console.json("GET /api/staging").as_array().unwrap().len(), 1);
    assert_eq!(console.call("GET /api/staging/a%20b.txt").text(), "plain");
    for name in ["link", "..%2Ftowline.yaml", "../towline.yaml"] {
        assert_eq!(console.call(&format!("GET /api/staging/{name}")).status(), 404);
    }
}

#[test]
fn beyond_loopback_a_listener_must_say_who_may_send() {
    let site = Site::empty();
    Authority::new().install_server(&site, free_address());
    let (tls, mutual) = (
        "tls: {cert_file: server.pem, key_file: server.key}",
        "tls: {cert_file: server.pem, key_file: server.key, client_ca_file: ca.pem}",
    );
    let listener = |kind: &str, more: &str| {
        format!("listeners: {{far: {{from: {{{kind}: {{bind: '0.0.0.0:1', {more}}}}}}}}}")
    };
    let cases = [
        (listener("http", ""), Some("`open: true`")),
        (listener("http", &format!("token: a, {tls}")), Some("anyone who can reach")),
        (listener("http", "send_token: a"), Some("in the clear")),
        (listener("http", "allow: plant.example"), Some("such as 10.1.2.3")),
        (listener("tcp", &format!("map: m, {tls}")), Some("`allow`")),
        ("console: {bind: '0.0.0.0:1'}".into(), Some("in the clear")),
        ("console: {token: short}".into(), Some("16 characters")),
        (listener("http", &format!("send_token: a, {tls}")), None),
        (listener("http", mutual), None),
        (listener("http", "allow: [10.0.0.0/8, '::1']"), None),
        (listener("tcp", "map: m, open: true"), None),
        (format!("console: {{bind: '0.0.0.0:1', {tls}}}"), None),
    ];
    for (more, problem) in cases {
        site.configure(FILE, &more);
        match problem {
            Some(problem) => assert_has(&site.fails(2, "check"), &[problem]),
            None => _ = site.ok("check"),
        }
    }
}

#[test]
fn a_caller_without_the_token_or_outside_the_list_is_refused_and_logged() {
    let (site, [web, line]) = (Site::empty(), [free_address(), free_address()]);
    let closed = format!(
        "web: {{from: {{http: {{bind: '{web}', allow: 192.0.2.0/24}}}}}}, line: {{from: {{tcp: {{bind: '{line}', map: m, allow: 192.0.2.1}}}}}}"
    );
    site.configure(FILE, &format!("listeners: {{{closed}}}"));
    site.edit("'127.0.0.1:0'", "'127.0.0.1:0', send_token: sesame, allow: 127.0.0.0/8");
    let node = site.start();
    for path in ["/maps/m", "/transports/t", "/queues/DEAD.LETTER"] {
        assert_eq!(node.post(path, events(0..1)).status(), 401);
    }
    assert_eq!(node.client().post("/maps/m", TOKEN, events(1..2)).unwrap().status(), 202);
    for address in [web, line] {
        assert_eq!(Client::connect(address).0.read(&mut [0]).unwrap(), 0);
    }
    assert_eq!(site.wait_until("/ledger/delivered", 1)["ledger"]["accepted"], 1);
    assert_eq!([site.log("--grep send_token").len(), site.log("--grep `allow`").len()], [3, 2]);
}

#[test]
fn the_console_speaks_tls_with_a_token_that_is_never_printed() {
    let (site, address, client) = (Site::empty(), free_address(), Site::empty());
    let authority = Authority::new();
    authority.install_server(&site, address);
    site.configure(FILE, &format!("console: {{bind: '{address}', token: sixteen-characters, tls: {{cert_file: server.pem, key_file: server.key}}}}"));
    let _node = site.start();
    assert_eq!(site.ok("console"), format!("https://{address}/\n"));

    // Another node's `http` transport is the client.
    authority.install(&client);
    client.configure(&format!("to: {{http: {{url: 'https://{address}/api/transports/t/suspend', tls: {{ca_file: ca.pem}}, auth: {{bearer: sixteen-characters}}}}}}"), "");
    assert_has(&client.send(0..1), &["1 delivered"]);
    assert_eq!(site.transport()["state"], "suspended");
}
