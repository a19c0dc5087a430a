//! `max_storage`, its three policies, and TTL.

use crate::support::*;

fn large(numbers: std::ops::Range<u64>) -> String {
    events(numbers).replace("event", &"x".repeat(10_000))
}

#[test]
fn fifty_megabytes_into_ten_keep_the_oldest_or_the_newest_within_the_stated_slack() {
    for policy in ["discard_new", "delete_oldest"] {
        let sink = Sink::down();
        let site = Site::new(&format!(
            "{}, store_and_forward: {{max_storage: 10, on_overflow: {policy}}}",
            sink.to("lines")
        ));
        let node = site.start();
        for first in (0..5000).step_by(10) {
            let answer = node.post("/maps/m", large(first..first + 10));
            let refused = (answer.status(), answer.header("retry-after")) == (503, Some("1"));
            assert!(if policy == "discard_new" && first >= 990 { refused } else { answer.status() == 202 });
            let used: u64 = site
                .files("data/queue")
                .iter()
                .filter_map(|file| file.metadata().ok())
                .map(|file| file.len())
                .sum();
            assert!(used <= 74_000_000, "{used} bytes");
        }
        sink.start(None);
        let ledger = &site.wait_until("/depth", 0)["ledger"];
        let (survivors, refused, evicted) =
            if policy == "discard_new" { (0..990, 4010, 0) } else { (4007..5000, 0, 4007) };
        assert_eq!(sink.numbers(), all(survivors));
        assert_eq!([&ledger["refused"], &ledger["evicted"]], [refused, evicted]);
    }
}

#[test]
fn block_makes_the_caller_wait_for_room_and_shutdown_tells_it_no() {
    let sink = Sink::down();
    let site = Site::new(&format!(
        "{}, store_and_forward: {{max_storage: 25KB, on_overflow: block}}",
        sink.to("lines")
    ));
    let blocked = |node: &Node| {
        let mut client = node.client();
        client.begin("/maps/m", "", large(2..3).as_bytes()).unwrap();
        assert!(site.wait_until("/state", "retrying")["depth"] == 2 && !client.has_answer());
        client
    };
    let node = site.start();
    assert_eq!(node.post("/maps/m", large(0..2)).status(), 202);
    assert_eq!(node.post("/maps/m", large(0..3)).status(), 413);
    let mut client = blocked(&node);
    node.stop();
    assert_eq!(client.answer().unwrap().status(), 503);

    let node = site.start();
    let mut client = blocked(&node);
    sink.start(None);
    assert_eq!(client.answer().unwrap().status(), 202);
    assert_eq!(sink.wait_for(3), [0, 1, 2]);
}

#[test]
fn expired_messages_are_counted_while_idle_logged_and_never_sent() {
    let sink = Sink::up();
    let site = Site::new(&format!(
        "{}, initial_state: stopped, store_and_forward: {{ttl: 300ms}}, mapping_log: {{}}",
        sink.to("lines")
    ));
    let node = site.start();
    node.accept(0..10);
    site.wait_until("/ledger/expired", 10);
    node.stop();
    site.edit("300ms", "1h");
    site.ok("transport start t");
    site.send(10..11);
    assert_eq!((sink.numbers(), site.log("--status expired").len()), (vec![10], 10));
}

#[test]
fn a_map_feeds_all_of_its_transports_or_none() {
    let (first, second) = (Sink::up(), Sink::down());
    let site = Site::empty();
    let other =
        format!("transports: {{u: {{{}, store_and_forward: {{max_storage: 25KB}}}}}}", second.to("single"));
    site.configure(&first.to("single"), &other);
    site.edit("transport: t", "transport: [t, u]");
    let node = site.start();
    assert_eq!([0..2, 2..3].map(|numbers| node.post("/maps/m", large(numbers)).status()), [202, 503]);
    node.accept(3..4);
    assert_eq!(first.wait_for(3), [0, 1, 3]);
    second.start(None);
    assert_eq!(second.wait_for(3), [0, 1, 3]);
    assert_ne!(first.requests()[0].header("idempotency-key"), second.requests()[0].header("idempotency-key"));
}

#[test]
fn expiry_is_counted_with_no_node_running() {
    let site = Site::new(&format!("{}, store_and_forward: {{ttl: 300ms}}", Sink::down().to("lines")));
    site.send(0..3);
    site.wait_until("/ledger/expired", 3);
}
