//! The transforms that the benchmarks time.

use serde::Deserialize;

/// Does no work, so that all of its time is the cost of calling a plugin.
fn nothing(event: &[u8]) -> &[u8] {
    event
}

#[derive(Deserialize)]
struct Torque<'a> {
    serial: &'a str,
    station: &'a str,
    part: &'a str,
    count: i32,
    torque: f64,
    angle: f64,
    ok: bool,
    operator: &'a str,
    time: &'a str,
}

/// Makes the same bytes as an `ascii` payload of these fields.
fn ascii(event: Torque) -> String {
    let (mut count, mut torque, mut angle) = (itoa::Buffer::new(), zmij::Buffer::new(), zmij::Buffer::new());
    let [torque, angle] =
        [torque.format(event.torque), angle.format(event.angle)].map(|text| text.trim_end_matches(".0"));
    let ok = if event.ok { "true" } else { "false" };
    let mut row = String::with_capacity(128);
    for value in [
        event.serial,
        event.station,
        event.part,
        count.format(event.count),
        torque,
        angle,
        ok,
        event.operator,
        event.time,
    ] {
        if value.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\r' | b'\n')) {
            row.extend(["\"", &value.replace('"', "\"\""), "\""]);
        } else {
            row.push_str(value);
        }
        row.push(',');
    }
    row.pop();
    row
}

towline_plugin::export!(nothing, ascii);
