//! A message's metadata, from its MQMD and its properties. A field that is also an attribute has the attribute's name
//! and form, so that a map can pass it on.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use libmqm_sys as mq;
use serde_json::{Value, json};
use towline_connector::{Capabilities, Metadata, named_values};

use crate::attributes::{JMS_CLASSES, TYPES};
use crate::call::{Descriptor, Id};
use crate::decode::Details;
use crate::headers::STRING_FORMAT;
use crate::properties::{self, JMS_FIELDS, PropertyType};

/// The fields that a ready payload keeps on its way from one queue manager to another.
const CARRIED: [&str; 14] = [
    "message_id",
    "correlation_id",
    "group_id",
    "group_sequence",
    "group_last",
    "message_type",
    "feedback",
    "format",
    "priority",
    "persistence",
    "expiry",
    "reply_to_queue",
    "reply_to_manager",
    "jms_class",
];

/// The fields of `wmq`. `queue` is the listener's, unless it reads a topic.
pub(crate) fn describe(queue: Option<&str>, descriptor: &Descriptor, details: &Details) -> Value {
    let text = |field: &String| Some(field.clone()).filter(|field| !field.is_empty());
    let is_persistent = descriptor.persistence != mq::MQPER_NOT_PERSISTENT;
    let properties = &details.properties;
    let token = descriptor.accounting_token;
    json!({
        "queue": queue,
        "topic": details.topic,
        "message_id": id_text(&descriptor.message_id),
        "correlation_id": id_text(&descriptor.correlation_id),
        "group_id": id_text(&descriptor.group_id),
        "group_sequence": descriptor.group_sequence,
        "group_last": descriptor.flags & mq::MQMF_LAST_MSG_IN_GROUP != 0,
        "message_type": type_text(descriptor.message_type),
        "report": descriptor.report,
        "feedback": descriptor.feedback,
        "format": text(&details.format),
        "ccsid": details.ccsid,
        "encoding": details.encoding,
        "priority": descriptor.priority,
        "persistence": if is_persistent { "persistent" } else { "non_persistent" },
        "expiry": if descriptor.expiry > 0 { format!("{}00ms", descriptor.expiry) } else { "unlimited".into() },
        "backout_count": descriptor.backout_count,
        "reply_to_queue": text(&descriptor.reply_to_queue),
        "reply_to_manager": text(&descriptor.reply_to_manager),
        "time": put_time(&descriptor.put_time),
        "user": text(&descriptor.user),
        "application": text(&descriptor.application),
        "application_type": descriptor.application_type,
        "identity_data": text(&descriptor.identity_data),
        "origin_data": text(&descriptor.origin_data),
        "accounting_token": (token != [0; 32]).then(|| hex(&token)),
        "jms_class": details.class.as_deref().filter(|class| JMS_CLASSES.contains(class)),
        "properties": named_values(properties.iter().map(|each| (&each.name, each.text()))),
        "property_types": Value::from_iter(properties.iter().map(|each| (&each.name, each.kind.name))),
    })
}

/// The attributes that put a message on as it came, if it came from IBM MQ. Those that the transport sets are left out.
pub(crate) fn attributes(metadata: &Metadata, transport: &Capabilities) -> Vec<(String, String)> {
    let Some(fields) =
        metadata.has_source(|source| source == "wmq").then(|| metadata.facts()?.get("wmq")).flatten()
    else {
        return Vec::new();
    };
    let mut carried = Vec::from_iter(CARRIED.map(|name| (name.to_owned(), fields[name].clone())));
    // The first queue manager has sent the reports of arrival and delivery.
    let sent = i64::from(mq::MQRO_COA_WITH_FULL_DATA | mq::MQRO_COD_WITH_FULL_DATA);
    carried.push(("report".into(), fields["report"].as_i64().map(|report| report & !sent).into()));
    if fields["format"] != STRING_FORMAT {
        carried.push(("ccsid".into(), fields["ccsid"].as_i64().filter(|ccsid| *ccsid > 0).into()));
        carried.push(("encoding".into(), fields["encoding"].clone()));
    }
    for (name, value) in fields["properties"].as_object().into_iter().flatten() {
        if !properties::is_jms_name(name) || JMS_FIELDS.contains(&name.as_str()) {
            let attribute =
                PropertyType::attribute(fields["property_types"][name].as_str().unwrap_or("string"), name);
            let last = value.as_array().and_then(|values| values.last()).unwrap_or(value);
            carried.push((attribute, last.clone()));
        }
    }
    let own = Vec::from_iter(transport.attributes.iter().flatten().map(|(name, _)| subject(name)));
    carried.retain(|(name, value)| !value.is_null() && !own.contains(&subject(name)));
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    carried.into_iter().map(|(name, value)| (name, text(value))).collect()
}

/// What an attribute sets, whichever way it is written.
fn subject(attribute: &str) -> (bool, &str) {
    match properties::named_by(attribute) {
        Some((_, properties::CORRELATION_ID)) => (false, "correlation_id"),
        Some((_, properties::GROUP_ID)) => (false, "group_id"),
        Some((_, properties::GROUP_SEQUENCE)) => (false, "group_sequence"),
        Some((_, name)) => (true, name),
        None if attribute == "reply_to_manager" => (false, "reply_to_queue"),
        None => (false, attribute),
    }
}

/// An id as its text if it is printable ASCII padded with zero bytes, and otherwise as `ID:` and hex digits.
pub(crate) fn id_text(id: &Id) -> Option<String> {
    let bytes = &id[..=id.iter().rposition(|byte| *byte != 0)?];
    if bytes.iter().all(|byte| matches!(byte, b' '..=b'~')) && !bytes.starts_with(b"ID:") {
        return Some(String::from_utf8_lossy(bytes).into());
    }
    Some(format!("ID:{}", hex(id)))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn type_text(message_type: i32) -> String {
    let named = TYPES.iter().find(|(_, number)| *number == message_type);
    named.map_or_else(|| message_type.to_string(), |(name, _)| (*name).into())
}

/// Reads PutDate and PutTime, which are in UTC and end with hundredths of a second.
fn put_time(digits: &str) -> Option<Timestamp> {
    let (seconds, hundredths) = digits.split_at_checked(14)?;
    let time = DateTime::strptime("%Y%m%d%H%M%S%.f", format!("{seconds}.{hundredths}")).ok()?;
    Offset::UTC.to_timestamp(time).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn padded(bytes: &[u8]) -> Id {
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }

    #[test]
    fn an_id_is_text_only_where_that_names_the_same_bytes() {
        assert_eq!(id_text(&padded(b"")), None);
        assert_eq!(id_text(&padded(b"order 7")).unwrap(), "order 7");
        assert_eq!(id_text(&padded(b"a\0b")).unwrap(), format!("ID:{:0<48}", "610062"));
        assert_eq!(id_text(&padded(b"ID:1")).unwrap(), format!("ID:{:0<48}", "49443a31"));
    }

    #[test]
    fn the_put_time_keeps_its_hundredths() {
        assert_eq!(put_time("2027010108150025").unwrap().to_string(), "2027-01-01T08:15:00.25Z");
        assert_eq!(put_time(""), None);
    }
}
