//! Finds a document's records, and the values of the wanted fields in each.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event as Token};

use super::candidates::{Candidate, Position};
use super::line_counter::LineCounter;
use super::outer_values::OuterValues;
use super::path_roles::{PathRole, PathRoles};
use super::record_names::RecordNames;
use super::{item_name, unequal_arrays};
use crate::error::excerpt;
use crate::read::Unread;
use crate::read::outer::{OuterPaths, Surroundings};
use crate::read::record::Record;
use crate::read::record_schema::RecordSchema;
use crate::xml_text::{malformed, xml_text};
use crate::{EventError, Fault, MAX_NESTING};

pub(super) struct Scanner<'a> {
    schema: RecordSchema<'a>,
    reader: Reader<LineCounter<'a>>,
    token: Vec<u8>,
    pub record_names: RecordNames,
    roles: PathRoles<'a>,
    open: Vec<Element>,
    /// The path within the record. Outside records, only the latest name.
    path: String,
    /// How many elements are open around the record that is being read.
    record_depth: Option<usize>,
    /// For each open element but the record, in turn, the keys that its attributes and elements could give.
    candidate_keys: Vec<usize>,
    pub record: Record,
    /// Where the text of the element that is open starts in the record's.
    text_start: usize,
    enclosing: Vec<Enclosing>,
    outer: OuterValues<'a>,
    surroundings: Surroundings<'a>,
    /// How many records have been read.
    pub records: u64,
    /// Whether the document is more than an empty element.
    pub has_content: bool,
}

struct Element {
    line: u64,
    /// Where its name starts in the path.
    path_start: usize,
    role: PathRole,
    /// How many values came before it.
    earlier_values: usize,
    /// How many records came before it.
    earlier_records: u64,
    /// Where its keys start in [`Scanner::candidate_keys`].
    first_candidate_key: usize,
    has_elements: bool,
    is_nil: bool,
    /// Whether it has an attribute `value`, which is then likely to stand in for its text.
    has_value_attribute: bool,
}

/// A record whose reading goes on after the one within it.
struct Enclosing {
    record: Record,
    path: String,
}

impl<'a> Scanner<'a> {
    pub fn new(
        schema: RecordSchema<'a>,
        text: Unread<'a>,
        record_names: RecordNames,
        outer: &'a OuterPaths,
    ) -> Self {
        let mut reader = Reader::from_reader(LineCounter::new(text));
        reader.config_mut().expand_empty_elements = true;
        Self {
            schema,
            reader,
            token: Vec::new(),
            record_names,
            roles: PathRoles::new(schema),
            open: Vec::new(),
            path: String::new(),
            record_depth: None,
            candidate_keys: Vec::new(),
            record: Record::default(),
            text_start: 0,
            enclosing: Vec::new(),
            outer: OuterValues::default(),
            surroundings: Surroundings::new(outer, &schema.schema.keys),
            records: 0,
            has_content: false,
        }
    }

    /// Reads the next record. Returns false at the end of the document.
    pub fn next(&mut self) -> Result<bool, EventError> {
        if self.next_ready()? {
            return Ok(true);
        }
        let mut buffer = std::mem::take(&mut self.token);
        loop {
            buffer.clear();
            let step = match self.reader.read_event_into(&mut buffer) {
                Ok(Token::Start(start)) => self.enter(&start),
                Ok(Token::End(end)) => {
                    if self.leave(end.local_name().into_inner())? || self.next_ready()? {
                        self.token = buffer;
                        return Ok(true);
                    }
                    Ok(())
                }
                Ok(Token::Eof) if self.open.is_empty() => return Ok(false),
                Ok(Token::Eof) => Err(malformed("it ends within an element")),
                Ok(token) => self.take_text(&token),
                Err(error) => Err(malformed(error)),
            };
            step.map_err(|fault| fault.at(self.reader.get_ref().line))?;
        }
    }

    #[inline]
    fn next_ready(&mut self) -> Result<bool, EventError> {
        self.surroundings.next_ready(&mut self.record).map_err(|fault| fault.at(self.reader.get_ref().line))
    }

    #[inline]
    fn take_text(&mut self, token: &Token) -> Result<(), Fault> {
        if self.outer.wants_text() {
            xml_text(token, &mut self.outer.text)?;
        }
        match token {
            _ if self.is_in_value() => xml_text(token, &mut self.record.text),
            Token::Text(text) if self.record_depth.is_none() => self.note_text(text),
            Token::CData(text) if self.record_depth.is_none() => self.note_text(text),
            _ => Ok(()),
        }
    }

    fn is_in_value(&self) -> bool {
        self.open.last().is_some_and(|element| element.role.key.is_some())
    }

