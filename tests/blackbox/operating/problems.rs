//! "Well" means well: every loss, stall and run of refusals is a problem, with an event at its start and its end.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const STOPPED: &str = "to: {file: {path: out}}, initial_state: stopped";

/// Waits for the start and the end of a problem, and for no more than those.
#[track_caller]
fn expect_start_and_end(site: &Site, kind: &str, source: &str) {
    let events = || {
        let about =
            site.events().into_iter().filter(|event| event["problem"] == kind && event["source"] == source);
        Vec::from_iter(about.map(|event| event["event"].clone()))
    };
    eventually(&format!("{kind} has ended"), || events().contains(&json!("problem_ended")));
    assert_eq!(events(), ["problem_started", "problem_ended"]);
}

#[test]
fn a_past_loss_stays_a_problem_through_restarts_until_it_is_acknowledged() {
    for (settings, kind) in
        [("ttl: 100ms", "expired"), ("max_storage: 1KB, on_overflow: delete_oldest", "evicted")]
    {
        let site = Site::new(&format!("{STOPPED}, store_and_forward: {{{settings}}}"));
        let node = site.start();
        node.accept(0..10);
        node.accept(10..20);
        site.wait_for_problem(kind);
        site.wait_for_event("problem_started", "t");
        site.ok("transport start t");
        site.wait_until("/depth", 0);
        node.stop();

        let node = site.start();
        assert_has(&site.fails(1, "status --check"), &["t has lost", kind, "--acknowledge"]);
        let lost = site.transport()["ledger"][kind].clone();
        let metric = format!("towline_incidents_total{{kind=\"{kind}\",source=\"t\"}} {lost}\n");
        assert_has(site.console().call("GET /metrics").text(), &[&metric]);
        assert_has(&site.ok("status --acknowledge"), &["acknowledged 1 problem", kind]);
        site.ok("status --check");
        expect_start_and_end(&site, kind, "t");
        assert_has(&site.ok("log audit"), &["status --acknowledge"]);
        drop(node);

        let node = site.start();
        site.ok("status --check");
        site.ok("transport stop t");
        node.accept(0..10);
        node.accept(10..20);
        site.wait_for_problem(kind);
        assert_eq!(site.console().json("POST /api/acknowledge").as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_queue_that_is_full_by_its_depth_is_a_problem_until_it_is_read() {
    let site = Site::manager("queues: {Q: {local: {max_depth: 5}}}");
    let node = site.start();
    node.put("Q?format=lines", "1\n2\n3\n4\n5");
    site.wait_for_problem("queue Q is 100% full");
    site.wait_for_event("problem_started", "Q");
    site.ok("queue get Q --all");
    site.ok("status --check");
    expect_start_and_end(&site, "queue_full", "Q");
}

#[test]
fn a_listener_or_a_map_that_refuses_everything_is_a_problem_until_it_accepts_something() {
    let site = Site::new("to: {file: {path: out}}");
    let node = site.start();
    node.post("/maps/m", "{}");
    site.ok("status --check");
    for _ in 0..3 {
        node.post("/maps/m", "{\"n\": \"one\"}");
    }
    assert_has(&site.fails(1, "status --check"), &["listener intake has refused 4", "map m has refused 4"]);
    site.wait_for_event("problem_started", "m");

    assert_eq!(node.post("/transports/t", "another caller's").status(), 202);
    assert_eq!(site.status()["problems"].as_array().unwrap().len(), 1);
    node.accept(0..1);
    site.ok("status --check");
    expect_start_and_end(&site, "map_refusing", "m");

    for _ in 0..3 {
        node.post("/maps/misspelt", "{}");
    }
    assert_has(&site.fails(1, "status --check"), &["listener intake", "there is no map `misspelt`"]);
    site.ok("status --acknowledge");
    site.ok("status --check");
}

#[test]
fn a_failed_process_of_an_every_trigger_is_a_problem_and_is_started_again() {
    let site = Site::manager(
        "queues: {Q: {local: {trigger: {type: every, process: load}}}}\nprocesses: {load: {command: [sh, load.sh]}}",
    );
    let get = format!("{} queue get Q >> loaded", env!("CARGO_BIN_EXE_towline"));
    site.write("load.sh", format!("test -e database || {{ echo no database >&2; exit 3; }}\n{get}"));
    let node = site.start();
    node.put("Q?format=lines", "a\nb\nc");
    site.wait_for_problem("no database");
    site.wait_for_event("problem_started", "Q");
    site.write("database", "");
    eventually("each is loaded", || site.read("loaded") == "a\nb\nc\n");
    site.wait_until_well();
    expect_start_and_end(&site, "trigger_failing", "Q");
}

#[test]
fn a_schedule_that_could_never_work_is_an_error() {
    for (schedule, cause) in [
        ("every: 1s, event: {n: 1}", "would refuse every event: field `text` is missing"),
        ("every: 1s, event: {n: one, text: a}", "field `n` must be"),
        ("every: 1s, time_zone: Europe/Berlin, event: {n: 1, text: a}", "only for `cron`"),
    ] {
        let site = Site::new(STOPPED);
        site.extend(&format!("listeners: {{beat: {{from: {{schedule: {{map: m, {schedule}}}}}}}}}"));
        assert_has(&site.fails(2, "check"), &[cause]);
    }
}

#[test]
fn messages_in_a_backout_queue_are_a_problem() {
    let site = Site::manager("queues: {Q: {local: {backout: {threshold: 1, queue: BAD}}}, BAD: {local: {}}}");
    let node = site.start();
    node.put("Q", "poison");
    node.ask("POST /queues/Q/get?lease=1ms");
    site.wait_for_problem("queue BAD has a depth of 1");
}

#[test]
fn copies_that_fail_are_a_problem_and_are_made_later_even_after_a_restart() {
    let site = Site::new(
        "to: {file: {path: out}}, mapping_log: {size: 5KB, files: 2, copy_rolled_to_staging: true}",
    );
    site.write("staging", "in the way");
    let node = site.start();
    node.accept(0..400);
    site.wait_for_problem("mapping logs cannot be copied to");
    site.wait_until("/depth", 0);
    node.stop();

    fs::remove_file(site.path("staging")).unwrap();
    let _node = site.start();
    eventually("all are copied", || site.files("data/logs/mapping").len() == 2);
    site.wait_until_well();
    let logged = site.log("t").into_iter().map(|entry| entry["input"]["n"].clone());
    assert_eq!(Vec::from_iter(logged), Vec::from_iter((0..400).map(Value::from)));
}

#[test]
fn a_disk_that_fails_has_its_events_once_it_works_again() {
    let mut site = Site::new("to: {file: {path: out}}");
    let faults = Faults::install(&mut site);
    let node = site.start();
    faults.on("fail-sync");
    assert_eq!(node.post("/maps/m", events(0..1)).status(), 503);
    let failed_syncs = faults.syncs();
    eventually("the disk has been tried for a while", || faults.syncs() > failed_syncs + 10);
    faults.off("fail-sync");
    expect_start_and_end(&site, "not_ready", "TOWLINE");
}
