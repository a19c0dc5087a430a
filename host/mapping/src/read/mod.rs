//! The input formats. Each is turned into JSON events that keep the line numbers of what they came from, so that
//! everything after this has one format to deal with. The maps' names and types settle what a file leaves open.

mod check;
mod names;
mod record;
mod reply;
mod settings;
mod source;
mod table;
mod xml;

use std::io::{self, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use towline_charset::Charset;

pub use self::settings::{InputFormat, ReadSettings};
pub use self::source::{Routing, Source};
use self::table::Table;
use self::xml::Elements;
pub(crate) use self::xml::xml_text;
use crate::write::json_string;
use crate::{Fault, InputType, ReadError};

/// No event may be larger.
pub const MAX_EVENT_BYTES: usize = 100_000_000;
/// How much of the start of the input is looked at to find its layout.
const SAMPLE_BYTES: usize = 256 * 1024;

/// Some input, as JSON events in UTF-8.
pub struct JsonStream<'a>(Stream<'a>);

enum Stream<'a> {
    Json(Box<dyn Read + Send + 'a>),
    Table(Box<Table<'a>>),
    Xml(Box<Elements<'a>>),
}

impl Source {
    /// Starts reading `input`.
    pub fn stream<'a>(
        &'a self,
        format: InputFormat,
        mut input: impl Read + Send + 'a,
    ) -> Result<JsonStream<'a>, ReadError> {
        let charset = self.read.encoding.map(|encoding| encoding.0);
        Ok(JsonStream(match format {
            InputFormat::Json | InputFormat::Jsonl => {
                Stream::Json(Box::new(charset.unwrap_or_default().decoding(input)))
            }
            InputFormat::Csv | InputFormat::Delimited => {
                let text = Box::new(charset.unwrap_or_default().decoding(input));
                Stream::Table(Box::new(Table::open(self, text, format == InputFormat::Csv)?))
            }
            InputFormat::Xml => {
                let start = take(&mut input, 200)?;
                // The setting also stands in for a declared encoding that is unknown here.
                let declared =
                    xml::declared_charset(&start).or_else(|error| charset.map(Some).ok_or(error))?;
                let charset = declared.or(charset).unwrap_or_default();
                Stream::Xml(Box::new(Elements::open(
                    self,
                    Box::new(charset.decoding(io::Cursor::new(start).chain(input))),
                )?))
            }
            InputFormat::Raw => {
                let bytes = take(&mut input, MAX_EVENT_BYTES + 1)?;
                Stream::Json(Box::new(io::Cursor::new(
                    self.raw_event(&bytes, charset.unwrap_or_default()).map_err(|fault| fault.at(1))?,
                )))
            }
        }))
    }

    /// An event with all of `bytes` as its first input.
    fn raw_event(&self, bytes: &[u8], charset: Charset) -> Result<Vec<u8>, Fault> {
        let first = self.maps.first().and_then(|map| map.inputs().by_name.first());
        let input = first.map(|(_, input)| input).filter(|input| !input.is_array);
        let (key, text) =
            match input.map(|input| (input, input.settings.kind, input.settings.format.as_deref())) {
                _ if bytes.len() > MAX_EVENT_BYTES => return Err(Fault::TooLarge),
                Some((input, InputType::Bytes, Some("hex"))) => (&input.key, hex::encode(bytes).into()),
                Some((input, InputType::Bytes, _)) => (&input.key, BASE64_STANDARD.encode(bytes).into()),
                Some((input, InputType::String, _)) => {
                    (&input.key, take(&mut charset.decoding(bytes), usize::MAX).unwrap_or_default())
                }
                _ => {
                    return Err(Fault::Syntax(
                        "input",
                        "`raw` needs a map whose first input is a string or bytes".into(),
                    ));
                }
            };
        let mut event = b"{".to_vec();
        json_string(key.as_bytes(), &mut event);
        event.push(b':');
        json_string(&text, &mut event);
        event.push(b'}');
        Ok(event)
    }
}

impl<'a> JsonStream<'a> {
    /// For what is JSON in UTF-8 already.
    pub fn ready(json: impl Read + Send + 'a) -> Self {
        Self(Stream::Json(Box::new(json)))
    }

    /// Adds about `wanted` more bytes to `out`, which may end within an event. Says whether that was all.
    pub fn fill(&mut self, out: &mut Vec<u8>, wanted: usize) -> Result<bool, ReadError> {
        let limit = out.len().saturating_add(wanted);
        match &mut self.0 {
            Stream::Json(text) => Ok(text.take(wanted as u64).read_to_end(out)? < wanted),
            Stream::Table(table) => table.fill(out, limit),
            Stream::Xml(elements) => elements.fill(out, limit),
        }
    }
}

fn take(input: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
}
