//! Turns the body that a caller sent into JSON events.

use std::borrow::Cow;
use std::io::Read;

use towline_charset::Charset;
use towline_mapping::{Event, EventError, Fault, InputFormat, Inputs, JsonEvents, Next};
use towline_transports::{CONTENT_TYPE, Rejection, RejectionKind, charset_named};

use super::unavailable;
use crate::Converter;
use crate::convert::bad_event;

/// `format` is what the listener insists on. Without it, the map or the content type says. `cover` hears how much
/// memory the JSON takes as it grows, and can end the work.
pub(super) fn to_json<'a>(
    converter: &Converter,
    (bytes, headers): (&'a [u8], &[(String, String)]),
    format: Option<InputFormat>,
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Cow<'a, [u8]>, Rejection> {
    let named = headers.iter().find(|(name, _)| name == CONTENT_TYPE);
    let format = format.unwrap_or_else(|| {
        converter.source.read.format_of(named.and_then(|(_, value)| InputFormat::of_content_type(value)))
    });
    let is_json = matches!(format, InputFormat::Json | InputFormat::Jsonl);
    match charset_named(headers).filter(|_| format != InputFormat::Raw) {
        Some(Charset::Utf8) if is_json => {}
        None if is_json && !converter.source.read.names_encoding() => {}
        None => return converter.transcode(format, bytes, cover).map(Into::into),
        Some(charset) => {
            // The mark keeps any other word on the encoding from counting.
            let mut text = "\u{feff}".as_bytes().to_vec();
            charset.decoding(bytes).read_to_end(&mut text).map_err(unavailable)?;
            return converter.transcode(format, &text, |size| cover(text.len() + size)).map(Into::into);
        }
    }
    match decode_text(bytes)? {
        text if text.trim_ascii_start().is_empty() => Err(empty()),
        Cow::Borrowed(text) => Ok(text.as_bytes().into()),
        Cow::Owned(text) => Ok(text.into_bytes().into()),
    }
}

/// The same events on the same lines, each with these members in front of its own.
pub(super) fn with_members(
    json: &[u8],
    members: &str,
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Vec<u8>, Rejection> {
    let (mut events, mut event, nothing) = (JsonEvents::default(), Event::default(), Inputs::default());
    let (mut enlarged, mut copied) = (Vec::with_capacity(json.len() + members.len() + 1), 0);
    while let Next::Event(object) =
        events.next(json, true, &nothing, &mut event).map_err(|error| bad_event(&error))?
    {
        cover(enlarged.len())?;
        let inside = events.event_offset() + 1;
        enlarged.extend_from_slice(&json[std::mem::replace(&mut copied, inside)..inside]);
        enlarged.extend_from_slice(members.as_bytes());
        enlarged.extend((object[1..].trim_ascii_start() != b"}").then_some(b','));
    }
    enlarged.extend_from_slice(&json[copied..]);
    Ok(enlarged)
}

/// UTF-8, or what a byte order mark says.
pub(crate) fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Rejection> {
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(bytes);
    if !is_broken {
        return Ok(text);
    }
    let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) as u64 + 1;
    Err(bad_event(&EventError { line, fault: Fault::NotUtf8 }))
}

pub(crate) fn empty() -> Rejection {
    Rejection::new(RejectionKind::Malformed, "the body is empty")
}
