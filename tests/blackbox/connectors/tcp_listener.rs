//! The `tcp` listener.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};

use crate::support::*;

const FILE: &str = "to: {file: {path: out}}";

fn site_listening(transport: &str, settings: &str) -> (Site, SocketAddr) {
    let (site, address) = (Site::empty(), free_address());
    site.configure(
        transport,
        &format!("listeners: {{line: {{from: {{tcp: {{bind: '{address}', {settings}}}}}}}}}"),
    );
    (site, address)
}

/// Sends bytes, hangs up, and gives all that comes back.
pub(super) fn exchange(address: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let (Client(mut stream), mut answers) = (Client::connect(address), Vec::new());
    stream.get_mut().write_all(bytes).unwrap();
    stream.get_mut().shutdown(Shutdown::Write).unwrap();
    stream.read_to_end(&mut answers).unwrap();
    answers
}

#[test]
fn each_framing_is_read_and_answered_in_kind() {
    let cases: [(&str, &[u8], &[u8]); 5] = [
        ("", b"ab\n\ncd\n", b"OK\nOK\n"),
        ("framing: {terminator: $END$}", b"ab$END$cd$END$", b"OK$END$OK$END$"),
        ("framing: {length_prefix: {bytes: 2}}", b"\0\x02ab\0\x02cd", b"\0\x02OK\0\x02OK"),
        (
            "framing: devicewise, ack: {bytes: {confirmed: 0x06}}",
            b"\0\0\0\x02\0\0\0\0ab\0\0\0\x02\0\0\0\0cd",
            b"\x06\x06",
        ),
        ("ack: none", b"ab\ncd\n", b""),
    ];
    for (settings, sent, answers) in cases {
        let (site, address) = site_listening(FILE, &format!("transport: t, {settings}"));
        let _node = site.start();
        assert_eq!(exchange(address, sent), answers, "{settings}");
        eventually("both have arrived", || site.read("out") == "ab\ncd\n");
    }
}

#[test]
fn frames_sent_ahead_are_answered_in_order_and_a_bad_one_spoils_no_other() {
    let (site, address) = site_listening(FILE, "map: m");
    let _node = site.start();
    let sent = [events(0..500), "{\"n\":\"x\"}\n".into(), events(500..1000), "{\"n\":".into()].concat();
    let answers = String::from_utf8(exchange(address, sent.as_bytes())).unwrap();
    let answers: Vec<&str> = answers.lines().collect();
    assert_eq!(answers.len(), 1002);
    assert!(answers[..500].iter().chain(&answers[501..1001]).all(|answer| *answer == "OK"));
    assert_has(answers[500], &["NAK ", "field `n`"]);
    assert_has(answers[1001], &["NAK ", "within a frame"]);
    site.wait_until("/ledger/delivered", 1000);
    assert_eq!(numbers(&site.read("out")), all(0..1000));
}

#[test]
fn nothing_is_acknowledged_before_its_sync() {
    let (mut site, address) = site_listening(FILE, "map: m");
    let faults = Faults::install(&mut site);
    let (_node, mut client) = (site.start(), Client::connect(address));
    faults.on("hold-sync");
    let syncs = faults.syncs();
    client.0.get_mut().write_all(events(0..1).as_bytes()).unwrap();
    eventually("a sync has begun", || faults.syncs() > syncs);
    assert!(!client.has_answer());
    faults.off("hold-sync");
    assert_eq!(client.line(), "OK\n");
    faults.on("disk-full");
    faults.on("fail-sync");
    client.0.get_mut().write_all(events(1..2).as_bytes()).unwrap();
    assert!(client.line().starts_with("BUSY "));
}

#[test]
fn a_caller_that_takes_no_answer_has_its_bad_frames_kept() {
    let (site, address) = site_listening(FILE, "map: m, ack: none");
    let _node = site.start();
    exchange(address, [&events(0..1), "nonsense\n", &events(1..2), "{\"n\":2"].concat().as_bytes());
    site.wait_until("/ledger/delivered", 2);
    let letters = site.browse("DEAD.LETTER");
    assert_eq!([&letters[0]["payload"], &letters[1]["payload"]], ["nonsense", "{\"n\":2"]);
}

