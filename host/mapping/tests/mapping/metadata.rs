//! Metadata beside an input, and the JSON that is made of an event.

use std::sync::Arc;

use serde_json::json;
use towline_mapping::InputFormat::{Csv, Delimited, Json, Raw, Xml};
use towline_mapping::{InputFormat, InputSchema, Map, ReadSettings, Routing};

use crate::{assert_fails, for_each_event, map, payload_of};

const METADATA: &str = r#""mqtt":{"topic":"in/b","levels":["in","b"]}"#;
const TOPIC: &str = "topic: {type: string, path: mqtt.topic}";

/// Each event's payload and JSON, with a space between them.
fn read(
    schema: &InputSchema,
    maps: &[Arc<Map>],
    format: InputFormat,
    input: &str,
) -> Result<Vec<String>, String> {
    let metadata = json!({"mqtt": {"topic": "in/b", "levels": ["in", "b"]}});
    let mut found = Vec::new();
    for_each_event(schema, format, input.as_bytes(), metadata.as_object(), 1, |json, map, event| {
        found.push(format!("{} {}", payload_of(&maps[map], event, 0)?, String::from_utf8_lossy(json)));
        Ok(())
    })?;
    Ok(found)
}

fn read_with(inputs: &str, format: InputFormat, input: &str) -> Result<Vec<String>, String> {
    let map = map(inputs, "ascii: {}");
    read(&InputSchema::of(map.clone()).unwrap(), &[map], format, input)
}

/// The same two events in each format.
const INPUTS: [(InputFormat, &str); 4] = [
    (Json, r#"[{"n":1},{"n":2}]"#),
    (Csv, "n\n1\n2\n"),
    (Delimited, "1\n2\n"),
    (Xml, "<all><one><n>1</n></one><one><n>2</n></one></all>"),
];

#[test]
fn every_event_of_every_format_has_the_metadata() {
    let inputs = format!("{TOPIC}, n: int8, levels: {{type: string, path: 'mqtt.levels[*]'}}");
    let expected = [1, 2].map(|n| format!(r#"in/b,{n},in|b {{{METADATA},"n":{n}}}"#));
    for (format, input) in INPUTS {
        assert_eq!(read_with(&inputs, format, input).unwrap(), expected, "{format:?}");
    }
    let raw = read_with(&format!("text: string, {TOPIC}"), Raw, "a");
    assert_eq!(raw.unwrap(), [format!(r#"a,in/b {{{METADATA},"text":"a"}}"#)]);
}

#[test]
fn metadata_selects_a_routers_map_in_every_format() {
    let maps = [map("other: int8", "ascii: {}"), map(&format!("n: int8, {TOPIC}"), "ascii: {}")];
    let by_value = [("a".into(), vec![0]), ("b".into(), vec![1])].into();
    let routing = Routing { field: Some("mqtt.levels[1]".into()), by_value, ..Routing::default() };
    let schema = InputSchema::router(ReadSettings::default(), maps.to_vec(), routing).unwrap();
    let expected = [1, 2].map(|n| format!(r#"{n},in/b {{{METADATA},"n":{n}}}"#));
    for (format, input) in INPUTS {
        assert_eq!(read(&schema, &maps, format, input).unwrap(), expected, "{format:?}");
    }
}

#[test]
fn an_event_cannot_forge_its_metadata() {
    let forged = [
        (Json, "\n{\"mqtt\": {\"topic\": \"x\"}}"),
        (Csv, "mqtt.topic\nx\n"),
        (Xml, "\n<one><mqtt><topic>x</topic></mqtt></one>"),
    ];
    for (format, input) in forged {
        assert_fails(read_with(TOPIC, format, input), &["line 2: field `topic` appears twice"]);
    }
}

#[test]
fn metadata_of_the_wrong_type_is_blamed_on_the_first_event() {
    let read = read_with("n: int8, topic: {type: int8, path: mqtt.topic}", Csv, "n\n1\n");
    assert_fails(read, &["line 2: field `topic` must be a whole number", "\"in/b\""]);
}

#[test]
fn an_empty_event_has_just_the_metadata() {
    assert_eq!(read_with(TOPIC, Json, "{ }").unwrap(), [format!("in/b {{{METADATA} }}")]);
}

#[test]
fn a_rows_json_has_its_values_by_type_and_the_extra_columns_of_its_own_header() {
    let inputs =
        "n: float64, ok: bool, list: {type: int8, array: true}, note: {type: string, optional: true}";
    let table = "n;ok;list;note;shift\n1,50;yes;1|2;;\"a\"\"\"\nn;ok;list;note;shift;who\n2;0;;x;b;c\n";
    let expected = [
        format!(r#"1.5,true,1|2, {{{METADATA},"n":1.50,"ok":true,"list":[1,2],"note":null,"shift":"a\""}}"#),
        format!(r#"2,false,,x {{{METADATA},"n":2,"ok":false,"list":[],"note":"x","shift":"b","who":"c"}}"#),
    ];
    assert_eq!(read_with(inputs, Csv, table).unwrap(), expected);
}

#[test]
fn each_map_of_a_router_passes_over_the_arrays_of_the_others() {
    let maps = [map("a: {type: int8, array: true}, n: int8", "ascii: {}"), map("n: int8", "ascii: {}")];
    let routing = Routing { default: Some(vec![0, 1]), ..Routing::default() };
    let schema = InputSchema::router(ReadSettings::default(), maps.to_vec(), routing).unwrap();
    let json = format!(r#"{{{METADATA},"a":[1,2],"n":3}}"#);
    assert_eq!(
        read(&schema, &maps, Csv, "a,n\n1|2,3\n").unwrap(),
        [format!("1|2,3 {json}"), format!("3 {json}")]
    );
}

#[test]
fn metadata_does_not_hide_that_an_events_own_inputs_are_wrapped() {
    let inputs = format!("{TOPIC}, n: {{type: int8, optional: true}}");
    assert_fails(read_with(&inputs, Json, r#"{"wrap": {"n": 1}}"#), &["field `n`", "nested object"]);
}

#[test]
fn raw_input_goes_to_the_input_with_its_own_text_wherever_that_is_listed() {
    let read = read_with(&format!("{TOPIC}, text: {{type: string, path: .}}"), Raw, "a");
    assert_eq!(read.unwrap(), [format!(r#"in/b,a {{{METADATA},".":"a"}}"#)]);
}
