//! Inputs that take a part of a text with `match`, or that join several texts.

use towline_mapping::InputFormat::{Csv, Delimited, Json, Raw, Xml};

use crate::*;

const CODE: &str = r"code: string, line: {type: int8, path: code, match: '^L(\d+)'}, shift: {type: string, path: code, match: '[A-C]$', default: none}";

#[test]
fn several_inputs_take_parts_of_one_text_in_every_format() {
    for (format, input) in [
        (Json, r#"{"code": "L07-A"} {"code": "L8"}"#),
        (Csv, "Code\nL07-A\nL8\n"),
        (Delimited, "L07-A\nL8\n"),
        (Xml, "<r><p code='L07-A'/><p code='L8'/></r>"),
    ] {
        assert_eq!(read(format, CODE, "", input).unwrap(), "L07-A,7,A L8,8,none", "{format:?}");
    }
    assert_fails(
        read(Json, CODE, "", r#"{"code": "X1"}"#),
        &["field `line` is \"X1\", which does not match"],
    );
    assert_fails(read(Json, CODE, "", r#"{"code": "L300"}"#), &["field `line` must be a whole number"]);
}

#[test]
fn a_line_of_free_text_is_read_by_patterns() {
    let inputs = r"kg: {type: decimal, path: ., match: '([-+0-9.]+) ?kg'}, state: {type: string, path: ., match: '^\w+'}";
    assert_eq!(read(Raw, inputs, "format: raw", "ST,GS,+0012.50kg").unwrap(), "12.50,ST");
    assert_eq!(read(Delimited, inputs, "", "ST,GS,+0012.50kg\r\nUS,NT,-1 kg\r\n").unwrap(), "12.50,ST -1,US");
}

#[test]
fn each_item_of_an_array_is_matched() {
    let inputs = r"n: {type: int8, path: 'tags[*].name', match: '\d+', optional: true}";
    assert_eq!(read(Json, inputs, "", r#"{"tags": [{"name": "T1"}, {}, {"name": "T3"}]}"#).unwrap(), "1||3");
}

#[test]
fn a_date_and_a_time_are_joined_and_neither_passes_for_both() {
    let inputs = "n: int8, at: {type: timestamp, path: [Date, Time], optional: true}";
    let table = |rows: &str| read(Csv, inputs, "time_zone: UTC", &format!("n;Time;Date\n{rows}"));
    assert_eq!(table("1;14:05;25.03.2027\n2;;\n").unwrap(), "1,2027-03-25T14:05:00Z 2,");
    assert_fails(table("1;;25.03.2027\n"), &["line 2: field `at`", "lacks a part of `Date` and `Time`"]);
    let row = read(Delimited, inputs, "time_zone: UTC", "1,2027-03-25,14:05\n");
    assert_eq!(row.unwrap(), "1,2027-03-25T14:05:00Z");
}

#[test]
fn the_text_that_a_secret_is_taken_from_is_masked() {
    let inputs = "who: {type: string, path: badge, match: '^.'}, all: {type: string, path: .}, n: int8, \
                  pin: {type: string, path: badge, match: '[0-9]+', secret: true}";
    let schema = InputSchema::of(map(inputs, "json: {}")).unwrap();
    let masked = schema.masked(br#"{"badge":"a1234","n":1,".":"a1234"}"#);
    assert_eq!(String::from_utf8(masked).unwrap(), r#"{"badge":"***","n":1,".":"***"}"#);
}

#[test]
fn a_placeholder_with_an_expression_points_to_compute() {
    for placeholder in ["n * 2", "n - 1", "round(n)", "n | round", "n | round(2)", "text | upper", "text[:2]"]
    {
        let compiled = try_map("n: int8, text: string", &format!("template: '{{{{ {placeholder} }}}}'"), "");
        assert_fails(compiled, &["is an expression"]);
    }
}
