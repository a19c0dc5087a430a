//! Cuts input of any format and any length into pieces.

use std::io::{self, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use towline_charset::Charset;

use super::flat::{FlatEvents, Kind};
use super::json_records::JsonParser;
use super::record_schema::RecordSchema;
use super::table::TableParser;
use super::xml::XmlParser;
use super::{InputSchema, Unread, read_up_to};
use crate::encoding::declared_charset;
use crate::{Fault, InputFormat, InputType, MAX_EVENT_BYTES, Metadata, ReadError};

/// Enough of a document to hold its XML declaration.
const DECLARATION_BYTES: usize = 200;

/// Some consecutive input, for a [`Reader`](super::Reader). It borrows nothing, so another thread can parse ahead.
#[derive(Default)]
pub struct Piece {
    /// For JSON input, its text in UTF-8, which may end within an event.
    pub(super) json: Vec<u8>,
    /// For any other format, whole events.
    pub(super) flat: FlatEvents,
    pub(super) is_last: bool,
}

impl Piece {
    /// How many bytes of memory it takes.
    pub fn size(&self) -> usize {
        self.json.len() + self.flat.size()
    }

    /// Whether the input ends with this piece.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// How many events it has, unless it is JSON text.
    pub fn events(&self) -> usize {
        self.flat.len()
    }
}

/// The parser of one input.
pub struct Parser<'a>(Format<'a>);

enum Format<'a> {
    Json(Unread<'a>),
    JsonRecords(Box<JsonParser<'a>>),
    Table(Box<TableParser<'a>>),
    Xml(Box<XmlParser<'a>>),
    /// Raw input is one event, so it has been read whole.
    Raw(FlatEvents),
}

impl<'a> Parser<'a> {
    /// Starts to parse `input`. A table or a document need not have the fields that `metadata` gives.
    pub fn open(
        schema: &'a InputSchema,
        format: InputFormat,
        mut input: impl Read + Send + 'a,
        metadata: Option<&'a Metadata>,
    ) -> Result<Self, ReadError> {
        let named = schema.read.encoding.map(|encoding| encoding.0);
        let charset = named.unwrap_or_default();
        let record_schema = || RecordSchema::new(schema, metadata).map_err(|fault| fault.at(1));
        Ok(Self(match format {
            InputFormat::Json | InputFormat::Jsonl if schema.splits_json() => {
                Format::JsonRecords(Box::new(JsonParser::new(schema, Box::new(charset.decoding(input)))))
            }
            InputFormat::Json | InputFormat::Jsonl => Format::Json(Box::new(charset.decoding(input))),
            InputFormat::Csv | InputFormat::Delimited => {
                let text = Box::new(charset.decoding(input));
                Format::Table(Box::new(TableParser::open(
                    record_schema()?,
                    text,
                    format == InputFormat::Csv,
                )?))
            }
            InputFormat::Xml => {
                let start = read_up_to(&mut input, DECLARATION_BYTES)?;
                // The setting also stands in for a declared encoding that is unknown here.
                let declared = declared_charset(&start).or_else(|error| named.map(Some).ok_or(error))?;
                let text =
                    Box::new(declared.unwrap_or(charset).decoding(io::Cursor::new(start).chain(input)));
                Format::Xml(Box::new(XmlParser::open(record_schema()?, text)?))
            }
            InputFormat::Raw => {
                let bytes = read_up_to(&mut input, MAX_EVENT_BYTES + 1)?;
                Format::Raw(raw_event(schema, &bytes, charset).map_err(|fault| fault.at(1))?)
            }
        }))
    }

    /// A parser for JSON that is in UTF-8 and has an object for each event, such as a decoder's output.
    pub fn json(text: impl Read + Send + 'a) -> Self {
        Self(Format::Json(Box::new(text)))
    }

    /// Whether the input is a table with a header.
    pub fn has_header(&self) -> bool {
        matches!(&self.0, Format::Table(table) if table.has_header())
    }

    /// Adds about `wanted` more bytes to a piece that is not the last.
    pub fn fill(&mut self, piece: &mut Piece, wanted: usize) -> Result<(), ReadError> {
        let limit = piece.size().saturating_add(wanted);
        piece.is_last = match &mut self.0 {
            Format::Json(text) => text.take(wanted as u64).read_to_end(&mut piece.json)? < wanted,
            Format::JsonRecords(document) => document.fill(&mut piece.flat, limit)?,
            Format::Table(table) => table.fill(&mut piece.flat, limit)?,
            Format::Xml(document) => document.fill(&mut piece.flat, limit)?,
            Format::Raw(event) => {
                piece.flat = std::mem::take(event);
                true
            }
        };
        Ok(())
    }
}

/// An event with all of `bytes` as its first input.
fn raw_event(schema: &InputSchema, bytes: &[u8], charset: Charset) -> Result<FlatEvents, Fault> {
    if bytes.len() > MAX_EVENT_BYTES {
        return Err(Fault::TooLarge);
    }
    let unsuited =
        || Fault::Syntax("input", "`raw` needs a map whose first input is a string or bytes".into());
    let first = schema.maps.first().and_then(|map| map.inputs().raw()).map(|(_, input)| input);
    let input = first.filter(|input| !input.is_array).ok_or_else(unsuited)?;
    let text = match (input.settings.kind, input.settings.format.as_deref()) {
        (InputType::Bytes, Some("hex")) => hex::encode(bytes),
        (InputType::Bytes, _) => BASE64_STANDARD.encode(bytes),
        (InputType::String, _) => io::read_to_string(charset.decoding(bytes)).map_err(|_| Fault::NotUtf8)?,
        _ => return Err(unsuited()),
    };
    let mut event = FlatEvents::default();
    event.begin(1);
    event.push(schema.keys.of_input(input), Kind::Text, &text);
    Ok(event)
}
