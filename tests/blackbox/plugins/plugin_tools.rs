//! The `plugin` commands, the SDKs and the examples.

use crate::support::*;

/// Runs a folder of cases on a plugin, and gives what was logged.
fn passes(site: &Site, plugin: &std::path::Path, cases: &str) -> String {
    let output =
        site.run_with(site.command("plugin test").arg(plugin).arg("--cases").arg(repository().join(cases)));
    assert_eq!(output.code, 0, "{}: {}{}", plugin.display(), output.stdout, output.stderr);
    output.stderr
}

fn keeps_the_contract(language: &str, build: Build) {
    let site = Site::empty();
    let plugin = site.path("staging").join(site.stage(&format!("tests/plugins/{language}"), build));
    assert_has(&passes(&site, &plugin, "tests/plugins/cases"), &["asked for 2", "asked for -1"]);
}

fn example_passes(name: &str, build: Build) {
    let site = Site::empty();
    let plugin = site.path("staging").join(site.stage(&format!("plugins/{name}"), build));
    passes(&site, &plugin, &format!("plugins/{name}/cases"));
}

#[test]
fn scripts_keep_the_contract() {
    for script in ["js/js.js", "python/python.py"] {
        let logged =
            passes(&Site::empty(), &repository().join("tests/plugins").join(script), "tests/plugins/cases");
        assert_has(&logged, &["asked for 2", "cannot make -1 payloads; at several ("]);
    }
}

#[test]
fn a_new_project_in_each_script_language_delivers() {
    from_new_to_delivered("js", "", "label.js");
    from_new_to_delivered("python", "", "label.py");
}

#[test]
fn rust_and_c_libraries_keep_the_contract() {
    ["rust", "c"].iter().for_each(|language| keeps_the_contract(language, Build::Native));
}

#[test]
#[ignore = "needs Rust's WASM target, clang with wasi-libc, and Go"]
fn rust_c_and_go_modules_keep_the_contract() {
    ["rust", "c", "go"].iter().for_each(|language| keeps_the_contract(language, Build::Wasm));
}

#[test]
fn the_shipped_modules_and_the_examples_as_libraries_pass_their_cases() {
    passes(&Site::empty(), &shipped_module(), "plugins/cloudevents/cases");
    passes(&Site::empty(), &repository().join("staging/fixed_width.wasm"), "plugins/fixed_width/cases");
    ["fixed_width", "crc_frame"].iter().for_each(|name| example_passes(name, Build::Native));
}

#[test]
#[ignore = "needs Rust's WASM target, clang with wasi-libc, and Go"]
fn the_examples_rebuilt_as_modules_pass_their_cases() {
    ["cloudevents", "fixed_width", "crc_frame", "influx_line"]
        .iter()
        .for_each(|name| example_passes(name, Build::Wasm));
}

/// Does what the docs tell a newcomer to do.
fn from_new_to_delivered(language: &str, flag: &str, plugin: &str) {
    let site = Site::empty();
    site.ok("init");
    site.ok(&format!("plugin new label --lang {language}"));
    for command in [format!("plugin test{flag}"), format!("plugin build --out ../staging{flag}")] {
        let output = site.run_with(site.command(&command).current_dir(site.path("label")));
        assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
        assert!(!output.stderr.contains("warning"), "{}", output.stderr);
    }
    site.write(
        "towline.yaml",
        site.read("towline.yaml") + &format!("    custom_payload: {{plugin: {plugin}, transform: record}}\n"),
    );
    site.ok("send torque maps/torque.sample.jsonl");
    assert!(site.read("out/torque.csv").starts_with("PLANT|SN-1001|42.50|PASS\n"));
    assert_has(&site.fails(1, "plugin new label"), &["not empty"]);
}

#[test]
fn a_new_c_project_delivers_as_a_library() {
    from_new_to_delivered("c", " --native", "label.so");
}

#[test]
#[ignore = "needs Rust's WASM target, clang with wasi-libc, and Go"]
fn a_new_project_in_each_language_delivers_as_a_module() {
    ["rust", "c", "go"].iter().for_each(|language| from_new_to_delivered(language, "", "label.wasm"));
}

#[test]
fn a_failing_case_shows_a_diff_with_hex_and_update_accepts_it() {
    let site = Site::empty();
    let test = format!("plugin test staging/{}", site.stage_wat("", ""));
    site.write("cases/a.yaml", "inputs: {n: int8, text: string}\npayload: {ascii: }");
    site.write("cases/a.jsonl", format!("\u{feff}{}\r\n{}", order(1, "one"), order(2, "abort")));
    site.ok(&format!("{test} --update"));
    let expected = site.read("cases/a.expected");
    assert_eq!(
        expected,
        format!("# 1\nbytes: 5\n  0000  {:<47}  1,one\n# 2\nerror: it crashed: aborted\n", "31 2c 6f 6e 65")
    );
    site.write("cases/a.expected", expected.replace('\n', "\r\n"));
    site.ok(&test);

    site.write("cases/a.jsonl", order(1, "two") + &order(2, "abort"));
    assert_has(
        &site.fails(1, &test),
        &["FAILED  a", "-  0000  31 2c 6f 6e 65", "+  0000  31 2c 74 77 6f", "--update"],
    );
    let timings: serde_json::Value =
        serde_json::from_str(&site.ok(&test.replace("test", "bench --json"))).unwrap();
    assert!(timings["a"]["events_per_second"].as_f64() > Some(0.0));
}

#[test]
fn inspect_describes_a_module() {
    let site = Site::empty();
    let said = site.ok(&format!("plugin inspect staging/{}", site.stage_shipped()));
    assert_has(&said, &["(wasm, ", "contract    1", "transforms  envelope", "imports     fd_write"]);
    assert_has(&site.fails(1, "plugin inspect nothing.wasm"), &["cannot load nothing.wasm"]);
}

#[test]
fn a_missing_toolchain_is_named_with_its_remedy() {
    for (language, remedy) in [("rust", "rustup"), ("c", "apt install clang"), ("go", "Go 1.24")] {
        let site = Site::empty();
        site.ok(&format!("plugin new . --lang {language}"));
        let output = site.run_with(site.command("plugin build").env_clear().env("PATH", site.path("cases")));
        assert_eq!(output.code, 1);
        assert_has(&output.stderr, &["is not installed", remedy]);
    }
    assert_has(&Site::empty().fails(2, "plugin build"), &["plugin new"]);
}
