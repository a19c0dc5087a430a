//! What earlier releases have stored must open whole. Nothing under `tests/stored` is ever written anew.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::support::*;

/// The segments are kept without the zeros that fill their reserved space.
fn stored(name: &str) -> Site {
    let site = Site::empty();
    let folder = format!("tests/stored/{name}");
    site.copy(&folder, ".");
    site.copy(&format!("{folder}/queue"), "data/queue");
    site.copy(&format!("{folder}/logs/mapping"), "data/logs/mapping");
    for segment in site.segments() {
        File::options().write(true).open(segment).unwrap().set_len(8 << 20).unwrap();
    }
    site
}

/// The maps have had `{"key":"a","count":10,"text":"x"}`, and then the same with the count 13.
#[test]
fn what_maps_remember_opens_whole() {
    let site = stored("format-2-map-state");
    assert_has(&site.ok("map diff"), &["0 of 4 payloads would change"]);
    site.write("event.json", r#"{"key":"a","count":20,"text":"x"}"#);
    assert_has(&site.ok("send both event.json"), &["with 1 filtered out"]);
    site.ok("transport start t");
    site.write("event.json", r#"{"key":"a","count":21,"text":"y"}"#);
    site.ok("send both event.json");
    assert_eq!(site.read("out"), "a,0\na,10,x\na,3\na,7\na,1\na,21,y\n");
}

/// The backup has twelve queued events from three CSV files, and their log is in compressed history.
#[test]
fn a_backup_with_history_and_originals_opens_whole() {
    let site = Site::empty();
    site.copy("tests/stored/backup-1", ".");
    site.ok("restore plant.tar.zst");
    assert_eq!((site.log("").len(), site.files("data/logs/history").is_empty()), (12, false));
    assert_eq!(site.log("--field n=1")[0]["id"], "355ecc1a7d4856a9064c7fc809000001");
    site.edit("text: string", "text: {type: string, path: other}");
    site.ok("log replay --yes --id 355ecc1a7d4856a9064c7fc809000001");
    site.ok("transport start t");
    let _node = site.start();
    site.wait_for_out(&(payloads(0..12) + "1,more\n"));
}

#[test]
fn format_2_opens_whole() {
    let site = stored("format-2");
    let status = site.status();
    let ledger = &status["transports"]["t"]["ledger"];
    assert_eq!([&ledger["accepted"], &ledger["queued"], &ledger["moved"]], [3, 2, 1]);
    assert_eq!(
        [&status["receivers"][0]["last_sequence"], &status["receivers"][0]["messages_received"]],
        [3, 3]
    );
    let incidents = status["incidents"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(incidents.map(|each| json!([each["kind"], each["count"], each["unacknowledged"]]))),
        [json!(["expired", 1, 0]), json!(["queue_file_damaged", 1, 1])]
    );
    assert_eq!(
        Vec::from_iter(site.log("t").iter().map(|entry| &entry["status"])),
        ["moved", "queued", "queued"]
    );
    assert_eq!(site.ok("queue get Q --all"), "0\n1\n2\n1,0,event\n");
    site.ok("transport start t");
    site.send(3..4);
    assert_eq!(site.read("out"), "2,1,event\n3,2,event\n4,3,event\n");
}

#[test]
fn format_1_opens_whole() {
    let site = stored("format-1");
    let (status, log) = (site.status(), site.log("t"));
    let ledger = &status["transports"]["t"]["ledger"];
    assert_eq!(
        [&ledger["accepted"], &ledger["delivered"], &ledger["queued"], &ledger["purged"]],
        [6, 2, 3, 1]
    );
    assert_eq!(
        [&status["transports"]["t"]["state"], &status["maps"]["m"]["failed"]],
        [&json!("suspended"), &json!(1)]
    );
    assert_eq!(
        [
            &status["transports"]["channel"]["channel"]["last_sequence"],
            &status["receivers"][0]["last_sequence"]
        ],
        [2, 2]
    );
    assert_eq!(
        Vec::from_iter(log.iter().map(|entry| &entry["status"])),
        ["delivered", "delivered", "purged", "queued", "queued", "queued"]
    );
    assert_eq!(
        [&log[3]["input"], &log[3]["payload"]],
        [&json!({"n": 3, "text": "event"}), &json!("4,3,event")]
    );

    let fields = |message: &Value| {
        json!(
            ["payload", "payload_base64", "priority", "correlation_id", "headers", "backouts"]
                .map(|name| &message[name])
        )
    };
    let expected = [
        json!(["urgent", null, 7, "c-1", {"k": "v"}, 1]),
        json!(["far 1", null, 0, null, null, 0]),
        json!(["far 2", null, 0, null, null, 0]),
        json!([null, "/wD+", 0, null, null, 0]),
    ];
    assert_eq!(Vec::from_iter(site.browse("Q").iter().map(fields)), expected);
    assert_eq!(site.browse("DEAD.LETTER")[0]["dead_letter"]["origin"], "POISON");

    // The backlog goes, and the map's numbers go on.
    site.ok("transport resume t");
    site.send(6..7);
    assert_eq!(site.read("out"), "4,3,event\n5,4,event\n6,5,event\n7,6,event\n");
    assert_eq!(site.log("t --status delivered").len(), 6);
    assert!(!site.read("data/logs/exceptions.log").contains("queue file"));
    assert_eq!(site.status()["incidents"], json!([]));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let site = stored("format-1");
    let log = "data/logs/mapping/t_000001.log";
    site.write(log, site.read(log).replace("\"format\":1", "\"format\":2"));
    let newer_log = site.read(log);
    assert_has(&site.fails(1, "log show"), &["t_000001.log has a newer format"]);
    site.send(6..7);
    assert_eq!(site.read(log), newer_log);

    let segment = site.segments().pop().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    bytes[8..16].copy_from_slice(&[3_u32.to_le_bytes(), (!3_u32).to_le_bytes()].concat());
    fs::write(segment, bytes).unwrap();
    let contents =
        || Vec::from_iter(site.files("data/queue").into_iter().map(|file| (fs::read(&file).unwrap(), file)));
    let before = contents();
    ["run", "status"]
        .iter()
        .for_each(|command| assert_has(&site.fails(1, command), &["format version 3", "upgrade Towline"]));
    assert!(contents() == before);
}
