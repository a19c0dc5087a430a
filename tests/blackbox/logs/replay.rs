//! Mending a map's mistake with `log replay`.

use serde_json::Value;

use crate::support::*;

/// A map `w` that reads its torque from the wrong place.
fn with_wrong_map(transport: &str, settings: &str, [serial, torque]: [&str; 2]) -> Site {
    let site = Site::empty();
    site.configure(
        &format!("{transport}, mapping_log: {{}}"),
        &format!(
            "listeners: {{drop: {{from: {{file: {{folder: in, map: w, settle: 40ms}}}}}}}}\n\
             maps: {{w: {{transport: t, {settings} inputs: {{serial: {{type: string, path: {serial}}}, \
             torque: {{type: int32, path: {torque}}}}}, payload: {{ascii: {{}}}}}}}}"
        ),
    );
    site
}

fn mend(site: &Site, wrong: &str, right: &str) {
    site.write(
        "more.yaml",
        site.read("more.yaml").replace(&format!("path: {wrong}}}"), &format!("path: {right}}}")),
    );
}

fn replay(site: &Site, options: &str) -> Value {
    serde_json::from_str(&site.ok(format!("log replay --yes --json {options}").trim())).unwrap()
}

const TO_FILE: &str = "to: {file: {path: out}}";
const CSV: &str = "serial,angle,torque\nA,90,41\nB,42,42\n";

#[test]
fn a_mended_map_reads_each_record_again_in_any_format_and_from_any_source() {
    let utf16 = Vec::from_iter(format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes));
    let xml = "<all><r serial='A'><angle>90</angle><torque>41</torque></r><r serial='B'><angle>42</angle><torque>42</torque></r></all>";
    let json = r#"{"all": [{"serial": "A", "angle": 90, "torque": 41}, {"serial": "B", "angle": 42, "torque": 42}]}"#;
    let cases: [(&str, &[u8], _); 5] = [
        ("read: {format: csv},", CSV.as_bytes(), ["serial", "angle", "torque"]),
        ("read: {format: csv},", &utf16, ["serial", "angle", "torque"]),
        ("read: {format: delimited, columns: [a, b, c]},", b"A,90,41\nB,42,42\n", ["a", "b", "c"]),
        ("read: {format: xml, record: r},", xml.as_bytes(), ["'@serial'", "angle", "torque"]),
        ("read: {format: json, record: all},", json.as_bytes(), ["serial", "angle", "torque"]),
    ];
    for (read, body, [serial, wrong, right]) in cases {
        let site = with_wrong_map(TO_FILE, read, [serial, wrong]);
        let node = site.start();
        assert_eq!(node.post("/maps/w", body).status(), 202, "{read}");
        site.write("sent", body);
        site.ok("send w sent");
        site.write("in/dropped", body);
        let sent = "A,90\nB,42\n".repeat(3);
        site.wait_for_out(&sent);

        mend(&site, wrong, right);
        assert_has(&site.run("map diff").stdout, &["3 of 6 payloads would change"]);
        site.ok("reload");
        assert_eq!(replay(&site, "--changed")["unchanged"], 3, "{read}");
        site.wait_for_out(&(sent + &"A,41\n".repeat(3)));
        for entry in site.log("--field serial=B") {
            let shown = site
                .command(&format!("log show --format original --id {}", entry["id"].as_str().unwrap()))
                .output();
            assert_eq!(shown.unwrap().stdout, body, "{read}");
        }
    }
}

#[test]
fn a_mended_decoder_reads_the_bytes_again() {
    let site = with_wrong_map(TO_FILE, "decoder: {plugin: d.js, transform: read},", ["serial", "torque"]);
    let decoder =
        |index| format!("export const read = (bytes) => ({{serial: 'A', torque: bytes[{index}]}});");
    site.stage_script("d.js", &decoder(0));
    let node = site.start();
    node.post("/maps/w", [0xff, 41]);
    site.stage_script("d.js", &decoder(1));
    site.ok("reload");
    replay(&site, "");
    site.wait_for_out("A,255\nA,41\n");
}

#[test]
fn a_large_file_is_read_again_with_no_node_running() {
    let site = with_wrong_map(TO_FILE, "", ["serial", "angle"]);
    let rows = |row: fn(u32) -> String| String::from_iter((0..60_000).map(row));
    site.write("all.csv", format!("serial,angle,torque\n{}", rows(|n| format!("Ä{n},0,{n}\n"))));
    site.ok("send w all.csv");
    mend(&site, "angle", "torque");
    assert_eq!(replay(&site, "")["replayed"], 60_000);
    let _node = site.start();
    site.wait_for_out(&(rows(|n| format!("Ä{n},0\n")) + &rows(|n| format!("Ä{n},{n}\n"))));
}

