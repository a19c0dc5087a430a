//! Turns a message's bytes into a body and headers. Text and bytes come as they are, and any other value as JSON.

use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{Bytes, Record};

use crate::encoding::{DecodeError, Described, Item, NULL};
use crate::json::JsonWriter;

pub(crate) const HEADER: Described = (0x70, "amqp:header:list");
const DELIVERY_ANNOTATIONS: Described = (0x71, "amqp:delivery-annotations:map");
const MESSAGE_ANNOTATIONS: Described = (0x72, "amqp:message-annotations:map");
pub(crate) const PROPERTIES: Described = (0x73, "amqp:properties:list");
pub(crate) const APPLICATION_PROPERTIES: Described = (0x74, "amqp:application-properties:map");
const DATA: Described = (0x75, "amqp:data:binary");
const SEQUENCE: Described = (0x76, "amqp:amqp-sequence:list");
const VALUE: Described = (0x77, "amqp:amqp-value:*");
const FOOTER: Described = (0x78, "amqp:footer:map");
/// The sections that brokers may change on a message's way, and that the listener steps over.
const ANNOTATIONS: [Described; 4] = [HEADER, DELIVERY_ANNOTATIONS, MESSAGE_ANNOTATIONS, FOOTER];

const CONTENT_TYPE_FIELD: usize = 6;

/// Gives a message's own annotations, if it has any, and the bytes that its sender wrote after them.
pub(crate) fn split_annotations(mut message: &[u8]) -> (Option<Item<'_>>, &[u8]) {
    let mut annotations = None;
    loop {
        let mut rest = message;
        match Item::read(&mut rest) {
            Ok(section) if section.is(MESSAGE_ANNOTATIONS) => annotations = Some(section),
            Ok(section) if section.is(HEADER) || section.is(DELIVERY_ANNOTATIONS) => {}
            _ => return (annotations, message),
        }
        message = rest;
    }
}

pub(crate) fn decode(message: &Bytes) -> Result<Record, DecodeError> {
    let mut json = JsonWriter::for_message(message.len());
    let mut headers = Vec::new();
    let mut content_type = None;
    let mut body_sections = Vec::new();
    let mut rest = &message[..];
    while !rest.is_empty() {
        let section = Item::read(&mut rest)?;
        if section.is(PROPERTIES) {
            let field = section.field(CONTENT_TYPE_FIELD).and_then(|field| field.text());
            content_type = field.map(|text| String::from_utf8_lossy(text).into_owned());
        } else if section.is(APPLICATION_PROPERTIES) {
            let mut properties = section.elements()?;
            while let Some((name, value)) = properties.next_pair()? {
                headers.push((header_text(name, &mut json)?, header_text(value, &mut json)?));
            }
        } else if [DATA, SEQUENCE, VALUE].into_iter().any(|kind| section.is(kind)) {
            body_sections.push(section);
        } else if !ANNOTATIONS.into_iter().any(|kind| section.is(kind)) {
            return Err(DecodeError::Section);
        }
    }
    let (body, content_type) = match body_sections[..] {
        [] | [Item { code: NULL, .. }] => (Bytes::new(), None),
        [only] if only.binary().is_some() => (message.slice_ref(only.data), content_type),
        [only] if only.is(VALUE) && matches!(only.code, 0xa1 | 0xb1) => {
            let kind =
                content_type.as_deref().and_then(|kind| kind.split(';').next()).unwrap_or("text/plain");
            str::from_utf8(only.data).map_err(|_| DecodeError::NotUtf8)?;
            (message.slice_ref(only.data), Some(format!("{kind}; charset=utf-8")))
        }
        _ if body_sections.iter().all(|section| section.is(DATA)) => {
            (join_data(&body_sections)?, content_type)
        }
        _ => (as_json(&body_sections, &mut json)?.into(), Some("application/json".into())),
    };
    headers.extend(content_type.map(|kind| (CONTENT_TYPE.into(), kind)));
    Ok(Record { headers, ..Record::new(body) })
}

/// RabbitMQ passes on a header of AMQP 0-9-1 as a string whatever its bytes are, which must not keep its message out.
pub(crate) fn header_text(item: Item, json: &mut JsonWriter) -> Result<String, DecodeError> {
    item.text().map_or_else(|| json.text(item), |text| Ok(String::from_utf8_lossy(text).into()))
}

fn join_data(sections: &[Item]) -> Result<Bytes, DecodeError> {
    let mut body = Vec::new();
    for section in sections {
        body.extend_from_slice(section.binary().ok_or(DecodeError::Type(section.code))?);
    }
    Ok(body.into())
}

