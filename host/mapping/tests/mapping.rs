//! Events in, payloads out.
#![allow(clippy::unwrap_used)]

use std::path::Path;

use serde_json::json;
use towline_mapping::*;
use towline_settings::Tree;

fn map(inputs: &str, payload: &str) -> Map {
    let [inputs, payload] = [inputs, payload]
        .map(|yaml| Tree::parse(Path::new("map.yaml"), format!("{{{yaml}}}").as_bytes()).unwrap());
    Map::compile(&inputs.read().unwrap(), Some(&payload.read().unwrap())).unwrap()
}

/// Maps `input` as it arrives in pieces of `piece` bytes.
fn in_pieces(map: &Map, input: &[u8], piece: usize) -> Result<Vec<String>, String> {
    let (mut events, mut event, mut payloads) = (JsonEvents::default(), Event::default(), Vec::new());
    let (mut pieces, mut buffer) = (input.chunks(piece), Vec::new());
    loop {
        match events.next(&buffer, pieces.len() == 0, map, &mut event).map_err(|error| error.to_string())? {
            Next::Event(input) => {
                payloads.push(str::from_utf8(map.render(&event, input, &mut Vec::new())).unwrap().into())
            }
            Next::NeedMore => {
                events.drop_read(&mut buffer);
                buffer.extend_from_slice(pieces.next().unwrap());
            }
            Next::End => return Ok(payloads),
        }
    }
}

/// Maps `input`, and checks that it makes no difference where it is split.
fn render(map: &Map, input: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let whole = in_pieces(map, input.as_ref(), usize::MAX);
    assert_eq!(in_pieces(map, input.as_ref(), 1), whole);
    whole
}

fn value(kind: &str, json: &str) -> Result<String, String> {
    render(&map(&format!("v: {kind}"), "ascii: {}"), format!("{{\"v\": {json}}}"))
        .map(|payloads| payloads.concat())
}

