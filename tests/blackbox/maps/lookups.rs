//! Computed values and lookup files, through the commands and a running node.

use crate::support::*;

const FILE: &str = "to: {file: {path: out}}, mapping_log: {}";

const READING: &str = r#"
lookups:
  verdict: {1: PASS, 2: FAIL}
maps:
  reading:
    transport: t
    read: {record: values}
    inputs:
      tag: {type: string, path: id}
      fahrenheit: {type: decimal, path: v}
      status: int32
    compute:
      line: tag[:2] | upper
      celsius: (fahrenheit - 32) * 5 / 9
      result: lookups.verdict[status]
    previous: {key: line}
    when: not previous or status != previous.status
    payload: {json: {fields: [tag, celsius, result]}}
"#;

/// A map in a folder of its own, whose lookup file is beside it.
fn site_with_parts(parts: &str) -> Site {
    let site = Site::empty();
    site.configure(FILE, "include: plant/maps.yaml");
    std::fs::create_dir(site.path("plant")).unwrap();
    site.write(
        "plant/maps.yaml",
        "lookups: {parts: {file: parts.csv, key: part}}\n\
         maps: {weigh: {transport: t, inputs: {part: string, n: int32}, \
                        compute: {kg: 'lookups.parts[part].weight * n'}, payload: {template: '{{ kg | decimals: 2 }}'}}}",
    );
    site.write("plant/parts.csv", parts);
    site.write("in", r#"{"part": "007", "n": 3}"#);
    site
}

#[test]
fn readings_are_converted_translated_and_compared_with_the_last() {
    let site = Site::empty();
    site.configure(FILE, READING);
    let values = [("l1a", 98.6, 1), ("l2", 70.0, 1), ("L1b", 32.0, 1), ("l1", 212.0, 2)]
        .map(|(id, v, status)| serde_json::json!({"id": id, "v": v, "status": status}));
    site.write("in", serde_json::json!({"values": values}).to_string());
    site.ok("send reading in");
    assert_eq!(
        site.read("out"),
        "{\"tag\":\"l1a\",\"celsius\":37,\"result\":\"PASS\"}\n\
         {\"tag\":\"l2\",\"celsius\":21.1111111111111,\"result\":\"PASS\"}\n\
         {\"tag\":\"l1\",\"celsius\":100,\"result\":\"FAIL\"}\n"
    );
    site.write("in", r#"{"values": [{"id": "l3", "v": 1, "status": 3}]}"#);
    assert_has(&site.run("send reading in").stderr, &["`compute.result` failed", "has no key \"3\""]);
}

#[test]
fn check_points_at_the_line_of_a_bad_expression() {
    let site = Site::empty();
    for (old, new, parts) in [
        ("(fahrenheit -", "(farenheit -", ["more.yaml:14", "did you mean `fahrenheit`?"]),
        ("verdict[status]", "verdict[status] / 2", ["more.yaml:15", "calculates with a text"]),
        ("not previous or ", "", ["more.yaml:17", "write `not previous or …`"]),
    ] {
        site.configure(FILE, &READING.replace(old, new));
        assert_has(&site.run("check").stderr, &parts);
    }
}

#[test]
fn a_reload_reads_a_lookup_file_again_and_a_broken_one_changes_nothing() {
    let site = site_with_parts("part;weight\n007;1,5\n");
    let node = site.start();
    let weigh = || assert_eq!(node.post("/maps/weigh", site.read("in")).status(), 202);
    weigh();
    site.write("plant/parts.csv", "part;weight\n007;2,25\n");
    weigh();
    assert_has(&site.ok("reload"), &["lookup parts"]);
    weigh();
    site.write("plant/parts.csv", "part;weight\n007;1\n007;2\n");
    assert_has(&site.run("reload").stderr, &["parts.csv line 3", "is also at"]);
    weigh();
    site.wait_until("/ledger/delivered", 4);
    assert_eq!(site.read("out"), "4.50\n4.50\n6.75\n6.75\n");
}

#[test]
fn only_the_commands_that_map_need_a_lookup_file() {
    let site = site_with_parts("part,weight\n007,1.5\n");
    assert_eq!(site.ok("map render weigh in"), "4.50\n");
    site.write("plant/parts.csv", "part,weight\n007,1,5\n");
    for command in ["check", "send weigh in", "map render weigh in", "map test"] {
        assert_has(&site.run(command).stderr, &["maps.yaml:1", "parts.csv line 2"]);
    }
    assert_eq!(site.status()["maps"]["weigh"]["transports"][0], "t");
    site.ok("transport stop t");
}

#[test]
fn a_missing_key_is_not_quoted_if_the_map_has_a_secret() {
    let site = Site::empty();
    let map = "transport: t, inputs: {pin: {type: string, secret: true}}, \
               compute: {upper: pin | upper, who: 'lookups.staff[upper]'}, payload: {json: }";
    site.configure(FILE, &format!("lookups: {{staff: {{A1: day}}}}\nmaps: {{badge: {{{map}}}}}"));
    site.write("in", r#"{"pin": "k9731"}"#);
    let error = site.run("send badge in").stderr;
    assert_has(&error, &["`compute.who` failed", "lacks the key"]);
    assert!(!error.contains("9731"), "{error}");
}
