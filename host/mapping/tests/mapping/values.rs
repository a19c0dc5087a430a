//! Each type of input, at its limits.

use crate::*;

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
        ("bool", "1", "true"),
        ("bool", "0.0", "false"),
        ("bool", r#""OFF""#, "false"),
        ("int32", r#"" +0012\u0000""#, "12"),
        ("float64", r#""-4.25e1""#, "-42.5"),
        ("decimal", r#""1.25-""#, "-1.25"),
        ("decimal", r#""-  0.0020""#, "-0.0020"),
        ("float32", "72.300003", "72.3"),
        ("float32", "2.34500008e1", "23.45"),
        ("float32", r#""0.1""#, "0.1"),
        ("string", "630", "630"),
        ("string", "1.50", "1.50"),
        ("string", "true", "true"),
        ("{type: float64, optional: true}", "NaN", r#""""#),
        ("{type: float64, optional: true}", r#""-nan""#, r#""""#),
        ("{type: int8, default: 7}", r#""""#, "7"),
        ("{type: float64, array: true, optional: true}", "[1, nan,-nan]", "1||"),
        ("string", r#""Gr\u00fc\u00dfe \ud83d\ude00 你好""#, "Grüße 😀 你好"),
        ("string", r#""""#, r#""""#),
        ("{type: string, max_length: 2}", r#""üü""#, "üü"),
        ("decimal", "123456789012345678901234567890.10", "123456789012345678901234567890.10"),
        ("decimal", "-1.25e-3", "-0.00125"),
        ("decimal", r#""12.50""#, "12.50"),
        ("{type: decimal, decimals: 2, digits: 4}", "12.5", "12.50"),
        ("{type: decimal, decimals: 1}", "1.2e2", "120.0"),
        ("bytes", r#""/wA=""#, "/wA="),
        ("{type: bytes, format: hex}", r#""fF00""#, "/wA="),
        ("{type: int8, items: 2}", "[1, -2]", "1|-2"),
        ("{type: int8, array: true, default: [3]}", "null", "3"),
        ("{type: int8, optional: true}", "null", r#""""#),
        ("{type: timestamp, format: unix}", "1798761600.25", "2027-01-01T00:00:00.25Z"),
        ("{type: timestamp, format: unix_ms}", "-1", "1969-12-31T23:59:59.999Z"),
        ("{type: timestamp, format: '%d%m%y %H%M %z'}", r#""020327 0815 +0100""#, "2027-03-02T07:15:00Z"),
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
        ("int32", r#""12.5""#),
        ("int32", r#""0x12""#),
        ("float64", "true"),
        ("{type: string, max_length: 2}", "123"),
        ("int64", "9223372036854775808"),
        ("int64", "1.0000000000000000001"),
        ("float64", "1e999"),
        ("float64", "9007199254740993"),
        ("float32", "16777217"),
        ("float32", "1e39"),
        ("float32", "72.300001"),
        ("float64", "1e-400"),
        ("{type: string, max_length: 2}", r#""abc""#),
        ("{type: decimal, decimals: 2}", "0.125"),
        ("{type: decimal, decimals: 2, digits: 4}", "123"),
        ("decimal", "1e999999"),
        ("bytes", r#""not base64""#),
        ("{type: bytes, max_length: 1}", r#""/wA=""#),
        ("{type: int8, array: true}", "1"),
        ("{type: timestamp, format: unix}", "1e300"),
        ("{type: timestamp, format: unix}", "0.0000000001"),
        ("bool", "2"),
        ("string", "[1]"),
        ("timestamp", r#""2027-02-30T08:15:00Z""#),
        ("timestamp", "1800000000"),
    ];
    for (kind, json) in cases {
        let error = value(kind, json).unwrap_err();
        assert!(error.starts_with("line 1: field `v` must be") && error.ends_with(json), "{error}");
    }
}

#[test]
fn a_value_that_is_no_reading_or_could_be_misread_names_its_remedy() {
    for (kind, json, remedy) in [
        ("float64", "NaN", "make it `optional`"),
        ("string", "null", "make it `optional`"),
        ("{type: float64, optional: true}", "-inf", "is \"-Infinity\"; `read.missing`"),
        ("{type: float64, optional: true}", r#""N/A""#, "`read.missing`"),
        ("{type: timestamp, format: unix_ms}", "1798761600", "another unit"),
        ("{type: timestamp, format: unix_ms}", "1798761600000000", "`unix_us`"),
        ("decimal", r#""1,5""#, "`read.decimal_mark`"),
        ("float64", r#""1,234""#, "`read.decimal_mark`"),
        ("int32", r#""1.000""#, "`read.decimal_mark`"),
    ] {
        assert_fails(value(kind, json), &["line 1: field `v`", remedy]);
    }
}

#[test]
fn words_and_numbers_for_no_reading_are_missing_values() {
    let inputs = "v: {type: float64, optional: true}, n: {type: int32, default: 0}, text: string";
    let map =
        try_map(inputs, "ascii: {}", "read: {missing: [N/A, -9999, Infinity], decimal_mark: comma}").unwrap();
    let json = r#"{"v":"n/a","n":-9999,"text":"N/A"} {"v":-9999.0,"n":"N/A","text":""} {"v":inf,"n":2,"text":"nan "}
                  {"v":"42,5","n":1,"text":"[nan]"}"#;
    assert_eq!(render(&map, json).unwrap(), [",0,N/A", ",0,", ",2,nan ", "42.5,1,[nan]"]);
    let table = b"v;n;text\n-9999,0;N/A;a\n";
    assert_eq!(in_pieces(&map, InputFormat::Csv, table, 1).unwrap(), [",0,a"]);
}

#[test]
fn a_time_is_read_in_its_usual_spellings_and_never_guessed_at() {
    let read = |settings: &str, written: &str| {
        let map = try_map("v: timestamp", "ascii: {}", &format!("read: {{{settings}}}")).unwrap();
        render(&map, format!("{{\"v\": \"{written}\"}}")).map(|payloads| payloads.concat())
    };
    for written in [
        "2027-03-25 14:05",
        "2027/03/25 14:05:00",
        "25.03.2027 14:05",
        "25.3.27 14:05",
        "25/03/2027 14:05",
        "3/25/2027 2:05 PM",
        "25-Mar-2027 14:05",
        "March 25, 2027 2:05:00 pm",
        "20270325T140500",
        "20270325140500",
        "20270325 140500",
        "3/25/2027 2:05 p.m.",
        "Thu, 25 Mar 2027 13:05:00 GMT",
        "2027-03-25 13:05:00 UTC",
        "2027-03-25T18:35:00+0530",
        "25/03/2027 08:05 -05:00",
        "2027-03-25 15:05:00 +0200",
        "25.03.2027 14:05 MEZ",
        "Thu Mar 25 14:05:00 CET 2027",
    ] {
        assert_eq!(read("time_zone: '+01:00'", written).as_deref(), Ok("2027-03-25T13:05:00Z"), "{written}");
    }
    assert_eq!(read("time_zone: UTC", "2027-12-31 24:00:00").unwrap(), "2028-01-01T00:00:00Z");
    assert_eq!(read("time_zone: UTC", "04/04/2027").unwrap(), "2027-04-04T00:00:00Z");
    assert_eq!(read("time_zone: UTC", "1/13/2027 12:00:01.50 AM").unwrap(), "2027-01-13T00:00:01.50Z");
    assert_eq!(read("time_zone: UTC, date_order: mdy", "03/04/2027").unwrap(), "2027-03-04T00:00:00Z");
    assert_fails(read("time_zone: UTC", "03/04/2027"), &["03/04/2027", "`read.date_order`"]);
    assert_fails(read("time_zone: UTC", "25/03/27"), &["`read.date_order`"]);
    assert_fails(read("", "2027-01-01T08:15:00"), &["`read.time_zone`"]);
    assert_fails(read("", "2027-02-01"), &["`read.time_zone`", "`string` if it is only a date"]);
    for unreadable in ["25/03/2027 14:05", "2027-01-01 13:00 PM", "46023"] {
        assert_fails(read("time_zone: UTC, date_order: mdy", unreadable), &["must be a timestamp"]);
    }
    let berlin = "time_zone: 'CET-1CEST,M3.5.0,M10.5.0/3'";
    assert_fails(read(berlin, "2027-10-31 02:30"), &["`read.clock_change`"]);
    assert_eq!(
        read(&format!("{berlin}, clock_change: later"), "2027-10-31 02:30").unwrap(),
        "2027-10-31T01:30:00Z"
    );
}

#[test]
fn no_text_makes_a_time_or_a_number_panic() {
    let mut rng = fastrand::Rng::with_seed(3);
    let alphabet: Vec<char> = "0011223999:::--//..,, TZ+eE٣üPMmar".chars().collect();
    let kinds =
        ["timestamp", "decimal", "int64", "{type: timestamp, format: unix}", "{type: decimal, decimals: 1}"];
    let maps = kinds.map(|kind| {
        try_map(&format!("v: {kind}"), "ascii: {delimiter: ;}", "read: {time_zone: UTC, delimiter: ;}")
            .unwrap()
    });
    let mut read = 0;
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(1..22)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
        read += maps
            .iter()
            .filter(|map| in_pieces(map, InputFormat::Delimited, text.as_bytes(), usize::MAX).is_ok())
            .count();
    }
    assert!(read > 1000);
}
