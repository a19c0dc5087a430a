//! Finds a document's records, and the values of the wanted fields in each.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use indexmap::IndexMap;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event as Token};

use super::layout::Layout;
use super::{item_name, malformed, xml_text};
use crate::error::excerpt;
use crate::paths::{EVERY, steps};
use crate::read::source::squeezed;
use crate::read::{MAX_EVENT_BYTES, Source};
use crate::{EventError, Fault, MAX_NESTING};

/// Names from the input whose places are remembered. Any further ones are looked up each time.
const MAX_KNOWN_PATHS: usize = 4096;

/// Counts the lines that the parser has used, and keeps one token or record from filling the memory.
struct Counted<'a> {
    text: BufReader<Box<dyn Read + Send + 'a>>,
    line: u64,
    /// So many more bytes are known to have no line end.
    rest_of_line: usize,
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
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.allowance == 0 { Err(io::Error::other(Fault::TooLarge)) } else { self.text.fill_buf() }
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.rest_of_line = self.rest_of_line.checked_sub(count).unwrap_or_else(|| {
            let (used, rest) = self.text.buffer().split_at(count);
            self.line += memchr::memchr_iter(b'\n', used).count() as u64;
            memchr::memchr(b'\n', rest).unwrap_or(rest.len())
        });
        self.allowance = self.allowance.saturating_sub(count);
        self.text.consume(count);
    }
}

pub(super) struct Scanner<'a> {
    source: &'a Source,
    reader: Reader<Counted<'a>>,
    token: Vec<u8>,
    pub layout: Layout,
    open: Vec<Element>,
    path: String,
    known_paths: IndexMap<String, Place>,
    /// Records are alike, so the next path is likely the one that came next before.
    likely_path: usize,
    /// For each element that a `*` stands for, its squeezed path and the keys that take an item from within it.
    repeated: Vec<(Vec<u8>, Vec<usize>)>,
    /// How many elements are open around the record that is being read.
    inside: Option<usize>,
    pub record: Record,
    pub has_other_content: bool,
}

/// What a path within a record is wanted for.
#[derive(Clone, Copy, Default)]
struct Place {
    key: Option<usize>,
    /// Its index in [`Scanner::repeated`].
    repeated: Option<usize>,
}

struct Element {
    /// Where its name starts in the path.
    mark: usize,
    place: Place,
    /// How many values came before it.
    earlier: usize,
    is_nil: bool,
}

