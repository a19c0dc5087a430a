//! The cost of calling a plugin, and the rates of scripts and connector plugins through a node.

use serde_json::Value;

use crate::forwarding::with_settings;
use crate::load::{Counter, INPUTS, Load, event};
use crate::support::{Build, Site, repository};
use crate::transports::drain;
use crate::{median, rate};

const ROUNDS: usize = 5;

fn plugin_overhead(site: &Site, name: &str, plugin: &str, settings: &str) {
    site.write("cases/nothing.yaml", format!("{{transform: nothing, inputs: {INPUTS}, {settings}}}"));
    site.write("cases/nothing.jsonl", (0..100).map(event).collect::<String>());
    let time = |_| {
        let timings: Value =
            serde_json::from_str(&site.ok(&format!("plugin bench staging/{plugin} --json"))).unwrap();
        timings["nothing"]["nanoseconds_per_event"].as_f64().unwrap()
    };
    println!("| {name} | {:.0} |", median((0..ROUNDS).map(time).collect()));
}

pub const JAVASCRIPT: &str = "
export const ascii = (e) => `${e.serial},${e.station},${e.part},${e.count},${e.torque},${e.angle},${e.ok},${e.operator},${e.time}`;
export const json = (e) => ({id: e.serial, at: e.time, place: {station: e.station}, values: [e.torque, e.angle], ok: e.ok});
export const decode = (bytes) => new TextDecoder().decode(bytes);
export const nothing = (_, context) => context.bytes;";
pub const PYTHON: &str = r#"
def ascii(e, context):
    return f"{e['serial']},{e['station']},{e['part']},{e['count']},{e['torque']},{e['angle']},{e['ok']},{e['operator']},{e['time']}"
def json(e, context):
    return {"id": e["serial"], "at": e["time"], "place": {"station": e["station"]}, "values": [e["torque"], e["angle"]], "ok": e["ok"]}
def nothing(e, context):
    return context.bytes
class Destination:
    def __init__(self, config): pass
    def send(self, messages): pass
class Source:
    def __init__(self, config, position): self.next, self.end = position or 0, config["events"]
    def poll(self):
        start, self.next = self.next, min(self.next + 1000, self.end)
        return [{"n": n, "text": "event"} for n in range(start, self.next)], self.next
"#;
const GO: &str = r#"package main

import "towline"

func nothing(event *towline.Event) ([]towline.Payload, error) {
	return []towline.Payload{{Kind: towline.Bytes, Data: event.Bytes}}, nil
}

func init() { towline.Export("nothing", func(towline.Fields) (towline.Transform, error) { return nothing, nil }) }

func main() {}
"#;
const SOURCE_EVENTS: usize = 500_000;

fn of_three(round: impl Fn() -> f64) -> f64 {
    median(vec![round(), round(), round()])
}

fn scripts(site: &Site) {
    println!("\n| Script, events a second | A line of nine fields | A nested JSON object |\n|---|---|---|");
    for (name, file) in [("JavaScript", "bench.js"), ("Python", "bench.py")] {
        let [line, json] = ["ascii", "json"].map(|transform| {
            let settings = format!("custom_payload: {{plugin: {file}, transform: {transform}}}");
            of_three(|| with_settings(site, &settings, Load { events: 1_000_000, ..Load::BATCH }))
        });
        println!("| {name} | {line:.0} | {json:.0} |");
    }
}

fn from_python_source(site: &Site) -> f64 {
    _ = std::fs::remove_dir_all(site.path("data"));
    let counter = Counter::up();
    let source = format!("{{plugin: bench.py, map: m, config: {{events: {SOURCE_EVENTS}}}}}");
    site.configure(&counter.to(), &format!("listeners: {{own: {{from: {{custom: {source}}}}}}}"));
    let _node = site.start();
    rate(SOURCE_EVENTS, || counter.wait_for(SOURCE_EVENTS))
}

fn into_sqlite(site: &Site) -> f64 {
    _ = std::fs::remove_dir_all(site.path("data"));
    _ = std::fs::remove_file(site.path("test.db"));
    let columns = "serial, station, part, count, torque, angle, ok, operator, time, id TEXT UNIQUE";
    let mut create = std::process::Command::new("python3");
    create
        .arg(repository().join("plugins/dbapi/cases/sqlite.py"))
        .arg(format!("CREATE TABLE parts ({columns})"));
    assert!(create.current_dir(site.path("")).status().unwrap().success());
    let plugin = repository().join("plugins/dbapi/dbapi.py");
    let config = "{driver: sqlite3, connect: test.db, table: parts, id_column: id}";
    site.configure(
        &format!("to: {{custom: {{plugin: {}, config: {config}}}}}", plugin.display()),
        &format!("maps: {{part: {{transport: t, inputs: {INPUTS}, payload: {{json: }}}}}}"),
    );
    site.write("parts.jsonl", (0..100_000).map(event).collect::<String>());
    rate(100_000, || assert!(site.ok("send part parts.jsonl").contains("100000 delivered")))
}

fn connectors(site: &Site) {
    println!("\n| Python connector | Messages a second |\n|---|---|");
    for (size, messages) in [(100, 1_000_000), (10_000, 20_000), (4_000_000, 50)] {
        let rate = of_three(|| drain(site, "to: {custom: {plugin: bench.py}}", size, messages));
        println!("| a destination that does nothing, {size} B | {rate:.0} |");
    }
    println!("| a source of small dicts | {:.0} |", of_three(|| from_python_source(site)));
    println!("| `dbapi.py` into SQLite, exactly once | {:.0} |", of_three(|| into_sqlite(site)));
}

pub fn run() {
    let site = Site::empty();
    let [module, library] =
        [Build::Wasm, Build::Native].map(|build| site.stage("tests/plugins/bench", build));
    println!("\n| Plugin | ns an event |\n|---|---|");
    site.write("staging/bare.wasm", wat::parse_str(include_str!("../plugins/bench/nothing.wat")).unwrap());
    plugin_overhead(&site, "WASM, the host alone", "bare.wasm", "");
    plugin_overhead(&site, "WASM, with the Rust SDK", &module, "");
    site.ok("plugin new gopher --lang go");
    site.write("gopher/main.go", GO);
    site.ok_in("gopher", "plugin build --out ../staging");
    plugin_overhead(&site, "WASM, with the Go SDK", "gopher.wasm", "");
    plugin_overhead(&site, "native in a worker, with the Rust SDK", &library, "");
    plugin_overhead(&site, "native with `isolation: none`, with the Rust SDK", &library, "isolation: none");
    plugin_overhead(&site, "JavaScript", &site.stage_script("bench.js", JAVASCRIPT), "");
    plugin_overhead(&site, "Python", &site.stage_script("bench.py", PYTHON), "");
    scripts(&site);
    connectors(&site);
}
