//! `xml`: each record element is an event, whose attributes and elements are its fields. Namespaces are ignored.

mod counted;
mod layout;
mod places;
mod rivals;
mod scanner;

use std::borrow::Cow;
use std::io::{self, Read};

use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event as Token};
use towline_charset::Charset;

use self::layout::Layout;
use self::scanner::Scanner;
use super::record::{Evidence, Writer};
use super::{SAMPLE_BYTES, Source};
use crate::error::excerpt;
use crate::{EventError, Fault, ReadError};

fn malformed(problem: impl ToString) -> Fault {
    Fault::Syntax("XML", problem.to_string().chars().filter(|each| !each.is_control()).take(250).collect())
}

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

/// Adds what a text, CDATA or reference token stands for.
pub(crate) fn xml_text(token: &Token, text: &mut String) -> Result<(), Fault> {
    match token {
        Token::Text(part) => text.push_str(&part.xml10_content().map_err(|_| Fault::NotUtf8)?),
        Token::CData(part) => text.push_str(&part.xml10_content().map_err(|_| Fault::NotUtf8)?),
        Token::GeneralRef(reference) => match reference.resolve_char_ref().map_err(malformed)? {
            Some(character) => text.push(character),
            None => {
                let name = String::from_utf8_lossy(reference);
                text.push_str(
                    resolve_predefined_entity(&name)
                        .ok_or_else(|| malformed(format!("&{name}; is not one of XML's own entities")))?,
                );
            }
        },
        _ => {}
    }
    Ok(())
}

pub(super) struct Elements<'a> {
    source: &'a Source,
    scanner: Scanner<'a>,
    writer: Writer<'a>,
}

impl<'a> Elements<'a> {
    pub fn open(source: &'a Source, mut text: Box<dyn Read + Send + 'a>) -> Result<Self, ReadError> {
        let sample = super::take(&mut text, SAMPLE_BYTES)?;
        let layout = Layout::find(source, &sample);
        let mut evidence = Evidence::default();
        let mut scanner = Scanner::new(source, Box::new(&sample[..]), layout.clone());
        while let Ok(true) = scanner.next() {
            let numbers = scanner.record.values().filter(|(key, _)| source.keys[*key].is_number);
            numbers.filter_map(|(_, value)| value).for_each(|value| evidence.add(value));
        }
        drop(scanner);
        let scanner = Scanner::new(source, Box::new(io::Cursor::new(sample).chain(text)), layout);
        Ok(Self { source, scanner, writer: Writer::new(source, &evidence, true) })
    }

    pub fn fill(&mut self, out: &mut Vec<u8>, limit: usize) -> Result<bool, ReadError> {
        while out.len() < limit {
            if self.scanner.next()? {
                self.write_record(out).map_err(|fault| fault.at(self.scanner.record.line))?;
            } else if self.scanner.has_content && self.scanner.records == 0 {
                let problem = match self.source.read.record.is_empty() {
                    true => {
                        "no element has the map's inputs; `read.record` names the one that holds an event"
                    }
                    false => {
                        "no element has the name in `read.record`, which must be the one that holds an event"
                    }
                };
                return Err(Fault::Layout(problem.into()).at(1).into());
            } else {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn write_record(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let (values, writer) = (self.scanner.record.values(), &mut self.writer);
        let is_selector = |key: usize| key == 0 && self.source.is_selected();
        let selected =
            values.clone().find(|(key, _)| is_selector(*key)).and_then(|(_, value)| value).map(str::trim);
        let group = self.source.group(selected)?;
        writer.begin(self.scanner.record.line, out);
        for (key, value) in values.clone() {
            if let Some(value) = value.filter(|_| group.columns[key].is_some_and(|column| !column.is_array)) {
                writer.cell(group, key, if is_selector(key) { value.trim() } else { value }, out)?;
            }
        }
        for (key, column) in group.columns.iter().enumerate() {
            let Some(column) = column.filter(|column| column.is_array) else { continue };
            let mut items =
                values.clone().filter(|(other, _)| *other == key).map(|(_, value)| value).peekable();
            if items.peek().is_some() || !column.may_be_missing {
                writer.array(column, key, items, out)?;
            }
        }
        writer.end(out);
        Ok(())
    }
}