#[test]
fn a_frame_past_the_limit_and_a_web_page_are_turned_away() {
    let (site, address) = site_listening(FILE, "transport: t, max_frame: 1KB");
    let _node = site.start();
    assert!(exchange(address, &[b'x'; 2000]).starts_with(b"NAK "));
    assert_eq!(exchange(address, b"POST / HTTP/1.1\r\n\r\nforged\n"), b"NAK it speaks HTTP\n");
    assert_eq!(site.transport()["ledger"]["accepted"], 0);
}

/// A site whose stopped transport has room for one frame of [`large_frame`].
fn site_with_little_room(on_overflow: &str, settings: &str) -> (Site, SocketAddr) {
    let store = format!("store_and_forward: {{max_storage: 1KB, on_overflow: {on_overflow}}}");
    site_listening(&format!("{FILE}, initial_state: stopped, {store}"), &format!("transport: t, {settings}"))
}

fn large_frame(n: u64) -> String {
    format!("{n},{}\n", "x".repeat(600))
}

fn send_until_it_waits(site: &Site, address: SocketAddr) -> Client {
    let mut client = Client::connect(address);
    client.0.get_mut().write_all([0, 1, 2].map(large_frame).concat().as_bytes()).unwrap();
    eventually("it reports the wait", || site.status()["listeners"]["line"]["trouble"].is_string());
    client
}

#[test]
fn frames_that_wait_for_room_are_trouble_and_are_not_counted_as_refused() {
    for (on_overflow, ack) in [("discard_new", "none"), ("block", "none"), ("block", "reply")] {
        let (site, address) = site_with_little_room(on_overflow, &format!("ack: {ack}"));
        let _node = site.start();
        let _client = send_until_it_waits(&site, address);
        site.ok("transport start t");
        assert_eq!(site.wait_until("/ledger/delivered", 3)["ledger"]["refused"], 0);
        assert_eq!(numbers(&site.read("out")), all(0..3));
        eventually("the trouble is over", || site.status()["listeners"]["line"]["trouble"].is_null());
        assert_eq!(site.status()["listeners"]["line"]["refused"], 0);
    }
}

#[test]
fn a_stop_keeps_the_frames_and_the_part_of_one_that_were_waiting() {
    let (site, address) = site_with_little_room("block", "ack: none");
    let node = site.start();
    let mut client = send_until_it_waits(&site, address);
    client.0.get_mut().write_all((large_frame(3) + "4,part").as_bytes()).unwrap();
    node.stop();
    let letters = site.browse("DEAD.LETTER");
    let kept = Vec::from_iter(letters.iter().map(|letter| numbers(letter["payload"].as_str().unwrap())[0]));
    assert_eq!(kept, all(1..5));
}

#[test]
fn a_caller_that_gets_no_answers_is_never_dropped_without_a_record() {
    let (site, address) = site_listening(FILE, "map: m, ack: none, max_connections: 1");
    let _node = site.start();
    let mut first = Client::connect(address);
    first.0.get_mut().write_all(events(0..1).as_bytes()).unwrap();
    site.wait_until("/ledger/delivered", 1);
    let _second = Client::connect(address);
    assert_has(site.wait_for_event("gap", "line")["detail"].as_str().unwrap(), &["limit of 1 connections"]);
    assert_eq!(site.status()["listeners"]["line"]["refused"], 1);

    let (site, address) = site_listening(FILE, "map: m, ack: none, max_frame: 100");
    let _node = site.start();
    let mut client = Client::connect(address);
    client.0.get_mut().write_all(("x".repeat(2000) + "\n" + &events(0..1)).as_bytes()).unwrap();
    assert_has(site.wait_for_event("gap", "line")["detail"].as_str().unwrap(), &["longer than 100 bytes"]);
}

#[test]
fn settings_that_cannot_work_are_errors() {
    let cases = [
        ("ack: {reply: {refused: OK}}", "could not tell a refusal"),
        ("allow: []", "nobody could connect"),
        ("allow: [10.1.0.0/16], open: true", "would be ignored"),
    ];
    for (settings, cause) in cases {
        let (site, _) = site_listening(FILE, &format!("map: m, {settings}"));
        assert_has(&site.fails(2, "check"), &[cause]);
    }
}
