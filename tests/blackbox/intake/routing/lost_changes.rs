//! `on_change` sends a change again if it was never delivered.

use crate::support::*;

fn site_comparing(transport: &str) -> Site {
    let site = Site::new(transport);
    site.edit("transport: t,", "transport: t, on_change: {key: n},");
    site
}

fn state(n: u64, text: &str) -> String {
    format!("{{\"n\":{n},\"text\":\"{text}\"}}\n")
}

fn is_sent(node: &Node, n: u64, text: &str) -> bool {
    let answer = node.post("/maps/m", state(n, text));
    assert!(answer.status() < 300, "{}", answer.text());
    answer.json()["filtered"].is_null()
}

#[test]
fn a_change_that_expired_was_purged_or_was_dead_lettered_is_sent_again() {
    for fate in ["expired", "purged", "dead_lettered"] {
        let sink = Sink::up();
        let ttl = if fate == "expired" { "2s" } else { "1h" };
        let site = site_comparing(&format!("{}, store_and_forward: {{ttl: {ttl}}}", sink.to("single")));
        let node = site.start();
        assert!(is_sent(&node, 1, "run"));
        site.wait_until("/ledger/delivered", 1);
        assert!(!is_sent(&node, 1, "run"));
        match fate {
            "dead_lettered" => sink.answer(|_| "400 Bad"),
            _ => _ = site.ok("transport stop t"),
        }
        assert!(is_sent(&node, 2, "fault"));
        if fate == "purged" {
            assert!(!is_sent(&node, 2, "fault"));
            site.ok("queue purge t --yes");
        }
        site.wait_until(&format!("/ledger/{fate}"), 1);
        sink.answer(|_| "200 OK");
        site.ok("transport start t");
        assert!(is_sent(&node, 2, "fault"), "{fate}");
        site.wait_until("/ledger/delivered", 2);
        assert!(!is_sent(&node, 2, "fault") && !is_sent(&node, 1, "run"), "{fate}");
    }
}

#[test]
fn an_evicted_change_is_sent_again_and_one_that_is_still_queued_is_not() {
    let site = site_comparing(
        "to: {file: {path: out}}, initial_state: stopped, store_and_forward: {max_storage: 10KB, on_overflow: delete_oldest}",
    );
    let node = site.start();
    let text = "x".repeat(3000);
    for n in 0..4 {
        assert!(is_sent(&node, n, &text));
    }
    site.wait_until("/ledger/evicted", 1);
    assert!(!is_sent(&node, 2, &text));
    assert!(is_sent(&node, 0, &text));
}

#[test]
fn with_store_and_forward_off_a_failed_request_leaves_its_keys_unknown() {
    let sink = Sink::answering(|request| if request.text() == "2,bad" { "400 Bad" } else { "200 OK" });
    let site = site_comparing(&format!("{}, store_and_forward: {{enabled: false}}", sink.to("single")));
    let node = site.start();
    assert!(is_sent(&node, 1, "run") && !is_sent(&node, 1, "run"));
    assert_eq!(node.post("/maps/m", state(1, "fault") + &state(2, "bad")).status(), 422);
    assert!(is_sent(&node, 1, "run"));
}

#[test]
fn a_keyed_retry_skips_no_undelivered_event_when_other_events_are_now_filtered() {
    let sink = Sink::answering(|request| if request.text() == "2,b" { "400 Bad" } else { "200 OK" });
    let site = site_comparing(&format!("{}, store_and_forward: {{enabled: false}}", sink.to("single")));
    let node = site.start();
    let post =
        || node.client().post("/maps/m", "Idempotency-Key: k\r\n", state(1, "a") + &state(2, "b")).unwrap();
    assert_eq!(post().status(), 422);
    sink.answer(|_| "200 OK");
    assert!(is_sent(&node, 1, "a"));
    assert_eq!(post().status(), 200);
    assert_eq!(sink.numbers(), [1, 1, 2]);
}

#[test]
fn what_was_sent_outlasts_a_kill_unless_it_is_then_lost() {
    let site = site_comparing("to: {file: {path: out}}");
    let node = site.start();
    assert!(is_sent(&node, 1, "run"));
    site.wait_until("/ledger/delivered", 1);
    assert!(!is_sent(&node, 1, "run"));
    site.ok("transport stop t");
    assert!(is_sent(&node, 2, "fault"));
    drop(node);

    let node = site.start();
    assert!(!is_sent(&node, 1, "run") && !is_sent(&node, 2, "fault"));
    drop(node);
    site.ok("queue purge t --yes");
    let node = site.start();
    assert!(!is_sent(&node, 1, "run") && is_sent(&node, 2, "fault"));
}