    /// Notes text outside the records, and rejects text outside any element.
    fn note_text(&mut self, text: &[u8]) -> Result<(), Fault> {
        // Controllers send their buffers whole, with NULs after the document.
        let is_padding = |byte: &u8| *byte == 0 && self.open.is_empty() && self.records > 0;
        if text.iter().all(|byte| byte.is_ascii_whitespace() || is_padding(byte)) {
            return Ok(());
        }
        self.has_content = true;
        if self.open.is_empty() { Err(malformed("there is text outside any element")) } else { Ok(()) }
    }

    // Inlined into `next`, this and `leave` compile to code that is several times slower.
    #[inline(never)]
    fn enter(&mut self, start: &BytesStart) -> Result<(), Fault> {
        let name = str::from_utf8(start.local_name().into_inner()).map_err(|_| Fault::NotUtf8)?;
        let depth = self.open.len();
        if depth >= MAX_NESTING {
            return Err(Fault::TooDeep);
        }
        self.has_content |= depth > 0;
        if self.record_depth.is_none() {
            self.reader.get_mut().renew_allowance();
            self.path.clear();
        }
        let line = self.reader.get_ref().line;
        let path_start = self.path.len();
        let item = item_name(start, name.as_bytes());
        let field = item.as_deref().and_then(|item| str::from_utf8(item).ok()).unwrap_or(name);
        self.record_names.enter(name);
        if self.surroundings.has_paths() {
            self.outer.enter(field, &mut self.surroundings)?;
        }
        let role = self.role_of(name, field, line)?;
        let is_item = item.is_some() && self.record_depth != Some(depth);
        if self.is_in_value() {
            let name = excerpt(name.as_bytes());
            return Err(malformed(format!(
                "a value has the element `{name}` in it; an input's `path` can name that"
            )));
        }
        if let Some(parent) = self.open.last_mut() {
            parent.has_elements = true;
        }
        self.open.push(Element {
            line,
            path_start,
            role,
            earlier_values: self.record.values.len(),
            earlier_records: self.records,
            first_candidate_key: self.candidate_keys.len(),
            has_elements: false,
            is_nil: false,
            has_value_attribute: false,
        });
        if !start.attributes_raw().is_empty() {
            self.read_attributes(start, depth, is_item)?;
        }
        self.text_start = self.record.text.len();
        Ok(())
    }

    /// What an element that opens is wanted for. `field` is the name that paths know it by.
    #[inline]
    fn role_of(&mut self, name: &str, field: &str, line: u64) -> Result<PathRole, Fault> {
        let depth = self.open.len();
        if self.record_depth.is_none() && self.record_names.is_record(name, depth) {
            return Ok(self.begin_record(field, line));
        } else if name == "Data" && self.is_in_value() {
            let key = self.open.last_mut().and_then(|item| item.role.key.take());
            return Ok(PathRole { key, ..PathRole::default() });
        }
        let role = self.step(field)?;
        let may_be_nested = self.record_depth.is_some() && !role.is_on_path && self.record_names.are_listed;
        if may_be_nested && self.record_names.is_record(name, depth) {
            let record = std::mem::take(&mut self.record);
            self.enclosing.push(Enclosing { record, path: std::mem::take(&mut self.path) });
            return Ok(self.begin_record(field, line));
        }
        Ok(role)
    }

    fn begin_record(&mut self, name: &str, line: u64) -> PathRole {
        self.record_depth = Some(self.open.len());
        self.roles.likely = 0;
        self.record.begin(line, self.open.len());
        if let Some(key) = self.schema.keys.own_name {
            self.record.push(key, Some(name));
        }
        PathRole { key: self.schema.keys.own_text, ..PathRole::default() }
    }

