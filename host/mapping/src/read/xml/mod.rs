//! `xml`: each record element is an event, whose attributes and elements are its fields. Namespaces are ignored.

mod candidates;
mod line_counter;
mod outer_values;
mod path_roles;
mod record_names;
mod scanner;

use std::borrow::Cow;
use std::io::{self, Read};

use quick_xml::events::BytesStart;

use self::record_names::RecordNames;
use self::scanner::Scanner;
use super::cell_writer::{CellWriter, MarksSeen};
use super::flat::FlatEvents;
use super::keys::Keys;
use super::outer::OuterPaths;
use super::record_schema::RecordSchema;
use super::schema::SELECTOR_KEY;
use super::{SAMPLE_BYTES, Unread, read_up_to};
use crate::{Fault, ReadError};

/// deviceWISE writes a field as `<Item name="NAME"><Data>VALUE</Data></Item>`.
#[inline]
fn item_name<'a>(start: &'a BytesStart, name: &[u8]) -> Option<Cow<'a, [u8]>> {
    (name == b"Item").then(|| Some(start.try_get_attribute("name").ok()??.value))?
}

/// The fault for an element that a `*` stands for, and that would give two arrays unequal numbers of items.
fn unequal_arrays(pair: [usize; 2], keys: &Keys) -> Fault {
    Fault::Layout(format!(
        "this element has unequal numbers of `{}` and `{}`, so those arrays would fall out of step; \
         make it the `read.record`, or take the `*` out of the paths and use `array`",
        keys[pair[0]].path, keys[pair[1]].path
    ))
}

pub(super) struct XmlParser<'a> {
    schema: RecordSchema<'a>,
    scanner: Scanner<'a>,
    writer: CellWriter<'a>,
    /// The keys that are arrays.
    arrays: Vec<usize>,
    /// For each item of those in the latest record, its key and its index among the record's values.
    items: Vec<(usize, usize)>,
}

impl<'a> XmlParser<'a> {
    pub fn open(schema: RecordSchema<'a>, mut text: Unread<'a>) -> Result<Self, ReadError> {
        let sample = read_up_to(&mut text, SAMPLE_BYTES)?;
        let record_names = RecordNames::find(&schema, &sample);
        let no_paths = OuterPaths::default();
        let marks_seen = sample_marks(
            Scanner::new(schema, Box::new(&sample[..]), record_names.clone(), &no_paths),
            &schema,
        );
        let text = Box::new(io::Cursor::new(sample).chain(text));
        let scanner = Scanner::new(schema, text, record_names, &schema.schema.outer_in_xml);
        let arrays = (0..schema.keys.len()).filter(|key| schema.keys[*key].is_array).collect();
        Ok(Self {
            schema,
            scanner,
            arrays,
            items: Vec::new(),
            writer: CellWriter::new(schema.schema, &marks_seen, true),
        })
    }

    /// Adds events until `out` has the size `limit`. Returns true if the document has ended.
    pub fn fill(&mut self, out: &mut FlatEvents, limit: usize) -> Result<bool, ReadError> {
        while out.size() < limit {
            if self.scanner.next()? {
                self.add_record(out).map_err(|fault| fault.at(self.scanner.record.line))?;
            } else if self.scanner.has_content
                && self.scanner.records == 0
                && !self.scanner.record_names.has_container
            {
                let problem = if self.schema.read.record.is_empty() {
                    "no element has the map's inputs; `read.record` names the one that holds an event"
                } else {
                    "no element has the name in `read.record`; if there may be none, name the empty element around them too, \
                     as in `Results.Result`"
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
        self.items.clear();
        for (index, (key, value)) in values.enumerate() {
            match (group.columns[key], value) {
                (Some(column), _) if column.is_array => self.items.push((key, index)),
                (Some(_), Some(value)) => {
                    self.writer.field(
                        group,
                        key,
                        if is_selector(key) { value.trim() } else { value },
                        out,
                    )?;
                }
                _ => {}
            }
        }
        self.items.sort_unstable();
        let record = &self.scanner.record;
        let mut rest = &self.items[..];
        for &key in &self.arrays {
            let Some(column) = group.columns[key].filter(|column| column.is_array) else { continue };
            let (items, later) = rest.split_at(rest.partition_point(|(other, _)| *other == key));
            rest = later;
            // A list with no objects could be one whose path is wrong, unless the element around them is empty.
            let is_empty = if self.schema.keys[key].is_in_list {
                record.empty_lists.contains(&key)
            } else {
                !column.may_be_missing && !self.schema.is_metadata(key)
            };
            if !items.is_empty() || is_empty {
                self.writer.array(column, key, items.iter().map(|(_, index)| record.text_of(*index)), out)?;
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
