//! Plugins in a node's configuration.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_plugin_makes_several_payloads_or_none_and_all_of_it_is_logged() {
    let (sink, site) = (Sink::up(), Site::empty());
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    let maps = "maps: {parts: {transport: t, inputs: {count: int8}, payload: {custom: several}}}";
    site.configure(
        &format!(
            "{}, custom_payload: {{plugin: {plugin}, transform: reverse}}, mapping_log: {{}}",
            sink.to("single")
        ),
        maps,
    );
    let node = site.start();
    let answer = node.post("/maps/parts", "{\"count\": 2}\n{\"count\": 0}\n{\"count\": 1}").json();
    assert_eq!([&answer["accepted"], &answer["filtered"]], [3, 1]);
    node.accept(12..13);
    node.post("/transports/t", "ready");
    site.wait_until("/ledger/delivered", 5);

    let requests = sink.requests();
    assert_eq!(
        requests.iter().map(Message::text).collect::<Vec<_>>(),
        ["part 1", "part 2", "part 1", "tneve,21", "ready"]
    );
    assert_eq!([0, 1].map(|n| requests[n].header("x-part")), [Some("1"), Some("2")]);
    let mut ids: Vec<_> = requests.iter().map(|request| request.header("idempotency-key")).collect();
    ids.sort();
    assert!(ids.windows(2).all(|pair| pair[0] != pair[1]));

    assert_eq!(site.status()["maps"]["parts"]["filtered"], 1);
    assert_eq!(site.log("--status filtered")[0]["input"], json!({"count": 0}));
    let inspected: Value =
        serde_json::from_str(&site.ok(&format!("plugin inspect {plugin} --json"))).unwrap();
    let logged = &site.log("")[0];
    assert_eq!(
        logged["plugin"],
        json!({"file": plugin, "transform": "several", "sha256": inspected["sha256"]})
    );
    assert_eq!(logged["headers"], json!([["X-Part", "1"]]));
    eventually("its line is logged", || {
        site.read("data/logs/exceptions.log").contains("plugin rust.so: asked for 2")
    });
}

#[test]
fn a_plugin_sees_its_id_config_and_harmless_headers_in_the_node_or_outside_it() {
    for isolation in ["process", "none"] {
        let (sink, mut site) = (Sink::up(), Site::empty());
        let plugin = site.stage("tests/plugins/c", Build::Native);
        site.set_env("WORD", "a: b");
        let custom = |word| {
            format!(
                "{{plugin: {plugin}, transform: context, isolation: {isolation}, config: {{word: {word}, nested: {{numbers: [1, 2]}}}}}}"
            )
        };
        let maps = format!("maps: {{other: {{transport: t, payload: {{custom: {}}}}}}}", custom("'010'"));
        site.configure(&format!("{}, custom_payload: {}", sink.to("single"), custom("'${WORD}'")), &maps);
        let node = site.start();
        let id =
            node.client().post("/maps/m", "X-Line: 7\r\n", events(0..1)).unwrap().json()["first_id"].take();
        node.client().post("/maps/other", "X-Line: 8\r\n", "{}").unwrap();
        site.wait_until("/ledger/delivered", 2);
        let requests = sink.requests();
        assert!(requests[0].text().starts_with(&format!("m|{}|", id.as_str().unwrap())));
        assert!(requests[0].text().ends_with("|7|a: b|3") && requests[1].text().ends_with("|8|010|3"));
        assert_eq!(node.processes().len(), if isolation == "none" { 1 } else { 3 });
    }
}

#[test]
fn a_decoder_turns_bytes_into_events_that_are_checked_like_any_others() {
    let site = Site::empty();
    let plugin = site.stage("tests/plugins/c", Build::Native);
    let maps = format!(
        "maps: {{gauge: {{transport: t, decoder: {{plugin: {plugin}, transform: decode}}, inputs: {{value: int8}}, payload: {{ascii: }}}}}}"
    );
    site.configure("to: {file: {path: out}}", &maps);
    site.write("readings.csv", b"\x01\x02");
    site.ok("send gauge readings.csv");
    let node = site.start();
    assert_eq!(node.post("/maps/gauge", b"\x00\x7f").json()["accepted"], 2);
    assert_has(node.post("/maps/gauge", b"\x05\xff").text(), &["line 2: field `value`", "but is 255"]);
    site.ok("send gauge readings.csv");
    site.wait_until("/ledger/delivered", 6);
    assert_eq!(site.read("out"), "1\n2\n0\n127\n1\n2\n");
}

#[test]
fn a_plugins_complaint_about_its_config_repeats_no_value() {
    let mut site = Site::empty();
    site.set_env("WORD", "hunter2");
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    let custom = format!(
        "plugin: {plugin}, transform: context, config: {{word: a, nested: {{numbers: ['${{WORD}}']}}}}"
    );
    site.configure(&format!("to: {{file: {{path: out}}}}, custom_payload: {{{custom}}}"), "");
    let said = site.fails(2, "check");
    assert!(said.contains("expected i64") && !said.contains("hunter2"), "{said}");
}

#[test]
fn send_finds_an_event_that_the_plugin_rejects_before_it_stores_any() {
    let site = Site::empty();
    site.configure(
        &format!("to: {{file: {{path: out}}}}, custom_payload: {{plugin: {}}}", site.stage_wat("", "")),
        "",
    );
    site.write("events.jsonl", events(0..100_000) + &order(0, "abort"));
    assert_has(
        &site.fails(1, "send m events.jsonl"),
        &["line 100001: plugin unruly.wasm, transform act", "nothing was accepted"],
    );
    assert!(!site.path("data").exists());
}

