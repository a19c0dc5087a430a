//! `map render`, `map test` and `map diff`, and the formats that they and `send` read.

use std::fs::File;
use std::io::Write;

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

#[test]
fn a_doubt_at_the_end_of_a_long_input_refuses_all_of_it_by_every_way_in() {
    let table = format!("text,n\n{}Total,99\n", "part,1\n".repeat(100_000));
    let document = format!("<r>\n{}<x><y text='a' n='1'/></x></r>", "<e text='a' n='1'/>\n".repeat(100_000));
    for (format, input, cause) in [("csv", table, "`read.all_rows`"), ("xml", document, "`read.record`")] {
        let (site, frames) = (Site::empty(), free_address());
        let more = format!(
            "routers: {{r: {{maps: m}}}}\nlisteners:\n  drop: {{from: {{file: {{folder: drop, map: m}}}}}}\n  \
             frames: {{format: {format}, from: {{tcp: {{bind: '{frames}', map: m, framing: {{terminator: $END$}}, max_frame: 4MB}}}}}}"
        );
        site.configure(FILE, &more);
        let (name, expected) = (format!("m.long.{format}"), ["line 100002", cause]);
        site.write(&name, &input);
        site.ok("map test --update");
        assert_has(&site.read("m.long.expected"), &expected);
        let node = site.start();
        for map in ["m", "r"] {
            assert_has(&site.fails(1, &format!("send {map} {name}")), &expected);
            let content_type = format!("Content-Type: text/{format}\r\n");
            assert_has(
                node.client().post(&format!("/maps/{map}"), &content_type, &input).unwrap().text(),
                &expected,
            );
        }
        let mut sender = Client::connect(frames);
        write!(sender.0.get_mut(), "{input}$END$").unwrap();
        std::fs::rename(site.path(&name), site.path(&format!("drop/{name}"))).unwrap();
        eventually("both listeners have refused it", || {
            let refusals = site.log("--status refused");
            ["drop", "frames"].iter().all(|listener| {
                let mut own = refusals.iter().filter(|each| each["refusal"]["listener"] == *listener);
                own.any(|each| each["refusal"]["reason"].to_string().contains("line 100002"))
            })
        });
        assert_eq!(site.transport()["ledger"]["accepted"], 0);
    }
}

#[test]
fn a_map_keeps_its_decimal_mark_behind_a_router() {
    let site = Site::empty();
    let map = "{transport: t, read: {decimal_mark: comma}, inputs: {v: decimal}, payload: {ascii: }}";
    site.configure(FILE, &format!("maps: {{german: {map}}}\nrouters: {{r: {{maps: german}}}}"));
    site.write("in.xml", "<e v='1.250'/>");
    assert_eq!(site.ok("map render r in.xml"), "1250\n");
}

#[test]
fn check_refuses_what_a_map_or_a_router_would_ignore() {
    let site = Site::empty();
    let map = |more: &str| format!("maps: {{x: {{transport: t, inputs: {{n: int8}}, {more}}}}}");
    for (more, cause) in [
        (map("when: n | shout, payload: {json: }"), "unknown filter"),
        (map("payload: {template: '{% if n %}a{% endif %}'}"), "{% … %}"),
        (map("write: {booleans: [Y, N]}, payload: {json: }"), "`booleans` has no effect"),
        (map("read: {format: csv}, decoder: {plugin: a.wasm}, payload: {json: }"), "the `decoder` reads"),
        ("transports: {u: {to: {file: {path: out/}}}}".into(), "not a folder"),
        (
            "transports: {u: {to: {amqp: {host: localhost, address: a, attributes: {subject: '{{ n }}'}}}}}\n\
             maps: {x: {transport: u, inputs: {n: int8}, payload: {json: }}}"
                .into(),
            "takes no placeholder",
        ),
        ("routers: {r: {maps: m, position: 2}}".into(), "for a `field`"),
        ("routers: {r: {maps: m, read: {columns: [n]}}}".into(), "`text` has no column"),
    ] {
        site.configure(FILE, &more);
        assert_has(&site.fails(2, "check"), &["more.yaml:", cause]);
    }
}
