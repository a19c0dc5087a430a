//! A bad record as a dead letter. Its headers hold all that a retry needs to submit it as its listener did.

use serde_json::{Map, Value};
use towline_connector::pattern::SECRET_MARK;
use towline_connector::{Bytes, DEAD_LETTER_HEADER, DeadLetter, Message, Metadata, Record, Target};
use towline_mapping::InputFormat;

/// The end of the name of the header that holds a record's metadata, as the members of a JSON object.
const METADATA: &str = "members";

/// The record's own headers, and those that say where it came from and where it was going.
pub(super) fn headers_of(
    letter: &DeadLetter,
    format: Option<InputFormat>,
    is_secret: bool,
) -> Vec<(String, String)> {
    let own = letter.record.headers.iter().filter(|(name, _)| !name.starts_with(DEAD_LETTER_HEADER));
    let mut headers: Vec<_> = own.cloned().collect();
    let mut add =
        |name: &str, value: &str| headers.push((format!("{DEAD_LETTER_HEADER}{name}"), value.into()));
    add("source", letter.source);
    match letter.target {
        Target::Map(name) => add("map", name),
        Target::Transport(name) => add("transport", name),
    }
    if let Some(format) = format {
        add("format", format_name(format));
    }
    if let Some(members) = metadata_members(&letter.record.metadata) {
        add(METADATA, &members);
    }
    if is_secret {
        headers.push((SECRET_MARK.into(), String::new()));
    }
    headers
}

/// Metadata as the members of a JSON object, without the braces.
fn metadata_members(metadata: &Metadata) -> Option<String> {
    let mut members = serde_json::to_string(metadata.fields()?).ok()?;
    members.pop();
    members.remove(0);
    Some(members)
}

fn format_name(format: InputFormat) -> &'static str {
    match format {
        InputFormat::Json => "json",
        InputFormat::Jsonl => "jsonl",
        InputFormat::Csv => "csv",
        InputFormat::Delimited => "delimited",
        InputFormat::Xml => "xml",
        InputFormat::Raw => "raw",
    }
}

/// The record that a dead letter was made of.
pub fn record_of_dead_letter(message: &Message) -> Record {
    let mut headers = message.attributes().headers;
    let members = headers.iter().rfind(|(name, _)| name.strip_prefix(DEAD_LETTER_HEADER) == Some(METADATA));
    let fields: Option<Map<String, Value>> =
        members.and_then(|(_, members)| serde_json::from_str(&format!("{{{members}}}")).ok());
    headers.retain(|(name, _)| !name.starts_with(DEAD_LETTER_HEADER) && name != SECRET_MARK);
    let metadata = fields.unwrap_or_default().into();
    Record { headers, metadata, ..Record::new(Bytes::copy_from_slice(message.payload())) }
}
