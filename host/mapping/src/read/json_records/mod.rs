//! JSON documents with records within them, such as a gateway's `{"values": […]}`.
//!
//! The parser walks the objects and arrays that lead to the records, and takes every other value whole. So a document
//! of any length needs only the memory of its largest record or other member.

mod members;
mod text;

use indexmap::IndexMap;
use jiter::Jiter;

use self::members::{OWN_JSON, follow, take_outer, write_event};
use self::text::Text;
use super::flat::{FlatEvents, Kind};
use super::outer::{Cursor, Surroundings};
use super::record::Record;
use super::{InputSchema, Unread};
use crate::paths::{EVERY, record_steps};
use crate::{Fault, MAX_EVENT_BYTES, MAX_NESTING, ReadError};

/// The paths in `read.record`, as a tree. Arrays take no step in it, since each of their items is followed.
#[derive(Debug, Default)]
pub(super) struct RecordPaths {
    children: IndexMap<String, RecordPaths>,
    /// True if a path ends here, and another goes on.
    has_overlap: bool,
}

impl RecordPaths {
    pub fn new(paths: &[String]) -> Self {
        let mut root = Self::default();
        for path in paths {
            root.end_of(path);
        }
        for path in paths {
            let end = root.end_of(path);
            end.has_overlap = !end.children.is_empty();
        }
        root
    }

    fn end_of(&mut self, path: &str) -> &mut Self {
        record_steps(path).into_iter().fold(self, |node, name| node.children.entry(name).or_default())
    }
}

/// An open object or array that leads to records.
struct Frame<'a> {
    paths: &'a RecordPaths,
    line: u64,
    /// The name of the member that it is, as JSON.
    name: String,
    is_empty: bool,
    /// For an object, the paths from it and from those around it. An array has none.
    cursors: Option<Vec<Cursor<'a>>>,
    /// Whether an object has had a member that leads to records.
    leads_on: bool,
}

pub(super) struct JsonParser<'a> {
    schema: &'a InputSchema,
    text: Text<'a>,
    open: Vec<Frame<'a>>,
    /// How many of the open frames are objects.
    depth: usize,
    has_document: bool,
    surroundings: Surroundings<'a>,
    record: Record,
    /// The name of the latest member, the same as JSON, and the JSON of the latest event.
    name: String,
    quoted_name: String,
    event: Vec<u8>,
}

impl<'a> JsonParser<'a> {
    pub fn new(schema: &'a InputSchema, input: Unread<'a>) -> Self {
        Self {
            schema,
            text: Text::new(input),
            open: Vec::new(),
            depth: 0,
            has_document: false,
            surroundings: Surroundings::new(&schema.outer_in_json, &schema.keys),
            record: Record::default(),
            name: String::new(),
            quoted_name: String::new(),
            event: Vec::new(),
        }
    }

    /// Adds events until `out` has the size `limit`. Returns true if the input has ended.
    pub fn fill(&mut self, out: &mut FlatEvents, limit: usize) -> Result<bool, ReadError> {
        while out.size() < limit {
            let is_ready =
                self.surroundings.next_ready(&mut self.record).map_err(|fault| fault.at(self.text.line))?;
            if !is_ready && self.open.is_empty() && !self.find_document()? {
                return Ok(true);
            } else if is_ready || self.step()? {
                self.add_event(out).map_err(|fault| fault.at(self.record.line))?;
            }
        }
        Ok(false)
    }

    fn add_event(&mut self, out: &mut FlatEvents) -> Result<(), Fault> {
        write_event(&self.record, self.schema, &mut self.event)?;
        if self.event.len() > MAX_EVENT_BYTES {
            return Err(Fault::TooLarge);
        }
        out.begin(self.record.line);
        out.push(0, Kind::Object, str::from_utf8(&self.event).or(Err(Fault::NotUtf8))?);
        Ok(())
    }

    /// Moves to the start of the next document, or array of documents. Returns false if there is none.
    fn find_document(&mut self) -> Result<bool, ReadError> {
        loop {
            match self.text.peek()? {
                None => return Ok(false),
                Some(b'{' | b'[') => break,
                // Controllers send their buffers whole, with NULs after the text.
                Some(0) if self.has_document => self.text.pass_byte(),
                Some(_) if self.text.pass_byte_order_mark()? => {}
                Some(_) => return Err(Fault::NotAnObject.at(self.text.line).into()),
            }
        }
        self.has_document = true;
        Ok(true)
    }

    /// Reads one member, one item or the end of a frame. Returns true if that was a record that can pass.
    fn step(&mut self) -> Result<bool, ReadError> {
        let Some(frame) = self.open.last_mut() else {
            return self.value(&self.schema.record_paths, Vec::new());
        };
        let paths = frame.paths;
        let is_object = frame.cursors.is_some();
        let is_first = std::mem::take(&mut frame.is_empty);
        match (self.text.peek()?, is_object) {
            (Some(b'}'), true) | (Some(b']'), false) => return self.close().map(|()| false),
            (Some(b','), _) if !is_first => self.text.pass_byte(),
            (Some(_), _) if is_first => {}
            (None, _) => return Err(self.text.malformed("it ends within an object or an array")),
            (_, true) => return Err(self.text.malformed("expected `,` or `}`")),
            (_, false) => return Err(self.text.malformed("expected `,` or `]`")),
        }
        if is_object { self.member(paths) } else { self.value(paths, Vec::new()) }
    }

