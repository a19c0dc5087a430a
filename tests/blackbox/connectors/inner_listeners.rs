//! The listeners that no caller talks to: `schedule` and `queue`.

use serde_json::Value;

use crate::support::*;

const FILE: &str = "to: {file: {path: out}}";

#[test]
fn a_schedule_sends_numbered_heartbeats_by_interval_or_by_cron() {
    for timing in ["every: 20ms", "cron: '* * * * * *', time_zone: '+05:30'"] {
        let site = Site::empty();
        site.configure(
            FILE,
            &format!(
                "listeners: {{pulse: {{from: {{schedule: {{map: beat, {timing}, event: {{line: 3}}}}}}}}}}
maps: {{beat: {{transport: t, inputs: {{line: int8, time: timestamp}}, payload: {{ascii: {{fields: [$sequence, line, time]}}}}}}}}"
            ),
        );
        let _node = site.start();
        eventually("two have come", || site.read("out").matches('\n').count() >= 2);
        let out = site.read("out");
        let [first, second] = [0, 1].map(|n| out.lines().nth(n).unwrap().split_at(4));
        assert_eq!([first.0, second.0], ["1,3,", "2,3,"]);
        assert!(first.1 < second.1);
        assert!(timing.starts_with("every") || second.1.ends_with(".000Z"));
    }
}

#[test]
fn a_schedule_that_cannot_fire_is_refused() {
    let site = Site::empty();
    for (timing, expected) in [
        ("", "either `every` or `cron`"),
        ("cron: '0 0 30 2 *'", "no time to come"),
        ("cron: daily", "schedule.cron"),
    ] {
        site.configure(FILE, &format!("listeners: {{pulse: {{from: {{schedule: {{map: m, {timing}}}}}}}}}"));
        assert_has(&site.fails(2, "check"), &[expected]);
    }
}

#[test]
fn a_queue_feeds_a_map_exactly_once_through_kills_and_a_bad_message_moves_aside() {
    let site = Site::empty();
    site.configure(FILE, "queues: {IN: {local: {}}}\nlisteners: {feed: {from: {queue: {name: IN, map: m}}}}");
    site.ok("transport stop t");
    for round in 0..4 {
        let node = site.start();
        let bad = if round == 2 { "nonsense\n" } else { "" };
        node.put(
            "IN?format=lines",
            events(round * 5000..round * 5000 + 2500)
                + bad
                + &events(round * 5000 + 2500..(round + 1) * 5000),
        );
    }
    let _node = site.start();
    site.wait_for_depth("IN", 0);
    site.ok("transport start t");
    site.wait_until("/depth", 0);
    assert_eq!(numbers(&site.read("out")), all(0..20_000));
    let letters = site.browse("DEAD.LETTER");
    assert_eq!((letters.len(), &letters[0]["payload"]), (1, &Value::from("nonsense")));
}

#[test]
fn the_nodes_own_events_feed_a_map() {
    let site = Site::empty();
    site.configure(
        FILE,
        r#"
queues: {SMALL: {local: {max_depth: 10}}}
listeners: {own: {from: {queue: {name: NODE.EVENTS, map: alarm}}}}
maps:
  alarm:
    transport: t
    inputs: {event: string, source: string}
    when: event == "half_full"
    payload: {template: "{{ source }} is half full"}"#,
    );
    let node = site.start();
    node.put("SMALL?format=lines", payloads(0..6));
    eventually("the alarm has come", || site.read("out") == "SMALL is half full\n");
}
