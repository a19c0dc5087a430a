//! A list of objects, from each format and into each payload.

use towline_mapping::InputFormat::{Csv, Json, Xml};

use crate::*;

const ORDER: &str = "id: string, lines: {type: list, path: line, fields: \
                     {sku: string, qty: {type: int32, default: 1}, note: {type: string, path: extra.note, optional: true}}}";
const EVENT: &str = r#"{"id": "O", "line": [{"sku": "a", "qty": 2}, {"extra": {"note": "<"}, "sku": "b"}]}"#;
const NO_LINES: &str = r#"{"id": "O", "line": []}"#;

fn payload(format: &str, event: &str) -> String {
    render(&map(ORDER, format), event).unwrap().concat()
}

#[test]
fn a_list_reads_alike_from_every_format() {
    let expected = r#"{"id":"O","lines":[{"sku":"a","qty":2,"note":null},{"sku":"b","qty":1,"note":"<"}]}"#;
    for (format, input) in [
        (Json, EVENT),
        (Xml, "<o id='O'><Line sku='a'><Qty>2</Qty></Line><Line><extra note='&lt;'/><sku>b</sku></Line></o>"),
        (Csv, "id,lines.sku,lines.qty,lines.note\nO,a|b,2|,|<\n"),
    ] {
        assert_eq!(in_pieces(&map(ORDER, "json: {}"), format, input.as_bytes(), 1).unwrap(), [expected]);
    }
}

#[test]
fn an_object_that_does_not_fit_names_its_field() {
    let read = |event| render(&map(ORDER, "json: {}"), event);
    assert_fails(read(r#"{"id": "O"}"#), &["field `lines` is missing"]);
    assert_fails(
        read(r#"{"id": "O", "line": [{"sku": "a"}, {"qty": 1}]}"#),
        &["field `lines.sku` is missing"],
    );
    assert_fails(read(r#"{"id": "O", "line": [{"sku": "a", "qty": 1.5}]}"#), &["field `lines.qty` must be"]);
    assert_fails(read(r#"{"id": "O", "line": {"sku": "a"}}"#), &["an object where"]);
    let optional = map("n: int8, l: {type: list, optional: true, fields: {a: int8}}", "json: {}");
    assert_eq!(render(&optional, r#"{"n": 1}"#).unwrap(), [r#"{"n":1,"l":null}"#]);
}

#[test]
fn a_json_item_that_names_a_lists_field_is_repeated() {
    let document = "json: {document: {items: [first, {ref: '{{ id }}/{{ lines.sku }}', n: ['{{ lines.qty }}']}], \
                    skus: ['{{ lines.sku }}']}}";
    let expected = r#"{"items":["first",{"ref":"O/a","n":[2]},{"ref":"O/b","n":[1]}],"skus":["a","b"]}"#;
    assert_eq!(payload(document, EVENT), expected);
    assert_eq!(payload(document, NO_LINES), r#"{"items":["first"],"skus":[]}"#);
}

#[test]
fn an_xml_element_is_repeated_for_each_object() {
    let lines =
        "<lines><sku>a</sku><qty>2</qty></lines><lines><sku>b</sku><qty>1</qty><note>&lt;</note></lines>";
    assert_eq!(payload("xml: {}", EVENT), format!("<m><id>O</id>{lines}</m>"));
    let document = r#"xml: {document: '<o><l sku="{{ lines.sku }}"><n>{{ lines.qty }}</n></l></o>'}"#;
    assert_eq!(payload(document, EVENT), r#"<o><l sku="a"><n>2</n></l><l sku="b"><n>1</n></l></o>"#);
    assert_eq!(payload(document, NO_LINES), "<o></o>");
}

#[test]
fn a_payload_that_cannot_keep_a_lists_objects_is_refused() {
    for (payload, cause) in [
        ("ascii: {}", "`lines` is a list of objects"),
        ("template: '{{ lines }}'", "`lines` is a list of objects"),
        ("pairs: {}", "`lines` is an array"),
        (
            "xml: {document: '<o><l><s>{{ lines.sku }}</s><n>{{ lines.qty }}</n></l></o>'}",
            "each repeat by themselves",
        ),
        ("json: {document: [{a: '{{ lines.sku }}', all: '{{ lines }}'}]}", "is repeated for `lines`"),
    ] {
        assert_fails(try_map(ORDER, payload, ""), &[cause]);
    }
    assert_eq!(payload("ascii: {fields: [id, lines.sku]}", EVENT), "O,a|b");
}

#[test]
fn an_xml_list_is_empty_only_where_the_element_around_it_is() {
    let map = map(
        "id: string, lines: {type: list, path: Lines.Line, fields: {n: {type: int8, match: '[0-9]'}}}",
        "json: {}",
    );
    let read = |inner: &str| in_pieces(&map, Xml, format!("<o id='O'>{inner}</o>").as_bytes(), 1);
    assert_eq!(read("<Lines> </Lines>").unwrap(), [r#"{"id":"O","lines":[]}"#]);
    for inner in ["", "<Lines><Item n='1'/></Lines>", "<Line n='1'/>"] {
        assert_fails(read(inner), &["field `lines` is missing"]);
    }
}
