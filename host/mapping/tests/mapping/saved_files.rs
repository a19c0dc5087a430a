//! CSV, delimited, XML and raw input, as people and their programs save it.

use crate::*;

const INPUTS: &str = "serial: string, part_count: int32, torque: float64, ok: bool";
const CLEAN: &str = "serial,part_count,torque,ok\n\"Grüße, 2\",1200,12.5,true\n007,7,1234.125,false\n";
const EXPECTED: [&str; 2] = ["\"Grüße, 2\",1200,12.5,true", "007,7,1234.125,false"];

fn read(format: InputFormat, settings: &str, input: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    in_pieces(
        &try_map(INPUTS, "ascii: {}", &format!("read: {{{settings}}}")).unwrap(),
        format,
        input.as_ref(),
        1,
    )
}

fn csv(input: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    read(InputFormat::Csv, "", input)
}

fn utf_16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
}

#[test]
fn a_saved_table_reads_as_the_clean_one() {
    let variants = [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        format!("Week 1 \"draft\n\nserial:,A-1\n{}\n,,,\n  \n\u{1a}", CLEAN.replace("true\n", "true\n\nserial,part_count,torque,ok\n")),
        "sep=;\nSERIAL;Part Count;Torque ;OK;\nGrüße, 2;1.200;12,5;WAHR;\n007;7;1.234,125;FALSCH;\n".into(),
        "serial;part_count;torque;ok\nGrüße, 2;1\u{a0}200;12,50;1\n007;7,0;1234,125;0\n".into(),
        "serial;part_count;torque;ok\nGrüße, 2;1200;12.5;true\n007;7;1234.125;false\n".into(),
        "ok\tnote\ttorque\tpart-count\tserial\nTRUE\t\t1.25E+01\t+1200\t Grüße, 2 \nFalse\tx\t1,234.125\t007\t007\n".into(),
        "serial, part_count, torque, ok\n \"Grüße, 2\" , \"1,200\", 12.5, yes\n007, 7, 1234.125, N\n".into(),
    ];
    let encoded = [utf_16(CLEAN, u16::to_le_bytes), utf_16(CLEAN, u16::to_be_bytes)];
    for variant in variants.map(String::into_bytes).into_iter().chain(encoded) {
        assert_eq!(
            csv(&variant),
            Ok(EXPECTED.map(String::from).into()),
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
    assert_eq!(csv("serial,part_count,torque,ok\n").unwrap(), [""; 0]);
}

#[test]
fn what_is_ambiguous_or_broken_names_its_line_and_its_remedy() {
    let row = |delimiter: &str, row: &str| {
        csv(format!(
            "Title\r\n{}\r\n\"a\nb\"{1}1{1}2{1}y\r\n{row}\r\n",
            CLEAN.lines().next().unwrap().replace(',', delimiter),
            delimiter
        ))
    };
    for (delimiter, text, parts) in [
        (";", "s;1;1.234;y", ["line 5", "`read.decimal_mark`"]),
        (",", "s,\"1,234\",1,y", ["line 5", "`read.decimal_mark`"]),
        (",", "s,1,12,5,y", ["line 5", "5 values, and there are 4 columns"]),
        (",", "s,1,2", ["line 5", "field `ok` is missing"]),
        (",", "Total,,n/a,", ["line 5", "looks like a footer"]),
        (",", "s,,n/a,", ["line 5", "field `part_count` must be a whole number"]),
        (",", "s,1,2,maybe", ["line 5", "true or false, but is \"maybe\""]),
        (",", "\"s,1,2,y\ns,1,2,y", ["line 5", "never closed"]),
        (",", "\"5\" pipe\",1,2,y", ["line 5", "written twice"]),
    ] {
        assert_fails(row(delimiter, text), &parts);
    }
    assert_eq!(
        read(InputFormat::Csv, "decimal_mark: comma", "serial;part_count;torque;ok\ns;1.234;1,234;y")
            .unwrap(),
        ["s,1234,1.234,true"]
    );
    assert_fails(
        csv(format!("serial;part_count;torque;ok\n{}s;1;2.5;y\n", "s;1;2,5;y\n".repeat(30_000))),
        &["line 30002", "another decimal mark"],
    );
    assert_fails(csv("Title\nserial,count,torque,ok\n"), &["line 2", "no column `part_count`"]);
    assert_fails(csv("serial,part_count,Torque,TORQUE,ok\n"), &["more than one column", "`TORQUE[1]`"]);
    assert_fails(csv("s,1,2,y\n"), &["the format `delimited`"]);

    let legacy = b"serial,part_count,torque,ok\ns,1,2,y\nGr\xfc\xdfe \x80,1,2,y\n";
    assert_fails(csv(legacy), &["line 3", "`read.encoding`"]);
    assert_eq!(read(InputFormat::Csv, "encoding: windows-1252", legacy).unwrap()[1], "Grüße €,1,2,true");
    assert_fails(csv(&utf_16(CLEAN, u16::to_le_bytes)[2..]), &["`read.encoding`"]);
    assert_fails(
        csv([&utf_16(CLEAN, u16::to_le_bytes)[..], b"\0\xd8a\0"].concat()),
        &["line 4", "not UTF-8"],
    );
    assert_eq!(
        read(InputFormat::Delimited, "encoding: ibm037", b"\xc1\x6b\xf1\x6b\xf2\x6b\xe8\x15").unwrap(),
        ["A,1,2,true"]
    );
}

#[test]
fn rows_are_read_whole_wherever_a_piece_of_a_long_file_ends() {
    let table = try_map("a: string, b: string", "json: {}", "read: {delimiter: '<>'}").unwrap();
    let row = "\"x\"\"\r\n\" <> y<z\r\n";
    for shift in 0..row.len() {
        let input = format!("{}{}a<>b<>c", " ".repeat(shift), row.repeat(20_000));
        assert_fails(
            in_pieces(&table, InputFormat::Delimited, input.as_bytes(), 4096),
            &["line 40001", "3 values"],
        );
        let read =
            in_pieces(&table, InputFormat::Delimited, input.trim_end_matches("a<>b<>c").as_bytes(), 4096)
                .unwrap();
        assert!(read.len() == 20_000 && read.iter().all(|each| each == r#"{"a":"x\"\r\n","b":"y<z"}"#));
    }
}

#[test]
fn positions_and_empty_cells_follow_the_map() {
    let inputs = "a: {type: int8, default: 5}, b: {type: float32, array: true}, c: string, d: {type: string, optional: true}";
    let delimited =
        try_map(inputs, "json: {}", "read: {columns: [b, skipped, a, c, d], array_delimiter: _}").unwrap();
    let read = in_pieces(&delimited, InputFormat::Delimited, b"1.5_2,x,,,,\n,,1,c\n", 1).unwrap();
    assert_eq!(read, [r#"{"a":5,"b":[1.5,2.0],"c":"","d":null}"#, r#"{"a":1,"b":[],"c":"c","d":null}"#]);
}

#[test]
fn xml_records_are_found_by_the_inputs_that_they_have() {
    let xml = |input: &[u8]| read(InputFormat::Xml, "", input);

    let elements = "<?xml version='1.0'?>\n<!-- note -->\n<q:results xmlns:q='urn:q' ok='no'>\n<head><serial>batch</serial></head>\n\
        <q:row Serial='Grüße, 2'><Part-Count> 1200 </Part-Count><torque unit='Nm'>12.5</torque><ok>TRUE</ok><x><ok/></x></q:row>\n\
        <row><serial>0<![CDATA[0]]>&#55;</serial><part_count>7</part_count><torque>1234.125</torque><ok>0</ok></row>\n</q:results>";
    let latin: Vec<u8> =
        elements.replace("'1.0'", "'1.0' encoding='ISO-8859-1'").chars().map(|each| each as u8).collect();
    for variant in [
        elements.into(),
        elements.replace('\n', "\r\n").into_bytes(),
        utf_16(elements, u16::to_le_bytes),
        latin,
    ] {
        assert_eq!(xml(&variant).unwrap(), EXPECTED);
    }
    let item = |name, value| format!("<Item name=\"{name}\"><Data>{value}</Data></Item>");
    let items =
        [item("serial", "a&amp;b"), item("part_count", "1"), item("torque", "2,5"), item("ok", "1")].concat();
    assert_eq!(xml(format!("<ListenerRequest seq=\"7\"><ListenerMap id=\"m\"/>{items}</ListenerRequest>").as_bytes()).unwrap(), ["a&b,1,2.5,true"]);
    assert_eq!(xml(b"<results/>").unwrap(), [""; 0]);

    for (old, new, parts) in [
        ("<ok>0</ok>", "", ["line 6", "field `ok` is missing"]),
        ("<ok>0</ok>", "<ok>0</ok><ok>1</ok>", ["line 6", "appears twice"]),
        ("<ok>0</ok>", "<ok>0<b/></ok>", ["line 6", "element `b`"]),
        ("&#55;", "&secret;", ["line 6", "&secret;"]),
        ("</q:results>", "", ["line 7", "ends within an element"]),
        ("</row>", "</another>", ["line 6", "malformed XML"]),
        (
            "</q:results>",
            "<total serial='all' part_count='1' torque='1' ok='1'/>",
            ["line 7", "`read.record`"],
        ),
    ] {
        assert_fails(xml(elements.replace(old, new).as_bytes()), &parts);
    }
    assert_fails(xml(b"<a><b>1</b></a>"), &["`read.record`"]);
    assert_fails(xml("<a>".repeat(300).as_bytes()), &["nests deeper"]);

    let nested = try_map(
        "id: {type: string, path: part.id}, v: {type: int8, path: 'values.v', array: true}",
        "json: {}",
        "read: {record: r}",
    )
    .unwrap();
    let read = in_pieces(
        &nested,
        InputFormat::Xml,
        b"<all><a><r><part id='p'/><values><v>1</v><v>2</v></values></r></a></all>",
        1,
    );
    assert_eq!(read.unwrap(), [r#"{"id":"p","v":[1,2]}"#]);
}

#[test]
fn raw_input_is_the_first_input_whole() {
    let raw = |kind: &str, input: &[u8]| {
        in_pieces(&map(&format!("all: {kind}"), "json: {}"), InputFormat::Raw, input, 1)
    };
    assert_eq!(raw("string", b"a,\"b\"\n").unwrap(), [r#"{"all":"a,\"b\"\n"}"#]);
    assert_eq!(raw("bytes", b"\xff\x00").unwrap(), [r#"{"all":"/wA="}"#]);
    assert_fails(raw("string", b"\xff\x00"), &["UTF-8"]);
    assert_fails(raw("int8", b"1"), &["a string or bytes"]);
}

#[test]
fn an_xml_record_is_never_dropped_or_swapped_by_a_guess() {
    let xml = |settings: &str, input: &str| {
        let map = try_map(
            "id: string, n: {type: int8, optional: true}",
            "ascii: {}",
            &format!("read: {{{settings}}}"),
        );
        in_pieces(&map.unwrap(), InputFormat::Xml, input.as_bytes(), 1)
    };
    for (input, record, expected) in [
        ("<all><row id='a' n='1'><was id='old' n='2'/></row></all>", "row", &["a,1"][..]),
        ("<batch id='b' n='1'><row id='a'/></batch>", "row", &["a,"]),
        ("<all><pass id='a' n='1'/><fail id='b'/></all>", "[pass, fail]", &["a,1", "b,"]),
    ] {
        assert_fails(xml("", input), &["both `", "`read.record`"]);
        assert_eq!(xml(&format!("record: {record}"), input).unwrap(), expected);
    }
    for input in [
        "<all><row id='a'/><cell><x><row id='b'/></x></cell></all>",
        "<all><cell><row id='a'/></cell><row id='b'/></all>",
        "<row><row id='a'/><row><id>b</id><n xsi:nil='true'/></row></row>",
    ] {
        assert_eq!(xml("", input).unwrap(), ["a,", "b,"], "{input}");
    }
    assert_fails(xml("", "<row><id xsi:nil='true'/></row>"), &["`id` is missing"]);
    assert_eq!(
        xml("encoding: latin-1", "<?xml version='1.0' encoding='UTF-8'?><row id='ü'/>").unwrap(),
        ["ü,"]
    );

    let inputs =
        "a: {type: string, path: 'm[*].a', optional: true}, b: {type: int8, path: 'm[*].b', optional: true}";
    let input = b"<r><m><a>x</a></m><m b='2'><a>y</a></m><m b='3'/></r>";
    let read = in_pieces(&map(inputs, "json: {}"), InputFormat::Xml, input, 1);
    assert_eq!(read.unwrap(), [r#"{"a":["x","y",null],"b":[null,2,3]}"#]);
}

#[test]
fn optional_columns_do_not_hide_a_misread_table() {
    let map =
        map("id: string, n: {type: int32, optional: true}, x: {type: decimal, optional: true}", "ascii: {}");
    let table = |input: &str| in_pieces(&map, InputFormat::Csv, input.as_bytes(), 1);
    for input in ["ID,Shift A\n\nid;n\n007;1\n", "Id\nid,n\n=\"007\",1", "id,n\n\u{feff}id,n\n007,1\n"] {
        assert_eq!(table(input).unwrap(), ["007,1,"], "{input}");
    }
    for (input, part) in [
        ("id,n\na,1.000\n", "`read.decimal_mark`"),
        ("id\tx\na\t1.000\n", "`read.decimal_mark`"),
        ("id,x\na,1.5\nb,\"2,5\"\n", "another decimal mark"),
        (&format!("id,x\n{}b,\"2,5\"\n", "a,1.250\n".repeat(1200)), "another decimal mark"),
        ("id,n,x\na,1,2\nb,1", "looks cut off"),
        ("id,X (mm)\na,1\n", "no column `x`"),
        (&format!("id\na{}\n", ",".repeat(20_000)), "limit of 16,384"),
    ] {
        assert_fails(table(input), &[part]);
    }
    let lone = in_pieces(&crate::map("x: decimal", "ascii: {}"), InputFormat::Csv, b"x\n1,5\n", 1);
    assert_eq!(lone.unwrap(), ["1.5"]);
    assert_eq!(render(&map, "{\"id\":\"a\"}\n\u{feff}{\"id\":\"b\"}").unwrap(), ["a,,", "b,,"]);
}
