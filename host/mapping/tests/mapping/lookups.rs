//! Lookups: how keys match, which types columns get, and files as spreadsheets save them.

use crate::computing::{compile_at, value_in};
use crate::*;

const EVENT: &str = r#"{"n": 7, "d": 7.0, "s": "007", "ok": true, "codes": ["007", "zz"]}"#;

/// The JSON of an expression that reads the lookup `l`, beside which is the file `l.csv`.
fn look_up(lookup: &str, file: impl AsRef<[u8]>, expression: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("l.csv"), file).unwrap();
    let yaml = format!(
        "lookups: {{l: {lookup}}}\n\
         inputs: {{n: int32, d: decimal, s: string, ok: bool, codes: {{type: string, array: true}}}}\n\
         compute: {{x: \"{expression}\"}}\npayload: {{json: {{fields: [x]}}}}"
    );
    value_in(compile_at(&folder.path().join("map.yaml"), &yaml), EVENT)
}

fn in_file(file: impl AsRef<[u8]>, more: &str, expression: &str) -> Result<String, String> {
    look_up(&format!("{{file: l.csv, key: part, {more}}}"), file, expression)
}

#[test]
fn an_inline_table_keeps_its_values_as_written() {
    for (lookup, expression, expected) in [
        ("{7: PASS, 2: FAIL}", "lookups.l[n]", r#""PASS""#),
        ("{7: 1.50, 2: 3}", "lookups.l[d] * 2", "3.00"),
        ("{7: '5', 2: '6'}", "lookups.l[n]", r#""5""#),
        ("{7: 010, 2: 6}", "lookups.l[n]", r#""010""#),
        ("{7: '', 2: null}", "[lookups.l[n], lookups.l[2]]", r#"["",null]"#),
        ("{7: a, '007': b}", "lookups.l[s] ~ lookups.l['7']", r#""ba""#),
        ("{'007': b, x: c}", "lookups.l[n] ~ lookups.l.x", r#""bc""#),
        ("{0x07: a, 0x10: b}", "lookups.l[n]", r#""a""#),
        ("{true: Y, false: N}", "lookups.l[ok]", r#""Y""#),
        ("{7: {low: 1, high: 2.5}, 8: {low: 3}}", "[lookups.l[n].high, lookups.l[8]['high']]", "[2.5,null]"),
        ("{file: F, tcp: T}", "lookups.l['file']", r#""F""#),
        (
            "{7: a}",
            "[n in lookups.l, s in lookups.l, 8 not in lookups.l, lookups.l[8] is defined]",
            "[true,false,true,false]",
        ),
        ("{7: a}", "lookups.l[n + 1] | default('?')", r#""?""#),
        ("{'007': a}", "lookups.l[codes] | default('?')", r#"["a","?"]"#),
    ] {
        assert_eq!(look_up(lookup, "", expression).as_deref(), Ok(expected), "{lookup}: {expression}");
    }
}

#[test]
fn a_key_or_a_column_that_cannot_be_found_is_named() {
    for (lookup, expression, parts) in [
        ("{1: a}", "lookups.l[n]", &["`compute.x` failed: `lookups.l` has no key \"7\"", "lookups.l[n]"][..]),
        ("{a: 1}", "lookups.l[n]", &["no key of `lookups.l` is one"]),
        ("{7: a, '007': b}", "lookups.l[n]", &["the same number"]),
        ("{7: {low: 1, high: 2}}", "lookups.l[n].hihg", &["no column `hihg`", "did you mean `high`?"]),
        ("{7: {low: 1, high: 2}}", "lookups.l[n]", &["name a column"]),
        ("{7: {low: 1}, 8: 2}", "lookups.l[n]", &["lookups.l.8", "either every value has columns"]),
        ("{7: a}", "lookups.l[n] * 1.5", &["calculates with a text"]),
        ("{file: gone.csv, key: part}", "lookups.l[n]", &["cannot read", "gone.csv"]),
        ("{file: l.csv, kye: part}", "lookups.l[n]", &["unknown key `kye`"]),
    ] {
        assert_fails(look_up(lookup, "", expression), parts);
    }
}

#[test]
fn a_file_is_read_as_spreadsheets_save_it() {
    let utf16: Vec<u8> =
        "\u{feff}Part\tName\tWeight\r\n007\tü\t1,5\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&[u8], &str); 7] = [
        ("part,name,weight\n007,ü,1.5".as_bytes(), ""),
        ("\u{feff}Name; PART ;Weight\r\n\"ü\";=\"007\";1,5\r\n;;\r\nx;8;1.234,5\r\n".as_bytes(), ""),
        ("sep=;\nParts, as of today\n\npart;name;weight;\r007;ü;1,5;\rpart;name;weight;\r".as_bytes(), ""),
        ("part|name|weight\n8|\"two\nlines\"|2\n007|ü|1.5\n".as_bytes(), ""),
        ("part:name:weight\n007:ü:1.5\n".as_bytes(), "delimiter: ':'"),
        (b"part;name;weight\n007;\xfc;1,5\n", "encoding: windows-1252"),
        (&utf16, ""),
    ];
    for (file, more) in files {
        let found = in_file(file, more, "lookups.l[s].name ~ lookups.l[n].weight * 2");
        assert_eq!(found.as_deref(), Ok(r#""ü3.0""#), "{}", file.escape_ascii());
    }
}

#[test]
fn a_column_has_numbers_only_if_that_loses_nothing() {
    for (cells, more, expected) in [
        (["12", "-3"], "", "12"),
        (["12", "012"], "", r#""12""#),
        (["12E3", "1"], "", r#""12E3""#),
        (["123.456.789", "1"], "", r#""123.456.789""#),
        (["1,5", "2.5"], "", r#""1,5""#),
        (["12", "n/a"], "", r#""12""#),
        (["", "2"], "", "null"),
        (["TRUE", "false"], "", "true"),
        (["1.234", "0.5"], "", "1.234"),
        (["1.234", "0,5"], "", "1234"),
        (["1,5E-03", "2"], "", "0.0015"),
        (["1.234", "2"], "decimal_mark: comma", "1234"),
        (["1,234", "2"], "decimal_mark: comma", "1.234"),
        (["12", "3"], "columns: {v: string}", r#""12""#),
        (["012", "3"], "columns: {v: int32}", "12"),
        (["yes", "0"], "columns: {v: bool}", "true"),
    ] {
        let file = format!("part;v\n007;{}\nb;{}\n", cells[0], cells[1]);
        assert_eq!(in_file(&file, more, "lookups.l[s]").as_deref(), Ok(expected), "{file}");
    }
    assert_eq!(in_file("part,v\n007,1.234\n", "", "lookups.l[s]").unwrap(), "1.234");
    assert_eq!(in_file("part;v;w\n007;1.234;0,5\n", "", "lookups.l[s].v").unwrap(), "1234");
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let files: [(&[u8], &str, &[&str]); 9] = [
        (b"part,v\na,1\n\nb,2\na,3\n", "", &["l.csv line 5: the key \"a\" is also at", "line 2"]),
        (b"part,v\na,1\nb,1,5\n", "", &["line 3: this row has 3 values, and the header has 2"]),
        (b"part,v\na,\"1\nb,2\n", "", &["line 2: a quote is never closed"]),
        (b"part,v\na,1\n,2\n", "", &["line 3: this row has no key"]),
        (b"part,v\na,1\nb,\xfc\n", "", &["line 3", "`encoding`"]),
        (b"part;v\na;5\nb;1.234\n", "", &["line 3", "`decimal_mark`"]),
        (b"part,v\na,\"1,234\"\n", "", &["line 2", "`decimal_mark`"]),
        (b"part,v\na,1\nb,n/a\n", "columns: {v: decimal}", &["line 3: \"n/a\" does not suit `v`"]),
        (b"parts,v\na,1\n", "", &["has no column `part`", "did you mean `parts`?"]),
    ];
    for (file, more, parts) in files {
        assert_fails(in_file(file, more, "lookups.l[s]"), parts);
    }
    for expression in ["lookups.l[s] * n", "lookups.l[s] > 1"] {
        assert_fails(in_file("part,v\na,1\nb,n/a\n", "", expression), &["a text", "line 3 has \"n/a\""]);
    }
}

#[test]
fn every_row_of_a_large_file_is_found() {
    let rows: String = (0..50_000).map(|number| format!("{number},{}.5\n", 2 * number)).collect();
    let keys: Vec<String> = (0..50_000).step_by(499).map(|number| number.to_string()).collect();
    let keys = format!("[{}]", keys.join(","));
    let expression = format!("(lookups.l[{keys}] + lookups.l[{keys} | string] - {keys} * 4) | sum");
    assert_eq!(in_file(format!("part,v\n{rows}"), "", &expression).unwrap(), "101.0");
}
