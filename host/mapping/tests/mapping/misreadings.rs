//! Input that could pass for other records than it has. It is read rightly, or refused with a way out.

use crate::*;

const PART: &str = "serial: string, torque: float64";
const OPTIONAL: &str = "serial: string, torque: {type: float64, optional: true}";
const TEXTS: &str = "serial: string, lot: string";

fn csv(inputs: &str, input: &str) -> Result<String, String> {
    read(InputFormat::Csv, inputs, "", input)
}

fn xml(inputs: &str, settings: &str, input: &str) -> Result<String, String> {
    read(InputFormat::Xml, inputs, settings, input)
}

fn json(inputs: &str, input: &str) -> Result<String, String> {
    read(InputFormat::Json, inputs, "", input)
}

#[test]
fn a_later_header_is_followed() {
    for (inputs, input, expected) in [
        (OPTIONAL, "serial\nA\nB\nserial,torque\nC,3.5\n", "A, B, C,3.5"),
        (OPTIONAL, "serial,torque\nA,1\nserial\nB\n", "A,1 B,"),
        (TEXTS, "serial,lot\nA,L1\nLot,Serial\nL2,B\n", "A,L1 B,L2"),
        (TEXTS, "serial,lot\nA,L1\nserial,note,lot\nB,x,L2\n", "A,L1 B,L2"),
        (TEXTS, "serial,lot,1\nA,L1,x\nlot,1,serial\nL2,y,B\n", "A,L1 B,L2"),
        ("serial: string", "serial\nA\nserial\nB\n", "A B"),
        ("serial: string, ok: string", "serial,ok\nA,OK\nB,ok\n", "A,OK B,ok"),
    ] {
        assert_eq!(csv(inputs, input).as_deref(), Ok(expected), "{input}");
    }
}

#[test]
fn a_row_that_may_be_another_header_is_refused() {
    for (inputs, input) in [
        (TEXTS, "serial,lot\nA,L1\nserial,batch\nB,L2\n"),
        (TEXTS, "serial,lot,a\nA,L1,x\nlot,serial,b\nL2,B,y\n"),
        (TEXTS, "serial,lot\nA,L1\nserial;lot\nB;L2\n"),
        ("serial: string", "serial\nA\nSERIAL\nB\n"),
        ("serial: string", "serial\nA\nserial;torque\nB;1\n"),
    ] {
        assert_fails(csv(inputs, input), &["line 3", "could be a header", "`read.all_rows`"]);
    }
    assert_fails(csv(PART, "serial,torque\nA,1\nserial\nB\n"), &["line 3", "no column `torque`"]);
    assert_eq!(read(InputFormat::Csv, "ok: string", "all_rows: true", "ok\nOK\nNOK\n").unwrap(), "OK NOK");
}

#[test]
fn a_record_above_the_header_is_not_taken_for_a_title() {
    for (inputs, above, line) in [
        (PART, "A,1.5", "line 1:"),
        (PART, "Report\n\nA;1,5", "line 3:"),
        (PART, "1.5,A", "line 1:"),
        (PART, "Serial\nA", "line 2:"),
        (OPTIONAL, "A,", "line 1:"),
        (OPTIONAL, "A,\n,", "line 1:"),
        (OPTIONAL, "A 1,", "line 1:"),
        (OPTIONAL, "serial,note\nA,x", "line 2:"),
    ] {
        let result = csv(inputs, &format!("{above}\nserial,torque\nB,2.5\n"));
        assert_fails(result, &[line, "could be a record", "`read.header_line`"]);
    }
    let widened = |above| {
        csv("serial: string, lot: string, torque: int8", &format!("{above}\nserial,lot,torque\nB,L,2\n"))
    };
    assert_fails(widened("A,L"), &["line 1:", "could be a record"]);
    assert_fails(widened("serial,lot\nA,L"), &["could be a record"]);
    assert_eq!(widened("Line 3, shift A").unwrap(), "B,L,2");
    assert_fails(csv("serial: string", "A\nserial\nB\n"), &["line 1:", "`read.header_line` to 2"]);
    assert_eq!(
        read(InputFormat::Csv, PART, "header_line: 2", "Lot,7\r\nserial,torque\r\nB,2\r\n").unwrap(),
        "B,2"
    );
    for title in ["Torque report", "Report, week 1", "Report,\n,", "Station,Press 1", "Exported,2027-01-01"] {
        assert_eq!(csv(PART, &format!("{title}\nserial,torque\nB,2.5\n")).as_deref(), Ok("B,2.5"), "{title}");
    }
    assert_eq!(csv(OPTIONAL, "Torque report,\n,\nserial,torque\nA,\n").unwrap(), "A,");
    assert_eq!(csv(TEXTS, "Lots;\n;\nserial;lot\nA;L1\n").unwrap(), "A,L1");
}

