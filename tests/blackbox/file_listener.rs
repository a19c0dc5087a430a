//! The `file` listener.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;

use crate::support::*;

fn site_watching(transport: &str) -> Site {
    let site = Site::empty();
    site.configure(
        &format!("to: {{file: {{path: out}}}}, {transport}"),
        "listeners: {dropped: {from: {file: {folder: drop, map: m, settle: 40ms}}}}",
    );
    site
}

fn table(numbers: Range<u64>) -> String {
    format!("n,text\n{}", payloads(numbers))
}

/// Puts a whole file in the folder at once, and waits until it is done.
fn drop_file(site: &Site, name: &str, content: &str) {
    let done = site.files("drop/done").len();
    site.write("drop/new.tmp", content);
    fs::rename(site.path("drop/new.tmp"), site.path(&format!("drop/{name}"))).unwrap();
    eventually("the file is done", || site.files("drop/done").len() > done);
}

#[test]
fn files_that_look_alike_are_all_read_and_a_slow_one_only_when_it_is_whole() {
    let site = site_watching("");
    let _node = site.start();
    let mut slow = File::create(site.path("drop/slow.csv")).unwrap();
    slow.write_all(b"n,text\n7,event\n8,ev").unwrap();
    drop_file(&site, "a.csv", &table(0..2));
    drop_file(&site, "b.csv", &table(0..3));
    drop_file(&site, "a.csv", &table(0..2));
    drop_file(&site, "a.jsonl", &events(3..4));
    drop_file(&site, "a.xml", "<all><one n='4'><text>event</text></one></all>");
    assert!(site.path("drop/slow.csv").exists());
    slow.write_all(b"ent").unwrap();
    drop(slow);
    site.wait_until("/ledger/delivered", 11);
    assert_eq!(site.read("out"), [0..2, 0..3, 0..2, 3..5, 7..9].map(payloads).concat());
    eventually("each is kept", || site.files("drop/done").len() == 6);
}

#[test]
fn a_bad_file_is_put_aside_whole_with_its_reason_and_strangers_are_left() {
    let site = site_watching("");
    site.write("drop/bad.csv", table(0..5000) + "many,event\n");
    for name in [".hidden.csv", "a.csv.part", "~$open.csv", "inner/a.csv"] {
        site.write(&format!("drop/{name}"), table(0..1));
    }
    std::os::unix::fs::symlink(site.path("drop/inner/a.csv"), site.path("drop/link.csv")).unwrap();
    let _node = site.start();
    assert_has(site.wait_for_event("file_failed", "dropped")["detail"].as_str().unwrap(), &["bad.csv"]);
    assert_has(&site.read("drop/failed/bad.csv.reason"), &["line 5002", "field `n`", "nothing was accepted"]);
    assert_eq!(site.read("drop/failed/bad.csv"), table(0..5000) + "many,event\n");
    drop_file(&site, "good.csv", &table(0..1));
    assert_eq!(site.wait_until("/ledger/delivered", 1)["ledger"]["accepted"], 1);
}

#[test]
fn a_large_file_goes_on_after_each_kill_and_no_row_is_doubled() {
    const ROWS: u64 = 200_000;
    // The queue holds a fraction of the file, so each run is killed with the file part read.
    let site = site_watching("store_and_forward: {max_storage: 2MB}");
    site.write("drop/large.csv", table(0..ROWS));
    for _ in 0..2 {
        site.ok("transport stop t");
        let node = site.start();
        eventually("the queue is full", || site.read("stderr").contains("it is waiting"));
        drop(node);
        assert!(site.transport()["ledger"]["accepted"].as_u64() < Some(ROWS));
        site.ok("transport start t");
        site.write("nothing.json", "[]");
        site.ok("send m nothing.json");
    }
    let _node = site.start();
    eventually("the file is done", || site.path("drop/done/large.csv").exists());
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["accepted"], ROWS);
    assert_eq!(numbers(&site.read("out")), all(0..ROWS));
}

#[test]
fn a_folder_has_one_listener() {
    let site = site_watching("");
    site.write(
        "more.yaml",
        "listeners: {a: {from: {file: {folder: in, map: m}}}, b: {from: {file: {folder: in, map: m}}}}",
    );
    assert_has(&site.fails(1, "run"), &["another listener has it"]);
    site.configure(
        "to: {file: {path: out}}, store_and_forward: {enabled: false}",
        "listeners: {a: {from: {file: {folder: in, map: m}}}}",
    );
    assert_has(&site.fails(2, "check"), &["needs store and forward"]);
}
