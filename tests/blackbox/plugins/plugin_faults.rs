//! Plugins that misbehave cost one event, and nothing else.

use std::fs;

use crate::support::*;

const LIMITS: &str = "timeout: 500ms, max_memory: 32, max_output: 1MB";

fn site_with(sink: &Sink, stage: impl FnOnce(&Site) -> String, settings: &str) -> Site {
    let site = Site::empty();
    let plain = format!("transports: {{u: {{{}}}}}", sink.to("lines"));
    site.configure(
        &format!("{}, custom_payload: {{plugin: {}, {settings}}}", sink.to("lines"), stage(&site)),
        &plain,
    );
    site
}

/// Each fault comes alone and in the middle of a batch, between events that must arrive.
fn survives(stage: impl FnOnce(&Site) -> String, settings: &str, faults: &[(&str, &str)]) {
    let sink = Sink::up();
    let site = site_with(&sink, stage, settings);
    let node = site.start();
    for (round, (order_text, message)) in (0..).zip(faults) {
        for (before, line) in [(0, 1), (700, 701)] {
            let answer = node.post(
                "/maps/m",
                events(9000..9000 + before) + &order(1, order_text) + &events(9000..9000 + before),
            );
            assert_eq!(
                (answer.status(), &answer.json()["line"]),
                (500, &line.into()),
                "{order_text}: {}",
                answer.text()
            );
            assert_has(answer.text(), &["plugin ", message]);
        }
        node.accept(round..round + 1);
    }
    assert_eq!(sink.wait_for(faults.len()), all(0..faults.len() as u64));
    assert_eq!(site.status()["maps"]["m"]["failed"], 2 * faults.len());
    node.stop();
}

#[test]
fn a_module_may_loop_trap_overflow_grow_or_lie() {
    let faults = [
        ("loop", "ran past its `timeout` of 500ms"),
        ("abort", "it crashed: aborted"),
        ("loop", "ran past"),
        ("stack", "stack overflow"),
        ("grow", "more than its `max_memory` of 32MB"),
        ("wild", "outside its memory"),
        ("long", "outside its memory"),
        ("half", "in the middle of an item"),
    ];
    survives(|site| site.stage_wat("", ""), LIMITS, &faults);
}

const FAULTS_IN_C: [(&str, &str); 6] = [
    ("json", "JSON that is malformed"),
    ("loop", "ran past"),
    ("sleep", "ran past"),
    ("abort", "aborted"),
    ("flood", "larger than its `max_output` of 1MB"),
    ("header", "`X-Note` has a control character"),
];

#[test]
fn a_library_may_loop_abort_segfault_overflow_grow_or_lie() {
    let segfault = "it crashed: segmentation fault";
    let native = [
        ("segfault", segfault),
        ("stack", "stack overflow"),
        ("wild", segfault),
        ("grow", "out of memory"),
        ("exit", "status: 7"),
    ];
    survives(
        |site| site.stage("tests/plugins/unruly", Build::Native),
        LIMITS,
        &[&FAULTS_IN_C[..], &native].concat(),
    );
}

#[test]
#[ignore = "needs clang and wasi-libc"]
fn so_may_a_module_in_c() {
    let wasm = [
        ("segfault", "out of bounds"),
        ("stack", "stack overflow"),
        ("wild", "outside"),
        ("grow", "max_memory"),
        ("exit", "code 7"),
    ];
    survives(
        |site| site.stage("tests/plugins/unruly", Build::Wasm),
        LIMITS,
        &[&FAULTS_IN_C[..], &wasm].concat(),
    );
}

#[test]
fn a_panic_in_a_rust_library_shows_its_message() {
    let (panic, stage) =
        (("panic", "the gauge is stuck"), |site: &Site| site.stage("tests/plugins/rust", Build::Native));
    survives(
        stage,
        "transform: unruly",
        &[
            panic,
            ("poison", "the gauge is stuck"),
            ("abort", "aborted"),
            ("grow", "memory allocation of 1073741824 bytes failed"),
        ],
    );
    survives(stage, "transform: unruly, isolation: none", &[panic]);
}

#[test]
#[ignore = "needs Rust's WASM target and Go"]
fn a_panic_in_a_rust_or_go_module_shows_its_message() {
    for project in ["tests/plugins/rust", "tests/plugins/go"] {
        survives(
            |site| site.stage(project, Build::Wasm),
            "transform: unruly",
            &[("panic", "the gauge is stuck")],
        );
    }
}

