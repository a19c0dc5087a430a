//! A map's `compute`: the values that expressions give, their types, and what is refused.

use crate::*;

const INPUTS: &str = "n: int64, zero: int32, big: uint64, d: decimal, long: decimal, f: float64, g: float32, \
    vast: float64, s: string, ok: bool, t: timestamp, u: timestamp, raw: {type: bytes, format: hex}, \
    no: {type: int32, optional: true}, xs: {type: decimal, array: true}, none_yet: {type: int32, array: true}, \
    lines: {type: list, fields: {sku: string, qty: int32, price: decimal, off: {type: decimal, optional: true}}}";

const EVENT: &str = r#"{"n": 7, "zero": 0, "big": 18446744073709551615, "d": 98.60,
    "long": 0.1000000000000000055511151231257827021181583404541015625, "f": 0.1, "g": 0.2, "vast": 1.5e300,
    "s": " Ab-ü-9 ", "ok": true, "t": "2027-01-03T23:30:05.250Z", "u": "2027-01-03T23:29:59.999999999Z",
    "raw": "01FF41", "xs": [0.1, 0.2, 0.4], "none_yet": [],
    "lines": [{"sku": "a", "qty": 2, "price": 1.10, "off": 0.5}, {"sku": "b", "qty": 0, "price": 0.07}]}"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default, rename = "lookups")]
    _lookups: Option<serde::de::IgnoredAny>,
    inputs: InputsSettings,
    #[serde(default)]
    compute: ComputeSettings,
    previous: Option<PreviousSettings>,
    when: Option<String>,
    event_time: Option<String>,
    #[serde(default)]
    read: ReadSettings,
    #[serde(default)]
    write: WriteSettings,
    payload: Format,
}

/// Compiles a map whose keys stand beside `lookups` in a file at `path`.
pub fn compile_at(path: &Path, yaml: &str) -> Result<Arc<Map>, String> {
    let tree = Tree::parse(path, yaml.as_bytes()).unwrap();
    let Settings { inputs, compute, previous, when, event_time, read, write, payload, .. } =
        tree.read().unwrap();
    let spec = MapSpec {
        inputs,
        read,
        write,
        compute,
        previous,
        lookups: Lookups::of(&tree),
        when: when.as_deref(),
        event_time: event_time.as_deref(),
        payload: Some(payload),
        ..MapSpec::default()
    };
    Map::compile(spec).map(Arc::new).map_err(|error| error.to_string())
}

pub fn compile(yaml: &str) -> Result<Arc<Map>, String> {
    compile_at(Path::new("map.yaml"), yaml)
}

/// The payload of each event that passes. Each event is the previous one of the next.
pub fn run(map: &Arc<Map>, json: &str) -> Result<Vec<String>, String> {
    let schema = InputSchema::of(map.clone()).unwrap();
    let mut reader = Reader::of_json(&schema, json.as_bytes().to_vec(), None);
    let mut events = reader.events();
    let mut previous = None;
    let mut payloads = Vec::new();
    while events.next_routed().unwrap().is_some() {
        let event = events.values(0);
        map.compute_keys(event).map_err(|fault| fault.to_string())?;
        if map.evaluate(event, previous.as_ref()).map_err(|fault| fault.to_string())? {
            payloads.push(payload_of(map, event, 0)?);
        }
        previous = Some(std::mem::take(event));
    }
    Ok(payloads)
}

/// The JSON of a computed value.
pub fn value_in(map: Result<Arc<Map>, String>, event: &str) -> Result<String, String> {
    let payload = run(&map?, event)?.remove(0);
    Ok(payload["{\"x\":".len()..payload.len() - 1].into())
}

fn with(expression: &str) -> Result<Arc<Map>, String> {
    compile(&format!(
        "{{inputs: {{{INPUTS}}}, compute: {{x: \"{expression}\"}}, payload: {{json: {{fields: [x]}}}}}}"
    ))
}

