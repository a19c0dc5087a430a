//! What a plugin's author meets: ordinary libraries, stacks, repeatable cases, and the conformance suite.

use std::fs;
use std::io::{BufRead, BufReader};

use crate::support::*;

fn new_connector(kind: &str, language: &str) -> Site {
    let site = Site::empty();
    site.ok(&format!("plugin new own --kind {kind} --lang {language}"));
    site
}

/// The docs show the very scripts that `plugin new` writes.
fn the_docs_connector_conforms(kind: &str, kills: u32) {
    let site = new_connector(kind, "python");
    let docs = fs::read_to_string(repository().join("docs/connector-plugins.md")).unwrap();
    assert!(docs.contains(&site.read("own/own.py")));
    assert_has(
        &site.ok_in("own", &format!("plugin test --kills {kills}")),
        &["ok     Poison", "ok     Kills"],
    );
}

#[test]
#[ignore = "takes a minute"]
fn the_docs_destination_loses_nothing_through_200_kills() {
    the_docs_connector_conforms("destination", 200);
}

#[test]
#[ignore = "takes a minute"]
fn the_docs_source_counts_each_event_once_through_200_kills() {
    the_docs_connector_conforms("source", 200);
}

#[test]
#[ignore = "needs the crates of a new project"]
fn a_new_destination_and_source_in_rust_conform() {
    let target = Site::empty();
    for kind in ["destination", "source"] {
        let mut site = new_connector(kind, "rust");
        site.set_env("CARGO_TARGET_DIR", target.path("").to_str().unwrap());
        let said = site.ok_in("own", "plugin test --kills 6");
        assert!(said.contains("ok     Kills") && !said.contains("warning"), "{said}");
        assert_has(&site.ok_in("own", "plugin inspect own.so"), &[&format!("connectors  {kind}")]);
    }
}

#[test]
fn the_suite_finds_a_destination_that_confirms_early_and_a_source_that_forgets_its_position() {
    let flaws = [
        (
            "destination",
            "for message in messages)\n        if self",
            "for message in messages[1:])\n        if self",
            "were lost",
        ),
        ("source", "position or 0", "0", "were repeated"),
    ];
    for (kind, good, bad, verdict) in flaws {
        let site = new_connector(kind, "python");
        site.write("own/own.py", site.read("own/own.py").replace(good, bad));
        let output = site.run_with(site.command("plugin test --kills 0").current_dir(site.path("own")));
        assert_eq!(output.code, 1);
        assert_has(&output.stdout, &["FAILED", verdict]);
    }
}

#[test]
fn a_scripts_case_has_a_fixed_clock_and_fixed_random_numbers() {
    let js = "export const f = () => `${new Date().toISOString()} ${Date.now()} ${Math.random()}`;";
    let python = "import random, time, uuid\nfrom datetime import date, datetime\ndef f(e):\n  \
                  return f'{datetime.now().isoformat()} {time.time()} {date.today()} {random.random()} {uuid.uuid4()} {set(\"abcdef\")}'";
    for (name, source) in [("s.js", js), ("s.py", python)] {
        let site = Site::empty();
        site.write(name, source);
        site.write("cases/a.yaml", "inputs: {}");
        site.write("cases/a.jsonl", "{}");
        site.ok("plugin test --update");
        assert_has(&site.read("cases/a.expected"), &["2027-01-01T00:00:00", " 1798761600"]);
        site.ok("plugin test");

        site.configure(&format!("to: {{file: {{path: out}}}}, custom_payload: {{plugin: ../{name}}}"), "");
        site.write("staging/.keep", "");
        site.write("m.a.jsonl", events(0..1));
        site.ok("map test --update");
        assert_has(&site.read("m.a.expected"), &[" 1798761600"]);
        site.ok("map test");
    }
}

