//! Watches a whole document for elements that have the map's inputs, but are not read as its records.

use crate::Fault;
use crate::error::excerpt;
use crate::read::record_schema::RecordSchema;

/// Where an element stands that is not a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    AroundRecords,
    BesideRecords,
    InRecord,
}

/// An element that is not a record, and the keys that its own attributes and elements could give.
pub(super) struct Candidate<'a> {
    pub name: &'a str,
    pub keys: &'a [usize],
    pub position: Position,
    pub has_record_name: bool,
}

impl Candidate<'_> {
    /// Rejects an element that could be an event. One with only a few of the inputs is taken for a document's heading.
    pub fn check(&self, schema: &RecordSchema, record_name: &str) -> Result<(), Fault> {
        let name = || excerpt(self.name.as_bytes());
        if self.position == Position::InRecord && self.has_record_name {
            return Err(Fault::Layout(format!(
                "a record has another `{0}` in it, which would be lost; \
                 name it in `read.record` for an event from each, or read it with paths such as `{0}[*].name`",
                name()
            )));
        } else if !schema.read.record.is_empty() {
            return Ok(());
        }
        let needed = schema.needed_keys().count();
        let found = self.keys.iter().filter(|key| schema.needs(**key)).count();
        let has_half = 2 * found >= needed || 2 * self.keys.len() >= schema.own_keys().count();
        if found == needed || (has_half && self.position == Position::BesideRecords) {
            return Err(Fault::Layout(format!(
                "both `{}` and `{}` have the map's inputs; list in `read.record` those that hold an event",
                excerpt(record_name.as_bytes()),
                name()
            )));
        }
        Ok(())
    }
}
