//! The cost of calling a plugin.

use serde_json::Value;

use crate::load::{INPUTS, event};
use crate::median;
use crate::support::{Build, Site};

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

pub fn run() {
    let site = Site::empty();
    let [module, library] =
        [Build::Wasm, Build::Native].map(|build| site.stage("tests/plugins/bench", build));
    println!("\n| Plugin | ns an event |\n|---|---|");
    site.write("staging/bare.wasm", wat::parse_str(include_str!("../plugins/bench/nothing.wat")).unwrap());
    plugin_overhead(&site, "WASM, the host alone", "bare.wasm", "");
    plugin_overhead(&site, "WASM, with the Rust SDK", &module, "");
    plugin_overhead(&site, "native in a worker, with the Rust SDK", &library, "");
    plugin_overhead(&site, "native with `isolation: none`, with the Rust SDK", &library, "isolation: none");
}
