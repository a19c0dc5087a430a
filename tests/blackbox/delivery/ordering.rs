//! `order_by`, which keeps each key's messages in order while keys go side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::support::*;

const KEYS: u64 = 20;

fn keyed(numbers: Range<u64>) -> String {
    numbers.map(|n| format!("{{\"n\":{n},\"text\":\"key {}\"}}\n", n % KEYS)).collect()
}

fn accept(node: &Node, numbers: Range<u64>) {
    assert_eq!(node.post("/maps/m", keyed(numbers)).status(), 202);
}

fn ordered(sink: &Sink, body: &str, more: &str) -> Site {
    Site::new(&format!("{}, concurrency: 8, order_by: text, {more}", sink.to(body)))
}

/// Finds that just these have arrived, and that each key's first arrivals are in order.
#[track_caller]
fn expect_in_order(sink: &Sink, expected: impl Iterator<Item = u64>) {
    let (mut seen, mut last) = (BTreeSet::new(), BTreeMap::new());
    for n in sink.numbers().into_iter().filter(|n| seen.insert(*n)) {
        let before = last.insert(n % KEYS, n);
        assert!(before < Some(n), "{n} came after {before:?}");
    }
    assert_eq!(seen, expected.collect());
}

#[test]
fn each_key_keeps_its_order_through_failures_refusals_and_kills() {
    const ROUND: u64 = 1500;
    let is_bad = |n: &u64| n % 401 == 7;
    for body in ["single", "lines"] {
        let random = Mutex::new(fastrand::Rng::with_seed(18));
        let sink = Sink::answering(move |request| match random.lock().unwrap().u32(..200) {
            _ if numbers(request.text()).iter().any(is_bad) => "422 Unprocessable",
            0 => "503 Unavailable",
            1..4 => "500 Error",
            4 => "close",
            _ => "200 OK",
        });
        let site = ordered(&sink, body, "batch: {max_messages: 10}");
        for round in 0..4 {
            let (node, before) = (site.start(), sink.requests().len());
            accept(&node, round * ROUND..(round + 1) * ROUND);
            eventually("it is at work", || sink.requests().len() > before + 50);
        }
        let _node = site.start();
        site.wait_until("/depth", 0);
        expect_in_order(&sink, (0..4 * ROUND).filter(|n| !is_bad(n)));
        assert_eq!(
            BTreeSet::from_iter(site.take_numbers("DEAD.LETTER")),
            (0..4 * ROUND).filter(is_bad).collect()
        );
    }
}

#[test]
fn a_message_that_a_list_of_results_turns_down_is_passed_by_none_of_its_key() {
    let (taken, tried) = (Arc::new(Mutex::new(Vec::new())), Mutex::new(BTreeSet::new()));
    let record = taken.clone();
    let sink = Sink::answering(move |request| {
        let take = |n| {
            let is_busy = n % 7 == 1 && tried.lock().unwrap().insert(n);
            record.lock().unwrap().extend((!is_busy).then_some(n));
            if is_busy { "busy" } else { "ok" }
        };
        format!("200 OK\n\n{}", serde_json::Value::from_iter(numbers(request.text()).into_iter().map(take)))
            .leak()
    });
    let site = ordered(&sink, "lines, outcomes: {results: reply, not_now: result == 'busy'}", "");
    let node = site.start();
    accept(&node, 0..400);
    site.wait_until("/depth", 0);
    let mut taken = taken.lock().unwrap().clone();
    taken.sort_by_key(|n| n % KEYS);
    assert_eq!(taken, Vec::from_iter((0..KEYS).flat_map(|key| (key..400).step_by(KEYS as usize))));
    assert!(sink.requests().iter().any(|request| numbers(request.text()).len() > 1));
}

#[test]
fn a_slow_key_holds_up_no_other() {
    static IS_SLOW: AtomicBool = AtomicBool::new(true);
    let sink = Sink::answering(|request| {
        if request.text().ends_with("key 0") {
            eventually("the test lets it go", || !IS_SLOW.load(Ordering::Relaxed));
        }
        "200 OK"
    });
    let site = ordered(&sink, "single", "timeouts: {execution: 2m}");
    let node = site.start();
    accept(&node, 0..2000);
    site.wait_until("/ledger/delivered", 1900);
    IS_SLOW.store(false, Ordering::Relaxed);
    site.wait_until("/depth", 0);
    expect_in_order(&sink, 0..2000);
}

#[test]
fn under_hold_a_refusal_holds_its_own_key_alone() {
    let sink =
        Sink::answering(|request| if request.text() == "43,key 3" { "400 Bad Request" } else { "200 OK" });
    let site = ordered(&sink, "single", "on_refused: hold");
    let node = site.start();
    accept(&node, 0..200);
    site.wait_until("/depth", 8);
    site.wait_for_problem("holds the messages of 1 key");
    expect_in_order(&sink, (0..200).filter(|n| n % KEYS != 3 || *n < 43));
    sink.answer(|_| "200 OK");
    site.wait_until("/depth", 0);
    expect_in_order(&sink, 0..200);
}

#[test]
fn a_backlog_from_before_the_setting_keeps_its_order() {
    let sink = Sink::down();
    let site = Site::new(&sink.to("single"));
    let node = site.start();
    accept(&node, 0..300);
    site.configure(&format!("{}, concurrency: 8, order_by: text", sink.to("single")), "");
    site.ok("reload");
    accept(&node, 300..600);
    sink.start(None);
    site.wait_until("/depth", 0);
    expect_in_order(&sink, 0..600);
}

#[test]
fn a_key_that_a_map_lacks_is_named_by_check() {
    let site = Site::new(&format!("{}, order_by: serial", Sink::down().to("single")));
    assert_has(&site.fails(2, "check"), &["order_by: serial"]);
}

#[test]
fn status_names_the_settings_when_the_round_trip_limits_a_backlog() {
    let sink = Sink::up();
    let far = Relay::with_round_trip(sink.address, Duration::from_millis(20)).unwrap();
    let site = Site::new(&format!("to: {{http: {{url: 'http://{}/'}}}}", far.address));
    let node = site.start();
    node.accept(0..5000);
    eventually("it says so", || site.ok("status").contains("by the round trip"));
    assert_has(&site.ok("status"), &["1 at a time", "`concurrency`", "`order_by`"]);
}
