//! Going past stated limits with little memory, and callers that are slow or idle.

use std::io::Write;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::*;

const MEMORY_CAP: u64 = 700_000_000;

#[test]
fn each_limit_gives_a_clear_refusal_within_a_memory_cap_and_the_node_goes_on() {
    let (site, line) = (Site::empty(), free_address());
    let wide = Vec::from_iter((0..40).map(|_| "{{ text }}")).concat();
    let more = format!(
        "maps: {{wide: {{transport: t, inputs: {{text: string}}, payload: {{template: '{wide}'}}}}}}\nqueues: {{Q: {{local: }}, SMALL: {{local: {{max_storage: 1KB}}}}}}\n\
         listeners: {{line: {{from: {{tcp: {{bind: '{line}', map: m}}}}}}}}"
    );
    site.configure("to: {file: {path: out}}", &more);
    site.edit("'127.0.0.1:0'", "'127.0.0.1:0', token: sesame");
    let node = site.start();
    prlimit(
        Some(Pid::from_child(&node.child)),
        Resource::Data,
        Rlimit { current: Some(MEMORY_CAP), maximum: None },
    )
    .unwrap();

    let (long, xml) = (|size| "x".repeat(size), "Content-Type: application/xml\r\n".to_owned());
    let entities = "<!DOCTYPE r [<!ENTITY a \"aaaaaaaaaa\"><!ENTITY b \"&a;&a;&a;&a;&a;\">]><r><n>1</n><text>&b;</text></r>";
    let cases = [
        ("/maps/m", String::new(), long(17_000_000), 413, "limit of 16MB"),
        ("/maps/m", String::new(), format!("{{\"x\":{}", "[".repeat(10_000_000)), 400, "limit of 200"),
        ("/maps/m", xml.clone(), "<a>".repeat(5_000_000), 400, "limit of 200"),
        ("/maps/m", xml, entities.into(), 400, "XML"),
        (
            "/maps/m",
            String::new(),
            format!("{{\"text\":\"\",\"n\":1{}}}", "0".repeat(10_000_000)),
            400,
            "line 1",
        ),
        ("/maps/m", String::new(), "{\"text\":\"\",\"n\":1e999999999}".into(), 422, "whole number"),
        ("/maps/wide", String::new(), order(0, &long(1000)).repeat(15_000), 413, "over 256MB"),
        ("/maps/wide", String::new(), order(0, &long(15_000_000)), 422, "limit of 100MB"),
        ("/maps/m", format!("Idempotency-Key: {}\r\n", long(256)), events(0..1), 400, "255 bytes"),
        ("/queues/Q?format=lines", String::new(), "a\n".repeat(7_000_000), 413, "over 256MB"),
        (
            "/queues/Q?format=messages",
            String::new(),
            format!("{{\"payload\":\"\",\"correlation_id\":\"{}\"}}", long(65_000)),
            413,
            "64KB",
        ),
        ("/queues/Q?priority=10", String::new(), long(1), 422, "0 to 9"),
        ("/queues/SMALL", String::new(), long(1000), 413, "can ever hold"),
        ("/queues/Q/get?wait=11m", TOKEN.into(), String::new(), 422, "up to 10m"),
    ];
    for (path, headers, body, status, cause) in cases {
        let answer = node
            .client()
            .post(path, &headers, body)
            .unwrap_or_else(|error| panic!("{cause}: {error}\n{}", site.read("stderr")));
        assert_has(answer.text(), &[cause]);
        assert_eq!(answer.status(), status, "{}", answer.text());
    }
    assert_eq!(
        node.client().post("/maps/m", &format!("X-Long: {}\r\n", long(1_000_000)), "").unwrap().status(),
        431
    );
    let mut caller = Client::connect(line);
    caller.0.get_mut().write_all(long(4_100_000).as_bytes()).unwrap();
    assert_has(&caller.line(), &["NAK", "longer than 4000000 bytes"]);

    node.accept(0..1);
    assert_eq!(site.wait_until("/ledger/delivered", 1)["ledger"]["accepted"], 1);
}

#[test]
fn idle_and_trickling_callers_give_way_but_one_that_is_waiting_for_its_answer_does_not() {
    let (site, line) = (Site::empty(), free_address());
    site.configure("to: {file: {path: out}}", &format!("queues: {{Q: {{local: }}}}\nlisteners: {{line: {{from: {{tcp: {{bind: '{line}', map: m, max_connections: 2}}}}}}}}"));
    site.edit("'127.0.0.1:0'", "'127.0.0.1:0', token: sesame, max_connections: 4");
    let node = site.start();
    let mut waiting = node.client();
    waiting.begin("/queues/Q/get?wait=5m", TOKEN, b"").unwrap();
    eventually("it is waiting", || site.status()["queues"]["Q"]["open_gets"] == 1);
    let starts = [
        (node.address, ""),
        (node.address, "POST /maps/m HTTP/1.1\r\nX: "),
        (node.address, "POST /maps/m HTTP/1.1\r\nContent-Length: 99999\r\n\r\n"),
        (line, "{"),
        (line, "{"),
    ];
    let mut slow = starts.map(|(address, start)| {
        let mut client = Client::connect(address);
        client.0.get_mut().write_all(start.as_bytes()).unwrap();
        client
    });

    let mut newcomers = Vec::new();
    eventually("three others have got in", || {
        slow[1..].iter_mut().for_each(|client| _ = client.0.get_mut().write_all(b" "));
        let mut client = node.client();
        newcomers.extend(
            client
                .post("/maps/m", "", events(0..1))
                .is_ok_and(|answer| answer.status() == 202)
                .then_some(client),
        );
        newcomers.len() == 3
    });
    let mut caller = Client::connect(line);
    caller.0.get_mut().write_all(events(1..2).as_bytes()).unwrap();
    assert_eq!(caller.line(), "OK\n");
    newcomers[0].post("/queues/Q", "", "at last").unwrap();
    assert_eq!(texts(&waiting.answer().unwrap().json()), ["at last"]);
}

#[test]
fn large_bodies_that_stall_keep_no_small_request_out() {
    let site = Site::new("to: {file: {path: out}}");
    let (node, most) = (site.start(), vec![b' '; 4_000_000]);
    let _stalled = Vec::from_iter((0..66).map(|_| {
        let mut client = node.client();
        _ = client
            .0
            .get_mut()
            .write_all(&[b"POST /maps/m HTTP/1.1\r\nContent-Length: 5000000\r\n\r\n", &most[..]].concat());
        client
    }));
    eventually("a large one is told to wait", || node.post("/maps/m", most.repeat(3)).status() == 503);
    node.accept(0..3000);
}
