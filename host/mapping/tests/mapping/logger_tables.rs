//! Tables as loggers and test stands write them.

use towline_mapping::InputFormat::{Csv, Delimited};

use crate::*;

const PART: &str = "serial: string, torque: float64";
const REPORT: &str = "serial: {type: string, path: $root.Serial}, by: {type: string, path: $root.Operator, optional: true}, torque: float64";
/// Berlin's rules, which need no database of zones.
const BERLIN: &str = "time_zone: 'CET-1CEST,M3.5.0,M10.5.0/3'";

#[test]
fn lines_that_match_skip_are_not_data_wherever_they_stand() {
    let table = "# 5\" drive\nA,9\nserial;torque\n;Nm\nB;1,5\n# 1.5\n\"C\n# kept\";2\n//END";
    let read_with = |skip: &str| read(Csv, PART, &format!("skip: [{skip}]"), table);
    assert_eq!(read_with("'^#', '^A', '^;', '^//'").unwrap(), "B,1.5 \"C\n# kept\",2");
    assert_fails(read_with("'^#', '^A', '^//'"), &["line 4", "`read.skip`"]);
    assert_eq!(read(Delimited, PART, "skip: END$", "A,1\r\nTHE END\r\nB,2\r\n").unwrap(), "A,1 B,2");
}

#[test]
fn labelled_values_above_the_header_go_to_every_row() {
    for (title, operator) in [
        ("Serial,SN-1\nOperator,Ann\n", "Ann"),
        ("Report\nSerial:,SN-1,,\nLot,7\n\n", ""),
        ("Lot,7,Operator,Ann,Serial,SN-1\n", "Ann"),
        ("# Serial: SN-1\n# Operator = Ann, B.\n", "\"Ann, B.\""),
        ("Serial=SN-1,Operator=Ann\n", "Ann"),
        ("Serial,,SN-1\n", ""),
        ("Date,Serial,Operator\n2027-01-01,SN-1,Ann\n\n", "Ann"),
    ] {
        let events = read(Csv, REPORT, "", &format!("{title}Step,Torque\n1,4\n2,5\n"));
        assert_eq!(events, Ok(format!("SN-1,{operator},4 SN-1,{operator},5")), "{title}");
    }
}

#[test]
fn a_labelled_value_is_never_guessed_at() {
    for (input, cause) in [
        ("Step,Torque\n1,4\n", "line 2: field `serial` is missing"),
        ("Serial,Station\nSN-1,S2\n\nStep,Torque\n1,4\n", "after it or under it"),
        ("Serial,12,5\n\nStep,Torque\n1,4\n", "more than one cell"),
        ("Serial,A\nSerial,B\n\nStep,Torque\n1,4\n", "`serial` appears twice"),
        ("Serial,A\n\nStep,Torque\n1,4\nSerial,7\n2,5\n", "line 5: the row looks like a line of a title"),
        (
            "Serial,A\n\nStep,Torque\n1,4\nSerial,B\nStep,Moment\n",
            "no line is a header with the map's inputs",
        ),
        ("Serial,A\n\nStep,Torque\n1,4\nOperator,7\n", "no header follows"),
    ] {
        assert_fails(read(Csv, REPORT, "", input), &[cause]);
    }
}

#[test]
fn each_of_several_joined_reports_has_its_own_title() {
    let reports = "Report\nSerial,A\nOperator,Ann\n\nStep,Torque\n1,4\nStep,Torque\n2,5\nReport\nSerial,B\n\nStep,Torque\n1,6\n";
    assert_eq!(read(Csv, REPORT, "", reports).unwrap(), "A,Ann,4 A,Ann,5 B,,6");
}

#[test]
fn repeated_and_blank_headings_are_told_apart_by_their_order() {
    let inputs = r#"angle: {type: int8, path: 'Value[0]'}, torque: {type: int8, path: 'Value[1]'},
                    at: {type: string, path: '[""][0]'}, unit: {type: string, path: '[""][1]'}"#;
    assert_eq!(read(Csv, inputs, "", ",Value,VALUE,\nx,30,2,Nm\n").unwrap(), "30,2,x,Nm");
    let literal = "first: {type: int8, path: 'Data[1]'}";
    assert_eq!(read(Csv, literal, "", "Data[0],Data[1]\n5,6\n").unwrap(), "6");
    assert_eq!(read(Csv, PART, "", "Serial,Torque,\nA,1.5,x\nB,2.5,7\n").unwrap(), "A,1.5 B,2.5");
    assert_fails(read(Csv, PART, "", "Serial,Torque,\nA,1,5\n"), &["line 2", "needs quotes"]);
}