#[derive(Default)]
pub(super) struct Record {
    pub line: u64,
    /// Its name, if it only stands beside the records.
    pub stranger: Option<String>,
    text: String,
    /// Where the text of the element that is open starts.
    start: usize,
    values: Vec<(usize, Option<Range<usize>>)>,
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a Source, text: Box<dyn Read + Send + 'a>, layout: Layout) -> Self {
        let mut reader = Reader::from_reader(Counted {
            text: BufReader::with_capacity(1 << 16, text),
            line: 1,
            rest_of_line: 0,
            allowance: MAX_EVENT_BYTES,
        });
        reader.config_mut().expand_empty_elements = true;
        let mut repeated: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, key) in source.keys.iter().enumerate() {
            if let Some((around, _)) =
                key.path.split_once(EVERY).filter(|(_, rest)| steps(rest).next().is_some())
            {
                repeated.entry(squeezed(around)).or_default().push(index);
            }
        }
        let (token, open, path, known_paths, record, inside, has_other_content) = Default::default();
        let repeated = repeated.into_iter().collect();
        Self {
            source,
            reader,
            token,
            layout,
            open,
            path,
            known_paths,
            likely_path: 0,
            repeated,
            inside,
            record,
            has_other_content,
        }
    }

    /// Reads the next record. Says whether there was one.
    pub fn next(&mut self) -> Result<bool, EventError> {
        let mut buffer = std::mem::take(&mut self.token);
        loop {
            buffer.clear();
            let step = match self.reader.read_event_into(&mut buffer) {
                Ok(Token::Start(start)) => self.enter(&start).map(|()| false),
                Ok(Token::End(_)) => Ok(self.leave()),
                Ok(Token::Eof) if self.open.is_empty() => return Ok(false),
                Ok(Token::Eof) => Err(malformed("it ends within an element")),
                Ok(token) if self.is_in_value() => xml_text(&token, &mut self.record.text).map(|()| false),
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

    fn is_in_value(&self) -> bool {
        self.open.last().is_some_and(|element| element.place.key.is_some())
    }

    // Inlined into `next`, these two compile to code that is several times slower.
    #[inline(never)]
    fn enter(&mut self, start: &BytesStart) -> Result<(), Fault> {
        let (name, depth) =
            (str::from_utf8(start.local_name().into_inner()).map_err(|_| Fault::NotUtf8)?, self.open.len());
        if depth >= MAX_NESTING {
            return Err(Fault::TooDeep);
        }
        self.has_other_content |= depth > 0;
        let is_outside = self.inside.is_none();
        // What stands beside the records may turn out to hold more of them.
        let is_record = (is_outside || self.record.stranger.is_some()) && self.layout.is_record(name, depth);
        if is_outside || is_record {
            self.reader.get_mut().allowance = MAX_EVENT_BYTES;
            self.path.clear();
        }
        let (mark, earlier, mut place) = (self.path.len(), self.record.values.len(), Place::default());
        if is_record || (is_outside && self.layout.depth == Some(depth)) {
            (self.inside, self.likely_path) = (Some(depth), 0);
            self.open.iter_mut().for_each(|around| around.place = Place::default());
            (self.record.line, self.record.stranger) =
                (self.reader.get_ref().line, (!is_record).then(|| name.into()));
            self.record.text.clear();
            self.record.values.clear();
        } else if name == "Data" && self.is_in_value() {
            place.key = self.open.last_mut().and_then(|item| item.place.key.take());
        } else if !is_outside {
            let item = item_name(start, name.as_bytes());
            place = self.step(item.as_deref().and_then(|item| str::from_utf8(item).ok()).unwrap_or(name));
        }
        if self.is_in_value() {
            let name = excerpt(name.as_bytes());
            return Err(malformed(format!(
                "a value has the element `{name}` in it; an input's `path` can name that"
            )));
        }
        let is_nil =
            self.inside.is_some() && !start.attributes_raw().is_empty() && self.read_attributes(start)?;
        self.record.start = self.record.text.len();
        self.open.push(Element { mark, place, earlier, is_nil });
        Ok(())
    }

    /// Says whether they make their element nil.
    fn read_attributes(&mut self, start: &BytesStart) -> Result<bool, Fault> {
        let mut is_nil = false;
        // The parser's check for repeated names takes quadratic time. A wanted one is refused later.
        for attribute in start.attributes().with_checks(false) {
            let (attribute, length) = (attribute.map_err(malformed)?, self.path.len());
            let name = str::from_utf8(attribute.key.local_name().into_inner()).map_err(|_| Fault::NotUtf8)?;
            is_nil |= name == "nil" && matches!(&*attribute.value, b"true" | b"1");
            if let Some(key) = self.step(name).key.filter(|_| attribute.key.as_namespace_binding().is_none())
            {
                str::from_utf8(&attribute.value).map_err(|_| Fault::NotUtf8)?;
                let from = self.record.text.len();
                self.record.text.push_str(&attribute.unescape_value().map_err(malformed)?);
                self.record.values.push((key, Some(from..self.record.text.len())));
            }
            self.path.truncate(length);
        }
        Ok(is_nil)
    }

    /// Adds a name to the path.
    fn step(&mut self, name: &str) -> Place {
        self.path.extend((!self.path.is_empty()).then_some('.'));
        self.path.push_str(name);
        if self.path.len() > 1000 {
            return Place::default();
        }
        let is_likely =
            self.known_paths.get_index(self.likely_path).is_some_and(|(path, _)| *path == self.path);
        if let Some(index) =
            is_likely.then_some(self.likely_path).or_else(|| self.known_paths.get_index_of(&self.path))
        {
            self.likely_path = index + 1;
            return self.known_paths[index];
        }
        let (depth, squeezed) =
            (|path| steps(path).filter(|step| *step != EVERY).count(), squeezed(&self.path));
        let key = self.source.key_of(&self.path).map(|(key, _)| key);
        let place = Place {
            key: key.filter(|key| depth(&self.source.keys[*key].path) >= depth(&self.path)),
            repeated: self.repeated.iter().position(|(path, _)| *path == squeezed),
        };
        if self.known_paths.len() < MAX_KNOWN_PATHS {
            self.known_paths.insert(self.path.clone(), place);
        }
        place
    }

    /// Says whether that was the end of a record.
    #[inline(never)]
    fn leave(&mut self) -> bool {
        let Some(&Element { mark, ref place, earlier, is_nil }) = self.open.last() else { return false };
        let Record { values, start, text, .. } = &mut self.record;
        self.path.truncate(mark);
        values.extend(place.key.map(|key| (key, (!is_nil).then_some(*start..text.len()))));
        // Arrays that are gathered side by side must stay in step.
        for key in place.repeated.iter().flat_map(|index| &self.repeated[*index].1) {
            if values[earlier..].iter().all(|(other, _)| other != key) {
                values.push((*key, None));
            }
        }
        self.open.truncate(self.open.len() - 1);
        self.inside.take_if(|around| *around == self.open.len()).is_some()
    }
}

impl Record {
    /// Each key with its text, unless it is nil.
    pub fn values(&self) -> impl Iterator<Item = (usize, Option<&str>)> + Clone {
        self.values.iter().map(|(key, range)| (*key, range.clone().map(|range| &self.text[range])))
    }

    pub fn keys(&self) -> HashSet<usize> {
        self.values.iter().map(|(key, _)| *key).collect()
    }
}
