//! Searching, following, summing up and replaying the mapping log, and its limits on disk.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::support::*;

const FILE: &str = "to: {file: {path: out}}";

fn inputs(entries: &[Value]) -> Vec<u64> {
    entries.iter().map(|entry| entry["input"]["n"].as_u64().unwrap()).collect()
}

#[test]
fn a_search_spans_rolled_files_and_copies_and_gives_the_same_with_any_index_or_none() {
    let sink = Sink::down();
    let site = Site::new(&format!(
        "{}, mapping_log: {{size: 2500KB, files: 2, copy_rolled_to_staging: true}}",
        sink.to("lines")
    ));
    site.send(0..30_000);
    site.write("odd.jsonl", order(30_000, "say \\\"Grüße\\\""));
    site.ok("send m odd.jsonl");
    sink.answer(|request| if request.text().contains("Grüße") { "400 Bad Request" } else { "201 Created" });
    sink.start(None);
    site.send(30_001..50_000);
    assert!(!site.path("data/logs/mapping/t_000001.log").exists());

    let everything = site.log("");
    assert_eq!(inputs(&everything), all(0..50_000));
    let (id, time) = (everything[123]["id"].as_str().unwrap(), everything[30_001]["time"].as_str().unwrap());
    let check = || {
        assert_eq!(site.log(&format!("--id {id}")), [everything[123].clone()]);
        assert_eq!(inputs(&site.log("--grep 29999,")), [29_999]);
        assert_eq!(inputs(&site.log("--grep \"\"Grüße")), [30_000]);
        assert_eq!(inputs(&site.log("--status dead_lettered")), [30_000]);
        assert_eq!(inputs(&site.log("--last 2 --grep Created")), [49_998, 49_999]);
        assert_eq!(inputs(&site.log(&format!("--since {time}"))), all(30_001..50_000));
    };
    check();
    assert_eq!(
        [&everything[123]["status"], &everything[123]["attempts"][0]["detail"]],
        ["delivered", "HTTP 201 Created"]
    );
    for (number, index) in site.files("data/logs/index").into_iter().enumerate() {
        let whole = fs::read(&index).unwrap();
        fs::write(index, if number % 2 == 0 { &whole[..whole.len() / 2] } else { &[0; 100] }).unwrap();
    }
    check();
    fs::remove_dir_all(site.path("data/logs/index")).unwrap();
    check();
}

#[test]
fn follow_goes_through_rollovers_and_tells_of_each_new_status() {
    let site = Site::new(&format!("{FILE}, mapping_log: {{size: 2KB, files: 100}}"));
    let node = site.start();
    node.accept(0..2);
    site.wait_until("/ledger/delivered", 2);
    site.ok("transport stop t");
    let mut follower = site
        .command("log show --follow --json --last 1")
        .stdout(File::create(site.path("followed")).unwrap())
        .spawn()
        .unwrap();
    let seen = |status: &str| {
        let lines = site.read("followed");
        let entries = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        inputs(&Vec::from_iter(entries.filter(|entry| entry["status"] == status)))
    };
    eventually("it has begun", || seen("delivered") == [1]);
    (1..10).for_each(|round| node.accept((round * 10 - 8)..(round * 10 + 2)));
    eventually("it has shown them queued", || seen("queued") == all(2..92));
    site.ok("transport start t");
    eventually("and delivered", || seen("delivered") == all(1..92));
    follower.kill().and(follower.wait()).unwrap();
    assert!(site.files("data/logs/mapping").len() > 5 && seen("queued").len() == 90);
}

#[test]
fn ebcdic_is_shown_and_found_as_text_and_no_format_lets_a_payload_act() {
    let site = Site::empty();
    let maps = "maps: {host: {transport: t, inputs: {n: int64, text: string}, write: {encoding: ibm037}, payload: {template: 'Z{{ text }}'}}}";
    site.configure(&format!("{FILE}, mapping_log: {{}}, initial_state: stopped"), maps);
    let node = site.start();
    node.post("/maps/host", order(1, "ürich"));
    node.post("/transports/t", b"\xc8\x89\x40\xf1");
    assert_has(&site.ok("log show --grep Zürich"), &["queued         Zürich"]);
    assert_has(&site.ok("queue browse t --grep Zürich"), &["Zürich"]);
    assert_has(
        &site.ok("log show --format hex --last 2"),
        &["00000000  e9 dc 99 89 83 88  ", "|Zürich|", "|..@.|"],
    );
    assert_eq!(site.log("--encoding cp037 --grep Hi")[0]["payload_text"], "Hi 1");

    for payload in ["=1+1", "  @SUM(A1)", "a;-2+3", "\x1b[2J\u{9b}2J\u{202e}\"\r\n\"+1"] {
        assert_eq!(node.post("/transports/t", payload).status(), 202);
    }
    for format in ["table", "story", "json", "csv", "hex"] {
        let shown = site.ok(&format!("log show --format {format}")).replace("\r\n", "\n");
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{format}");
    }
    assert_eq!(site.log("--last 1")[0]["payload"], "\x1b[2J\u{9b}2J\u{202e}\"\r\n\"+1");
    let table = site.ok("log show --format csv");
    let cells = Vec::from_iter(
        csv::Reader::from_reader(table.as_bytes()).records().map(|row| row.unwrap()[6].to_owned()),
    );
    assert_eq!(cells[..5], ["Zürich", "base64:yIlA8Q==", "'=1+1", "'  @SUM(A1)", "a;'-2+3"]);
}

