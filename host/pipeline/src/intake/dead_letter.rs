//! A bad record as a dead letter. Its headers hold all that a retry needs to submit it as its listener did.

use serde_json::{Map, Value};
use towline_connector::pattern::SECRET_MARK;
use towline_connector::{Bytes, DEAD_LETTER_HEADER, DeadLetter, Message, Metadata, Record, Target};
use towline_mapping::InputFormat;

/// The ends of the names of the headers that hold a record's metadata: all of its facts, and the members that its events
/// gain. Each has a JSON object without the braces.
const FACTS: &str = "metadata";
const MEMBERS: &str = "members";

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
        add("format", format.name());
    }
    let metadata = &letter.record.metadata;
    for (name, object) in [(FACTS, metadata.facts()), (MEMBERS, metadata.members())] {
        if let Some(text) = object.and_then(without_braces) {
            add(name, &text);
        }
    }
    if is_secret {
        headers.push((SECRET_MARK.into(), String::new()));
    }
    headers
}

fn without_braces(object: &Map<String, Value>) -> Option<String> {
    let mut members = serde_json::to_string(object).ok()?;
    members.pop();
    members.remove(0);
    Some(members)
}

/// The record that a dead letter was made of.
pub fn record_of_dead_letter(message: &Message) -> Record {
    let mut headers = message.attributes().headers;
    let object = |end: &str| -> Option<Map<String, Value>> {
        let (_, text) =
            headers.iter().rfind(|(name, _)| name.strip_prefix(DEAD_LETTER_HEADER) == Some(end))?;
        serde_json::from_str(&format!("{{{text}}}")).ok()
    };
    let members = object(MEMBERS).unwrap_or_default();
    let facts = object(FACTS).unwrap_or_else(|| members.clone());
    let metadata = Metadata::from(facts).with_members(members);
    headers.retain(|(name, _)| !name.starts_with(DEAD_LETTER_HEADER) && name != SECRET_MARK);
    Record { headers, metadata, ..Record::new(Bytes::copy_from_slice(message.payload())) }
}