#[test]
fn javascript_may_loop_grow_or_make_mistakes() {
    let source = r#"

export function act(event, context) {
  const kept = [];
  while (event.text === "loop");
  while (event.text === "grow") kept.push(new Array(100000).fill(1));
  if (event.text === "flood") return "x".repeat(2e6);
  if (event.text === "misspelt") return `${event.txet}`;
  if (event.text === "nan") return { value: 0 / 0 };
  if (event.text === "number") return 7;
  if (event.text === "promise") return Promise.resolve("late");
  if (event.text === "surrogate") return "\ud800";
  if (event.text === "files") return require("fs");
  return context.text;
}"#;
    let faults = [
        ("loop", "ran past its `timeout` of 500ms"),
        ("grow", "more than its `max_memory` of 32MB"),
        ("flood", "larger than its `max_output`"),
        ("misspelt", "the map has no input `txet`; it has: n, text; at act (unruly.js:8:"),
        ("nan", "`value` is NaN"),
        ("number", "it gave 7"),
        ("promise", "cannot be `async`"),
        ("surrogate", "not UTF-8"),
        ("files", "require is not defined"),
    ];
    survives(|site| site.stage_script("unruly.js", source), LIMITS, &faults);
}

const UNRULY_PYTHON: &str = r#"
import os, re, sys
def _deeper():
    return _deeper()
def act(event, context):
    order = event["text"]
    if order == "loop": re.match("(a+)+b", "a" * 64)
    if order == "grow": return bytearray(1 << 30)
    if order == "segfault": os.kill(os.getpid(), 11)
    if order == "exit": sys.exit(7)
    if order == "stack": _deeper()
    if order == "misspelt": return event["txet"]
    if order == "number": return 7
    return context.text
"#;

#[test]
fn python_may_loop_overflow_grow_crash_or_make_mistakes() {
    let faults = [
        ("loop", "ran past its `timeout` of 500ms"),
        ("grow", "more than its `max_memory` of 32MB"),
        ("segfault", "Segmentation fault"),
        ("exit", "SystemExit: 7"),
        ("stack", "RecursionError"),
        ("misspelt", "KeyError: 'txet' (the map's inputs are: n, text); at act (unruly.py:12)"),
        ("number", "a value of type int"),
    ];
    survives(|site| site.stage_script("unruly.py", UNRULY_PYTHON), LIMITS, &faults);
}

fn is_gone(process: &u32) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |state| state.contains(") Z "))
}

fn both_kinds() -> [fn(&Site) -> String; 2] {
    [|site| site.stage_wat("", ""), |site| site.stage("tests/plugins/unruly", Build::Native)]
}

#[test]
fn while_events_loop_others_pass_and_the_node_can_stop() {
    let python: fn(&Site) -> String = |site| site.stage_script("unruly.py", UNRULY_PYTHON);
    for stage in both_kinds().into_iter().chain([python]) {
        let sink = Sink::up();
        let site = site_with(&sink, stage, "timeout: 1h");
        let node = site.start();
        let mut looping = [node.client(), node.client()];
        looping
            .iter_mut()
            .for_each(|client| client.begin("/maps/m", "", order(1, "loop").as_bytes()).unwrap());
        (0..20).for_each(|n| node.accept(n..n + 1));
        assert_eq!(node.post("/transports/u", "20,ready").status(), 202);
        assert_eq!(sink.wait_for(21).len(), 21);
        assert!(!looping.iter_mut().any(Client::has_answer));
        let workers = node.processes().split_off(1);
        drop(node);
        eventually("no worker outlives the node", || workers.iter().all(is_gone));
    }
}

#[test]
fn a_leak_is_blamed_on_no_event() {
    for stage in both_kinds() {
        let sink = Sink::up();
        let site = site_with(&sink, stage, "max_memory: 32");
        assert_eq!(site.start().post("/maps/m", events(0..200).replace("event", "leak")).status(), 202);
        site.send(200..201);
        assert_eq!(sink.numbers().last(), Some(&200));
        assert_eq!(site.transport()["ledger"]["accepted"], 201);
    }
}

#[test]
fn the_deadline_is_for_each_event_and_what_a_slow_plugin_accepted_survives_a_kill() {
    let sink = Sink::down();
    let site = site_with(&sink, |site| site.stage("tests/plugins/unruly", Build::Native), "timeout: 1s");
    assert_eq!(site.start().post("/maps/m", events(0..20).replace("event", "slow")).status(), 202);
    sink.start(None);
    let _node = site.start();
    assert_eq!(sink.wait_for(20), all(0..20));
}

#[test]
fn what_a_crashed_worker_had_started_ends_with_it() {
    let site =
        site_with(&Sink::up(), |site| site.stage("tests/plugins/unruly", Build::Native), "timeout: 2s");
    let node = site.start();
    assert_eq!(node.post("/maps/m", order(0, "orphan")).status(), 500);
    let log = site.read("data/logs/exceptions.log");
    let children: Vec<u32> =
        log.lines().filter_map(|line| line.split_once(": child ")?.1.parse().ok()).collect();
    eventually("they are gone", || !children.is_empty() && children.iter().all(is_gone));
}

