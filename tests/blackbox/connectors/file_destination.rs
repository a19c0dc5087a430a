//! The `file` transport.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const TO_FILE: &str = "to: {file: {path: out/events.csv}}";

#[test]
fn a_message_is_confirmed_only_after_its_sync_and_a_failed_one_leaves_nothing() {
    let mut site = Site::new(&format!("{TO_FILE}, store_and_forward: {{enabled: false}}"));
    let faults = Faults::install(&mut site);
    let node = site.start();
    assert_eq!(node.post("/maps/m", events(0..1)).status(), 200);
    faults.on("fail-sync");
    assert_eq!(node.post("/maps/m", events(1..2)).status(), 503);
    assert_eq!(site.read("out/events.csv"), "0,event\n");
}

#[test]
fn half_a_line_left_by_a_crash_is_replaced_and_anyone_elses_is_kept() {
    let filler = format!("{}\n", "x".repeat(507));
    for (before, kept) in [(filler.clone() + "1,ev", filler.as_str()), ("1,ev".into(), "1,ev\n")] {
        let site = Site::new(TO_FILE);
        site.write("out/events.csv", before);
        site.send(0..2);
        assert_eq!(site.read("out/events.csv"), format!("{kept}0,event\n1,event\n"));
    }
}

#[test]
fn a_reader_may_take_the_file_away_and_a_blocked_path_holds_the_queue() {
    let site = Site::new(TO_FILE);
    assert_has(&site.ok("validate"), &["can be made"]);
    let node = site.start();
    node.accept(0..1);
    site.wait_until("/ledger/delivered", 1);
    fs::rename(site.path("out"), site.path("taken")).unwrap();
    site.write("out", "in the way");
    node.accept(1..2);
    assert_eq!(site.wait_until("/state", "retrying")["last_error"]["kind"], "misconfigured");
    assert_has(&site.fails(1, "validate"), &["FAILED destination"]);
    fs::remove_file(site.path("out")).unwrap();
    site.wait_until("/ledger/delivered", 2);
    assert_eq!([site.read("taken/events.csv"), site.read("out/events.csv")], ["0,event\n", "1,event\n"]);
}

#[test]
fn the_file_is_private_unless_readers_are_named() {
    for (settings, modes) in [("", [0o700, 0o600]), (", readable_by: group", [0o750, 0o640])] {
        let site = Site::new(&TO_FILE.replace(".csv", &format!(".csv{settings}")));
        site.send(0..1);
        assert_eq!(
            ["out", "out/events.csv"]
                .map(|path| site.path(path).metadata().unwrap().permissions().mode() & 0o777),
            modes
        );
    }
}

#[test]
fn a_reader_that_locks_and_then_deletes_the_file_costs_no_message_and_doubles_none() {
    let site = Site::new(&format!("{TO_FILE}, timeouts: {{execution: 1s}}"));
    site.write("out/events.csv", "");
    let reader = fs::File::open(site.path("out/events.csv")).unwrap();
    reader.lock().unwrap();
    let node = site.start();
    node.accept(0..3);
    assert_eq!(site.wait_until("/state", "paused")["last_error"]["kind"], "not_now");
    fs::remove_file(site.path("out/events.csv")).unwrap();
    drop(reader);
    site.wait_until("/ledger/delivered", 3);
    assert_eq!(numbers(&site.read("out/events.csv")), [0, 1, 2]);
}

#[test]
fn one_locked_file_has_no_line_doubled_in_another() {
    let site =
        Site::new("to: {file: {path: 'out{{ n }}'}}, retry: {message_interval: 10ms}, mapping_log: {}");
    let held = std::fs::File::create(site.path("out1")).unwrap();
    held.lock().unwrap();
    let node = site.start();
    node.accept(0..2);
    eventually("it has tried twice", || site.log("t")[1]["attempts"][0]["repeats"].as_u64() > Some(0));
    drop(held);
    site.wait_until("/depth", 0);
    assert_eq!([site.read("out0"), site.read("out1")], ["0,event\n", "1,event\n"]);
}

#[test]
fn text_stays_text_in_a_file_that_a_spreadsheet_opens() {
    let event = r#"{"n": -4, "text": "=HYPERLINK(\"http://a\")"}"#;
    let [escaped, kept] =
        ["'", ""].map(|mark| format!("-4,\"{mark}=HYPERLINK(\"\"http://a\"\")\"\n-4.5\t{mark}@A1\n"));
    for (settings, name, expected) in [
        ("path: out.csv", "out.csv", &escaped),
        ("path: OUT.TSV", "OUT.TSV", &escaped),
        ("path: out.txt", "out.txt", &kept),
        ("path: out.csv, escape_formulas: false", "out.csv", &kept),
        ("path: out.txt, escape_formulas: true", "out.txt", &escaped),
    ] {
        let site = Site::new(&format!("to: {{file: {{{settings}}}}}"));
        let node = site.start();
        assert_eq!(node.post("/maps/m", event).status(), 202);
        assert_eq!(node.post("/transports/t", "-4.5\t@A1").status(), 202);
        site.wait_until("/ledger/delivered", 2);
        assert_eq!(&site.read(name), expected, "{settings}");
    }
}

#[test]
fn a_name_from_a_placeholder_decides_whether_formulas_are_escaped() {
    let site = Site::new("to: {file: {path: 'out/{{ text }}'}}");
    site.edit("{ascii: {}}", "{template: '{{ n }};{{ text }}'}");
    site.write("in.csv", "n,text\n-1,+a.csv\n-2,+b.log\n");
    site.ok("send m in.csv");
    assert_eq!([site.read("out/+a.csv"), site.read("out/+b.log")], ["-1;'+a.csv\n", "-2;+b.log\n"]);
}