#[test]
fn a_replay_is_linked_to_its_original_and_is_not_itself_replayed() {
    let site = with_wrong_map(TO_FILE, "read: {format: csv},", ["serial", "angle"]);
    let node = site.start();
    let id = node.post("/maps/w", CSV).json()["first_id"].as_str().unwrap().to_owned();
    mend(&site, "angle", "torque");
    assert_has(&site.run("log replay --changed").stderr, &["`towline reload`"]);
    site.ok("reload");
    for _ in 0..2 {
        assert_eq!(replay(&site, "--since 1h")["replayed"], 2);
    }
    assert_eq!(replay(&site, "--changed")["replayed"], 0);
    site.wait_for_out("A,90\nB,42\nA,41\nB,42\nA,41\nB,42\n");
    let story = site.log(&format!("--id {id}"));
    assert_eq!(
        Vec::from_iter(story.iter().map(|entry| entry["replay_of"].as_str())),
        [None, Some(&*id), Some(&*id)]
    );
    assert_has(&site.ok("map diff"), &["0 of 2 payloads would change"]);
    assert_has(&site.ok("log audit"), &[r#"log replay {"since":"#]);
}

#[test]
fn queued_mistakes_are_replaced_and_rejected_events_can_be_skipped() {
    let sink = Sink::down();
    let site = with_wrong_map(&sink.to("lines"), "read: {format: csv},", ["serial", "angle"]);
    let node = site.start();
    node.post("/maps/w", "serial,angle,torque\n1,90,41\n2,42,42\n3,90,high\n4,90,44\n");
    node.accept(5..6);
    mend(&site, "angle", "torque");
    site.ok("reload");
    assert_has(
        &site.fails(1, "log replay --yes --map w"),
        &["high", "--skip-errors", "nothing was replayed"],
    );
    let done = replay(&site, "--map w --changed --replace-queued --skip-errors");
    assert_eq!(["replayed", "replaced", "unchanged", "skipped"].map(|name| &done[name]), [3, 3, 0, 1]);
    let queued =
        || Vec::from_iter(site.browse("t").iter().map(|each| each["payload"].as_str().unwrap().to_owned()));
    assert_eq!(queued(), ["3,90", "5,event", "1,41", "2,42", "4,44"]);
    assert_eq!(site.log("--status purged").len(), 3);

    assert_has(&site.ok("queue purge t --map w --until 1h --yes"), &["0 messages"]);
    assert_has(&site.ok("queue purge t --map w --since 1h --yes"), &["4 messages"]);
    assert_eq!(queued(), ["5,event"]);
    assert_eq!(replay(&site, "--map w --changed --skip-errors")["unchanged_and_lost"], 3);
    assert_has(
        &site.ok("log audit"),
        &[r#""changed":true,"replace_queued":true,"skip_errors":true"#, "queue purge t", r#""map":"w"}"#],
    );
}

#[test]
fn no_original_is_kept_of_a_secret_or_against_the_settings() {
    let cases = [
        ("path: angle}", "path: angle, secret: true}", "more.yaml"),
        ("mapping_log: {}", "mapping_log: {originals: false}", "towline.yaml"),
    ];
    for (old, new, file) in cases {
        let site = with_wrong_map(TO_FILE, "", ["serial", "angle"]);
        site.write(file, site.read(file).replace(old, new));
        site.write("all.csv", "serial,angle\nA,90\n");
        site.ok("send w all.csv");
        assert_eq!(site.log("").len(), 1);
        assert!(!site.read("data/logs/mapping/t_000001.log").contains("serial,angle"));
    }
}

#[test]
fn two_replays_at_once_send_each_change_once() {
    let site = with_wrong_map(
        "to: {file: {path: out}}, initial_state: stopped",
        "read: {format: csv},",
        ["serial", "angle"],
    );
    let node = site.start();
    node.post("/maps/w", format!("serial,angle,torque\n{}", "A,90,41\n".repeat(5000)));
    mend(&site, "angle", "torque");
    site.ok("reload");
    std::thread::scope(|scope| [(); 2].map(|()| _ = scope.spawn(|| replay(&site, "--changed"))));
    assert_eq!(site.transport()["depth"], 10_000);
}

#[test]
fn a_period_that_has_partly_left_the_log_is_not_passed_off_as_mended() {
    let site = Site::new("to: {file: {path: out}}, mapping_log: {size: 2KB, files: 2}");
    (0..5).for_each(|n| _ = site.send(20 * n..20 * (n + 1)));
    assert_has(
        &site.fails(1, "log replay --since 1h --yes"),
        &["the log of t goes back only to", "was not replayed"],
    );
}
