//! `xml`: each record element is an event, whose attributes and elements are its fields. Namespaces are ignored.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event as Token};
use towline_charset::Charset;

use super::record::{Evidence, Writer};
use super::{MAX_EVENT_BYTES, SAMPLE_BYTES, Source};
use crate::error::excerpt;
use crate::paths::{EVERY, steps};
use crate::{EventError, Fault, MAX_NESTING, ReadError};

/// Names from the input whose keys are remembered. Any further ones are looked up each time.
const MAX_KNOWN_PATHS: usize = 4096;

fn malformed(problem: impl ToString) -> Fault {
    Fault::Syntax("XML", problem.to_string().chars().filter(|each| !each.is_control()).take(200).collect())
}

/// What a document's declaration says that it is in. A byte order mark still counts for more.
pub(super) fn declared_charset(start: &[u8]) -> Result<Charset, EventError> {
    let Ok(Token::Decl(declaration)) = Reader::from_reader(start).read_event() else {
        return Ok(Charset::Utf8);
    };
    let name = declaration
        .encoding()
        .and_then(Result::ok)
        .map_or("UTF-8".into(), |name| String::from_utf8_lossy(&name).into_owned());
    match Charset::from_name(&name) {
        // A declaration that could be read byte by byte is not in these, whatever it says.
        Some(Charset::Utf16 | Charset::Utf16Le | Charset::Ebcdic(_)) => Ok(Charset::Utf8),
        Some(charset) => Ok(charset),
        None => Err(malformed(format!(
            "its encoding {} is not one of {}",
            excerpt(name.as_bytes()),
            Charset::NAMES
        ))
        .at(1)),
    }
}

/// Adds what a text, CDATA or reference token stands for.
pub(crate) fn xml_text(token: &Token, text: &mut String) -> Result<(), Fault> {
    match token {
        Token::Text(part) => text.push_str(&part.xml10_content().or(Err(Fault::NotUtf8))?),
        Token::CData(part) => text.push_str(&part.xml10_content().or(Err(Fault::NotUtf8))?),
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

/// Counts the lines that the parser has used, and keeps one token or record from filling the memory.
struct Counted<'a> {
    text: BufReader<Box<dyn Read + Send + 'a>>,
    line: u64,
    allowance: usize,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Counted<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.allowance == 0 { Err(io::Error::other(Fault::TooLarge)) } else { self.text.fill_buf() }
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.line += self.text.buffer()[..count].iter().filter(|byte| **byte == b'\n').count() as u64;
        self.allowance = self.allowance.saturating_sub(count);
        self.text.consume(count);
    }
}

/// Finds records, and the values of the wanted fields in each.
struct Scanner<'a> {
    source: &'a Source,
    reader: Reader<Counted<'a>>,
    token: Vec<u8>,
    /// Records are the elements of this depth, or else of this name.
    depth: Option<usize>,
    name: String,
    /// For each open element, where its name starts in `path`, and its key if it has one.
    open: Vec<(usize, Option<usize>)>,
    path: String,
    known_paths: HashMap<String, Option<usize>>,
    /// How many elements are open around the record that is being read.
    inside: Option<usize>,
    record: Record,
    has_other_content: bool,
}

#[derive(Default)]
struct Record {
    line: u64,
    is_named: bool,
    text: String,
    /// Where the text of the element that is open starts.
    start: usize,
    values: Vec<(usize, Range<usize>)>,
}

impl<'a> Scanner<'a> {
    fn new(source: &'a Source, text: Box<dyn Read + Send + 'a>, depth: Option<usize>, name: &str) -> Self {
        let mut reader =
            Reader::from_reader(Counted { text: BufReader::new(text), line: 1, allowance: MAX_EVENT_BYTES });
        reader.config_mut().expand_empty_elements = true;
        let (token, open, path, known_paths, record) = Default::default();
        let name = name.rsplit(':').next().unwrap_or(name).into();
        Self {
            source,
            reader,
            token,
            depth,
            name,
            open,
            path,
            known_paths,
            inside: None,
            record,
            has_other_content: false,
        }
    }

