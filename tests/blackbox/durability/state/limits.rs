//! The limits on what a map remembers.

use std::ops::Range;

use super::*;

/// Remembers 50 KB for each key, and sends only the key's first event.
const LARGE: &str = "
    inputs: {key: string, text: string}
    previous: {key: key}
    when: not previous or text != previous.text
    payload: {ascii: {fields: [key]}}";

fn large(keys: Range<u32>, bytes: usize) -> String {
    let text = "x".repeat(bytes);
    keys.map(|key| format!("{{\"key\":\"{key}\",\"text\":\"{text}\"}}\n")).collect()
}

/// Posts enough of those keys to pass the limit.
fn overfill(node: &Node) {
    for first in (0..900).step_by(100) {
        assert_eq!(post(node, large(first..first + 100, 50_000)), 0);
    }
}

#[test]
fn beyond_its_keys_previous_forgets_those_seen_longest_ago_and_says_so() {
    let map = "
    inputs: {key: int32}
    previous: {key: key}
    when: previous
    payload: {ascii: {}}";
    let keys = |keys: Range<u32>| String::from_iter(keys.map(|key| format!("{{\"key\":{key}}}\n")));
    let site = site_with(HELD, map);
    let node = site.start();
    assert_eq!(post(&node, keys(0..250_000)), 250_000);
    assert_eq!(post(&node, keys(0..1)), 0);
    site.ok("status --check");
    assert_eq!(post(&node, keys(250_000..250_001)), 1);
    drop(node);
    let node = site.start();
    assert_eq!([0, 50_002, 250_000, 1, 50_001].map(|key| post(&node, keys(key..key + 1))), [0, 0, 0, 1, 1]);
    site.wait_for_problem("map p has too many keys for `previous`, and has forgotten the 50001");
    site.ok("status --acknowledge");
    drop(node);
    let node = site.start();
    assert_eq!(post(&node, keys(0..2)), 0);
    site.ok("status --check");
}

#[test]
fn beyond_its_bytes_previous_forgets_keys_and_says_so() {
    let site = site_with(HELD, LARGE);
    let node = site.start();
    overfill(&node);
    assert_eq!([post(&node, large(899..900, 50_000)), post(&node, large(0..1, 50_000))], [1, 0]);
    site.wait_for_problem("too many keys");
}

#[test]
fn keys_that_outlive_their_ttl_are_forgotten_with_no_problem() {
    let site = site_with(HELD, &LARGE.replace("{key: key}", "{key: key, ttl: 1h}"));
    post(&site.start(), large(1000..1001, 1));
    let node = site.start();
    assert_eq!(post(&node, large(1000..1001, 1)), 1);
    set_map(&site, &LARGE.replace("{key: key}", "{key: key, ttl: 1ms}"));
    site.ok("reload");
    eventually("the key has lapsed", || post(&node, large(1000..1001, 1)) == 0);
    overfill(&node);
    assert_eq!(post(&node, large(0..1, 50_000)), 0);
    site.ok("status --check");
}

#[test]
fn an_event_with_too_much_to_remember_is_rejected() {
    let site = site_with(HELD, LARGE);
    let node = site.start();
    let answer = node.post("/maps/p", large(0..1, 64_000));
    assert_eq!(answer.status(), 422);
    assert_has(answer.text(), &["`previous`", "limit of 64KB"]);
    assert_eq!(post(&node, large(0..1, 63_000)), 0);
}

#[test]
fn the_stored_keys_do_not_grow_with_the_events_and_are_no_queue_to_the_user() {
    let site = site_with(HELD, LARGE);
    let node = site.start();
    let events = large(0..20, 50_000);
    for _ in 0..100 {
        post(&node, &events);
    }
    eventually("the old keys' segments are freed", || site.segments().len() <= 4);
    assert!(!site.ok("status --json").contains("map-state"));
    assert_has(&site.fails(2, "queue browse #map-state/p"), &["there is no queue"]);
}
