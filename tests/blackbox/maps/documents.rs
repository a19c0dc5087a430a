//! Records keep the values around them, and their moments, on their way through a node and its mapping log.

use crate::support::*;

fn site(map: &str) -> Site {
    let site = Site::empty();
    site.configure(
        "to: {file: {path: out}}, mapping_log: {}",
        &format!("maps: {{d: {{transport: t, {map}, payload: {{ascii: {{}}}}}}}}"),
    );
    site
}

#[test]
fn a_split_document_is_logged_and_replayed_a_record_at_a_time() {
    let site = site(
        "read: {record: values}, inputs: {v: {type: float64, optional: true}, lot: {type: string, path: $root.lot}}",
    );
    let node = site.start();
    assert_has(
        node.post("/maps/d", r#"{"values": [{"v": 1.5}, {"v": NaN}], "lot": "L7"}"#).text(),
        &[r#""accepted":2"#],
    );
    assert_has(node.post("/maps/d", r#"{"values": []}"#).text(), &[r#""accepted":0"#]);
    assert_has(node.post("/maps/d", r#"{"v": 1.5}"#).text(), &["no `values`"]);
    eventually("both are written", || site.read("out") == "1.5,L7\n,L7\n");
    assert_eq!(site.log("t")[1]["input"], serde_json::json!({"v": null, "$root.lot": "L7"}));
    assert_has(&site.ok("map diff d"), &["0 of 2"]);
    site.ok("log replay t --yes");
    eventually("both are written again", || site.read("out") == "1.5,L7\n,L7\n".repeat(2));
}

#[test]
fn a_large_files_header_can_come_after_its_records() {
    let site = site("read: {record: part}, inputs: {n: int32, lot: {type: string, path: $root.lot}}");
    let numbers = 0..100_000;
    let objects: Vec<String> = numbers.clone().map(|n| format!("{{\"n\": {n}}}")).collect();
    site.write("in.json", format!("{{\"part\": [{}], \"lot\": \"J\"}}", objects.join(",\n")));
    let elements: String = numbers.clone().map(|n| format!("<part n='{n}'/>\n")).collect();
    site.write("in.xml", format!("<r>{elements}<lot>X</lot></r>"));
    site.ok("send d in.json");
    site.ok("send d in.xml");
    let rows = |lot| numbers.clone().map(|n| format!("{n},{lot}\n")).collect::<String>();
    assert!(site.read("out") == rows("J") + &rows("X"));
}

#[test]
fn a_log_through_the_repeated_hour_keeps_its_moments_across_chunks_and_in_the_mapping_log() {
    let site = site(
        "read: {time_zone: 'CET-1CEST,M3.5.0,M10.5.0/3', clock_change: in_order}, inputs: {at: timestamp, n: int32}",
    );
    let padding = "x".repeat(1000);
    let mut table = "at,n,note\n".to_owned();
    let mut expected = String::new();
    for second in 0..7200 {
        let clock = format!("{:02}:{:02}", second / 60 % 60, second % 60);
        table += &format!("2027-10-31 02:{clock},{second},{padding}\n");
        expected += &format!("2027-10-31T0{}:{clock}Z,{second}\n", second / 3600);
    }
    site.write("in.csv", table);
    site.ok("send d in.csv");
    assert!(site.read("out") == expected);
    assert_has(&site.ok("map diff d"), &["0 of 7200"]);
}