    /// Reads the next record. Says whether there was one.
    fn next(&mut self) -> Result<bool, EventError> {
        let mut buffer = std::mem::take(&mut self.token);
        loop {
            buffer.clear();
            let step = match self.reader.read_event_into(&mut buffer) {
                Ok(Token::Start(start)) => self.enter(&start).map(|()| false),
                Ok(Token::End(_)) => Ok(self.leave()),
                Ok(Token::Eof) if self.open.is_empty() => return Ok(false),
                Ok(Token::Eof) => Err(malformed("it ends within an element")),
                Ok(token) if matches!(self.open.last(), Some((_, Some(_)))) => {
                    xml_text(&token, &mut self.record.text).map(|()| false)
                }
                Ok(Token::Text(text)) if self.open.is_empty() && !text.trim_ascii().is_empty() => {
                    Err(malformed("there is text outside any element"))
                }
                Ok(_) => Ok(false),
                Err(error) => Err(malformed(error)),
            };
            if step.map_err(|fault| fault.at(self.reader.get_ref().line))? {
                self.token = buffer;
                return Ok(true);
            }
        }
    }

    fn enter(&mut self, start: &BytesStart) -> Result<(), Fault> {
        if self.open.len() >= MAX_NESTING {
            return Err(Fault::TooDeep);
        }
        let (name, mark) =
            (str::from_utf8(start.local_name().into_inner()).or(Err(Fault::NotUtf8))?, self.path.len());
        self.has_other_content |= !self.open.is_empty();
        let mut key = None;
        if self.inside.is_none() {
            self.reader.get_mut().allowance = MAX_EVENT_BYTES;
            let is_named = name.eq_ignore_ascii_case(&self.name);
            if self.depth.map_or(is_named, |depth| depth == self.open.len()) {
                self.inside = Some(self.open.len());
                let record = &mut self.record;
                (record.line, record.is_named) = (self.reader.get_ref().line, is_named);
                record.text.clear();
                record.values.clear();
            }
        } else {
            // deviceWISE writes a field as <Item name="NAME"><Data>VALUE</Data></Item>.
            let item = if name == "Item" { start.try_get_attribute("name").ok().flatten() } else { None };
            if name == "Data" && matches!(self.open.last(), Some((_, Some(_)))) {
                key = self.open.last_mut().and_then(|(_, key)| key.take());
            } else {
                key = self
                    .step(item.as_ref().and_then(|item| str::from_utf8(&item.value).ok()).unwrap_or(name));
            }
        }
        for attribute in self.inside.is_some().then(|| start.attributes()).into_iter().flatten() {
            let (attribute, length) = (attribute.map_err(malformed)?, self.path.len());
            let name = str::from_utf8(attribute.key.local_name().into_inner()).or(Err(Fault::NotUtf8))?;
            if let Some(key) = self.step(name).filter(|_| attribute.key.as_namespace_binding().is_none()) {
                str::from_utf8(&attribute.value).or(Err(Fault::NotUtf8))?;
                let from = self.record.text.len();
                self.record.text.push_str(&attribute.unescape_value().map_err(malformed)?);
                self.record.values.push((key, from..self.record.text.len()));
            }
            self.path.truncate(length);
        }
        if matches!(self.open.last(), Some((_, Some(_)))) {
            return Err(malformed(format!(
                "a value has the element `{}` in it; an input's `path` can name that",
                excerpt(name.as_bytes())
            )));
        }
        self.record.start = self.record.text.len();
        self.open.push((mark, key));
        Ok(())
    }

    /// Adds a name to the path, and gives the key there.
    fn step(&mut self, name: &str) -> Option<usize> {
        self.path.extend((!self.path.is_empty()).then_some('.'));
        self.path.push_str(name);
        if let Some(key) = self.known_paths.get(&self.path) {
            return *key;
        }
        let depth = |path| steps(path).filter(|step| *step != EVERY).count();
        let key = self
            .source
            .key_of(&self.path)
            .map(|(key, _)| key)
            .filter(|key| depth(&self.source.keys[*key].path) >= depth(&self.path));
        if self.known_paths.len() < MAX_KNOWN_PATHS && self.path.len() < 1000 {
            self.known_paths.insert(self.path.clone(), key);
        }
        key
    }

    /// Says whether that was the end of a record.
    fn leave(&mut self) -> bool {
        let (mark, key) = self.open.pop().unwrap_or_default();
        self.path.truncate(mark);
        self.record.values.extend(key.map(|key| (key, self.record.start..self.record.text.len())));
        self.inside.take_if(|around| *around == self.open.len()).is_some()
    }
}

impl Record {
    fn values(&self) -> impl Iterator<Item = (usize, &str)> + Clone {
        self.values.iter().map(|(key, range)| (*key, &self.text[range.clone()]))
    }

    fn distinct_keys(&self) -> usize {
        self.values.iter().map(|(key, _)| key).collect::<HashSet<_>>().len()
    }
}

pub(super) struct Elements<'a> {
    source: &'a Source,
    scanner: Scanner<'a>,
    writer: Writer<'a>,
    /// How many fields the fullest record near the start has.
    fields: usize,
    has_records: bool,
}

