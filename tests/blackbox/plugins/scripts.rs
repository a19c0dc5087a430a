//! Transforms and decoders in JavaScript and Python.

use serde_json::json;

use crate::support::*;

const TO_FILE: &str = "to: {file: {path: out}}";

/// What `map render` makes of one event with a script.
fn render(script: &str, source: &str, inputs: &str, event: &str) -> String {
    let site = Site::empty();
    site.stage_script(script, source);
    site.configure(
        TO_FILE,
        &format!("maps: {{s: {{transport: t, inputs: {inputs}, payload: {{custom: {script}}}}}}}"),
    );
    site.write("in.jsonl", event);
    site.ok("map render s in.jsonl")
}

#[test]
fn large_integers_decimals_times_and_bytes_come_back_exact() {
    let inputs = "{low: int64, high: uint64, price: decimal, at: timestamp, raw: bytes, prices: {type: decimal, array: true}, \
                  none: {type: string, optional: true}, lines: {type: list, fields: {id: int64}}}";
    let event = r#"{"low":-9223372036854775808,"high":18446744073709551615,"price":12345678901234567890.000000000000000010,"at":"1969-12-31T23:59:59.123456789Z","raw":"AP8=","prices":[0.1,-2],"none":null,"lines":[{"id":9007199254740993}]}"#;
    assert_eq!(render("s.js", "export const same = (event) => event;", inputs, event).trim(), event);
    assert_eq!(
        render("s.py", "import copy\ndef same(event): return copy.deepcopy(event)", inputs, event).trim(),
        event
    );
    let reparse = "export const same = (_, context) => JSON.parse(context.text);";
    assert_eq!(
        render("s.js", reparse, "{}", r#"{"id":9007199254740993,"x":1.5}"#),
        "{\"id\":9007199254740993,\"x\":1.5}\n"
    );
}

#[test]
fn decimal_arithmetic_is_exact() {
    let inputs = "{a: decimal, b: decimal}";
    let event = r#"{"a": 0.1, "b": -2.675}"#;
    let js = "export const sum = ({a, b}) => [a.plus(0.2), a.minus(b), a.times(b), b.toFixed(2), a.dividedBy(3, 4), a.compare('1e-1'), b.round()].join(' ');";
    assert_eq!(render("s.js", js, inputs, event), "0.3 2.775 -0.2675 -2.68 0.0333 0 -3\n");
    assert_eq!(render("s.py", "def total(e): return str(e['a'] * 3 + e['b'])", inputs, event), "-2.375\n");
}

#[test]
fn habits_from_node_red_give_the_right_value_or_say_what_to_write() {
    let site = Site::empty();
    let inputs =
        "{n: int64, small: int32, at: timestamp, raw: bytes, lines: {type: list, fields: {sku: string}}}";
    site.configure(TO_FILE, &format!("maps: {{s: {{transport: t, inputs: {inputs}, compute: {{twice: small * 2}}, payload: {{custom: s.js}}}}}}"));
    site.write(
        "in.jsonl",
        r#"{"n": 1, "small": 7, "at": "2027-01-01T08:15:00Z", "raw": "AP8=", "lines": [{"sku": "A"}]}"#,
    );
    let habits = [
        (
            "({is: e.twice === 14, floats: new Float32Array([1.5]), hex: e.raw.toHex()})",
            r#"{"is":true,"floats":[1.5],"hex":"00ff"}"#,
        ),
        ("e.at.toLocaleString('de-DE', {timeZone: 'Europe/Berlin'})", "no locales or time zones"),
        ("e.raw.toString('hex')", "use `toHex()`"),
        ("({x: e.lines[0].suk})", "no input `suk`; it has: sku"),
        ("e.n + 1", "write `1n`"),
        ("Buffer.from('a')", "bytes are a Uint8Array"),
    ];
    for (code, expected) in habits {
        site.stage_script("s.js", &format!("export const f = (e) => {code};"));
        let output = site.run("map render s in.jsonl");
        assert_has(&(output.stdout + &output.stderr), &[expected]);
    }
}

#[test]
fn a_script_as_an_editor_saves_it_gives_the_same_payload() {
    let scripts = [
        ("s.js", "export function f(event) {\n  return `°${event.n}`;\n}\n"),
        ("s.py", "def f(event):\n\treturn f\"°{event['n']}\"\n"),
    ];
    for (name, source) in scripts {
        let site = Site::new(&format!("{TO_FILE}, custom_payload: {{plugin: {name}}}"));
        site.write("in.jsonl", events(7..8));
        let windows = format!("\u{feff}{}", source.replace('\n', "\r\n"));
        for saved in
            [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
        {
            site.write(&format!("staging/{name}"), saved);
            assert_eq!(site.ok("map render m in.jsonl"), "°7\n");
        }
        site.write(&format!("staging/{name}"), Vec::from_iter(source.chars().map(|each| each as u8)));
        assert_has(&site.fails(2, "check").to_lowercase(), &["utf-8"]);
    }
}

#[test]
fn check_compiles_a_script_and_names_the_line() {
    let faults = [
        ("s.js", "export function f() {\n  return (;\n}", "", "s.js:2:"),
        ("s.js", "\n\nnothing();", "", "nothing is not defined; at <anonymous> (s.js:3:"),
        ("s.js", "function record() {}", "", "write `export function record"),
        ("s.js", "import fs from 'fs';", "", "could not load module"),
        ("s.js", "export function f() {}", "python: venv", "not a Python script"),
        ("s.js", "export function f() {}", "isolation: none", "always runs in a worker"),
        ("s.py", "def f(event):\n  return (;\n", "", "SyntaxError: invalid syntax; at s.py:2"),
        ("s.py", "\nimport no_such_package", "", "install it there"),
        ("s.py", "def f(e): pass\ndef g(e): pass", "", "several transforms"),
        ("s.py", "def f(e): pass", "python: nowhere/python", "`python` is nowhere/python"),
    ];
    for (name, source, settings, message) in faults {
        let site = Site::new(&format!("{TO_FILE}, custom_payload: {{plugin: {name}, {settings}}}"));
        site.stage_script(name, source);
        assert_has(&site.fails(2, "check"), &["towline.yaml:7:", message]);
    }
}

#[test]
fn a_deliberate_error_is_the_events_fault_and_has_its_stack() {
    let js = "function check(n) {\n  if (n == 1) throw new Error('too high');\n}\nexport function f(e) {\n  check(e.n);\n  return null;\n}";
    let python = "def _check(n):\n  if n == 1: raise ValueError('too high')\n\ndef f(e):\n  _check(e['n'])";
    for (name, source) in [("s.js", js), ("s.py", python)] {
        let site = Site::new(&format!("{TO_FILE}, custom_payload: {{plugin: {name}}}"));
        site.stage_script(name, source);
        let node = site.start();
        let workers = node.processes();
        let answer = node.post("/maps/m", events(0..3));
        assert_eq!(answer.status(), 422);
        assert_has(
            answer.text(),
            &[
                "line 2: ",
                "transform f: too high; at ",
                &format!("check ({name}:2"),
                &format!("at f ({name}:5"),
            ],
        );
        assert_eq!(node.post("/maps/m", events(2..4)).json()["filtered"], 2);
        assert_eq!(node.processes(), workers);
    }
}

#[test]
fn a_script_decodes_is_hashed_and_is_taken_up_by_diff_and_reload() {
    let js = "export const read = (bytes) => new TextDecoder('latin1').decode(bytes).split(';').map((text) => ({text, level: NaN}));\n\
              export const write = (event) => `${event.text} one ${event.level}`;";
    let python = "def read(data): return [{'text': text, 'level': float('nan')} for text in data.decode('latin1').split(';')]\n\
                  def write(event): return f\"{event['text']} one {event['level'] or 'null'}\"";
    for (name, source) in [("s.js", js), ("s.py", python)] {
        let site = Site::empty();
        site.stage_script(name, source);
        let inputs = "{text: string, level: {type: float64, optional: true}}";
        site.configure(
            &format!("{TO_FILE}, mapping_log: {{}}"),
            &format!("maps: {{s: {{transport: t, decoder: {{plugin: {name}, transform: read}}, inputs: {inputs}, payload: {{custom: {{plugin: {name}, transform: write}}}}}}}}"),
        );
        let node = site.start();
        assert_eq!(node.post("/maps/s", b"\xe9;b").json()["accepted"], 2);
        let inspected: serde_json::Value =
            serde_json::from_str(&site.ok(&format!("plugin inspect {name} --json"))).unwrap();
        assert_eq!(
            site.log("")[0]["plugin"],
            json!({"file": name, "transform": "write", "sha256": inspected["sha256"]})
        );

        site.stage_script(name, &source.replace("one", "two"));
        assert_has(&site.run("map diff s").stdout, &["é one null", "é two null"]);
        node.post("/maps/s", "c");
        assert_has(&site.ok("reload"), &[&format!("plugin {name}")]);
        node.post("/maps/s", "d");
        site.wait_until("/ledger/delivered", 4);
        assert_eq!(site.read("out"), "é one null\nb one null\nc one null\nd two null\n");
    }
}

#[test]
fn a_python_script_runs_in_the_virtual_environment_that_is_named() {
    let site = Site::new(&format!("{TO_FILE}, custom_payload: {{plugin: s.py, python: venv}}"));
    output_of(
        std::process::Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(site.path("venv")),
    );
    std::fs::write(site.files("venv/lib")[0].join("site-packages/only_here.py"), "WORD = 'found'").unwrap();
    site.stage_script(
        "s.py",
        "import os, only_here\ndef f(event): return f'{only_here.WORD} {os.getenv(\"SECRET\")}'",
    );
    site.write("in.jsonl", events(0..1));
    assert_eq!(
        site.run_with(site.command("map render m in.jsonl").env("SECRET", "hunter2")).stdout,
        "found None\n"
    );
}

#[test]
fn a_script_that_leaks_costs_no_event() {
    let js = "const kept = [];\nexport const f = (e) => { kept.push(new Uint8Array(1e6).fill(1)); return `${e.n},x`; };";
    let python = "kept = []\ndef f(e):\n  kept.append(b'x' * 10**6)\n  return f\"{e['n']},x\"";
    for (name, source) in [("s.js", js), ("s.py", python)] {
        let site = Site::new(&format!("{TO_FILE}, custom_payload: {{plugin: {name}, max_memory: 48}}"));
        site.stage_script(name, source);
        site.send(0..100);
        assert_eq!(numbers(&site.read("out")), all(0..100));
    }
}

#[test]
fn what_a_script_says_about_an_event_with_a_secret_is_not_shown() {
    let js = "export function f(e) { console.log(e); throw new TypeError(e.text); }";
    for (name, source) in [("s.js", js), ("s.py", "def f(e):\n  print(e)\n  raise KeyError(e['text'])")] {
        let site = Site::new(&format!("{TO_FILE}, custom_payload: {{plugin: {name}}}"));
        site.edit("text: string}", "text: {type: string, secret: true}}");
        site.stage_script(name, source);
        let node = site.start();
        let answer = node.post("/maps/m", order(0, "hunter2"));
        assert_has(answer.text(), &["no more is shown"]);
        eventually("it has printed", || site.read("stderr").contains("its lines are not shown"));
        assert!(!(site.read("stderr") + answer.text()).contains("hunter2"));
    }
}
