//! Records within JSON and XML documents, and the values around them.

use towline_mapping::InputFormat::{Json, Xml};

use crate::*;

const READING: &str =
    "id: string, lot: {type: string, path: $parent.lot}, line: {type: int8, path: $root.head.line}";

#[test]
fn each_record_has_the_values_around_it_wherever_they_stand() {
    for input in [
        r#"{"head": {"line": 3}, "lots": [{"lot": "A", "parts": [{"id": "a"}, {"id": "b"}]}, {"lot": "B", "parts": {"id": "c"}}]}"#,
        r#"{"lots": [{"parts": [{"id": "a"}, {"id": "b"}], "lot": "A"}, {"lot": "B", "parts": [{"id": "c"}]}], "head.line": "3"}"#,
        r#"[{"lots": {"lot": "A", "parts": [{"id": "a"}, {"id": "b", "x": NaN}]}, "head": {"line": 3}}]
           {"lots": [{"parts": null}, {"parts": []}, {"parts": [{"id": "c"}], "lot": "B"}], "head": {"line": 3}}"#,
    ] {
        assert_eq!(read(Json, READING, "record: lots.parts", input).unwrap(), "a,A,3 b,A,3 c,B,3", "{input}");
    }
    for input in [
        "<r><Head Line='3'/><L lot='A'><P id='a'/><P id='b'/></L><L><lot>B</lot><P id='c'/></L></r>",
        "<r><L><P id='a'/><P id='b'/><lot>A</lot></L><L lot='B'><P id='c'/></L><head><line>3</line></head></r>\0",
    ] {
        for settings in ["", "record: P", "record: L.P"] {
            assert_eq!(read(Xml, READING, settings, input).unwrap(), "a,A,3 b,A,3 c,B,3", "{input}");
        }
    }
}

#[test]
fn one_documents_values_do_not_pass_to_the_next() {
    let inputs = "n: int8, lot: {type: string, path: $root.lot, optional: true}";
    let lines = "{\"lot\": \"A\", \"v\": [{\"n\": 1}]}\n{\"v\": [{\"n\": 2}]}\n";
    assert_eq!(read(Json, inputs, "record: v", lines).unwrap(), "1,A 2,");
    let documents = "<r lot='A'><v n='1'/></r><r><v n='2'/></r>";
    assert_eq!(read(Xml, inputs, "record: v", documents).unwrap(), "1,A 2,");
}