impl<'a> Elements<'a> {
    pub fn open(source: &'a Source, mut text: Box<dyn Read + Send + 'a>) -> Result<Self, ReadError> {
        let sample = super::take(&mut text, SAMPLE_BYTES)?;
        let (depth, name) = match &source.read.record {
            Some(name) => (None, name.clone()),
            None => find_record(source, &sample)
                .map_or((None, String::new()), |(depth, name)| (Some(depth), name)),
        };
        let (mut evidence, mut fields) = (Evidence::default(), 0);
        let mut scanner = Scanner::new(source, Box::new(&sample[..]), depth, &name);
        while let Ok(true) = scanner.next() {
            fields = fields.max(scanner.record.distinct_keys());
            scanner
                .record
                .values()
                .filter(|(key, _)| source.keys[*key].is_number)
                .for_each(|(_, value)| evidence.add(value));
        }
        drop(scanner);
        let scanner = Scanner::new(source, Box::new(io::Cursor::new(sample).chain(text)), depth, &name);
        Ok(Self { source, scanner, writer: Writer::new(source, &evidence, true), fields, has_records: false })
    }

    pub fn fill(&mut self, out: &mut Vec<u8>, limit: usize) -> Result<bool, ReadError> {
        while out.len() < limit {
            if !self.scanner.next()? {
                if self.scanner.has_other_content && !self.has_records {
                    return Err(malformed(
                        "no element has the map's inputs; `read.record` names the one that holds an event",
                    )
                    .at(1)
                    .into());
                }
                return Ok(true);
            }
            // A record's sibling of another name is a header or a total, unless it has most of the fields too.
            let record = &self.scanner.record;
            if record.is_named || 2 * record.distinct_keys() > self.fields {
                self.has_records = true;
                self.write_record(out).map_err(|fault| fault.at(self.scanner.record.line))?;
            }
        }
        Ok(false)
    }

    fn write_record(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let (values, writer) = (self.scanner.record.values(), &mut self.writer);
        let selected = values.clone().find(|(key, _)| *key == 0 && self.source.is_selected());
        let group = self.source.group(selected.map(|(_, value)| value))?;
        writer.begin(self.scanner.record.line, out);
        for (key, value) in
            values.clone().filter(|(key, _)| group.columns[*key].is_some_and(|column| !column.is_array))
        {
            writer.cell(group, key, value, out)?;
        }
        for (key, column) in group
            .columns
            .iter()
            .enumerate()
            .filter_map(|(key, column)| Some((key, column.filter(|column| column.is_array)?)))
        {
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

/// The depth and name of the element that has the most of the wanted fields directly within it.
fn find_record(source: &Source, sample: &[u8]) -> Option<(usize, String)> {
    let squeezed = |name: &str| {
        let mut squeezed = Vec::new();
        super::source::squeeze(name, &mut squeezed);
        squeezed
    };
    let wanted: HashSet<Vec<u8>> = source
        .keys
        .iter()
        .flat_map(|key| [steps(&key.path).next().unwrap_or_default(), &key.path])
        .map(squeezed)
        .collect();
    let (mut reader, mut open) = (Reader::from_reader(sample), Vec::new());
    let mut found: BTreeMap<(usize, String), HashSet<Vec<u8>>> = BTreeMap::new();
    reader.config_mut().expand_empty_elements = true;
    let mut note = |open: &[String], name: &[u8]| {
        let name = squeezed(&String::from_utf8_lossy(name));
        if let Some(parent) = open.last().filter(|_| wanted.contains(&name)) {
            found.entry((open.len() - 1, parent.clone())).or_default().insert(name);
        }
    };
    loop {
        match reader.read_event() {
            Ok(Token::Start(start)) => {
                let item = start
                    .try_get_attribute("name")
                    .ok()
                    .flatten()
                    .filter(|_| start.local_name().as_ref() == b"Item");
                note(&open, item.as_ref().map_or(start.local_name().into_inner(), |item| &item.value));
                open.push(String::from_utf8_lossy(start.local_name().into_inner()).into_owned());
                start
                    .attributes()
                    .flatten()
                    .filter(|_| item.is_none())
                    .for_each(|each| note(&open, each.key.local_name().into_inner()));
            }
            Ok(Token::End(_)) => _ = open.pop(),
            Ok(Token::Eof) | Err(_) => break,
            Ok(_) => {}
        }
    }
    found.into_iter().max_by_key(|(_, names)| names.len()).map(|(element, _)| element)
}
