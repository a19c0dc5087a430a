//! Computed values, through a node.

use serde_json::Value;

use crate::support::*;

#[test]
fn the_manuals_recipe_counts_cycles_and_replays_with_the_time_of_arrival() {
    let page = std::fs::read_to_string(repository().join("docs/expressions.md")).unwrap();
    let (_, recipe) = page.split_once("## Shifts and cycles").unwrap().1.split_once("```yaml\n").unwrap();
    let site = Site::empty();
    site.write("towline.yaml", recipe.split_once("```").unwrap().0);
    site.edit("out/mes.jsonl}}", "out}}, mapping_log: {}");
    site.edit("fields: [", "fields: [now, ");
    site.write("in.csv", "done,strokes\n0,1\n1,4\n1,5\n0,7\n1,10\n");
    let before = jiff::Timestamp::now();
    site.ok("send cycle in.csv");
    let sent: Vec<Value> = site.read("out").lines().map(|line| line.parse().unwrap()).collect();
    let counts = sent.iter().map(|event| format!("{} {}", event["cycles"], event["strokes_in_cycle"]));
    assert_eq!(Vec::from_iter(counts), ["1 null", "2 6"]);

    let now: jiff::Timestamp = sent[0]["now"].as_str().unwrap().parse().unwrap();
    assert!((before..=jiff::Timestamp::now()).contains(&now));
    // The production day starts at 05:00 in UTC.
    let since_start = now - jiff::SignedDuration::from_hours(5);
    assert_eq!(sent[0]["production_day"], since_start.to_string()[..10]);
    let shift = ["early", "late", "night"][since_start.as_second() as usize % 86_400 / (8 * 3600)];
    assert_eq!(sent[0]["shift"], shift);
    assert_has(&site.ok("map diff cycle"), &["0 of "]);
}

#[test]
fn a_computed_value_fills_a_url_and_a_header() {
    let sink = Sink::up();
    let site = Site::new(&format!(
        "to: {{http: {{url: 'http://{}/{{{{ code }}}}', headers: {{x-twice: '{{{{ twice }}}}'}}}}}}",
        sink.address
    ));
    site.edit("payload:", "compute: {code: \"text ~ '/' ~ n | pad_left(3, '0')\", twice: n * 2}, payload:");
    site.send(7..8);
    let request = &sink.requests()[0];
    assert_eq!((&*request.first_line, request.header("x-twice")), ("POST /event%2F007 HTTP/1.1", Some("14")));
}

#[test]
fn an_expressions_error_quotes_nothing_where_any_map_of_the_router_has_a_secret() {
    let site = Site::empty();
    site.configure(
        "to: {file: {path: out}}",
        "lookups: {names: {a: b}}
maps:
  named: {transport: t, inputs: {pin: string}, compute: {name: 'lookups.names[pin]'}, payload: {json: {}}}
  badge: {transport: t, inputs: {pin: {type: string, secret: true}}, payload: {json: {}}}
routers: {both: {maps: [named, badge]}}",
    );
    site.write("in", r#"{"pin": "hunter2"}"#);
    assert_has(&site.fails(1, "map render named in"), &["hunter2"]);
    let error = site.fails(1, "map render both in");
    assert_has(&error, &["`compute.name` failed", "no more is shown"]);
    assert!(!error.contains("hunter2"), "{error}");
}
