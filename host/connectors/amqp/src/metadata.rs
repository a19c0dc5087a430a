//! A message's metadata, from its header, its properties and its application properties.

use serde_json::Value;
use towline_connector::named_values;

use crate::decode::{APPLICATION_PROPERTIES, HEADER, PROPERTIES, header_text};
use crate::encoding::{Item, NULL};
use crate::json::JsonWriter;

/// The fields of the properties section that are metadata, with their places in it.
const PROPERTY_FIELDS: [(&str, usize); 9] = [
    ("message_id", 0),
    ("user", 1),
    ("to", 2),
    ("subject", 3),
    ("reply_to_queue", 4),
    ("correlation_id", 5),
    ("content_type", 6),
    ("time", 9),
    ("group_id", 10),
];
const PRIORITY_FIELD: usize = 1;
/// The priority of a message that states none.
const DEFAULT_PRIORITY: u64 = 4;

/// The fields of `amqp`, for a message that has been decoded without an error.
pub(crate) fn describe(address: &str, message: &[u8]) -> Value {
    let mut json = JsonWriter::for_message(message.len());
    let mut rest = message;
    let sections = Vec::from_iter(std::iter::from_fn(|| Item::read(&mut rest).ok()).filter(has_metadata));
    let section = |kind| sections.iter().find(|section| section.is(kind));
    let mut fields = Value::from_iter([("address", address)]);
    for (name, place) in PROPERTY_FIELDS {
        let item = section(PROPERTIES).and_then(|section| section.field(place));
        fields[name] = match item {
            // A user's name is binary in AMQP, but text for every broker.
            Some(item) if name == "user" => item.binary().map(String::from_utf8_lossy).into(),
            Some(item) => text_of(item, &mut json).into(),
            None => Value::Null,
        };
    }
    let priority = section(HEADER).and_then(|header| header.field(PRIORITY_FIELD)?.unsigned());
    fields["priority"] = priority.unwrap_or(DEFAULT_PRIORITY).into();
    let mut properties = Vec::new();
    if let Some(mut elements) = section(APPLICATION_PROPERTIES).and_then(|section| section.elements().ok()) {
        while let Ok(Some((name, value))) = elements.next_pair() {
            properties.extend(text_of(name, &mut json).map(|name| (name, text_of(value, &mut json))));
        }
    }
    fields["properties"] = named_values(properties);
    fields
}

fn has_metadata(section: &Item) -> bool {
    [HEADER, PROPERTIES, APPLICATION_PROPERTIES].into_iter().any(|kind| section.is(kind))
}

fn text_of(item: Item, json: &mut JsonWriter) -> Option<String> {
    header_text(item, json).ok().filter(|_| item.code != NULL)
}