    fn member(&mut self, paths: &'a RecordPaths) -> Result<bool, ReadError> {
        self.read_name()?;
        let Some(frame) = self.open.last_mut() else { return Ok(false) };
        let follow = |cursor: &Cursor<'a>| Some(Cursor { step: follow(cursor.step, &self.name)?, ..*cursor });
        let cursors: Vec<Cursor> = frame.cursors.iter().flatten().filter_map(follow).collect();
        // Under a `*`, a member that an outer path reads is a value of the header, and no record.
        let any = paths.children.get(EVERY).filter(|_| cursors.is_empty());
        if let Some(inner) = paths.children.get(&self.name).or(any) {
            frame.leads_on = true;
            return self.value(inner, cursors);
        }
        self.text.peek()?;
        let line = self.text.line;
        let value = self.text.value()?;
        for cursor in cursors {
            take_outer(value, cursor, &mut self.surroundings).map_err(|fault| fault.at(line))?;
        }
        Ok(false)
    }

    /// Reads a member's name, and its colon.
    fn read_name(&mut self) -> Result<(), ReadError> {
        if self.text.peek()? != Some(b'"') {
            return Err(self.text.malformed("expected a name in quotes"));
        }
        self.text.value()?.clone_into(&mut self.quoted_name);
        Jiter::new(self.quoted_name.as_bytes()).next_str().unwrap_or_default().clone_into(&mut self.name);
        if self.text.peek()? != Some(b':') {
            return Err(self.text.malformed("expected `:`"));
        }
        self.text.pass_byte();
        Ok(())
    }

    /// Reads or opens a value that holds records, or is one. `cursors` are the outer paths that lead to it.
    fn value(&mut self, paths: &'a RecordPaths, mut cursors: Vec<Cursor<'a>>) -> Result<bool, ReadError> {
        let first = self.text.peek()?;
        let line = self.text.line;
        let is_item = self.open.last().is_some_and(|frame| frame.cursors.is_none());
        let has_records = paths.children.is_empty();
        let is_passage = first == Some(b'{') && !has_records;
        let entering = cursors.iter().find(|cursor| !is_passage || !cursor.step.keys.is_empty());
        if let Some(key) = entering.and_then(|cursor| cursor.step.any_key()) {
            let path = &self.schema.keys[key].path;
            return Err(Fault::Layout(format!("the path `{path}` leads into the records")).at(line).into());
        } else if paths.has_overlap {
            return Err(Fault::Layout("one path in `read.record` leads into another".into()).at(line).into());
        } else if self.open.len() >= MAX_NESTING {
            return Err(Fault::TooDeep.at(line).into());
        }
        if !is_passage && (first != Some(b'[') || is_item) {
            return self.record(has_records, is_item);
        }
        let name = name_of_value(&self.open, &self.quoted_name).to_owned();
        if is_passage {
            cursors.extend(self.surroundings.cursors_at(self.depth));
            self.surroundings.set_name(self.depth, &name).map_err(|fault| fault.at(line))?;
            self.depth += 1;
        }
        let leads_on = paths.children.contains_key(EVERY);
        self.open.push(Frame {
            paths,
            line,
            name,
            is_empty: true,
            cursors: is_passage.then_some(cursors),
            leads_on,
        });
        self.text.pass_byte();
        Ok(false)
    }

    /// Reads a value that stands in the place of a record.
    fn record(&mut self, is_at_record: bool, is_item: bool) -> Result<bool, ReadError> {
        let line = self.text.line;
        let at_line = |fault: Fault| ReadError::from(fault.at(line));
        let value = self.text.value()?;
        let is_any_member = self.open.last().is_some_and(|frame| frame.paths.children.contains_key(EVERY));
        if value == "null" && !is_item && !(is_any_member && is_at_record) {
            // Some languages write an empty list so.
            return Ok(false);
        } else if !is_at_record {
            return Err(at_line(Fault::Layout(
                "the path in `read.record` leads through what is no object".into(),
            )));
        }
        self.record.begin(line, self.depth);
        self.record.push(OWN_JSON, Some(value));
        if let Some(key) = self.schema.keys.own_name {
            self.record.push(key, Some(name_of_value(&self.open, &self.quoted_name)));
        }
        if self.depth > 0 {
            return self.surroundings.offer(&mut self.record, false).map_err(at_line);
        }
        for cursor in self.surroundings.cursors_at(0) {
            take_outer(value, cursor, &mut self.surroundings).map_err(at_line)?;
        }
        self.surroundings.offer(&mut self.record, false).map_err(at_line)?;
        self.surroundings.close(0, false).map(|()| true).map_err(at_line)
    }

    fn close(&mut self) -> Result<(), ReadError> {
        self.text.pass_byte();
        let Some(frame) = self.open.pop().filter(|frame| frame.cursors.is_some()) else { return Ok(()) };
        if !frame.leads_on {
            let names: Vec<&str> = frame.paths.children.keys().map(String::as_str).collect();
            let problem = format!(
                "the object has no `{}`, where `read.record` expects its records",
                names.join("` or `")
            );
            return Err(Fault::Layout(problem).at(frame.line).into());
        }
        self.depth -= 1;
        Ok(self.surroundings.close(self.depth, false).map_err(|fault| fault.at(frame.line))?)
    }
}

/// The name of the member that a value is, or is an item of, as JSON. A document has none.
fn name_of_value<'n>(open: &'n [Frame], latest_member: &'n str) -> &'n str {
    match open.last() {
        None => "null",
        Some(Frame { cursors: None, name, .. }) => name,
        Some(_) => latest_member,
    }
}
