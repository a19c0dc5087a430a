//! A map's `when`: what is refused before any event, and the limit on one event's work.

use serde_json::{Value as Json, json};

use crate::*;

const INPUTS: &str = "text: string, other: string, n: int64, list: {type: string, array: true}";

fn compile(when: &str) -> Result<Arc<Map>, String> {
    try_map(INPUTS, "json: {}", &format!("when: \"{when}\""))
}

fn holds(when: &str, event: &Json) -> Result<bool, String> {
    let map = compile(when).unwrap_or_else(|error| panic!("{when}: {error}"));
    let schema = InputSchema::of(map.clone()).unwrap();
    let mut reader = Reader::of_json(&schema, event.to_string().into_bytes(), None);
    let mut events = reader.events();
    events.next_routed().unwrap().unwrap();
    map.evaluate(events.values(0), None).map_err(|fault| fault.to_string())
}

#[test]
fn a_condition_that_cannot_work_is_refused() {
    for (when, cause) in [
        ("text | shout == 'A'", "unknown filter"),
        ("n > 1 or (text | lower | shout)", "`shout`"),
        ("list | map('shout') | first", "unknown filter"),
        ("n is prime", "unknown test"),
        ("list | select('prime') | first", "unknown test"),
        ("len(text) > 1", "no function `len`"),
        ("range(n) | length", "no function `range`"),
        ("text.startswith('A')", "no method `startswith`"),
        ("text.length > 1", "has no `.length`"),
        ("n[0]", "a number has no items"),
        ("text | replace('a')", "missing argument"),
        ("text | upper(1)", "too many arguments"),
        ("n | length", "cannot work here"),
        ("text | round > 1", "cannot work here"),
        ("text - 1 > 0", "calculates with a text"),
        ("n in ['1', '2']", "compares a number with a text"),
        ("1 in list", "compares a number with a text"),
        ("true if text > 1 else false", "compares a text with a number"),
        ("at('tomorrow') > 1", "`at` takes a time"),
        ("([text] * n) | join", "cannot be multiplied"),
    ] {
        assert_fails(compile(when), &[cause]);
    }
}

#[test]
fn filters_and_tests_work_as_the_engine_documents() {
    let event = json!({"text": " a,b ", "other": "%s", "n": 3, "list": ["x", "Y", "x"]});
    for when in [
        "text | trim | split(',') == ['a', 'b']",
        "text | trim(' a') | lines | length == 1",
        "list | max == 'Y' and list | min(case_sensitive=true) == 'Y'",
        "list | sort(reverse=true) | first == 'Y'",
        "list | batch(2, 'z') | last == ['x', 'z'] and list | slice(n) | length == 3",
        "list | map('length') | sum == n and [1, 2] | sum(start=1) == 4",
        "list | select('eq', 'x') | join('-') == 'x-x'",
        "other | format(n) == '3' and n is divisibleby(3) and n in [1, 3] and 'x' in list",
        "text | replace('a', 'c') is startingwith(' c') and text[1] == 'a' and '-' * n == '---'",
        "text | int(default=0) + n == 3 and (list | length) * 2 == 6",
    ] {
        assert_eq!(holds(when, &event), Ok(true), "{when}");
    }
}

#[test]
fn no_event_makes_a_condition_take_unbounded_memory_or_time() {
    let long = "a\n".repeat(1_500_000);
    let mut list = vec!["a"; 100_000];
    list[0] = &long;
    let event = json!({"text": long, "other": long, "n": 2_000_000_000_u64, "list": list});
    for when in [
        "text | replace('a', other)",
        "text * 30",
        "list | join(other)",
        "text | indent(n)",
        "('%' ~ n // 20 ~ 's') | format(1)",
        "list | slice(n)",
        "list | batch(n, 0)",
        "[1] | batch(100000, text) | string",
        "text | split('')",
        "(text ~ other) | lines",
        "text | trim(other)",
        "list | max",
        "list | sort",
        "list | sum(start='')",
        "list | map('replace', 'a', other) | first",
        "list | select('in', other) | first",
    ] {
        assert_fails(holds(when, &event), &["`when` failed", "over 64MB, or too long"]);
    }
    assert_eq!(holds("'b' not in text | upper and list | length > 1", &event), Ok(true));
}

#[test]
fn a_condition_is_exact_and_keeps_the_engines_meaning_for_arrays_and_spelling() {
    let inputs = "d: decimal, f: float64, ok: bool, t: timestamp, xs: {type: int32, array: true}, \
                  no: {type: string, optional: true}, lines: {type: list, fields: {a: int32, b: int32}}";
    let event = r#"{"d": 0.10, "f": 0.2, "ok": true, "t": "2027-01-01T08:00:00.5Z", "xs": [1, 2],
                    "lines": [{"a": 1, "b": 5}]}"#;
    let compile = |when: &str| try_map(inputs, "template: x", &format!("when: \"{when}\""));
    for when in [
        "d + f == 0.3 and (d * 3) is divisibleby(0.1) and 0 < d < f",
        "xs + xs == [1, 2, 1, 2] and (xs * 2) | sum == 6 and (lines.a + lines.b) | max == 6",
        "(lines.b > lines.a) | min and lines",
        "ok ~ f * 5 ~ d == 'True1.00.1' and xs | string == '[1, 2]' and [f * 5] | join == '1.0'",
        "t % 60 == 0.5 and t + 1 > t and t - 0 > 1700000000 and t | int == 1798790400",
        "no[:1] != 'A' and no is not none and no is not odd and no | default(none) is none",
        "(d if not ok) != 1 and (d if not ok) is undefined and (d if not ok) | default(2) == 2",
        "(ok and 5 or 9) == 5 and {1: 'a'}[xs[0]] == 'a' and '%d-%d' | format(*xs) == '1-2'",
    ] {
        assert_eq!(computing::run(&compile(when).unwrap(), event), Ok(vec!["x".into()]), "{when}");
    }
    assert_fails(computing::run(&compile("no | upper == 'A'").unwrap(), event), &["`no` is absent"]);
    assert_fails(compile("ok and lines.a > 0"), &["for each item"]);
}