#[test]
#[ignore = "needs Rust's WASM target"]
fn a_rust_module_can_use_chrono_uuid_and_rand_and_panics_in_the_words_of_a_library() {
    let site = Site::empty();
    site.ok("plugin new own");
    let crates =
        "[dependencies]\nchrono = \"0.4\"\nrand = \"0.9\"\nuuid = { version = \"1\", features = [\"v4\"] }\n";
    site.write("own/Cargo.toml", site.read("own/Cargo.toml").replace("[dependencies]\n", crates));
    let source = r#"
        #[inline(never)]
        fn gauge(text: &str) { assert!(text != "{ }", "the gauge is stuck") }
        fn record(text: &str) -> String {
            println!("got {text}");
            gauge(text);
            format!("{} {} {}", chrono::Utc::now(), uuid::Uuid::new_v4(), rand::random::<u64>())
        }
        towline_plugin::export!(record);"#;
    site.write("own/src/lib.rs", source);
    site.write("own/cases/torque.yaml", "inputs: {}");
    site.write("own/cases/torque.jsonl", "{}");
    site.ok_in("own", "plugin test --update");
    assert_has(&site.read("own/cases/torque.expected"), &["text: 2027-01-01 00:00:00 UTC "]);
    assert_has(&site.ok_in("own", "plugin test"), &["plugin own.wasm: got {}"]);

    site.write("own/cases/torque.jsonl", "{ }");
    assert_has(&site.ok_in("own", "plugin test --update"), &["the gauge is stuck; at own::gauge"]);
    site.ok_in("own", "plugin test --native");
}

fn project_in_c(body: &str) -> Site {
    let site = Site::empty();
    site.ok("plugin new own --lang c");
    site.write(
        "own/plugin.c",
        format!("#include \"towline_plugin.h\"\n{body}\nTOWLINE_EXPORT({{\"record\", record, NULL}})"),
    );
    site
}

const CRASH_IN_C: &str = r#"
static void measure(const tl_event *event) { tl_log("logged first"); printf("printed second\n"); if (event->id.size) abort(); }
static void record(const tl_event *event) { measure(event); tl_payload(TL_TEXT, "", 0); }"#;

#[test]
fn what_a_library_logs_before_it_crashes_is_kept() {
    let said = project_in_c(CRASH_IN_C).ok_in("own", "plugin test --native --update");
    assert_has(&said, &["plugin own.so: logged first", "plugin own.so: printed second"]);
}

#[test]
#[ignore = "needs clang and wasi-libc"]
fn a_trap_names_its_c_functions_and_keeps_the_lines_before_it() {
    let said = project_in_c(CRASH_IN_C).ok_in("own", "plugin test --update");
    assert_has(&said, &["plugin own.wasm: logged first", "; at measure, at record"]);
}

#[test]
fn a_native_c_plugin_links_a_library() {
    let site = project_in_c(
        "int answer(void);\nstatic void record(const tl_event *e) { (void)e; tl_error(\"%d\", answer()); }",
    );
    site.write("library/answer.c", "int answer(void) { return 42; }");
    output_of(
        std::process::Command::new("cc")
            .args(["-shared", "-fPIC", "-olibanswer.so", "answer.c"])
            .current_dir(site.path("library")),
    );
    let build = site.run_with(site.command("plugin build --native").current_dir(site.path("own")));
    assert_has(&build.stderr, &["undefined reference to `answer'"]);
    let folder = site.path("library");
    site.write("own/native.flags", format!("-L{0} -Wl,-rpath,{0}\r\n-lanswer\r\n", folder.display()));
    site.ok_in("own", "plugin test --native --update");
    assert_has(&site.read("own/cases/torque.expected"), &["error: 42"]);
}

#[test]
fn watch_runs_the_cases_again_after_each_change() {
    let site = Site::empty();
    site.ok("plugin new own --lang js");
    let mut command = site.command("plugin test --watch");
    let mut child = command
        .current_dir(site.path("own"))
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let _watching = Node::adopt(child);
    let mut next_run =
        || Vec::from_iter(lines.by_ref().take_while(|line| !line.starts_with("watching"))).join("\n");
    assert_eq!(next_run(), "ok      torque");
    site.write("own/own.js", site.read("own/own.js").replace("PASS", "GOOD"));
    assert_has(&next_run(), &["FAILED  torque", "+text: P1|SN-1001|42.50|GOOD"]);
}