#[test]
fn an_abbreviation_means_what_it_does_in_the_maps_zone() {
    let time = |settings: &str, written: &str| read(Delimited, "at: timestamp", settings, written);
    assert_eq!(
        time(BERLIN, "2027-10-31 02:30 CEST\n2027-10-31 02:30 cet").unwrap(),
        "2027-10-31T00:30:00Z 2027-10-31T01:30:00Z"
    );
    assert_eq!(
        time("time_zone: 'CST6CDT,M3.2.0,M11.1.0'", "2027-01-05 12:00 CST").unwrap(),
        "2027-01-05T18:00:00Z"
    );
    assert_eq!(time("time_zone: 'CST-8'", "2027-01-05 12:00 CST").unwrap(), "2027-01-05T04:00:00Z");
    assert_eq!(time("", "2027-07-05 12:00 MESZ").unwrap(), "2027-07-05T10:00:00Z");
    for (settings, written) in
        [("", "2027-01-05 12:00 CST"), (BERLIN, "2027-01-05 12:00 EST"), (BERLIN, "2027-07-05 12:00 CET")]
    {
        assert_fails(time(settings, written), &["abbreviation", "`read.time_zone`"]);
    }
    let by_pattern =
        read(Delimited, "at: {type: timestamp, format: '%d%m%Y %H%M %Z'}", BERLIN, "05072027 1200 CEST");
    assert_eq!(by_pattern.unwrap(), "2027-07-05T10:00:00Z");
}

/// The hours and minutes in UTC of some local times on the day that repeats an hour.
fn in_order(times: &str) -> Result<String, String> {
    let rows: String = times.split(' ').map(|time| format!("2027-10-31,{time}\n")).collect();
    let settings = format!("{BERLIN}, clock_change: in_order");
    let events = read(Delimited, "at: {type: timestamp, path: [Date, Time]}", &settings, &rows)?;
    Ok(events.split(' ').map(|time| &time[11..16]).collect::<Vec<_>>().join(" "))
}

#[test]
fn the_order_of_a_log_says_which_of_two_moments_a_time_is() {
    for (local, utc) in [
        ("01:50 02:20 02:50 02:20 02:50 03:20", "23:50 00:20 00:50 01:20 01:50 02:20"),
        ("02:45 02:15", "00:45 01:15"),
        ("01:59 02:00 02:01", "23:59 00:00 00:01"),
        ("01:59 02:01 02:00 02:02", "23:59 00:01 00:00 00:02"),
        ("00:00 01:00 02:00 02:00 03:00", "22:00 23:00 00:00 01:00 02:00"),
        (
            "00:00 00:00 01:00 01:00 02:00 02:00 02:00 02:00",
            "22:00 22:00 23:00 23:00 00:00 00:00 01:00 01:00",
        ),
    ] {
        assert_eq!(in_order(local).as_deref(), Ok(utc));
    }
}

#[test]
fn a_log_whose_order_does_not_say_is_refused() {
    for (local, line) in [
        ("02:30", "line 1:"),
        ("02:30 02:59 03:00", "line 1:"),
        ("00:10 02:30 04:50", "line 2:"),
        ("03:10 02:50 02:10", "line 2:"),
        ("01:59 02:39 02:40 02:35 02:41", "line 4:"),
        ("02:50 02:10 02:50 02:10", "line 4:"),
    ] {
        assert_fails(in_order(local), &[line, "order of the input's times", "`read.clock_change`"]);
    }
}

#[test]
fn the_order_counts_in_json_however_that_arrives() {
    let map = try_map(
        "at: timestamp, n: int8",
        "ascii: {fields: [at]}",
        &format!("read: {{{BERLIN}, clock_change: in_order}}"),
    );
    let events = ["00", "01", "02", "02"]
        .map(|hour| format!("{{\"at\": \"2027-10-31 {hour}:00\", \"n\": 1, \"x\": \"{}\"}}", "x".repeat(99)));
    assert_eq!(
        render(&map.unwrap(), events.concat()).unwrap()[2..],
        ["2027-10-31T00:00:00Z", "2027-10-31T01:00:00Z"]
    );
}

#[test]
fn a_heading_with_another_sign_or_unit_is_another_column() {
    let column = |path: &str, table| {
        read(Csv, &format!("n: int8, v: {{type: int8, path: '{path}', optional: true}}"), "", table)
    };
    assert_eq!(column("-Tol", "n,+ Tol,- Tol\n1,2,3\n").unwrap(), "1,3");
    assert_eq!(column("-Tol", "n,+Tol\n1,2\n").unwrap(), "1,");
    assert_eq!(column("Count >5um", "n,Count <5um\n1,2\n").unwrap(), "1,");
    assert_eq!(column("Part-Count", "n,part count\n1,2\n").unwrap(), "1,2");
    assert_eq!(column(r##"["#"]"##, "n,#\n1,2\n").unwrap(), "1,2");
    assert_fails(column("Temp (F)", "n,Temp (C)\n1,2\n"), &["no column `Temp (F)`"]);
    let both = "high: {type: int8, path: +Tol}, low: {type: int8, path: -Tol}";
    assert_eq!(read(Csv, both, "", "- tol,+ tol\n3,2\n").unwrap(), "2,3");
}

#[test]
fn one_reports_times_say_nothing_of_the_next_reports() {
    let reports =
        "Logger: A\nat,v\n2027-10-31 01:50,1\n2027-10-31 02:40,1\nLogger: B\nat,v\n2027-10-31 02:10,1\n";
    let inputs = "at: timestamp, by: {type: string, path: $root.Logger}";
    assert_fails(
        read(Csv, inputs, &format!("{BERLIN}, clock_change: in_order"), reports),
        &["line 7:", "order"],
    );
}
