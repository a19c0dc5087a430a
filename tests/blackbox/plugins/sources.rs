//! Sources that are plugins, and their positions.

use crate::support::*;

/// It gives the numbers from its position up to that in the file `end`, and notes each acknowledgement in `acks`.
const COUNTER: &str = r#"
import os, time

class Source:
    def __init__(self, config, position):
        self.next = position["next"] if position else 0

    def poll(self):
        eval(open("order").read() or "0")
        end = max(self.next, int(open("end").read() or 0))
        events = [{"n": n if n != 13 else "bad", "text": "event"} for n in range(self.next, end)]
        self.next = end
        return events, {"next": end}

    def acknowledge(self, position):
        with open("acks", "a") as acks:
            print(position["next"], file=acks)
"#;

fn site_with(source: &str, transport: &str) -> Site {
    let site = Site::empty();
    site.configure(
        &format!("to: {{file: {{path: out}}}}, {transport}"),
        "listeners: {press: {from: {custom: {plugin: press.py, map: m, every: 10ms, timeout: 1s}}}}",
    );
    site.stage_script("press.py", source);
    site.write("order", "");
    site.write("end", "10");
    site
}

fn good(end: u64) -> Vec<u64> {
    (0..end).filter(|n| *n != 13).collect()
}

#[test]
fn a_poll_that_is_committed_in_parts_counts_each_event_once_through_kills() {
    let site = site_with(COUNTER, "initial_state: stopped, store_and_forward: {max_storage: 4KB}");
    site.write("end", "200");
    for _ in 0..2 {
        let _killed = site.start();
        site.wait_for_problem("messages wait at press.py");
    }
    assert_eq!(
        (site.read("acks"), site.ok("position show")),
        (String::new(), "press has no position\n".into())
    );
    let _node = site.start();
    site.ok("transport start t");
    eventually("it has heard", || site.read("acks") == "200\n");
    site.wait_until("/depth", 0);
    assert_eq!(numbers(&site.read("out")), good(200));
    assert_eq!(site.status()["queues"]["DEAD.LETTER"]["depth"], 1);
}

#[test]
fn events_that_differ_after_a_restart_are_not_passed_over() {
    let site = site_with(COUNTER, "initial_state: stopped, store_and_forward: {max_storage: 4KB}");
    site.write("end", "100");
    let node = site.start();
    site.wait_for_problem("messages wait at press.py");
    drop(node);
    site.stage_script("press.py", &COUNTER.replace("n if n != 13 else \"bad\"", "n + 1000"));
    let _node = site.start();
    site.ok("transport start t");
    eventually("it has heard", || site.read("acks") == "100\n");
    site.wait_until("/depth", 0);
    assert!(numbers(&site.read("out")).ends_with(&all(1000..1100)));
}

#[test]
fn an_exception_a_crash_or_a_hang_is_reported_and_costs_no_event() {
    let site = site_with(COUNTER, "");
    let _node = site.start();
    let faults = [
        ("1 / 0", "ZeroDivisionError: division by zero; at <module> (<string>:1), at poll (press.py:9)"),
        ("os._exit(3)", "crashed"),
        ("time.sleep(3600)", "no answer within 1s"),
    ];
    for (round, (order, message)) in (2..).zip(faults) {
        site.write("order", order);
        site.wait_for_problem(message);
        site.write("end", (10 * round).to_string());
        site.write("order", "");
        site.wait_until("/ledger/delivered", 10 * round - 1);
    }
    assert_eq!(numbers(&site.read("out")), good(40));
}

#[test]
fn a_position_is_shown_and_reset_with_the_node_running_or_stopped() {
    let site = site_with(COUNTER, "");
    assert_has(&site.ok("validate press"), &["connect"]);
    assert_eq!(site.read("acks"), "");
    let node = site.start();
    site.wait_until("/ledger/delivered", 10);
    assert_eq!(site.ok("position show"), "press is at {\"next\":10}\n");
    site.ok("position reset press --to {\"next\":8}");
    site.wait_until("/ledger/delivered", 12);
    node.stop();

    assert_eq!(site.ok("position reset press"), "press has no position\n");
    let _node = site.start();
    site.wait_until("/ledger/delivered", 22);
    assert_eq!(numbers(&site.read("out")), [all(0..10), all(8..10), all(0..10)].concat());
    assert_has(&site.read("data/logs/audit.log"), &["position reset press"]);
    assert_has(&site.fails(2, "position show pres"), &["did you mean `press`"]);
    assert_has(&site.fails(2, "position reset press --to word"), &["not JSON"]);
}

#[test]
fn a_poll_with_no_position_keeps_the_old_one_and_one_with_no_events_can_move_it() {
    let source = "class Source:\n  def __init__(self, config, position): self.polls = iter([([], 'a'), ([{'n': 1, 'text': 'x'}], None)])\n  \
                  def poll(self): return next(self.polls, ([], None))";
    let site = site_with(source, "");
    let _node = site.start();
    site.wait_until("/ledger/delivered", 1);
    assert_eq!(site.ok("position show press"), "press is at \"a\"\n");
}

#[test]
fn events_that_cannot_be_given_again_and_find_no_room_are_a_gap() {
    let source = "class Source:\n  def __init__(self, config, position): pass\n  \
                  def poll(self): return [{'n': n, 'text': 'x'} for n in range(100)], None";
    let site = site_with(source, "initial_state: stopped, store_and_forward: {max_storage: 4KB}");
    let node = site.start();
    site.wait_for_problem("messages wait at press.py");
    node.stop();
    assert_has(&site.status()["problems"].to_string(), &["will not send again"]);
}

#[test]
fn a_devices_nan_and_infinity_still_make_json() {
    let source = "class Source:\n  def __init__(self, config, position): self.is_new = position is None\n  \
                  def poll(self):\n    events, self.is_new = [{'a': [float('nan'), float('inf'), 1.5]}] * self.is_new, False\n    return events, 1";
    let site = site_with(source, "");
    site.write("more.yaml", site.read("more.yaml").replace("map: m", "transport: t"));
    let _node = site.start();
    site.wait_until("/ledger/delivered", 1);
    assert_eq!(site.read("out"), "{\"a\":[null,\"inf\",1.5]}\n");
}

#[test]
fn a_poll_of_the_wrong_shape_is_explained() {
    for (result, message) in [
        ("[{}, {}]", "must return a list of events and a position"),
        ("[7], 1", "an event of type int"),
        ("[], 'x' * 70000", "at most 64 KiB"),
    ] {
        let site = site_with(
            &format!("class Source:\n  def __init__(self, c, p): pass\n  def poll(self): return {result}"),
            "",
        );
        let _node = site.start();
        site.wait_for_problem(message);
    }
}