#[test]
fn refusals_are_logged_even_with_no_mapping_log_and_stats_sum_all_up() {
    let sink =
        Sink::answering(
            |request| if request.text().contains("bad") { "422 Unprocessable Entity" } else { "200 OK" },
        );
    let site = Site::new(&format!("{}, mapping_log: {{}}", sink.to("single")));
    let node = site.start();
    node.post("/maps/m", [events(0..3), order(3, "bad")].concat());
    assert_eq!(node.post("/maps/m", "{\"n\": \"SN-77\"}").status(), 422);
    site.wait_for_depth("DEAD.LETTER", 1);
    assert_has(
        &site.ok("log show --grep SN-77 --format story"),
        &[
            "intake      m  ",
            "refused",
            "from     127.0.0.1:",
            "POST /maps/m: 422: line 1: field `n`",
            "input    {\"n\": \"SN-77\"}",
        ],
    );

    let stats: Value = serde_json::from_str(&site.ok("log stats --json")).unwrap();
    assert_eq!(
        [&stats[0]["statuses"], &stats[0]["payload_bytes"], &stats[1]["statuses"]],
        [&json!({"delivered": 3, "dead_lettered": 1}), &json!(26), &json!({"refused": 1})]
    );
    assert_has(
        &site.ok("log stats"),
        &["transport t, map m: 4 messages", "error    1 × ", "HTTP 422", "listener intake, map m: 1 message"],
    );

    site.configure(FILE, "");
    site.ok("reload");
    node.post("/nowhere", "x");
    assert_eq!(site.log("--status refused").len(), 2);
}

#[test]
fn replay_sends_chosen_inputs_through_todays_map_to_that_transport_alone() {
    let site = Site::empty();
    let more = |inputs: &str, payload: &str| {
        let map = format!(
            "{{transport: [t, u], inputs: {{{inputs}}}, on_change: {{}}, payload: {{template: '{{{{ $sequence }}}} {payload}'}}}}"
        );
        format!(
            "maps: {{both: {map}}}\ntransports: {{u: {{to: {{file: {{path: other}}}}, mapping_log: {{}}}}}}"
        )
    };
    site.configure(&format!("{FILE}, mapping_log: {{}}"), &more("n: int64", "old"));
    site.write("in.jsonl", events(126..127) + &events(126..130));
    site.ok("send both in.jsonl");

    site.write("more.yaml", more("n: int8", "new {{ n }}"));
    assert_has(&site.fails(1, "log replay t --yes"), &["field `n`", "128", "nothing was replayed"]);
    assert_has(
        &site.fails(1, "log replay t --grep 127,"),
        &["1 event delivered before", "Send 1 event again?", "nothing was done"],
    );
    assert_has(&site.ok("log replay t --grep 127, --yes"), &["replayed 1 event"]);
    let _node = site.start();
    site.ok("log replay t --grep 126, --yes");
    site.wait_until("/ledger/delivered", 6);
    let old = "1 old\n2 old\n3 old\n4 old\n";
    assert_eq!([site.read("out"), site.read("other")], [format!("{old}2 new 127\n1 new 126\n"), old.into()]);
    assert_eq!(site.ok("log audit").matches("log replay t").count(), 2);
}

#[test]
fn replaying_the_dead_letters_again_sends_only_those_that_are_not_yet_mended() {
    let refusing = |words: &'static [&str]| {
        move |request: &Message| {
            if words.iter().any(|word| request.text().contains(word)) { "422 No" } else { "200 OK" }
        }
    };
    let sink = Sink::answering(refusing(&["first", "second"]));
    let site = Site::new(&format!("{}, mapping_log: {{}}", sink.to("single")));
    let node = site.start();
    node.post("/maps/m", [order(0, "first"), order(1, "second"), order(2, "good")].concat());
    let wait_for_dead =
        |count| eventually("they are logged", || site.log("--status dead_lettered").len() == count);
    wait_for_dead(2);
    let replay = || site.ok("log replay --status dead_lettered --yes");

    sink.answer(refusing(&["second"]));
    assert_has(&replay(), &["replayed 2 events", "2 dead letters not removed"]);
    wait_for_dead(3);
    sink.answer(refusing(&[]));
    assert_has(&replay(), &["replayed 1 event", "1 event sent by an earlier replay"]);
    assert_has(&replay(), &["replayed 0 events", "2 events sent by an earlier replay"]);
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["delivered"], 3);
}

#[test]
fn copies_stay_within_their_size_and_all_logs_give_way_to_the_queue() {
    let log = format!(
        "{FILE}, mapping_log: {{size: 5KB, files: 3, copy_rolled_to_staging: true, staging_size: 20KB}}"
    );
    let mut site = Site::new(&log);
    site.write("staging/t_000000.log", "somebody else's");
    site.send(0..400);
    let copies = site.files("staging");
    assert_eq!(copies.len(), 5);
    assert!(copies[1..].iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 20_000);
    assert_eq!(site.files("data/logs/index").len(), 5);

    Faults::install(&mut site).on("disk-short");
    let node = site.start();
    node.accept(400..410);
    site.wait_until("/ledger/delivered", 410);
    site.wait_until("/mapping_log_gaps", 11);
    assert_eq!([site.files("staging").len(), site.files("data/logs/mapping").len()], [1, 1]);
    assert_has(&site.fails(1, "status --check"), &["mapping logs are not written"]);
}
