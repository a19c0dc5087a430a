//! What the `http` transport sends, and `validate` against it.

mod secrets;

use std::io::{BufRead, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use crate::support::*;

#[test]
fn a_request_has_its_login_headers_length_and_key_and_no_secret_is_printed() {
    let logins = [
        ("basic: {user: app, password: '${SECRET}'}", "Basic YXBwOmh1bjogI3RlcjI="),
        ("bearer: '${SECRET}'", "Bearer hun: #ter2"),
    ];
    for (auth, expected) in logins {
        let sink = Sink::answering(|_| "401 No");
        let url = format!("http://{}/in?key=ter2", sink.address);
        let mut site = Site::new(&format!(
            "to: {{http: {{url: '{url}', auth: {{{auth}}}, headers: {{X-Plant: 010}}}}}}, mapping_log: {{}}"
        ));
        site.set_env("SECRET", "hun: #ter2");
        let printed = [
            site.send(0..1),
            site.ok("status"),
            site.fails(1, "validate"),
            site.ok("log show --json"),
            site.read("data/logs/exceptions.log"),
        ];
        assert!(!printed.concat().contains("ter2"), "{printed:?}");
        assert_has(&printed[2], &["FAILED login", "likely cause: the login"]);

        let request = &sink.requests()[0];
        assert_eq!((request.first_line.as_str(), request.text()), ("POST /in?key=ter2 HTTP/1.1", "0,event"));
        let headers = ["authorization", "x-plant", "content-length", "content-type", "host"]
            .map(|name| request.header(name).unwrap());
        assert_eq!(headers, [expected, "010", "7", "text/plain; charset=utf-8", &sink.address.to_string()]);
        assert_eq!(site.log("")[0]["id"], request.header("idempotency-key").unwrap());
    }
}

#[test]
fn a_batch_is_a_json_array_or_lines() {
    let bodies = [
        ("array", "application/json", "[{\"n\":0},{\"n\":1}]"),
        ("lines", "application/x-ndjson", "{\"n\":0}\n{\"n\":1}\n"),
    ];
    for (body, content_type, expected) in bodies {
        let sink = Sink::up();
        let site = Site::new(&sink.to(body));
        site.edit("ascii: {}", "json: {fields: [n]}");
        site.send(0..2);
        assert_eq!(
            (sink.requests()[0].text(), sink.requests()[0].header("content-type")),
            (expected, Some(content_type))
        );
    }
}

#[test]
fn a_batch_in_doubt_goes_again_under_the_same_key_and_another_batch_has_another() {
    let answered = AtomicBool::new(false);
    let sink =
        Sink::answering(move |_| if answered.swap(true, Ordering::Relaxed) { "200 OK" } else { "close" });
    let site = Site::new(&sink.to("lines"));
    let node = site.start();
    node.accept(0..5);
    eventually("it has been sent", || !sink.requests().is_empty());
    node.accept(5..10);
    assert_eq!(sink.wait_for(10), all(0..10));
    let keys: Vec<String> =
        sink.requests().iter().map(|request| request.header("idempotency-key").unwrap().into()).collect();
    assert!(keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[test]
fn retry_after_is_waited_out() {
    let answered = AtomicBool::new(false);
    let sink = Sink::answering(move |_| {
        if answered.swap(true, Ordering::Relaxed) { "200 OK" } else { "429 Later\r\nRetry-After: 1" }
    });
    let site = Site::new(&sink.to("single"));
    let (node, began) = (site.start(), Instant::now());
    node.accept(0..1);
    sink.wait_for(1);
    assert!(began.elapsed().as_secs() >= 1 && sink.requests().len() == 2);
}

#[test]
fn a_server_that_closes_after_each_request_costs_no_retry() {
    let sink = Sink::answering(|_| "200 OK\r\nConnection: close");
    let site = Site::new(&format!("{}, retry: {{short_count: 0, long_count: 0}}", sink.to("single")));
    assert_has(&site.send(0..50), &["50 delivered"]);
    assert_eq!((sink.numbers(), sink.connections().0), (all(0..50), 50));
}

#[test]
fn tls_verifies_the_server_and_presents_a_client_certificate() {
    let (sink, authority, site) = (Sink::down(), Authority::new(), Site::empty());
    sink.start(Some(authority.server(sink.address)));
    authority.install(&site);
    let configure = |tls: &str| {
        site.configure(&format!("to: {{http: {{url: 'https://{}/', tls: {{{tls}}}}}}}", sink.address), "")
    };
    let faulty = [
        ("", "`tls.ca_file`"),
        ("ca_file: ca.pem, server_name: other.example", "for another name"),
        ("ca_file: ca.pem", "wants a client certificate"),
    ];
    for (n, (tls, cause)) in (0..).zip(faulty) {
        configure(tls);
        assert_has(&site.fails(1, "validate t"), &["FAILED", cause]);
        assert_has(&site.send(n..n + 1), &["0 delivered", cause]);
    }
    configure("ca_file: ca.pem, cert_file: client.pem, key_file: client.key");
    let report: serde_json::Value = serde_json::from_str(&site.ok("validate --json")).unwrap();
    let stages = report["transports"]["t"][0]["stages"].as_array().unwrap();
    assert_eq!(
        stages.iter().map(|stage| &stage["stage"]).collect::<Vec<_>>(),
        ["lookup", "tcp", "tls", "login", "destination"]
    );
    assert!(stages.iter().all(|stage| stage["ok"] == true && stage["milliseconds"].is_f64()));
    assert_eq!(sink.numbers(), [0; 0]);
    site.send(3..4);
    assert_eq!(sink.numbers(), all(0..4));
}

#[test]
fn validate_finds_the_failing_stage_sends_no_message_and_touches_no_data() {
    let sink = Sink::down();
    let site = Site::new(&sink.to("single"));
    assert_has(&site.fails(1, "validate"), &["ok     lookup", "FAILED tcp", "likely cause: nothing listens"]);
    sink.start(None);
    sink.answer(|_| "404 No");
    assert_has(&site.fails(1, "validate"), &["FAILED destination", "see `url`"]);
    sink.answer(
        |request| if request.first_line.starts_with("OPTIONS") { "200 OK\r\nAllow: POST" } else { "404 No" },
    );
    site.ok("validate");
    sink.answer(|_| "405 Only POST");
    site.ok("validate");
    assert!(
        sink.requests().iter().all(|request| !request.first_line.starts_with("POST"))
            && !site.path("data").exists()
    );
    assert_has(&site.fails(2, "validate tt"), &["did you mean `t`"]);

    // The label is too long for any name server to be asked.
    site.configure(&format!("to: {{http: {{url: 'http://{}.invalid/'}}}}", "x".repeat(70)), "");
    assert_has(&site.fails(1, "validate"), &["FAILED lookup", "misspelt"]);
}

#[test]
fn a_secret_that_the_server_echoes_is_starred_out() {
    let address = free_address();
    serve(address, None, |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            let body = format!(
                "{} {:?}",
                request.first_line,
                ["authorization", "x-key"].map(|name| request.header(name))
            );
            _ = write!(stream.get_mut(), "HTTP/1.1 401 No\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    let http = format!(
        "url: 'http://{address}/?a=1&code=hunter2', auth: {{bearer: hunter3}}, headers: {{X-Key: hunter4}}"
    );
    let site = Site::new(&format!("to: {{http: {{{http}}}}}"));
    let said = site.send(0..1);
    assert!(said.contains("Bearer ***") && !said.contains("hunter"), "{said}");
    site.edit("{bearer: hunter3}", "hunter3");
    assert!(!site.fails(2, "check").contains("hunter"));
}

#[test]
fn a_conflict_is_a_refusal_unless_the_server_may_still_be_at_work_on_that_key() {
    let calls = AtomicUsize::new(0);
    let answers = ["close", "409 Busy", "409 Busy", "409 Busy", "409 Busy", "200 OK"];
    let sink =
        Sink::answering(move |_| answers.get(calls.fetch_add(1, Ordering::Relaxed)).unwrap_or(&"409 Exists"));
    let site = Site::new(&sink.to("single"));
    let node = site.start();
    node.accept(0..2);
    site.wait_until("/ledger/dead_lettered", 1);
    assert_eq!(sink.numbers(), [0]);
}

#[test]
fn a_status_counts_against_a_message_only_if_it_is_about_a_part_that_the_message_chose() {
    let cases = [
        ("/{{ n }}", "404 No", 1),
        ("/in?n={{ n }}", "404 No", 0),
        ("/in?n={{ n }}", "414 Long", 1),
        ("/in", "414 Long", 0),
    ];
    for (target, status, dead_lettered) in cases {
        let sink = Sink::answering(move |_| status);
        let site = Site::new(&format!("to: {{http: {{url: 'http://{}{target}'}}}}", sink.address));
        site.send(0..1);
        assert_eq!(
            site.status()["transports"]["t"]["ledger"]["dead_lettered"],
            dead_lettered,
            "{target} {status}"
        );
    }
}

#[test]
fn a_login_crosses_the_network_in_the_clear_only_if_that_is_asked_for() {
    let site = Site::new("to: {http: {url: 'http://mes.invalid/', auth: {bearer: word}}}");
    assert_has(&site.fails(2, "check"), &["in the clear", "password_in_clear"]);
    site.edit("auth:", "password_in_clear: true, auth:");
    site.ok("check");
}

#[test]
fn an_answer_that_comes_before_the_request_has_been_read_counts() {
    for closes in [true, false] {
        let address = free_address();
        serve(address, None, move |mut stream| {
            let mut head = String::new();
            while stream.read_line(&mut head).is_ok_and(|count| count > 2) {}
            let status = if head.contains("Content-Length: 7\r") { "200 OK" } else { "413 Too large" };
            let close = if closes { "Connection: close\r\n" } else { "" };
            _ = stream
                .get_mut()
                .write_all(format!("HTTP/1.1 {status}\r\n{close}Content-Length: 0\r\n\r\n").as_bytes());
            // Unless it closes the connection, it never reads from it again.
            if !closes {
                loop {
                    std::thread::park();
                }
            }
        });
        let rest = format!("wmq_rest: {{url: 'http://{address}', manager: QM1, queue: Q}}");
        for to in [format!("http: {{url: 'http://{address}/'}}"), rest] {
            let site = Site::new(&format!(
                "to: {{{to}}}, retry: {{short_count: 0, long_count: 0}}, backout: {{threshold: 8}}"
            ));
            let node = site.start();
            assert_eq!(node.post("/transports/t", "x".repeat(9_000_000)).status(), 202);
            node.accept(0..1);
            let ledger = &site.wait_until("/depth", 0)["ledger"];
            assert_eq!([&ledger["dead_lettered"], &ledger["delivered"]], [1, 1]);
        }
    }
}

#[test]
fn a_multi_status_answer_holds_the_queue_and_says_why() {
    let site = Site::new(&Sink::answering(|_| "207 Multi-Status").to("lines"));
    assert_has(&site.send(0..3), &["0 delivered", "3 queued", "207", "only part of the request"]);
}

#[test]
fn a_retry_after_date_is_measured_by_the_servers_clock() {
    let calls = AtomicUsize::new(0);
    let answers = [
        "503 Later\r\nDate: Sun, 01 Jan 2090 00:00:00 GMT\r\nRetry-After: Sun, 01 Jan 2090 00:00:01 GMT",
        "503 Later\r\nRetry-After: Sun, 01 Jan 2090 00:00:01 GMT",
    ];
    let sink =
        Sink::answering(move |_| answers.get(calls.fetch_add(1, Ordering::Relaxed)).unwrap_or(&"200 OK"));
    let site = Site::new(&sink.to("single"));
    let node = site.start();
    node.accept(0..1);
    assert_eq!(sink.wait_for(1), [0]);
}
