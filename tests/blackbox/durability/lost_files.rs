//! A file of the node's that is removed or cut short is noticed, and is counted or stops the node.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::support::*;

const STOPPED: &str = "to: {file: {path: out}}, initial_state: stopped, mapping_log: {}";

/// Accepts 30 messages, which take three segments.
fn fill(node: &Node) {
    for _ in 0..30 {
        assert_eq!(node.post("/transports/t", "x".repeat(700_000)).status(), 202);
    }
}

fn cut(file: PathBuf, length: u64) {
    File::options().write(true).open(file).unwrap().set_len(length).unwrap();
}

#[test]
fn any_segment_that_goes_while_the_node_is_stopped_is_counted_as_damaged() {
    for lost in 0..3 {
        let site = Site::new("to: {file: {path: out}}, initial_state: stopped");
        let node = site.start();
        fill(&node);
        node.stop();
        fs::remove_file(&site.segments()[lost]).unwrap();
        let _node = site.start();
        let ledger = site.transport()["ledger"].take();
        assert!(ledger["accepted"] == 30 && ledger["damaged"].as_u64() > Some(0), "{ledger}");
        assert_has(&site.fails(1, "status --check"), &["which were damaged"]);
    }
}

#[test]
fn a_newest_segment_that_goes_after_a_kill_is_a_problem() {
    let site = Site::new("to: {file: {path: out}}, initial_state: stopped");
    fill(&site.start());
    fs::remove_file(site.segments().pop().unwrap()).unwrap();
    site.start().stop();
    let _node = site.start();
    assert_has(&site.fails(1, "status --check"), &[".seg is missing"]);
    site.ok("status --acknowledge");
    site.ok("status --check");
}

#[test]
fn an_acknowledged_tail_that_is_wiped_after_a_kill_is_a_problem() {
    let site = Site::new(STOPPED);
    let node = site.start();
    node.accept(0..10);
    node.accept(10..20);
    site.status();
    drop(node);
    let segment = site.segments().pop().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(8).position(|bytes| bytes == b"15,event").unwrap();
    bytes[at..].fill(0);
    fs::write(segment, bytes).unwrap();
    let _node = site.start();
    assert_has(&site.fails(1, "status --check"), &[".seg is damaged"]);
}

#[test]
fn segments_that_go_under_a_running_node_are_counted_and_it_goes_on() {
    let site = Site::new("to: {file: {path: out}}, initial_state: stopped");
    let node = site.start();
    fill(&node);
    let [first, second, head] = <[PathBuf; 3]>::try_from(site.segments()).unwrap();
    cut(first, 100);
    fs::remove_file(second).and(fs::remove_file(head)).unwrap();
    site.wait_until("/ledger/damaged", 30);
    site.wait_for_problem("was removed while it was being written");
    node.accept(0..1);
    drop(node);
    assert_eq!(site.transport()["depth"], 1);
}

#[test]
fn nothing_is_acknowledged_into_a_folder_that_has_been_removed_or_moved() {
    for is_moved in [false, true] {
        let site = Site::new(STOPPED);
        let (node, console) = (site.start(), site.console());
        node.accept(0..1);
        let folder = site.path("data/queue");
        if is_moved { fs::rename(&folder, site.path("moved")) } else { fs::remove_dir_all(&folder) }.unwrap();
        for _ in 0..3 {
            assert_eq!(node.post("/maps/m", events(1..2)).status(), 503);
        }
        site.wait_for_problem("its folder has been removed, moved or replaced");
        assert_eq!(console.call("GET /readyz").status(), 503);
        node.stop();

        if is_moved {
            fs::rename(site.path("moved"), &folder).unwrap();
            assert_eq!(site.transport()["depth"], 1);
        } else {
            let _node = site.start();
            assert_has(&site.fails(1, "status --check"), &["the queues has been emptied or replaced"]);
        }
    }
}

#[test]
fn a_log_that_is_removed_or_cut_is_a_problem_and_later_lines_are_kept() {
    for log in ["mapping/t_000001.log", "audit.log", "exceptions.log"] {
        for (is_running, harm) in [(true, "removed"), (true, "cut"), (false, "removed"), (false, "cut")] {
            let site = Site::new(STOPPED);
            let mut node = Some(site.start());
            node.as_ref().unwrap().accept(0..3);
            site.ok("transport stop t");
            site.ok("status --check");
            if !is_running {
                node.take().unwrap().stop();
            }
            let path = site.path("data/logs").join(log);
            if harm == "cut" {
                cut(path, 0)
            } else {
                fs::remove_file(path).unwrap()
            }
            let node = node.unwrap_or_else(|| site.start());
            node.accept(3..4);
            site.ok("transport suspend t");
            site.wait_for_problem(&format!("logs/{log} has been {harm}"));
            assert_eq!(site.log("t").last().unwrap()["payload"], "3,event");
            assert_has(&site.ok("log audit"), &["transport suspend t"]);
            assert_has(&site.read("data/logs/exceptions.log"), &["suspended"]);
        }
    }
}

#[test]
fn logs_that_the_node_itself_rolls_and_deletes_are_no_problem() {
    let site = Site::new("to: {file: {path: out}}, mapping_log: {size: 5KB, files: 2}");
    for round in 0..3 {
        let node = site.start();
        node.accept(0..2000);
        site.wait_until("/depth", 0);
        site.ok("status --check");
        if round == 0 {
            node.stop();
        }
    }
}

#[test]
fn an_admin_socket_that_is_removed_comes_back() {
    let site = Site::new(STOPPED);
    let _node = site.start();
    fs::remove_file(site.path("data/admin.sock")).unwrap();
    assert_has(&site.ok("status --check"), &["is well"]);
}

const DROP: &str = "listeners: {drop: {from: {file: {folder: drop, map: m, settle: 50ms}}}}";

#[test]
fn a_dropped_file_that_is_removed_half_read_is_a_gap() {
    let site = Site::new(&format!("{STOPPED}, store_and_forward: {{max_storage: 60KB}}"));
    site.extend(DROP);
    site.write("drop/a.jsonl", events(0..2000));
    let node = site.start();
    site.wait_for_problem("queue t is full");
    node.stop();
    fs::remove_dir_all(site.path("drop/.working")).unwrap();
    let _node = site.start();
    let accepted = &site.transport()["ledger"]["accepted"];
    site.wait_for_problem(&format!(
        "a.jsonl has been removed from .working/, and only its first {accepted} event(s)"
    ));
}

#[test]
fn a_file_that_grows_in_done_after_its_receipt_was_removed_is_not_ignored() {
    let site = Site::new("to: {file: {path: out}}");
    site.extend(DROP);
    site.write("drop/a.jsonl", events(0..2));
    site.write("drop/Thumbs.db", "clutter");
    let _node = site.start();
    eventually("it is done", || site.path("drop/done/a.jsonl").exists());
    fs::remove_dir_all(site.path("drop/.taken")).unwrap();
    eventually("it has a receipt again", || !site.read("drop/.taken/a.jsonl").is_empty());
    site.ok("status --check");
    site.write("drop/done/a.jsonl", events(0..3));
    site.wait_for_problem("did not say how much of it had been read");
    assert_eq!(numbers(&site.read("out")), [0, 1]);
}