#[test]
fn requests_whose_callers_have_gone_do_not_keep_a_map_busy() {
    let site = site_with(&Sink::up(), |site| site.stage("tests/plugins/unruly", Build::Native), "");
    let node = site.start();
    let mut callers: Vec<Client> = (0..64).map(|_| node.client()).collect();
    callers.iter_mut().for_each(|client| {
        client.begin("/maps/m", "", events(0..2000).replace("event", "slow").as_bytes()).unwrap()
    });
    eventually("they are being worked on", || node.processes().len() > 4);
    drop(callers);
    node.accept(0..1);
}

#[test]
fn a_worker_that_is_killed_while_idle_costs_no_event() {
    let sink = Sink::up();
    let site = site_with(&sink, |site| site.stage("tests/plugins/unruly", Build::Native), "");
    let node = site.start();
    let worker = rustix::process::Pid::from_raw(node.processes()[1] as i32).unwrap();
    rustix::process::kill_process(worker, rustix::process::Signal::KILL).unwrap();
    node.accept(0..3);
    assert_eq!(sink.wait_for(3), [0, 1, 2]);
}

#[test]
fn a_library_with_a_thread_local_destructor_is_reloaded_and_left_a_hundred_times() {
    let site = Site::empty();
    let plugin = site.stage("tests/plugins/rust", Build::Native);
    let mut node = None;
    for n in 0..100 {
        let isolation = if n % 2 == 0 { "none" } else { "process" };
        site.configure(&format!("to: {{file: {{path: out}}}}, custom_payload: {{plugin: {plugin}, transform: unruly, isolation: {isolation}}}"), "");
        node.iter().for_each(|_| _ = site.ok("reload"));
        node.get_or_insert_with(|| site.start()).accept(n..n + 1);
        site.wait_until("/ledger/delivered", n + 1);
        node.take_if(|_| n % 11 == 0).into_iter().for_each(Node::stop);
    }
    assert_eq!(numbers(&site.read("out")), all(0..100));
}

#[test]
fn memory_is_level_after_a_million_events_of_mixed_sizes_with_faults_among_them() {
    let sdk_module = (Site::stage_shipped as fn(&Site) -> String, "config: {source: x}");
    for (stage, settings) in [(both_kinds()[0], ""), (both_kinds()[1], ""), sdk_module] {
        let site = site_with(&Sink::down(), stage, settings);
        site.edit(
            "custom_payload",
            "store_and_forward: {max_storage: 5, on_overflow: delete_oldest}, custom_payload",
        );
        let node = site.start();
        let batch: String = (0..5000)
            .map(|n| order(n, &"x".repeat(if n % 500 == 0 { 20_000 } else { n as usize % 40 })))
            .collect();
        let run = |batches| {
            for _ in 0..batches {
                assert_eq!(node.post("/maps/m", &batch).status(), 202);
                node.post("/maps/m", order(0, "abort"));
            }
            node.resident_bytes()
        };
        let (warm, later) = (run(40), run(160));
        assert!(later < warm + 30_000_000, "{warm} bytes, then {later}");
    }
}

fn looks_around(build: Build, expected: &str) {
    let mut site = site_with(&Sink::up(), |site| site.stage("tests/plugins/unruly", build), "");
    site.set_env("SECRET", "hunter2");
    let node = site.start();
    assert_eq!(node.post("/maps/m", order(0, "look")).status(), 202);
    eventually("it has said what it sees", || site.read("data/logs/exceptions.log").contains("randomness"));
    assert_eq!(node.post("/maps/m", order(1, "chatter")).status(), 202);
    eventually("its flood is cut", || site.read("data/logs/exceptions.log").contains("the rest are dropped"));
    let log = site.read("data/logs/exceptions.log");
    assert_has(&log, &[expected]);
    assert!(log.lines().count() < 1000 && !log.contains('\x1b'));
}

#[test]
fn a_library_prints_to_the_nodes_log_and_does_not_inherit_its_environment() {
    looks_around(Build::Native, "plugin unruly.so: files 1, secret 0, clock 1, randomness 1");
}

#[test]
#[ignore = "needs clang and wasi-libc"]
fn a_wasi_module_has_a_clock_randomness_and_the_log_and_nothing_else() {
    looks_around(Build::Wasm, "plugin unruly.wasm: files 0, secret 0, clock 1, randomness 1");
}

#[test]
fn what_a_library_prints_about_an_event_with_a_secret_is_not_logged() {
    let site = site_with(&Sink::up(), |site| site.stage("tests/plugins/unruly", Build::Native), "");
    site.edit("text: string}", "text: {type: string, secret: true}}");
    let node = site.start();
    assert_eq!(node.post("/maps/m", order(0, "look")).status(), 202);
    eventually("it has printed", || site.read("stderr").contains("its lines are not shown"));
    assert_has(node.post("/maps/m", order(1, "abort")).text(), &["it crashed: no more is shown"]);
    node.stop();
    assert!(!site.read("stderr").contains("randomness"));
}