#[track_caller]
fn assert_values(cases: &[(&str, &str)]) {
    let wrong: Vec<_> = cases
        .iter()
        .map(|(expression, expected)| (expression, expected, value_in(with(expression), EVENT)))
        .filter(|(_, expected, found)| found.as_deref() != Ok(**expected))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn arithmetic_is_exact() {
    assert_values(&[
        ("0.1 + 0.2 == 0.3", "true"),
        ("f + g", "0.3"),
        ("f * 3 == 0.3 and g == 0.2", "true"),
        ("d * 2", "197.20"),
        ("(d - 32) * 5 / 9", "37"),
        ("100 / n", "14.2857142857143"),
        ("-2 / 3", "-0.666666666666667"),
        ("n / 3 * 3 == n and (n / 3 * 3) | floor == n", "true"),
        ("n / 3 * 2", "4.66666666666667"),
        ("n / 1024", "0.0068359375"),
        ("n / 0.001", "7000"),
        ("big / 2", "9223372036854775807.5"),
        ("big / n", "2635249153387078802"),
        ("big * 0.1234567890123456789", "2277375791072698140.1021602911017664235"),
        ("n / (big * 1000.0)", "0.000000000000000000000379470760369927"),
        ("[-n // 2, -n % 2, n % -2, d % 0.25, d // 0.25]", "[-4,1,-1,0.10,394]"),
        ("[2 ** 10, 2 ** -2, 1.5 ** 2, 2 ** n]", "[1024,0.25,2.25,128]"),
        ("4 ** 0.5", "2.0"),
        ("(1.05 ** 30) | round(6)", "4.321942"),
        ("vast * 2 + 1", "3e+300"),
        ("vast > big and vast * vast > vast and -vast < f and 1e-300 < f", "true"),
        ("long", "0.1000000000000000055511151231257827021181583404541015625"),
        ("long > 0.1 and long < 0.11 and long == long and long > -n", "true"),
        ("long | float", "0.1"),
        ("big - 1", "18446744073709551614"),
        ("ok + ok", "2"),
    ]);
}

#[test]
fn random_arithmetic_agrees_with_whole_numbers() {
    let map = compile(
        "{inputs: {a: decimal, b: decimal, c: float64}, payload: {ascii: {fields: [sum, product, quotient, less, mixed]}}, \
          compute: {sum: a + b, product: a * b, quotient: (a / b) | round(3), less: a / 7 < b / 7, mixed: (a + c) | decimal | round(3)}}",
    );
    let map = map.unwrap();
    let written = |units: i128, places: usize| {
        let digits = format!("{:0width$}", units.abs(), width = places + 1);
        let (whole, decimals) = digits.split_at(digits.len() - places);
        format!("{}{whole}.{decimals}", if units < 0 { "-" } else { "" })
    };
    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..3000 {
        let mut units = || {
            let limit = 10_i128.pow(random.u32(1..15));
            random.i128(1..limit) * [1, -1][random.usize(..2)]
        };
        let (a, b) = (units(), units());
        let quotient = (2000 * a.abs() + b.abs()) / (2 * b.abs()) * (a * b).signum();
        let event = format!(r#"{{"a": {0}, "b": {1}, "c": {1}}}"#, written(a, 3), written(b, 3));
        let sum = written(a + b, 3);
        let expected = format!("{sum},{},{},{},{sum}", written(a * b, 6), written(quotient, 3), a < b);
        assert_eq!(run(&map, &event).unwrap(), [expected], "{event}");
    }
}

#[test]
fn numbers_are_rounded_scaled_and_taken_apart() {
    assert_values(&[
        (
            "[2.5 | round, -2.5 | round, 2.4 | round, -2.5 | floor, 2.1 | ceil, -2.9 | int]",
            "[3,-3,2,-3,3,-2]",
        ),
        ("[1.005 | round(2), 2.5 | round(2), d | floor(-1), d | round(method='ceil')]", "[1.01,2.50,90,99]"),
        ("(f * 26.75) | round(2)", "2.68"),
        ("[(-d) | abs, min(n, d, 9), max(n, d), d | clamp(0, 50), n | clamp(8, 9)]", "[98.60,7,98.60,50,8]"),
        ("[12 | scale(4, 20, 0, 250), n | scale(4, 20, 100, -100)]", "[125,62.5]"),
        ("[sqrt(n + 9), log10(1000), ln(1), exp(0)]", "[4.0,3.0,0.0,1.0]"),
        ("[n | bit(2), n | bit(3), -1 | bit(63)]", "[true,false,true]"),
        (
            "[0xABCD | bits(4, 11), big | bits(63, 0), 65535 | signed(16), n | signed(8)]",
            "[188,18446744073709551615,-1,7]",
        ),
        ("[255 | hex, n | hex(4), raw | hex, raw[1:] | hex]", r#"["FF","0007","01FF41","FF41"]"#),
        (
            "['ff' | unhex, '0x1E5' | int(base=16), ' 12.7' | int, 'x' | int(default=n), raw[1]]",
            "[255,485,12,7,255]",
        ),
        ("['1.50' | decimal, f | decimal, n | decimal]", "[1.50,0.1,7]"),
    ]);
}

#[test]
fn text_is_sliced_padded_and_joined() {
    assert_values(&[
        (
            "[s | trim | upper, s | lower, s[1:3], s[-4:-1], s[4], s[::-1], s[20:]]",
            r#"["AB-Ü-9"," ab-ü-9 ","Ab","ü-9","ü"," 9-ü-bA ",""]"#,
        ),
        (
            "[n | pad_left(4, '0'), -n | pad_left(4, '0'), 'ü' | pad_right(3), s | pad_left(2)]",
            r#"["0007","-007","ü  "," Ab-ü-9 "]"#,
        ),
        ("s | replace('-', '') | trim(' 9') | title", r#""Abü""#),
        ("s | trim | split('-')", r#"["Ab","ü","9"]"#),
        ("(s | split('-'))[1] + '!'", r#""ü!""#),
        (
            "n ~ '/' ~ d ~ '/' ~ f * 10 ~ '/' ~ ok ~ '/' ~ t ~ raw[2:]",
            r#""7/98.60/1/true/2027-01-03T23:30:05.250ZA""#,
        ),
        ("xs | join(';')", r#""0.1;0.2;0.4""#),
        ("'%05.1f' | format(d)", r#""098.6""#),
        ("s | length", "8"),
        ("'hot' if d > 99 else 'warm' if d > 90 else 'cold'", r#""warm""#),
    ]);
}

#[test]
fn times_have_exact_differences_and_local_parts() {
    assert_values(&[
        ("t - u", "5.250000001"),
        (
            "[t, t + 1.75, t - 86400, 0.0001 + t]",
            r#"["2027-01-03T23:30:05.250Z","2027-01-03T23:30:07Z","2027-01-02T23:30:05.250Z","2027-01-03T23:30:05.250100Z"]"#,
        ),
        (
            "[year(t, 'UTC'), month(t, 'UTC'), day(t, 'UTC'), hour(t, 'UTC'), minute(t, 'UTC'), second(t, 'UTC')]",
            "[2027,1,3,23,30,5]",
        ),
        ("[weekday(t, 'UTC'), week(t, 'UTC'), week_year(t, 'UTC'), day_of_year(t, 'UTC')]", "[7,53,2026,3]"),
        ("[weekday(t, 'Europe/Berlin'), t | week('Europe/Berlin'), t | hour(zone='-05:00')]", "[1,1,18]"),
        ("t | format_time('%d.%m.%Y %H:%M', 'Europe/Berlin')", r#""04.01.2027 00:30""#),
        (
            "[max(t, u), at(t | int), t - t % 3600]",
            r#"["2027-01-03T23:30:05.250Z","2027-01-03T23:30:05Z","2027-01-03T23:00:00Z"]"#,
        ),
    ]);
}

#[test]
fn arrays_are_summed_and_calculated_item_by_item() {
    assert_values(&[
        (
            "[xs | sum, xs | min, xs | max, xs | mean, xs | length, xs | last]",
            "[0.7,0.1,0.4,0.233333333333333,3,0.4]",
        ),
        ("[none_yet | sum, none_yet | max, none_yet | mean, xs[3]]", "[0,null,null,null]"),
        ("xs * 10 - xs", "[0.9,1.8,3.6]"),
        ("xs + xs", "[0.2,0.4,0.8]"),
        ("(xs - xs | mean) | round(2)", "[-0.13,-0.03,0.17]"),
        ("xs | select('gt', 0.1) | sum", "0.6"),
        ("(lines.qty * lines.price) | sum", "2.20"),
        ("[lines | length, lines[1].qty, lines.off | sum]", "[2,0,0.5]"),
        ("lines.price - lines.off", "[0.60,null]"),
        ("lines.price - lines.off | default(0)", "[0.60,0.07]"),
        ("(lines.price / lines.qty) | default(-1)", "[0.55,-1]"),
        ("lines.price / lines.qty if lines.qty > 0 and ok else 0", "[0.55,0]"),
        ("lines.sku | upper ~ n", r#"["A7","B7"]"#),
        ("lines.sku not in ['a']", "[false,true]"),
        ("'1,2' | split(',') | map('int') | sum", "3"),
    ]);
}

#[test]
fn a_computed_field_joins_its_list() {
    let map = compile(&format!(
        "{{inputs: {{{INPUTS}}}, compute: {{lines.total: lines.qty * lines.price, lines.order: n, total: lines.total | sum}}, \
           payload: {{json: {{fields: [lines, total]}}}}}}"
    ));
    let payload = run(&map.unwrap(), EVENT).unwrap().remove(0);
    assert!(
        payload.contains(r#""off":0.5,"total":2.20,"order":7}"#) && payload.ends_with(r#""total":2.20}"#),
        "{payload}"
    );
}

#[test]
fn an_absent_value_makes_an_absent_result_unless_there_is_a_default() {
    assert_values(&[
        ("no + 1", "null"),
        ("no | abs | string", "null"),
        ("'x' if no > 1 else 'y'", "null"),
        ("'x' if no else 'y'", r#""y""#),
        ("n if zero else none", "null"),
        ("[no and ok, ok and not no, no is defined, no is none]", "[false,true,false,true]"),
        ("[(no + 1) | default(5), (n / zero) | default(0), zero | default(3, true), no or n]", "[5,0,3,7]"),
    ]);
}

#[test]
fn a_failure_names_the_expression_and_the_cause() {
    for (expression, cause) in [
        ("n / zero", "division by zero"),
        ("f % zero", "division by zero"),
        ("big + 1", "does not fit 64 bits"),
        ("big * 1.5 * big * 1.5", "more than 38 digits"),
        ("big * big * 0.3 + 0.000001", "more than 38 digits"),
        ("long + 1", "more than 38 digits"),
        ("vast * vast", "too large for a float"),
        ("sqrt(-n)", "not a real number"),
        ("s | decimal", "not a number"),
        ("t + big", "beyond the year 9999"),
        ("xs * lines.qty", "differ in length"),
        ("(lines.price / lines.qty) | sum", "division by zero"),
        ("('ab' * big) | default('') ~ n", "over 64MB"),
    ] {
        assert_fails(value_in(with(expression), EVENT), &["`compute.x` failed", cause, expression]);
    }
}

#[test]
fn what_cannot_work_is_refused_before_any_event() {
    for (expression, parts) in [
        ("bigg + 1", &["compute.x", "`bigg` is not one", "did you mean `big`?"][..]),
        ("Berlin", &["`Berlin` is not one", "needs quotes"]),
        ("x + 1", &["`x` is not computed yet"]),
        ("d | rond(2)", &["unknown filter `rond`", "did you mean `round`?"]),
        ("s * n", &["calculates with a text"]),
        ("s * d", &["calculates with a text"]),
        ("s if ok else n", &["no one type"]),
        ("s | clamp(1, 2)", &["`number | clamp(low, high)`"]),
        ("n | hour", &["`time | hour(zone)`"]),
        ("t | hour('Mars/Olympus')", &["expected a zone"]),
        ("t | format_time('yyyy', 'UTC')", &["expected a pattern"]),
        ("n | bit(64)", &["position is from 0"]),
        ("n | scale(4, 4, 0, 1)", &["equal ends"]),
        ("lines | sum(attribute='qty')", &["`lines.qty | sum`"]),
        ("lines.qtty", &["did you mean `lines.qty`?"]),
        ("no == none", &["is defined"]),
        ("previous.n", &["needs the map's `previous` setting"]),
        ("lookups.parts[s]", &["there is no lookup `parts`"]),
        (&format!("n{}", " | abs".repeat(200)), &["nests deeper"]),
    ] {
        assert_fails(with(expression), parts);
    }
}

#[test]
fn each_value_has_a_type_and_may_be_null_only_if_it_can_be() {
    use InputType::{Bool, Bytes, Decimal, Float64, Int64, String, Timestamp};
    for (expression, kind, is_optional) in [
        ("n * 2 // 3", Int64, false),
        ("n / 2", Decimal, false),
        ("d * f", Float64, false),
        ("d | round", Int64, false),
        ("t + 5", Timestamp, false),
        ("t - u", Decimal, false),
        ("raw[1:]", Bytes, false),
        ("s ~ no", String, true),
        ("no | default(1.5)", Decimal, false),
        ("no * 2 if no is defined else 0", Int64, false),
        ("no is defined and no > 1", Bool, false),
        ("xs | max", Decimal, true),
        ("n - previous.n", Int64, true),
        ("n - previous.n if previous else 0", Int64, false),
        ("(previous.x | default(0)) + d", Decimal, false),
        ("previous.x + f if previous else n", Float64, false),
        ("ok or previous.x", Bool, false),
    ] {
        let previous = if expression.contains("previous") { "previous: {}," } else { "" };
        let yaml = format!(
            "{{inputs: {{{INPUTS}}}, {previous} compute: {{x: '{expression}'}}, payload: {{pairs: {{values: {{x: '{{{{ x }}}}'}}}}}}}}"
        );
        assert_eq!(compile(&yaml).unwrap().pairs, [("x".into(), kind, is_optional)], "{expression}");
    }
}

#[test]
fn constants_and_computed_values_are_used_like_inputs() {
    let map = compile(
        "{inputs: {t: timestamp}, event_time: end, \
          compute: {a: 1.50, b: true, c: \"'Line1'\", d: -3, e: .5, end: t + 60 * a}, \
          payload: {template: '{{ a | decimals: 3 }} {{ b }} {{ c }} {{ d }} {{ e }} {{ $time }}'}}",
    );
    let payloads = run(&map.unwrap(), r#"{"t": "2027-01-01T08:00:00Z"}"#);
    assert_eq!(payloads.unwrap(), ["1.500 true Line1 -3 0.5 2027-01-01T08:01:30Z"]);
}

#[test]
fn what_is_computed_from_a_secret_is_a_secret() {
    for compute in
        ["x: t + pin", "x: t + y", "x: previous.z | default(t), z: t + y", "x: 't + lookups.l[pin]'"]
    {
        let previous = if compute.contains("previous") { "previous: {}," } else { "" };
        let yaml = format!(
            "{{lookups: {{l: {{1: 2}}}}, inputs: {{t: timestamp, pin: {{type: int32, secret: true}}}}, {previous} \
               compute: {{y: pin * 2, {compute}}}, event_time: x, payload: {{json: {{}}}}}}"
        );
        assert_fails(compile(&yaml), &["cannot be a secret"]);
    }
}

#[test]
fn a_condition_protects_what_is_computed_from_its_inputs() {
    let events = r#"{"count": 0, "total": 0} {"count": 2, "total": 15} {"count": 5, "total": 15}"#;
    let with = |when: &str| {
        let yaml = format!(
            "{{inputs: {{count: int32, total: int32}}, compute: {{mean: total / count, twice: mean * 2}}, when: {when}, \
               payload: {{template: '{{{{ mean }}}}'}}}}"
        );
        run(&compile(&yaml).unwrap(), events)
    };
    assert_eq!(with("count > 0").unwrap(), ["7.5", "3"]);
    assert_eq!(with("count > 0 and twice > 10").unwrap(), ["7.5"]);
    assert_fails(with("twice | default(0) > 10"), &["`compute.mean` failed: division by zero"]);
    assert_fails(with("count == 0 or mean > 5"), &["`compute.mean` failed: division by zero"]);
}

fn with_previous(compute: &str, when: &str) -> Result<Arc<Map>, String> {
    compile(&format!(
        "{{inputs: {{n: int32, ok: bool}}, previous: {{}}, compute: {{{compute}}}, when: '{when}', payload: {{ascii: {{}}}}}}"
    ))
}

#[test]
fn the_previous_event_gives_edges_differences_and_running_totals() {
    let events = r#"{"n": 5, "ok": true} {"n": 5, "ok": true} {"n": 8, "ok": false} {"n": 9, "ok": true}"#;
    for (compute, when, expected) in [
        ("", "ok and not previous.ok", "5,true 9,true"),
        ("", "not previous or n != previous.n", "5,true 8,false 9,true"),
        ("", "previous is defined and n - previous.n > 1", "8,false"),
        ("delta: n - previous.n", "ok", "5,true, 5,true,0 9,true,1"),
        ("delta: n - previous.n", "delta is defined and delta > 0", "8,false,3 9,true,1"),
        ("first: not previous", "first or n > previous.n + 1", "5,true,true 8,false,false"),
        ("total: (previous.total | default(0)) + n / 2", "ok", "5,true,2.5 5,true,5 9,true,13.5"),
        ("was: previous.twice, twice: n * 2", "n > 8", "9,true,16,18"),
    ] {
        assert_eq!(
            run(&with_previous(compute, when).unwrap(), events).unwrap().join(" "),
            expected,
            "{when}"
        );
    }
}

#[test]
fn a_condition_that_would_fail_for_a_first_event_is_refused() {
    for (compute, when, absent) in [
        ("", "n != previous.n", "`previous.n`"),
        ("", "n != previous.n or not previous", "`previous.n`"),
        ("", "previous and ok or n > previous.n", "`previous.n`"),
        ("delta: n - previous.n, twice: delta * 2", "ok and twice > 5", "`twice`"),
    ] {
        assert_fails(with_previous(compute, when), &["first event", absent, "not previous or"]);
    }
    assert_fails(with_previous("", "ok"), &["no expression reads the previous event"]);
    assert_fails(with_previous("x: previous.x", "ok"), &["no one type"]);
    let keyed =
        "{inputs: {n: int32}, compute: {a: previous.n, b: a + 1}, previous: {key: b}, payload: {json: {}}}";
    assert_fails(compile(keyed), &["previous.key", "cannot need `a`"]);
}

#[test]
fn inputs_can_be_named_previous_and_lookups() {
    let yaml = "{inputs: {previous: int32, lookups: int32}, when: previous < lookups, payload: {ascii: {}}}";
    let events = r#"{"previous": 1, "lookups": 2} {"previous": 2, "lookups": 2}"#;
    assert_eq!(run(&compile(yaml).unwrap(), events).unwrap(), ["1,2"]);
}

#[test]
fn wide_maps_and_long_arrays_are_computed() {
    let each =
        |text: &dyn Fn(usize) -> String, separator| (0..2000).map(text).collect::<Vec<_>>().join(separator);
    let map = compile(&format!(
        "{{inputs: {{xs: {{type: decimal, array: true}}, {}}}, previous: {{}}, payload: {{json: {{fields: [x]}}}}, \
           compute: {{{}, c2000: 0.5, x: '{} + (xs * xs - xs | max) | sum'}}, when: {}}}",
        each(&|index| format!("f{index}: int32"), ", "),
        each(&|index| format!("c{index}: (previous.c{} | default(0)) + f{index}", index + 1), ", "),
        each(&|index| format!("c{index}"), " + "),
        each(&|index| format!("f{index} >= 0"), " and "),
    ));
    let fields = each(&|index| format!("\"f{index}\": {index}"), ",");
    let event = format!("{{{fields}, \"xs\": [{}]}}", vec!["0.1"; 300_000].join(","));
    assert_eq!(value_in(map, &event).unwrap(), "1972000.00");
}

#[test]
fn a_times_parts_are_in_the_maps_zone_and_never_in_one_that_nobody_named() {
    let hour = |zones: &str| {
        let map = format!(
            "{{inputs: {{t: timestamp}}, compute: {{x: t | hour}}, payload: {{json: {{fields: [x]}}}}, {zones}}}"
        );
        value_in(compile(&map), r#"{"t": "2027-07-01T04:30:00Z"}"#)
    };
    let read = "read: {time_zone: '+02:00'}";
    for zones in [read, "write: {time_zone: '+02:00'}", &format!("{read}, write: {{time_zone: '+02:00'}}")] {
        assert_eq!(hour(zones).unwrap(), "6");
    }
    for zones in ["", &format!("{read}, write: {{time_zone: UTC}}")] {
        assert_fails(hour(zones), &["`hour` needs a zone"]);
    }
}

#[test]
fn a_newcomers_mistake_is_refused_with_what_to_write() {
    for (expression, help) in [
        ("previous.x + n", "default(0)"),
        ("(previous.x + n) | int", "never have one"),
        ("n & 4", "bit(2)"),
        ("n > 1 && n < 4", "`and`"),
        ("$time | hour", "path: $arrival"),
    ] {
        let map = format!(
            "{{inputs: {{n: int8}}, previous: {{}}, compute: {{x: '{expression}'}}, payload: {{json: {{}}}}}}"
        );
        assert_fails(compile(&map), &[help]);
    }
}
