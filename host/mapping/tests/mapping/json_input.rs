//! The forms that JSON input takes.

use crate::*;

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
        (b"{\"a\":none}", "line 2: malformed JSON"),
        (b"7", "line 2: an event must be a JSON object"),
        (b"[{\"a\":1},]", "line 2: malformed JSON: trailing comma"),
        (b"{\"a\":1,\"b\":\"gr\xf6\xdfe\"}", "line 2: this is not UTF-8"),
        (deep.as_bytes(), "line 2: it nests deeper than the limit of 200"),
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
fn a_path_reaches_into_objects_and_arrays_and_keeps_gathered_items_in_step() {
    let inputs = "a: {type: int8, path: 'x.y[1]'}, b: {type: string, path: 'p[*].n'}, c: {type: int8, path: p.*.v, optional: true}, \
                  d: {type: bool, path: x.z, default: true}";
    let map = map(inputs, "json: {}");
    let nested = r#"{"p": [{"v": 1, "n": "i"}, {"n": "j", "other": []}], "x": {"y": [5, 6, {}], "z": null}}"#;
    assert_eq!(render(&map, nested).unwrap(), [r#"{"a":6,"b":["i","j"],"c":[1,null],"d":true}"#]);
    assert_eq!(
        render(&map, r#"{"x.y[1]": 1, "p": [], "x": 7}"#).unwrap(),
        [r#"{"a":1,"b":[],"c":[],"d":true}"#]
    );
    assert_fails(
        render(&map, "{\"x\": {\"y\": [1, 2]}, \"p\": [{\"n\": \"i\"},\n{\"v\": 1}]}"),
        &["line 2: field `b` is missing"],
    );
    assert_fails(render(&map, r#"{"x": {"y": [1]}, "p": []}"#), &["field `a` is missing"]);
    assert_fails(try_map("a: {type: int8, path: 'x[0]'}, x: int8", "json: {}", ""), &["another input"]);
}

#[test]
fn nuls_after_an_event_are_padding() {
    let map = map("a: int32", "ascii: {}");
    assert_eq!(render(&map, "{\"a\":1}\0\0{\"a\":2}\n\0").unwrap(), ["1", "2"]);
    assert_fails(render(&map, "\0\0"), &["must be a JSON object"]);
}

#[test]
fn a_key_with_a_point_can_be_named_in_quotes() {
    let map =
        map(r#"f: {type: int8, path: 'values["L1.Force"]'}, g: {type: int8, path: '["a[0]"]'}"#, "ascii: {}");
    assert_eq!(
        render(&map, r#"{"values": {"L1": {"Force": 9}, "L1.Force": 5}, "a[0]": 6}"#).unwrap(),
        ["5,6"]
    );
}
