//! What a get does to a message before it is handed over: joins its segments, and converts its text with `iconv`.

use std::io::Write;
use std::process::{Command, Stdio};

use super::MqMessage;

pub const SEGMENT: i32 = 0x2;
pub const LAST_SEGMENT: i32 = 0x4;
const NATIVE: i32 = 546;
const FORMAT_ERROR: i32 = 2110;
const SOURCE_CCSID_ERROR: i32 = 2111;
const INCONSISTENT_CCSIDS: i32 = 2243;

/// The places of the segments of the logical message that `first` starts, unless some are still to come.
pub fn segments<'a>(
    first: &MqMessage,
    all: impl Iterator<Item = (&'a u64, &'a MqMessage)> + Clone,
) -> Option<Vec<u64>> {
    let (mut places, mut offset) = (Vec::new(), 0);
    let is_part =
        |other: &MqMessage| other.md[324..352] == first.md[324..352] && other.number(356) & SEGMENT != 0;
    loop {
        let (place, segment) =
            all.clone().find(|(_, other)| is_part(other) && other.number(352) == offset)?;
        places.push(*place);
        offset += segment.body.len() as i32;
        if segment.number(356) & LAST_SEGMENT != 0 {
            return Some(places);
        }
    }
}

/// Joins as many segments as have the first one's CCSID. Gives the message, how many that is, and any warning.
pub fn join(segments: &[&MqMessage]) -> (MqMessage, usize, i32) {
    let count = segments.iter().take_while(|segment| segment.number(28) == segments[0].number(28)).count();
    let body = segments[..count].iter().flat_map(|segment| segment.body.clone()).collect();
    let warning = if count < segments.len() { INCONSISTENT_CCSIDS } else { 0 };
    (MqMessage { md: segments[0].md.clone(), body }, count, warning)
}

/// The message with its text in UTF-8, or the warning with which it comes as it is.
pub fn to_utf8(message: &MqMessage) -> Result<MqMessage, i32> {
    let mut converted = message.clone();
    match message.text(32, 8).as_str() {
        "MQSTR" => converted.body = iconv(&message.body, message.number(28), message.number(24))?,
        "MQHRF2" => converted.body = convert_rfh2(message)?,
        _ => return Err(FORMAT_ERROR),
    }
    converted.set(24, NATIVE);
    converted.set(28, 1208);
    Ok(converted)
}

/// Converts one MQRFH2 in ASCII, and any text after it. Whatever else there may be is left to the application.
fn convert_rfh2(message: &MqMessage) -> Result<Vec<u8>, i32> {
    let number = |at: usize| {
        let bytes = message.body.get(at..at + 4).ok_or(FORMAT_ERROR)?.try_into().unwrap();
        Ok::<_, i32>(if message.number(24) & 0xf == 2 {
            i32::from_le_bytes(bytes)
        } else {
            i32::from_be_bytes(bytes)
        })
    };
    let (header, data) = message.body.split_at_checked(number(8)? as usize).ok_or(FORMAT_ERROR)?;
    if !header.starts_with(b"RFH ") || header.get(20..28) != Some(b"MQSTR   ") {
        return Err(FORMAT_ERROR);
    }
    let mut header = header.to_vec();
    let mut numbers =
        vec![(4, 2), (8, number(8)?), (12, NATIVE), (16, 1208), (28, number(28)?), (32, number(32)?)];
    let mut at = 36;
    while at < header.len() {
        numbers.push((at, number(at)?));
        at += 4 + number(at)? as usize;
    }
    for (at, value) in numbers {
        header[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }
    Ok([header, iconv(data, number(16)?, number(12)?)?].concat())
}

fn iconv(text: &[u8], ccsid: i32, encoding: i32) -> Result<Vec<u8>, i32> {
    let name = match ccsid {
        1208 => return Ok(text.into()),
        1200 => if encoding & 0xf == 2 { "UTF-16LE" } else { "UTF-16BE" }.into(),
        ccsid => format!("IBM{ccsid:03}"),
    };
    let mut command = Command::new("iconv");
    command
        .args(["-f", &name, "-t", "UTF-8"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let (mut input, text) = (child.stdin.take().unwrap(), text.to_vec());
    std::thread::spawn(move || input.write_all(&text));
    let output = child.wait_with_output().unwrap();
    if output.status.success() { Ok(output.stdout) } else { Err(SOURCE_CCSID_ERROR) }
}