/// One value, or the elements of all the sequence sections as one array.
fn as_json(sections: &[Item], json: &mut JsonWriter) -> Result<String, DecodeError> {
    let mut out = String::new();
    match sections {
        [value] if value.is(VALUE) => json.write(*value, &mut out)?,
        _ if sections.iter().all(|section| section.is(SEQUENCE)) => {
            let mut separator = "";
            out.push('[');
            for section in sections {
                for element in section.elements()? {
                    out.push_str(std::mem::replace(&mut separator, ","));
                    json.write(element?, &mut out)?;
                }
            }
            out.push(']');
        }
        _ => return Err(DecodeError::SecondBody),
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An annotation that is an array of maps, a content type, a property, and a map of a list and a timestamp.
    const SAMPLE: &[u8] = b"\0\x53\x72\xc1\x10\x02\xa3\x01d\xe0\x0a\x01\xc1\x07\x02\xa3\x01q\xa1\x01w\
        \0\x53\x73\xc0\x0a\x07\x40\x40\x40\x40\x40\x40\xa3\x01t\
        \0\x53\x74\xc1\x06\x02\xa1\x01p\x54\xfe\
        \0\x53\x77\xc1\x16\x04\xa1\x01a\xc0\x04\x02\x41\x52\x07\xa1\x01t\x83\0\0\0\0\0\0\x03\xe8";

    fn body(message: &[u8]) -> Result<String, DecodeError> {
        decode(&Bytes::copy_from_slice(message)).map(|record| String::from_utf8_lossy(&record.body).into())
    }

    fn value(encoded: &[u8]) -> Result<String, DecodeError> {
        body(&[b"\0\x53\x77", encoded].concat())
    }

    #[test]
    fn annotations_are_stepped_over_and_a_map_becomes_json() {
        let record = decode(&SAMPLE.into()).unwrap();
        assert_eq!(record.body, r#"{"a":[true,7],"t":"1970-01-01T00:00:01Z"}"#);
        assert_eq!(record.headers[0], ("p".into(), "-2".into()));
    }

    #[test]
    fn every_section_of_a_body_is_taken() {
        assert_eq!(body(&b"\0\x53\x75\xa0\x02ab".repeat(20)).unwrap(), "ab".repeat(20));
        assert_eq!(
            body(b"\0\x53\x76\xc0\x02\x01\x43\0\x53\x76\x45\0\x53\x76\xc0\x02\x01\x42").unwrap(),
            "[0,false]"
        );
        assert_eq!(body(b"\0\xa3\x10amqp:data:binary\xa0\x01a\0\x53\x78\xc1\x01\0").unwrap(), "a");
        assert_eq!(body(b"\0\x53\x75\xa0\x01a\0\x53\x77\xa1\x01b"), Err(DecodeError::SecondBody));
    }

    #[test]
    fn numbers_keep_their_digits() {
        for (encoded, expected) in [
            (&b"\x72\x3d\xcc\xcc\xcd"[..], "0.1"),
            (b"\x80\xff\xff\xff\xff\xff\xff\xff\xff", "18446744073709551615"),
            (b"\x61\x80\0", "-32768"),
            (b"\x74\x31\x80\x12\x75", "47.25"),
            (b"\x74\x77\xf8\x96\x7f", "9999999e90"),
            (b"\x84\xb1\x60\0\0\0\0\0\x05", "-0.005"),
            (b"\x94\x30\x40\0\0\0\0\0\0\0\0\0\0\0\0\0\x01", "1"),
            (b"\xe0\x04\x02\x54\x01\xff", "[1,-1]"),
        ] {
            assert_eq!(value(encoded).unwrap(), expected);
        }
    }

    #[test]
    fn a_small_message_cannot_take_much_memory_or_stack() {
        assert_eq!(value(b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40"), Err(DecodeError::TooLarge));
        let mut nested = vec![0x45];
        for _ in 0..1000 {
            nested = [&[0xd0][..], &(nested.len() as u32 + 4).to_be_bytes(), &[0, 0, 0, 1], &nested].concat();
        }
        assert_eq!(value(&nested), Err(DecodeError::TooDeep));
    }

    #[test]
    fn a_damaged_message_is_refused_or_gives_valid_json() {
        towline_fuzzing::fuzz("amqp-message", 20_000, &[SAMPLE], |bytes, _| {
            split_annotations(bytes).0.and_then(|annotations| annotations.get("d"));
            crate::metadata::describe("a", bytes);
            let Ok(record) = decode(&Bytes::copy_from_slice(bytes)) else { return false };
            if record.headers.last().is_some_and(|(_, kind)| kind == "application/json") {
                serde_json::from_slice::<serde::de::IgnoredAny>(&record.body).unwrap();
            }
            true
        });
    }
}