    /// Reads the attributes of the element that has just been opened at `depth`.
    fn read_attributes(&mut self, start: &BytesStart, depth: usize, is_item: bool) -> Result<(), Fault> {
        // The parser's check for repeated names takes quadratic time. A wanted field that repeats is rejected later.
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute.map_err(malformed)?;
            let name = str::from_utf8(attribute.key.local_name().into_inner()).map_err(|_| Fault::NotUtf8)?;
            if attribute.key.as_namespace_binding().is_some() || (is_item && name == "name") {
                continue;
            }
            let element = &mut self.open[depth];
            element.is_nil |= name == "nil" && matches!(&*attribute.value, b"true" | b"1");
            element.has_value_attribute |= name.eq_ignore_ascii_case("value") && !attribute.value.is_empty();
            self.has_content =
                self.has_content || !matches!(name, "schemaLocation" | "noNamespaceSchemaLocation");
            let length = self.path.len();
            let value = || {
                str::from_utf8(&attribute.value).map_err(|_| Fault::NotUtf8)?;
                attribute.unescape_value().map_err(malformed)
            };
            if let Some(key) = self.step(name)?.key {
                self.record.push(key, Some(&value()?));
            }
            if self.surroundings.has_paths() {
                self.outer.attribute(name, || value().map(Into::into), &mut self.surroundings)?;
            }
            self.path.truncate(length);
        }
        Ok(())
    }

    /// Adds to the path the name of an attribute or an element of the innermost open element.
    #[inline]
    fn step(&mut self, name: &str) -> Result<PathRole, Fault> {
        self.path.extend((!self.path.is_empty()).then_some('.'));
        self.path.push_str(name);
        let role = self.roles.find(&self.path, name);
        let is_in_record_itself = self.record_depth.is_some_and(|around| around + 1 == self.open.len());
        if !is_in_record_itself && let (Some(step), Some(parent)) = (role.first_step, self.open.last()) {
            for key in &self.schema.keys.first_steps[step] {
                if !self.candidate_keys[parent.first_candidate_key..].contains(key) {
                    self.candidate_keys.push(*key);
                }
            }
        }
        match (self.record_depth, role.indexed) {
            (None, _) => Ok(PathRole::default()),
            (Some(_), None) => Ok(role),
            (Some(_), Some(key)) => Err(Fault::Layout(format!(
                "an XML path takes no index, but `{}` has one; read all of the items, with `array`",
                self.schema.keys[key].path
            ))),
        }
    }

    /// Closes the innermost element. Returns true if that was a record that can pass.
    #[inline(never)]
    fn leave(&mut self, name: &[u8]) -> Result<bool, EventError> {
        let Some(element) = self.open.pop() else { return Ok(false) };
        let at_line = |fault: Fault| fault.at(element.line);
        let Record { values, text, .. } = &mut self.record;
        let start = self.text_start;
        if element.has_value_attribute
            && let Some(key) = element.role.key.filter(|_| text[start..].trim().is_empty())
        {
            let problem = format!(
                "the element for `{}` has no text, but has an attribute `value`; add `.value` to the input's `path`",
                self.schema.keys[key].path
            );
            return Err(Fault::Layout(problem).at(element.line));
        }
        values.extend(element.role.key.map(|key| (key, (!element.is_nil).then_some(start..text.len()))));
        if self.candidate_keys.len() > element.first_candidate_key {
            self.check_candidate(&element, name).map_err(at_line)?;
            self.candidate_keys.truncate(element.first_candidate_key);
        }
        if let Some(index) = element.role.container.filter(|_| !element.has_elements) {
            self.record.empty_lists.extend(&self.roles.containers[index]);
        }
        if let Some(index) = element.role.repeated {
            let aligned = self.record.align(&self.roles.repeated[index], element.earlier_values);
            aligned.map_err(|pair| at_line(unequal_arrays(pair, &self.schema.keys)))?;
        }
        if self.surroundings.has_paths() {
            let Element { is_nil, has_value_attribute, .. } = element;
            self.outer
                .leave(is_nil, has_value_attribute, &mut self.surroundings, &self.schema.keys)
                .map_err(at_line)?;
        }
        let depth = self.open.len();
        let can_pass = self.record_depth == Some(depth) && self.end_record().map_err(at_line)?;
        self.path.truncate(element.path_start);
        self.record_names.leave(element.has_elements);
        self.surroundings.close(depth, self.record_depth.is_some()).map_err(at_line)?;
        Ok(can_pass)
    }

    fn end_record(&mut self) -> Result<bool, Fault> {
        self.records += 1;
        let Some(Enclosing { record, path }) = self.enclosing.pop() else {
            self.record_depth = None;
            return self.surroundings.offer(&mut self.record, false);
        };
        self.record_depth = Some(record.depth);
        self.path = path;
        let mut inner = std::mem::replace(&mut self.record, record);
        // An element that has a record's name and none of its inputs, as in `<Result><Result>OK</Result>`, is a field.
        if inner.values.iter().all(|(key, _)| Some(*key) == self.schema.keys.own_name) {
            Ok(false)
        } else {
            self.surroundings.offer(&mut inner, true)
        }
    }

    fn check_candidate(&self, element: &Element, name: &[u8]) -> Result<(), Fault> {
        let position = match self.record_depth {
            // The map reads from this element, so it is known to be part of the record.
            Some(_) if self.record.values.len() > element.earlier_values => return Ok(()),
            Some(_) => Position::InRecord,
            None if self.records > element.earlier_records => Position::AroundRecords,
            None => Position::BesideRecords,
        };
        let name = str::from_utf8(name).unwrap_or_default();
        let candidate = Candidate {
            name,
            keys: &self.candidate_keys[element.first_candidate_key..],
            position,
            has_record_name: self.record_names.is_record(name, self.open.len()),
        };
        candidate.check(&self.schema, self.record_names.name())
    }
}
