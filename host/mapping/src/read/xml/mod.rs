//! `xml`: each record element is an event, whose attributes and elements are its fields. Namespaces are ignored.

mod candidates;
mod line_counter;
mod path_roles;
mod record_names;
mod scanner;

use std::borrow::Cow;
use std::io::{self, Read};

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event as Token};
use towline_charset::Charset;

use self::record_names::RecordNames;
use self::scanner::Scanner;
use super::cell_writer::{CellWriter, MarksSeen};
use super::flat::FlatEvents;
use super::record_schema::RecordSchema;
use super::schema::SELECTOR_KEY;
use super::{SAMPLE_BYTES, Unread, read_up_to};
use crate::error::excerpt;
use crate::xml_text::malformed;
use crate::{EventError, Fault, ReadError};

/// What a document's declaration says that it is in. A byte order mark still counts for more.
pub(super) fn declared_charset(start: &[u8]) -> Result<Option<Charset>, EventError> {
    let Ok(Token::Decl(declaration)) = Reader::from_reader(start).read_event() else { return Ok(None) };
    let Some(Ok(name)) = declaration.encoding() else { return Ok(None) };
    match Charset::from_name(&String::from_utf8_lossy(&name)) {
        // A declaration that could be read byte by byte is not in these, whatever it says.
        Some(Charset::Utf16 | Charset::Utf16Le | Charset::Ebcdic(_)) => Ok(None),
        None => {
            Err(malformed(format!("its encoding {} is not one of {}", excerpt(&name), Charset::NAMES)).at(1))
        }
        charset => Ok(charset),
    }
}

/// deviceWISE writes a field as `<Item name="NAME"><Data>VALUE</Data></Item>`.
#[inline]
fn item_name<'a>(start: &'a BytesStart, name: &[u8]) -> Option<Cow<'a, [u8]>> {
    (name == b"Item").then(|| Some(start.try_get_attribute("name").ok()??.value))?
}

pub(super) struct XmlParser<'a> {
    schema: RecordSchema<'a>,
    scanner: Scanner<'a>,
    writer: CellWriter<'a>,
}

impl<'a> XmlParser<'a> {
    pub fn open(schema: RecordSchema<'a>, mut text: Unread<'a>) -> Result<Self, ReadError> {
        let sample = read_up_to(&mut text, SAMPLE_BYTES)?;
        let record_names = RecordNames::find(&schema, &sample);
        let marks_seen =
            sample_marks(Scanner::new(schema, Box::new(&sample[..]), record_names.clone()), &schema);
        let scanner = Scanner::new(schema, Box::new(io::Cursor::new(sample).chain(text)), record_names);
        Ok(Self { schema, scanner, writer: CellWriter::new(schema.schema, &marks_seen, true) })
    }

    /// Adds events until `out` has the size `limit`. Returns true if the document has ended.
    pub fn fill(&mut self, out: &mut FlatEvents, limit: usize) -> Result<bool, ReadError> {
        while out.size() < limit {
            if self.scanner.next()? {
                self.add_record(out).map_err(|fault| fault.at(self.scanner.record.line))?;
            } else if self.scanner.has_content && self.scanner.records == 0 {
                let problem = if self.schema.read.record.is_empty() {
                    "no element has the map's inputs; `read.record` names the one that holds an event"
                } else {
                    "no element has the name in `read.record`, which must be the one that holds an event"
                };
                return Err(Fault::Layout(problem.into()).at(1).into());
            } else {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn add_record(&mut self, out: &mut FlatEvents) -> Result<(), Fault> {
        let values = self.scanner.record.values();
        let is_selector = |key: usize| key == SELECTOR_KEY && self.schema.has_selector();
        let selector =
            values.clone().find(|(key, _)| is_selector(*key)).and_then(|(_, value)| value).map(str::trim);
        let group = self.schema.group_for(selector)?;
        out.begin(self.scanner.record.line);
        for (key, value) in values.clone() {
            if let Some(value) = value.filter(|_| group.columns[key].is_some_and(|column| !column.is_array)) {
                self.writer.field(group, key, if is_selector(key) { value.trim() } else { value }, out)?;
            }
        }
        for (key, column) in group.columns.iter().enumerate() {
            let Some(column) = column.filter(|column| column.is_array) else { continue };
            let items = values.clone().filter(|(other, _)| *other == key).map(|(_, value)| value);
            let is_required = !column.may_be_missing && !self.schema.is_metadata(key);
            if is_required || items.clone().next().is_some() {
                self.writer.array(column, key, items, out)?;
            }
        }
        Ok(())
    }
}

/// The decimal marks that the numbers in a sample show. The sample may end anywhere, so errors only end the search.
fn sample_marks(mut sample: Scanner, schema: &RecordSchema) -> MarksSeen {
    let mut seen = MarksSeen::default();
    while let Ok(true) = sample.next() {
        for (key, value) in sample.record.values() {
            if let Some(number) = value.filter(|_| schema.keys[key].is_number) {
                seen.add(number);
            }
        }
    }
    seen
}
