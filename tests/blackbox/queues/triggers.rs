//! Processes and trigger messages that a queue's messages set off.

use serde_json::Value;

use crate::support::*;

/// A queue `Q` whose trigger runs a script, in which `$0` is the binary.
fn site(trigger: &str, process: &str, script: &str) -> Site {
    let binary = env!("CARGO_BIN_EXE_towline");
    let site = Site::manager(&format!(
        "queues: {{Q: {{local: {{trigger: {{process: p, {trigger}}}}}}}}}\n\
         processes: {{p: {{command: [sh, -c, '. ./script', '{binary}', 'a b; $(touch hacked)'], {process}}}}}"
    ));
    site.write("script", script);
    site
}

fn is_running(id: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", id.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn first_starts_a_consumer_for_a_backlog_and_for_each_later_arrival() {
    let script = "echo \"$1|$TOWLINE_QUEUE|$TOWLINE_TRIGGER_DATA|$OWN|$LEAK\" > told; $0 queue get $TOWLINE_QUEUE --max 7 >> taken";
    let mut site = site("data: hello", "env: {OWN: mine}", script);
    site.set_env("LEAK", "secret");
    site.write("backlog", payloads(0..20));
    site.ok("queue put Q backlog");
    let node = site.start();
    site.wait_for_depth("Q", 0);
    (20..40).for_each(|n| node.put("Q", format!("{n},event")));
    site.wait_for_depth("Q", 0);
    assert_eq!(numbers(&site.read("taken")), all(0..40));
    eventually("the last run has told", || site.read("told") == "a b; $(touch hacked)|Q|hello|mine|\n");
    assert!(!site.path("hacked").exists());
}

#[test]
fn every_starts_one_process_for_each_message_within_its_limit_and_across_a_restart() {
    let script = "echo $$ >> started; until [ -e go ]; do sleep 0.01; done; $0 queue get Q >> taken";
    let site = site("type: every", "max_running: 2", script);
    let node = site.start();
    node.put("Q?format=lines", payloads(0..5));
    eventually("two have started", || site.read("started").lines().count() == 2);
    node.stop();
    assert!(site.read("started").lines().count() == 2 && !site.read("started").lines().any(is_running));
    site.write("go", "");
    let node = site.start();
    site.wait_for_depth("Q", 0);
    node.stop();
    assert_eq!((site.read("taken").lines().count(), site.read("started").lines().count()), (5, 7));
}

#[test]
fn a_process_that_hangs_is_killed_with_its_children_and_one_that_fails_is_logged_and_tried_again() {
    let script = "if [ -e child ]; then echo no database >&2; exit 3; fi; trap '' TERM; sleep 600 & echo $! > child; wait";
    let site = site("interval: 50ms", "timeout: 500ms", script);
    let node = site.start();
    node.put("Q", "x");
    site.wait_for_log("process p: it was killed at its `timeout`");
    eventually("its child is gone", || !is_running(&site.read("child")));
    site.wait_for_log("exit status: 3; its last words: \"no database\"");
    assert_eq!(site.ledger("Q")["queued"], 1);
}

#[test]
fn an_initiation_queue_hears_of_a_depth_once_each_time_that_it_is_reached() {
    let site = Site::manager(
        "queues:\n  DEEP: {local: {trigger: {type: depth, depth: 3, initiation_queue: INIT, data: load}}}\n  \
         EACH: {local: {trigger: {type: every, initiation_queue: SMALL}}}\n  INIT: {local: {}}\n  SMALL: {local: {max_depth: 2}}",
    );
    let node = site.start();
    for round in 1..=2 {
        (0..5).for_each(|_| node.put("DEEP", "x"));
        site.wait_for_depth("INIT", round);
        site.ok("queue get DEEP --all");
    }
    let message: Value = serde_json::from_str(&site.ok("queue get INIT")).unwrap();
    assert_eq!([&message["queue"], &message["type"], &message["data"]], ["DEEP", "depth", "load"]);
    assert!(message["depth"].as_u64() >= Some(3));

    node.put("EACH?format=lines", "a\nb\nc");
    assert_eq!(site.ok("queue get SMALL --max 3 --wait 1m").lines().count(), 3);
    node.stop();
    site.start().stop();
    assert_eq!([&site.ledger("SMALL")["accepted"], &site.ledger("INIT")["accepted"]], [3, 2]);
}
