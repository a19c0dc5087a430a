//! Logs that are kept by age, searches by field, and the log of a local queue.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::*;

fn numbers_in(entries: &[Value]) -> Vec<u64> {
    entries.iter().map(|entry| entry["input"]["n"].as_u64().unwrap()).collect()
}

/// Gives a stopped node whose log has 2,000 events, nearly all of them in archives, and the id of event 700.
fn with_history() -> (Site, String) {
    let site = Site::new("to: {file: {path: out}}, mapping_log: {size: 20KB, files: 2, keep: 30d}");
    let node = site.start();
    let mut ids =
        Vec::from_iter((0..20).map(|n| node.post("/maps/m", events(100 * n..100 * (n + 1))).json()));
    site.wait_until("/ledger/delivered", 2000);
    assert_eq!(numbers_in(&site.log("")), all(0..2000));
    eventually("all rolled files are compressed", || site.files("data/logs/mapping").len() == 1);
    node.stop();
    (site, ids[7]["first_id"].take().as_str().unwrap().into())
}

#[test]
fn history_is_compressed_searched_and_replayed_like_any_log() {
    let (site, id) = with_history();
    let archives = site.files("data/logs/history");
    let text =
        Vec::from_iter(archives.iter().flat_map(|path| zstd::decode_all(File::open(path).unwrap()).unwrap()));
    assert_has(str::from_utf8(&text).unwrap(), &["\"type\":\"log\"", "\"payload\":\"700,event\""]);
    assert!(archives.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() * 4 < text.len() as u64);

    assert_eq!(numbers_in(&site.log("--status delivered")), all(0..2000));
    for search in
        [&format!("--id {id}"), "--field n=700", "--field n=700.0 --field text=event", "--grep :700,"]
    {
        let found = site.log(search);
        assert_eq!((numbers_in(&found), &found[0]["status"]), (vec![700], &"delivered".into()), "{search}");
    }
    site.ok(&format!("log replay --yes --id {id}"));
    assert_eq!(numbers_in(&site.log("--field n=700")), [700, 700]);
}

#[test]
fn history_goes_by_age_and_any_other_loss_is_told() {
    let (site, _) = with_history();
    let archives = site.files("data/logs/history");
    for (path, days) in archives.iter().zip([31, 31, 29]) {
        File::open(path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(days * 86_400))
            .unwrap();
    }
    let node = site.start();
    eventually("the old ones have gone", || site.files("data/logs/history") == archives[2..]);
    site.wait_until_well();
    node.stop();

    fs::remove_file(&archives[3]).unwrap();
    let _node = site.start();
    site.wait_for_problem("history");
    fs::write(&archives[4], &fs::read(&archives[4]).unwrap()[..100]).unwrap();
    assert_has(
        &site.fails(1, "log show --field n=1"),
        &[archives[4].file_name().unwrap().to_str().unwrap(), "damaged"],
    );
}

#[test]
fn a_field_matches_the_whole_value_of_one_input() {
    let site = Site::empty();
    site.configure(
        "to: {file: {path: out}}, mapping_log: {}",
        "maps: {nested: {transport: t, inputs: {n: int64, text: {type: string, path: part.serial}}, payload: {ascii: {}}}}",
    );
    let node = site.start();
    node.post(
        "/maps/m",
        [order(1, "SN-10"), order(2, "SN-100"), order(3, "sn-10"), order(10, "other")].join("\n"),
    );
    node.post(
        "/maps/nested",
        r#"{"n": 4, "part": {"serial": "SN\u002d10"}} {"n": 5, "text": "SN-10", "part": {"serial": "x"}}"#,
    );
    for (search, expected) in [
        ("--field text=SN-10", vec![1, 4]),
        ("--field n=10", vec![10]),
        ("--field part.serial=x", vec![5]),
        ("--grep sn-10", vec![1, 2, 3, 4, 5]),
        ("--grep sn-10 --exact", vec![3]),
    ] {
        assert_eq!(numbers_in(&site.log(search)), expected, "{search}");
    }
    assert_has(&site.run("log show --field txet=1").stderr, &["no map has an input `txet`", "`text`"]);
    assert_has(&site.fails(2, "log show --field text"), &["NAME=VALUE"]);
}

#[test]
fn a_local_queue_logs_its_puts_and_gets() {
    let site = Site::manager("queues: {Q: {local: {mapping_log: {}}}, QUIET: {local: {}}}");
    let node = site.start();
    for queue in ["Q", "QUIET"] {
        node.put(queue, "first");
        node.put(queue, "second");
    }
    let lease = node.call("Q/get?max=1&lease=1m")["lease"].as_str().unwrap().to_owned();
    site.ok(&format!("queue backout Q {lease}"));
    assert_eq!(site.ok("queue get Q"), "first\n");
    let log = site.log("");
    assert_eq!(
        Vec::from_iter(log.iter().flat_map(|entry| [&entry["payload"], &entry["status"]])),
        ["first", "delivered", "second", "queued"]
    );
    let outcomes = log[0]["attempts"].as_array().unwrap().iter().map(|attempt| &attempt["outcome"]);
    assert_eq!(Vec::from_iter(outcomes), ["leased", "backed_out", "leased", "delivered"]);
}