#[test]
fn units_footers_and_short_rows_do_not_pass_for_records() {
    for (inputs, input, line) in [
        (TEXTS, "Serial;Lot;Torque\n;;Nm\nA;L1;42,5\n", "line 2:"),
        (TEXTS, "Time;Serial;Lot\ns;;\n1;A;L1\n", "line 2:"),
        (TEXTS, "Serial;Lot\n[-];[id]\nA;L1\n", "line 2:"),
        (TEXTS, "Serial;Lot;Torque\nA;L1;1\n;;1\nB;L1;1\n", "line 3:"),
        (OPTIONAL, "Serial,Torque\nA,42.5\n//END\n", "line 3:"),
        (OPTIONAL, "Serial,Torque\nA,42.5\nEnd of report,\n", "line 3:"),
        (OPTIONAL, "Serial,Torque\nA\nB,1\n", "line 2:"),
        (PART, "Serial,Torque\nA,42.5\nTotal:,42.5\n\n", "line 3:"),
        (PART, "Serial,Torque\nA,1.5\nB,2.5\n\nTotal,4\nYield,2\n", "line 5:"),
        (PART, "Serial,Torque\nA,1.5\nMean,2\nStdDev,0.5\n", "line 4:"),
        (PART, "Serial,Torque\nSN-1,1.5\nSubtotal,1.5\nSN-2,2.5\n", "line 3:"),
        (PART, "Serial,Torque\nLSL,1\nUSL,3\nSN-1,1.5\n", "line 3:"),
        (PART, "Serial,Torque\nA,42.5\nTotal,42.5\nSerial,Torque\nB,1\n", "line 3:"),
        (TEXTS, "Week 1;\nSerial;Lot\nA;L1\nWeek 2;\nSerial;Lot\nB;L1\n", "line 4:"),
        ("serial: string", "Serial\nA\n# 1 row\n", "line 3:"),
    ] {
        assert_fails(csv(inputs, input), &[line, "`read.skip`", "`read.all_rows`"]);
    }
    let tags = "Serial,Torque\nA\nTotal,2\n";
    assert_eq!(read(InputFormat::Csv, OPTIONAL, "all_rows: true", tags).unwrap(), "A, Total,2");
    assert_eq!(csv(PART, "Serial,Torque\nA,1\nTotal,2\nB,3\n#4,4\n").unwrap(), "A,1 Total,2 B,3 #4,4");
    assert_eq!(csv(TEXTS, "Serial,Lot\n,L1\nB,\n").unwrap(), ",L1 B,");
    assert_fails(csv(OPTIONAL, "Serial,Torque_Nm\nA,1\n"), &["no column `torque`"]);
}

#[test]
fn an_empty_last_cell_does_not_hide_a_value_that_is_cut_in_two() {
    assert_fails(csv(PART, "serial,torque,note\nA,12,\nB,12,5,\n"), &["line 3", "needs quotes"]);
    assert_fails(csv(PART, "serial,torque,note\nB,12,5,\nA,12,\n"), &["line 2", "needs quotes"]);
    assert_eq!(csv(PART, "serial,torque\nA,1,\nB,2,\n").unwrap(), "A,1 B,2");
}