#[test]
fn values_come_out_exactly() {
    let cases = [
        ("int8", "-128", "-128"),
        ("int32", "12.0", "12"),
        ("int32", "1.2e3", "1200"),
        ("int64", "-9223372036854775808", "-9223372036854775808"),
        ("uint64", "18446744073709551615", "18446744073709551615"),
        ("float64", "12.50", "12.5"),
        ("float64", "12", "12"),
        ("float64", "0.30000000000000004", "0.30000000000000004"),
        ("float64", "1.5e-5", "0.000015"),
        ("float32", "0.1", "0.1"),
        ("float32", "0.10000000149011612", "0.1"),
        ("bool", "false", "false"),
        ("string", r#""Gr\u00fc\u00dfe \ud83d\ude00 你好""#, "Grüße 😀 你好"),
        ("string", r#""""#, r#""""#),
        ("timestamp", r#""2027-01-01T08:15:00.250Z""#, "2027-01-01T08:15:00.250Z"),
        ("timestamp", r#""2027-01-01T08:15:00Z""#, "2027-01-01T08:15:00Z"),
        ("timestamp", r#""2016-12-31t23:59:60,5z""#, "2016-12-31T23:59:59.5Z"),
        ("timestamp", r#""2027-01-01 00:15:00.123456789+01:00""#, "2026-12-31T23:15:00.123456789Z"),
    ];
    for (kind, json, expected) in cases {
        assert_eq!(value(kind, json).as_deref(), Ok(expected));
    }
}

#[test]
fn a_value_that_does_not_fit_is_an_error_that_names_its_field() {
    let cases = [
        ("int8", "128"),
        ("uint8", "-1"),
        ("int32", "1.5"),
        ("int32", "1e-400"),
        ("int32", r#""12""#),
        ("int64", "9223372036854775808"),
        ("int64", "1.0000000000000000001"),
        ("float64", "1e999"),
        ("float64", "9007199254740993"),
        ("float32", "16777217"),
        ("float32", "1e39"),
        ("bool", "1"),
        ("string", "null"),
        ("string", "[1]"),
        ("timestamp", r#""2027-01-01T08:15:00""#),
        ("timestamp", r#""2027-02-30T08:15:00Z""#),
        ("timestamp", "1800000000"),
    ];
    for (kind, json) in cases {
        let error = value(kind, json).unwrap_err();
        assert!(error.starts_with("line 1: field `v` must be") && error.ends_with(json), "{error}");
    }
}

#[test]
fn an_object_an_array_and_lines_all_read_alike() {
    let map = map("a: int32, b: string", "ascii: {fields: [b, a]}");
    let inputs = [
        "{\"a\":1,\"b\":\"x\"}\n{\"b\":\"y\",\"other\":{\"a\":[null,-1.5e3,true]},\"a\":2}",
        "\r\n{\"a\":1,\"b\":\"x\"}\r\n\r\n{\"\\u0061\":2,\"b\":\"y\"}\r\n",
        "[\n  {\n    \"a\": 1,\n    \"b\": \"x\"\n  },\n  {\"a\": 2, \"b\": \"y\"}\n]\n",
    ];
    for input in inputs {
        assert_eq!(render(&map, input).unwrap(), ["x,1", "y,2"]);
    }
    assert_eq!(render(&map, " [ ] ").unwrap(), [""; 0]);
}

#[test]
fn bad_input_is_blamed_on_its_own_line() {
    let map = map("a: int32", "ascii: {}");
    let deep = format!("{{\"a\":1,\"b\":{}{}}}", "[".repeat(300), "]".repeat(300));
    let cases: [(&[u8], &str); 10] = [
        (b"{\"b\":1}", "line 2: field `a` is missing"),
        (b"{\"a\":1,\"a\":2}", "line 2: field `a` appears twice"),
        (b"{\"a\":1", "line 2: malformed JSON"),
        (b"{\"a\":1,", "line 2: malformed JSON"),
        (b"{\"a\":1,\"b\":\"cut", "line 2: malformed JSON"),
        (b"{\"a\":NaN}", "line 2: malformed JSON"),
        (b"7", "line 2: an event must be a JSON object"),
        (b"[{\"a\":1},]", "line 2: malformed JSON: trailing comma"),
        (b"{\"a\":1,\"b\":\"gr\xf6\xdfe\"}", "line 2: this is not UTF-8"),
        (deep.as_bytes(), "line 2: arrays and objects nest deeper than the limit of 200"),
    ];
    for (line, expected) in cases {
        for after in [&b"\n"[..], b"\n{\"a\":3}\n"] {
            let error = render(&map, [b"{\"a\":1}\n", line, after].concat()).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }
    assert_eq!(render(&map, "[{\"a\":1}").unwrap_err(), "line 1: malformed JSON: the array is never closed");
}

#[test]
fn independent_parsers_read_back_what_was_written() {
    let mut rng = fastrand::Rng::with_seed(1);
    let inputs = "s: string, f: float64, t: string, i: int64";
    let alphabet: Vec<char> = "ab,;.-\"'\r\n\t\\ \0é😀".chars().collect();
    for _ in 0..1000 {
        let mut text =
            || (0..rng.usize(..6)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect::<String>();
        let (s, t, i) = (text(), text(), rng.i64(..));
        let f = Some(f64::from_bits(rng.u64(..))).filter(|float| float.is_finite()).unwrap_or(0.5);
        let event = json!({"s": s, "f": f, "t": t, "i": i});

        let payload = render(&map(inputs, "json: {}"), event.to_string()).unwrap().concat();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&payload).unwrap(), event);

        let delimiter = b",;.-"[rng.usize(..4)];
        let ascii = map(inputs, &format!("ascii: {{delimiter: '{}'}}", delimiter as char));
        let payload = render(&ascii, event.to_string()).unwrap().concat();
        let mut reader =
            csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(payload.as_bytes());
        let rows: Vec<(String, f64, String, i64)> = reader.deserialize().map(Result::unwrap).collect();
        assert_eq!(rows, [(s, f, t, i)], "{payload}");
    }
}
