//! Turns a record into JSON events: its body from any format and encoding, and its metadata as fields of each event.
//!
//! Each function's `cover` is told how much memory the JSON takes as it grows, and can end the work.

use std::borrow::Cow;
use std::io::Read;

use towline_connector::content_type::{CONTENT_TYPE, charset_named};
use towline_connector::{Charset, Metadata, Record, Rejection, RejectionKind};
use towline_mapping::{Event, Fault, InputFormat, Inputs, JsonEvents, Next};

use super::rejections::at_line;
use super::{Arrival, Converter, empty_body};

/// How much JSON is made between two calls of `cover`.
const TRANSCODING_STEP_BYTES: usize = 256 * 1024;

/// The events in a record, or `None` if its decoder has made no event of it.
/// `format` is what the listener insists on. Without it, the map or the content type decides.
pub(crate) fn events_of<'a>(
    converter: &Converter,
    record: &'a Record,
    format: Option<InputFormat>,
    arrival: &Arrival,
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Option<Cow<'a, [u8]>>, Rejection> {
    if record.body.is_empty() {
        return Err(empty_body());
    }
    let mut events = match converter.decode(&record.body, arrival)? {
        Some(decoded) if decoded.is_empty() => return Ok(None),
        Some(decoded) => decoded.into(),
        None => to_json(converter, record, format, &mut cover)?,
    };
    if let Some(members) = metadata_members(&record.metadata) {
        events = with_members(converter, &events, &members, |size| cover(events.len() + size))?.into();
    }
    if let Cow::Owned(json) = &events {
        cover(json.len())?;
    }
    Ok(Some(events))
}

fn to_json<'a>(
    converter: &Converter,
    record: &'a Record,
    format: Option<InputFormat>,
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Cow<'a, [u8]>, Rejection> {
    let Record { body, headers, .. } = record;
    let format = format.unwrap_or_else(|| {
        let content_type = headers.iter().find(|(name, _)| name == CONTENT_TYPE);
        converter
            .source
            .read
            .format_of(content_type.and_then(|(_, value)| InputFormat::of_content_type(value)))
    });
    let is_json = matches!(format, InputFormat::Json | InputFormat::Jsonl);
    match charset_named(headers).filter(|_| format != InputFormat::Raw) {
        Some(Charset::Utf8) if is_json => {}
        None if is_json && !converter.source.read.names_encoding() => {}
        None => return transcode(converter, format, body, cover).map(Into::into),
        Some(charset) => {
            // A byte order mark overrides `read.encoding` and any XML declaration, which no longer apply.
            let mut text = "\u{feff}".as_bytes().to_vec();
            charset.decoding(&body[..]).read_to_end(&mut text).map_err(Rejection::unavailable)?;
            return transcode(converter, format, &text, |size| cover(text.len() + size)).map(Into::into);
        }
    }
    match decode_text(body)? {
        text if text.trim_ascii_start().is_empty() => Err(empty_body()),
        Cow::Borrowed(text) => Ok(text.as_bytes().into()),
        Cow::Owned(text) => Ok(text.into_bytes().into()),
    }
}

fn transcode(
    converter: &Converter,
    format: InputFormat,
    body: &[u8],
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Vec<u8>, Rejection> {
    let reject = |error| converter.reject_read(error);
    let mut json = Vec::with_capacity(2 * body.len() + 256);
    let mut stream = converter.source.stream(format, body).map_err(reject)?;
    while !stream.fill(&mut json, TRANSCODING_STEP_BYTES).map_err(reject)? {
        cover(json.len())?;
    }
    Ok(json)
}

/// Metadata as the members of a JSON object, without the braces.
pub(crate) fn metadata_members(metadata: &Metadata) -> Option<String> {
    let mut members = serde_json::to_string(metadata.fields()?).ok()?;
    members.pop();
    members.remove(0);
    Some(members)
}

/// The same events on the same lines, each with these members in front of its own.
fn with_members(
    converter: &Converter,
    json: &[u8],
    members: &str,
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Vec<u8>, Rejection> {
    let no_inputs = Inputs::default();
    let mut events = JsonEvents::default();
    let mut event = Event::default();
    let mut enlarged = Vec::with_capacity(json.len() + members.len() + 1);
    let mut copied = 0;
    while let Next::Event(object) =
        events.next(json, true, &no_inputs, &mut event).map_err(|error| converter.reject_event(&error))?
    {
        cover(enlarged.len())?;
        let after_brace = events.event_offset() + 1;
        enlarged.extend_from_slice(&json[copied..after_brace]);
        enlarged.extend_from_slice(members.as_bytes());
        if object[1..].trim_ascii_start() != b"}" {
            enlarged.push(b',');
        }
        copied = after_brace;
    }
    enlarged.extend_from_slice(&json[copied..]);
    Ok(enlarged)
}

/// Reads bytes as UTF-8, or as their byte order mark says.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Rejection> {
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(bytes);
    if !is_broken {
        return Ok(text);
    }
    let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) as u64 + 1;
    Err(at_line(line, Rejection::new(RejectionKind::Malformed, Fault::NotUtf8)))
}
