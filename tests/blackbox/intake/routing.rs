//! Which events a map sends, and which maps an event goes to.

mod lost_changes;

use crate::support::*;

const FILE: &str = "to: {file: {path: out}}, mapping_log: {}";

fn reading(sensor: &str, value: f64) -> String {
    format!("{{\"sensor\":\"{sensor}\",\"value\":{value}}}\n")
}

#[test]
fn only_events_that_meet_the_condition_and_have_changed_are_sent_and_numbered() {
    let site = Site::empty();
    site.configure(
        FILE,
        "maps:
  level:
    transport: t
    inputs: {sensor: string, value: float64}
    when: value >= 0
    on_change: {key: sensor, deadband: {value: 0.5}}
    payload: {ascii: {fields: [$sequence, sensor, value]}}",
    );
    let node = site.start();
    let values = [("a", 10.0), ("b", 10.0), ("a", 10.4), ("a", -1.0), ("a", 10.8), ("b", 10.5)];
    let answer =
        node.post("/maps/level", values.map(|(sensor, value)| reading(sensor, value)).concat()).json();
    assert_eq!([&answer["accepted"], &answer["filtered"]], [6, 3]);
    // What is refused uses up no number, and is not what the next event is compared with.
    assert_eq!(node.post("/maps/level", reading("a", 20.0) + "{}").status(), 422);
    node.post("/maps/level", reading("a", 20.0));
    site.wait_until("/ledger/delivered", 4);
    assert_eq!(site.log("--status filtered").len(), 3);
    node.stop();

    let node = site.start();
    node.post("/maps/level", reading("a", 20.0) + &reading("a", 21.0));
    site.wait_until("/ledger/delivered", 5);
    assert_eq!(site.read("out"), "1,a,10\n2,b,10\n3,a,10.8\n4,a,20\n5,a,21\n");
}

#[test]
fn callers_at_once_get_numbers_in_the_order_of_delivery_without_a_gap() {
    let site = Site::new(FILE);
    site.edit("{ascii: {}}", "{ascii: {fields: [$sequence, n]}}");
    let node = site.start();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..25).for_each(|n| node.accept(n..n + 2)));
        }
    });
    site.wait_until("/ledger/delivered", 400);
    assert_eq!(numbers(&site.read("out")), all(1..401));
}

#[test]
fn a_field_selects_the_maps_and_the_order_of_events_holds_across_them() {
    let site = Site::empty();
    site.configure(
        FILE,
        "
maps: {loud: {transport: t, inputs: {n: int8}, payload: {template: 'N{{ n }}'}}}
routers:
  strict: {field: kind, values: {1: m, both: [loud, m], none: []}}
  lenient: {field: kind, values: {1: m}, maps: [loud]}",
    );
    let node = site.start();
    let post = |router: &str, rows: &str| {
        let body = format!("kind,n,text\n{rows}");
        node.client().post(&format!("/maps/{router}"), "Content-Type: text/csv\r\n", body).unwrap()
    };
    assert_eq!(post("strict", "both,1,a\n1,2,b\nnone,3,c\nboth,4,d\n").status(), 202);
    assert_has(post("strict", "1,5,e\nother,6,f\n").text(), &["line 3", "other"]);
    assert_eq!(post("strict", "both,1000,too large for one of them\n").status(), 422);
    assert_eq!(post("lenient", "other,7,g\n").status(), 202);
    assert_eq!(node.post("/maps/lenient", r#"{"kind":1,"n":8,"text":"h"}"#).status(), 202);
    site.wait_until("/ledger/delivered", 7);
    assert_eq!(site.read("out"), "N1\n1,a\n2,b\nN4\n4,d\nN7\n8,h\n");
    assert_eq!(site.log("--map loud").len(), 3);
}

#[test]
fn a_condition_compares_like_with_like() {
    let site = Site::empty();
    site.write("in", r#"{"text":"1","time":"2027-01-01T08:00:00.5Z"}"#);
    let render = |when: &str| {
        let inputs = "{text: string, time: timestamp, v: {type: int8, optional: true}}";
        let map =
            format!("{{transport: t, inputs: {inputs}, when: \"{when}\", payload: {{template: sent}}}}");
        site.configure(FILE, &format!("maps: {{c: {map}}}"));
        let output = site.run("map render c in");
        output.stdout + &output.stderr
    };
    assert_eq!(render("time > at('2027-01-01T09:00:00+01:00') and text | int < 40 and not v"), "sent\n");
    assert_eq!(render("v is defined and v < 40"), "");
    assert_has(&render("v < 40"), &["line 1", "`v` is absent"]);
    assert_has(&render("not text > 40"), &["more.yaml:1", "compares a text with a number"]);
    assert_has(&render("v or '2027-01-01' < time"), &["compares a text with a time", "at("]);
}
