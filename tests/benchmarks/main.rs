//! Times the release binary through the interfaces that users call. `cargo bench` runs it, and it prints the
//! tables of `docs/performance.md`. After `--`, `mq`, `events`, `formats`, `queues` or `servers` picks a part.
//! It needs Rust's WASM target, and `tests/servers install`.
#![allow(clippy::unwrap_used)]

mod formats;
mod load;
mod queues;
mod servers;
#[allow(dead_code, unused_imports, reason = "the benchmarks need only part of the tests' support")]
#[path = "../blackbox/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::load::{Counter, INPUTS, event, post_all};
use crate::support::mq::Manager;
use crate::support::{Build, Site};

const ROUNDS: usize = 5;

struct Job {
    name: &'static str,
    /// More settings for the transport.
    settings: &'static str,
    connections: usize,
    events_per_request: usize,
    events: usize,
}

const BATCH: Job =
    Job { name: "", settings: "", connections: 16, events_per_request: 500, events: 2_000_000 };
const JOBS: [Job; 6] = [
    Job { name: "1 caller, 1 event a request", connections: 1, events_per_request: 1, events: 5000, ..BATCH },
    Job {
        name: "64 callers, 1 event a request",
        connections: 64,
        events_per_request: 1,
        events: 128_000,
        ..BATCH
    },
    Job { name: "16 callers, 500 events a request", ..BATCH },
    Job { name: "the same, with the mapping log", settings: "mapping_log: {}", ..BATCH },
    Job {
        name: "the same, by a WASM plugin",
        settings: "custom_payload: {plugin: bench.wasm, transform: ascii}",
        ..BATCH
    },
    Job {
        name: "the same, by a native plugin",
        settings: "custom_payload: {plugin: bench.so, transform: ascii}",
        ..BATCH
    },
];

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn rate(count: usize, work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    count as f64 / began.elapsed().as_secs_f64()
}

fn configure(site: &Site, counter: &Counter, settings: &str) {
    _ = std::fs::remove_dir_all(site.path("data"));
    let payload = if settings.contains("custom_payload") { "" } else { "payload: {ascii: }" };
    let to = format!("to: {{http: {{url: 'http://{}/', body: lines}}}}", counter.address);
    let map = format!("maps: {{torque: {{transport: t, inputs: {INPUTS}, {payload}}}}}");
    site.configure(&format!("{to}, store_and_forward: {{max_storage: 8GB}}, {settings}"), &map);
}

/// Events a second, from the first request to the last delivery.
fn flow(site: &Site, job: &Job) -> f64 {
    let counter = Counter::down();
    counter.start();
    configure(site, &counter, job.settings);
    let (node, began) = (site.start(), Instant::now());
    post_all(&node, job.connections, job.events_per_request, job.events);
    counter.wait_for(job.events);
    job.events as f64 / began.elapsed().as_secs_f64()
}

fn backlog(site: &Site, events: usize) {
    let counter = Counter::down();
    configure(site, &counter, "");
    post_all(&site.start(), BATCH.connections, BATCH.events_per_request, events);
    let began = Instant::now();
    site.ok("status");
    let opening = began.elapsed().as_secs_f64() * 1e3;
    let resident = site.start().resident_bytes() as f64 / 1e6;
    counter.start();
    let (began, _node) = (Instant::now(), site.start());
    counter.wait_for(events);
    println!(
        "| {events} | {opening:.0} ms | {resident:.0} MB | {:.0} |",
        events as f64 / began.elapsed().as_secs_f64()
    );
}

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

/// Messages a second that `send` gets onto the stand-in queue manager, 5 ms away.
fn ibm_mq(name: &str, wmq: &str, settings: &str, messages: u64) {
    let rate = |_| {
        let manager = Manager::up();
        manager.state().round_trip = Duration::from_millis(5);
        let site = Site::with_mq(&format!("{}, {settings}", manager.to(wmq)));
        site.write("events", support::events(0..messages));
        let began = Instant::now();
        site.ok("send m events");
        let rate = messages as f64 / began.elapsed().as_secs_f64();
        assert!(manager.numbers().into_iter().eq(0..messages));
        rate
    };
    println!("| {name} | {:.0} |", median((0..3).map(rate).collect()));
}

fn main() {
    let named: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, run) in [
        ("mq", mq as fn()),
        ("events", events),
        ("queues", queues::run),
        ("formats", formats::run),
        ("servers", servers::run),
    ] {
        if named.is_empty() || named.iter().any(|each| each == name) {
            run();
        }
    }
}

fn mq() {
    println!("| IBM MQ stand-in | Messages a second |\n|---|---|");
    ibm_mq("a put and a commit for each message", "", "batch: {max_messages: 1}", 200);
    ibm_mq("default batches", "", "", 20_000);
    ibm_mq("default batches, with a state queue", "state_queue: STATE", "", 20_000);
}

fn events() {
    let site = Site::empty();
    let [module, library] =
        [Build::Wasm, Build::Native].map(|build| site.stage("tests/plugins/bench", build));

    println!("\nEvents have {} bytes.\n\n| Plugin | ns an event |\n|---|---|", event(0).len());
    site.write("staging/bare.wasm", wat::parse_str(include_str!("../plugins/bench/nothing.wat")).unwrap());
    plugin_overhead(&site, "WASM, the host alone", "bare.wasm", "");
    plugin_overhead(&site, "WASM, with the Rust SDK", &module, "");
    plugin_overhead(&site, "native in a worker, with the Rust SDK", &library, "");
    plugin_overhead(&site, "native with `isolation: none`, with the Rust SDK", &library, "isolation: none");

    // Taking the jobs in turn spreads the machine's moods over all of them.
    let rounds: Vec<[f64; JOBS.len()]> =
        (0..ROUNDS).map(|_| JOBS.each_ref().map(|job| flow(&site, job))).collect();
    println!("\n| Load | Events a second |\n|---|---|");
    for (index, job) in JOBS.iter().enumerate() {
        println!("| {} | {:.0} |", job.name, median(rounds.iter().map(|round| round[index]).collect()));
    }

    println!(
        "\n| Backlog | `status`, with no node running | Memory after start | Events a second to drain |\n|---|---|---|---|"
    );
    [1_000_000, 10_000_000].into_iter().for_each(|events| backlog(&site, events));
}