#[test]
fn what_is_wrong_with_a_plugin_is_found_by_check() {
    let site = Site::empty();
    let fails = |settings: &str, expected: &[&str]| {
        site.configure(&format!("to: {{file: {{path: out}}}}, custom_payload: {{{settings}}}"), "");
        for command in ["check", "run"] {
            assert_has(
                &site.fails(2, command),
                &[&["towline.yaml:7:", "transports.t.custom_payload"], expected].concat(),
            );
        }
    };
    let edits = [
        ("(result i32) (i32.const 1))", "(result i32) (i32.const 2))", "contract version 2"),
        ("\"towline_call\"", "\"other\"", "does not export `towline_call`"),
        (";; imports", "(import \"env\" \"system\" (func))", "forbidden import `env.system`"),
        (";; imports", "(import \"wasi_snapshot_preview1\" \"fd_write\" (func))", "do not fit WASI"),
        ("\"memory\") 2)", "\"memory\") 60000)", "max_memory"),
    ];
    for (old, new, message) in edits {
        fails(&format!("plugin: {}", site.stage_wat(old, new)), &[message]);
    }
    let (module, library, shipped) =
        (site.stage_wat("", ""), site.stage("tests/plugins/c", Build::Native), site.stage_shipped());
    site.write("staging/notes.wasm", "text");
    site.write("staging/disguised.wasm", fs::read(site.path("staging").join(&library)).unwrap());
    site.write("staging/cut.so", &fs::read(site.path("staging").join(&library)).unwrap()[..100]);
    fails("plugin: missing.wasm", &["cannot load staging/missing.wasm"]);
    fails("plugin: notes.wasm", &["neither"]);
    fails("plugin: disguised.wasm", &["named as a WASM module"]);
    fails("plugin: cut.so", &["the system cannot load it"]);
    fails(&format!("plugin: {module}, transform: acts"), &["no transform `acts`", "did you mean `act`"]);
    fails(&format!("plugin: {module}, sha256: 00ff"), &["not the pinned file"]);
    fails(&format!("plugin: {module}, isolation: none"), &["always sandboxed"]);
    fails(&format!("plugin: {library}"), &["several transforms", "`reverse`"]);
    fails(&format!("plugin: {library}, transform: context, config: {{word: 1}}"), &["`word` must be text"]);
    fails(&format!("plugin: {shipped}, config: {{sauce: x}}"), &["unknown field `sauce`"]);
    fails(&format!("plugin: {library}, isolation: none, timeout: 1s"), &["cannot be enforced"]);
    assert!(!site.path("data").exists());
    site.ok("status");

    let own = format!("custom: {{plugin: {module}}}");
    site.configure(
        &format!("to: {{file: {{path: out}}}}, custom_payload: {{plugin: {module}, sha256: 00ff}}"),
        "",
    );
    site.edit("ascii: {}", &own);
    assert_has(&site.fails(2, "check"), &["not the pinned file"]);

    site.configure("to: {file: {path: out}}", "maps: {other: {transport: t, payload: {custom: act}}}");
    assert_has(&site.fails(2, "check"), &["more.yaml:1:", "names no `plugin`"]);
}

#[test]
fn a_pinned_module_runs_and_its_compiled_code_is_cached_but_never_trusted_blindly() {
    let site = Site::empty();
    let plugin = site.stage_shipped();
    let summed = std::process::Command::new("sha256sum").arg(shipped_module()).output().unwrap().stdout;
    let pin = str::from_utf8(&summed[..64]).unwrap().to_uppercase();
    site.configure(&format!("to: {{file: {{path: out}}}}, custom_payload: {{plugin: {plugin}, sha256: {pin}, config: {{source: x}}}}"), "");
    site.send(0..1);
    let cached = site.files("data/cache").remove(0);
    let (written, code) = (cached.metadata().unwrap().modified().unwrap(), fs::read(&cached).unwrap());
    site.send(1..2);
    assert_eq!(cached.metadata().unwrap().modified().unwrap(), written);

    fs::write(&cached, [&code[..5000], &[0xcc; 20_000], &code[25_000..]].concat()).unwrap();
    site.send(2..3);
    let events: Vec<Value> =
        site.read("out").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events.iter().map(|event| &event["data"]["n"]).collect::<Vec<_>>(), [0, 1, 2]);

    site.write(
        &format!("staging/{plugin}"),
        fs::read(site.path("staging").join(site.stage_wat("", ""))).unwrap(),
    );
    site.edit(&format!("sha256: {pin}, "), "");
    site.send(3..4);
    assert!(site.read("out").ends_with("}\n3,event\n") && site.files("data/cache").len() == 1);
}

#[test]
fn a_plugin_gets_decimals_as_text_and_bytes_arrays_and_absent_values_as_they_are() {
    let site = Site::empty();
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    let inputs = "{exact: decimal, raw: {type: bytes, format: hex}, list: {type: int8, array: true}, absent: {type: bool, optional: true}}";
    let payload = format!("{{custom: {{plugin: {plugin}, transform: compound}}}}");
    site.configure(
        "to: {file: {path: out}}",
        &format!("maps: {{c: {{transport: t, inputs: {inputs}, payload: {payload}}}}}"),
    );
    site.write("in.csv", "exact,raw,list,absent\n0.10000000000000000001,00ff,1|-2,\n");
    assert_eq!(site.ok("map render c in.csv"), "0.10000000000000000001 [0, 255] [1, -2] None\n");
}
