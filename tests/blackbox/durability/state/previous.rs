//! `previous` is committed with its events.

use super::*;

#[test]
fn a_rising_edge_is_sent_once_across_a_reload_a_stop_and_kills() {
    let site = site_with(HELD, EDGE);
    let node = site.start();
    assert_eq!(post(&node, sample("a", true, "1") + &sample("a", true, "1") + &sample("b", true, "2")), 1);
    set_map(&site, &EDGE.replace("serial: string", "serial: string, more: {type: int8, default: 1}"));
    site.ok("reload");
    assert_eq!(post(&node, sample("a", true, "1")), 1);
    node.stop();
    let node = site.start();
    assert_eq!(post(&node, sample("a", true, "1") + &sample("b", true, "2")), 2);
    // This submission makes no message, and must be remembered all the same.
    assert_eq!(post(&node, sample("a", false, "")), 1);
    drop(node);
    assert_eq!(post(&site.start(), sample("a", true, "3")), 0);
    let node = site.start();
    assert_eq!(post(&node, sample("a", true, "3") + &sample("b", true, "2")), 2);
    assert_eq!(delivered(&site), ["1", "2", "3"]);
}

#[test]
fn a_key_can_be_several_values_a_computed_one_or_nothing() {
    let cases = [("{key: [key, line]}", "0 0 5"), ("{key: lower}", "0 4 1"), ("{}", "0 4 1")];
    for (previous, expected) in cases {
        let map = COUNTER
            .replace("{key: key}", previous)
            .replace("count: int64", "count: int64, line: int32")
            .replace("compute: {", "compute: {lower: key | lower, ")
            .replace("[key, made]", "[made]");
        let site = site_with(HELD, &map);
        post(&site.start(), r#"{"key":"a","line":1,"count":1}"#);
        let node = site.start();
        post(&node, r#"{"key":"A","line":2,"count":5} {"key":"a","line":1,"count":6}"#);
        assert_eq!(delivered(&site).join(" "), expected, "{previous}");
    }
}

#[test]
fn every_type_is_remembered_exactly() {
    let values = [
        ("string", r#""a\"\\\n é""#, r#""a""#),
        ("bool", "true", "false"),
        ("uint64", "18446744073709551615", "18446744073709551614"),
        ("float32", "0.1", "0.10000001"),
        ("float64", "1e300", "1.0000000000000002e300"),
        ("decimal", "-0.1234567890123456789", "-0.1234567890123456788"),
        ("timestamp", r#""2027-01-01T08:00:00.000000001Z""#, r#""2027-01-01T08:00:00Z""#),
        ("bytes", r#""/wD+""#, r#""/wA=""#),
        ("{type: int32, array: true}", "[1,2]", "[]"),
    ];
    let site = Site::new(HELD);
    let mut maps = String::from("maps:\n");
    for (index, (kind, ..)) in values.iter().enumerate() {
        maps += &format!(
            "  m{index}: {{transport: t, inputs: {{v: {kind}}}, previous: {{}}, compute: {{was: previous.v}}, \
             when: previous, payload: {{json: {{}}}}}}\n"
        );
    }
    site.write("more.yaml", maps);
    for round in 0..3 {
        let node = site.start();
        for (index, (_, first, second)) in values.iter().enumerate() {
            let value = if round == 1 { second } else { first };
            assert_eq!(node.post(&format!("/maps/m{index}"), format!(r#"{{"v":{value}}}"#)).status(), 202);
        }
    }
    let _node = site.start();
    let payloads = delivered(&site);
    assert_eq!(payloads.len(), 2 * values.len());
    let halves = |payload: &str| {
        let (now, was) = payload[r#"{"v":"#.len()..payload.len() - 1].split_once(r#","was":"#).unwrap();
        (now.to_owned(), was.to_owned())
    };
    for (second, third) in payloads.iter().zip(&payloads[values.len()..]) {
        let (now, was) = halves(second);
        assert_ne!(now, was);
        assert_eq!(halves(third), (was, now));
    }
}

#[test]
fn a_rejected_submission_leaves_no_trace() {
    let mut site = site_with(&format!("{HELD}, store_and_forward: {{max_storage: 10KB}}"), COUNTER);
    let faults = Faults::install(&mut site);
    let node = site.start();
    post(&node, count("a", 10));
    assert_eq!(node.post("/maps/p", count("a", 20) + r#"{"key":"a"}"#).status(), 422);
    assert_eq!(node.post("/maps/p", count("a", 30).repeat(1000)).status(), 413);
    faults.on("fail-sync");
    assert_eq!(node.post("/maps/p", count("a", 40)).status(), 503);
    faults.off("fail-sync");
    post(&node, count("a", 11));
    assert_eq!(node.post("/maps/p", count("a", 50) + "{").status(), 400);
    drop(node);
    let node = site.start();
    post(&node, count("a", 13));
    assert_eq!(delivered(&site), ["a,0", "a,1", "a,2"]);
}

#[test]
fn a_retry_with_an_idempotency_key_is_not_remembered_again() {
    let site = site_with(HELD, COUNTER);
    let keyed =
        |node: &Node| node.client().post("/maps/p", "Idempotency-Key: k\r\n", count("a", 10)).unwrap();
    let node = site.start();
    assert_eq!(keyed(&node).status(), 202);
    post(&node, count("a", 15));
    drop(node);
    let node = site.start();
    assert_eq!(keyed(&node).json()["duplicate"], true);
    post(&node, count("a", 16));
    assert_eq!(delivered(&site), ["a,0", "a,5", "a,1"]);
}

#[test]
fn differences_add_up_to_the_counters_however_the_node_is_killed() {
    const KEYS: i64 = 1000;
    let site = site_with(HELD, COUNTER);
    let round = |number: i64| String::from_iter((0..KEYS).map(|key| count(&key.to_string(), number * key)));
    let mut number = 0;
    // Enough is written between kills for the stored keys to be rewritten many times.
    for answered in 1..12 {
        let node = site.start();
        let mut client = node.client();
        for _ in 0..answered {
            post(&node, round(number));
            number += 1;
        }
        // This request may or may not be accepted.
        client.begin("/maps/p", "", round(number).as_bytes()).unwrap();
        number += 1;
        if answered % 2 == 0 {
            site.status();
        }
    }
    let node = site.start();
    post(&node, round(number));
    let mut sums = vec![0; KEYS as usize];
    for payload in delivered(&site) {
        let (key, made) = payload.split_once(',').unwrap();
        sums[key.parse::<usize>().unwrap()] += made.parse::<i64>().unwrap();
    }
    assert!(sums == Vec::from_iter((0..KEYS).map(|key| number * key)));
}

#[test]
fn a_router_and_its_map_share_one_memory() {
    let site = site_with(HELD, COUNTER);
    site.write("more.yaml", site.read("more.yaml") + "routers: {r: {maps: [p]}}\n");
    assert_eq!(site.start().post("/maps/r", count("a", 1)).status(), 202);
    let node = site.start();
    post(&node, count("a", 3));
    assert_eq!(node.post("/maps/r", count("a", 7)).status(), 202);
    assert_eq!(delivered(&site), ["a,0", "a,2", "a,4"]);
}

#[test]
fn damage_to_the_stored_keys_is_a_problem_and_brings_no_older_value_back() {
    let site = site_with(HELD, COUNTER);
    let node = site.start();
    for events in [count("a", 1), count("a", 777_777), count("b", 5)] {
        post(&node, events);
    }
    node.stop();
    let segment = site.segments().pop().unwrap();
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = bytes.windows(7).position(|bytes| bytes == b":777777").unwrap();
    bytes[at + 1] = b'8';
    std::fs::write(segment, bytes).unwrap();
    let node = site.start();
    post(&node, count("a", 777_780) + &count("b", 6));
    site.wait_for_problem("damaged");
    assert_eq!(delivered(&site), ["a,0", "a,777776", "b,0", "a,0", "b,1"]);
}
