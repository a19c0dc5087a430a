//! The `file` listener.

mod backlog;
mod strays;
mod writers;

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, SystemTime};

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
    let ledger = &site.wait_until("/depth", 0)["ledger"];
    assert_eq!([&ledger["accepted"], &ledger["refused"]], [ROWS, 0]);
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

#[test]
fn a_file_with_no_final_newline_is_not_overtaken() {
    let site = site_watching("");
    site.write("drop/a.csv", table(0..2).trim_end());
    site.write("drop/b.csv", table(2..4));
    let _node = site.start();
    site.wait_until("/ledger/delivered", 4);
    assert_eq!(numbers(&site.read("out")), all(0..4));
}

#[test]
fn neither_odd_file_times_nor_steps_of_the_clock_hold_a_file_up() {
    let mut site = site_watching("");
    let faults = Faults::install(&mut site);
    let _node = site.start();
    let year = Duration::from_secs(365 * 86400);
    let cases = [("day-ahead", SystemTime::UNIX_EPOCH), ("day-behind", SystemTime::now() + year)];
    for (number, (step, time)) in (0..).zip(cases) {
        site.write("new", table(number..number + 1));
        File::open(site.path("new")).unwrap().set_modified(time).unwrap();
        fs::rename(site.path("new"), site.path("drop/odd.csv")).unwrap();
        faults.on(step);
        site.wait_until("/ledger/delivered", number + 1);
        faults.off(step);
    }
    assert_eq!(numbers(&site.read("out")), [0, 1]);
}

#[test]
fn a_file_that_waits_for_room_is_trouble_and_is_not_counted_as_refused() {
    let site =
        site_watching("initial_state: stopped, store_and_forward: {max_storage: 100KB, on_overflow: block}");
    site.write("drop/large.csv", table(0..5000));
    let _node = site.start();
    let trouble = || site.status()["listeners"]["dropped"]["trouble"].clone();
    eventually("it reports the wait", || trouble() == "queue t is full");
    site.ok("transport start t");
    assert_eq!(site.wait_until("/ledger/delivered", 5000)["ledger"]["refused"], 0);
    eventually("the trouble is over", || trouble().is_null());
}

#[test]
fn rows_that_are_added_to_a_file_in_done_are_read_even_after_a_restart() {
    let site = site_watching("");
    let append = |text: &str| {
        let mut file = File::options().append(true).open(site.path("drop/done/a.csv")).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    };
    let node = site.start();
    drop_file(&site, "a.csv", &table(0..2));
    append(&payloads(2..4));
    site.wait_until("/ledger/delivered", 4);
    node.stop();
    append(payloads(4..5).trim_end());
    let _node = site.start();
    site.wait_until("/ledger/delivered", 5);
    assert_eq!(numbers(&site.read("out")), all(0..5));

    // This continues a row that has been delivered, which cannot be undone.
    eventually("it is done again", || site.path("drop/done/a.csv").exists());
    append("ually\n");
    eventually("it has failed", || site.path("drop/failed/a.csv").exists());
    assert_has(
        &site.read("drop/failed/a.csv.reason"),
        &["may be cut short", "first 5 event(s) were accepted"],
    );
    site.wait_for_event("file_failed", "dropped");
    assert_eq!(site.transport()["ledger"]["accepted"], 5);
}

#[test]
fn a_file_that_is_rewritten_in_done_fails() {
    let site = site_watching("");
    let _node = site.start();
    drop_file(&site, "a.csv", &table(0..2));
    site.write("drop/done/a.csv", table(5..9));
    eventually("it has failed", || site.path("drop/failed/a.csv").exists());
    assert_has(&site.read("drop/failed/a.csv.reason"), &["rewritten"]);
    assert_eq!(site.transport()["ledger"]["accepted"], 2);
}

#[test]
fn a_pattern_that_can_match_nothing_is_an_error() {
    let site = site_watching("");
    for pattern in ["inner/*.csv", "*.TMP", ".*"] {
        site.write(
            "more.yaml",
            format!("listeners: {{a: {{from: {{file: {{folder: in, map: m, pattern: '{pattern}'}}}}}}}}"),
        );
        assert_has(&site.fails(2, "check"), &["matches no file"]);
    }
}

#[test]
fn a_folder_that_has_gone_is_trouble_until_it_is_made_again() {
    let site = site_watching("");
    let _node = site.start();
    let trouble = || site.status()["listeners"]["dropped"]["trouble"].clone();
    fs::rename(site.path("drop"), site.path("old")).unwrap();
    eventually("it reports the folder", || {
        trouble().as_str().is_some_and(|text| text.contains("its folder"))
    });
    drop_file(&site, "a.csv", &table(0..1));
    site.wait_until("/ledger/delivered", 1);
    eventually("the trouble is over", || trouble().is_null());
}