#[test]
fn delimited_rows_are_not_made_of_a_header_a_footer_or_another_delimiter() {
    let delimited = |inputs, input| read(InputFormat::Delimited, inputs, "", input);
    assert_fails(delimited(TEXTS, "Lot,Serial\nL1,A\n"), &["line 1", "the format `csv`"]);
    assert_fails(delimited(OPTIONAL, "A,1\n//END\n"), &["line 2", "footer"]);
    assert_fails(delimited(OPTIONAL, "A;1.5\n"), &["line 1", "`read.delimiter`"]);
    assert_fails(delimited(TEXTS, "A\0,\0L\0"), &["line 1", "UTF-16"]);
    assert_eq!(delimited(OPTIONAL, "A\nB,1\n").unwrap(), "A, B,1");
}

#[test]
fn nuls_are_dropped_only_as_padding() {
    assert_eq!(json("serial: string", r#"{"serial":"A\u0000\u0000"}"#).unwrap(), "A");
    assert_eq!(csv(PART, "serial,torque\nA\0\0,1\0\n").unwrap(), "A,1");
    assert_fails(csv(PART, "serial,torque\nA,1\n\0\0\0B,2\n"), &["line 3", "NUL"]);
    assert_fails(csv("serial: string", "serial\nA\n\0\0\0"), &["line 3", "NUL"]);
}

#[test]
fn an_xml_element_with_the_inputs_is_a_record_or_an_error_wherever_it_is() {
    let part = "<Part serial='A' torque='1'/>";
    for rival in [
        "<Rework><Retest serial='B' torque='2'/></Rework>",
        "<Retest><serial>B</serial></Retest>",
        "<Part serial='B' torque='2'><Retest serial='C' torque='3'/></Part>",
        "<Retest serial='B' torque='2'><Part serial='C' torque='3'/></Retest>",
    ] {
        for count in [1, 20_000] {
            let input = format!("<r>{}\n{rival}</r>", part.repeat(count));
            assert_fails(xml(PART, "", &input), &["line 2", "`Retest`", "`read.record`"]);
        }
    }
    let listed = format!("<r>{part}<Rework><Retest serial='B' torque='2'/></Rework></r>");
    assert_eq!(xml(PART, "record: [Part, Retest]", &listed).unwrap(), "A,1 B,2");
    assert_eq!(xml(PART, "", &format!("<r serial='lot'>{part}</r>")).unwrap(), "A,1");
}

#[test]
fn an_xml_record_within_a_record_is_not_dropped() {
    let steps = "<r><Step name='a'>\n<Step name='a1'/></Step></r>";
    assert_fails(
        xml("name: string", "", steps),
        &["line 2", "another `Step`", "`read.record`", "`Step[*].name`"],
    );
    assert_eq!(xml("name: string", "record: Step", steps).unwrap(), "a a1");
    let with_inner = "name: string, inner: {type: string, path: 'Step[*].name'}";
    assert_eq!(xml(with_inner, "record: Step", steps).unwrap(), "a,a1");
    assert_eq!(
        xml("id: string", "record: Result", "<Result id='a'><Result>OK</Result></Result>").unwrap(),
        "a"
    );
}

#[test]
fn an_xml_document_with_content_but_no_record_is_refused() {
    for input in ["<Result SN='A' Moment='1.5'/>", "<r>A,1.5</r>", "<r><![CDATA[<Part serial='A'/>]]></r>"] {
        for settings in ["", "record: Part"] {
            assert_fails(xml(PART, settings, input), &["no element has", "`read.record`"]);
        }
    }
    assert_eq!(xml(PART, "", "<r xmlns='urn:r' xsi:schemaLocation='r.xsd'>\n</r>").unwrap(), "");
}

#[test]
fn an_xml_input_is_read_only_from_its_path() {
    let operator = "serial: string, name: {type: string, optional: true, path: Operator.name}";
    assert_eq!(xml(operator, "record: Part", "<r><Part serial='A' name='Bracket'/></r>").unwrap(), "A,");
    assert_fails(xml(OPTIONAL, "", "<Part serial='A'><Torque Value='1.5'/></Part>"), &["add `.value`"]);
    assert_eq!(xml(OPTIONAL, "", "<Part serial='A'><Torque unit='Nm'/></Part>").unwrap(), "A,");
    let indexed = "serial: string, first: {type: int8, optional: true, path: 'v[0]'}";
    assert_fails(xml(indexed, "", "<Part serial='A'><v>1</v></Part>"), &["takes no index", "`array`"]);
}

#[test]
fn parallel_arrays_never_fall_out_of_step() {
    let inputs = "id: {type: string, path: 'p[*].id'}, v: {type: string, path: 'p[*].v'}";
    let uneven = "<r>\n<p><id>a</id><v>1</v><v>2</v></p><p><id>b</id><id>c</id><v>3</v></p></r>";
    assert_fails(xml(inputs, "", uneven), &["line 2", "out of step"]);
    assert_fails(csv(inputs, "id,v\na|b,1\n"), &["line 2", "as long as `id`"]);
    assert_fails(json(inputs, r#"{"p[*].id":["a"],"p[*].v":[]}"#), &["as long as `id`"]);
    assert_eq!(csv(inputs, "id,v\na|b,1|2\n").unwrap(), "a|b,1|2");
}

#[test]
fn an_optional_json_input_does_not_go_missing_for_its_shape() {
    let at = |path: &str| format!("n: int8, v: {{type: int8, optional: true, path: '{path}'}}");
    for (path, value, expected) in [
        ("a.L1.F", r#"{"L1.F":5}"#, "1,5"),
        ("a.L1.F.x", r#"{"L1.F":{"x":5}}"#, "1,5"),
        ("a[*].L1.F", r#"[{"L1.F":5}]"#, "1,5"),
        ("a.b", "[]", "1,"),
        ("a[*].b", "null", "1,"),
    ] {
        assert_eq!(json(&at(path), &format!(r#"{{"n":1,"a":{value}}}"#)).as_deref(), Ok(expected), "{path}");
    }
    for (path, value) in
        [("a.b", r#"[{"b":5}]"#), ("a[*].b", r#"{"b":5}"#), ("a[0]", "5"), ("a.b", r#""{\"b\":5}""#)]
    {
        assert_fails(
            json(&at(path), &format!(r#"{{"n":1,"a":{value}}}"#)),
            &["field `v` is missing", "path"],
        );
    }
}

#[test]
fn json_records_within_a_wrapper_are_not_lost() {
    let inputs = "id: {type: string, optional: true}, v: {type: int8, optional: true}";
    let batch = r#"{"time":1,"values":[{"id":"a","v":1},{"id":"b","v":2}]}"#;
    assert_fails(json(inputs, batch), &["field `id`", "nested object", "`path`", "`read.record`"]);
    assert_eq!(json(inputs, r#"{"time":{"s":1}}"#).unwrap(), ",");
}

#[test]
fn a_time_means_what_its_zone_and_its_format_say() {
    let inputs = "at: {type: timestamp, format: '%F %T %Q'}";
    let input = "at\n2027-01-01 09:00:00 Asia/Tokyo\n";
    assert_eq!(read(InputFormat::Csv, inputs, "time_zone: UTC", input).unwrap(), "2027-01-01T00:00:00Z");
    let swapped = "at: {type: timestamp, format: '%Y-%d-%mT%TZ'}";
    let read = read(InputFormat::Csv, swapped, "time_zone: UTC", "at\n2027-03-04T08:00:00Z\n");
    assert_eq!(read.unwrap(), "2027-04-03T08:00:00Z");
    assert_fails(csv("at: timestamp", "at\nThu. 03/04/2027 08:00Z\n"), &["`read.date_order`"]);
}
