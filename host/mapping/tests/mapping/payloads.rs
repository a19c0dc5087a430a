//! The payload formats, and other parsers reading back what they write.

use serde_json::{Value as Json, json};

use crate::*;

fn field(kind: &str, json: &str, options: &str, write: &str) -> Result<String, String> {
    let map = try_map(
        &format!("v: {kind}"),
        &format!("ascii: {{fields: [{{input: v, {options}}}], delimiter: ;}}"),
        &format!("write: {{{write}}}"),
    )?;
    render(&map, format!("{{\"v\": {json}}}")).map(|payloads| payloads.concat())
}

#[test]
fn numbers_times_and_widths_are_written_as_asked() {
    let time = r#""2027-07-01T22:05:09.120Z""#;
    for (kind, json, options, write, expected) in [
        ("float64", "12.5", "decimals: 3", "", "12.500"),
        ("float64", "1e21", "decimals: 0", "", "1000000000000000000000"),
        ("float64", "2.675", "decimals: 2, round: true", "", "2.68"),
        ("float64", "-99.996", "", "decimals: 2, round: true, decimal_mark: comma", "-100,00"),
        ("float64", "-0.004", "decimals: 2, round: true", "", "0.00"),
        ("decimal", "-0.5", "decimals: 2, decimal_mark: none, width: 6, pad: 0", "", "-00050"),
        ("int32", "7", "", "decimals: 2", "7"),
        ("int32", "7", "decimals: 1, width: 5", "", "  7.0"),
        ("{type: int32, optional: true}", "null", "width: 3, pad: 0", "", "   "),
        ("string", r#""ü""#, "width: 3", "", "ü "),
        ("string", r#""u\u0308""#, "width: 3, align: right, pad: _", "encoding: latin-1", "__ü"),
        ("bool", "false", "", "booleans: [J, N]", "N"),
        ("bytes", r#""/wA=""#, "bytes: hex", "", "FF00"),
        ("timestamp", time, "time_zone: '+02:00'", "", "2027-07-02T00:05:09.120+02:00"),
        ("timestamp", time, "time_format: '%d.%m.%Y %H:%M'", "time_zone: '-05:00'", "01.07.2027 17:05"),
        ("timestamp", time, "time_format: unix_ms", "", "1814479509120"),
    ] {
        assert_eq!(field(kind, json, options, write).as_deref(), Ok(expected), "{options} {write}");
    }
    assert_fails(field("float64", "1.005", "decimals: 2", ""), &["field `v` is \"1.005\"", "`round: true`"]);
    assert_fails(field("int32", "-1000", "width: 4", ""), &["takes 5 places, and its width is 4"]);
    assert_fails(
        field("string", r#""5 €""#, "", "encoding: ibm037"),
        &["field `v`", "'€', and IBM037 does not"],
    );
    assert_fails(field("int32", "1", "width: 4, pad: 0, align: left", ""), &["would change a number"]);
    assert_fails(field("timestamp", time, "time_format: yyyy-MM-dd", ""), &["such as %Y"]);
}

#[test]
fn what_cannot_be_quoted_cannot_break_a_record() {
    let event = |text: &str| json!({"s": text, "list": [text, "b"]}).to_string();
    let inputs = "s: string, list: {type: string, items: 2}";
    let fixed = map(
        inputs,
        "ascii: {fields: [{value: H}, {input: s, width: 3}, {input: list, width: 3}, {input: $sequence, width: 2, pad: 0}]}",
    );
    assert_eq!(render(&fixed, event("a,\"")).unwrap(), ["Ha,\"a,\"b  01"]);
    assert_fails(render(&fixed, event("a\n")), &["line break"]);
    assert_fails(
        render(&map(inputs, "ascii: {quote: never, delimiter: '~~', fields: s}"), event("a~")),
        &["has a delimiter"],
    );
    assert_fails(render(&map(inputs, "ascii: {}"), event("a|")), &["`array_delimiter`"]);
    assert_eq!(
        render(&map(inputs, "ascii: {quote: strings, array_delimiter: _, terminator: '\\r\\n'}"), event("a"))
            .unwrap(),
        ["\"a\",a_b\r\n"]
    );
    assert_fails(
        try_map(inputs, "ascii: {fields: [{input: s, width: 3}, list]}", ""),
        &["`list` needs a `width`"],
    );
}

#[test]
fn a_template_escapes_a_value_or_refuses_it() {
    let fill = |template: &str, text: &str| {
        let payloads = render(
            &map("s: string, n: float64", &format!("template: {template}")),
            json!({"s": text, "n": 1.5}).to_string(),
        );
        payloads.map(|payloads| payloads.concat())
    };
    let plain = r#"'{{$node}}/{{ $map }} in {{ $time | time_format: "%Y" }} part {{s}} weighs {{ n | decimals: 2 }} kg'"#;
    assert_eq!(fill(plain, "SN-1, \"big\"").unwrap(), "NODE/m in 2027 part SN-1, \"big\" weighs 1.50 kg");
    for (template, text) in [
        (plain, "a\nb"),
        ("'S={{ s }} N={{ n }}'", "x N=9"),
        ("'{{s}}~{{n}}'", "a~b"),
        (r#"'{"a":"{{s}}"}'"#, "\\"),
        ("'<a>{{s}}</a>'", "&"),
    ] {
        assert_fails(fill(template, text), &["field `s`", "`escape`"]);
    }
    for (escape, expected) in [
        ("json", r#"[a,\"<\n]"#),
        ("xml", "[a,&quot;&lt;&#10;]"),
        ("csv", "[\"a,\"\"<\n\"]"),
        ("url", "[a%2C%22%3C%0A]"),
    ] {
        assert_eq!(
            fill(&format!("{{text: '[{{{{ s }}}}]', escape: {escape}}}"), "a,\"<\n").unwrap(),
            expected
        );
    }
    assert_eq!(
        fill("{text: 'Hello, {{ s }}', escape: text}", "a, b {{ n }}").unwrap(),
        "Hello, a, b {{ n }}"
    );
    assert_fails(try_map("s: string", "template: '{{ t }}'", ""), &["`t` is not one of the map's inputs"]);
    assert_fails(try_map("s: string", "template: '{{ s | widht: 2 }}'", ""), &["widht"]);
}

#[test]
fn xml_repeats_for_arrays_and_leaves_out_what_is_missing() {
    let inputs =
        "x: {type: int8, array: true}, y: {type: int8, array: true}, note: {type: string, optional: true}";
    let document = r#"<?xml version="1.0"?><r note="{{ note }}"> <n>{{ note }}</n> <x>{{ x }}</x> <p towline-repeat=""><a>{{x}}</a><b v="{{y}}"/></p> </r>"#;
    let sample = map(inputs, &format!("xml: {{document: '{document}'}}"));
    let expected = r#"<?xml version="1.0" encoding="UTF-8"?><r><x>1</x><x>2</x><p><a>1</a><b v="3"/></p><p><a>2</a><b v="4"/></p></r>"#;
    assert_eq!(render(&sample, r#"{"x": [1, 2], "y": [3, 4]}"#).unwrap(), [expected]);
    assert_fails(render(&sample, r#"{"x": [1, 2], "y": [3]}"#), &["`y` must be an array as long as `x`"]);
    assert_fails(render(&sample, r#"{"x": [], "y": [], "note": "\u0001"}"#), &["XML cannot hold"]);
    assert_eq!(
        render(&map(inputs, "xml: {}"), r#"{"x": [1], "y": [], "note": ""}"#).unwrap(),
        ["<m><x>1</x><note></note></m>"]
    );
    for (document, cause) in [
        ("<a><b></a>", "malformed"),
        ("<a/><b/>", "one root"),
        ("<p:a/>", "prefix"),
        ("<a>{{ x }}</a>", "root element cannot repeat"),
        ("<{{ note }}/>", "XML"),
    ] {
        assert_fails(try_map(inputs, &format!("xml: {{document: '{document}'}}"), ""), &[cause]);
    }
}

const INPUTS: &str = "s: string, f: float64, t: string, i: int64, list: {type: string, array: true}";

fn random_events(mut check: impl FnMut(&Json, &mut fastrand::Rng)) {
    let mut rng = fastrand::Rng::with_seed(1);
    let alphabet: Vec<char> = "ab,;.-\"'\r\n\t\\ <>&]{}=%é😀\u{2028}".chars().collect();
    for _ in 0..1000 {
        let mut text =
            || (0..rng.usize(..6)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect::<String>();
        let s = text();
        let t = text();
        let list = [text(), text()];
        let f = Some(f64::from_bits(rng.u64(..))).filter(|float| float.is_finite()).unwrap_or(0.5);
        check(&json!({"s": s, "f": f, "t": t, "i": rng.i64(..), "list": list}), &mut rng);
    }
}

fn payload(map: &Arc<Map>, event: &Json) -> String {
    in_pieces(map, InputFormat::Json, event.to_string().as_bytes(), usize::MAX).unwrap().concat()
}

#[test]
fn serde_json_reads_back_json_pairs_and_a_json_template() {
    let flat = map(INPUTS, "json: {}");
    let pairs = map(INPUTS, "pairs: {values: {a b: '{{ s }}', n: '{{ i }}'}}");
    let nested = map(
        INPUTS,
        r#"json: {document: {a: [{b: '{{ list }}'}, 1, null], c: '"{{ s }}/{{ t }}', d: {e: '{{ f }}'}}}"#,
    );
    let template = map(INPUTS, r#"template: {text: '{"a":"{{ s }}","b":{{ i }}}', escape: json}"#);
    random_events(|event, _| {
        let read = |map| serde_json::from_str::<Json>(&payload(map, event)).unwrap();
        let joined = format!("\"{}/{}", event["s"].as_str().unwrap(), event["t"].as_str().unwrap());
        assert_eq!(read(&flat), *event);
        assert_eq!(
            read(&nested),
            json!({"a": [{"b": event["list"]}, 1, null], "c": joined, "d": {"e": event["f"]}})
        );
        assert_eq!(read(&pairs), json!({"a b": event["s"], "n": event["i"]}));
        assert_eq!(read(&template), json!({"a": event["s"], "b": event["i"]}));
    });
}

#[test]
fn the_csv_crate_reads_back_ascii_and_our_reader_reads_what_that_crate_writes() {
    let back = map("s: string, f: float64, t: string, i: int64", "json: {}");
    random_events(|event, rng| {
        let delimiter = b",;.-"[rng.usize(..4)];
        let quote = ["needed", "strings", "always"][rng.usize(..3)];
        let ascii = map(
            INPUTS,
            &format!("ascii: {{fields: [s, f, t, i], delimiter: '{}', quote: {quote}}}", delimiter as char),
        );
        let written = payload(&ascii, event);
        let mut reader =
            csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(written.as_bytes());
        let rows: Vec<(String, f64, String, i64)> = reader.deserialize().map(Result::unwrap).collect();
        assert_eq!(json!(rows), json!([[event["s"], event["f"], event["t"], event["i"]]]), "{written}");

        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
        writer.write_record(["s", "f", "t", "i"]).and_then(|()| writer.serialize(&rows[0])).unwrap();
        let read =
            in_pieces(&back, InputFormat::Csv, &writer.into_inner().unwrap(), usize::MAX).unwrap().concat();
        assert_eq!(read, payload(&back, event));
    });
}

#[test]
fn roxmltree_and_our_reader_read_back_xml() {
    let document = r#"<n:r xmlns:n="urn:n" s="{{ s }}"><t>{{ t }}</t><f>{{ f }}</f><i>{{ i }}</i><n:list>{{ list }}</n:list></n:r>"#;
    let xml = map(INPUTS, &format!("xml: {{document: '{document}'}}"));
    let back = map(INPUTS, "json: {}");
    random_events(|event, _| {
        let written = payload(&xml, event);
        let parsed = roxmltree::Document::parse(&written).unwrap();
        let root = parsed.root_element();
        let list = &event["list"];
        let texts: Vec<&str> = root.children().map(|child| child.text().unwrap_or_default()).collect();
        assert!(root.has_tag_name(("urn:n", "r")) && !written.contains('\n'));
        assert_eq!(
            json!([root.attribute("s"), texts[0], texts[1].parse::<f64>().unwrap(), texts[3..]]),
            json!([event["s"], event["t"], event["f"], list])
        );
        assert_eq!(
            in_pieces(&back, InputFormat::Xml, written.as_bytes(), usize::MAX).unwrap().concat(),
            payload(&back, event)
        );
    });
}

#[test]
fn slicing_reads_back_fixed_widths() {
    let fields =
        "[{input: s, width: 24}, {input: i, width: 21, pad: 0}, {input: t, width: 24, align: right}]";
    let fixed = map(INPUTS, &format!("ascii: {{fields: {fields}}}"));
    let mut written = 0;
    random_events(|event, _| {
        let texts = ["s", "t"].map(|name| event[name].as_str().unwrap());
        match in_pieces(&fixed, InputFormat::Json, event.to_string().as_bytes(), usize::MAX) {
            Err(_) => assert!(texts.concat().contains(['\r', '\n', '\t', '\u{2028}'])),
            Ok(records) => {
                let record = &records[0];
                assert_eq!(
                    (record.len(), record[..24].trim_end(), record[45..].trim_start()),
                    (69, texts[0].trim_end(), texts[1].trim_start())
                );
                assert_eq!(record[24..45].parse::<i64>().ok(), event["i"].as_i64());
                written += 1;
            }
        }
    });
    assert!(written > 300);
}

#[test]
fn no_kind_of_value_adds_a_field_to_a_template() {
    let inputs = "a: string, v: decimal, list: {type: string, array: true}";
    let write = |template: &str| {
        let map = try_map(inputs, &format!("template: {template}"), "write: {decimal_mark: comma}")?;
        render(&map, r#"{"a":"x y","v":1.5,"list":["p,q","r"]}"#)
    };
    assert_fails(write("'{{ a }},{{ v }}'"), &["`v`", "','"]);
    assert_fails(write("'{{ a }} {{ v }}'"), &["`a`", "' '"]);
    assert_eq!(write("'{{ a }} has {{ v }}'").unwrap(), ["x y has 1,5"]);
    assert_eq!(write("{text: '{{ v }},{{ list }}', escape: csv}").unwrap(), [r#""1,5","p,q|r""#]);
    assert_fails(write(r#"{text: '"{{ a }}"', escape: csv}"#), &["its own quotes"]);
}
