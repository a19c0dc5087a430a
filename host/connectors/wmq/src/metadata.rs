//! A message's metadata, from its MQMD and its properties. A field that is also an attribute has the attribute's name
//! and form, so that a map can pass it on.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use libmqm_sys as mq;
use serde_json::{Value, json};
use towline_connector::named_values;

use crate::call::{Descriptor, Id};

/// The fields of `wmq`.
pub(crate) fn describe(queue: &str, descriptor: &Descriptor, properties: &[(String, String)]) -> Value {
    let text = |field: &String| Some(field.clone()).filter(|field| !field.is_empty());
    let is_persistent = descriptor.persistence != mq::MQPER_NOT_PERSISTENT;
    json!({
        "queue": queue,
        "message_id": id_text(&descriptor.message_id),
        "correlation_id": id_text(&descriptor.correlation_id),
        "group_id": id_text(&descriptor.group_id),
        "group_sequence": descriptor.group_sequence,
        "group_last": descriptor.flags & mq::MQMF_LAST_MSG_IN_GROUP != 0,
        "message_type": type_text(descriptor.message_type),
        "format": text(&descriptor.format),
        "priority": descriptor.priority,
        "persistence": if is_persistent { "persistent" } else { "non_persistent" },
        "reply_to_queue": text(&descriptor.reply_to_queue),
        "reply_to_manager": text(&descriptor.reply_to_manager),
        "time": put_time(&descriptor.put_time),
        "user": text(&descriptor.user),
        "application": text(&descriptor.application),
        "properties": named_values(properties.iter().cloned()),
    })
}

/// An id as its text if it is printable ASCII padded with zero bytes, and otherwise as `ID:` and hex digits.
fn id_text(id: &Id) -> Option<String> {
    let bytes = &id[..=id.iter().rposition(|byte| *byte != 0)?];
    if bytes.iter().all(|byte| matches!(byte, b' '..=b'~')) && !bytes.starts_with(b"ID:") {
        return Some(String::from_utf8_lossy(bytes).into());
    }
    let mut text = String::from("ID:");
    for byte in id {
        _ = write!(text, "{byte:02x}");
    }
    Some(text)
}

fn type_text(message_type: i32) -> String {
    match message_type {
        mq::MQMT_DATAGRAM => "datagram".into(),
        mq::MQMT_REQUEST => "request".into(),
        mq::MQMT_REPLY => "reply".into(),
        mq::MQMT_REPORT => "report".into(),
        other => other.to_string(),
    }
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
