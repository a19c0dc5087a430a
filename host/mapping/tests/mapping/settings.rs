//! A setting that cannot work, or that would be ignored, is an error.

use crate::*;

const INPUTS: &str = "text: string, n: float64, ok: bool";

#[test]
fn an_input_that_no_value_could_be_read_into_is_refused() {
    for (input, cause) in [
        ("{type: decimal, digits: 1, decimals: 2}", "so few digits"),
        ("{type: string, path: ..}", "names no field"),
        ("{type: string, path: $root}", "names no field"),
        ("{type: string, match: '(a'}", "no regular expression: unclosed group"),
        ("{type: string, match: '(a)(b)'}", "more than one group"),
        ("list", "needs `fields`"),
        ("{type: list, fields: {a: {type: int8, array: true}}}", "holds one value"),
        ("{type: list, fields: {a: {type: int8, default: x}}}", "`v.a` must be"),
        ("{type: timestamp, format: '%H:%M'}", "no time can be read"),
        ("{type: timestamp, format: '%Z %F %T'}", "no time can be read"),
    ] {
        assert_fails(try_map(&format!("v: {input}"), "json: {}", ""), &[cause]);
    }
    for format in ["%d%m%Y %H%M", "%-d.%-m.%y", "%s", "%FT%T%.f%:z", "%b %e %Y %I:%M %p", "%Y%j%H%M%S%3f"] {
        try_map(&format!("v: {{type: timestamp, format: '{format}'}}"), "json: {}", "").unwrap();
    }
    assert_fails(try_map("v: {type: timestamp, secret: true}", "json: {}", "event_time: v"), &["a secret"]);
}

#[test]
fn read_settings_must_suit_the_format_and_the_inputs() {
    for (read, cause) in [
        ("format: csv, record: values", "only on `json`"),
        ("format: json, skip: a", "only on `csv`"),
        ("skip: ['^#', '#*']", "would skip every line"),
        ("format: csv, columns: [text, n, ok]", "only on `delimited`"),
        ("format: xml, delimiter: ;", "only on `csv` and `delimited`"),
        ("format: delimited, header_line: 2", "only on `csv`"),
        ("delimiter: '\"'", "no quote"),
        ("record: Report/Part", "a path with points"),
        ("columns: [text, m, ok]", "`n` has no column"),
        ("columns: [text, n, n, ok]", "listed twice"),
        ("format: raw", "and not `n`"),
    ] {
        assert_fails(try_map(INPUTS, "json: {}", &format!("read: {{{read}}}")), &[cause]);
    }
    let misspelt = try_map("a: {type: int8, optional: true}", "json: {}", "read: {columns: [A]}");
    assert_fails(misspelt, &["`a` has no column"]);
}

#[test]
fn a_payload_setting_must_suit_its_field() {
    for (payload, cause) in [
        ("template: '{{ text | decimals: 2 }}'", "`decimals` has no effect"),
        ("template: '{{ n | time_format: \"%F\" }}'", "`time_format` has no effect"),
        ("template: '{{ n | booleans: [Y, N] }}'", "`booleans` has no effect"),
        ("template: '{{ n | round: true }}'", "needs `decimals`"),
        ("template: '{{ n | decimal_mark: none }}'", "needs `decimals`"),
        ("template: '{{ n | input: text }}'", "before the `|`"),
        ("template: '{{ $id | width: 8 }}'", "takes 32 places"),
        ("template: '{{ ok | width: 1 }}'", "its width is 1"),
        ("template: {text: '{{ n }}', array_delimiter: _}", "no placeholder is an array"),
        ("ascii: {array_delimiter: _}", "no field is an array"),
        ("ascii: {fields: [{value: ABC, width: 2}]}", "takes 3 places"),
        ("ascii: {fields: [{value: '{{ n }}'}]}", "takes no placeholder"),
        ("ascii: {fields: [{input: n, width: 8}], quote: always}", "never quoted"),
        ("json: {document: {'{{ text }}': 1}}", "takes no placeholder"),
        ("pairs: {values: {'{{ text }}': a}}", "takes no placeholder"),
    ] {
        assert_fails(try_map(INPUTS, payload, ""), &[cause]);
    }
    assert_fails(try_map(INPUTS, "template: '{{ n }} €'", "write: {encoding: ibm037}"), &["'€'"]);
}

#[test]
fn a_statement_in_a_payload_is_refused_and_not_sent_as_text() {
    for payload in [
        "template: '{% if ok %}good{% endif %}'",
        "template: '{# a note #}{{ n }}'",
        "json: {document: {a: '{%- if ok %}1{% endif %}'}}",
        "xml: {document: '<a>{% if ok %}<b/>{% endif %}</a>'}",
        "pairs: {values: {a: '{% for each in text %}'}}",
        "ascii: {fields: [{value: '{% if ok %}'}]}",
    ] {
        assert_fails(try_map(INPUTS, payload, ""), &["{% … %}"]);
    }
}

#[test]
fn a_setting_for_a_type_that_the_map_lacks_is_refused() {
    let check = |payload, more| {
        try_map(INPUTS, payload, more)
            .unwrap()
            .check_settings_used()
            .map_err(|error| error.message().to_owned())
    };
    assert_fails(check("json: {}", "read: {time_zone: UTC}"), &["no input is a timestamp"]);
    assert_fails(check("json: {}", "write: {time_format: '%F'}"), &["`time_format` has no effect"]);
    assert_eq!(check("template: '{{ $time }}'", "write: {time_format: '%F'}"), Ok(()));
}
