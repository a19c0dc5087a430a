//! `map render`, `map test` and `map diff`, and the formats that they and `send` read.

use std::fs::File;

use serde_json::Value;

use crate::support::*;

const FILE: &str = "to: {file: {path: out}}, mapping_log: {}";

#[test]
fn each_format_gives_the_same_payloads_by_every_way_in() {
    let site = Site::new(FILE);
    let utf16: Vec<u8> = "\u{feff}N\tText\r\n1\ta, ü\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&str, &str, &str, &[u8]); 4] = [
        ("in.json", "json", "application/json", r#"[{"n": 1, "text": "a, ü"}]"#.as_bytes()),
        ("IN.CSV", "csv", "text/csv", "Report\n\nText; N \n\"a, ü\";1\n;\n".as_bytes()),
        ("in.tsv", "csv", "text/tab-separated-values", &utf16),
        (
            "in.xml",
            "xml",
            "application/xml",
            b"<?xml version='1.0' encoding='ISO-8859-1'?><e n='1'><text>a, \xfc</text></e>",
        ),
    ];
    for (name, format, _, content) in cases {
        site.write(name, content);
        assert_eq!(site.ok(&format!("map render m {name}")), "1,\"a, ü\"\n");
        assert!(!site.path("data").exists());
        let mut piped = site.command(&format!("map render m --format {format}"));
        assert_eq!(site.run_with(piped.stdin(File::open(site.path(name)).unwrap())).stdout, "1,\"a, ü\"\n");
    }
    let node = site.start();
    for (name, _, content_type, content) in cases {
        site.ok(&format!("send m {name}"));
        let answer =
            node.client().post("/maps/m", &format!("Content-Type: {content_type}\r\n"), content).unwrap();
        assert_eq!(answer.status(), 202, "{}", answer.text());
    }
    node.client()
        .post("/maps/m", "Content-Type: text/csv; charset=\"ISO-8859-1\"\r\n", b"n;text\n1;a, \xfc")
        .unwrap();
    site.wait_until("/ledger/delivered", 9);
    assert_eq!(site.read("out"), "1,\"a, ü\"\n".repeat(9));
}

#[test]
fn a_case_fails_once_its_map_makes_something_else() {
    let site = Site::new(FILE);
    assert_has(&site.fails(2, "map test"), &["there is no case"]);
    site.write("m.good.csv", "n,text\n1,a\n");
    site.write("m.bad.jsonl", "{\"n\":1}");
    site.fails(1, "map test");
    site.ok("map test --update");
    assert_eq!(site.read("m.good.expected"), "1,a\n");
    assert_eq!(site.read("m.bad.expected"), "error: line 1: field `text` is missing\n");
    site.ok("map test m");
    site.edit("{ascii: {}}", "{ascii: {delimiter: ;}}");
    assert_has(&site.fails(1, "map test"), &["m.good.csv", "1,a", "1;a"]);
}

#[test]
fn a_diff_shows_just_the_payloads_that_an_edit_would_change() {
    let site = Site::new(FILE);
    assert_has(&site.fails(1, "map diff"), &["no logged event"]);
    site.edit("{ascii: {}}", "{ascii: {fields: [$id, $sequence, $time, text]}}");
    site.write("in.csv", "n,text\n1,plain\n2,a|b\n3,plain\n300,plain\n");
    site.ok("send m in.csv");
    assert_eq!(site.ok("map diff"), "0 of 4 payloads would change\n");

    site.edit("transport: t, inputs: {n: int64", "transport: t, when: n != 3, inputs: {n: int8");
    assert_has(
        &site.ok("map diff m --since 1h"),
        &["+ (filtered out)", "+ (error: field `n`", "2 of 4 payloads would change"],
    );
    site.edit("$id, $sequence, $time, text", "text");
    let first: Value = serde_json::from_str(site.ok("map diff --json").lines().next().unwrap()).unwrap();
    assert_eq!([&first["was"], &first["now"]], [site.read("out").lines().next().unwrap(), "plain"]);
    assert_eq!(site.transport()["ledger"]["accepted"], 4);
}

#[test]
fn a_diff_runs_the_plugin_that_is_staged_now() {
    let site = Site::empty();
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    site.configure(FILE, "");
    site.send(12..13);
    site.edit(FILE, &format!("{FILE}, custom_payload: {{plugin: {plugin}, transform: reverse}}"));
    assert_has(&site.ok("map diff"), &["- 12,event\n+ tneve,21\n1 of 1 payload would change"]);
}