#[test]
fn a_document_that_lacks_the_records_path_is_refused_and_an_empty_one_is_not() {
    let json = |input| read(Json, "id: string", "record: [data.values, alarms]", input);
    assert_fails(json("\n{\"id\": \"a\"}"), &["line 2", "no `data` or `alarms`", "`read.record`"]);
    assert_fails(json("{\"data\":\n{\"Values\": []}}"), &["line 2", "no `values`"]);
    assert_fails(json(r#"{"data": "text"}"#), &["no object"]);
    assert_fails(json(r#"{"alarms": [7]}"#), &["a record is no object", "`.`"]);
    assert_eq!(json(r#"{"data": {"values": []}}"#).unwrap(), "");
    assert_eq!(json(r#"{"alarms": [{"id": "a"}], "data": {"values": [{"id": "b"}]}}"#).unwrap(), "a b");

    let report = "<r><Head n='1'/><Results/></r>";
    assert_fails(read(Xml, "id: string", "record: Result", report), &["`Results.Result`"]);
    assert_eq!(read(Xml, "id: string", "record: Results.Result", report).unwrap(), "");
    assert_eq!(read(Xml, "id: string", "record: Results.Step.*", report).unwrap(), "");
    assert_fails(
        read(Xml, "id: string", "record: Results.Result", "<Results><Item id='a'/></Results>"),
        &["no element has"],
    );
    assert_fails(read(Xml, "id: string", "record: Steps.Result", report), &["no element has"]);
}

#[test]
fn a_bad_record_is_blamed_on_its_own_line() {
    let json = |input| read(Json, "n: int8, at: {type: int8, path: $root.at}", "record: v", input);
    assert_fails(json("{\"v\": [\n{\"n\": 1},\n{\n\"n\": 300}],\n\"at\": 1}"), &["line 4: field `n`"]);
    assert_fails(json("{\"v\": [\n{\"n\": 1}]}"), &["line 2: field `at` is missing"]);
    assert_fails(json("{\"at\": 1, \"v\": [{\"n\": 1},\n]}"), &["line 2: malformed JSON"]);
    assert_fails(json("{\"at\": 1, \"v\": [{\"n\": 1}\n"), &["malformed JSON: it ends within"]);
}

#[test]
fn an_outer_value_that_could_be_either_of_two_is_refused() {
    let inputs = "n: int8, at: {type: int8, path: $root.at, optional: true}";
    for input in [r#"{"at": 1, "v": [{"n": 1}], "at": 2}"#, r#"{"v": [{"n": 1}], "at": 1, "at": 2}"#] {
        assert_fails(read(Json, inputs, "record: v", input), &["at` appears twice"]);
    }
    for input in ["<r><at>1</at><v n='1'/><at>2</at></r>", "<r at='1'><at>2</at><v n='1'/></r>"] {
        assert_fails(read(Xml, inputs, "record: v", input), &["at` appears twice"]);
    }
    for input in ["<r><at value='1'/><v n='1'/></r>", "<r><v n='1'/><at><x>1</x></at></r>"] {
        assert_fails(read(Xml, inputs, "record: v", input), &["`$root.at` is missing", "on its path"]);
    }
    let within = "n: int8, all: {type: int8, path: '$root.v[*].n'}";
    assert_fails(read(Json, within, "record: v", r#"{"v": [{"n": 1}]}"#), &["leads into the records"]);
}

#[test]
fn paths_reach_further_up_and_to_arrays_outside_the_records() {
    let inputs = "n: int8, order: {type: string, path: $parent.$parent.id}, unit: {type: string, path: $root.d.unit}, \
                  k: {type: string, path: '$root.p[*].k'}, v: {type: int8, path: '$root.p[*].v', optional: true}";
    let json = r#"{"d": {"o": [{"id": "O", "l": [{"id": "L", "m": [{"n": 1}]}]}], "unit": "mm"}, "p": [{"k": "a"}, {"k": "b", "v": 2}]}"#;
    assert_eq!(read(Json, inputs, "record: 'd.o[*].l[*].m'", json).unwrap(), "1,O,mm,a|b,|2");
    let xml = "<r><p k='a'/><d unit='mm'><o id='O'><l id='L'><m n='1'/></l></o></d><p k='b'><v>2</v></p></r>";
    assert_eq!(read(Xml, inputs, "record: m", xml).unwrap(), "1,O,mm,a|b,|2");
}

#[test]
fn a_record_that_is_the_whole_document_is_its_own_root() {
    let inputs = "n: int8, name: {type: string, path: $root.file.name}";
    assert_eq!(read(Json, inputs, "", r#"[{"n": 1, "file": {"name": "a"}}]"#).unwrap(), "1,a");
    assert_eq!(read(Xml, inputs, "", "<r n='1'><file name='a'/></r>").unwrap(), "1,a");
}

#[test]
fn a_record_can_be_a_plain_value_or_a_row() {
    let own = "v: {type: float64, path: .}";
    assert_eq!(read(Json, own, "record: v", r#"{"v": [1.5, "2"]}"#).unwrap(), "1.5 2");
    assert_eq!(read(Xml, own, "record: v", "<r><v>1.5</v><v> 2 </v></r>").unwrap(), "1.5 2");
    let row = "at: {type: int8, path: '[0]'}, v: {type: string, path: '[1]'}";
    assert_eq!(read(Json, row, "record: v", r#"{"v": [[1, "a"], [2, "b"]]}"#).unwrap(), "1,a 2,b");
    let whole = "n: int8, text: {type: string, path: .}";
    assert_eq!(read(Json, whole, "record: v", r#"{"v": [{"n":1}]}"#).unwrap(), r#"1,"{""n"":1}""#);
    assert_eq!(read(InputFormat::Csv, whole, "", "n;x\r\n1;a\r\n").unwrap(), "1,1;a");
}

#[test]
fn an_element_gives_both_its_text_and_its_attributes() {
    let inputs = "unit: {type: string, path: Torque.unit}, torque: float64";
    assert_eq!(read(Xml, inputs, "", "<r><Torque unit='Nm'>42.5</Torque></r>").unwrap(), "Nm,42.5");
}

#[test]
fn records_within_records_come_in_the_order_in_which_they_start() {
    let inputs = "name: string, parent: {type: string, path: $parent.name, optional: true}";
    let steps = "<r><Step><Step name='a1'><Step name='a2'/></Step><Step name='a3'/><name>a</name></Step><Step name='b'/></r>";
    assert_eq!(read(Xml, inputs, "record: Step", steps).unwrap(), "a, a1,a a2,a1 a3,a b,");
    assert_eq!(read(Xml, "name: string", "record: Step", steps).unwrap(), "a a1 a2 a3 b");
}

#[test]
fn a_router_splits_as_its_maps_do_and_selects_by_an_outer_field() {
    let maps =
        ["a", "b"].map(|name| try_map(&format!("{name}: int8"), "json: {}", "read: {record: v}").unwrap());
    let routing = || Routing {
        field: Some("$root.kind".into()),
        by_value: [("A".into(), vec![0]), ("B".into(), vec![1])].into(),
        ..Routing::default()
    };
    let schema = InputSchema::router(ReadSettings::default(), maps.to_vec(), routing()).unwrap();
    for (format, input) in
        [(Json, r#"{"v": [{"b": 1}], "kind": "B"}"#), (Xml, "<r><v b='1'/><kind>B</kind></r>")]
    {
        let mut payloads = Vec::new();
        let take = |_: &[u8], map: usize, event: &Event| {
            payload_of(&maps[map], event, 0).map(|text| payloads.push(text))
        };
        for_each_event(&schema, format, input.as_bytes(), None, 1, take).unwrap();
        assert_eq!(payloads, [r#"{"b":1}"#]);
    }
    let differing = vec![maps[0].clone(), map("b: int8", "json: {}")];
    let error = InputSchema::router(ReadSettings::default(), differing, routing()).unwrap_err();
    assert!(error.message().contains("differ in `read.record`"), "{error}");
}

#[test]
fn a_star_makes_a_record_of_each_member_or_element_whatever_its_name() {
    let inputs = "device: {type: string, path: $parent.$name}, tag: {type: string, path: $name}, \
                  v: {type: float64, path: ., optional: true}, at: {type: int8, path: $parent.at}";
    let json = r#"{"d": {"oven": {"temp": 1.5, "at": 7, "door": null}, "press": [{"at": 8, "force": [2, 3]}]}} {"d": {}}"#;
    let expected = "oven,temp,1.5,7 oven,door,,7 press,force,2,8 press,force,3,8";
    assert_eq!(read(Json, inputs, "record: d.*.*", json).unwrap(), expected);
    let xml = "<d><oven at='7'><temp>1.5</temp><door/></oven><press at='8'><force>2</force><force>3</force></press></d>";
    assert_eq!(read(Xml, inputs, "record: d.*.*", xml).unwrap(), expected);
    let named = "tag: {type: string, path: $name}, n: int8";
    assert_eq!(read(Json, named, "record: '*'", r#"{"a": {"n": 1}, "b": [{"n": 2}]}"#).unwrap(), "a,1 b,2");
    assert_eq!(read(Xml, named, "record: '*'", "<r><a n='1'/><b><n>2</n></b></r>").unwrap(), "a,1 b,2");
}
