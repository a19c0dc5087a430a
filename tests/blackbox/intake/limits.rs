//! Going past stated limits with little memory, and callers that are slow or idle.

use std::io::Write;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::*;

const MEMORY_CAP: u64 = 700_000_000;

fn limit(node: &Node, resource: Resource, value: u64) {
    let limit = Rlimit { current: Some(value), maximum: Some(value) };
    prlimit(Some(Pid::from_child(&node.child)), resource, limit).unwrap();
}

/// A site with maps whose rows are as small as rows get, and which go to two logged transports or to one that is not.
fn site_with_tiny_rows() -> Site {
    let site = Site::empty();
    site.configure(
        "to: {file: {path: out}}, initial_state: stopped, mapping_log: {}",
        "transports:
  u: {to: {file: {path: u}}, initial_state: stopped, mapping_log: {}}
  unlogged: {to: {file: {path: v}}, initial_state: stopped, store_and_forward: {max_storage: 1GB}}
queues: {Q: {local: }}
maps:
  tiny: {transport: [t, u], inputs: {v: int32}, payload: {ascii: {}}}
  none: {transport: [t, u], inputs: {v: int32}, when: v > 5, payload: {ascii: {}}}
  wide: {transport: unlogged, inputs: {v: int32}, payload: {ascii: {fields: [{input: v, width: 4000}]}}}",
    );
    site
}

fn post_rows(node: &Node, path: &str, rows: usize) -> Message {
    node.client().post(path, "Content-Type: text/csv\r\n", format!("v\n{}", "1\n".repeat(rows))).unwrap()
}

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
    limit(&node, Resource::Data, MEMORY_CAP);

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

#[test]
fn a_request_is_charged_for_its_log_lines_and_filtered_events_too() {
    let site = site_with_tiny_rows();
    let node = site.start();
    limit(&node, Resource::Data, MEMORY_CAP);
    for (path, rows) in [("/maps/tiny", 900_000), ("/maps/none", 900_000), ("/maps/wide", 100_000)] {
        let answer = post_rows(&node, path, rows);
        assert_eq!(answer.status(), 413, "{path}: {}", answer.text());
        assert_has(answer.text(), &["over 256MB", "send less"]);
    }
    // This one is too costly for the thread on which it starts, and starts again on another.
    assert_eq!(post_rows(&node, "/maps/wide", 2000).status(), 202);
    assert_eq!(site.status()["transports"]["unlogged"]["ledger"]["accepted"], 2000);
}

#[test]
fn many_costly_requests_at_once_take_turns() {
    let site = site_with_tiny_rows();
    let node = site.start();
    limit(&node, Resource::Data, 1 << 30);
    let put = format!("/queues/Q?format=lines&correlation_id={}", "x".repeat(4000));
    let cases = [("/maps/wide", 100_000), (&put, 100_000)];
    std::thread::scope(|scope| {
        for (path, rows) in cases.repeat(6) {
            let node = &node;
            scope.spawn(move || assert!([413, 503].contains(&post_rows(node, path, rows).status())));
        }
        node.accept(0..1);
    });
    assert_eq!(post_rows(&node, "/maps/tiny", 20_000).status(), 202);
}

#[test]
fn a_request_that_waits_for_room_gives_up_its_memory_to_another_large_one() {
    let site = site_with_tiny_rows();
    site.write("more.yaml", site.read("more.yaml").replace("1GB", "60MB, on_overflow: block"));
    let node = site.start();
    assert_eq!(post_rows(&node, "/maps/wide", 10_000).status(), 202);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| post_rows(&node, "/maps/wide", 10_000).status());
        eventually("the one that waits has given up", || {
            // The queue can never hold this one, which it learns only once it has had memory to be mapped in.
            assert_eq!(post_rows(&node, "/maps/wide", 20_000).status(), 413);
            waiting.is_finished()
        });
        assert_eq!(waiting.join().unwrap(), 503);
    });
}

#[test]
fn a_file_goes_through_although_one_request_could_not_hold_it() {
    let site = site_with_tiny_rows();
    site.write("rows.csv", format!("v\n{}", "1\n".repeat(800_000)));
    assert_has(&site.ok("send none rows.csv"), &["accepted 800000 events"]);
    site.write("rows.csv", format!("v\n{}", "1\n".repeat(70_000)));
    assert_has(&site.ok("send wide rows.csv"), &["accepted 70000 events"]);
}

#[test]
fn idle_callers_of_all_listeners_together_leave_open_files_for_the_rest() {
    let site = Site::empty();
    let line = free_address();
    site.configure(
        "to: {file: {path: out}}",
        &format!("listeners: {{line: {{from: {{tcp: {{bind: '{line}', map: m}}}}}}}}"),
    );
    let node = site.start();
    limit(&node, Resource::Nofile, 256);
    let _idle = Vec::from_iter([line, node.address].repeat(140).into_iter().map(Client::connect));
    eventually("some are refused", || site.status()["listeners"]["line"]["refused"].as_u64() > Some(0));
    eventually("a newcomer gets in", || {
        node.client().post("/maps/m", "", events(0..1)).is_ok_and(|answer| answer.status() == 202)
    });
    site.wait_until("/ledger/delivered", 1);
    assert!(!site.read("stderr").contains("Too many open files"));
}

#[test]
fn many_large_frames_at_once_take_turns() {
    const CALLERS: usize = 150;
    let site = Site::empty();
    let line = free_address();
    site.configure(
        "to: {file: {path: out}}",
        &format!("listeners: {{line: {{from: {{tcp: {{bind: '{line}', map: m}}}}}}}}"),
    );
    let node = site.start();
    limit(&node, Resource::Data, 500_000_000);
    let frame = format!("{{\"n\":1,\"text\":\"\",\"padding\":\"{}\"}}\n", "x".repeat(3_900_000));
    let mut callers = Vec::from_iter((0..CALLERS).map(|_| Client::connect(line)));
    std::thread::scope(|scope| {
        for caller in &mut callers {
            scope.spawn(|| {
                caller.0.get_mut().write_all(frame.as_bytes()).unwrap();
                assert_eq!(caller.line(), "OK\n");
            });
        }
    });
    site.wait_until("/ledger/delivered", CALLERS);
}
