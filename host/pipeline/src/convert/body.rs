//! Readies a record's body for reading, whatever its format and its encoding.

use std::borrow::Cow;
use std::io::Read;

use towline_connector::content_type::{CONTENT_TYPE, charset_named};
use towline_connector::files::Outline;
use towline_connector::{Charset, Record, Rejection, RejectionKind};
use towline_mapping::{Fault, InputFormat, Parser, Piece, Reader};

use super::decoder::decode_each;
use super::rejections::at_line;
use super::{Arrival, Converter, empty_body, form};

/// How much a parsed body grows between two calls of `cover`.
const PARSING_STEP_BYTES: usize = 256 * 1024;

/// The events of a record.
pub(crate) struct RecordEvents<'a> {
    pub reader: Reader<'a>,
    /// True if each event's JSON is just what the record has, so that the mapping log needs no original.
    pub are_verbatim: bool,
}

/// The events of each record, or `None` for one of which the decoder has made no event.
///
/// `format` is what the listener insists on. Without it, the map or the content type decides. `cover` is told how much
/// memory the readers take as that grows, and can end the work.
pub(crate) fn read_records<'a>(
    converter: &'a Converter,
    records: &'a [Record],
    format: Option<InputFormat>,
    arrival: &Arrival,
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Vec<Option<RecordEvents<'a>>>, Rejection> {
    if records.iter().any(|record| record.body.is_empty()) {
        return Err(empty_body());
    }
    let mut read = Vec::with_capacity(records.len());
    let mut total = 0;
    let mut read_next = |decoded| {
        let earlier = total;
        let events = read_record(converter, &records[read.len()], format, decoded, |size| {
            total = earlier + size;
            cover(total)
        });
        events.map(|events| read.push(events))
    };
    match &converter.decoder {
        Some(decoder) => {
            let inputs = records.iter().map(|record| (&record.body[..], arrival.of(record)));
            decode_each(decoder, &converter.name, inputs, |objects| read_next(Some(objects)))?;
        }
        None => records.iter().try_for_each(|_| read_next(None))?,
    }
    Ok(read)
}

/// Like [`read_records`], for one record of any size.
pub(super) fn reader_of<'a>(
    converter: &'a Converter,
    record: &'a Record,
    format: Option<InputFormat>,
    arrival: &Arrival,
) -> Result<Option<RecordEvents<'a>>, Rejection> {
    Ok(read_records(converter, std::slice::from_ref(record), format, arrival, |_| Ok(()))?.pop().flatten())
}

/// `decoded` is what any decoder has made of the record.
fn read_record<'a>(
    converter: &'a Converter,
    record: &'a Record,
    format: Option<InputFormat>,
    decoded: Option<Vec<u8>>,
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Option<RecordEvents<'a>>, Rejection> {
    let metadata = record.metadata.members();
    let decoded = match decoded {
        None if format.or(converter.schema.read.format).is_none() => {
            form::as_json(record, &converter.schema)?
        }
        decoded => decoded,
    };
    let are_verbatim = decoded.is_none();
    let json: Cow<[u8]> = match decoded {
        Some(decoded) if decoded.is_empty() => return Ok(None),
        Some(decoded) => decoded.into(),
        None => match parser_for(converter, record, format)? {
            Some(parser) => {
                let mut reader = Reader::new(&converter.schema, metadata);
                reader.push(parse_whole(converter, parser, cover)?);
                return Ok(Some(RecordEvents { reader, are_verbatim: false }));
            }
            None => json_text(&record.body)?,
        },
    };
    if let Cow::Owned(json) = &json {
        cover(json.len())?;
    }
    Ok(Some(RecordEvents { reader: Reader::of_json(&converter.schema, json, metadata), are_verbatim }))
}

/// The parser of a record's body. JSON that is not split and has no encoding of its own needs none, and is read in place.
fn parser_for<'a>(
    converter: &'a Converter,
    record: &'a Record,
    format: Option<InputFormat>,
) -> Result<Option<Parser<'a>>, Rejection> {
    let Record { body, headers, metadata, .. } = record;
    let schema = &converter.schema;
    let format = format.unwrap_or_else(|| {
        let content_type = headers.iter().find(|(name, _)| name == CONTENT_TYPE);
        schema.read.format_of(content_type.and_then(|(_, value)| InputFormat::of_content_type(value)))
    });
    let is_json = matches!(format, InputFormat::Json | InputFormat::Jsonl);
    let opened = match charset_named(headers).filter(|_| format != InputFormat::Raw) {
        Some(Charset::Utf8) if is_json && !schema.splits_json() => return Ok(None),
        None if is_json && !schema.splits_json() && !schema.read.names_encoding() => return Ok(None),
        _ if is_json && is_blank(body) => return Err(empty_body()),
        None => Parser::open(schema, format, &body[..], metadata.members()),
        Some(charset) => {
            // A byte order mark overrides `read.encoding` and any XML declaration, which no longer apply.
            let text = "\u{feff}".as_bytes().chain(charset.decoding(&body[..]));
            Parser::open(schema, format, text, metadata.members())
        }
    };
    opened.map(Some).map_err(|error| converter.reject_read(error))
}

/// Parses a body as one piece, so that its messages are numbered in one pass and get consecutive ids.
fn parse_whole(
    converter: &Converter,
    mut parser: Parser,
    mut cover: impl FnMut(usize) -> Result<(), Rejection>,
) -> Result<Piece, Rejection> {
    let mut piece = Piece::default();
    while !piece.is_last() {
        parser.fill(&mut piece, PARSING_STEP_BYTES).map_err(|error| converter.reject_read(error))?;
        cover(piece.size())?;
    }
    Ok(piece)
}

/// Parses some lines of a table, to tell what they hold.
pub(crate) fn outline(
    converter: &Converter,
    format: InputFormat,
    lines: &[u8],
) -> Result<Outline, Rejection> {
    let parser =
        Parser::open(&converter.schema, format, lines, None).map_err(|error| converter.reject_read(error))?;
    let has_header = parser.has_header();
    Ok(Outline { has_header, events: parse_whole(converter, parser, |_| Ok(()))?.events() })
}

/// Whether a body has only white space, after any byte order mark of UTF-8.
fn is_blank(body: &[u8]) -> bool {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start().is_empty()
}

fn json_text(body: &[u8]) -> Result<Cow<'_, [u8]>, Rejection> {
    match decode_text(body)? {
        text if text.trim_ascii_start().is_empty() => Err(empty_body()),
        Cow::Borrowed(text) => Ok(text.as_bytes().into()),
        Cow::Owned(text) => Ok(text.into_bytes().into()),
    }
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
