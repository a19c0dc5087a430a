//! Reads an HTML form as one event.

use percent_encoding::percent_decode;
use serde_json::Value;
use towline_connector::content_type::{CONTENT_TYPE, charset_named};
use towline_connector::{Record, Rejection, RejectionKind, named_values};
use towline_mapping::{Fault, InputSchema};

/// The fields of a record that is a form, as a JSON object. An empty one is left out, and one that the map takes as an
/// array is one even if it has a single value.
pub(super) fn as_json(record: &Record, schema: &InputSchema) -> Result<Option<Vec<u8>>, Rejection> {
    let Some((_, content_type)) = record.headers.iter().find(|(name, _)| name == CONTENT_TYPE) else {
        return Ok(None);
    };
    let is =
        |kind: &str| content_type.get(..kind.len()).is_some_and(|start| start.eq_ignore_ascii_case(kind));
    if is("multipart/form-data") {
        let problem =
            "a multipart form is not read; post its fields URL-encoded, or its file as the whole body";
        return Err(Rejection::new(RejectionKind::Malformed, problem));
    }
    // curl and many devices give this content type to all that they post, so only a body that starts with a name is one.
    let body = record.body.trim_ascii();
    let starts_with_name =
        body.first().is_some_and(|first| first.is_ascii_alphanumeric() || b"_%$@".contains(first));
    if !is("application/x-www-form-urlencoded") || !starts_with_name || !body.contains(&b'=') {
        return Ok(None);
    }
    let charset = charset_named(&record.headers).unwrap_or(schema.read.charset());
    let decode = |part: &[u8]| {
        let spaced: Vec<u8> = part.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
        let bytes: Vec<u8> = percent_decode(&spaced).collect();
        std::io::read_to_string(charset.decoding(&bytes[..]))
            .map_err(|_| Rejection::new(RejectionKind::Malformed, Fault::NotUtf8))
    };
    let mut fields = Vec::new();
    for field in body.split(|byte| *byte == b'&').filter(|field| !field.is_empty()) {
        let mut parts = field.splitn(2, |byte| *byte == b'=');
        let (name, value) =
            (decode(parts.next().unwrap_or_default())?, decode(parts.next().unwrap_or_default())?);
        fields.extend(
            (!value.is_empty()).then(|| (name.strip_suffix("[]").unwrap_or(&name).to_owned(), value)),
        );
    }
    let mut event = named_values(fields);
    for (name, value) in event.as_object_mut().into_iter().flatten() {
        if value.is_string() && schema.takes_array(name) {
            *value = Value::Array(vec![value.take()]);
        }
    }
    Ok(Some(event.to_string().into_bytes()))
}
