//! A share that hangs, or a thread that dies, does not take the rest of the node with it.

use std::process::Stdio;

use crate::support::*;

#[test]
fn a_hung_staging_share_holds_up_no_map_no_log_no_health_check_and_no_stop() {
    let mut site = Site::new(
        "to: {file: {path: out}}, mapping_log: {size: 5KB, files: 2, copy_rolled_to_staging: true}",
    );
    let faults = Faults::install(&mut site);
    faults.on("hold-staging");
    let node = site.start();
    for round in 0..20 {
        node.accept(round * 20..round * 20 + 20);
    }
    site.wait_until("/ledger/delivered", 400);
    site.wait_for_problem("it does not answer");
    assert_eq!(site.console().json("GET /healthz")["status"], "degraded");
    node.stop();

    faults.off("hold-staging");
    let _node = site.start();
    eventually("all are copied", || site.files("data/logs/mapping").len() == 2);
    assert_eq!(site.log("t --status delivered").len(), 400);
}

#[test]
fn logs_whose_disk_hangs_hold_nothing_up_and_their_gap_is_counted() {
    let mut site = Site::new("to: {file: {path: out}}, mapping_log: {}");
    let faults = Faults::install(&mut site);
    let node = site.start();
    faults.on("hold-logs");
    for round in 0..10 {
        node.accept(round * 5000..round * 5000 + 5000);
    }
    site.ok("transport start t");
    assert!(site.wait_until("/ledger/delivered", 50_000)["mapping_log_gaps"].as_u64() > Some(0));
    let problems = ["mapping log of t waits for a disk", "audit log waits", "mapping log of t has a gap"];
    assert_has(&site.fails(1, "status --check"), &problems);

    faults.off("hold-logs");
    eventually("the audit log has caught up", || site.ok("log audit").contains("transport start t"));
    site.ok("status --acknowledge");
    site.wait_until_well();
}

#[test]
fn a_store_whose_disk_hangs_is_a_problem_and_does_not_keep_the_node_from_stopping() {
    let mut site = Site::new("to: {file: {path: out}}");
    let faults = Faults::install(&mut site);
    let (node, console) = (site.start(), site.console());
    faults.on("hold-sync");
    let mut caller = node.client();
    caller.begin("/maps/m", "", events(0..1).as_bytes()).unwrap();
    site.wait_for_problem("its disk has not answered");
    assert_eq!(console.call("GET /readyz").status(), 503);
    node.stop();
}

#[test]
fn a_standard_error_that_nobody_reads_holds_nothing_up() {
    let site = Site::manager("queues: {Q: {local: {backout: {threshold: 1}}}}");
    let child = site.command("run").stderr(Stdio::piped()).spawn().unwrap();
    let mut node = Node::adopt(child);
    eventually("the node is running", || site.read("data/logs/exceptions.log").contains(" is running"));
    let address = site.status()["listeners"]["intake"]["address"].take();
    node.address = address.as_str().unwrap().trim_start_matches("http://").parse().unwrap();
    // Each dead letter costs a line, and these are more than a pipe holds.
    node.put("Q?format=lines", "poison\n".repeat(800));
    for _ in 0..800 {
        node.ask("POST /queues/Q/get?lease=1ms");
    }
    eventually("all are moved aside", || site.ledger("Q")["dead_lettered"] == 800);
    node.stop();
}

#[test]
fn a_transport_whose_thread_dies_is_restarted_and_loses_nothing() {
    let sink = Sink::up();
    let mut site = Site::new(&sink.to("lines"));
    let faults = Faults::install(&mut site);
    site.set_env("CRASH_THREAD", "t");
    let node = site.start();
    node.accept(0..5);
    site.wait_until("/ledger/delivered", 5);
    faults.on("crash");
    node.accept(5..10);
    site.wait_for_problem("transport t has crashed, and has been restarted");
    site.wait_until("/ledger/delivered", 10);
    assert_eq!(sink.numbers(), all(0..10));
}

#[test]
fn a_store_whose_thread_dies_ends_the_node() {
    let mut site = Site::new("to: {file: {path: out}}, initial_state: stopped");
    let faults = Faults::install(&mut site);
    site.set_env("CRASH_THREAD", "store");
    let mut node = site.start();
    node.accept(0..5);
    faults.on("crash");
    let is_sixth_accepted = node.post("/maps/m", events(5..6)).status() == 202;
    eventually("the node has ended", || node.child.try_wait().unwrap().is_some());
    assert_eq!(node.child.wait().unwrap().code(), Some(1));
    assert_has(&site.read("stderr"), &["the node's store has crashed"]);
    assert!(site.transport()["depth"].as_u64() >= Some(5 + u64::from(is_sixth_accepted)));
}

#[test]
fn a_drop_folder_that_hangs_is_a_problem_and_holds_up_neither_the_start_nor_other_listeners() {
    let mut site = Site::new("to: {file: {path: out}}");
    site.extend("listeners: {drop: {from: {file: {folder: staging/drop, map: m, settle: 50ms}}}}");
    let faults = Faults::install(&mut site);
    faults.on("hold-staging");
    let node = site.start();
    for round in 0..2 {
        site.wait_for_problem("its folder does not answer");
        node.accept(2 * round..2 * round + 1);
        site.write("staging/drop/a.jsonl", events(2 * round + 1..2 * round + 2));
        faults.off("hold-staging");
        site.wait_until("/ledger/delivered", 2 * round + 2);
        site.wait_until_well();
        faults.on("hold-staging");
    }
}
