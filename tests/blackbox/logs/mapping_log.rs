//! The mapping log and `log show`.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::*;

fn names(site: &Site, folder: &str) -> Vec<String> {
    site.files(folder).iter().map(|file| file.file_name().unwrap().display().to_string()).collect()
}

#[test]
fn it_tells_a_messages_input_bytes_map_and_every_attempt() {
    let answered = AtomicBool::new(false);
    let sink =
        Sink::answering(
            move |_| if answered.swap(true, Ordering::Relaxed) { "201 Created" } else { "503 Busy" },
        );
    let site = Site::new(&format!("{}, mapping_log: {{}}", sink.to("single")));
    let node = site.start();
    let id =
        node.post("/maps/m", "{\"n\": 1,\n \"text\": \"a\\u001b[2J,b\", \"extra\": 1.50}").json()["first_id"]
            .take();
    node.post("/transports/t", b"\xff\x00");
    site.wait_until("/ledger/delivered", 2);

    let log = site.log("t");
    assert_eq!([&log[0]["id"], &log[0]["map"], &log[0]["status"]], [&id, &json!("m"), &json!("delivered")]);
    assert_eq!(log[0]["input"], json!({"n": 1, "text": "a\x1b[2J,b", "extra": 1.5}));
    assert_eq!(log[0]["payload"], sink.requests()[0].text());
    let attempts: Vec<_> =
        log[0]["attempts"].as_array().unwrap().iter().map(|attempt| &attempt["outcome"]).collect();
    assert_eq!(attempts, ["not_now", "delivered"]);
    assert_eq!(log[1]["payload_base64"], "/wA=");

    let story = site.ok(&format!("log show --id {}", id.as_str().unwrap()));
    assert_has(&story, &["\"extra\": 1.50", r#"1,"a\u{1b}[2J,b""#, "not_now", "HTTP 503", "HTTP 201"]);
    assert!(!story.contains('\x1b') && !site.ok("log show").contains('\x1b'));
}

#[test]
fn filters_narrow_it_down() {
    let site = Site::empty();
    let other = "{maps: {other: {transport: u, inputs: {n: int64}, payload: {json: }}},
        transports: {u: {to: {file: {path: b}}, initial_state: stopped, mapping_log: {}}}}";
    site.configure("to: {file: {path: a}}, mapping_log: {}", other);
    site.send(0..3);
    site.ok("send other events.jsonl");
    site.send(3..4);
    assert_eq!(
        site.log("").iter().map(|entry| entry["transport"].as_str().unwrap()).collect::<String>(),
        "tttuuut"
    );
    let cases = [
        ("t", 4),
        ("--map other", 3),
        ("--status queued", 3),
        ("--grep 2,event", 1),
        ("--since 1h", 7),
        ("--until 2020-01-01", 0),
    ];
    for (options, count) in cases {
        assert_eq!(site.log(options).len(), count, "{options}");
    }
    assert_has(&site.fails(2, "log show v"), &["there is no transport `v`"]);
}

#[test]
fn files_roll_at_their_size_under_a_rising_serial_and_are_copied_whole() {
    let site = Site::new(
        "to: {file: {path: out}}, mapping_log: {size: 5KB, files: 3, copy_rolled_to_staging: true}",
    );
    (0..4).for_each(|round| _ = site.send(round * 100..round * 100 + 100));
    let (kept, copied) = (names(&site, "data/logs/mapping"), names(&site, "staging"));
    let serials = |range: std::ops::RangeInclusive<usize>| {
        range.map(|serial| format!("t_{serial:06}.log")).collect::<Vec<_>>()
    };
    assert!(copied.len() > 10);
    assert_eq!((&copied, &kept), (&serials(1..=copied.len()), &serials(copied.len() - 1..=copied.len() + 1)));

    let files = [site.files("staging"), site.files("data/logs/mapping").split_off(2)].concat();
    assert!(files.iter().all(|file| file.metadata().unwrap().len() <= 5000));
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let records = text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert_eq!(records.filter_map(|record| record["input"]["n"].as_u64()).collect::<Vec<_>>(), all(0..400));
    assert_eq!(site.log("").last().unwrap()["payload"], "399,event");
}

#[test]
fn message_size_shortens_what_is_kept_and_says_so() {
    let site = Site::new("to: {file: {path: out}}, mapping_log: {message_size: 7}");
    site.write("events.jsonl", "{\"n\": 1, \"text\": \"ääää\"}");
    site.ok("send m events.jsonl");
    let entry = &site.log("")[0];
    assert_eq!(
        [&entry["payload"], &entry["payload_size"], &entry["input"]],
        [&json!("1,ää"), &json!(10), &json!("{\"n\": 1")]
    );
    assert_eq!(site.read("out"), "1,ääää\n");
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing_and_half_a_line_spoils_nothing() {
    let site = Site::new("to: {file: {path: out}}, mapping_log: {}");
    site.write("data/logs/mapping", "in the way");
    let node = site.start();
    node.accept(0..3);
    site.wait_until("/ledger/delivered", 3);
    site.wait_until("/mapping_log_gaps", 4);
    fs::remove_file(site.path("data/logs/mapping")).unwrap();
    node.accept(3..4);
    site.wait_until("/ledger/delivered", 4);
    drop(node);
    let file = "data/logs/mapping/t_000001.log";
    site.write(file, site.read(file) + "{\"type\":\"message\",\"ti");
    site.send(4..5);
    assert_eq!(site.log("--status delivered").len(), 2);
}

#[test]
fn it_is_off_unless_asked_for() {
    let site = Site::new("to: {file: {path: out}}");
    site.send(0..1);
    assert!(site.log("").is_empty() && !site.path("data/logs/mapping").exists());
}
